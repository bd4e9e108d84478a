"""uvicorn's HTTP/1.1 protocol, with limits on what a client may send and how slowly.

It overrides uvicorn's internals, so pyproject.toml allows only the versions that it has been tested with.
"""

import asyncio
import time
from collections.abc import Callable
from enum import Enum
from functools import partial
from typing import Any

import httptools
import msgspec
from starlette.types import Message
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from fraudgate.http.access import Headers
from fraudgate.http.app import JSON, Shortcut
from fraudgate.http.problems import Error

LARGEST_HEAD = 32 * 1024
MOST_HEADERS = 100
_SLICE = 4096


class Awaited(Enum):
    """What a connection is waiting for from its client. The value is how many seconds it may take."""

    HEAD = 10
    BODY = 30
    NEXT_REQUEST = 75
    """Longer than a load balancer's usual 60, so that it never sends on a socket that we are closing."""


_HEAD, _BODY, _NEXT_REQUEST = Awaited
_BAD_REQUEST = (400, Error("bad_request", "This is not a valid HTTP/1.1 request."))
_TOO_SLOW = (
    408,
    Error("timeout", f"A request's headers must arrive within {_HEAD.value} s, and its body within {_BODY.value} s."),
)
_HEAD_TOO_LARGE = (
    431,
    Error("too_large", f"A request may have at most {MOST_HEADERS} headers, and {LARGEST_HEAD:,} bytes of them."),
)


class _HeadTooLarge(Exception):
    """Stops the parser."""


class _Flow(FlowControl):
    unparsed = b""
    """Bytes that follow a request which is waiting its turn. Nothing more is read while there are any."""

    def resume_reading(self) -> None:
        if self.read_paused and not self.unparsed:
            super().resume_reading()


class _Direct:
    """Stands in for uvicorn's record of a request, for those of a connection that take the application's shortcut."""

    def __init__(self) -> None:
        self.keep_alive, self.response_started, self.response_complete = True, False, False
        self.message_event = asyncio.Event()


