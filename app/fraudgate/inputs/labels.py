"""Reading the labels that are sent to POST /feedback and `Gate.feedback`."""

from collections.abc import Sequence
from datetime import UTC
from typing import Annotated, NamedTuple

import pydantic

from fraudgate.errors import InvalidTransaction, TooLarge
from fraudgate.inputs import values
from fraudgate.inputs.requests import LONGEST_BATCH, check_nesting, parse_json, problems_in, refusal
from fraudgate.inputs.schema import Schema


class NewLabel(NamedTuple):
    transaction_id: str
    is_fraud: bool
    reported_at: float | None = None
    """None means that the label counts as known from now on."""


class Submission(NamedTuple):
    """One request's labels."""

    labels: Sequence[NewLabel]
    listed: bool
    """Whether the labels came as a list, in which case an error gives the position of the bad one."""


class Feedback(pydantic.BaseModel):
    transaction_id: Annotated[str, pydantic.BeforeValidator(values.identifier, json_schema_input_type=str | float)]
    is_fraud: pydantic.StrictBool
    reported_at: str | float | None = pydantic.Field(
        None, description="ISO 8601 or epoch seconds. Without it, the label is known from now on."
    )


def read_label(item: object, schema: Schema) -> NewLabel:
    if not isinstance(item, dict):
        raise refusal("body", "must be a JSON object with transaction_id and is_fraud")
    try:
        feedback = Feedback.model_validate(item | {"reported_at": None})
        given, zone = item.get("reported_at"), schema.zone or UTC
        reported_at = None if given is None else values.instant(given, zone=zone, time_format=schema.time_format)
    except pydantic.ValidationError as error:
        raise InvalidTransaction(problems_in(error)) from None
    except ValueError as error:
        raise refusal("reported_at", str(error)) from None
    return NewLabel(feedback.transaction_id, feedback.is_fraud, reported_at)


def read_labels(body: bytes, schema: Schema) -> Submission:
    document = parse_json(body)
    items = document if (listed := isinstance(document, list)) else [document]
    if len(items) > LONGEST_BATCH:
        raise TooLarge.past("body", LONGEST_BATCH, "labels")
    check_nesting(items, depth=int(listed))
    labels = []
    for position, item in enumerate(items):
        try:
            labels.append(read_label(item, schema))
        except InvalidTransaction as error:
            raise error.within(str(position)) if listed else error from None
    return Submission(labels, listed)
