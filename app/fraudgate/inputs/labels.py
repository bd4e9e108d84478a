"""Reading one label, as POST /feedback and `Gate.feedback` are given it."""

from datetime import UTC
from typing import Annotated

import pydantic

from fraudgate.errors import InvalidTransaction
from fraudgate.inputs import values
from fraudgate.inputs.requests import problems_in, refusal
from fraudgate.inputs.schema import Schema
from fraudgate.ledger.labels import Report


class Feedback(pydantic.BaseModel):
    transaction_id: Annotated[str, pydantic.BeforeValidator(values.identifier, json_schema_input_type=str | float)]
    is_fraud: pydantic.StrictBool
    reported_at: str | float | None = pydantic.Field(
        None, description="ISO 8601 or epoch seconds. Without it, the label is known from now on."
    )


def read_report(item: object, schema: Schema) -> Report:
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
