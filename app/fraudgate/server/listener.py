"""Accepting connections, with or without TLS, and keeping their number within what the process can hold."""

import asyncio
import resource
import socket
import ssl
import time
from collections.abc import Callable
from contextlib import suppress

from fraudgate import logs
from fraudgate.server.protocol import Awaited, Protocol

MOST_CONNECTIONS = 10_000
_OTHER_FILES = 128
"""Kept back for the ledger, the models and the event loop."""
_SWEEP_SECONDS = 0.5
_GRACE_SECONDS = 1.0
"""A connection that has waited less than this for its client is never closed to make room."""
_ACCEPTS_AT_ONCE = 16


def allow_enough_files() -> None:
    """The usual soft limit of 1,024 is there for programs that use select(), and a process may raise its own."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        wanted = MOST_CONNECTIONS + _OTHER_FILES
        if soft != resource.RLIM_INFINITY and soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))


class Listener:
    """It stands in for asyncio's server, which cannot change its certificate, nor count unfinished handshakes."""

    def __init__(self, bound: socket.socket, new_protocol: Callable[[], Protocol], connections: set[Protocol]) -> None:
        self.tls: ssl.SSLContext | None = None
        """For the connections that are accepted from now on."""
        self._socket, self._new_protocol, self._connections = bound, new_protocol, connections
        self._opening: dict[asyncio.Task[None], float] = {}
        self._loop = asyncio.get_running_loop()
        self._most, self._warned_at = 0, float("-inf")

    def start(self) -> None:
        self._socket.setblocking(False)
        self._sweep()
        self._listen()

    def close(self) -> None:
        self._loop.remove_reader(self._socket)
        self._socket.close()
        for task in self._opening:
            task.cancel()

    async def wait_closed(self) -> None:
        """uvicorn calls this, having waited for the connections itself."""

    def _listen(self) -> None:
        if self._socket.fileno() >= 0:
            self._loop.add_reader(self._socket, self._accept)

    def _accept(self) -> None:
        if len(self._connections) + len(self._opening) >= self._most:
            self._make_room()
            return
        for _ in range(min(_ACCEPTS_AT_ONCE, self._most - len(self._connections) - len(self._opening))):
            try:
                client, _ = self._socket.accept()
            except (BlockingIOError, ConnectionError):
                return
            except OSError:  # The whole system is out of files or memory.
                self._make_room()
                return
            task = self._loop.create_task(self._open(client))
            self._opening[task] = time.monotonic()
            task.add_done_callback(self._opening.pop)

    async def _open(self, client: socket.socket) -> None:
        seconds = Awaited.HEAD.value if self.tls else None
        with suppress(OSError):  # A failed handshake is the client's to report.
            await self._loop.connect_accepted_socket(
                self._new_protocol, client, ssl=self.tls, ssl_handshake_timeout=seconds, ssl_shutdown_timeout=seconds
            )

    def _make_room(self) -> None:
        """Close a tenth of the connections, the stalled before the idle. Newcomers wait in the kernel's backlog."""
        now, wanted = time.monotonic(), self._most // 10 + 1
        if now - self._warned_at > 60:
            self._warned_at = now
            logs.warning("too_many_connections", f"This worker has its limit of {self._most:,} connections open.")
        handshakes = [task for task, began in self._opening.items() if now - began >= _GRACE_SECONDS][:wanted]
        for task in handshakes:
            task.cancel()
        waiting = [each for each in self._connections if each.waited >= _GRACE_SECONDS and not each.is_answering]
        waiting.sort(key=lambda each: (each.awaited is Awaited.NEXT_REQUEST, -each.waited))
        for connection in waiting[: wanted - len(handshakes)]:
            connection.transport.abort()
        self._loop.remove_reader(self._socket)
        self._loop.call_later(0.001 if handshakes or waiting else 0.05, self._listen)

    def _sweep(self) -> None:
        self._loop.call_later(_SWEEP_SECONDS, self._sweep)
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._most = MOST_CONNECTIONS if files < 0 else min(MOST_CONNECTIONS, max(files - _OTHER_FILES, files // 2))
        for connection in list(self._connections):
            connection.tick(_SWEEP_SECONDS)
