"""A file's columns, as the proposal looks at them, and which of them still lack a role."""

import re
from collections.abc import Callable, Sequence

import polars as pl

from fraudgate.errors import DataError
from fraudgate.inputs.files.cells import as_text
from fraudgate.inputs.files.layout import EVEN_ROWS
from fraudgate.inputs.files.table import ROW, Table
from fraudgate_training.data.profiles import MASKED_CARD, Profile, own_columns, readable_profiles, sample_of

_MOST_CELLS = 5_000_000


class Survey:
    def __init__(self, table: Table) -> None:
        if len(table.columns) < 2:
            raise DataError(f"{table.path} reads as a single column. {EVEN_ROWS}")
        if any(re.search(rf"{MASKED_CARD}|\d(?:[ ,.'-]?\d){{11}}", name) for name in table.columns):
            raise DataError(
                f"{table.path} has a long number, perhaps a card's, where a column's name should be. "
                "Add a first row that names the columns."
            )
        self.table = table
        names = own_columns(table)
        self.profiles = readable_profiles(sample_of(table, table.chunks(names)))
        readable = [profile.name for profile in self.profiles]
        self.unreadable = [name for name in names if name not in readable]
        self.rows, self._step = _evenly_spaced(table, readable)
        """Rows from all over the file, in its order, as text. A file that is not large is here whole."""
        self._whole: dict[str, pl.Series] = {}
        self._taken: set[str] = set()

    def free(self, fits: Callable[[Profile], object] = lambda _: True) -> list[Profile]:
        """The columns that fit and have no role yet."""
        return [profile for profile in self.profiles if profile.name not in self._taken and fits(profile)]

    def take(self, *profiles: Profile) -> None:
        self._taken.update(profile.name for profile in profiles)

    def whole(self, profiles: Sequence[Profile]) -> pl.DataFrame:
        """Every cell of some columns, for what a sample could miss, such as a repeat or a rare currency."""
        names = list(dict.fromkeys(profile.name for profile in profiles))
        if self._step == 1:
            return pl.DataFrame([self.rows[name] for name in names])
        if unread := [name for name in names if name not in self._whole]:
            self._whole |= pl.concat(map(_as_text, self.table.chunks(unread))).to_dict()
        return pl.DataFrame([self._whole[name] for name in names])

    def cells(self, profile: Profile) -> pl.Series:
        return self.whole([profile]).to_series()

    def filled_share(self, profile: Profile) -> float:
        return self.rows[profile.name].count() / self.rows.height


def _as_text(chunk: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame([as_text(column) for column in chunk if column.name != ROW])


def _evenly_spaced(table: Table, names: list[str]) -> tuple[pl.DataFrame, int]:
    """Every row, or every second, fourth and so on if there would be too many cells. Also gives that step."""
    kept, step = pl.DataFrame(), 1
    for chunk in table.chunks(names):
        kept = kept.vstack(_as_text(chunk.gather_every(step)))
        while kept.height * kept.width > _MOST_CELLS:
            kept, step = kept.gather_every(2), 2 * step
    return kept, step


def best(profiles: Sequence[Profile], rank: Callable[[Profile], float]) -> list[Profile]:
    """Those that share the highest rank."""
    ranks = [rank(profile) for profile in profiles]
    return [profile for profile, own in zip(profiles, ranks, strict=True) if own == max(ranks)]