class Protocol(HttpToolsProtocol):
    flow: _Flow
    _usual_head: tuple[object, bytes] = (None, b"")
    """The server's own headers, which change once a second, and the start of a 200 with them."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow = _Flow(transport)
        self.awaited = _HEAD
        self.waited = 0.0
        """Seconds spent waiting for the client, as counted by `tick`."""
        self._bytes_outside_body, self._head = 0, b""
        self._running: RequestResponseCycle | None = None
        self._direct: Any = _Direct()
        self._shortcut: Shortcut | None = None
        self._body: list[bytes] = []
        self._ending: Callable[[], None] | None = None
        """How to end the connection, once the requests that came before have been answered."""

    def connection_lost(self, exc: Exception | None) -> None:
        if self._running:  # uvicorn tells only the latest request, which may still be queued behind this one.
            self._running.disconnected = not self._running.response_complete
            self._running.message_event.set()
        super().connection_lost(exc)

    def eof_received(self) -> bool:  # type: ignore[override]
        """A client may close its own side and still wait for replies. The TLS layer does not allow for that."""
        self._ending = self._ending or self.transport.close
        return self._owes_reply and self.scheme == "http"

    @property
    def _owes_reply(self) -> bool:
        running = self._running
        return bool(
            running and not running.response_complete and (running is not self.cycle or self.awaited is not _BODY)
        )

    @property
    def is_answering(self) -> bool:
        """Whether the next move is ours. It is the client's if it has stopped reading."""
        return self._owes_reply and not self.flow.write_paused

    def tick(self, seconds: float) -> None:
        """One sweep over all connections does the timing, since a timer for each request would cost more."""
        self.waited = 0.0 if self.is_answering else self.waited + seconds
        if self.waited <= self.awaited.value:
            return
        if self.transport.is_closing() or self.transport.get_write_buffer_size() or self.flow.write_paused:
            self.transport.abort()
        elif self.awaited is _NEXT_REQUEST or self.headers is None:
            self.transport.close()
        else:
            self._refuse(*_TOO_SLOW)

    def data_received(self, data: bytes) -> None:
        """The parser cannot be stopped, and a parsed request takes fifty times its bytes. So it is fed in slices."""
        data, done = self.flow.unparsed + data, 0
        while done < len(data) and not (self.pipeline or self._ending or self.transport.is_closing()):
            self._parse(data[done : done + _SLICE])
            done += _SLICE
        self.flow.unparsed = b"" if self._ending else data[done:]
        if self.flow.unparsed:
            self.flow.pause_reading()

    def _parse(self, data: bytes) -> None:
        self._bytes_outside_body += len(data)
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._bytes_outside_body = 0
            self._parse(self._without_upgrade() + data[upgrade.args[0] :])
        except httptools.HttpParserError as error:
            self._refuse(*(_HEAD_TOO_LARGE if isinstance(error.__context__, _HeadTooLarge) else _BAD_REQUEST))
        else:
            is_crowded = self.awaited is _HEAD and len(self.headers or ()) > MOST_HEADERS
            if is_crowded or self._bytes_outside_body > LARGEST_HEAD + _SLICE:
                self._refuse(*_HEAD_TOO_LARGE)

    def _without_upgrade(self) -> bytes:
        """The head again, for a new parser.

        Java's client offers HTTP/2 with every request. A server may ignore that, but the parser drops the body.
        """
        start = b"%b %b HTTP/%b\r\n" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
        headers = [b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade"]
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # As uvicorn does.
        return b"".join([start, *headers, b"\r\n"])

    def on_message_begin(self) -> None:
        self.awaited, self.waited, self._shortcut = _HEAD, 0.0, None
        self.url, self.headers, self.expect_100_continue = b"", [], False

    def on_headers_complete(self) -> None:
        if len(self.headers) > MOST_HEADERS or (
            self._bytes_outside_body > LARGEST_HEAD - _SLICE and self._head_size() > LARGEST_HEAD
        ):
            raise _HeadTooLarge
        parser = self.parser
        if parser.should_upgrade():
            if parser.get_method() == b"CONNECT":
                raise httptools.HttpParserInvalidMethodError
            return
        self.awaited = _BODY
        is_next = (self.cycle is None or self.cycle.response_complete) and not self.flow.write_paused
        if is_next and parser.get_method() == b"POST" and not self.expect_100_continue:
            self._shortcut = self.config.loaded_app.shortcut(self.url, self.headers)
        if self._shortcut:
            self.cycle = self._running = direct = self._direct
            may_stay = parser.should_keep_alive() and parser.get_http_version() != "1.0"
            direct.keep_alive, direct.response_complete = may_stay and time.monotonic() < self.deadline, False
        else:
            url, headers, expects = self.url, self.headers, self.expect_100_continue
            HttpToolsProtocol.on_message_begin(self)  # It makes the ASGI scope, and forgets those three.
            self.url, self.expect_100_continue = url, expects
            self.headers += headers
            HttpToolsProtocol.on_headers_complete(self)

    def _head_size(self) -> int:
        return len(self.url) + sum(len(name) + len(value) + 4 for name, value in self.headers)

    def on_body(self, body: bytes) -> None:
        self._bytes_outside_body = 0
        if self._shortcut:
            self._body.append(body)
        else:
            HttpToolsProtocol.on_body(self, body)

    def on_message_complete(self) -> None:
        if self.awaited is _BODY:  # It is not, for an offer to upgrade, which is parsed again.
            self.awaited, self._bytes_outside_body = _NEXT_REQUEST, 0
            if self._shortcut:
                body, self._body = b"".join(self._body), []
                self._shortcut(self._reply, body)
                return
            HttpToolsProtocol.on_message_complete(self)
            if self.cycle.response_complete and not self.cycle.keep_alive:
                self.transport.close()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._running = cycle
        if cycle.waiting_for_100_continue:  # Java's client hangs if it is refused before it has been told to go on.
            cycle.waiting_for_100_continue = False
            self.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        self._task = self.loop.create_task(app(cycle.scope, cycle.receive, self._send))

    async def _send(self, message: Message) -> None:
        """In place of uvicorn's, which sends a reply's head and body in two packets. One gives 6% more throughput.

        It relies on every reply having a Content-Length, and no header that a client has had a say in.
        """
        if self.flow.write_paused:
            await self.flow.drain()
        if (cycle := self._running) is None or self.transport.is_closing():
            return
        if message["type"] == "http.response.start":
            if cycle.response_started:  # The application failed halfway through a reply.
                self.transport.abort()
            cycle.response_started = True
            self._head = self._head_of(message["status"], message["headers"], cycle.keep_alive)
            return
        self.transport.write(self._head if cycle.scope["method"] == "HEAD" else self._head + message["body"])
        self._head = b""
        if not message.get("more_body"):
            cycle.response_complete = True
            self._after_reply(cycle)

    def _reply(self, status: int, headers: Headers, body: bytes) -> None:
        """To a request that took the shortcut."""
        if self.transport.is_closing():
            return
        direct, own_headers = self._direct, self.server_state.default_headers
        if status == 200 and direct.keep_alive:
            if Protocol._usual_head[0] is not own_headers:
                Protocol._usual_head = own_headers, self._head_of(200, [JSON], keep_alive=True)[:-2]
            self.transport.write(b"%bcontent-length: %d\r\n\r\n%b" % (Protocol._usual_head[1], len(body), body))
        else:
            self._write_json(status, headers, body, direct.keep_alive)
        direct.response_complete = True
        self._after_reply(direct)

    def _write_json(self, status: int, headers: Headers, body: bytes, keep_alive: bool) -> None:
        head = self._head_of(status, [JSON, *headers, (b"content-length", b"%d" % len(body))], keep_alive)
        self.transport.write(head + body)

    def _head_of(self, status: int, headers: list[tuple[bytes, bytes]], keep_alive: bool) -> bytes:
        lines = b"\r\n".join(map(b": ".join, self.server_state.default_headers + headers))
        return STATUS_LINE[status] + lines + (b"\r\n\r\n" if keep_alive else b"\r\nconnection: close\r\n\r\n")

    def _after_reply(self, cycle: RequestResponseCycle) -> None:
        # Closing with a refused body still unread would reset the connection, and the refusal could be lost.
        if not cycle.keep_alive and not (cycle is self.cycle and self.awaited is _BODY):
            self.transport.close()
            return
        if self.pipeline:
            self._start_asgi_task(*self.pipeline.pop())
        if self.flow.unparsed:
            self.data_received(b"")
        if self.flow.read_paused:
            self.flow.resume_reading()
        if self._ending and not self._owes_reply:
            self._ending()

    def _refuse(self, status: int, error: Error) -> None:
        """Say why, after the replies to any earlier requests, and close the connection."""
        if self._owes_reply:
            self._ending = partial(self._refuse, status, error)
            return
        if not (self.transport.is_closing() or (self.awaited is _BODY and self.cycle and self.cycle.response_started)):
            self._write_json(status, (), msgspec.json.encode(error), keep_alive=False)
        self.transport.close()
