import json
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from harness import Service, environment, eventually, free_port

LOCUSTFILE = Path(__file__).parents[1] / "loadtest/locustfile.py"
KEY = "a-scoring-key"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("loaded"), FRAUDGATE_API_KEYS=KEY, FRAUDGATE_DEADLINE_MS=30_000) as running:
        yield running


def start(options, **settings):
    command = [sys.executable, "-m", "locust", "-f", LOCUSTFILE, *options.split()]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, env=environment(**settings), stdout=pipe, stderr=subprocess.STDOUT, text=True)


def finish(run):
    output, _ = run.communicate(timeout=120)
    assert "Traceback" not in output, output
    return run.returncode, output


def stalled_run(service, options, *, until):
    """Freeze the worker once the run is under way."""
    before = service.metric("fraudgate_decisions_total")
    run = start(f"--host {service.base_url} {options}", LOADTEST_KEY=KEY)
    (worker,) = service.workers()
    eventually(lambda: service.metric("fraudgate_decisions_total") > before + 1)
    worker.send_signal(signal.SIGSTOP)
    time.sleep(until)
    worker.send_signal(signal.SIGCONT)
    return finish(run)


def test_it_starts_a_service_of_its_own_and_leaves_nothing_behind(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    run = start("--rate 100 -t 1 --p99-ms 5000 --csv run", FRAUDGATE_LEDGER=tmp_path / "real.db", TMPDIR=scratch)
    code, output = finish(run)
    assert code == 0, output
    assert "100 planned over 1 s" in output
    assert re.search(r"at start: worker \d+.*\n.*at end: worker \d+", output)
    assert [path for path in tmp_path.rglob("*") if path.suffix != ".csv"] == [scratch]


def test_a_stall_is_charged_to_every_request_planned_during_it(service):
    before = service.metric("fraudgate_decisions_total")
    code, output = stalled_run(service, "--users 1 --rate 100 -t 2 --p99-ms 300", until=0.8)
    # One connection sees a single slow reply among 200, which a p99 from the actual send times would hide.
    # By the plan, 80 requests waited from 0 to 800 ms, and the slowest tenth of the run over 600.
    assert float(re.search(r"Latency .* p90 ([\d.]+)", output)[1]) > 550
    assert code == 1
    assert "over the budget of 300 ms" in output
    # Every id is fresh, and one request comes before the clock starts.
    sent = 200 - sum(map(int, re.findall(r"Requests .* (\d+) never sent", output)))
    assert service.metric("fraudgate_decisions_total") - before == sent + 1
    assert service.metric("fraudgate_retries_total") == 0


def test_a_missed_rate_fails_whatever_the_other_budgets(service):
    code, output = stalled_run(service, "--users 1 --rate 50 -t 1 --p99-ms 60000 --error-percent 100", until=1.7)
    assert code == 1
    assert re.search(r"FAILED: the rate was [\d.]+ a second, not 50\.\n", output)


def test_refused_requests_count_against_the_error_budget(service, ulb_examples):
    good = ulb_examples["legitimate"]
    Path("bodies.jsonl").write_text("\n".join(map(json.dumps, [good, good, good, good | {"Amount": -1}])))
    options = f"--host {service.base_url} --key {KEY} --bodies bodies.jsonl --rate 40 -t 1 --p99-ms 5000"
    tight, loose = [start(f"{options} --error-percent {percent}") for percent in (24, 25)]
    code, output = finish(tight)
    assert code == 1
    assert "30 approve, 10 HTTP 422" in output
    assert "FAILED: errors were 25%, over the budget of 24%." in output
    assert finish(loose)[0] == 0


def test_a_mistake_in_the_options_gets_its_fix_and_no_run(service):
    Path("bodies.csv").write_text("V1,Amount\n")
    runs = {
        "Put a scoring key in LOADTEST_KEY": start(f"--host {service.base_url}"),
        "Correct --host": start(f"--host http://127.0.0.1:{free_port()}"),
        "bodies.csv, line 1: not a JSON object": start("--bodies bodies.csv"),
    }
    for advice, run in runs.items():
        code, output = finish(run)
        assert (code, advice in output) == (2, True), output
