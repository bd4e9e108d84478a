"""One worker process: uvicorn on the shared socket, and the swap to whatever the supervisor has verified."""

import asyncio
import gc
import socket
import sys
import threading
import time
from multiprocessing.connection import Connection
from typing import NamedTuple

import uvicorn
import uvloop

from fraudgate import logs
from fraudgate.bundle import Bundle
from fraudgate.gate import Gate
from fraudgate.http.front import Front
from fraudgate.http.metrics import Metrics
from fraudgate.http.protocol import OnePacketProtocol
from fraudgate.http.service import Service
from fraudgate.settings import Settings

KEEP_ALIVE_SECONDS = 75
"""Longer than a load balancer's usual 60, so that it never sends on a socket that we are closing."""
FINISH_SECONDS = 20
BACKLOG = 4096


class Release(NamedTuple):
    """Everything that a worker serves from. It is in memory, so a replacement needs nothing from disk."""

    settings: Settings
    bundle: Bundle

    def open(self, serving: Service | None = None) -> Gate:
        """The ledger that is `serving` is kept, with its connections, unless the settings name another."""
        ledger, new = None, self.settings
        if serving and (serving.settings.ledger, serving.settings.hash_key) == (new.ledger, new.hash_key):
            ledger = serving.gate.ledger
        elif serving:
            logs.warning("ledger_changed", "FRAUDGATE_LEDGER has changed. The new one knows none of the old one's ids.")
        gate = Gate.open(new, self.bundle, ledger)
        gate.close()  # This thread's connection: the threads that use the gate each open their own.
        return gate


def run(release: Release, listener: socket.socket, metrics: Metrics, supervisor: Connection) -> None:
    # A thread that is busy with a long batch then holds up the event loop for a millisecond at a time.
    sys.setswitchinterval(0.001)
    uvloop.run(_serve(release, listener, metrics, supervisor))


async def _serve(release: Release, listener: socket.socket, metrics: Metrics, supervisor: Connection) -> None:
    service = Service(release.settings, release.open(), metrics, lambda: server.should_exit)
    server: uvicorn.Server = uvicorn.Server(
        uvicorn.Config(
            Front(service),
            interface="asgi3",
            http=OnePacketProtocol,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            backlog=BACKLOG,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_lame_duck=release.settings.drain_seconds,
            timeout_graceful_shutdown=FINISH_SECONDS,
        )
    )
    loop = asyncio.get_running_loop()

    def use(latest: Release, gate: Gate) -> None:
        service.use(latest.settings, gate)
        server.config.timeout_lame_duck = latest.settings.drain_seconds
        loop.call_later(5, gc.collect)  # The old gate, once its last request has ended.

    def follow_supervisor() -> None:
        try:
            while True:
                latest = supervisor.recv()
                while not supervisor.poll():
                    try:
                        loop.call_soon_threadsafe(use, latest, latest.open(service))
                        break
                    except Exception as error:
                        logs.failure("reload_delayed", "Trying again.", error)
                        time.sleep(1)
        except (EOFError, OSError):
            # The supervisor is gone. An orphan would hold the port, and could never be reloaded.
            server.config.timeout_lame_duck, server.should_exit = 0, True

    threading.Thread(target=follow_supervisor, name="reload", daemon=True).start()
    watching = asyncio.create_task(service.watch_ledger())
    gc.freeze()  # Collections then skip the objects of start-up.
    await server.serve([listener])
    watching.cancel()
