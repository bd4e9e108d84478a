"""Live history at length, at size and at a distance.

    python benchmarks/history.py [sustained cards distance] [--folder DIR]

`sustained` is five minutes of load. `cards` has 2 million cards and 10 million payments, and takes about 20 minutes
and 8 GB of disk; with --folder, its ledger is kept for the next run. `distance` puts 5 ms between the replicas and
PostgreSQL. Servers have the first core, with all their saving, and the load has the last.
"""

import argparse
import asyncio
import contextlib
import multiprocessing
import os
import shutil
import tempfile
import time
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from random import getrandbits

import numpy as np
import polars as pl
import uvloop

from harness import PostgreSQL, Service, eventually, free_port, run
from load import CORES, ON_FIRST_CORE, drive

DAY, START = 86_400, datetime(2025, 1, 1, tzinfo=UTC).timestamp()
PAST_DAYS, MERCHANTS, BUSY_MERCHANTS = 30, 10_000, 5
SCHEMA = """\
label = "is_fraud"
time = "time"
amount = "amount"
label_delay = "7d"

[entities]
card = "card"
merchant = "merchant"
"""
_HEAD = b"POST /score HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b"
_BODY = b'{"transaction_id":"%024x","time":%d,"card":%d,"merchant":%d,"amount":%.2f}'


def made_up(random, size, cards, first, last):
    """Half go to a few very busy merchants, and the rest to each card's own few. Large amounts are often fraud."""
    card, amount = random.integers(cards, size=size), random.lognormal(3.5, 1, size).round(2)
    usual = (card * 7919 + random.integers(8, size=size)) % MERCHANTS
    merchant = np.where(random.random(size) < 0.5, random.integers(BUSY_MERCHANTS, size=size), usual)
    columns = {"time": np.linspace(first, last, size).astype(np.int64), "card": card, "merchant": merchant}
    return pl.DataFrame(
        columns | {"amount": amount, "is_fraud": random.random(size) < np.where(amount > 500, 0.6, 0.002)}
    )


def requests(cards, per_day, merchant=None):
    """Endless payments that follow the past ones, at the same pace on their own clock."""
    random, size = np.random.default_rng(), 2000
    for part in count():
        first = START + DAY * (PAST_DAYS + part * size / per_day)
        for moment, card, its_merchant, amount, _ in made_up(
            random, size, cards, first, first + DAY * size / per_day
        ).rows():
            body = _BODY % (getrandbits(96), moment, card, its_merchant if merchant is None else merchant, amount)
            yield _HEAD % (len(body), body)


def past(folder, cards, size):
    frame = made_up(np.random.default_rng(0), size, cards, START, START + PAST_DAYS * DAY)
    frame.with_row_index("transaction_id").write_parquet(path := folder / f"past-{cards}.parquet")
    return path


def backfilled(folder, cards, size):
    """A folder with a copy of a SQLite ledger."""
    if not (kept := folder / f"ledger-{cards}").exists():
        (draft := folder / "draft").mkdir()
        data, started = past(folder, cards, size), time.perf_counter()
        run("backfill", data, "--model", folder / "bundle", cwd=draft)
        print(
            f"Backfilled {size:,} payments of {cards:,} cards at {size / (time.perf_counter() - started):,.0f} a second."
        )
        draft.rename(kept)
    shutil.rmtree(folder / "copy", ignore_errors=True)
    shutil.copytree(kept, folder / "copy")
    os.sync()
    return folder / "copy"


def loaded(name, service, stream, seconds):
    drive(service.port, stream, 1)
    load = drive(service.port, stream, seconds)
    peak = Path(f"/proc/{service.workers()[0].pid}/status").read_text().split("VmHWM:")[1].split()[0]
    print(
        f"{name}, {seconds} s: {load.rate:,.0f}/s, p99 {load.ms(0.99):.1f} ms, slowest {load.ms(1):.0f} ms, {load.failed} failed, worker's peak {int(peak) >> 10} MB"
    )
    return load.rate


def small(folder, seconds):
    with Service(backfilled(folder, 5000, 300_000), "--model", folder / "bundle", prefix=ON_FIRST_CORE) as service:
        return loaded("5,000 cards", service, requests(5000, 10_000), seconds)


