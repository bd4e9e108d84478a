"""Checking JSON payments against a bundle's schema."""

import os
import random
import re
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

import msgspec
import pydantic
from msgspec.structs import astuple
from pydantic_core import from_json

from fraudgate.errors import InvalidTransaction, Problem
from fraudgate.inputs import possible_times, values
from fraudgate.inputs.payments import Payments
from fraudgate.inputs.schema import Field, Kind, Schema

LONGEST_BATCH = 10_000
DEEPEST_NESTING = 32

Inputs = msgspec.Struct
"""One checked payment: the values of `Schema.inputs`, None where one is missing."""

_decode = msgspec.json.Decoder().decode
_random = random.Random()
os.register_at_fork(after_in_child=_random.seed)
_TEXT: dict[str, Any] = {"type": ["string", "number"], "maxLength": values.LONGEST_TEXT}
_NEEDS_ESCAPING = re.compile(r'["\\\x00-\x1f]')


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
    """Ids sort by time, which keeps the ledger's index cheap to write. They are unique, but can be guessed."""
    return (time.time_ns() << 64 | _random.getrandbits(64)).to_bytes(16).hex()


def problems_in(error: pydantic.ValidationError) -> list[Problem]:
    return [
        Problem(
            ".".join(map(str, finding["loc"])) or "body",
            "is required" if finding["type"] == "missing" else finding["msg"].removeprefix("Value error, "),
        )
        for finding in error.errors(include_input=False, include_url=False)
    ]


class Validator:
    def __init__(
        self,
        schema: Schema,
        trained_on: possible_times.Period = None,
        hide: Mapping[str, Callable[[str | None], str | None]] | None = None,
    ) -> None:
        """`hide` replaces the values of the fields that it names, so that no card number gets any further."""
        self._schema, self._trained_on, self._hide = schema, trained_on, hide or {}
        # An attribute of a pydantic model is slow to read, and these are read for every request.
        self._id, self._time, self._zone, self._format = schema.id, schema.time, schema.zone, schema.time_format
        named = {field.name: field for field in schema.fields}
        self._fields = {f"field_{at}": named[name] for at, name in enumerate(schema.inputs)}
        self._readers = {slot: self._reader(field) for slot, field in self._fields.items()}
        self._others = [(slot, self._readers[slot]) for slot, field in self._fields.items() if field.kind != "number"]
        # msgspec cannot name a struct's field with characters that JSON must escape.
        self._is_named = not any(map(_NEEDS_ESCAPING.search, named))
        self._struct = msgspec.defstruct(
            "Transaction",
            [_declaration(slot, field) for slot, field in self._fields.items()],
            rename=dict(zip(self._fields, schema.inputs, strict=True)) if self._is_named else None,
            kw_only=True,
            gc=False,
        )

    def _reader(self, field: Field) -> Callable[[object], object]:
        if field.kind == "number":
            return lambda value: None if value is None and not field.required else _number(value, _lowest(field))
        read = reader_for(field.kind, self._schema)
        currency = self._schema.currency if field.kind == "currency" else None
        hide, is_required = self._hide.get(field.name), field.required

        def checked(value: object) -> object:
            result = None if value is None else read(value)
            if result is None and is_required:
                raise ValueError("is required")
            if currency and result not in (None, currency.code.upper()):
                raise ValueError(f"must be {currency.code}, the currency of this model and its costs")
            return hide(result) if hide else result

        return checked

    def json_schema(self) -> dict[str, Any]:
        schema = self._schema
        id_shape = {"type": ["string", "number", "null"], "minLength": 1, "maxLength": values.LONGEST_ID}
        required = [field.name for field in schema.fields if field.required]
        return {
            "title": "Transaction",
            "type": "object",
            "properties": {schema.id: id_shape, **{field.name: _shape(field) for field in schema.fields}},
            "required": [schema.id, *required] if schema.entities else required,
        }

    def id_of(self, transaction: Mapping[str, Any]) -> str | None:
        given = transaction.get(self._id)
        try:
            return None if given is None else values.identifier(given)
        except ValueError as error:
            raise refusal(self._schema.id, str(error)) from None

    def check(self, transaction: Mapping[str, Any]) -> tuple[Inputs, float | None]:
        """The payment's known fields, and its time in epoch seconds."""
        try:
            inputs = self._at_once(transaction) if self._is_named else self._one_by_one(transaction)
        except (msgspec.ValidationError, ValueError):
            inputs = self._one_by_one(transaction)
        if not (columns := self._time):
            return inputs, None
        try:
            moment = values.instant(
                " ".join(astuple(inputs)[-len(columns) :]), zone=self._zone, time_format=self._format
            )
            possible_times.check_payment(moment, self._trained_on)
        except ValueError as error:
            raise refusal(" and ".join(columns), str(error)) from None
        return inputs, moment

    def _at_once(self, transaction: Mapping[str, Any]) -> Inputs:
        inputs = msgspec.convert(transaction, self._struct)
        for slot, read in self._others:
            setattr(inputs, slot, read(getattr(inputs, slot)))
        return inputs

    def _one_by_one(self, transaction: Mapping[str, Any]) -> Inputs:
        """The slow path. Unlike msgspec, it lists every problem and accepts NumPy's numbers."""
        found, problems = {}, []
        for slot, field in self._fields.items():
            try:
                found[slot] = self._readers[slot](transaction.get(field.name))
            except ValueError as error:
                problems.append(Problem(field.name, str(error) if field.name in transaction else "is required"))
        if problems:
            raise InvalidTransaction(problems)
        return self._struct(**found)

    def payments(self, checked: Sequence[Inputs], times: Sequence[float | None]) -> Payments:
        return Payments.from_rows(self._schema, list(map(astuple, checked)), times)

    def by_name(self, checked: Sequence[Inputs]) -> Sequence[object]:
        """The payments in a form that msgspec encodes as maps from field names to values."""
        if self._is_named:
            return checked
        return [dict(zip(self._schema.inputs, astuple(inputs), strict=True)) for inputs in checked]


