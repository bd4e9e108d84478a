"""uvicorn's HTTP protocol, sending a reply's head and body in one packet where it would send two."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class _Transport:
    """Holds back the head of a success, or of a refusal under overload, until the next write, which is its body."""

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


class OnePacketProtocol(HttpToolsProtocol):
    transport: Any

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.transport = _Transport(transport)

    def on_response_complete(self) -> None:
        if self.transport.head and not self.transport.is_closing():
            self.transport.write(b"")  # The reply to HEAD has no body.
        super().on_response_complete()