def sustained(folder):
    rates = [small(folder, seconds) for seconds in (5, 5, 300, 5, 5)]
    print(f"Five minutes keep {rates.pop(2) / np.median(rates):.0%} of the short runs' median.")


def cards(folder):
    rates, stream, arguments = [small(folder, 30)], requests(2_000_000, 333_000), ("--model", folder / "bundle")
    with Service(copy := backfilled(folder, 2_000_000, 10_000_000), *arguments, prefix=ON_FIRST_CORE) as service:
        rate = loaded("2 million cards", service, stream, 90)
    for _ in range(3):  # Leaving the block is a kill -9.
        started = time.perf_counter()
        with Service(copy, *arguments, prefix=ON_FIRST_CORE) as service:
            eventually(lambda service=service: service.get("/readyz").is_success)
            print(f"Ready {time.perf_counter() - started:.1f} s after kill -9.")
            drive(service.port, stream, 11)
    rates.append(small(folder, 30))
    print(f"That is {rate / np.mean(rates):.0%} of the rate with 5,000 cards.")


def _delay(port, server_port, seconds, trips):
    """Forward connections with a delay each way, and count how often a client speaks after the server has."""

    class End(asyncio.Protocol):
        def __init__(self, other=None):
            self.other, self.is_client, self.has_the_word = other, other is None, False

        def connection_made(self, transport):
            self.transport = transport
            if self.is_client:
                transport.pause_reading()
                self.other = End(self)
                connecting = asyncio.get_running_loop().create_connection(lambda: self.other, "127.0.0.1", server_port)
                self.task = asyncio.ensure_future(connecting)
                self.task.add_done_callback(lambda _: transport.resume_reading())
            self.waiting = []

        def data_received(self, data):
            trips.value += self.is_client and not self.has_the_word
            self.has_the_word, self.other.has_the_word = True, False
            self.waiting.append(data)
            asyncio.get_running_loop().call_later(seconds[self.is_client], self.pass_on)

        def pass_on(self):
            if not self.other.transport.is_closing():
                self.other.transport.write(self.waiting.pop(0))

        def connection_lost(self, error):
            self.other.transport.close()

    async def serve():
        await (await asyncio.get_running_loop().create_server(End, "127.0.0.1", port)).serve_forever()

    os.sched_setaffinity(0, CORES)
    uvloop.run(serve())


def distance(folder):
    with PostgreSQL() as postgres, contextlib.ExitStack() as running:
        store, port, trips = postgres.new_ledger(), free_port(), multiprocessing.RawValue("q")
        run("backfill", past(folder, 5000, 300_000), "--model", folder / "bundle", cwd=folder, **store)
        # The event loop's timers count whole milliseconds.
        proxy = multiprocessing.Process(target=_delay, args=(port, postgres.port, (0.002, 0.003), trips), daemon=True)
        proxy.start()
        running.callback(proxy.kill)
        far = store | {"FRAUDGATE_LEDGER": store["FRAUDGATE_LEDGER"].replace(f":{postgres.port}/", f":{port}/")}
        services = [running.enter_context(Service(folder, "--model", "bundle", **far)) for _ in range(3)]
        stream = requests(5000, 100_000, merchant=0)
        for each in (1, 8, 32):
            rates = []
            for replicas in (1, 3):
                ports = [service.port for service in services[:replicas]]
                drive(ports, stream, 2, connections=each * replicas)
                before, load = trips.value, drive(ports, stream, 10, connections=each * replicas)
                rates.append(load.rate)
                print(
                    f"{replicas} replica(s), {each} connection(s) each: {load.rate:,.0f}/s, p50 {load.ms(0.5):.1f} ms, p99 {load.ms(0.99):.1f} ms, {load.failed} failed, {(trips.value - before) / load.statuses[200]:.2f} round trips a payment"
                )
            print(f"Three do {rates[1] / rates[0]:.2f} times the work of one.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["sustained", "cards", "distance"])
    parser.add_argument("--folder", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (work := (options.folder or Path(scratch)).resolve()).mkdir(exist_ok=True)
        if not (work / "bundle").exists():
            (work / "schema.toml").write_text(SCHEMA)
            data = past(work, 5000, 300_000)
            run("train", data, "--schema", "schema.toml", "--out", "bundle", "--models", "xgboost", cwd=work)
        for part in options.parts:
            globals()[part](work)