def _lowest(field: Field) -> float:
    return -values.LARGEST_NUMBER if field.signed else 0


def _declaration(slot: str, field: Field) -> tuple[str, Any, Any]:
    """A struct's field, with its type and default."""
    if field.kind != "number":
        return slot, Any, None
    number = Annotated[float, msgspec.Meta(ge=_lowest(field), le=values.LARGEST_NUMBER)]
    return (slot, number, msgspec.NODEFAULT) if field.required else (slot, number | None, None)


def _shape(field: Field) -> dict[str, Any]:
    number: dict[str, Any] = {"type": "number", "minimum": _lowest(field), "maximum": values.LARGEST_NUMBER}
    shape = {"number": number, "boolean": {"type": "boolean"}}.get(field.kind, _TEXT)
    return dict(shape) if field.required else {"anyOf": [shape, {"type": "null"}], "default": None}


def _number(value: Any, lowest: float) -> float:
    try:
        if isinstance(value, bool) or not hasattr(value, "__float__") or isinstance(value, str | bytes):
            raise TypeError
        number = float(value)
    except OverflowError:
        number = float("inf")
    except (TypeError, ValueError):
        raise ValueError("must be a number") from None
    if not abs(number) <= values.LARGEST_NUMBER:
        raise ValueError(f"must be a finite number within ±{values.LARGEST_NUMBER:g}")
    if number < lowest:
        raise ValueError("must not be negative: the training data had no negative amounts")
    return number


def _time_text(value: object) -> str | None:
    if type(value) is not str and isinstance(value, (bool, dict, list)):
        raise ValueError("must be an ISO 8601 time or epoch seconds")
    return str(value).strip() or None


def _currency_code(value: object) -> str | None:
    code = values.key(value)
    return code and code.upper()


def reader_for(kind: Kind, schema: Schema) -> Callable[[object], Any]:
    """How a kind of field other than a number is read, from JSON or from a cell."""
    spelling = schema.spelling
    readers: dict[Kind, Callable[[object], Any]] = {
        "boolean": values.boolean,
        "category": lambda value: values.category(value, spelling),
        "entity": values.key if spelling == values.SPELLING else lambda value: values.key(value, spelling),
        "time": _time_text,
        "currency": _currency_code,
    }
    return readers[kind]
