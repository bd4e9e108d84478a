"""One worker process: uvicorn on the shared socket, and the swap to whatever the supervisor has verified."""

import asyncio
import gc
import socket
import ssl
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import uvicorn
import uvloop

from fraudgate import logs
from fraudgate.gate import Gate
from fraudgate.http.app import App
from fraudgate.http.keyring import Keyring, KeysRequired
from fraudgate.http.service import Service
from fraudgate.ledger import Ledger
from fraudgate.server.children import HEARTBEAT_SECONDS, Parent
from fraudgate.server.listener import Listener
from fraudgate.server.metrics import Metrics
from fraudgate.server.protocol import Protocol
from fraudgate.server.setup import Setup

FINISH_SECONDS = 20


class _Server(uvicorn.Server):
    def __init__(self, service: Service, bound: socket.socket) -> None:
        config = uvicorn.Config(
            App(service),
            interface="asgi3",
            http=Protocol,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=FINISH_SECONDS,
        )
        super().__init__(config)
        connections: Any = self.server_state.connections
        self.listener = Listener(bound, partial(Protocol, config, self.server_state, {}), connections)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        self.servers.append(self.listener)  # type: ignore[arg-type]
        self.listener.start()


def run(setup: Setup, bound: socket.socket, metrics: Metrics, keys_required: KeysRequired, supervisor: Parent) -> None:
    # A thread that is busy with a long batch then holds up the event loop for a millisecond at a time.
    sys.setswitchinterval(0.001)
    uvloop.run(_serve(setup, bound, metrics, keys_required, supervisor))


async def _serve(
    setup: Setup, bound: socket.socket, metrics: Metrics, keys_required: KeysRequired, supervisor: Parent
) -> None:
    loop = asyncio.get_running_loop()

    def heartbeat() -> None:
        supervisor.heartbeat()
        loop.call_later(HEARTBEAT_SECONDS / 2, heartbeat)

    def configure(latest: Setup, tls: ssl.SSLContext | None) -> None:
        server.config.timeout_lame_duck, server.listener.tls = latest.settings.drain_seconds, tls

    def prepare(latest: Setup, ledger: Ledger | None = None) -> tuple[Gate, Keyring]:
        gate = latest.open(ledger)
        return gate, Keyring(latest.settings, gate.ledger, keys_required)

    def use(latest: Setup, gate: Gate, keyring: Keyring, tls: ssl.SSLContext | None) -> None:
        service.use(latest.settings, gate, keyring)
        configure(latest, tls)
        supervisor.confirm()
        loop.call_later(5, gc.collect)  # The old gate, once its last request has ended.

    def follow_supervisor() -> None:
        try:
            while True:
                latest, pause = supervisor.receive(), 0
                while not supervisor.has_message(pause):
                    try:
                        kept = service.gate.ledger if latest.settings.has_ledger_of(service.settings) else None
                        loop.call_soon_threadsafe(use, latest, *prepare(latest, kept), _tls_of(latest))
                        break
                    except Exception as error:
                        logs.failure("reload_delayed", "Trying again.", error)
                        pause = 1
        except (EOFError, OSError):
            # The supervisor is gone. An orphan would hold the port, and could never be reloaded.
            server.config.timeout_lame_duck, server.should_exit = 0, True

    heartbeat()
    with ThreadPoolExecutor(1) as opening:  # The heartbeat must go on while this waits for the ledger.
        gate, keyring = await loop.run_in_executor(opening, prepare, setup)
    service = Service(setup.settings, gate, keyring, metrics, lambda: server.should_exit)
    server: _Server = _Server(service, bound)
    configure(setup, _tls_of(setup))
    del gate, keyring
    threading.Thread(target=follow_supervisor, name="reload", daemon=True).start()
    watching = [asyncio.create_task(each) for each in (service.watch_ledger(), service.follow_changes())]
    gc.freeze()  # Collections then skip the objects of start-up.
    await server.serve()
    for task in watching:
        task.cancel()


def _tls_of(setup: Setup) -> ssl.SSLContext | None:
    return setup.certificate.context() if setup.certificate else None
