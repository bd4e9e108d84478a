"""Telling the data rows of a CSV file or a sheet from its titles, headers and footers.

A row is left out only if it cannot be data. Any other row that does not fit its header is refused.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NoReturn

import polars as pl

from fraudgate.errors import DataError
from fraudgate.inputs.files.source import ROW, by_key
from fraudgate.inputs.values import folded

Row = Sequence[str]

HEAD_ROWS = 50
"""The header must be among this many first rows."""
EVEN_ROWS = "Check that it is a whole CSV file, with as many cells in each row as in the header."

_MOST_LABELLED_VALUES = 12
_WORDS = re.compile(r"\D*[^\W\d]{2}\D*|(?=.*\s).*[^\W\d]{2}.*", re.DOTALL)
"""Such as "Account:" or "March 2025", but not an id, an amount or an ISO time."""
_NAME = re.compile(r"(?=.*[^\W\d])(?!.*\d{3}).*", re.DOTALL)
_SUMMARY = re.compile(
    r"(?:^|[\s(*#=]|--)(?:(?:sub)?totals?|sum|summe|gesamt|count|rows?|records?|lines|transactions|end of|eof|"
    r"generated|exported|printed|page|report|trailer)(?:$|[\s:=)*(])",
    re.IGNORECASE,
)
_TOTAL = re.compile(r"(?:grand |sub ?)?(?:totals?|sum|summe|gesamt)(?: (?:records|rows|amount))?:?", re.IGNORECASE)
_FIGURE = re.compile(r"\D{0,4}\d[\d\s.,']*\D{0,4}")


def filled(row: Row) -> list[str]:
    return [text for cell in row if (text := cell.strip())]


def header_at(head: Sequence[Row]) -> int | None:
    """Which of a file's first rows is its header. Those above it are titles."""
    rows = {at: cells for at, row in enumerate(head) if (cells := filled(row))}
    if not rows:
        return None
    # One row alone does not show how wide the table is, as it may be a title or footer with separators in it.
    usual = sorted(map(len, rows.values()))[-2:][0]
    wide = [at for at, cells in rows.items() if 2 * len(cells) > usual]
    found = wide[0]
    # Above a narrow table, a title such as "Account:, 12345" fills half a row. A wider row of names then follows.
    wider = next((at for at in wide if len(rows[at]) > len(rows[found])), found)
    if all(map(_NAME.fullmatch, rows[wider])) and _are_titles([rows[at] for at in rows if at < wider]):
        found = wider
    names, above = set(map(folded, rows[found])), [at for at in rows if at < found]
    for at in above:
        # This is the header of a narrower export, which a wider one follows.
        if 2 * len(names.intersection(map(folded, rows[at]))) > len(rows[at]) and at + 1 in above:
            return at
    return found if _are_titles([rows[at] for at in above]) else above[0]


def _are_titles(rows: Sequence[Row]) -> bool:
    """Whether rows, given by their filled cells, are prose or a few labelled values, and so no table."""
    without_words = sum(len(cells) for cells in rows if not _WORDS.fullmatch(cells[0]))
    is_table = any(
        len(one) == len(two) == len(three) > 2 for one, two, three in zip(rows, rows[1:], rows[2:], strict=False)
    )
    return without_words < 2 and not is_table and sum(len(cells) > 1 for cells in rows) <= _MOST_LABELLED_VALUES


