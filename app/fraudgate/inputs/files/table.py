"""Opening a data file of any format, and reading it in chunks."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import polars as pl

from fraudgate.errors import DataError
from fraudgate.inputs.files.csv_file import CsvFile
from fraudgate.inputs.files.json_lines import JsonLines
from fraudgate.inputs.files.layout import EVEN_ROWS as EVEN_ROWS
from fraudgate.inputs.files.source import ROW as ROW
from fraudgate.inputs.files.source import Source, into_list, listed
from fraudgate.inputs.values import folded

CHUNK_ROWS = 32_768
_MOST_FIRST_ELEMENTS = 200

_FORMATS = "a CSV or JSON Lines file (plain or .gz), an xlsx or Parquet file, or a folder of Parquet parts"


def _opened(path: Path) -> Source:
    """The name tells the format. A library that only one format needs is loaded with it."""
    name = path.name.lower()
    if path.is_dir() or (path.is_file() and re.search(r"\.(parquet|parq|pq)(\.(gz|gzip|snappy|zstd?|lz4|br))?$", name)):
        from fraudgate.inputs.files.parquet import Parquet

        return Parquet(path)
    if not path.is_file():
        raise DataError(f"{path} is not a file. Name {_FORMATS}.")
    if name.endswith((".xlsx", ".xlsm", ".xls")):
        from fraudgate.inputs.files.workbook import Workbook

        return Workbook(path)
    if name.endswith((".zip", ".bz2", ".xz", ".zst", ".7z", ".tar", ".tar.gz", ".tgz")):
        raise DataError(f"{path} is an archive. Unpack it, and name {_FORMATS}.")
    return JsonLines(path) if re.search(r"\.(jsonl|ndjson|json)(\.gz|\.gzip)?$", name) else CsvFile(path)


class Table:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._source = _opened(path)
        self.separator = self._source.separator
        self.columns = list(self._source.names.values())
        """Nested values are listed by their dotted paths. A path into a list, such as items.0.price, is not."""
        self.partitions = [name for name in self.columns if folded(name) in self._source.partitions]
        """The columns that only the names of folders give."""

    def __contains__(self, name: str) -> bool:
        return self._source.has(folded(name))

    def list_of(self, name: str) -> str | None:
        """The column that a path leads into, if the path is no column itself."""
        names = self._source.names
        found = None if folded(name) in names else into_list(folded(name), names)
        return names[found[0]] if found else None

    def paths_among(self, names: Iterable[str]) -> list[str]:
        """Those of the names that are paths into the file's lists, each once."""
        return [name for name in {folded(name): name for name in names}.values() if self.list_of(name) and name in self]

    def first_elements(self) -> list[str]:
        """The paths to the values in each list's first element, such as items.0.price."""
        return self.paths_among([*dict.fromkeys(self._source.first_elements())][:_MOST_FIRST_ELEMENTS])

    def has_typed_numbers(self, name: str) -> bool:
        """Whether a column's text includes numbers that the file stores as such, whose decimal mark is a point."""
        return self._source.has_typed_numbers(folded(name))

    def require(self, names: Sequence[str]) -> None:
        if missing := [name for name in names if name not in self]:
            advice = "Add it, or correct the name." if len(missing) == 1 else "Add them, or correct the names."
            if len(self.columns) == 1 and isinstance(self._source, CsvFile):
                advice = EVEN_ROWS
            raise DataError(
                f"{self.path} has no column {listed(missing)}. Its header has {listed(self.columns)}. {advice}"
            )

    def chunks(self, names: Sequence[str]) -> Iterator[pl.DataFrame]:
        """The named columns, under those names, and `ROW`. Blank rows are left out."""
        self.require(names)
        keys = {name: folded(name) for name in names}

        def named(frame: pl.DataFrame) -> pl.DataFrame:
            return pl.DataFrame({name: frame[key] for name, key in (keys | {ROW: ROW}).items()}).rechunk()

        held = pl.DataFrame()
        for frame in self._source.frames(list(dict.fromkeys(keys.values())) or list(self._source.names)[:1]):
            held = held.vstack(frame)
            while held.height >= CHUNK_ROWS:
                yield named(held.head(CHUNK_ROWS))
                held = held.slice(CHUNK_ROWS)
        if held.height:
            yield named(held)
