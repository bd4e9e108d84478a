"""What a file's columns look like, judged by a sample of their cells."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import polars as pl

from fraudgate.errors import DataError
from fraudgate.inputs import card_numbers, identities, values
from fraudgate.inputs.event_types import mask_of
from fraudgate.inputs.files.cells import as_text, spelt_as, without_missing
from fraudgate.inputs.files.records import EXPORT_COLUMNS, LABEL_SOURCE
from fraudgate.inputs.files.table import ROW, Table
from fraudgate_training.data.names import CARD, ID, MEASURES, TOKEN, subject_of, vocabulary, words_of

_SAMPLE_PER_CHUNK = 1024
_LONG_DIGITS = r"\d{12,19}(\.0+)?|\d{4}([ -]\d{3,6}){2,4}|\d[.,]\d*[eE]\+1[2-8]|" + values.IN_THOUSANDS
MASKED_CARD = (
    r"(?i)\d{4}[\d -]*(?:[*x•●·#][*x•●·# -]+|[*…]|\.\.+)\d{4}\b|(?:[*•●·#][ -]?){2,}\d{4}\b|\b(?:x[ -]?){4,}\d{4}\b"
    r"|\bending (?:in |with )?\d{4}\b|^(?:visa|mastercard|amex|discover)\W{1,4}\d{4}$"
)
"""A masked number within other text, or of another length than a card's."""
EMAIL_ADDRESS = r"^[^@\s]+@[^@\s]+\.[^@\s]+$"
_CARD_TOKEN = r"^(?:(?:card|tok|pm|src)_(?:[a-zA-Z]*[0-9]|[a-zA-Z]{20})|ccof:|sq-1-)"
"""How gateways begin what stands for a card."""
_OTHER_TOKENS = vocabulary("device browser session tls ja user agent")
MOST_KINDS_OF_CARD = 20
"""A column with no more values than this may hold brands, or number each customer's cards."""


@dataclass(frozen=True)
class Profile:
    name: str
    looks: Literal["number", "boolean", "text"]
    long_digits: bool
    """Mostly whole numbers of 12 to 19 digits, as card numbers are."""
    sample: pl.Series
    """Cells from all over the file, as text, without the empty ones."""

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(words_of(self.name))

    @cached_property
    def distinct(self) -> pl.Series:
        return self.sample.unique(maintain_order=True)

    @property
    def distinct_share(self) -> float:
        return len(self.distinct) / max(len(self.sample), 1)

    def is_named(self, endings: frozenset[str]) -> bool:
        """Whether the name's last word, which says what the cells are, is one of these."""
        return not endings.isdisjoint(words_of(self.name)[-1:])

    def mostly(self, pattern: str, share: float = 0.9) -> bool:
        """Whether at least `share` of the cells contain `pattern`. False for an empty column."""
        return self.sample.str.contains(pattern).sum() >= max(share * len(self.sample), 1)

    @cached_property
    def is_a_measure(self) -> bool:
        """Such as a flag, a count or a sum of money, which identifies nothing whatever it is about."""
        has_fractions = self.looks == "number" and not self.long_digits and self.mostly(r"[.,]\d*[1-9]", 0.1)
        return self.looks == "boolean" or has_fractions or bool(self.words & MEASURES)

    @cached_property
    def holds_whole_card_numbers(self) -> bool:
        """Requires the Luhn check, because barcodes and merchant numbers have `long_digits` too."""
        cells = self.distinct.head(200).to_list()
        if self.long_digits:
            return sum(card_numbers.passes_luhn(re.sub(r"\.0+$|\D", "", cell)) for cell in cells) >= 0.8 * len(cells)
        within = sum(any(each.is_of_a_major_scheme for each in card_numbers.find(cell)) for cell in cells)
        return self.looks == "text" and within > len(cells) / 2

    @cached_property
    def holds_masked_card_numbers(self) -> bool:
        """A tenth of the values is enough, since such a column may also name wallets and banks."""
        cells = self.distinct.head(500)
        whole = pl.Series([identities.masked_card(cell) is not None for cell in cells], dtype=pl.Boolean)
        return (whole | cells.str.contains(MASKED_CARD)).sum() > len(cells) / 10

    @property
    def holds_card_numbers(self) -> bool:
        return self.holds_whole_card_numbers or self.holds_masked_card_numbers

    @property
    def holds_card_tokens(self) -> bool:
        """Fingerprints, tokens, hashes or ids of cards. Most are random text, so only the name can tell."""
        if self.mostly(_CARD_TOKEN, 0.5):
            return True
        if self.is_a_measure:
            return False
        subject = subject_of(self.name)
        is_token = self.is_named(TOKEN) and not self.words & _OTHER_TOKENS
        is_of_a_card = subject in CARD or (subject in ("method", "source") and self.is_named(ID))
        if is_token and (is_of_a_card or self.words & CARD or subject in ("", "payment", "network", "recurring")):
            return self.mostly(r"^(\S*\d\S*|\S{10,})$", 0.5)
        is_of_a_card = is_of_a_card and not self.words & {"first", "bin", "iin"}
        return is_of_a_card and len(self.distinct) > MOST_KINDS_OF_CARD and self.mostly(r"^\S*\d\S*$", 0.5)

    @property
    def holds_last_digits(self) -> bool:
        """A card's last four digits, which may have lost their leading zeros."""
        named = self.words >= {"last", "4"} or self.words >= {"last", "four"} or "lastfour" in self.words
        named = named or bool(self.words & CARD and self.words & {"suffix", "summary", "ending", "digits"})
        return named and not self.words & {"first", "phone", "ssn", "count"} and self.mostly(r"^\d{1,4}(\.0)?$")

    @property
    def identifies_cards(self) -> bool:
        return self.holds_card_numbers or self.holds_card_tokens or self.holds_last_digits

    @property
    def holds_event_types(self) -> bool:
        try:
            return self.looks == "text" and all(map(mask_of, self.distinct))
        except ValueError:
            return False


