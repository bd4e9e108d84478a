"""Checked payments in columns: what requests and files both become before anything is computed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from fraudgate.arrays import Floats, Ints
from fraudgate.schema import Schema

Inputs = dict[str, Any]
"""One checked transaction: every field of the schema and no other, None where it is missing."""

Rows = slice | Ints


class Texts(NamedTuple):
    """A text column whose row `i` holds `values[codes[i]]`. None is missing."""

    codes: Ints
    values: Sequence[str | None]

    @classmethod
    def of(cls, cells: Sequence[str | None]) -> Self:
        seen: dict[str | None, int] = {}
        codes = [seen.setdefault(cell, len(seen)) for cell in cells]
        return cls(np.array(codes, dtype=np.int64), list(seen))

    def cells(self) -> list[str | None]:
        return [self.values[code] for code in self.codes.tolist()]


@dataclass(frozen=True, slots=True)
class Payments:
    numbers: Floats
    """One column for each of `Schema.numeric`, NaN where missing."""
    amounts: Floats
    """NaN without an amount."""
    texts: Mapping[str, Texts]
    times: Floats | None
    """Epoch seconds."""

    @classmethod
    def of(cls, schema: Schema, numbers: Floats, texts: Mapping[str, Texts], times: Floats | None) -> Self:
        index = schema.amount_index
        return cls(numbers, np.full(len(numbers), np.nan) if index is None else numbers[:, index], texts, times)

    @classmethod
    def from_inputs(cls, schema: Schema, rows: Sequence[Inputs], times: Sequence[float | None]) -> Self:
        shape = (len(rows), len(schema.numeric))
        numbers = np.array(list(map(schema.numbers_of, rows)), dtype=np.float64)
        texts = {name: Texts.of([row[name] for row in rows]) for name in schema.textual}
        return cls.of(schema, numbers.reshape(shape), texts, np.array(times) if schema.time else None)

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, rows: Rows) -> "Payments":
        return Payments(
            self.numbers[rows],
            self.amounts[rows],
            {name: Texts(column.codes[rows], column.values) for name, column in self.texts.items()},
            None if self.times is None else self.times[rows],
        )
