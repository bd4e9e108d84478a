"""Checked payments in columns: what requests and files both become before anything is computed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np

from fraudgate.arrays import Flags, Floats, Ints
from fraudgate.inputs.schema import Schema
from fraudgate.times import iso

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

    def missing(self) -> Flags:
        return np.array([value is None for value in self.values], np.bool_)[self.codes]

    def cells(self) -> list[str | None]:
        return list(map(self.values.__getitem__, self.codes.tolist()))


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
    def of_amounts(cls, amounts: Floats) -> Self:
        """Payments with only amounts, which is all that is needed to decide them again at other costs."""
        return cls(np.empty((len(amounts), 0)), amounts, {}, None)

    @classmethod
    def from_rows(cls, schema: Schema, rows: Sequence[Sequence[Any]], times: Sequence[float | None]) -> Self:
        """Each row has the values of `Schema.inputs`, None where one is missing."""
        width = len(schema.numeric)
        cells = chain.from_iterable(rows if width == len(schema.inputs) else [row[:width] for row in rows])
        numbers = np.fromiter(cells, np.float64, len(rows) * width).reshape(len(rows), width)
        texts = {name: Texts.of([row[at] for row in rows]) for at, name in enumerate(schema.textual, start=width)}
        return cls.of(schema, numbers, texts, np.array(times) if schema.time else None)

    def as_requests(self, schema: Schema) -> list[dict[str, Any]]:
        """Each payment's fields as a checked request would have them."""
        booleans = schema.names("boolean")
        columns: dict[str, Sequence[object]] = {name: texts.cells() for name, texts in self.texts.items()}
        for name, numbers in zip(schema.numeric, self.numbers.T, strict=True):
            columns[name] = cells = (numbers != 0 if name in booleans else numbers).tolist()
            for row in np.isnan(numbers).nonzero()[0].tolist():
                cells[row] = None
        if self.times is not None:
            moments = _all_iso(self.times)
            parts = zip(*[each.split("T") for each in moments], strict=True) if len(schema.time) > 1 else [moments]
            columns |= dict(zip(schema.time, parts, strict=True))
        if schema.currency:
            columns[schema.currency.column] = [schema.currency.code.upper()] * len(self)
        names = [field.name for field in schema.fields]
        return [dict(zip(names, row, strict=True)) for row in zip(*[columns[name] for name in names], strict=True)]

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, rows: Rows) -> "Payments":
        return Payments(
            self.numbers[rows],
            self.amounts[rows],
            {name: Texts(column.codes[rows], column.values) for name, column in self.texts.items()},
            None if self.times is None else self.times[rows],
        )


def _all_iso(times: Floats) -> list[str]:
    """NumPy writes whole seconds just as `iso` does, and a whole column in one call."""
    if (times % 1).any():
        return list(map(iso, times.tolist()))
    texts: list[str] = np.datetime_as_string(times.astype(np.int64).astype("datetime64[s]"), timezone="UTC").tolist()
    return texts
