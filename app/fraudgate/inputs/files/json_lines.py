"""Reading JSON Lines, with the decoder that reads requests. Nested values are columns named by dotted paths."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice, repeat, starmap
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, Union

import msgspec
import polars as pl

from fraudgate.errors import DataError
from fraudgate.inputs.files import text
from fraudgate.inputs.files.source import ROW, Source, into_list, listed, position, tidied
from fraudgate.inputs.values import folded

Steps = tuple[str, ...]

_MOST_PATHS = 5000
_DEEPEST = 32
_EXACT_IN_A_FLOAT = 2**53
_MOST_IN_A_STRUCT = 500
_SHORT_INTEGER = Annotated[int, msgspec.Meta(gt=-_EXACT_IN_A_FLOAT, lt=_EXACT_IN_A_FLOAT)]
_DECODER = msgspec.json.Decoder(dict[str, Any])
_NOTHING: dict[str, Any] = {}


class _Long:
    """Stands for integers that a float cannot hold."""


class JsonLines(Source):
    """The whole file is read once to find its columns and their types, since any line may bring a new one."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._kinds: dict[Steps, set[type]] = {}
        known = None
        for first, block in self._texts():
            if known is None or not _passes(known, block):
                self._survey((), self._decoded(first, block)[1])
                known = _decoder_of_only(self._kinds)
        self.names = {}
        self._paths: dict[str, list[Steps]] = {}
        """A column has several if lines spell its name differently."""
        parents = {steps[:-1] for steps in self._kinds}
        for steps, kinds in self._kinds.items():
            is_leaf = kinds - {dict, NoneType} or not (steps in parents or dict in kinds)
            if is_leaf and (name := tidied(".".join(steps))):
                self.names.setdefault(folded(name), name)
                self._paths.setdefault(folded(name), []).append(steps)
        if not self.names:
            raise DataError(f"{path} has no rows. Each of its lines must be a JSON object.")
        self._lists = [key for key in self.names if list in self._kinds_of(key)]
        self._in_lists: dict[str, bool] = {}

    def has(self, key: str) -> bool:
        if key not in self.names and key not in self._in_lists and into_list(key, self._lists):
            cells = (cell for numbers, objects in self._blocks() for cell in self._cells(key, numbers, objects))
            self._in_lists[key] = any(cell is not None for cell in cells)
        return key in self.names or self._in_lists.get(key, False)

    def first_elements(self) -> Iterator[str]:
        """Only the first block is read, as what every payment has is there."""
        for numbers, objects in islice(self._blocks(), 1 if self._lists else 0):
            for key in self._lists:
                for cell in self._cells(key, numbers, objects):
                    yield from _first_leaves(self.names[key], cell) if type(cell) is list else ()

    def has_typed_numbers(self, key: str) -> bool:
        return key not in self.names or float in self._kinds_of(key)

    def frames(self, keys: Sequence[str]) -> Iterator[pl.DataFrame]:
        for numbers, objects in self._blocks():
            reached: dict[Steps, list[Any]] = {(): objects}
            columns = {key: self._column(key, self._cells(key, numbers, objects, reached)) for key in keys}
            yield pl.DataFrame({**columns, ROW: pl.Series(numbers, dtype=pl.Int64)})

    def _texts(self) -> Iterator[tuple[int, str]]:
        """Each block, and the number of its first line."""
        first = 1
        with text.opened(self._path) as file:
            for block in text.blocks(file):
                yield first, block
                first += block.count("\n")

    def _blocks(self) -> Iterator[tuple[Sequence[int], list[dict[str, Any]]]]:
        return starmap(self._decoded, self._texts())

    def _decoded(self, first: int, block: str) -> tuple[Sequence[int], list[dict[str, Any]]]:
        """Each line's number and object."""
        lines = block.removesuffix("\n").split("\n")
        numbers: Sequence[int] = range(first, first + len(lines))
        if not all(map(str.strip, lines)):
            numbers = [number for number, line in zip(numbers, lines, strict=True) if line.strip()]
            lines = list(filter(str.strip, lines))
        objects: list[dict[str, Any]] = []
        try:
            objects.extend(map(_DECODER.decode, lines))
        except (ValueError, msgspec.MsgspecError, RecursionError) as error:
            cause = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
            raise DataError(
                f"{self._path}, line {numbers[len(objects)]:,} is not one whole JSON object: {cause}. "
                "Correct it, or save the file with one object on each line."
            ) from None
        return numbers, objects

    def _survey(self, parent: Steps, objects: list[dict[str, Any]]) -> None:
        for name in dict.fromkeys(chain.from_iterable(objects)):
            cells = list(map(dict.get, objects, repeat(name)))
            kinds = set(map(type, cells))
            if int in kinds:
                whole = cells if len(kinds) == 1 else [cell for cell in cells if type(cell) is int]
                if max(map(abs, whole)) >= _EXACT_IN_A_FLOAT:  # type: ignore[arg-type]
                    kinds.add(_Long)
            self._kinds.setdefault((*parent, name), set()).update(kinds)
            if len(self._kinds) > _MOST_PATHS or len(parent) >= _DEEPEST:
                raise DataError(
                    f"{self._path} has more than {_MOST_PATHS:,} different keys, or {_DEEPEST} levels of them. "
                    "Remove the part whose keys are data, such as ids."
                )
            if dict in kinds:
                self._survey((*parent, name), [cell for cell in cells if type(cell) is dict])

    def _kinds_of(self, key: str) -> set[type]:
        return set().union(*(self._kinds[steps] for steps in self._paths.get(key, ()))) - {NoneType}

    def _cells(
        self, key: str, numbers: Sequence[int], objects: list[Any], reached: dict[Steps, list[Any]] | None = None
    ) -> list[Any]:
        start, further = (key, []) if key in self.names else into_list(key, self._lists) or (key, [])
        cells, *others = (self._at(steps, reached or {(): objects}) for steps in self._paths[start])
        for other in others:
            for number, one, two in zip(numbers, cells, other, strict=True):
                if one is not None and two is not None and one != two:
                    name = listed([self.names[start]])
                    raise DataError(
                        f"{self._path}, line {number:,} has two values called {name}. Rename or remove one."
                    )
            cells = [two if one is None else one for one, two in zip(cells, other, strict=True)]
        for step in further:
            cells = [_inside(cell, step) for cell in cells]
        return cells

    def _at(self, steps: Steps, reached: dict[Steps, list[Any]]) -> list[Any]:
        if steps not in reached:
            parents = self._at(steps[:-1], reached)
            if set(map(type, parents)) != {dict}:
                parents = [each if type(each) is dict else _NOTHING for each in parents]
            reached[steps] = list(map(dict.get, parents, repeat(steps[-1])))
        return reached[steps]

    def _column(self, key: str, cells: list[Any]) -> pl.Series:
        """A column has the same type in every frame: text, unless all its values in the file are of another."""
        kinds = self._kinds_of(key)
        for dtype, fitting in ((pl.String, {str}), (pl.Boolean, {bool}), (pl.Int64, {int}), (pl.Float64, {int, float})):
            if kinds and kinds <= fitting:
                return pl.Series(cells, dtype=dtype, strict=dtype != pl.Float64)
        return pl.Series(
            [cell if cell is None or type(cell) is str else _spelt(cell) for cell in cells], dtype=pl.String
        )


