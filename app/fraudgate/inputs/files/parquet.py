"""Reading a Parquet file, or a folder of them. The fields of structs are columns named by dotted paths."""

import glob
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import duckdb
import nanoarrow
import polars as pl
from duckdb.sqltypes import VARCHAR, DuckDBPyType

from fraudgate.errors import DataError
from fraudgate.inputs.files.source import ROW, Source, by_key, into_list, position
from fraudgate.inputs.values import folded

_NATIVE = re.compile(r"BOOLEAN|U?(TINYINT|SMALLINT|INTEGER|BIGINT)|FLOAT|DOUBLE|VARCHAR|DATE|TIMESTAMP[\w ]*")
"""The types that Polars is given as they are. It panics on some others, so all those become text."""
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_BLANK = "\0blank"


class _Value(NamedTuple):
    sql: str
    kind: DuckDBPyType

    @property
    def fields(self) -> list[tuple[str, "_Value"]]:
        fields = self.kind.children if self.kind.id == "struct" else []
        return [
            (name, _Value(f"struct_extract_at({self.sql}, {at})", kind))  # type: ignore[arg-type]
            for at, (name, kind) in enumerate(fields, 1)
        ]

    def leaves(self, name: str) -> Iterator[tuple[str, "_Value"]]:
        if not self.fields:
            yield name, self
        for field, value in self.fields:
            yield from value.leaves(f"{name}.{field}")

    def first_leaves(self, name: str) -> Iterator[str]:
        for path, value in self.leaves(name):
            if value.kind.id == "list" and (first := value.inside("0")):
                yield from first.first_leaves(f"{path}.0")
            else:
                yield path

    def inside(self, step: str) -> "_Value | None":
        if self.kind.id == "list" and (at := position(step)) is not None:
            return _Value(f"({self.sql})[{at + 1}]", self.kind.children[0][1])  # type: ignore[arg-type]
        return next((value for name, value in self.fields if folded(name) == step), None)

    @property
    def text(self) -> str:
        text = f"({self.sql})::VARCHAR"
        # A decimal's trailing zeros are its type's: 1.000 is a label of 1, and no thousand.
        return rf"regexp_replace({text}, '(\.\d*[1-9])0+$|\.0+$', '\1')" if self.kind.id == "decimal" else text


class _Part(NamedTuple):
    path: Path
    columns: dict[str, tuple[str, _Value]]
    stored: Collection[str]
    """The keys of the columns that are in the file itself."""

    def value(self, key: str) -> _Value | None:
        if key in self.columns:
            return self.columns[key][1]
        value = None
        if found := into_list(key, self.columns):
            value = self.columns[found[0]][1]
            for step in found[1]:
                value = value and value.inside(step)
        return value


