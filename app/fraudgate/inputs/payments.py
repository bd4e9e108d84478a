"""Checked payments in columns: what requests and files both become before anything is computed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np

from fraudgate.arrays import Flags, Floats, Ints
from fraudgate.inputs.schema import Schema
from fraudgate.times import iso

Rows = slice | Ints
Hiders = Mapping[str, Callable[[str | None], str | None]]
"""For each field that may hold a card number, what gives the value that the ledger keeps."""
_AS_BOOLEAN = {0.0: False, 1.0: True, None: None}


class Texts(NamedTuple):
    """A text column whose row `i` holds `values[codes[i]]`. None is missing."""

    codes: Ints
    values: Sequence[str | None]

    @classmethod
    def of(cls, cells: Sequence[str | None]) -> Self:
        seen: dict[str | None, int] = {}
        codes = [seen.setdefault(cell, len(seen)) for cell in cells]
        return cls(np.array(codes, dtype=np.int64), list(seen))

    def take(self, rows: Rows) -> "Texts":
        return Texts(self.codes[rows], self.values)

    def compact(self) -> "Texts":
        """Without the values that no row has, if they would be most of the work."""
        if len(self.values) <= len(self.codes):
            return self
        used, codes = np.unique(self.codes, return_inverse=True)
        return Texts(codes, list(map(self.values.__getitem__, used.tolist())))

    def missing(self) -> Flags:
        return np.array([value is None for value in self.values], np.bool_)[self.codes]

    def cells(self) -> list[str | None]:
        return list(map(self.values.__getitem__, self.codes.tolist()))


@dataclass(frozen=True, slots=True)
class Payments:
    numbers: Floats
    """One column for each of `Schema.numeric`, NaN where missing."""
    amounts: Floats
    """In the schema's currency. NaN without an amount."""
    texts: Mapping[str, Texts]
    times: Floats | None
    """Epoch seconds."""
    others: Mapping[str, Floats | Texts] = field(default_factory=dict)
    """What is recorded and no model reads, such as the currency and the amount as it was sent."""
    unhashed: Mapping[str, Texts] = field(default_factory=dict)
    """The texts as they were before `hidden`. They are only for finding an address in a range, and are never kept."""

    @classmethod
    def of(
        cls,
        schema: Schema,
        numbers: Floats,
        texts: Mapping[str, Texts],
        times: Floats | None,
        others: Mapping[str, Floats | Texts] | None = None,
    ) -> Self:
        amounts = np.full(len(numbers), np.nan) if (index := schema.amount_index) is None else numbers[:, index]
        return cls(numbers, amounts, texts, times, others or {})

    @classmethod
    def joined(cls, schema: Schema, parts: Sequence["Payments"]) -> Self:
        """One or more batches, end to end."""
        shared = [name for name in parts[0].others if all(name in part.others for part in parts)]
        return cls.of(
            schema,
            np.concatenate([part.numbers for part in parts]),
            {name: _joined([part.texts[name] for part in parts]) for name in schema.textual},
            _joined([part.times for part in parts]) if schema.time else None,
            {name: _joined([part.others[name] for part in parts]) for name in shared},
        )

    @classmethod
    def of_amounts(cls, amounts: Floats) -> Self:
        """Payments with only amounts, which is all that is needed to decide them again at other costs."""
        return cls(np.empty((len(amounts), 0)), amounts, {}, None)

    def hidden(self, hiders: Hiders) -> "Payments":
        """With each distinct value of the named fields passed through that field's function."""
        if not hiders:
            return self
        texts, others = dict(self.texts), dict(self.others)
        for name, hide in hiders.items():
            place: dict[str, Any] = texts if name in texts else others
            codes, values = place[name]
            place[name] = Texts(codes, list(map(hide, values)))
        return Payments(self.numbers, self.amounts, texts, self.times, others, self.texts)

    def recorded_columns(self, schema: Schema) -> list[Sequence[object]]:
        """The cells of each of `Schema.inputs` as the ledger keeps them, with None for a missing one."""
        columns: dict[str, Any] = dict(zip(schema.numeric, self.numbers.T.tolist(), strict=True))
        with_gaps = list(compress(schema.numeric, np.logical_or.reduce(np.isnan(self.numbers)).tolist()))
        for name, column in (*self.texts.items(), *self.others.items()):
            columns[name] = column.cells() if isinstance(column, Texts) else column.tolist()
            with_gaps += [] if isinstance(column, Texts) else [name]
        for name in with_gaps:
            columns[name] = [cell if cell == cell else None for cell in columns[name]]
        for name in columns.keys() & schema.recorded_booleans:
            columns[name] = list(map(_AS_BOOLEAN.__getitem__, columns[name]))
        if self.times is not None and schema.time[0] not in columns:
            moments = _all_iso(self.times)
            parts = zip(*[each.split("T") for each in moments], strict=True) if len(schema.time) > 1 else [moments]
            columns |= dict(zip(schema.time, parts, strict=True))
        return [columns.get(name) or [None] * len(self) for name in schema.inputs]

    def as_recorded(self, schema: Schema) -> list[dict[str, Any]]:
        names = schema.inputs
        return [dict(zip(names, row, strict=True)) for row in zip(*self.recorded_columns(schema), strict=True)]

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, rows: Rows) -> "Payments":
        return Payments(
            self.numbers[rows],
            self.amounts[rows],
            {name: column.take(rows) for name, column in self.texts.items()},
            None if self.times is None else self.times[rows],
            {name: each.take(rows) if isinstance(each, Texts) else each[rows] for name, each in self.others.items()},
            {name: column.take(rows) for name, column in self.unhashed.items()},
        )


def _joined(parts: Sequence[Any]) -> Any:
    if not isinstance(parts[0], Texts):
        return np.concatenate(parts)
    merged = Texts.of([value for part in parts for value in part.values])
    starts = np.cumsum([0, *(len(part.values) for part in parts)])
    codes = [merged.codes[start + part.codes] for start, part in zip(starts, parts, strict=False)]
    return Texts(np.concatenate(codes), merged.values)


def _all_iso(times: Floats) -> list[str]:
    """NumPy writes whole seconds just as `iso` does, and a whole column in one call."""
    if (times % 1).any():
        return list(map(iso, times.tolist()))
    texts: list[str] = np.datetime_as_string(times.astype(np.int64).astype("datetime64[s]"), timezone="UTC").tolist()
    return texts
