"""The parts of `make bench` that go through HTTP. The server has the first core, and the load the last."""

import contextlib
import json
import statistics
import subprocess
import sys
import time
from operator import itemgetter
from pathlib import Path

import msgspec

import floors
from harness import FRAUDGATE, PostgreSQL, Service, answers, environment, eventually, free_port, run
from load import ON_FIRST_CORE, drive, posts
from timing import best_seconds, show

OFF = {"FRAUDGATE_LEDGER": "off", "FRAUDGATE_COLD_START": 1}
DECLINE_ALL = {"C_FN": 1e15}
_UVICORN = [sys.executable, "-m", "uvicorn", "--app-dir", str(Path(__file__).parent), "--log-level", "error"]
_AS_OURS = [
    "--lifespan",
    "off",
    "--no-proxy-headers",
    "--no-server-header",
    "--no-access-log",
    "--http",
]
EMPTY = [*_UVICORN, *_AS_OURS, "fraudgate.server.protocol:Protocol", "floors:empty_reply"]
PEER = [*_UVICORN, "--no-access-log", "--factory", "floors:plain_fastapi"]


@contextlib.contextmanager
def started(program, work, path="/docs", **settings):
    """Yield a server's port, and the seconds until it answered at `path`."""
    port, began = free_port(), time.perf_counter()
    settings = environment(BUNDLE=work.bundle, FRAUDGATE_DRAIN_SECONDS=0, **settings)
    words = [*ON_FIRST_CORE, *program, "--port", str(port)]
    with subprocess.Popen(words, cwd=work.folder, env=settings, stderr=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: answers(port, path), 180)
            yield port, time.perf_counter() - began
        finally:
            process.terminate()


def serving(work, *arguments, prefix=ON_FIRST_CORE, **settings):
    return Service(work.folder, "--model", work.bundle, *arguments, prefix=prefix, **settings)


def ledgers(work, postgres):
    """A new ledger on each store, with the past in it if the bundle needs one."""
    sqlite = {"FRAUDGATE_LEDGER": work.folder / f"{time.time_ns()}.db"}
    for name, store in (("SQLite", sqlite), ("PostgreSQL", postgres.new_ledger())):
        if work.scorer.recipe:
            run("backfill", work.past, "--model", work.bundle, cwd=work.folder, **store)
        yield name, store


def _model_seconds(work, name=None):
    """For each row, 32 at a time."""
    model = floors.BareModel(work.bundle, name)
    matrix = model.matrix([[row[column] for column in model.numbers] for row in work.requests[:640]])
    return best_seconds(lambda: [model(matrix[at : at + 32]) for at in range(0, len(matrix), 32)]) / len(matrix)


def _loads(port, bodies, seconds, path="/score"):
    requests = posts(bodies, path)
    drive(port, requests, min(seconds, 1))
    busy, alone = drive(port, requests, seconds), drive(port, requests, seconds / 4, connections=1)
    assert not busy.failed + alone.failed, (busy.statuses, alone.statuses)
    return busy.rate, f"p99 {busy.ms(0.99):.1f} ms; alone {alone.ms(0.5):.2f} ms"


def score(work, seconds):
    """A floor is the empty reply, plus bare ONNX Runtime, plus a bare commit, each on 32 rows at a time.

    The peer always runs the bundle's default model. It and the floors have one core, whatever the case has.
    """
    rates = {}
    for name, program in (("An empty ASGI reply", EMPTY), ("A plain FastAPI route (the peer)", PEER)):
        with started(program, work) as (port, _):
            rates[name], note = _loads(port, work.requests, seconds)
        show(name, f"{rates[name]:,.0f} requests/s", note)
    empty, peer = rates.values()

    def case(name, floor_seconds, *arguments, bodies=work.requests, usual=None, **settings):
        with serving(work, *arguments, **settings) as service:
            rate, note = _loads(service.port, bodies, seconds)
            if usual:
                assert not service.metric("fraudgate_decisions_total", decision="approve")
        beside = (
            f"{rate / usual:.0%} of the usual" if usual else f"{rate * (1 / empty + floor_seconds):.0%} of its floor"
        )
        show(f"/score, {name}", f"{rate:,.0f} requests/s", f"{rate / peer:.2f}x the peer; {beside}; {note}")
        return rate

    def attacked(name, floor_seconds, **settings):
        usual = case(name, floor_seconds, **settings)
        case(f"{name}, all declined", floor_seconds, bodies=work.frauds, usual=usual, **settings | DECLINE_ALL)

    for scorer in work.scorer.bundle.manifest.models:
        attacked(f"{scorer}, ledger off", _model_seconds(work, scorer), FRAUDGATE_SCORER=scorer, **OFF)
    with PostgreSQL() as postgres:
        for name, store in ledgers(work, postgres):
            floor = _model_seconds(work) + floors.commit_seconds(store, json.dumps(work.requests[0]))
            attacked(name, floor, **store)
            case(f"{name}, 2 workers on all cores", floor, "--workers", 2, prefix=(), **store)
            if name == "SQLite":
                unknown = {f"unknown_{at}": f"text {at}" if at % 2 else at for at in range(100)}
                case(f"{name}, 100 more fields", floor, bodies=[row | unknown for row in work.requests[:5000]], **store)


