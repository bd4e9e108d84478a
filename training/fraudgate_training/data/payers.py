"""Which entities stand for one payer. A name or a kind of value must say so, and the payments must not deny it.

The payments alone cannot settle it: a card sees many terminals, just as a terminal sees many cards.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from fraudgate.arrays import Floats, Ints
from fraudgate.inputs.payments import Payments, Texts
from fraudgate.inputs.schema import Schema
from fraudgate.times import DAY
from fraudgate_training.data.names import BUSINESS, ENTITY_KINDS, subject_of, vocabulary, words_of
from fraudgate_training.data.profiles import EMAIL_ADDRESS, profile_of

KINDS = ("card", "email", "customer", "device")
"""If two entities each see many of the other, the later kind is the shared one, as a shop's card reader is."""
_SHARED = BUSINESS | vocabulary(
    "bin iin ip country region state city zip postcode domain bank issuer acquirer brand scheme network type model "
    "os category mcc currency pos reader till kiosk"
)
_MOST_OTHERS = 5
_MOST_IN_A_DAY = 12
_MOST_OF_THE_FILE = 0.2
_FEWEST_REPEATS = 10


class Owners(NamedTuple):
    """One entity in some payments."""

    kind: str | None
    """One of KINDS, if its name or its values suggest a payer."""
    columns: Sequence[str]
    codes: Ints
    """A number for each payment's value, or -1 where it has none."""

    @property
    def rank(self) -> tuple[int, int]:
        """The likelier payer comes first: by its kind, and then by having more values."""
        return (*KINDS, None).index(self.kind), -len(np.unique(self.codes))


def owners_in(schema: Schema, payments: Payments) -> dict[str, Owners]:
    return {
        name: Owners(_kind(name, columns, payments), columns, _codes([payments.texts[each] for each in columns]))
        for name, columns in schema.entities.items()
    }


def _codes(columns: Sequence[Texts]) -> Ints:
    cells = pl.DataFrame([column.codes for column in columns], orient="col")
    codes = cells.select(pl.struct(pl.all()).rank("dense").cast(pl.Int64)).to_series().to_numpy()
    return np.where(np.any([column.missing() for column in columns], axis=0), -1, codes)


def _kind(name: str, columns: Sequence[str], payments: Payments) -> str | None:
    if _is_named_as_shared(name) or all(map(_is_named_as_shared, columns)) or BUSINESS & {*map(subject_of, columns)}:
        return None
    for each in [name, *columns] if len(columns) == 1 else [name]:
        for word in reversed(words_of(each)):
            if kind := next((kind for kind in KINDS if word in ENTITY_KINDS[kind]), None):
                return kind
    cells = profile_of(pl.Series(name, payments.texts[columns[0]].values[:1000], pl.String))
    return "card" if cells.holds_card_numbers else "email" if cells.mostly(EMAIL_ADDRESS) else None


def _is_named_as_shared(name: str) -> bool:
    """
    >>> [_is_named_as_shared(name) for name in ("card_bin", "merchant_account", "merchant_customer_id", "bank_card")]
    [True, True, False, False]
    """
    words = words_of(name)
    is_a_payers = subject_of(name) in vocabulary("card customer shopper buyer") and not {"first", "prefix"} & {*words}
    return bool((_SHARED | {"first", "prefix"}).intersection(words)) and not is_a_payers


def payers_among(entities: Mapping[str, Owners], times: Floats | None) -> list[str]:
    """Give it payments that are not known frauds, or an attack would make its device look shared."""
    return [name for name, each in entities.items() if each.kind and not why_shared(name, entities, times)]


def why_shared(name: str, entities: Mapping[str, Owners], times: Floats | None) -> str | None:
    """What shows that many payers share the entity's values, as a phrase that follows its name."""
    own = entities[name]
    present = own.codes >= 0
    if not present.any():
        return None
    for other_name, other in entities.items():
        # One payer may go through many devices, since a cookie or a browser counts as one.
        if other.kind not in KINDS[:-1] or {*own.columns} & {*other.columns}:
            continue
        if not _sees_many(own.codes, other.codes):
            continue
        if own.rank < other.rank:
            is_excused = _sees_many(other.codes, own.codes)
        else:
            is_excused = other.rank < own.rank and why_shared(other_name, entities, times) is not None
        if not is_excused:
            return f"usually sees many values of {other_name}"
    codes = np.unique(own.codes[present], return_inverse=True)[1]
    counts = np.bincount(codes)
    if times is not None:
        days = (times[present] // DAY).astype(np.int64)
        if _typical(counts / distinct_counts(codes, days - days.min()), counts) > _MOST_IN_A_DAY:
            return "usually has more payments in a day than one payer makes"
    if own.kind not in KINDS[:2] and _typical(counts, counts) > _MOST_OF_THE_FILE * len(own.codes):
        return "has very few values"
    return None


def _sees_many(codes: Ints, others: Ints) -> bool:
    """In a small file no value has seen many yet, but a shared one meets someone new in most of its payments."""
    both = (codes >= 0) & (others >= 0)
    if not both.any():
        return False
    codes = np.unique(codes[both], return_inverse=True)[1]
    counts, seen = np.bincount(codes), distinct_counts(codes, others[both])
    if _typical(seen, counts) > _MOST_OTHERS:
        return True
    again = counts > 1
    repeats = counts[again] - 1
    if repeats.sum() < _FEWEST_REPEATS or again.sum() < max(2, 0.1 * len(counts)):
        return False
    return _typical((seen[again] - 1) / repeats, repeats) > 0.75


def _typical(values: Floats | Ints, counts: Ints) -> float:
    """The median by payments. The busiest few values weigh no more than the next, as they may be placeholders."""
    most = np.sort(counts)[-1 - min(3, len(counts) // 3)]
    return float(np.quantile(values, 0.5, weights=np.minimum(counts, most), method="inverted_cdf"))


def distinct_counts(codes: Ints, others: Ints) -> Ints:
    """For each code, the number of different `others` that it has. Neither may be negative."""
    width = int(others.max(initial=0)) + 1
    return np.bincount(np.unique(codes * width + others) // width, minlength=int(codes.max(initial=-1)) + 1)
