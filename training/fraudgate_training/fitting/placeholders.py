"""Values of a payer's entity that many people share, such as the device "unknown". No guard may act on them."""

from collections.abc import Callable, Sequence

import numpy as np

from fraudgate.arrays import Flags, Floats, Ints
from fraudgate.inputs.payments import Texts
from fraudgate_training.data.payers import distinct_counts

_WORDS = ("unknown", "none", "null", "undefined", "n/a", "guest", "anonymous")
USUAL = (
    *dict.fromkeys(spell(word) for word in _WORDS for spell in (str.lower, str.upper, str.title)),
    *("0", "-1", "-", "0.0.0.0", "127.0.0.1", "00000000-0000-0000-0000-000000000000"),
)
"""A bundle never holds a value from an entity's column, so these are the only ones that a guard can name."""
USUAL_LIST = "({})".format(", ".join(f"'{word}'" for word in USUAL))
_STRETCHES = 20
_FEWEST_PAYMENTS = 30
_FEWEST_PEOPLE = 20
_TIMES_THE_USUAL = 10


def usual_rows(column: Texts, hide: Callable[[str | None], str | None] | None) -> Flags:
    """`hide` is what the column's values went through, if they come from a ledger."""
    stored = set(map(hide, USUAL) if hide else USUAL)
    return np.array([value in stored for value in column.values], np.bool_)[column.codes]


def crowded_rows(codes: Ints, others: Sequence[Ints], times: Floats) -> Flags:
    """The payments of values that are far busier than the rest all through the period, whereas an attack is a burst.

    `others` are the codes of the other payers, and -1 is a missing value.
    """
    rows, crowded = (codes >= 0).nonzero()[0], np.zeros(len(codes), np.bool_)
    if not len(rows):
        return crowded
    codes = np.unique(codes[rows], return_inverse=True)[1]
    counts = np.bincount(codes)
    is_busy = _stands_out(counts, _FEWEST_PAYMENTS)
    for other in others:
        is_busy |= _stands_out(distinct_counts(codes, other[rows] + 1), _FEWEST_PEOPLE)
    first, last = np.quantile(times, [0.01, 0.99])
    edges = np.linspace(first, last, _STRETCHES + 1)[1:-1]
    is_steady = distinct_counts(codes, np.searchsorted(edges, times[rows])) > _STRETCHES / 2
    crowded[rows] = (is_busy & is_steady)[codes]
    return crowded


def _stands_out(counts: Ints, least: int) -> Flags:
    return np.asarray(counts >= max(least, _TIMES_THE_USUAL * np.quantile(counts, 0.9, method="lower")))
