"""Opening a CSV or Parquet file and reading it in chunks. CSV cells stay text: nothing is guessed here."""

import glob
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import duckdb
import nanoarrow
import polars as pl

from fraudgate.errors import DataError
from fraudgate.inputs.values import folded

CHUNK_ROWS = 32_768
ROW = "\0row"
"""A column in each chunk: the row's number, from 1 below the header."""
EVEN_ROWS = (
    "Check that it is a whole CSV file, with as many cells in each row as in the header, "
    "one kind of line end, and no line of spaces alone."
)

_DIALECT = "quote = '\"', escape = '\"', comment = '', all_varchar = true, header = false, sample_size = 2048"


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


class Table:
    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise DataError(f"{path} is not a file. Name a CSV (plain or .gz) or Parquet file.")
        self.path = path
        self.separator = ","
        self._duckdb = duckdb.connect(config={"read_ahead_depth": 0})  # Reading ahead holds many rows in memory.
        self._header_row = 0
        with self._reading():
            header = list(self._parquet_header()) if is_parquet(path) else self._csv_header()
        self._positions: dict[str, int] = {}
        self.columns: list[str] = []
        for position, name in enumerate(header):
            if name and (name := " ".join(name.split())):
                if self._positions.setdefault(folded(name), position) != position:
                    raise DataError(f'{path} has two columns called "{name}". Rename or remove one.')
                self.columns.append(name)

    def __contains__(self, name: str) -> bool:
        return folded(name) in self._positions

    def has_typed_numbers(self, name: str) -> bool:
        return False

    def require(self, names: Sequence[str]) -> None:
        if missing := [name for name in names if name not in self]:
            advice = "Add it, or correct the name." if len(missing) == 1 else "Add them, or correct the names."
            if len(self.columns) == 1:
                advice = EVEN_ROWS
            # A file without a header has values, perhaps card numbers, where the names should be.
            names = [name for name in self.columns if sum(map(str.isdigit, name)) < 8]
            raise DataError(
                f"{self.path} has no column {_listed(missing)}. Its header has {_listed(names) or 'no names'}. {advice}"
            )

    def chunks(self, names: Sequence[str]) -> Iterator[pl.DataFrame]:
        """The named columns, under those names. Blank rows are left out."""
        self.require(names)
        wanted = [pl.nth(self._positions[folded(name)]).alias(name) for name in dict.fromkeys(names)]
        first = 1 - self._header_row
        with self._reading():
            for frame in self._batches():
                rows = pl.int_range(first, first + frame.height, eager=True).alias(ROW)
                first += frame.height
                keep = (rows > 0) & ~_blank(frame)
                chunk = frame.select(*wanted, rows)
                if keep.any():
                    yield chunk if keep.all() else chunk.filter(keep)

    def _batches(self) -> Iterator[pl.DataFrame]:
        held = pl.DataFrame()
        for batch in nanoarrow.ArrayStream(self._rows()):  # Polars' own stream reader can abort Python as it exits.
            held = held.vstack(pl.DataFrame(batch))
            while held.height >= CHUNK_ROWS:
                yield held.head(CHUNK_ROWS)
                held = held.slice(CHUNK_ROWS)
        yield from held.iter_slices(CHUNK_ROWS)

    def _query(self, query: str, *arguments: object) -> duckdb.DuckDBPyRelation:
        cursor = self._duckdb.cursor().execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
        return cursor.sql(query, params=[glob.escape(str(self.path.absolute())), *arguments])

    def _rows(self) -> duckdb.DuckDBPyRelation:
        if not is_parquet(self.path):
            query = f"FROM read_csv(?, delim = ?, skip = ?, hive_partitioning = false, {_DIALECT})"
            return self._query(query, self.separator, self._skipped)
        rows = self._query("FROM read_parquet(?, hive_partitioning = false)")
        # Polars panics on these types, even in a column that is not used.
        casts = ["::VARCHAR" if re.search("INTERVAL|GEOMETRY|VARIANT", str(kind)) else "" for kind in rows.types]
        return rows.project(", ".join(f"#{number}{cast}" for number, cast in enumerate(casts, 1)))

    def _parquet_header(self) -> Iterator[str | None]:
        """The names as the file has them, because `read_parquet` renames a column that appears twice."""
        nested = 0
        for name, children in self._query("SELECT name, num_children FROM parquet_schema(?) OFFSET 1").fetchall():
            if not nested:
                yield name
            nested = max(nested - 1, 0) + (children or 0)

    def _csv_header(self) -> list[str | None]:
        found = self._query(f"SELECT Delimiter, SkipRows FROM sniff_csv(?, {_DIALECT})").fetchall()
        self.separator, self._skipped = found[0]
        # A spreadsheet pads a title with separators, which makes it a row with few cells filled.
        rows = self._rows().limit(50).fetchall()
        filled = [sum(1 for cell in row if cell and cell.strip()) for row in rows]
        for at, count in enumerate(filled):
            if 2 * count > max(filled):
                self._header_row = at + 1
                return list(rows[at])
        raise DataError(f"{self.path} has no header. Its first row must name the columns.")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, RuntimeError, OSError) as error:  # nanoarrow wraps DuckDB's errors in RuntimeError.
            raise DataError(f"{self.path} cannot be read: {_cause(str(error), self.path)}") from None


def _blank(frame: pl.DataFrame) -> pl.Series:
    blank = pl.repeat(True, frame.height, eager=True)
    for column in frame:
        blank &= (column.str.strip_chars() == "").fill_null(True) if column.dtype == pl.String else column.is_null()
        if not blank.any():
            break
    return blank


def _cause(message: str, path: Path) -> str:
    """Summarise a reader's error. DuckDB's message quotes the whole line, which may hold a card number."""
    if is_parquet(path):  # What is in quotes may be a cell.
        message = re.sub(r"""(?s) ["'].*["']""", "", message)
    first = re.sub(r"^(.*get_next\(\).*?: )?(Invalid Input Error: )?", "", message).partition("\n")[0].rstrip(".!")
    if is_parquet(path):
        return f"{first}. Check that it is a whole Parquet file."
    if "invalid unicode" in message.lower():
        return "it is not UTF-8 text. Save it as CSV UTF-8."
    return f"{first}. {EVEN_ROWS}"


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(f'"{name[:40]}"' for name in names[:40])
    return shown + (f" and {len(names) - 40} more" if len(names) > 40 else "")
