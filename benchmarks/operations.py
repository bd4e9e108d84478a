"""What the service does when it is reloaded, overloaded or given a long batch.

python benchmarks/operations.py [reloads overload batches]
"""

import random
import resource
import sys
import tempfile
import threading
import time
from pathlib import Path

from fraudgate import Scorer
from harness import Service, run
from load import ON_FIRST_CORE, drive, posts
from workloads import made_up_requests

PAYMENTS = [{"transaction_id": "@ID@", **each} for each in made_up_requests(10_000)]


def reloads(folder):
    with Service(folder, "--workers", 2) as service:

        def reload_twenty_times():
            for cost in range(11, 31):
                time.sleep(0.15)
                (folder / ".env").write_text(f"C_FN={cost}")
                service.reload()

        reloading = threading.Thread(target=reload_twenty_times)
        reloading.start()
        loads = []
        while reloading.is_alive():
            loads.append(drive(service.port, posts(PAYMENTS), 2))
        done, failed = (sum(each) for each in zip(*[(load.statuses[200], load.failed) for load in loads], strict=True))
        print(f"{len(service.events('reloaded'))} reloads under load: {done:,} answered, {failed} failed")


def overload(folder):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    for scorer in ("xgboost", "cnn"):
        with Service(folder, prefix=ON_FIRST_CORE, FRAUDGATE_SCORER=scorer) as service:
            capacity, (worker,) = drive(service.port, posts(PAYMENTS), 2).rate, service.workers()
            for connections in (500, 1000, 2000):
                load = drive(service.port, posts(PAYMENTS), 3, rate=2 * capacity, connections=connections)
                print(
                    f"{scorer} at twice {capacity:,.0f} requests/s on {connections} connections: {dict(+load.statuses)}, "
                    f"p99 of the accepted {load.ms(0.99):.0f} ms, worker {worker.memory_info().rss >> 20} MB"
                )


def batches(folder):
    run("simulate", "--out", "past.csv", "--cards", 400, "--days", 40, cwd=folder)
    run("train", "past.csv", "--schema", "past.toml", "--out", "history", "--models", "xgboost", cwd=folder)
    example = Scorer.load(folder / "history").bundle.manifest.examples["legitimate"] | {"transaction_id": "@ID@"}
    cases = {
        "default": ({}, PAYMENTS),
        "cnn": ({"FRAUDGATE_SCORER": "cnn"}, PAYMENTS),
        "history": (
            {"FRAUDGATE_MODEL": "history", "FRAUDGATE_COLD_START": 1},
            [example | {"card": number, "merchant": number % 300} for number in range(10_000)],
        ),
    }
    for name, (settings, payments) in cases.items():
        with Service(folder, prefix=ON_FIRST_CORE, **settings) as service:
            loads, batch = [], posts([{"transactions": payments}], "/score/batch")
            batch = iter([next(batch) for _ in range(30)])
            beside = threading.Thread(target=lambda: loads.append(drive(service.port, batch, 3, connections=1)))  # noqa: B023
            beside.start()
            worst = {"/score": 0.0, "/healthz": 0.0}
            while beside.is_alive():
                for path in worst:
                    body = payments[0] | {"transaction_id": str(random.random())} if path == "/score" else None
                    reply = service.request("POST" if body else "GET", path, json=body).raise_for_status()
                    worst[path] = max(worst[path], reply.elapsed.total_seconds() * 1000)
                time.sleep(0.01)
            slowest = ", ".join(f"{path} {ms:.0f} ms" for path, ms in worst.items())
            print(f"Beside 10,000-row batches ({name}, {loads[0].ms(0.5):.0f} ms each), the slowest was: {slowest}")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["reloads", "overload", "batches"]:
        with tempfile.TemporaryDirectory() as scratch:
            globals()[part](Path(scratch))
