"""A file's columns, as the proposal looks at them, and which of them still lack a role."""

import re
from collections.abc import Callable, Sequence

import polars as pl

from fraudgate.errors import DataError
from fraudgate.inputs.files.layout import EVEN_ROWS
from fraudgate.inputs.files.table import ROW, Table
from fraudgate_training.data.profiles import MASKED_CARD, Profile, own_columns, profile_of, readable_columns, sample_of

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
        names, self._in_lists = own_columns(table), table.first_elements()
        self.rows = pl.DataFrame()
        """Evenly spaced rows of the file, in its order, as text. A file that is not large is here whole."""
        self._step = 1
        sample = sample_of(table, map(self._keep_rows, table.chunks([*names, *self._in_lists])))
        self._all = [profile_of(column) for column in readable_columns(sample)]
        self.profiles = [profile for profile in self._all if profile.name not in self._in_lists]
        self.unreadable = [name for name in names if name not in self.rows.columns]
        self._whole: dict[str, pl.Series] = {}
        self._taken: set[str] = set()

    def _keep_rows(self, chunk: pl.DataFrame) -> pl.DataFrame:
        """Passes the chunk on, so that one reading of the file gives both the rows and the profiles."""
        self.rows = pl.concat([self.rows, _as_text(chunk.gather_every(self._step))], how="diagonal")
        while self.rows.height * self.rows.width > _MOST_CELLS:
            self.rows, self._step = self.rows.gather_every(2), 2 * self._step
        return chunk

    def free(self, fits: Callable[[Profile], object] = lambda _: True, *, in_lists: bool = False) -> list[Profile]:
        """The columns that fit and have no role yet. `in_lists` adds the values in each list's first element."""
        among = self._all if in_lists else self.profiles
        return [profile for profile in among if profile.name not in self._taken and fits(profile)]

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
    return pl.DataFrame(list(readable_columns(chunk.drop(ROW))))


def best(profiles: Sequence[Profile], rank: Callable[[Profile], float]) -> list[Profile]:
    """Those that share the highest rank."""
    ranks = [rank(profile) for profile in profiles]
    return [profile for profile, own in zip(profiles, ranks, strict=True) if own == max(ranks)]
