"""A beam search for the short rules that save the most on the payments before the split."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from fraudgate.arrays import Flags, Floats, Ints
from fraudgate.decisions.actions import Decision
from fraudgate.jobs.suggestions.conditions import HOUR_OF_DAY, Choices, choices_for
from fraudgate.jobs.suggestions.periods import (
    FEWEST_PAYERS_TO_FIND,
    UNREPORTED_PER_REPORT,
    Periods,
    group_sizes,
    likely_good,
)
from fraudgate.jobs.suggestions.sample import Sample

MOST_CONDITIONS = 3
MOST_CANDIDATES = 5
_BEAM = 6
_PRICE_OF_A_COMPARISON = 0.04
"""As a share of what the rule gains. Among thousands of conditions, some spare a few good payments by chance."""
_COST_LEFT_BY_A_CONDITION = 0.15
"""An unfinished rule is judged as if each further condition would leave this share of its cost."""
_MOST_CORRELATION_WITH_TIME = 0.7
_MOST_GROWTH = 1.5


class Candidate(NamedTuple):
    when: str
    then: Decision
    columns: frozenset[str] = frozenset()
    """The names that `when` uses."""


class _Rule(NamedTuple):
    value: float
    parts: tuple[tuple[str, int], ...]
    """Each condition's column, and its place among that column's choices."""


def candidates(sample: Sample, periods: Periods) -> list[Candidate]:
    """Each is found on the payments that those before it do not match, so no two are alike."""
    rows = (periods.finding(sample.moments) | (periods.older(sample.moments) & ~sample.is_missed)).nonzero()[0]
    is_fraud, is_older = sample.is_missed[rows], periods.older(sample.moments[rows])
    if not is_fraud.any():
        return []
    choices = {}
    for name, column in sample.columns.items():
        kind = sample.names[name].type
        if kind != "number" or not _follows_the_date(column[rows], sample.moments[rows]):
            each = choices_for(name, kind, column[rows], is_fraud, is_computed=name in sample.computed)
            # A period of a day or two has more of some hours than of others, which says nothing about the date.
            each = each if name == HOUR_OF_DAY else _steady(each, is_fraud, is_older, sample.weights[rows])
            if each.texts:
                choices[name] = each
    searches = {action: _Search(choices, _terms(sample, periods, rows, action)) for action in sample.savings}
    found, left = list[Candidate](), np.arange(len(rows))
    while len(found) < MOST_CANDIDATES:
        best = {action: search.best(left) for action, search in searches.items()}
        action = max(best, key=lambda each: best[each].value)
        if not (parts := best[action].parts):
            break
        when = " and ".join(choices[name].texts[at] for name, at in parts)
        found.append(Candidate(when, action, frozenset(name for name, _ in parts)))
        left = np.setdiff1d(left, searches[action].matching(parts, left), assume_unique=True)
    return found


def _follows_the_date(column: Floats, moments: Floats) -> bool:
    """Such as an order number, or a count of days."""
    rows = np.isfinite(column).nonzero()[0]
    rows = rows[:: len(rows) // 5000 + 1]
    ranks = [np.searchsorted(np.sort(each[rows]), each[rows]) for each in (column, moments)]
    return (
        all(each.any() for each in ranks) and abs(np.asarray(np.corrcoef(ranks)).item(1)) > _MOST_CORRELATION_WITH_TIME
    )


def _steady(choices: Choices, is_fraud: Flags, is_older: Flags, weights: Floats) -> Choices:
    """Keep the conditions that hold for enough frauds, and for about the same share of other payments as before.

    One that has lately begun to hold for everyone would hide a rule's good matches among the older payments.
    """
    groups = is_fraud, is_older, ~is_fraud & ~is_older
    frauds, older, recent = (
        choices.holds @ np.bincount(choices.bins, weights * each, choices.holds.shape[1]) for each in groups
    )
    kept = frauds >= FEWEST_PAYERS_TO_FIND
    if is_older.any():
        usual = _MOST_GROWTH * older * weights[groups[2]].sum() / weights[is_older].sum()
        kept &= recent <= usual + 3 * np.sqrt(usual * weights.max()) + UNREPORTED_PER_REPORT * frauds
    texts = [text for text, keep in zip(choices.texts, kept, strict=True) if keep]
    return Choices(choices.bins, texts, choices.holds[kept], choices.lengths[kept])


class _Terms(NamedTuple):
    """What each payment adds to the sums that price a rule."""

    gains: Floats
    """Of the frauds. Several on one card count for less than as many on different cards."""
    payers: Floats
    """Each payer's frauds add up to 1."""
    costs: Floats
    """What stopping the payment costs if it is good. Older payments are scaled to the length of the finding period."""
    groups: Ints
    """0 for a fraud, 1 for an older payment, 2 for a recent good one and 3 for a recent pending one."""
    pending_share: float
    """Of the recent payments."""


