"""Reading request bodies within stated limits, and the shapes of those that are not one transaction."""

import asyncio
from datetime import UTC
from typing import Annotated, Any

import msgspec
import pydantic
from pydantic_core import to_json
from starlette.responses import Response
from starlette.types import Receive, Scope

from fraudgate import values
from fraudgate.errors import InvalidTransaction, Problem, TooLarge
from fraudgate.gate import LONGEST_BATCH
from fraudgate.ledger.labels import Report
from fraudgate.schema import Schema
from fraudgate.transactions import check_nesting, parse_json, problems_in, refusal

LARGEST_TRANSACTION = 64 * 1024
LARGEST_FEEDBACK = 4 * 1024 * 1024
LARGEST_BATCH = 32 * 1024 * 1024
UPLOAD_SECONDS = 30
MOST_BATCH_VALUES = 2_000_000


def _too_large(field: str, limit: int, unit: str) -> TooLarge:
    return TooLarge([Problem(field, f"must have at most {limit:,} {unit}")])


def declared_length(scope: Scope, limit: int) -> int:
    """The most that a body can come to. One that declares more than `limit` is refused unread."""
    length = int(dict(scope["headers"]).get(b"content-length", limit))
    if length > limit:
        raise _too_large("body", limit, "bytes")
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
            raise _too_large("body", limit, "bytes")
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
    if body.count(b",") > MOST_BATCH_VALUES:
        raise _too_large("body", MOST_BATCH_VALUES, "values")
    try:
        items: list[Any] = _split(body).transactions
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
        # A NaN, say: the slower parser can tell which field has it.
        document = parse_json(body)
        if not isinstance(document, dict) or not isinstance(document.get("transactions"), list):
            raise refusal("transactions", "must be a list of transactions, in a JSON object") from None
        items = [to_json(item) for item in document["transactions"][: LONGEST_BATCH + 1]]
    if len(items) > LONGEST_BATCH:
        raise _too_large("transactions", LONGEST_BATCH, "items")
    for position, item in enumerate(items):
        if len(item) > LARGEST_TRANSACTION:
            raise _too_large(f"transactions.{position}", LARGEST_TRANSACTION, "bytes")
    return list(map(bytes, items))


class Feedback(pydantic.BaseModel):
    transaction_id: Annotated[str, pydantic.BeforeValidator(values.identifier, json_schema_input_type=str | float)]
    is_fraud: pydantic.StrictBool
    reported_at: str | float | None = pydantic.Field(
        None, description="ISO 8601 or epoch seconds. Without it, the label is known from now on."
    )


def feedback_reports(body: bytes, schema: Schema) -> tuple[list[Report], bool]:
    """The reports in a body, and whether they came as a list."""
    document = parse_json(body)
    items = document if (listed := isinstance(document, list)) else [document]
    if len(items) > LONGEST_BATCH:
        raise _too_large("body", LONGEST_BATCH, "labels")
    check_nesting(items, depth=int(listed))
    reports = []
    for position, item in enumerate(items):
        try:
            reports.append(_report(item, schema))
        except InvalidTransaction as error:
            raise error.within(str(position)) if listed else error from None
    return reports, listed


def _report(item: object, schema: Schema) -> Report:
    if not isinstance(item, dict):
        raise refusal("body", "must be a JSON object with transaction_id and is_fraud")
    try:
        feedback = Feedback.model_validate(item | {"reported_at": None})
        given = item.get("reported_at")
        reported_at = (
            None if given is None else values.instant(given, zone=schema.zone or UTC, time_format=schema.time_format)
        )
    except pydantic.ValidationError as error:
        raise InvalidTransaction(problems_in(error)) from None
    except ValueError as error:
        raise refusal("reported_at", str(error)) from None
    return Report(feedback.transaction_id, feedback.is_fraud, reported_at)
