"""uvicorn's HTTP/1.1 protocol, with limits on what a client may send and how slowly.

It overrides uvicorn's internals, so pyproject.toml allows only the versions that it has been tested with.
"""

import asyncio
from enum import Enum
from typing import Any

import httptools
import msgspec
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from fraudgate.http.problems import Error

LARGEST_HEAD = 32 * 1024
MOST_HEADERS = 100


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


class _Transport:
    """Holds back the head of a success, or of a refusal under overload, so that it shares a packet with its body."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._write, self.is_closing = transport, transport.write, transport.is_closing
        self.head = b""

    def write(self, data: bytes) -> None:
        if self.head:
            self._write(self.head + data)
            self.head = b""
        elif data.startswith((b"HTTP/1.1 200 ", b"HTTP/1.1 503 ")):
            self.head = data
        else:
            self._write(data)

    def close(self) -> None:
        if self.head and not self.is_closing():
            self.write(b"")
        self._transport.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class Protocol(HttpToolsProtocol):
    transport: Any

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.transport = _Transport(transport)
        self.awaited = _HEAD
        self.waited = 0.0
        """Seconds spent waiting for the client, as counted by `tick`."""
        self._bytes_outside_body = 0

    @property
    def is_answering(self) -> bool:
        """Whether the next move is ours. It is the client's if it has stopped reading."""
        has_request = self.cycle is not None and not self.cycle.response_complete and self.awaited is not _BODY
        return (has_request or bool(self.pipeline)) and not self.flow.write_paused

    def tick(self, seconds: float) -> None:
        """One sweep over all connections does the timing, since a timer for each request would cost more."""
        self.waited = 0.0 if self.is_answering else self.waited + seconds
        if self.waited <= self.awaited.value:
            return
        if self.transport.is_closing() or self.transport.get_write_buffer_size():
            self.transport.abort()
        elif self.awaited is _NEXT_REQUEST or self.scope is None:
            self.transport.close()
        else:
            self._refuse(*_TOO_SLOW)

    def data_received(self, data: bytes) -> None:
        self._bytes_outside_body += len(data)
        while True:
            try:
                self.parser.feed_data(data)
            except httptools.HttpParserUpgrade as upgrade:
                data = self._without_upgrade() + data[upgrade.args[0] :]
                continue
            except httptools.HttpParserError as error:
                self._refuse(*(_HEAD_TOO_LARGE if isinstance(error.__context__, _HeadTooLarge) else _BAD_REQUEST))
                return
            if self._bytes_outside_body > LARGEST_HEAD or (
                self.awaited is _HEAD and len(self.headers or ()) > MOST_HEADERS
            ):
                self._refuse(*_HEAD_TOO_LARGE)
            return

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
        self.awaited, self.waited = _HEAD, 0.0
        HttpToolsProtocol.on_message_begin(self)

    def on_headers_complete(self) -> None:
        if len(self.headers) > MOST_HEADERS or (self._bytes_outside_body > LARGEST_HEAD < self._head_size()):
            raise _HeadTooLarge
        if not self.parser.should_upgrade():
            self.awaited = _BODY
            HttpToolsProtocol.on_headers_complete(self)
        elif self.parser.get_method() == b"CONNECT":
            raise httptools.HttpParserInvalidMethodError

    def _head_size(self) -> int:
        return len(self.url) + sum(len(name) + len(value) + 4 for name, value in self.headers)

    def on_body(self, body: bytes) -> None:
        self._bytes_outside_body = 0
        HttpToolsProtocol.on_body(self, body)

    def on_message_complete(self) -> None:
        if self.awaited is _BODY:  # It is not, for an offer to upgrade, which is parsed again.
            self.awaited, self._bytes_outside_body = _NEXT_REQUEST, 0
            HttpToolsProtocol.on_message_complete(self)

    def on_response_complete(self) -> None:
        """As uvicorn's, without its timer."""
        if self.transport.is_closing():
            return
        if self.transport.head:
            self.transport.write(b"")  # The reply to HEAD has no body.
        self.flow.resume_reading()
        if self.pipeline:
            self._start_asgi_task(*self.pipeline.pop())

    def _refuse(self, status: int, error: Error) -> None:
        """Close the connection, and say why unless that would be taken for the reply to another request."""
        has_reply = self.awaited is _BODY and self.cycle is not None and self.cycle.response_started
        if not (self.is_answering or has_reply or self.transport.is_closing()):
            body = msgspec.json.encode(error)
            headers = [b"%b: %b\r\n" % header for header in self.server_state.default_headers]
            ending = b"content-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n\r\n" % len(body)
            self.transport.write(b"".join([STATUS_LINE[status], *headers, ending, body]))
        self.transport.close()
