"""What `Table` needs from each file format."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import polars as pl

from fraudgate.errors import DataError
from fraudgate.inputs.values import folded

Place = TypeVar("Place")

ROW = "\0row"
"""A column in each chunk: the row's number, from 1 below the header. In JSON Lines it is the line's."""


class Source:
    """An opened file. A column's key is its folded name."""

    names: dict[str, str]
    """Each column's name as it is written, by key, in the file's order."""
    separator = ","
    partitions: Collection[str] = ()
    """The keys of the columns that only the names of folders give."""

    def has(self, key: str) -> bool:
        """Whether there is such a column, or such a path into a list."""
        return key in self.names

    def first_elements(self) -> Iterable[str]:
        """The paths to the values in each list's first element. They may repeat."""
        return ()

    def has_typed_numbers(self, key: str) -> bool:
        """Whether a column's text includes numbers that the file stores as such, whose decimal mark is a point."""
        return False

    def frames(self, keys: Sequence[str]) -> Iterator[pl.DataFrame]:
        """The rows that are not blank, in frames of any height, with these columns and `ROW`."""
        raise NotImplementedError


def tidied(name: str) -> str:
    return " ".join(name.split())


def by_key(path: Path, columns: Iterable[tuple[str, Place]]) -> dict[str, tuple[str, Place]]:
    """The columns that have a name, each with its place in the file."""
    found: dict[str, tuple[str, Place]] = {}
    for written, place in columns:
        if name := tidied(written):
            if folded(name) in found:
                raise DataError(f"{path} has two columns called {listed([name])}. Rename or remove one.")
            found[folded(name)] = name, place
    return found


def into_list(key: str, lists: Collection[str]) -> tuple[str, list[str]] | None:
    """The list that a path leads into, and the steps from there.

    >>> into_list("order.units.0.amount", {"order.units"})
    ('order.units', ['0', 'amount'])
    """
    for start in lists:
        if key.startswith(f"{start}.") and position((steps := key[len(start) + 1 :].split("."))[0]) is not None:
            return start, steps
    return None


def position(step: str) -> int | None:
    """The element of a list that a step of a path names, if it names one."""
    return int(step) if step.isascii() and step.isdigit() and len(step) < 10 else None


def listed(names: Sequence[str]) -> str:
    """Names for a message. A file without a header has values there, so what may be a card number is hidden."""
    shown = ", ".join(f'"{name[:40]}"' if sum(map(str.isdigit, name)) < 8 else "a long number" for name in names[:40])
    return shown + (f" and {len(names) - 40} more" if len(names) > 40 else "")
