"""Casting a file's columns to what the schema says they are. A cell is read one way, or refused."""

from collections.abc import Callable, Sequence
from typing import NoReturn, TypeVar

import numpy as np
import polars as pl

from fraudgate.arrays import Flags, Floats, Ints
from fraudgate.errors import DataError
from fraudgate.inputs import card_numbers, values
from fraudgate.inputs.files import time_columns
from fraudgate.inputs.files.amounts import AMBIGUOUS, currency_signs, without_currency
from fraudgate.inputs.files.amounts import spelt_as as spelt_as
from fraudgate.inputs.files.table import ROW, Table
from fraudgate.inputs.files.writer import unguarded
from fraudgate.inputs.payments import Texts

Cell = TypeVar("Cell")

_NO_NUMBER = ["", "null", "\\n", "#n/a", "n/a", "na", "nan", "none"]
"""As text, NA is Namibia; as a number, it can only be missing."""


def as_text(column: pl.Series) -> pl.Series:
    """A column's cells as trimmed text, null where empty."""
    if column.dtype != pl.String:
        try:
            column = column.cast(pl.String)
        except pl.exceptions.PolarsError:
            raise DataError(f'"{column.name}" holds {column.dtype} values. Ignore it in the schema.') from None
    trimmed = column.str.strip_chars()
    return trimmed.set(trimmed.is_in(values.NO_TEXT), None)


def without_missing(text: pl.Series) -> pl.Series:
    """Text that should be numbers or booleans, with the usual words for "missing" made null."""
    return text.set(text.str.to_lowercase().is_in(_NO_NUMBER), None)


