"""Checking JSON transactions against a bundle's schema."""

import os
import time
from collections.abc import Callable, Mapping
from typing import Annotated, Any, NotRequired

import msgspec
import pydantic
from pydantic_core import from_json
from typing_extensions import TypedDict

from fraudgate import values
from fraudgate.errors import InvalidTransaction, Problem
from fraudgate.payments import Inputs
from fraudgate.schema import Field, Schema

DEEPEST_NESTING = 32

_decode = msgspec.json.Decoder().decode

_RANGE = f"must be a finite number within ±{values.LARGEST_NUMBER:g}"
_MESSAGES = {
    "missing": "is required",
    "float_type": "must be a number",
    "finite_number": _RANGE,
    "less_than_equal": _RANGE,
    "greater_than_equal": _RANGE,
}
_TEXT = {"type": ["string", "number"], "maxLength": values.LONGEST_TEXT}


def refusal(field: str, message: str) -> InvalidTransaction:
    return InvalidTransaction([Problem(field, message)])


def parse_json(body: bytes) -> Any:
    try:
        return _decode(body)
    except (ValueError, msgspec.DecodeError, RecursionError):
        pass
    # This parser lets NaN and 1e999 through, so that the check that refuses them can name their field.
    try:
        return from_json(body)
    except ValueError as error:
        raise refusal("body", f"is not valid JSON: {error}") from None


def check_nesting(value: object, depth: int = 1) -> None:
    children = value.values() if isinstance(value, dict) else value
    if depth > DEEPEST_NESTING:
        raise refusal("body", f"is nested deeper than {DEEPEST_NESTING} levels")
    for child in children:  # type: ignore[attr-defined]
        if isinstance(child, dict | list):
            check_nesting(child, depth + 1)


def new_id() -> str:
    """Later ids sort later, which keeps the ledger's index cheap to write."""
    return f"{time.time_ns():016x}{os.urandom(8).hex()}"


def problems_in(error: pydantic.ValidationError) -> list[Problem]:
    problems = []
    for finding in error.errors(include_input=False, include_url=False):
        message = _MESSAGES.get(finding["type"]) or finding["msg"].removeprefix("Value error, ")
        if finding.get("ctx", {}).get("ge") == 0:
            message = "must not be negative: the training data had no negative amounts"
        problems.append(Problem(".".join(map(str, finding["loc"])) or "body", message))
    return problems


class Validator:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        annotations = {field.name: self._annotation(field) for field in schema.fields}
        self._adapter: pydantic.TypeAdapter[Inputs] = pydantic.TypeAdapter(
            TypedDict("Transaction", annotations)  # type: ignore[operator]
        )
        self._validate = self._adapter.validator.validate_python

    def _annotation(self, field: Field) -> Any:
        annotation: Any
        if field.kind == "number":
            lowest = -values.LARGEST_NUMBER if field.signed else 0
            bounds = pydantic.Field(strict=True, allow_inf_nan=False, ge=lowest, le=values.LARGEST_NUMBER)
            annotation = Annotated[float, bounds]
        else:
            shape = {"type": "boolean"} if field.kind == "boolean" else _TEXT
            annotation = Annotated[
                Any, pydantic.PlainValidator(self._reader(field)), pydantic.WithJsonSchema(dict(shape))
            ]
        if field.required:
            return annotation
        return NotRequired[Annotated[annotation | None, pydantic.Field(default=None)]]

    def _reader(self, field: Field) -> Callable[[object], object]:
        read = READERS[field.kind]
        currency = self._schema.currency if field.kind == "currency" else None

        def checked(value: object) -> object:
            result = None if value is None else read(value)
            if result is None and field.required:
                raise ValueError("is required")
            if currency and result not in (None, currency.code.upper()):
                raise ValueError(f"must be {currency.code}, the currency of this model and its costs")
            return result

        return checked

    def json_schema(self) -> dict[str, Any]:
        described = self._adapter.json_schema()
        id_shape = {"type": ["string", "number", "null"], "minLength": 1, "maxLength": values.LONGEST_ID}
        described["properties"] = {self._schema.id: id_shape, **described["properties"]}
        if self._schema.entities:
            described["required"] = [self._schema.id, *described.get("required", [])]
        return described

    def id_of(self, transaction: Mapping[str, Any]) -> str | None:
        given = transaction.get(self._schema.id)
        try:
            return None if given is None else values.identifier(given)
        except ValueError as error:
            raise refusal(self._schema.id, str(error)) from None

    def check(self, transaction: Mapping[str, Any]) -> tuple[Inputs, float | None]:
        """The transaction's known fields, and its time in epoch seconds."""
        try:
            inputs = self._validate(transaction)
        except pydantic.ValidationError as error:
            raise InvalidTransaction(problems_in(error)) from None
        if not (columns := self._schema.time):
            return inputs, None
        try:
            return inputs, self._schema.instant(" ".join([inputs[column] for column in columns]))
        except ValueError as error:
            raise refusal(" and ".join(columns), str(error)) from None


def _time_text(value: object) -> str | None:
    if isinstance(value, (bool, dict, list)):
        raise ValueError("must be an ISO 8601 time or epoch seconds")
    return str(value).strip() or None


def _currency_code(value: object) -> str | None:
    code = values.key(value)
    return code and code.upper()


READERS: dict[str, Callable[[object], Any]] = {
    "boolean": values.boolean,
    "category": values.category,
    "entity": values.key,
    "time": _time_text,
    "currency": _currency_code,
}
"""How each kind of field other than a number is read, from JSON or from a cell."""