def _decoder_of_only(kinds: dict[Steps, set[type]]) -> msgspec.json.Decoder[Any] | None:
    """A decoder that fails on any key or type not yet seen. It checks a block much faster than a survey does."""

    def struct(parent: Steps) -> type:
        names = {f"f{at}": steps[-1] for at, steps in enumerate(kinds) if steps[:-1] == parent}
        fields = [(field, annotation((*parent, name)), None) for field, name in names.items()]
        return msgspec.defstruct("Line", fields, rename=names, forbid_unknown_fields=True, gc=False)

    def annotation(steps: Steps) -> Any:
        seen = kinds[steps]
        options: list[Any] = [NoneType, *(seen & {str, bool, float, list})]
        if seen & {int, float}:  # Otherwise a long integer would pass as a float.
            options.append(int if _Long in seen else _SHORT_INTEGER)
        return Union[*options, *([struct(steps)] if dict in seen else [])]

    # A struct cannot have every name, and one with very many fields is no quicker.
    if len(kinds) > _MOST_IN_A_STRUCT or any(re.search(r'["\\\x00-\x1f]', steps[-1]) for steps in kinds):
        return None
    return msgspec.json.Decoder(struct(()))


def _passes(decoder: msgspec.json.Decoder[Any], block: str) -> bool:
    try:
        decoder.decode_lines(block)
    except (ValueError, msgspec.MsgspecError, RecursionError):
        return False
    return True


def _first_leaves(path: str, value: object) -> Iterator[str]:
    if type(value) is list:
        value = {"0": value[0]} if value else None
    if type(value) is dict:
        for name, inner in value.items() if path.count(".") < _DEEPEST else ():
            yield from _first_leaves(f"{path}.{name}", inner)
    elif value is not None:
        yield path


def _inside(value: object, step: str) -> object:
    if type(value) is list and (at := position(step)) is not None:
        return value[at] if at < len(value) else None
    if type(value) is dict:
        return value[step] if step in value else next((value[name] for name in value if folded(name) == step), None)
    return None


def _spelt(value: object) -> str:
    # Python writes a float that has lost digits as 4e+18, in which form it is refused as an id.
    return repr(value) if type(value) in (int, float) else msgspec.json.encode(value).decode()