class Layout:
    """Follows one pass through a table. Joined exports each have a header, and their columns are matched by name."""

    def __init__(self, path: Path, header: Row) -> None:
        self._path = path
        self.names: dict[str, str] = {}
        """The columns of all headers so far."""
        self.count = 0
        """The number of the last row seen. Empty lines have none."""
        self._held: list[tuple[int, Row]] = []
        """Rows that are a footer or a title if the table ends after them."""
        self.begin(header)
        self._first_keys = set(self.names)

    def begin(self, header: Row) -> None:
        columns = by_key(self._path, ((name, at) for at, name in enumerate(header)))
        self._positions = {key: at for key, (_, at) in columns.items()}
        for key, (name, _) in columns.items():
            self.names.setdefault(key, name)
        self._header_width, self._named_width = len(header), max(self._positions.values()) + 1
        self._width: int | None = None
        self._held.clear()

    @property
    def steady_width(self) -> int | None:
        """The number of cells in a data row, if one was the last row seen."""
        return None if self._held else self._width

    def is_header(self, cells: Row) -> bool:
        """Whether most of the first header's names are among a row's filled cells, or most of those are such names."""
        keys = set(folded("\0".join(cells)).split("\0"))  # One call for the whole row is much quicker.
        shared = len(keys & self._first_keys)
        if not (2 * shared > len(self._first_keys) or (shared > 1 and 2 * shared > len(cells))):
            return False
        # Values such as "fraud" and "card" can be names too, but their row also has an id, a time or an amount.
        return shared == len(self._first_keys) or not any(map(str.isdigit, "".join(keys - self._first_keys)))

    def sift(self, rows: Iterable[Row], keys: Sequence[str]) -> Iterator[pl.DataFrame]:
        """The data among the next rows."""
        data: list[tuple[int, Row]] = []
        for row in rows:
            cells = filled(row)
            self.count += bool(cells) or len(row) > 1
            if not cells:
                continue
            if self.is_header(cells):
                yield from self._frame(data, keys)
                self._require_notes(before_header=True)
                self.begin(row)
                data = []
            elif self._is_footer(row, cells) or not self._fits(row):
                self._held.append((self.count, row))
                if len(self._held) > HEAD_ROWS:
                    data += self._released()
            else:
                data += [*self._released(), (self.count, row)]
                self._width = len(row)
        yield from self._frame(data, keys)

    def take(self, cells: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
        """The same as `sift`, for rows of the steady width among which there is no header or footer."""
        numbers = pl.int_range(self.count + 1, self.count + 1 + cells.height, eager=True)
        self.count += cells.height
        blank = pl.repeat(True, cells.height, eager=True)
        for column in cells:
            if not (blank := blank & (column.str.strip_chars() == "").fill_null(True)).any():
                return self._selected(cells, numbers, keys)
        return self._selected(cells, numbers, keys).filter(~blank)

    def finish(self) -> None:
        self._require_notes(before_header=False)

    def _fits(self, row: Row) -> bool:
        # The first data row settles whether rows end with a separator. If each row could choose, a comma too many
        # would pass whenever the last cell is empty.
        is_even = len(row) == self._width if self._width else len(row) >= self._named_width
        return is_even and not filled(row[self._header_width :])

    def _is_footer(self, row: Row, cells: Row) -> bool:
        """Such as "Total records: 24", or "Total" beside a few sums."""
        first, *others = cells
        if not _SUMMARY.search(first):
            return False
        if self._named_width == 1:
            return " " in first
        is_short = len(row) < self._named_width
        if not others or (is_short and len(others) == 1):
            return True
        is_sparse = 2 * len(cells) <= self._named_width + is_short
        return is_sparse and bool(_TOTAL.fullmatch(first)) and all(map(_FIGURE.fullmatch, others))

    def _released(self) -> list[tuple[int, Row]]:
        """The rows held, now that the table goes on below them."""
        held, self._held = self._held, []
        for number, row in held:
            if not self._fits(row):
                self._refuse(number, row)
        return held

    def _require_notes(self, *, before_header: bool) -> None:
        for number, row in self._held:
            cells = filled(row)
            is_title = before_header and len(cells) == 1 and _WORDS.fullmatch(cells[0])
            if not (is_title or self._is_footer(row, cells)):
                self._refuse(number, row)

    def _refuse(self, number: int, row: Row) -> NoReturn:
        width = self._width or self._named_width
        cause = f"it has {len(row)} cell{'s' * (len(row) != 1)} where the others have {width}"
        if len(row) == width or (not self._width and len(row) > width):
            cause = "it has more cells than the header"
        raise DataError(f"{self._path}, row {number:,}: {cause}. {EVEN_ROWS} If the row is only a note, remove it.")

    def _frame(self, data: list[tuple[int, Row]], keys: Sequence[str]) -> Iterator[pl.DataFrame]:
        if data and keys:
            numbers, rows = zip(*data, strict=True)
            columns = zip(*rows, strict=False)
            cells = pl.DataFrame([pl.Series(str(at), column, pl.String) for at, column in enumerate(columns)])
            yield self._selected(cells.select(pl.all().replace("", None)), pl.Series(numbers, dtype=pl.Int64), keys)

    def _selected(self, cells: pl.DataFrame, numbers: pl.Series, keys: Sequence[str]) -> pl.DataFrame:
        absent = pl.repeat(None, cells.height, dtype=pl.String, eager=True)
        columns = {key: cells.to_series(self._positions[key]) if key in self._positions else absent for key in keys}
        return pl.DataFrame({**columns, ROW: numbers})