def _terms(sample: Sample, periods: Periods, rows: Ints, action: Decision) -> _Terms:
    is_fraud, is_older, weights = sample.is_missed[rows], periods.older(sample.moments[rows]), sample.weights[rows]
    groups = np.select([is_fraud, is_older, ~sample.is_pending[rows]], [0, 1, 2], 3)
    if not (
        periods.shows_usual and is_older.any()
    ):  # Nothing shows what is usual, so all pending payments count as good.
        groups = np.minimum(groups, 2)
    _, older, good, pending = np.bincount(groups, weights, 4)
    repeats = np.full(len(rows), np.inf)
    repeats[is_fraud] = group_sizes(periods.payers(sample.entities, len(sample.moments))[rows[is_fraud]])
    if_good, if_fraud = (each[rows] * weights for each in sample.savings[action])
    costs = -if_good * np.where(is_older, (good + pending) / max(older, 1), 1)
    return _Terms(if_fraud / np.sqrt(repeats), 1 / repeats, costs, groups, pending / max(good + pending, 1))


class _Search:
    def __init__(self, choices: Mapping[str, Choices], terms: _Terms) -> None:
        self._choices, self._terms = choices, terms
        self._holds = {name: each.holds.T.astype(np.float64) for name, each in choices.items()}

    def matching(self, parts: tuple[tuple[str, int], ...], rows: Ints) -> Ints:
        for name, at in parts:
            rows = rows[self._choices[name].holds[at][self._choices[name].bins[rows]]]
        return rows

    def best(self, rows: Ints) -> _Rule:
        """It has no parts if nothing saves money."""
        best = nothing = _Rule(0.0, ())
        beam = [nothing]
        for still_to_add in reversed(range(MOST_CONDITIONS)):
            promising: dict[frozenset[str], _Rule] = {}
            for rule in beam:
                for finished, unfinished in self._extensions(rule.parts, rows, still_to_add):
                    best, columns = max(best, finished), frozenset(name for name, _ in unfinished.parts)
                    promising[columns] = max(promising.get(columns, nothing), unfinished)
            beam = sorted((rule for rule in promising.values() if rule.value > 0), reverse=True)[:_BEAM]
        # The first conditions were chosen without the later ones, so each is chosen again beside the others.
        for name, _ in best.parts:
            others = tuple(part for part in best.parts if part[0] != name)
            if len(others) < len(best.parts):
                best = max([best, *(finished for finished, _ in self._extensions(others, rows, 0))])
        return best if best.value > 0 else nothing

    def _extensions(
        self, parts: tuple[tuple[str, int], ...], rows: Ints, still_to_add: int
    ) -> Iterator[tuple[_Rule, _Rule]]:
        """For each other column, the best rule with a condition on it, and the best start for a longer rule."""
        rows, terms = self.matching(parts, rows), self._terms
        frauds, groups, costs = rows[terms.groups[rows] == 0], terms.groups[rows], terms.costs[rows]
        length = sum(self._choices[name].lengths[at] for name, at in parts)
        for name, each in self._choices.items():
            if name in dict(parts):
                continue
            size, bins = each.holds.shape[1], each.bins[frauds]
            sums = np.vstack(
                [
                    np.bincount(bins, terms.gains[frauds], size),
                    np.bincount(bins, terms.payers[frauds], size),
                    np.bincount(groups * size + each.bins[rows], costs, 4 * size).reshape(4, size),
                ]
            )
            gain, payers, reported, usual, good, pending = sums @ self._holds[name]
            cost = np.maximum(usual, good + likely_good(pending, usual * terms.pending_share, reported))
            gain *= 1 - _PRICE_OF_A_COMPARISON * (length + each.lengths)
            gain[payers < FEWEST_PAYERS_TO_FIND - 1e-9] = -np.inf
            finished, unfinished = (
                _Rule(float(values.max()), (*parts, (name, int(values.argmax()))))
                for values in (gain - cost, gain - cost * _COST_LEFT_BY_A_CONDITION**still_to_add)
            )
            yield finished, unfinished
