"""Checking JSON payments against a bundle's schema."""

import os
import random
import re
import time
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from typing import Annotated, Any, TypeVar

import msgspec
import pydantic
from msgspec.structs import astuple
from pydantic_core import from_json

from fraudgate.errors import InvalidTransaction, Problem
from fraudgate.inputs import possible_times, values
from fraudgate.inputs.assembly import Assembler
from fraudgate.inputs.paths import Paths, steps_to
from fraudgate.inputs.payments import Payments
from fraudgate.inputs.readers import DECIMAL, LONGEST_SOURCE, is_in_minor_units, lowest, may_be_text, reader_for
from fraudgate.inputs.schema import Field, Schema

LONGEST_BATCH = 10_000
DEEPEST_NESTING = 32

Shape = TypeVar("Shape", bound=pydantic.BaseModel)
Inputs = msgspec.Struct
"""One checked payment: the values of `Assembler.given`, None where one is missing."""

_decode = msgspec.json.Decoder().decode
_random = random.Random()
os.register_at_fork(after_in_child=_random.seed)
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


def checked(shape: type[Shape], given: dict[str, Any]) -> Shape:
    try:
        return shape.model_validate(given)
    except pydantic.ValidationError as error:
        raise InvalidTransaction(problems_in(error)) from None


class Validator:
    def __init__(self, schema: Schema, trained_on: possible_times.Period = None) -> None:
        self._schema, self._trained_on, self._assembler = schema, trained_on, Assembler(schema)
        given = self._assembler.given
        self._fields = {f"field_{at}": field for at, field in enumerate(given)}
        names = [field.name for field in given]
        self.flatten = Paths([*names, schema.id]).flatten
        # An attribute of a pydantic model is slow to read, and these are read for every request.
        self._id, self._time, self._zone, self._format = schema.id, schema.time, schema.zone, schema.time_format
        self._time_cells = schema.time and attrgetter(*[f"field_{names.index(name)}" for name in schema.time])
        self._readers = {slot: self._reader(field) for slot, field in self._fields.items()}
        self._others = [(slot, self._readers[slot]) for slot, field in self._fields.items() if field.kind != "number"]
        self._numbers_in_text = [
            slot for slot, field in self._fields.items() if field.kind == "number" and may_be_text(field, schema)
        ]
        # msgspec cannot name a struct's field with characters that JSON must escape.
        self._is_named = not any(map(_NEEDS_ESCAPING.search, [*names, *schema.inputs]))
        declarations = [_declaration(slot, field, schema) for slot, field in self._fields.items()]
        self._struct = self._new_struct(declarations, names, kw_only=True)
        self._recorded = self._new_struct([f"field_{at}" for at in range(len(schema.inputs))], schema.inputs)
        self._is_recorded_as_given = names == schema.inputs and not (schema.textual or schema.derived or schema.extras)

    def _new_struct(self, declarations: list[Any], names: list[str], **options: Any) -> type[msgspec.Struct]:
        rename = {f"field_{at}": name for at, name in enumerate(names)} if self._is_named else None
        return msgspec.defstruct("Transaction", declarations, rename=rename, gc=False, **options)

    def _reader(self, field: Field) -> Callable[[object], object]:
        read, is_required = reader_for(field, self._schema), field.required
        when_null = "must be a number" if field.kind == "number" else "is required"

        def check(value: object) -> object:
            result = None if value is None else read(value)
            if result is None and is_required:
                raise ValueError(when_null)
            return result

        return check

    def json_schema(self) -> dict[str, Any]:
        schema = self._schema
        id_shape = {"type": ["string", "number", "null"], "minLength": 1, "maxLength": values.LONGEST_ID}
        shapes = {schema.id: id_shape} | {field.name: _shape(field, schema) for field in schema.given}
        required = {field.name for field in schema.given if field.required} | (
            {schema.id} if schema.entities else set()
        )
        root: dict[str, Any] = {"title": "Transaction", "type": "object", "properties": {}, "required": []}
        for name, shape in shapes.items():
            place, steps = root, steps_to(name, shapes)
            for depth, step in enumerate(steps, start=1):
                if name in required and step not in place["required"]:
                    place["required"].append(step)
                inner = shape if depth == len(steps) else {"type": "object", "properties": {}, "required": []}
                place = place["properties"].setdefault(step, inner)
        return root

    def read(self, transaction: Mapping[str, Any]) -> tuple[str | None, Inputs, float | None]:
        fields = self.flatten(transaction)
        return self.id_of(fields), *self.check(fields)

    def id_of(self, fields: Mapping[str, Any]) -> str | None:
        given = fields.get(self._id)
        try:
            return None if given is None else values.identifier(given)
        except ValueError as error:
            raise refusal(self._schema.id, str(error)) from None

    def check(self, fields: Mapping[str, Any]) -> tuple[Inputs, float | None]:
        """From what `flatten` gives, the payment's known fields, and its time in epoch seconds."""
        try:
            inputs = self._at_once(fields) if self._is_named else self._one_by_one(fields)
        except (msgspec.ValidationError, ValueError):
            inputs = self._one_by_one(fields)
        if not self._time_cells:
            return inputs, None
        try:
            cells: Any = self._time_cells(inputs)
            text = cells if type(cells) is str else " ".join(cells)
            moment = values.instant(text, zone=self._zone, time_format=self._format)
            possible_times.check_payment(moment, self._trained_on)
        except ValueError as error:
            raise refusal(" and ".join(self._time), str(error)) from None
        return inputs, moment

    def _at_once(self, fields: Mapping[str, Any]) -> Inputs:
        inputs = msgspec.convert(fields, self._struct)
        for slot, read in self._others:
            setattr(inputs, slot, read(getattr(inputs, slot)))
        for slot in self._numbers_in_text:
            if type(text := getattr(inputs, slot)) is str:
                setattr(inputs, slot, self._readers[slot](text))
        return inputs

    def _one_by_one(self, fields: Mapping[str, Any]) -> Inputs:
        """The slow path. Unlike msgspec, it lists every problem and accepts NumPy's numbers."""
        found, problems = {}, []
        for slot, field in self._fields.items():
            try:
                found[slot] = self._readers[slot](fields.get(field.name))
            except ValueError as error:
                problems.append(Problem(field.name, str(error) if field.name in fields else "is required"))
        if problems:
            raise InvalidTransaction(problems)
        return self._struct(**found)

    def payments(self, checked: Sequence[Inputs], times: Sequence[float | None]) -> Payments:
        return self._assembler.of_rows(list(map(astuple, checked)), times)

    def recorded(self, checked: Sequence[Inputs], payments: Payments) -> Sequence[object]:
        """What the ledger keeps of the payments, in a form that msgspec encodes as maps from names to values."""
        if not self._is_named:
            return payments.as_recorded(self._schema)
        return (
            checked
            if self._is_recorded_as_given
            else list(map(self._recorded, *payments.recorded_columns(self._schema)))
        )


def _declaration(slot: str, field: Field, schema: Schema) -> tuple[str, Any, Any]:
    """A struct's field, with its type and default."""
    if field.kind != "number":
        return slot, Any, None
    step = 1 if is_in_minor_units(field, schema) else None
    number: Any = Annotated[float, msgspec.Meta(ge=lowest(field), le=values.LARGEST_NUMBER, multiple_of=step)]
    number = number | str if may_be_text(field, schema) else number
    return (slot, number, msgspec.NODEFAULT) if field.required else (slot, number | None, None)


def _shape(field: Field, schema: Schema) -> dict[str, Any]:
    number: dict[str, Any] = {"type": "number", "minimum": lowest(field), "maximum": values.LARGEST_NUMBER}
    if may_be_text(field, schema):
        number |= {"type": ["number", "string"], "pattern": f"^{DECIMAL.pattern}$"}
    text = {"type": ["string", "number"], "maxLength": LONGEST_SOURCE if field.kind == "text" else values.LONGEST_TEXT}
    shape = {"number": number, "boolean": {"type": "boolean"}}.get(field.kind, text)
    return shape if field.required else {"anyOf": [shape, {"type": "null"}], "default": None}
