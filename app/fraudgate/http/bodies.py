"""Reading request bodies within stated limits, and taking a batch apart."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import msgspec
import numpy as np
from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope

from fraudgate.errors import Problem, TooLarge
from fraudgate.http.problems import Compressed, Overloaded
from fraudgate.inputs.requests import LONGEST_BATCH, parse_json, refusal

LARGEST_TRANSACTION = 64 * 1024
SHORT_BODY = 1024
"""Labels or events of up to this size are read on the event loop, and batched with others."""
LARGEST_FEEDBACK = 4 * 1024 * 1024
LARGEST_BATCH = 32 * 1024 * 1024
MOST_BYTES_WAITING = 4 * LARGEST_BATCH
MOST_BATCH_VALUES = 2_000_000
_NO_ENCODING = (b"", b"identity", b"chunked", b"utf-8", b"utf8")
"""Some Java clients put the character set in Content-Encoding."""


def _check_headers(scope: Scope, limit: int) -> None:
    for name, value in scope["headers"]:
        if name == b"content-length":
            if int(value) > limit:
                raise TooLarge.past("body", limit, "bytes")
        elif name in (b"content-encoding", b"transfer-encoding") and value.lower() not in _NO_ENCODING:
            raise Compressed([Problem(name.decode().title(), "is not supported; send the JSON uncompressed")])


async def read_body(scope: Scope, receive: Receive, limit: int, charge: Callable[[int], None] | None = None) -> bytes:
    """`charge` is told how many bytes have come. `server.protocol` sees to it that they do not take long."""
    _check_headers(scope, limit)
    message, parts, size = await receive(), [], 0
    while message["type"] == "http.request":
        parts.append(message["body"])
        size += len(parts[-1])
        if size > limit:
            raise TooLarge.past("body", limit, "bytes")
        if charge:
            charge(size)
        if not message["more_body"]:
            return b"".join(parts)
        message = await receive()
    raise refusal("body", "was cut short")


async def read_object(request: Request) -> dict[str, Any]:
    document = parse_json(await read_body(request.scope, request.receive, LARGEST_TRANSACTION))
    if not isinstance(document, dict):
        raise refusal("body", "must be a JSON object")
    return document


class LargeBodies:
    """Bounds the memory of a worker's batches, labels and events, from their first bytes until their replies."""

    def __init__(self) -> None:
        self._bytes = 0

    @asynccontextmanager
    async def holding(self, request: Request, limit: int) -> AsyncIterator[bytes]:
        _check_headers(request.scope, limit)  # One that declares too many bytes is refused before it is sent.
        held = 0

        def charge(size: int) -> None:
            nonlocal held
            self._bytes, held = self._bytes + size - held, size
            # A small one is never the cause, and must not be kept out by uploads that have stalled.
            if self._bytes > MOST_BYTES_WAITING and size > LARGEST_TRANSACTION:
                raise Overloaded

        try:
            yield await read_body(request.scope, request.receive, limit, charge)
        finally:
            self._bytes -= held


def json_reply(content: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(content), status, headers, media_type="application/json")


class _Batch(msgspec.Struct):
    transactions: list[msgspec.Raw]


_split = msgspec.json.Decoder(_Batch).decode


def batch_items(body: bytes) -> list[bytes]:
    """Each transaction's own JSON. Parsing them one by one lets other threads run in between."""
    if np.count_nonzero(np.frombuffer(body, np.uint8) == ord(",")) > MOST_BATCH_VALUES:
        raise TooLarge.past("body", MOST_BATCH_VALUES, "values")
    try:
        items: list[Any] = _split(body).transactions
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
        # A NaN, say: the slower parser can tell which field has it.
        document = parse_json(body)
        if not isinstance(document, dict) or not isinstance(document.get("transactions"), list):
            raise refusal("transactions", "must be a list of transactions, in a JSON object") from None
        items = [to_json(item) for item in document["transactions"][: LONGEST_BATCH + 1]]
    if len(items) > LONGEST_BATCH:
        raise TooLarge.past("transactions", LONGEST_BATCH, "items")
    for position, item in enumerate(items):
        if len(item) > LARGEST_TRANSACTION:
            raise TooLarge.past(f"transactions.{position}", LARGEST_TRANSACTION, "bytes")
    return list(map(bytes, items))
