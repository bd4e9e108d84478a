"""What a file's columns look like, judged by a sample of their cells."""

import re
from dataclasses import dataclass
from typing import Literal

import polars as pl

from fraudgate.errors import DataError
from fraudgate.inputs import values
from fraudgate.inputs.card_numbers import passes_luhn
from fraudgate.inputs.event_types import mask_of
from fraudgate.inputs.files.cells import as_text, spelt_as, without_missing
from fraudgate.inputs.files.table import ROW, Table

_SAMPLE_PER_CHUNK = 1024
_LONG_DIGITS = r"\d{12,19}(\.0+)?|\d{4}([ -]\d{3,6}){2,4}|\d[.,]\d*[eE]\+1[2-8]|" + values.IN_THOUSANDS


@dataclass(frozen=True)
class Profile:
    name: str
    looks: Literal["number", "boolean", "text"]
    long_digits: bool
    """Mostly whole numbers of 12 to 19 digits, as card numbers are."""
    sample: pl.Series
    """Cells from all over the file, as text, without the empty ones."""

    @property
    def distinct_share(self) -> float:
        return self.sample.n_unique() / max(len(self.sample), 1)

    @property
    def holds_card_numbers(self) -> bool:
        """Also requires the Luhn check, because barcodes and merchant numbers have `long_digits` too."""
        keys = [re.sub(r"\.0+$|\D", "", cell) for cell in self.sample.unique().sort().head(200)]
        return self.long_digits and sum(map(passes_luhn, keys)) >= 0.8 * len(keys)

    @property
    def holds_event_types(self) -> bool:
        try:
            return self.looks == "text" and all(map(mask_of, self.sample.unique()))
        except ValueError:
            return False


def profiles(table: Table, names: list[str]) -> dict[str, Profile]:
    samples = [
        chunk.drop(ROW).sample(min(chunk.height, _SAMPLE_PER_CHUNK * (1 if number else 8)), seed=0)
        for number, chunk in enumerate(table.chunks(names or table.columns[:1]))
    ]
    if not samples:
        raise DataError(f"{table.path} has a header and no rows.")
    return {column.name: _profile(column) for column in pl.concat(samples) if column.name in names}


def _profile(column: pl.Series) -> Profile:
    text = as_text(column).drop_nulls()
    filled = without_missing(text).drop_nulls()
    numbers = max(spelt_as(filled, mark).count() for mark in ".,")
    long_digits = filled.str.contains(f"^({_LONG_DIGITS})$").sum()
    looks: Literal["number", "boolean", "text"] = "text"
    # A column with a few bad cells is still numeric, so that reading it gives an error that names the cell.
    if numbers >= 0.9 * len(filled) and not filled.str.contains(r"^0\d+$").any():
        looks = "number"
    elif filled.str.to_lowercase().is_in(list(values.BOOLEAN_WORDS)).sum() >= 0.99 * len(filled):
        looks = "boolean"
    return Profile(column.name, looks, long_digits > len(filled) / 2, text)
