"""Reading an Excel workbook, whose cells become the text that a faithful CSV file would hold."""

import zipfile
import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

import fastexcel
import polars as pl

from fraudgate.errors import DataError
from fraudgate.inputs.files.layout import HEAD_ROWS, Layout, Row, filled, header_at
from fraudgate.inputs.files.source import Source, listed
from fraudgate.inputs.values import folded

_DAMAGE = (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)
_DIGITS_KEPT = 15
"""Excel turns any further digits of a number into zeros."""
_DAY_ZERO = r"^1899-12-3[01] "
"""The date that a time of day is stored with."""


class Workbook(Source):
    """Sheets with the same columns are one table. A sheet with another table is refused, as it may hold payments."""

    separator = ""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._typed: set[str] = set()
        self._sheets: dict[str, list[Row]] = {}
        """Each sheet's rows, from its header on."""
        try:
            with zipfile.ZipFile(path) as archive:  # fastexcel tests no checksum, and damage can cost it rows.
                if archive.testzip():
                    raise zipfile.BadZipFile
            book = fastexcel.read_excel(path)
            for name in book.sheet_names:
                self._load(book, name)
        except _DAMAGE:
            raise DataError(
                f"{path} cannot be read. Check that it is a whole xlsx workbook, with no password."
            ) from None
        if not self._sheets:
            raise DataError(f"{path} has no header. Its first row must name the columns.")
        widest = max((rows[0] for rows in self._sheets.values()), key=lambda header: len(filled(header)))
        main = Layout(path, widest)
        for name, (header, *rows) in list(self._sheets.items()):
            if not main.is_header(filled(header)):
                # Notes of one cell to a row cannot be rows of a table with three columns or more.
                if (
                    len(main.names) < 3
                    or folded(filled(header)[0]) in main.names
                    or any(len(filled(row)) > 1 for row in (header, *rows))
                ):
                    raise DataError(
                        f"{path} has sheets with different columns: {listed(list(self._sheets))}. "
                        "Save the one to read as a workbook of its own, or as CSV."
                    )
                del self._sheets[name]
        layout = self._layout()
        deque(self._read(layout, []), maxlen=0)
        self.names = layout.names

    def has_typed_numbers(self, key: str) -> bool:
        return key in self._typed

    def frames(self, keys: Sequence[str]) -> Iterator[pl.DataFrame]:
        return self._read(self._layout(), keys)

    def _layout(self) -> Layout:
        return Layout(self._path, next(iter(self._sheets.values()))[0])

    def _read(self, layout: Layout, keys: Sequence[str]) -> Iterator[pl.DataFrame]:
        for header, *rows in self._sheets.values():
            layout.begin(header)
            yield from layout.sift(rows, keys)
            layout.finish()

    def _load(self, book: fastexcel.ExcelReader, name: str) -> None:
        # As text, a number is rounded to nine places. As a boolean, a cell is null unless it is a number or a boolean.
        kinds: list[fastexcel.DType] = ["string", "float", "boolean"]
        sheets = [book.load_sheet(name, header_row=None, dtypes=kind) for kind in kinds]
        if not sheets[0].height:
            return
        texts, floats, booleans = map(pl.DataFrame, sheets)
        numbers = [
            number.set(boolean.is_null() | text.is_in(["true", "false"]), None)
            for text, number, boolean in zip(texts, floats, booleans, strict=True)
        ]
        rows: list[Row] = [*pl.DataFrame(list(map(_as_text, texts, numbers))).iter_rows()]
        if (at := header_at(rows[:HEAD_ROWS])) is None:
            if any(map(filled, rows)):
                raise DataError(f"{self._path}: sheet {listed([name])} has no header. Move its table to the top.")
            return
        self._sheets[name] = rows[at:]
        self._typed |= {folded(cell) for cell, column in zip(rows[at], numbers, strict=True) if (column % 1 != 0).any()}


def _as_text(text: pl.Series, numbers: pl.Series) -> pl.Series:
    spelt = numbers.cast(pl.String).str.strip_suffix(".0")
    long = numbers.filter(numbers.abs() >= 10**_DIGITS_KEPT)
    if len(long) and ((long % 10 == 0).all() or (long.abs() >= 2**53).any()):
        # In this form a number that has lost digits is refused as a card or an id.
        rounded = (numbers.abs() >= 10**_DIGITS_KEPT).arg_true()
        spelt = spelt.scatter(rounded, [f"{number:.{_DIGITS_KEPT - 1}E}" for number in long])
    text = text.str.replace(_DAY_ZERO, "")
    # A date is stored as its midnight, which would be in the way of a time of day from another column.
    if text.filter(text.str.contains(r"^\d{4}-\d\d-\d\d \d\d:")).str.ends_with(" 00:00:00").all():
        text = text.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "${1}")
    return spelt.zip_with(spelt.is_not_null(), text).fill_null("")
