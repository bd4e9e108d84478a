"""Time each feature through each interface, beside its floor. It needs no data of its own.

make bench ARGS="[http batches python files ledger] [--seconds 2]"
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from floors import bare_model
from fraudgate import Scorer
from fraudgate_training import simulation
from harness import FRAUDGATE, PostgreSQL, Service, answers, environment, eventually, free_port, run
from ledgers import made_up_requests
from load import ON_FIRST_CORE, drive, posts

HERE = Path(__file__).resolve().parent
SCORER = Scorer.load()
PLAIN = made_up_requests(SCORER, 10_000, seed=1)
PAYMENTS = [{"transaction_id": "@ID@", **each} for each in PLAIN]
OFF = {"FRAUDGATE_LEDGER": "off"}


def show(name, figure, note=""):
    print(f"| {name:<52} | {figure:>22} | {note:<44} |", flush=True)


def best_seconds(job, repeats=3):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        job()
        times.append(time.perf_counter() - started)
    return min(times)


def command(folder, *arguments, program=FRAUDGATE, **settings):
    """Seconds and peak megabytes."""
    started = time.perf_counter()
    # Through a shell, since a direct child would report this process's own peak as its starting point.
    script = '"$@" >/dev/null & while kill -0 $! 2>/dev/null; do grep VmHWM /proc/$!/status; sleep 0.02; done; wait $!'
    done = subprocess.run(
        ["sh", "-c", script, "sh", *program, *map(str, arguments)],
        cwd=folder, env=environment(**settings), capture_output=True, text=True,
    )  # fmt: skip
    assert done.returncode == 0, done.stderr
    return time.perf_counter() - started, int(done.stdout.split()[-2]) // 1024


def history_bundle(folder):
    """A bundle and its past in `folder`, and the requests that come next."""
    payments = simulation.simulate(days=50, cards=1500, seed=7)
    past = payments.filter(pl.col("time") < "2025-02-05")
    simulation.write(past, folder / "past.parquet", folder / "past.toml")
    run("train", "past.parquet", "--schema", "past.toml", "--out", "history", "--models", "xgboost", cwd=folder)
    return payments[past.height :].drop("is_fraud", "pattern").with_columns(transaction_id=pl.lit("@ID@")).to_dicts()


def http(folder, seconds):
    port = free_port()
    quiet = ["--no-access-log", "--log-level", "error", "--lifespan", "off", "--no-proxy-headers"]
    uvicorn = [*ON_FIRST_CORE, sys.executable, "-m", "uvicorn", "floors:empty_reply", "--port", str(port), *quiet]
    with subprocess.Popen(uvicorn, cwd=HERE) as empty:
        eventually(lambda: answers(port, "/"))
        floor = drive(port, posts(PAYMENTS), seconds).rate
        empty.terminate()
    show("An empty ASGI reply (the floor)", f"{floor:,.0f} requests/s")

    def case(name, bodies=PAYMENTS, workers=1, **settings):
        prefix = ON_FIRST_CORE if workers == 1 else ()
        with Service(folder, "--workers", workers, prefix=prefix, **settings) as service:
            requests = posts(bodies)
            drive(service.port, requests, 0.3)
            busy, alone = (drive(service.port, requests, span, connections=n) for span, n in ((seconds, 32), (0.5, 1)))
            note = (
                f"{busy.rate / floor:.0%} of the floor; alone {alone.ms(0.5):.2f} ms"
                + f"; {busy.failed} FAILED" * bool(busy.failed)
            )
            show(f"/score, {name}", f"{busy.rate:,.0f} requests/s", note)
            if name in ("SQLite", "PostgreSQL"):
                ids = [
                    each["transaction_id"]
                    for each in service.post("/score/batch", json={"transactions": PLAIN}).json()["results"]
                ]
                labels = [{"transaction_id": each, "is_fraud": bool(turn)} for turn in range(2) for each in ids]
                singly = drive(service.port, posts(labels, "/feedback"), 1).rate
                listed = best_seconds(lambda: service.post("/feedback", json=labels[10_000:]).raise_for_status(), 1)
                show(f"/feedback, {name}", f"{singly:,.0f} requests/s", f"{10_000 / listed:,.0f} labels/s in one list")

    for scorer in SCORER.bundle.manifest.models:
        case(f"{scorer}, ledger off", FRAUDGATE_SCORER=scorer, **OFF)
    frauds = [{"transaction_id": "@ID@", **each} for each in made_up_requests(SCORER, 2000, fraud_share=1)]
    case("all declined, ledger off", frauds, **OFF)
    case("SQLite")
    case("all declined, SQLite", frauds)
    case("SQLite, 2 workers, which share the client's cores", workers=2)
    with PostgreSQL() as postgres:
        case("PostgreSQL", **postgres.new_ledger())
        following = history_bundle(folder)
        for name, store in (("SQLite", {"FRAUDGATE_LEDGER": "history.db"}), ("PostgreSQL", postgres.new_ledger())):
            run("backfill", "past.parquet", "--model", "history", cwd=folder, **store)
            case(f"history, {name}", following, FRAUDGATE_MODEL="history", **store)


def batches(folder, seconds):
    model = bare_model()
    for size in (100, 10_000):
        body = json.dumps({"transactions": PLAIN[:size]})

        def bare(body=body):
            model(np.array([list(row.values()) for row in json.loads(body)["transactions"]], np.float32))

        floor = best_seconds(bare, 5)
        for name, settings in (("ledger off", OFF), ("SQLite", {})):
            with Service(folder, prefix=ON_FIRST_CORE, **settings) as service:
                took = drive(service.port, posts([json.loads(body)], "/score/batch"), seconds / 2, connections=1).ms(
                    0.5
                )
            show(
                f"/score/batch of {size:,}, {name}",
                f"{took:,.1f} ms",
                f"{took / 1000 / floor:.2f} times json.loads and bare ONNX",
            )


def python(folder, seconds):
    model, matrix = bare_model(), np.array([list(row.values()) for row in PLAIN], np.float32)
    for name, ours, bare, rows in [
        (
            "score",
            lambda: [SCORER.score(row) for row in PLAIN[:2000]],
            lambda: [model(row[None]) for row in matrix[:2000]],
            2000,
        ),
        ("score_batch", lambda: SCORER.score_batch(PLAIN), lambda: model(matrix), len(PLAIN)),
    ]:
        took, floor = (1e6 * best_seconds(job) / rows for job in (ours, bare))
        show(f"Scorer.{name}", f"{took:.1f} µs a row", f"bare ONNX, given a matrix: {floor:.1f} µs")


def files(folder, seconds):
    show("--help", f"{command(folder, '--help')[0]:.2f} s")
    for rows in (100_000, 1_000_000):
        pl.concat([pl.DataFrame(PLAIN)] * (rows // len(PLAIN))).write_csv(folder / "plain.csv")
        floor, _ = command(folder, HERE / "floors.py", "plain.csv", program=[sys.executable])
        took, peak = command(folder, "score", "plain.csv", "--out", "scores.csv")
        show(
            f"score, {rows:,} rows of CSV", f"{took:.1f} s, {peak} MB", f"{took / floor:.2f} times Polars and bare ONNX"
        )


def ledger(folder, seconds):
    for cards in (400, 4000):
        payments, store = simulation.simulate(days=40, cards=cards, seed=7), {"FRAUDGATE_LEDGER": f"{cards}.db"}
        simulation.write(payments, folder / "past.csv", folder / "past.toml")
        for name, *arguments in [
            ("train", "past.csv", "--schema", "past.toml", "--out", "b", "--models", "xgboost"),
            ("score", "past.csv", "--model", "b", "--out", "scores.csv"),
            ("evaluate", "past.csv", "--model", "b", "--out", "report"),
            ("whatif", "past.csv", "--model", "b", "--max-decline-rate", "0.5%"),
            ("backfill", "past.csv", "--model", "b"),
            ("export", "--out", "export.parquet"),
        ]:
            took, peak = command(folder, name, *arguments, **store)
            show(f"{name}, {payments.height:,} rows with history", f"{took:.1f} s, {peak} MB")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (http, batches, python, files, ledger)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--seconds", type=float, default=2, help="of each HTTP load")
    options = parser.parse_args()
    for chosen in options.parts or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[chosen](Path(scratch), options.seconds)
