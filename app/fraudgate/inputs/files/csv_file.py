"""Reading CSV. Cells stay text, and only the separator is guessed."""

import csv
import io
import re
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import polars as pl

from fraudgate.errors import DataError
from fraudgate.inputs.files import text
from fraudgate.inputs.files.layout import HEAD_ROWS, Layout, Row, filled, header_at
from fraudgate.inputs.files.source import Source

_SEPARATORS = ",;\t|"
_MOST_NAMES_SOUGHT = 100
_HEAD_LINES = 10 * HEAD_ROWS
"""A quoted cell may take several lines."""


class CsvFile(Source):
    def __init__(self, path: Path) -> None:
        self._path = path
        with text.opened(path) as file:
            head = "".join(islice(text.lines(file), _HEAD_LINES))
        self.separator = max(_SEPARATORS, key=lambda separator: _fit(_head_rows(head, separator)))
        rows = _head_rows(head, self.separator)
        if (at := header_at(rows)) is None:
            raise DataError(f"{path} has no header. Its first row must name the columns.")
        self._titles, self._header = at, rows[at]
        layout = Layout(path, self._header)
        self._names_in_a_row = _names_in_a_row(list(layout.names), self.separator)
        # A joined export may add columns, so they are sought now. Damage then shows before any row has been used.
        with text.opened(path) as file:
            self._skip_to_data(file, layout)
            self._may_be_joined = any([_contains(block, self._names_in_a_row) for block in text.blocks(file)])  # noqa: C419
        if self._may_be_joined:
            deque(self._read(layout, []), maxlen=0)
        self.names = layout.names

    def frames(self, keys: Sequence[str]) -> Iterator[pl.DataFrame]:
        return self._read(Layout(self._path, self._header), keys)

    def _read(self, layout: Layout, keys: Sequence[str]) -> Iterator[pl.DataFrame]:
        with text.opened(self._path) as file:
            self._skip_to_data(file, layout)
            yield from layout.sift(islice(self._rows(file, layout), HEAD_ROWS), keys)
            for block in text.blocks(file):
                # The last block is shorter than the others, and may end with a footer.
                width = layout.steady_width if len(block) >= text.BLOCK_CHARACTERS else None
                may_have_header = self._may_be_joined and _contains(block, self._names_in_a_row)
                if width and not may_have_header and (cells := _at_once(block, self.separator, width)) is not None:
                    yield layout.take(cells, keys)
                else:
                    yield from layout.sift(self._rows(file, layout, block), keys)
        layout.finish()

    def _skip_to_data(self, file: TextIO, layout: Layout) -> None:
        deque(islice(self._rows(file, layout), self._titles + 1), maxlen=0)

    def _rows(self, file: TextIO, layout: Layout, block: str | None = None) -> Iterator[Row]:
        """The file's next rows, or those that start in a block, whose last quoted cell may go on in the file."""
        lines = io.StringIO(block or "")
        try:
            for row in _reader(chain(lines, text.lines(file)), self.separator):
                yield row
                if block is not None and lines.tell() == len(block):
                    return
        except csv.Error:
            raise DataError(
                f"{self._path}, row {layout.count + 1:,}: a quotation mark is not closed at its cell's end, or a cell "
                f'has over {csv.field_size_limit():,} characters. Correct the cell; within quotes, write " as "".'
            ) from None


def _reader(lines: Iterator[str], separator: str, *, strict: bool = True) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _head_rows(head: str, separator: str) -> list[Row]:
    """Quotes are not checked here, as they only look wrong under the wrong separator."""
    rows: list[Row] = []
    try:
        rows.extend(islice(_reader(io.StringIO(head), separator, strict=False), HEAD_ROWS))
    except csv.Error:
        return rows
    return rows


def _fit(rows: Sequence[Row]) -> tuple[bool, bool, float, int]:
    """How much like a table the rows are: several columns, names above them, and most rows as wide as those."""
    if (at := header_at(rows)) is None:
        return False, False, 0, 0
    header, below = rows[at], [row for row in rows[at + 1 :] if filled(row)]
    if len(header) == 1:  # Only a wider export that is joined to it can show the separator.
        return False, any(len(row) > 1 and header[0] in row for row in below), 0, 1
    even = sum(len(filled(header)) <= len(row) <= len(header) + 1 for row in below) / max(len(below), 1)
    # A name may hold a separator, as in "Amount, net", but a whole header in one cell holds several.
    is_split = all(sum(map(name.count, _SEPARATORS)) < 2 for name in header)
    return True, is_split, round(even, 1), len(header)


def _names_in_a_row(keys: Sequence[str], separator: str) -> str:
    """A regular expression that finds any later header, and seldom anything else."""
    name = "|".join(re.sub(r"(?<!^)_", r"[_ ]+", pl.escape_regex(key)) for key in keys[:_MOST_NAMES_SOUGHT])
    between = pl.escape_regex(separator)
    cell = f'[ "]*(?:{name})[ "]*'
    second = f"{between}(?:.*{between})?{cell}" if len(keys) > 1 else ""
    return f"(?im)(?:^|{between}){cell}{second}(?:$|{between})"


def _contains(block: str, pattern: str) -> bool:
    return bool(pl.Series([block]).str.contains(pattern)[0])


def _at_once(block: str, separator: str, width: int) -> pl.DataFrame | None:
    """A block's cells, if it is plain enough for Polars, which is ten times as quick but pads short rows."""
    has_quotes = '"' in block
    cell = f'(?:"(?:[^"]|"")*"|[^"{separator}\n]*)'
    if has_quotes and not _contains(block, f"^(?:{cell}[{separator}\n])*$"):
        return None
    if not has_quotes and (block.startswith("\n") or _contains(block, "\n\n")):
        block = re.sub("\n\n+", "\n", block).lstrip("\n")
    try:
        cells = pl.read_csv(block.encode(), has_header=False, separator=separator, infer_schema=False)
    except pl.exceptions.PolarsError:
        return None
    separators = block.count(separator)
    expected = cells.height * (width - 1)
    if has_quotes:
        separators -= cells.select(pl.sum_horizontal(pl.all().str.count_matches(separator, literal=True).sum())).item()
    # Polars refuses a row that is longer than the first, so the count shows whether any is shorter.
    return cells if cells.width == width and separators == expected else None
