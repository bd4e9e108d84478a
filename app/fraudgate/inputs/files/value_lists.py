"""Reading the values for a list: one column of a data file, or the lines of a text file."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from fraudgate.errors import DataError
from fraudgate.inputs import values
from fraudgate.inputs.files.cells import Cells
from fraudgate.inputs.files.table import ROW, Table


class ValueList(NamedTuple):
    values: list[str]
    place: Callable[[int], str]
    """From a value's position to where it stands, for an error."""
    remark: str = ""


def read_values(path: Path, names: Sequence[str], *, is_named: bool) -> ValueList:
    """`names` are what the column may be called. Unless it `is_named`, a file of one column needs no header."""
    if str(path) == "-" or path.suffix.lower() == ".txt":
        return _lines(path, names)
    table = Table(path)
    column, found, rows, remark = next((name for name in names if name in table), None), [], [], ""
    if column is None and len(table.columns) == 1 and not is_named:
        found, rows, column = [table.columns[0]], [0], table.columns[0]
        remark = " The first row was taken as a value. If it is a header, name it with --column and pass --replace."
    elif column is None:
        raise DataError(f'{path} has no column "{names[0]}". Name the one that has the values with --column.')
    cells = Cells(table)
    for chunk in table.chunks([column]):
        chunk = chunk.rename({column: names[0]})  # An error names the column, and this one's name may be a value.
        texts = cells.texts(chunk, names[0], str, secret=True)
        found += filter(None, texts.cells())
        rows += chunk[ROW].filter(~texts.missing()).to_list()
    return ValueList(found, lambda at: f"{path}, row {rows[at]:,}: the value", remark)


def _lines(path: Path, names: Sequence[str]) -> ValueList:
    try:
        text = (sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    lines = [line.partition(" #")[0].strip() for line in text.splitlines()]
    has_header = bool(lines) and values.folded(lines[0]) in map(values.folded, names)
    kept = [at for at in range(has_header, len(lines)) if lines[at] and not lines[at].startswith("#")]
    return ValueList([lines[at] for at in kept], lambda at: f"{path}, line {kept[at] + 1:,}: the value")