def batch(work, seconds):
    """The floor is msgspec's parse, the quickest there is, and bare ONNX Runtime, in this process.

    Times are means, over ten batches that are sent in turn with fresh ids.
    """
    model = floors.BareModel(work.bundle)
    numbers_of = itemgetter(*model.numbers) if len(model.numbers) > 1 else lambda row: [row[n] for n in model.numbers]
    with PostgreSQL() as postgres:
        for name, store in [("ledger off", OFF), *ledgers(work, postgres)]:
            with serving(work, **store) as service:
                for size in (100, 1000, 10_000):
                    rows = (work.requests * (size // len(work.requests) + 1))[: 10 * size]
                    batches = [{"transactions": rows[at : at + size]} for at in range(0, len(rows) - size + 1, size)]
                    bodies = [json.dumps(each).encode() for each in batches]

                    def bare(parse, bodies=bodies):
                        for body in bodies:
                            model(model.matrix(list(map(numbers_of, parse(body)["transactions"]))))

                    quick, usual = (
                        1000 * best_seconds(lambda parse=parse: bare(parse)) / len(bodies)
                        for parse in (msgspec.json.decode, json.loads)
                    )
                    load = drive(service.port, posts(batches, "/score/batch"), seconds, connections=1)
                    assert not load.failed, load.statuses
                    took = 1000 * statistics.fmean(load.latencies)
                    note = f"{took / quick:.2f}x its floor; {took / usual:.2f}x with json.loads as the parse"
                    show(f"/score/batch of {size:,}, {name}", f"{took:,.1f} ms", note)


def feedback(work, seconds):
    """Every label changes its payment's. The floor is the empty reply and a bare commit."""
    with started(EMPTY, work) as (port, _):
        empty, _ = _loads(port, [{}], seconds)
    with PostgreSQL() as postgres:
        for name, store in ledgers(work, postgres):
            with serving(work, **store) as service:
                replies = service.post("/score/batch", json={"transactions": work.rows(10_000)}).json()["results"]
                labels = [
                    {"transaction_id": reply["transaction_id"], "is_fraud": is_fraud}
                    for is_fraud in (True, False)
                    for reply in replies
                ]
                commit = floors.commit_seconds(store, json.dumps(labels[0]))
                for size in (100, 10_000):
                    lists = posts([labels[at : at + size] for at in range(0, len(labels), size)], "/feedback")
                    load = drive(service.port, lists, seconds / 2, connections=1)
                    assert not load.failed, load.statuses
                    note = f"{load.ms(0.5) / 1000 / size / commit:.1f}x bare commits"
                    show(f"/feedback, a list of {size:,}, {name}", f"{load.ms(0.5):,.1f} ms", note)
                    service.post("/feedback", json=labels[10_000:]).raise_for_status()
                rate, note = _loads(service.port, labels, seconds, "/feedback")
                note = f"{rate * (1 / empty + commit):.0%} of its floor; {note}"
                show(f"/feedback, one label each, {name}", f"{rate:,.0f} requests/s", note)


def start(work, seconds):
    def ready(program, path, **settings):
        times = []
        for _ in range(3):
            with started(program, work, path, **settings) as (_, took):
                times.append(took)
        return min(times)

    peer = ready(PEER, "/docs")
    for scorer in work.scorer.bundle.manifest.models:
        program = [*FRAUDGATE, "serve", "--model", work.bundle]
        took = ready(program, "/readyz", FRAUDGATE_SCORER=scorer, FRAUDGATE_COLD_START=1)
        with serving(work, FRAUDGATE_SCORER=scorer, FRAUDGATE_COLD_START=1) as service:
            drive(service.port, posts(work.requests), seconds / 2)
            megabytes = service.workers()[0].memory_info().rss >> 20
        show(f"serve, until ready, {scorer}", f"{took:.2f} s, {megabytes} MB", f"{took / peer:.2f}x the peer's")