def profiles(table: Table, names: list[str]) -> dict[str, Profile]:
    sample = sample_of(table, table.chunks(names or table.columns[:1]))
    return {column.name: profile_of(column) for column in sample if column.name in names}


def own_columns(table: Table) -> list[str]:
    """The columns, less those that an export of the ledger adds."""
    return [name for name in table.columns if LABEL_SOURCE not in table or name not in EXPORT_COLUMNS]


def sample_of(table: Table, chunks: Iterable[pl.DataFrame]) -> pl.DataFrame:
    samples = [
        chunk.drop(ROW).sample(min(chunk.height, _SAMPLE_PER_CHUNK * (1 if number else 8)), seed=0)
        for number, chunk in enumerate(chunks)
    ]
    if not samples:
        raise DataError(f"{table.path} has a header and no rows.")
    return pl.concat(samples, how="vertical_relaxed")


def readable_columns(frame: pl.DataFrame) -> Iterator[pl.Series]:
    """The columns as text, less those that cannot be read so, such as bytes."""
    for column in frame:
        with suppress(DataError):
            yield as_text(column)


def as_numbers(text: pl.Series) -> pl.Series:
    """The cells under whichever decimal mark reads more of them; null where there is no number."""
    if (plain := text.cast(pl.Float64, strict=False).fill_nan(None)).count() == text.count():
        return plain
    return max((spelt_as(text, mark) for mark in ".,"), key=pl.Series.count)


def profile_of(column: pl.Series) -> Profile:
    text = as_text(column).drop_nulls()
    filled = without_missing(text).drop_nulls()
    numbers = as_numbers(filled).count()
    long_digits = filled.str.contains(f"^({_LONG_DIGITS})$").sum()
    looks: Literal["number", "boolean", "text"] = "text"
    # A column with a few bad cells is still numeric, so that reading it gives an error that names the cell.
    if numbers >= 0.9 * len(filled) and not filled.str.contains(r"^0\d+$").any():
        looks = "number"
    elif filled.str.to_lowercase().is_in(list(values.BOOLEAN_WORDS)).sum() >= 0.99 * len(filled):
        looks = "boolean"
    return Profile(column.name, looks, long_digits > len(filled) / 2, text)
