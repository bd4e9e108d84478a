"""Writing CSV or Parquet, by extension, a chunk at a time. The file appears whole or not at all."""

import gzip
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

import polars as pl

from fraudgate.atomic import replacing
from fraudgate.errors import DataError
from fraudgate.inputs.files.table import CHUNK_ROWS

_FORMULA_START = r"'*[=+\-@\t\r]"


def guarded(text: pl.Series) -> pl.Series:
    """A leading apostrophe keeps a spreadsheet from running a cell as a formula."""
    return text.str.replace(f"^({_FORMULA_START})", "'${1}")


def unguarded(text: pl.Series) -> pl.Series:
    return text.str.replace(f"^'({_FORMULA_START})", "${1}")


def _is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def check_output(path: Path, *sources: Path) -> None:
    if not (_is_parquet(path) or path.name.lower().endswith((".csv", ".csv.gz"))) or path.is_dir():
        raise DataError(f"{path} must be a file name that ends in .csv, .csv.gz or .parquet.")
    if any(path.exists() and source.exists() and path.samefile(source) for source in sources):
        raise DataError(f"{path} is the input file, and would be lost. Choose another name.")
    if any(source.is_dir() and path.resolve().is_relative_to(source.resolve()) for source in sources):
        raise DataError(f"{path} is in the input folder, and would become one of its parts. Choose another place.")


@contextmanager
def writing(path: Path, columns: pl.Schema, *, private: bool = False) -> Iterator[Callable[[pl.DataFrame], None]]:
    """Yield a function that appends a chunk with these `columns`."""
    check_output(path)
    with replacing(path) as draft:
        draft.touch(0o600 if private else 0o666)
        if _is_parquet(path):
            # Polars cannot append to Parquet, so the chunks wait in the draft's folder, which is private.
            parts: list[Path] = []

            def append(chunk: pl.DataFrame) -> None:
                parts.append(draft.with_name(f"{len(parts)}.arrow"))
                parts[-1].write_bytes(chunk.cast(columns).write_ipc(None, compression="lz4").getvalue())

            append(pl.DataFrame(schema=columns))
            yield append
            try:
                pl.scan_ipc(parts, glob=False, hive_partitioning=False).sink_parquet(draft, row_group_size=CHUNK_ROWS)
            except pl.exceptions.ComputeError as error:  # Polars reports a full disk as this, and not as an OSError.
                raise DataError(f"{path} cannot be written: {str(error).rpartition(': ')[2]}.") from None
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
