"""Computing a schema's [derived] fields, a whole column at a time."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC
from functools import lru_cache
from typing import Any

import numpy as np

from fraudgate.inputs import values
from fraudgate.inputs.expressions.compiling import Compiled, Compiler, Name, Scope
from fraudgate.inputs.expressions.operations import Words
from fraudgate.inputs.expressions.parsing import parse
from fraudgate.inputs.expressions.tree import Type
from fraudgate.inputs.readers import reader_for
from fraudgate.inputs.schema import PAYMENT_TIME, TIME_KEY, Field, Kind, Schema

TYPES: dict[Kind, Type] = {"number": "number", "boolean": "boolean", "date": "time"}
"""Fields of any other kind are text."""


def name_of(field: Field, schema: Schema) -> Name:
    """How an expression sees a field."""
    if field.kind in TYPES:
        return Name(field.name, TYPES[field.kind])
    if schema.time == (field.name,):
        return Name(TIME_KEY, "time")
    if field.kind == "currency":
        return Name(field.name, "text", str.upper, any_case=True)
    return Name(field.name, "text", reader_for(field, schema), any_case=field.kind == "category")


def names_of(fields: Iterable[Field], schema: Schema) -> dict[str, Name]:
    clock = {PAYMENT_TIME: Name(TIME_KEY, "time")} if schema.time else {}
    return clock | {field.name: name_of(field, schema) for field in fields}


def compile_field(name: str, schema: Schema, names: Mapping[str, Name], wanted: Type | None = None) -> Compiled:
    text = schema.derived[name]
    return Compiler(text, Scope(names, schema.zone or UTC)).expression(parse(text), wanted)


class Derivation:
    def __init__(self, schema: Schema, steps: Sequence[str], given: Iterable[Field]) -> None:
        """`steps` and `given` are those of a `Schema.plan`."""
        names, fields = names_of(given, schema), {field.name: field for field in schema.fields}
        self._steps: list[tuple[str, Callable[..., Any], Callable[[Any], Any] | None]] = []
        self.types: dict[str, Type | None] = {}
        for step in steps:
            field = fields.get(step)
            compiled = compile_field(step, schema, names, TYPES.get(field.kind, "text") if field else None)
            self.types[step] = kind = compiled.type or "number"
            names[step] = name_of(field, schema) if field else Name(step, kind, any_case=compiled.any_case)
            tidy = _Spelling(field, schema) if field and kind == "text" else None
            self._steps.append((step, compiled.run, tidy))
        self.reads = {names[name].key for step in steps for name in schema.reads[step]}

    def add_to(self, columns: dict[str, Any], size: int) -> None:
        """A field that is derived from the column of its own name takes that column's place."""
        with np.errstate(all="ignore"):
            for name, run, tidy in self._steps:
                columns[name] = tidy(run(columns, size)) if tidy else run(columns, size)


class _Spelling:
    """Derived text is read as if a request had carried it. What a request would be refused for is missing."""

    def __init__(self, field: Field, schema: Schema) -> None:
        self._read = reader_for(field, schema)
        # A category has few values. An entity's are many, and may be card numbers, so they are not kept.
        self._spell = lru_cache(maxsize=4096)(self._one) if field.kind == "category" else self._one

    def __call__(self, words: Words) -> Words:
        return list(map(self._spell, words))

    def _one(self, word: str | None) -> Any:
        try:
            return self._read(word[: values.LONGEST_TEXT]) if word else None
        except ValueError:
            return None
