"""Reading what is reported about a recorded payment: labels for POST /feedback, and events for POST /events."""

from collections.abc import Callable, Sequence
from datetime import UTC
from typing import Annotated, NamedTuple, TypeVar

import pydantic

from fraudgate.errors import InvalidTransaction, TooLarge
from fraudgate.inputs import values
from fraudgate.inputs.event_types import EVENT_CODES, event_type
from fraudgate.inputs.requests import LONGEST_BATCH, check_nesting, checked, parse_json, refusal
from fraudgate.inputs.schema import Schema

LONGEST_SOURCE, LONGEST_NOTE = 64, 1000

Item = TypeVar("Item")
Shape = TypeVar("Shape", bound=pydantic.BaseModel)
TransactionId = Annotated[str, pydantic.BeforeValidator(values.identifier, json_schema_input_type=str | float)]


class NewLabel(NamedTuple):
    transaction_id: str
    is_fraud: bool
    reported_at: float | None = None
    """None means that the label counts as known from now on."""
    source: str | None = None
    note: str | None = None


class NewEvent(NamedTuple):
    transaction_id: str
    type: int
    """One of the codes in `event_types`."""
    code: str | None = None
    """The issuer's own, such as the reason for a refusal."""
    at: float | None = None


class Submission(NamedTuple):
    """One request's labels, or its events."""

    labels: Sequence[NewLabel]
    listed: bool
    """Whether they came as a list, in which case an error gives the position of the bad one."""
    events: Sequence[NewEvent] = ()
    author: str | None = None
    """Who sent it. It is never read from the request's body."""


class Remarks(pydantic.BaseModel):
    """What may be said about a label. Card numbers in it are stored as hashes."""

    source: str | None = pydantic.Field(None, max_length=LONGEST_SOURCE, description="Such as chargeback or review.")
    note: str | None = pydantic.Field(None, max_length=LONGEST_NOTE)

    @pydantic.field_validator("source", "note")
    @classmethod
    def _storable(cls, text: str | None) -> str | None:
        if text and "\0" in text:
            raise ValueError("must not hold a NUL character")
        return text or None


class Feedback(Remarks):
    transaction_id: TransactionId
    is_fraud: pydantic.StrictBool
    reported_at: str | float | None = pydantic.Field(
        None, description="ISO 8601 or epoch seconds. Without it, the label is known from now on."
    )


class Event(pydantic.BaseModel):
    transaction_id: TransactionId
    type: Annotated[
        int, pydantic.BeforeValidator(event_type), pydantic.WithJsonSchema({"type": "string", "enum": [*EVENT_CODES]})
    ]
    code: Annotated[
        str | None, pydantic.BeforeValidator(values.short_code, json_schema_input_type=str | float | None)
    ] = pydantic.Field(None, description=f"The issuer's own code, of up to {values.LONGEST_CODE} characters.")
    at: str | float | None = pydantic.Field(None, description="When it happened, in ISO 8601 or epoch seconds.")


def read_label(item: object, schema: Schema) -> NewLabel:
    feedback, reported_at = _checked(item, Feedback, "reported_at", schema)
    return NewLabel(feedback.transaction_id, feedback.is_fraud, reported_at, feedback.source, feedback.note)


def read_event(item: object, schema: Schema) -> NewEvent:
    if isinstance(item, dict) and "reported_at" in item and "at" not in item:
        raise refusal("reported_at", "is a label's time; an event's is called at")
    event, at = _checked(item, Event, "at", schema)
    return NewEvent(event.transaction_id, event.type, event.code, at)


def read_labels(body: bytes, schema: Schema) -> Submission:
    return Submission(*_one_or_a_list(body, schema, read_label, "labels"))


def read_events(body: bytes, schema: Schema) -> Submission:
    events, listed = _one_or_a_list(body, schema, read_event, "events")
    return Submission((), listed, events)


def _checked(item: object, shape: type[Shape], time_field: str, schema: Schema) -> tuple[Shape, float | None]:
    """The item's time is read apart from its other fields, as the schema says how times are written."""
    if not isinstance(item, dict):
        required = [name for name, field in shape.model_fields.items() if field.is_required()]
        raise refusal("body", f"must be a JSON object with {' and '.join(required)}")
    fields = checked(shape, item | {time_field: None})
    try:
        given, zone = item.get(time_field), schema.zone or UTC
        return fields, None if given is None else values.instant(given, zone=zone, time_format=schema.time_format)
    except ValueError as error:
        raise refusal(time_field, str(error)) from None


def _one_or_a_list(
    body: bytes, schema: Schema, read: Callable[[object, Schema], Item], unit: str
) -> tuple[list[Item], bool]:
    document = parse_json(body)
    items = document if (listed := isinstance(document, list)) else [document]
    if len(items) > LONGEST_BATCH:
        raise TooLarge.past("body", LONGEST_BATCH, unit)
    check_nesting(items, depth=int(listed))
    found = []
    for position, item in enumerate(items):
        try:
            found.append(read(item, schema))
        except InvalidTransaction as error:
            raise error.within(str(position)) if listed else error from None
    return found, listed
