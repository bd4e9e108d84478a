"""Writing CSV or Parquet, by extension, a chunk at a time. The file appears whole or not at all."""

import gzip
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

import polars as pl
import pyarrow.parquet as pq

from fraudgate.atomic import replacing
from fraudgate.errors import DataError
from fraudgate.inputs.files.table import is_parquet

_FORMULA_START = r"'*[=+\-@\t\r]"


def guarded(text: pl.Series) -> pl.Series:
    """A leading apostrophe keeps a spreadsheet from running a cell as a formula."""
    return text.str.replace(f"^({_FORMULA_START})", "'${1}")


def unguarded(text: pl.Series) -> pl.Series:
    return text.str.replace(f"^'({_FORMULA_START})", "${1}")


def check_output(path: Path, *sources: Path) -> None:
    if not (is_parquet(path) or path.name.lower().endswith((".csv", ".csv.gz"))) or path.is_dir():
        raise DataError(f"{path} must be a file name that ends in .csv, .csv.gz or .parquet.")
    if any(path.exists() and source.exists() and path.samefile(source) for source in sources):
        raise DataError(f"{path} is the input file, and would be lost. Choose another name.")


@contextmanager
def writing(path: Path, columns: pl.Schema, *, private: bool = False) -> Iterator[Callable[[pl.DataFrame], None]]:
    """Yield a function that appends a chunk with these `columns`."""
    check_output(path)
    empty = pl.DataFrame(schema=columns)
    with replacing(path) as draft:
        draft.touch(0o600 if private else 0o666)
        if is_parquet(path):
            with pq.ParquetWriter(draft, empty.to_arrow().schema, compression="zstd") as parquet:
                yield lambda chunk: parquet.write_table(chunk.cast(columns).to_arrow())
            return
        with draft.open("wb") as plain:
            # No name or time in the gzip header, so that the same rows give the same bytes.
            file = gzip.GzipFile("", "wb", 3, plain, mtime=0) if path.suffix.lower() == ".gz" else plain
            with file:
                header = guarded(pl.Series(columns.names()))
                file.write(pl.DataFrame(schema=header.to_list()).write_csv().encode())
                yield lambda chunk: _append_csv(cast(IO[bytes], file), chunk.cast(columns))


def _append_csv(file: IO[bytes], chunk: pl.DataFrame) -> None:
    chunk = chunk.with_columns(guarded(column) for column in chunk if column.dtype == pl.String)
    file.write(chunk.write_csv(include_header=False).encode())
