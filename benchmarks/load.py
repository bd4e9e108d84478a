"""A light load generator for servers on loopback: a fixed number of connections, or a fixed arrival rate."""

import asyncio
import contextlib
import gc
import json
import os
import random
import time
from collections import Counter
from dataclasses import dataclass, field
from itertools import cycle

import numpy as np
import uvloop

CORES = sorted(os.sched_getaffinity(0))
ON_FIRST_CORE = ["taskset", "-c", str(CORES[0])]
"""For the server. The generator takes the last core."""


@dataclass
class Load:
    seconds: float = 0.0
    latencies: list = field(default_factory=list)
    """Of the replies with status 200. At a fixed rate, they count from the planned send time."""
    statuses: Counter = field(default_factory=Counter)

    @property
    def rate(self):
        return self.statuses[200] / self.seconds

    @property
    def failed(self):
        return self.statuses.total() - self.statuses[200]

    def ms(self, level):
        return 1000 * np.quantile(self.latencies, level)


def posts(bodies, path="/score"):
    """Endless requests from JSON bodies, in which each "@ID@" becomes a fresh random id."""
    templates = []
    for body in bodies:
        text = json.dumps(body).replace("%", "%%").replace("@ID@", "%024x").encode()
        ids = text.count(b"%024x")
        head = b"POST %b HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
        templates.append((head % (path.encode(), len(text % ((0,) * ids))) + text, ids))
    return _filled(templates)


def _filled(templates):
    while True:
        for template, ids in templates:
            yield template % (random.getrandbits(96) if ids == 1 else tuple(random.getrandbits(96) for _ in range(ids)))


class _Connection(asyncio.Protocol):
    def __init__(self, load, on_free):
        self._load, self._on_free, self._missing = load, on_free, 0

    def connection_made(self, transport):
        self.transport = transport

    def send(self, request, planned):
        self._planned = planned
        self.transport.write(request)

    def data_received(self, data):
        if not self._missing:
            self._status, at = int(data[9:12]), data.index(b"content-length: ") + 16
            self._missing = data.index(b"\r\n\r\n") + 4 + int(data[at : data.index(b"\r", at)])
        self._missing -= len(data)
        if not self._missing:
            self._load.statuses[self._status] += 1
            if self._status == 200:
                self._load.latencies.append(time.perf_counter() - self._planned)
            self._on_free(self)


def drive(port, requests, seconds, *, connections=32, rate=None):
    """With `rate`, a request that finds no free connection counts as the status "unsent". `port` may be a list."""
    ports = cycle(port if isinstance(port, list) else [port])

    async def run():
        loop, load, free = asyncio.get_running_loop(), Load(), []

        def send_next(connection):
            if time.perf_counter() < started + seconds:
                connection.send(next(requests), time.perf_counter())
            else:
                free.append(connection)

        def make():
            return _Connection(load, free.append if rate else send_next)

        pool = [(await loop.create_connection(make, "127.0.0.1", next(ports)))[1] for _ in range(connections)]
        await asyncio.sleep(0.3 if rate else 0)  # The server has yet to accept those connections.
        started = time.perf_counter()
        for connection in pool:
            free.append(connection) if rate else send_next(connection)
        for number in range(int(seconds * (rate or 0))):
            while (planned := started + number / rate) > time.perf_counter():
                await asyncio.sleep(0)
                os.sched_yield()  # PostgreSQL may share this core.
            if number % 16 == 0:
                await asyncio.sleep(0)
            if free:
                free.pop().send(next(requests), planned)
            else:
                load.statuses["unsent"] += 1
        while len(free) < connections and time.perf_counter() < started + seconds + 120:
            await asyncio.sleep(0.002)
        load.seconds = time.perf_counter() - started
        load.statuses["unanswered"] += connections - len(free)
        for connection in pool:
            connection.transport.close()
        return load

    gc.disable()  # A pause of the generator's would count as the server's.
    try:
        with on_last_core():
            return uvloop.run(run())
    finally:
        gc.enable()


@contextlib.contextmanager
def on_last_core():
    os.sched_setaffinity(0, CORES[-1:])
    try:
        yield
    finally:
        os.sched_setaffinity(0, CORES)
