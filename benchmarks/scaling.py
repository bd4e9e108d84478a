"""What a replica costs, where one PostgreSQL saturates, and what partitioning does to history.

    python benchmarks/scaling.py [replicas writers partitions]

The replicas or writers have the first core. PostgreSQL has the last, which it shares with any HTTP load.
"""

import contextlib
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import polars as pl
import psutil

import workloads
from fraudgate import Gate, Scorer
from fraudgate.bundles.bundle import Bundle
from fraudgate.ledger import Ledger
from fraudgate.ledger.payments import Entry
from fraudgate_training.data import simulation
from harness import PostgreSQL, run
from ledger_sql import sql
from load import CORES, drive, on_last_core, posts
from serving import serving

SECONDS = 5
_WRITTEN = "SELECT (pg_current_wal_lsn() - '0/0')::float, pg_database_size(current_database())"
_CONNECTIONS = "SELECT COUNT(*) - 1 FROM pg_stat_activity WHERE datname = current_database()"


def cpu_seconds(processes):
    """With that of the children which have ended."""
    total = 0.0
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def opened(store):
    return Ledger(store["FRAUDGATE_LEDGER"], hash_key=store["FRAUDGATE_HASH_KEY"])


def replicas(folder, postgres):
    for make in (workloads.numbers, workloads.history):
        work, store = make(folder), postgres.new_ledger()
        if work.scorer.recipe:
            run("backfill", work.past, "--model", work.bundle, cwd=folder, **store)
        requests = posts(work.requests)
        with contextlib.ExitStack() as running, opened(store) as ledger:
            services = []
            for count, rate in ((1, 200), (1, 1000), (1, 4000), (1, None), (2, None), (4, None)):
                services += [running.enter_context(serving(work, **store)) for _ in range(count - len(services))]
                ports, workers = [each.port for each in services], [each.workers()[0] for each in services]

                def totals(workers=workers, ledger=ledger):
                    written = sql(ledger).execute(_WRITTEN)[0]
                    return cpu_seconds(workers), cpu_seconds(postgres.processes()), *written

                drive(ports, requests, 0.5)
                before = totals()
                load = drive(ports, requests, SECONDS, connections=256 if rate else 32 * count, rate=rate)
                worker, server, log, stored = (
                    (b - a) / load.statuses[200] for a, b in zip(before, totals(), strict=True)
                )
                print(
                    f"{work.name}, {count} replica(s), {load.rate:,.0f} decisions/s, {load.failed} failed, p99 {load.ms(0.99):.1f} ms. "
                    f"Each: worker {1e6 * worker:.0f} µs, PostgreSQL {1e6 * server:.0f} µs, {log:,.0f} B logged, {stored:,.0f} B stored. "
                    f"Worker {workers[0].memory_info().rss >> 20} MB; {sql(ledger).value(_CONNECTIONS)} connections"
                )


def _write(store, row, size, until):
    os.sched_setaffinity(0, CORES[:1])
    written = 0
    with opened(store) as ledger:
        while time.time() < until:
            ledger.payments.add([Entry(os.urandom(12).hex(), *row[1:]) for _ in range(size)])
            written += size
    return written


def writers(folder, postgres):
    """Replicas without their scoring: only the inserts, which lets one core drive the server to its limit."""
    store = postgres.new_ledger()
    with opened(store) as ledger:
        Gate(Scorer.load(), ledger).score_batch(workloads.made_up_requests(1))
        (row,) = sql(ledger).execute(f"SELECT {', '.join(Entry._fields)} FROM payments")
    for size in (1, 8, 32):
        for count in (1, 4, 16):
            with ProcessPoolExecutor(count, multiprocessing.get_context("fork")) as pool:
                before, job = cpu_seconds(postgres.processes()), (store, row, size, time.time() + SECONDS)
                written = sum(each.result() for each in [pool.submit(_write, *job) for _ in range(count)])
            time.sleep(0.2)  # Until the server has reaped its connections' processes.
            used = cpu_seconds(postgres.processes()) - before
            print(
                f"{count} writer(s), {size} to a commit: {written / SECONDS:,.0f} decisions/s, "
                f"PostgreSQL at {used / SECONDS:.0%} of its core, {1e6 * used / written:.0f} µs each"
            )


def partitions(folder, postgres):
    """Cards are dealt out to partitions, and a merchant is an entity in each of them."""
    payments = simulation.simulate(days=60, cards=2000, seed=7)
    simulation.write(payments, folder / "all.parquet", folder / "schema.toml")
    schema = (folder / "schema.toml").read_text()
    (folder / "schema.toml").write_text(schema.replace('merchant = "merchant"', 'merchant = ["merchant", "partition"]'))

    def scores(frame):
        frame.write_parquet(folder / "part.parquet")
        run("score", "part.parquet", "--model", "bundle", "--out", "scores.parquet", cwd=folder)
        return pl.read_parquet(folder / "scores.parquet")

    for count in (1, 4, 16):
        dealt = payments.with_columns(partition=pl.col("card").rank("dense") % count)
        dealt.write_parquet(folder / "all.parquet")
        run("train", "all.parquet", "--schema", "schema.toml", "--out", "bundle", "--models", "xgboost", cwd=folder)
        apart = pl.concat(scores(part) for part in dealt.partition_by("partition"))
        both = scores(dealt).join(apart, on="transaction_id")
        changed = both.filter(pl.col("fraud_probability") != pl.col("fraud_probability_right")).height
        precision = Bundle.read(folder / "bundle").manifest.models["xgboost"].metrics["average_precision"]
        print(
            f"{count} partition(s): average precision {precision:.3f}; {changed} of {both.height:,} scores differ when scored apart"
        )


if __name__ == "__main__":
    for part in sys.argv[1:] or ["replicas", "writers", "partitions"]:
        with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
            with on_last_core():
                server = stack.enter_context(PostgreSQL())
            globals()[part](Path(scratch), server)
