"""What a part of `fraudgate reproduce` is given, and what it gives back."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import distributions
from pathlib import Path
from typing import Self

import msgspec
import numpy as np

from fraudgate.arrays import Floats, Ints
from fraudgate.atomic import replacing
from fraudgate.errors import DataError
from fraudgate.inputs.files.cells import Cells
from fraudgate.inputs.files.table import Table
from fraudgate.text_tables import aligned
from fraudgate_training.data.dataset import require_both_classes

COLUMNS = ("Time", *(f"V{number}" for number in range(1, 29)), "Amount")
LABEL = "Class"
BALANCED_SIZE = 1000
"""The number of rows of each class in the paper's balanced sample."""
_LIBRARIES = re.compile("fraudgate|imbalanced|keras|numpy|scikit|tensorflow|xgboost")

Cell = str | int | float | None
Row = dict[str, Cell]


class Finding(msgspec.Struct, frozen=True):
    """One table. Columns come in the order in which the rows name them, and a row may leave some out."""

    title: str
    rows: list[Row]
    note: str = ""

    def text(self) -> str:
        header = list(dict.fromkeys(name for row in self.rows for name in row))
        table = aligned([header, *([_shown(row.get(name)) for name in header] for row in self.rows)])
        return f"## {self.title}\n\n{table}\n\n{self.note}".rstrip()


def _shown(cell: Cell) -> str:
    if isinstance(cell, float):
        return f"{cell:.4f}"
    return f"{cell:,}" if isinstance(cell, int) else cell or ""


@cache
def _versions() -> str:
    found = {f"{each.name}=={each.version}" for each in distributions() if _LIBRARIES.match(each.name or "")}
    return " ".join(sorted(found))


def _read_columns(path: Path, columns: tuple[str, ...]) -> tuple[Floats, Floats]:
    """The named numbers of a file, none of them missing, and its labels."""
    table = Table(path)
    cells, parts = Cells(table, decimal=None), []
    for chunk in table.chunks([*columns, LABEL]):
        found = [*cells.numbers(chunk, list(columns)), cells.booleans(chunk, LABEL)]
        for name, column in zip([*columns, LABEL], found, strict=True):
            if np.isnan(column).any():
                cells.refuse(chunk, name, np.isnan(column), "is empty. Use the file as it was published")
        parts.append(np.column_stack(found))
    if not parts:
        raise DataError(f"{path} has a header and no rows.")
    rows = np.concatenate(parts)
    require_both_classes(rows[:, -1], f'{path}: "{LABEL}"')
    return np.ascontiguousarray(rows[:, :-1]), rows[:, -1].copy()


@dataclass(frozen=True)
class Study:
    """A part is a function from this to a list of findings."""

    numbers: Floats
    """The file's COLUMNS, unscaled and with its duplicates."""
    labels: Floats
    folder: Path
    on_step: Callable[[str], None] = lambda step: None
    balanced: tuple[Floats, Floats] | None = None
    """The numbers and labels of the 2023 file that the balanced DQN was published on. It has no `Time`."""

    @classmethod
    def read(cls, path: Path, folder: Path, on_step: Callable[[str], None], balanced_data: Path | None = None) -> Self:
        balanced = _read_columns(balanced_data, COLUMNS[1:]) if balanced_data else None
        if balanced and min(balanced[1].sum(), (1 - balanced[1]).sum()) < BALANCED_SIZE:
            raise DataError(
                f"{balanced_data} needs {BALANCED_SIZE:,} frauds and as many legitimate payments. "
                "Give --balanced-data the 2023 file, or leave it out."
            )
        return cls(*_read_columns(path, COLUMNS), folder, on_step, balanced)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.numbers.tobytes() + self.labels.tobytes()).hexdigest()

    @cached_property
    def distinct_rows(self) -> Ints:
        """The first of each set of duplicates, in file order."""
        return np.sort(np.unique(np.c_[self.numbers, self.labels], axis=0, return_index=True)[1])

    def remembered(self, recipe: str, compute: Callable[[], Floats]) -> Floats:
        """Cache scores on disk, keyed by the data, library versions and `recipe`, so that no model is fitted twice."""
        key = hashlib.sha256(f"{self.digest} {_versions()} {recipe}".encode()).hexdigest()
        path = self.folder / "scores" / f"{key[:16]}.npy"
        if not path.is_file():
            scores = compute()
            with replacing(path) as draft:
                np.save(draft, scores)
        return np.asarray(np.load(path))
