"""POST /feedback: reading labels from requests, and answering each request with what became of its own."""

from collections.abc import Sequence
from datetime import UTC
from typing import Annotated

import msgspec
import pydantic

from fraudgate import values
from fraudgate.errors import InvalidTransaction, Refusal, TooLarge
from fraudgate.gate import LONGEST_BATCH
from fraudgate.ledger import Ledger
from fraudgate.ledger.labels import Report, Submission, file_feedback
from fraudgate.schema import Schema
from fraudgate.transactions import check_nesting, parse_json, problems_in, refusal


class Feedback(pydantic.BaseModel):
    transaction_id: Annotated[str, pydantic.BeforeValidator(values.identifier, json_schema_input_type=str | float)]
    is_fraud: pydantic.StrictBool
    reported_at: str | float | None = pydantic.Field(
        None, description="ISO 8601 or epoch seconds. Without it, the label is known from now on."
    )


class Labelled(msgspec.Struct):
    """`repeated` counts the labels that the ledger already had."""

    recorded: int
    repeated: int


def label_each(ledger: Ledger, submissions: Sequence[Submission]) -> list[bytes | Refusal]:
    """The reply to each of some unrelated requests. One that is refused does not touch the others."""
    return [
        each if isinstance(each, Refusal) else msgspec.json.encode(Labelled(each.recorded, each.repeated))
        for each in file_feedback(ledger, submissions)
    ]


def read_labels(body: bytes, schema: Schema) -> Submission:
    document = parse_json(body)
    items = document if (listed := isinstance(document, list)) else [document]
    if len(items) > LONGEST_BATCH:
        raise TooLarge.past("body", LONGEST_BATCH, "labels")
    check_nesting(items, depth=int(listed))
    reports = []
    for position, item in enumerate(items):
        try:
            reports.append(_report(item, schema))
        except InvalidTransaction as error:
            raise error.within(str(position)) if listed else error from None
    return Submission(reports, listed)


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
