"""From the columns that a request, a file or the ledger gave to `Payments`: derived, and in one currency."""

from collections.abc import Collection, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from fraudgate.arrays import Floats
from fraudgate.inputs.card_numbers import is_card_number
from fraudgate.inputs.payments import Payments, Texts
from fraudgate.inputs.schema import NUMERIC_KINDS, TIME_KEY, Schema
from fraudgate.inputs.values import LARGEST_NUMBER


class Assembler:
    def __init__(self, schema: Schema, ready: Collection[str] = ()) -> None:
        """`ready` are the derived fields whose values will be given, as the ledger and its exports have them."""
        steps, given = schema.plan(list(schema.kinds), ready)
        # Rules may read what a field is derived from, even where that field's own value is given.
        sources = [
            field
            for field in schema.given
            if field not in given and field.name in schema.recorded.keys() - schema.kinds
        ]
        given = given + [
            field if field in schema.extras else field.model_copy(update={"required": False}) for field in sources
        ]
        self._free_numbers = [field.name for field in schema.extras if field.kind == "number"]
        self.numeric = [field.name for field in given if field.kind in NUMERIC_KINDS]
        self.textual = [field.name for field in given if field.kind not in NUMERIC_KINDS]
        self.given = sorted(given, key=lambda field: field.kind not in NUMERIC_KINDS)
        """In the order of a row: `numeric`, and then `textual`."""
        self._schema, self._derivation = schema, None
        if steps:
            from fraudgate.inputs.derivation import Derivation  # sqlglot loads only for bundles that need it.

            self._derivation = Derivation(schema, steps, given)
        # An attribute of a pydantic model is slow to read, and these are read for every batch.
        self._inputs, self._words, self._time = schema.numeric, schema.textual, schema.time
        self._is_as_given = not steps and self.numeric == schema.numeric
        self._others = [name for name in schema.inputs if name not in (*schema.numeric, *schema.textual)]
        self._currency = schema.currency if schema.amount and schema.currency and schema.currency.converts else None

    def of_rows(self, rows: Sequence[Sequence[Any]], times: Sequence[float | None]) -> Payments:
        """Each row has the values of `given`, None where one is missing."""
        if self.textual:
            return self.of_lists(list(zip(*rows, strict=True)) or [()] * len(self.given), times)
        numbers = np.fromiter(chain.from_iterable(rows), np.float64, len(rows) * len(self.numeric))
        return self.of_columns(numbers.reshape(len(rows), len(self.numeric)), {}, None)

    def of_lists(
        self, columns: Sequence[Sequence[Any]], times: Sequence[float | None], converted: Floats | None = None
    ) -> Payments:
        """There is a list for each of `given`."""
        width = len(self.numeric)
        numbers = np.array(columns[:width], np.float64).reshape(width, len(times)).T
        texts = dict(zip(self.textual, columns[width:], strict=True))
        return self.of_columns(numbers, texts, np.array(times, np.float64) if self._time else None, converted)

    def of_columns(
        self,
        numbers: Floats,
        texts: Mapping[str, Texts | Sequence[str | None]],
        times: Floats | None,
        converted: Floats | None = None,
    ) -> Payments:
        """`converted` are the amounts in the schema's currency, if they have been worked out before."""
        columns: dict[str, Any] = dict(texts)
        if not self._is_as_given:
            columns |= zip(self.numeric, numbers.T, strict=True)
            if self._derivation:
                self._derive(columns, times, len(numbers))
            numbers = np.array([columns[name] for name in self._inputs]).reshape(len(self._inputs), len(numbers)).T
            numbers[np.abs(numbers) > LARGEST_NUMBER] = np.nan  # No model could take it.
        others = {name: _as_texts(columns[name], each=name in self._time) for name in self._others if name in columns}
        for name in self._free_numbers:
            others[name] = _without_card_numbers(others[name])
        if (currency := self._currency) or converted is not None:
            at, name = self._schema.amount_index, str(self._schema.amount)
            others[name] = sent = numbers[:, at].copy()
            if currency and converted is None:
                which = _as_texts(columns[currency.column]) if currency.column else (np.zeros(len(sent), int), [None])
                converted = currency.converted(sent, *which)
            numbers[:, at] = converted
        return Payments.of(
            self._schema, numbers, {name: _as_texts(columns[name]) for name in self._words}, times, others
        )

    def _derive(self, columns: dict[str, Any], times: Floats | None, size: int) -> None:
        assert self._derivation
        for name in self._derivation.reads:
            if type(columns.get(name)) is Texts:
                columns[name] = columns[name].cells()
        columns[TIME_KEY] = times
        self._derivation.add_to(columns, size)


def _without_card_numbers(numbers: Floats) -> Floats:
    """A number that no float holds exactly has lost the digit that would tell, so it is dropped too."""
    cells = numbers.tolist()
    if not any(cell >= 1e12 for cell in cells):
        return numbers
    is_card = [1e12 <= cell < 1e19 and (cell > 2**53 or is_card_number(f"{cell:.0f}")) for cell in cells]
    return np.where(is_card, np.nan, numbers)


def _as_texts(column: Any, *, each: bool = False) -> Any:
    """`each` skips the search for repeated values, in a column that is only passed on."""
    if isinstance(column, Texts | np.ndarray):
        return column
    return Texts(np.arange(len(column)), column) if each else Texts.of(column)
