"""Reading request bodies within stated limits, and taking a batch apart."""

import asyncio
from typing import Any

import msgspec
import numpy as np
from pydantic_core import to_json
from starlette.responses import Response
from starlette.types import Receive, Scope

from fraudgate.errors import TooLarge
from fraudgate.gate import LONGEST_BATCH
from fraudgate.transactions import parse_json, refusal

LARGEST_TRANSACTION = 64 * 1024
LARGEST_FEEDBACK = 4 * 1024 * 1024
LARGEST_BATCH = 32 * 1024 * 1024
UPLOAD_SECONDS = 30
MOST_BATCH_VALUES = 2_000_000


def declared_length(scope: Scope, limit: int) -> int:
    """The most that a body can come to. One that declares more than `limit` is refused unread."""
    length = int(dict(scope["headers"]).get(b"content-length", limit))
    if length > limit:
        raise TooLarge.past("body", limit, "bytes")
    return length


async def read_body(scope: Scope, receive: Receive, limit: int) -> bytes:
    parts, size = [], 0
    while True:
        message = await receive()
        if message["type"] != "http.request":
            raise refusal("body", "was cut short")
        parts.append(message["body"])
        size += len(parts[-1])
        if size > limit:
            raise TooLarge.past("body", limit, "bytes")
        if not message["more_body"]:
            return b"".join(parts)
        if len(parts) == 1:
            declared_length(scope, limit)


async def read_batch(scope: Scope, receive: Receive) -> bytes:
    """A batch has room set aside for it, which an upload that has stalled must give back."""
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            return await read_body(scope, receive, LARGEST_BATCH)
    except TimeoutError:
        raise refusal("body", f"must arrive within {UPLOAD_SECONDS} seconds") from None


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
