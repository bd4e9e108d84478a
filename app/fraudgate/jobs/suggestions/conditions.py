"""The conditions that a rule may have on one column: round thresholds, a few values, and how each is written."""

import re
from decimal import Decimal
from itertools import combinations
from math import ceil, floor, log10
from typing import Any, NamedTuple

import numpy as np

from fraudgate.arrays import Flags, Floats, Ints
from fraudgate.inputs import card_numbers, values
from fraudgate.inputs.expressions.parsing import parse
from fraudgate.inputs.expressions.tree import ExpressionError, Type

_QUANTILES = (0, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 1)
_MOST_VALUES = 20
_MOST_VALUES_COMBINED = 6
_LONGEST_VALUE = 100
HOUR_OF_DAY = "hour_of_day"


class Choices(NamedTuple):
    """A column's values are sorted into bins, so that one count of the bins prices all of its conditions."""

    bins: Ints
    """For each payment. Bin 0 is for a missing value."""
    texts: list[str]
    holds: Flags
    """A row for each condition, and a column for each bin."""
    lengths: Floats
    """How much each condition adds to a rule, where one comparison is 1."""


Listed = list[tuple[str, Any, float]]


def choices_for(name: str, kind: Type, column: Any, is_fraud: Flags, *, is_computed: bool) -> Choices:
    """The thresholds and values are taken from the frauds.

    A column that `is_computed` is a history feature or a score. It gets no `between`, since a narrow band of a count
    picks out one merchant in one week. It also counts as longer, since among so many some fit by chance.
    """
    spelt = _spelt(name)
    if kind == "text":
        bins, listed = _of_text(spelt, column, is_fraud)
    elif kind == "boolean":
        bins = np.where(np.isnan(column), 0, 1 + (column > 0))
        listed = [(f"not {spelt}", np.arange(3) == 1, 1), (spelt, np.arange(3) == 2, 1)]
    else:
        bins, listed = _of_number(spelt, column, is_fraud, with_bands=not is_computed)
    size = len(listed[0][1]) if listed else 2
    texts, holds, lengths = zip(*listed, (f"{spelt} is null", np.arange(size) == 0, 1), strict=True)
    return Choices(bins.astype(np.int16), list(texts), np.array(holds), np.array(lengths) * (2.0 if is_computed else 1))


def _of_text(name: str, column: Any, is_fraud: Flags) -> tuple[Ints, Listed]:
    words, counts = np.unique([word for word in column[is_fraud] if _can_be_written(word)], return_counts=True)
    common = [str(words[at]) for at in np.argsort(-counts, kind="stable")[:_MOST_VALUES] if counts[at] > 1]
    places = {None: 0} | {word: at for at, word in enumerate(common, start=2)}
    bins, listed = np.array([places.get(word, 1) for word in column], np.int64), Listed()
    groups = [group for size in (2, 3) for group in combinations(common[:_MOST_VALUES_COMBINED], size)]
    for group in [*((word,) for word in common), *groups]:
        quoted = ", ".join("'{}'".format(word.replace("'", "''")) for word in sorted(group))
        holds = np.isin(np.arange(len(common) + 2), [places[word] for word in group])
        listed.append((f"{name} in ({quoted})" if group[1:] else f"{name} = {quoted}", holds, 0.75 + len(group) / 4))
    return bins, listed


def _can_be_written(word: str | None) -> bool:
    """A policy is read by people and kept in the ledger, so it gets no card number and no invisible character."""
    if not word or len(word) > _LONGEST_VALUE or not word.isprintable():
        return False
    return values.HASH not in word and not card_numbers.find(word)


def _of_number(name: str, column: Floats, is_fraud: Flags, *, with_bands: bool) -> tuple[Ints, Listed]:
    is_present = np.isfinite(column)
    if not (is_fraud & is_present).any():
        return is_present.astype(np.int64), []
    marks = list(range(25)) if name == HOUR_OF_DAY else _round_marks(column[is_fraud & is_present], column[is_present])
    # A value that equals a mark has a bin of its own, between those of the values below and above it.
    edges = np.array(marks, column.dtype)
    bins = np.where(is_present, 1 + np.searchsorted(edges, column) + np.searchsorted(edges, column, "right"), 0)
    every, listed = np.arange(2 * len(marks) + 2), Listed()
    bounds = [(format(Decimal(repr(mark)).normalize(), "f"), 2 * at + 2) for at, mark in enumerate(marks)]
    for text, at in bounds:
        listed += [(f"{name} >= {text}", every >= at, 1), (f"{name} <= {text}", (every > 0) & (every <= at), 1)]
    for (low, first), (high, last) in combinations(bounds if with_bands else [], 2):
        inside = (every >= first) & (every <= last)
        listed.append((f"{name} between {low} and {high}", inside, 1.5))
        if name == HOUR_OF_DAY:  # The night runs past midnight.
            listed.append((f"{name} not between {low} and {high}", (every > 0) & ~inside, 1.5))
    return bins, listed


def _round_marks(frauds: Floats, everyone: Floats) -> list[float]:
    """Round numbers on both sides of the frauds' quantiles.

    >>> _round_marks(np.array([41.3, 58.8]), np.arange(200.0))
    [40.0, 50.0, 60.0]
    """
    low, middle, high = np.quantile(everyone[:: len(everyone) // 5000 + 1], [0.1, 0.5, 0.9]).tolist()
    is_whole, marks = not (everyone % 1).any(), set[float]()
    for value in np.quantile(frauds, _QUANTILES, method="nearest").tolist():
        # The spread keeps the steps small enough for a column such as a latitude, whose values are all alike.
        rough = min(abs(value), max(high - low, abs(value - middle)) or abs(value)) / 3
        rough = max(rough, 1.0 if is_whole else 1e-6)
        power = 10.0 ** floor(log10(rough))
        step = power * (5 if rough >= 5 * power else 2 if rough >= 2 * power else 1)
        marks |= {float(f"{step * rounded(value / step):.12g}") + 0.0 for rounded in (floor, ceil)}
    return sorted(marks)


def _spelt(name: str) -> str:
    """
    >>> print(*map(_spelt, ["billing.country", "Use Chip", "end"]))
    billing.country "Use Chip" "end"
    """
    try:
        if re.fullmatch(r"[\w.]+", name) and (tree := parse(name)).operation == "name" and tree.value == name:
            return name
    except ExpressionError:
        pass
    return '"{}"'.format(name.replace('"', '""'))