class Parquet(Source):
    def __init__(self, path: Path) -> None:
        self._duckdb = duckdb.connect(config={"read_ahead_depth": 0})  # Reading ahead holds many rows in memory.
        self._duckdb.execute("SET enable_progress_bar = false; SET GLOBAL TimeZone = 'UTC'")
        self._parts = [self._part(each, path) for each in (_parts_in(path) if path.is_dir() else [path])]
        self.names = {}
        for part in self._parts:
            self.names |= {key: name for key, (name, _) in part.columns.items() if key not in self.names}
        self.partitions = self.names.keys() - {key for part in self._parts for key in part.stored}

    def has(self, key: str) -> bool:
        return bool(self._kinds(key))

    def first_elements(self) -> Iterator[str]:
        for part in self._parts:
            for name, value in part.columns.values():
                yield from value.first_leaves(name) if value.kind.id == "list" else ()

    def has_typed_numbers(self, key: str) -> bool:
        return any(kind.startswith(("DECIMAL", "FLOAT", "DOUBLE")) for kind in self._kinds(key))

    def frames(self, keys: Sequence[str]) -> Iterator[pl.DataFrame]:
        # A column whose type differs between parts is read as text, which loses nothing.
        native = {key: kinds.pop() for key in keys if len(kinds := self._kinds(key)) == 1}
        native = {key: kind for key, kind in native.items() if _NATIVE.fullmatch(kind)}
        first = 1
        for part in self._parts:
            wanted = []
            for key in keys:
                value = part.value(key) or _Value(f"NULL::{native.get(key, 'VARCHAR')}", VARCHAR)
                wanted.append(value.sql if key in native else value.text)
            is_blank = " AND ".join(
                f"coalesce(trim({value.sql}), '') = ''" if value.kind == VARCHAR else f"{value.sql} IS NULL"
                for _, value in part.columns.values()
            )
            columns = ", ".join(
                f"{sql} AS c{at}" for at, sql in enumerate([*wanted, f"CASE WHEN {is_blank} THEN 1 END"])
            )
            with _reading(part.path):
                # Polars' own stream reader can abort Python as it exits.
                for batch in nanoarrow.ArrayStream(self._rows(part.path).project(columns)):
                    frame = pl.DataFrame(batch)
                    frame.columns = [*keys, _BLANK]
                    frame = frame.with_columns(pl.int_range(first, first + frame.height).alias(ROW))
                    first += frame.height
                    yield frame.filter(pl.col(_BLANK).is_null()).drop(_BLANK)

    def _kinds(self, key: str) -> set[str]:
        return {str(value.kind) for part in self._parts if (value := part.value(key))}

    def _part(self, path: Path, top: Path) -> _Part:
        with _reading(path):
            kinds = self._rows(path).types
            columns = [
                leaf
                for at, (name, kind) in enumerate(zip(self._header(path), kinds, strict=True), 1)
                for leaf in _Value(f"#{at}", kind).leaves(name)
            ]
        # Writers move a column that they partition by into folder names. Those above `top` are not the data's.
        in_folders = [folder.partition("=") for folder in path.relative_to(top).parts[:-1] if "=" in folder]
        partitions = [
            (unquote(name), _Value(_literal(None if value == _NO_VALUE else unquote(value)), VARCHAR))
            for name, _, value in in_folders
        ]
        found = by_key(path, columns)
        added = {key: each for key, each in by_key(path, partitions).items() if key not in found}
        return _Part(path, found | added, found.keys())

    def _header(self, path: Path) -> Iterator[str]:
        """The names as the file has them, because `read_parquet` renames a column that appears twice."""
        nested = 0
        for name, children in self._query("SELECT name, num_children FROM parquet_schema(?) OFFSET 1", path).fetchall():
            if not nested:
                yield name
            nested = max(nested - 1, 0) + (children or 0)

    def _rows(self, path: Path) -> duckdb.DuckDBPyRelation:
        return self._query("FROM read_parquet(?, hive_partitioning = false)", path)

    def _query(self, query: str, path: Path) -> duckdb.DuckDBPyRelation:
        cursor = self._duckdb.cursor().execute("SET enable_progress_bar = false")
        return cursor.sql(query, params=[glob.escape(str(path.absolute()))])


def _literal(text: str | None) -> str:
    return f"{duckdb.ConstantExpression(text)}::VARCHAR"


def _parts_in(folder: Path) -> list[Path]:
    """Every file but the markers and hidden files that writers leave, with part-2 before part-10."""
    if any((folder / log).is_dir() for log in ("_delta_log", ".hoodie")):
        raise DataError(f"{folder} is a versioned table, whose files include deleted rows. Export it as plain Parquet.")
    if not (parts := list(_files_in(folder))):
        raise DataError(f"{folder} is a folder with no Parquet files. Name a file, or a folder of Parquet parts.")
    return parts


def _files_in(folder: Path) -> Iterator[Path]:
    with _reading(folder):
        entries = sorted(folder.iterdir(), key=lambda path: (re.sub(r"\d+", lambda n: n[0].zfill(20), path.name), path))
    for path in entries:
        is_hidden = path.name.startswith((".", "_")) and not (path.is_dir() and "=" in path.name)
        if not is_hidden and not path.name.endswith((".crc", "$folder$")):
            yield from _files_in(path) if path.is_dir() else [path]


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (duckdb.Error, RuntimeError, OSError) as error:  # nanoarrow wraps DuckDB's errors in RuntimeError.
        message = re.sub(r"""(?s) ["'].*["']""", "", str(error))  # What is in quotes may be a cell.
        cause = re.sub(r"^(.*get_next\(\).*?: )?(Invalid Input Error: )?", "", message).partition("\n")[0].rstrip(".!")
        raise DataError(f"{path} cannot be read: {cause}. Check that it is a whole Parquet file.") from None