class Cells:
    """Casts the chunks of one table, and remembers how its columns spell numbers."""

    def __init__(
        self, table: Table, *, decimal: str | None = None, time_format: str | None = None, converted: str | None = None
    ) -> None:
        """`converted` names an amount whose currency is in another column, so that its signs may differ."""
        self._table = table
        self._decimal = decimal
        self._time_format = time_format
        self._marks: dict[str, str] = {}
        self._converted = converted
        self._currency_signs: dict[str, str] = {}
        self._with_times: set[str] = set()

    def refuse(self, chunk: pl.DataFrame, name: str, bad: Flags, why: str, *, secret: bool = False) -> NoReturn:
        at = int(bad.argmax())
        cell = chunk[name][at]
        shown = "" if secret or cell is None or card_numbers.find(str(cell)) else f' ("{str(cell)[:40]}")'
        raise DataError(f'{self._table.path}, row {chunk[ROW][at]:,}: "{name}"{shown} {why}.')

    def numbers(self, chunk: pl.DataFrame, names: Sequence[str]) -> list[Floats]:
        texts = [name for name in names if chunk[name].dtype == pl.String and not self._table.has_typed_numbers(name)]
        for rows in (chunk.head(200), chunk) if not self._decimal else ():
            if unknown := [name for name in texts if name not in self._marks]:
                self._learn_marks([rows[name] for name in unknown])
        return [self._number_column(chunk, name) for name in names]

    def _learn_marks(self, columns: list[pl.Series]) -> None:
        """Choose each column's decimal mark by a majority of its first unambiguous cells."""
        cells = pl.concat(columns)
        marked = cells.str.contains("[.,]").arg_true()
        text = without_currency(cells.gather(marked).str.strip_chars())
        clear = pl.DataFrame({"column": marked // len(columns[0]), "text": text})
        clear = clear.filter(~pl.col("text").str.contains(AMBIGUOUS)).group_by("column").head(200)
        points, commas = (
            np.bincount(clear["column"].filter(spelt_as(clear["text"], mark).is_not_null()), minlength=len(columns))
            for mark in ".,"
        )
        for column, point, comma in zip(columns, points, commas, strict=True):
            if point or comma:
                self._marks[column.name] = "." if point >= comma else ","

    def _mark_for(self, chunk: pl.DataFrame, name: str) -> str:
        if self._table.has_typed_numbers(name):
            return "."
        if mark := self._decimal or self._marks.get(name):
            return mark
        written = chunk[name].str.strip_chars()
        text = without_currency(written)
        unsure = text.str.contains(AMBIGUOUS).fill_null(False)
        if not unsure.any():
            return "."
        elsewhere = set(self._marks.values())
        # A program that separates cells with commas writes decimal points, but it writes no currency signs.
        if not elsewhere and self._table.separator == "," and not text.str.contains(",").any() and text.equals(written):
            elsewhere = {"."}
        if len(elsewhere) != 1:
            why = 'could have a decimal mark or a thousands mark. Set decimal = "." or "," in the schema'
            self.refuse(chunk, name, unsure.to_numpy(), why)
        return self._marks.setdefault(name, elsewhere.pop())

    def _number_column(self, chunk: pl.DataFrame, name: str) -> Floats:
        column = chunk[name]
        if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
            cast = column.cast(pl.Float64)
        else:
            mark = self._mark_for(chunk, name) if column.dtype == pl.String else "."
            cast = (column if column.dtype == pl.String else as_text(column)).cast(pl.Float64, strict=False)
            if mark == "," or cast.null_count() > column.null_count():
                text = without_missing(as_text(column))
                cast = spelt_as(text, mark)
                if cast.null_count() > text.null_count():
                    why = f'is not a number with "{mark}" as its decimal mark. Correct it or leave the cell empty'
                    self.refuse(chunk, name, (cast.is_null() & text.is_not_null()).to_numpy(), why)
                self._require_one_currency(chunk, name, text)
        numbers: Floats = cast.to_numpy()
        if (huge := np.abs(numbers) > values.LARGEST_NUMBER).any():
            self.refuse(chunk, name, huge, f"is beyond ±{values.LARGEST_NUMBER:g}. Correct it")
        return numbers

    def _require_one_currency(self, chunk: pl.DataFrame, name: str, text: pl.Series) -> None:
        signs = currency_signs(text)
        if name == self._converted or signs.null_count() == len(signs):
            return
        first = self._currency_signs.setdefault(name, signs.drop_nulls()[0])
        if (other := (signs != first).fill_null(False)).any():
            why = (
                f"is in another currency than the earlier amounts in {first}. Convert the amounts, "
                "or give each one's currency in a column, with `currency` and its rates in the schema"
            )
            self.refuse(chunk, name, other.to_numpy(), why)

    def mapped(
        self, chunk: pl.DataFrame, text: pl.Series, read: Callable[[str], Cell], *, secret: bool = False
    ) -> tuple[Ints, list[Cell | None]]:
        """Read each distinct cell once. Row `i` holds `found[codes[i]]`."""
        distinct = text.drop_nulls().unique(maintain_order=True)
        codes = text.cast(pl.Enum(distinct)).to_physical().cast(pl.Int64).fill_null(len(distinct)).to_numpy()
        found: list[Cell | None] = []
        try:
            for cell in distinct.to_list():
                found.append(read(cell))
        except ValueError as error:
            self.refuse(chunk, text.name, codes == len(found), str(error), secret=secret)
        return codes, [*found, None]

    def floats(self, chunk: pl.DataFrame, text: pl.Series, read: Callable[[str], float]) -> Floats:
        codes, found = self.mapped(chunk, without_missing(text), read)
        return np.array(found, dtype=np.float64)[codes]

    def booleans(self, chunk: pl.DataFrame, name: str) -> Floats:
        return self.floats(chunk, as_text(chunk[name]), values.boolean)

    def texts(self, chunk: pl.DataFrame, name: str, read: Callable[[str], str | None], *, secret: bool) -> Texts:
        column = chunk[name]
        if column.dtype.is_float():
            column = column.fill_nan(None)
            exact = 2**53 if column.dtype == pl.Float64 else 2**24
            if (rounded := (column.abs() >= exact).fill_null(False)).any():
                why = "is stored as a float, which has lost its last digits. Save the column as text"
                self.refuse(chunk, name, rounded.to_numpy(), why, secret=True)
        codes, found = self.mapped(chunk, unguarded(as_text(column)), read, secret=secret)
        merged = Texts.of(found)
        return Texts(merged.codes[codes], merged.values)

    def times(self, chunk: pl.DataFrame, names: Sequence[str], read: Callable[[str], float]) -> Floats:
        parts = pl.DataFrame([as_text(chunk[name]) for name in names])
        text = parts.select(pl.concat_str(pl.all(), separator=" ")).to_series()
        times = time_columns.in_bulk(text, read, self._time_format)
        if (left := np.isnan(times)).any():
            times[left] = self.floats(chunk.filter(left), text.filter(left), read)
        # Only the first chunk with times is checked: seconds since a file's start may look like dates later.
        if names[0] not in self._with_times and (given := ~np.isnan(times)).any():
            self._with_times.add(names[0])
            if why := time_columns.doubt(text.filter(given), times[given], self._time_format):
                self.refuse(chunk, names[0], given, why)
        return times

    def ids(self, chunk: pl.DataFrame, name: str) -> pl.Series:
        column = chunk[name]
        if column.dtype.is_float():
            column = pl.Series(name, self.texts(chunk, name, values.key, secret=False).cells(), pl.String)
        ids = unguarded(as_text(column))
        if ids.str.contains(r"^\d+\.0$").all():  # Whole numbers, saved by a program that held them as floats.
            ids = ids.str.strip_suffix(".0")
        if (rounded := ids.str.contains(f"^{values.ROUNDED_NUMBER}$").fill_null(False)).any():
            why = "is a long number that a spreadsheet has rounded. Save the column as text"
            self.refuse(chunk, name, rounded.to_numpy(), why)
        # Short ids of printable ASCII need no normalising.
        if (doubtful := ~ids.str.contains(f"^[!-~]{{1,{values.LONGEST_ID}}}$").fill_null(True)).any():
            codes, found = self.mapped(chunk.filter(doubtful), ids.filter(doubtful), values.identifier, secret=True)
            ids = ids.scatter(doubtful.arg_true(), pl.Series(found, dtype=pl.String).gather(codes))
        return ids
