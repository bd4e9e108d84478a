"""What a model catches and how well it ranks, with bootstrap intervals and McNemar's test.

Every figure depends on the rows only through a few counts, so a resample of the rows is one multinomial
draw of those counts. That makes 2,000 resamples cost the same for a thousand rows and for a million.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
from scipy.stats import binomtest

from fraudgate.arrays import Flags, Floats, Ints

RESAMPLES = 2000
FALSE_POSITIVE_RATES = (0.0001, 0.001, 0.01)
_MOST_STEPS = 250
_TOP_STEPS = 50


class Estimate(msgspec.Struct, frozen=True):
    """A figure and its 95% percentile interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, value: float, resampled: Floats) -> Self:
        return cls(float(value), *np.quantile(resampled, [0.025, 0.975], method="nearest").tolist())


def _ratio(top: Any, bottom: Any) -> Any:
    """Zero where there is nothing to divide by, as in scikit-learn."""
    return top / np.where(bottom, bottom, np.inf)


def _resampled(counts: Floats | Ints, seed: int) -> Floats:
    total = int(counts.sum())
    return np.random.default_rng(seed).multinomial(total, counts / total, RESAMPLES).astype(np.float64)


def _decision_figures(tp: Any, fp: Any, fn: Any, tn: Any) -> dict[str, Any]:
    return {
        "accuracy": _ratio(tp + tn, tp + fp + fn + tn),
        "precision": _ratio(tp, tp + fp),
        "recall": _ratio(tp, tp + fn),
        "f1": _ratio(2 * tp, 2 * tp + fn + fp),
        "f2": _ratio(5 * tp, 5 * tp + 4 * fn + fp),
        "mcc": _ratio(tp * tn - fp * fn, np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))),
    }


class Confusion(msgspec.Struct, frozen=True):
    """Frauds are the positives.

    >>> round(Confusion(86, 44, 12, 56_820).figures()["mcc"], 4)
    0.7615
    """

    true_positives: int
    false_positives: int
    false_negatives: int
    true_negatives: int

    @classmethod
    def of(cls, labels: Floats, flagged: Flags) -> Self:
        return cls(*np.bincount(2 * (flagged == 0) + (labels == 0), minlength=4).tolist())

    def figures(self) -> dict[str, float]:
        """accuracy, precision, recall, f1, f2 and mcc."""
        return {name: float(value) for name, value in _decision_figures(*self._counts()).items()}

    def estimates(self, seed: int = 0) -> dict[str, Estimate]:
        resampled = _decision_figures(*_resampled(self._counts(), seed).T)
        return {name: Estimate.of(value, resampled[name]) for name, value in self.figures().items()}

    def _counts(self) -> Floats:
        return np.array(msgspec.structs.astuple(self), np.float64)


class Ranking:
    """How scores order the frauds among the legitimate rows. There must be some of each."""

    def __init__(self, labels: Floats, scores: Floats) -> None:
        self._frauds, self._legitimate = np.sort(scores[labels == 1]), np.sort(scores[labels == 0])
        self._steps = np.unique(self._frauds)[::-1]

    def figures(self) -> dict[str, float]:
        """average_precision, roc_auc, and recall_at_<rate> for each of FALSE_POSITIVE_RATES."""
        return {name: float(value) for name, value in _ranking_figures(self._cells(self._steps)).items()}

    def estimates(self, seed: int = 0) -> dict[str, Estimate]:
        """With many frauds, nearby thresholds are merged for resampling, and the small bias of that is corrected."""
        # The highest thresholds are never merged, since recall at a tiny false-positive rate may depend on them.
        cells = self._cells(np.union1d(self._spread(_MOST_STEPS), self._steps[:_TOP_STEPS])[::-1])
        coarse, resampled = _ranking_figures(cells), _ranking_figures(_resampled(cells, seed))
        return {
            name: Estimate.of(value, np.clip(resampled[name] + value - coarse[name], 0, 1))
            for name, value in self.figures().items()
        }

    def curve(self, most_points: int) -> dict[str, Floats]:
        """Recall, precision and the false-positive rate as the threshold comes down from fraud to fraud."""
        steps = self._spread(most_points)
        caught, wrong = (len(scores) - np.searchsorted(scores, steps) for scores in (self._frauds, self._legitimate))
        return {
            "recall": caught / len(self._frauds),
            "precision": caught / (caught + wrong),
            "false_positive_rate": wrong / len(self._legitimate),
        }

    def _spread(self, most: int) -> Floats:
        if len(self._steps) <= most:
            return self._steps
        return np.unique(np.quantile(self._frauds, np.linspace(0, 1, most), method="lower"))[::-1]

    def _cells(self, steps: Floats) -> Floats:
        """For each falling threshold, count legitimate rows above it, those tied, and frauds. The rest come last."""
        above, reached = (
            len(self._legitimate) - np.searchsorted(self._legitimate, steps, side) for side in ("right", "left")
        )
        frauds = np.diff(len(self._frauds) - np.searchsorted(self._frauds, steps), prepend=0)
        cells = np.c_[above - np.r_[0, reached[:-1]], reached - above, frauds]
        return np.asarray(np.r_[cells.ravel(), len(self._legitimate) - reached[-1]], np.float64)


def _ranking_figures(cells: Floats) -> dict[str, Any]:
    above, tied, frauds = (cells[..., start:-1:3] for start in range(3))
    caught, wrong = frauds.cumsum(axis=-1), (above + tied).cumsum(axis=-1)
    legitimate = wrong[..., -1:] + cells[..., -1:]
    per_fraud = {
        "average_precision": _ratio(caught, caught + wrong),
        "roc_auc": 1 - _ratio(wrong - tied / 2, legitimate),
        **{f"recall_at_{rate:g}": wrong <= rate * legitimate for rate in FALSE_POSITIVE_RATES},
    }
    return {name: _ratio((frauds * each).sum(axis=-1), caught[..., -1]) for name, each in per_fraud.items()}


def total(values: Floats, seed: int = 0) -> Estimate:
    """The sum of a value for each row, such as a saving."""
    return Estimate.of(values.sum(), _resampled_sums(values, np.zeros(len(values)), seed)[0])


def ratio_of_totals(values: Floats, bases: Floats, seed: int = 0) -> Estimate:
    return Estimate.of(_ratio(values.sum(), bases.sum()), _ratio(*_resampled_sums(values, bases, seed)))


def _resampled_sums(first: Floats, second: Floats, seed: int) -> list[Floats]:
    """Bootstrap both sums. Rows whose values agree to about 10% are drawn as one group, at their mean."""
    rows = ((first != 0) | (second != 0)).nonzero()[0]
    pairs = np.c_[first[rows], second[rows]]
    keys = np.sign(pairs) * np.round(8 * np.log2(np.abs(pairs), where=pairs != 0, out=np.zeros_like(pairs)) + 1e4)
    _, cells, counts = np.unique(keys @ [1e6, 1], return_inverse=True, return_counts=True)
    drawn = _resampled(np.r_[counts, len(first) - len(rows)], seed)[:, :-1]
    return [drawn @ (np.bincount(cells, column) / counts) for column in pairs.T]


class McNemar(NamedTuple):
    """The rows on which only one of two models is right, and the exact two-sided test that they split evenly."""

    only_first: int
    only_second: int

    @classmethod
    def of(cls, labels: Floats, first: Flags, second: Flags) -> Self:
        first_right, second_right = first == (labels == 1), second == (labels == 1)
        return cls(int((first_right & ~second_right).sum()), int((second_right & ~first_right).sum()))

    @property
    def p_value(self) -> float:
        return float(binomtest(self.only_first, sum(self)).pvalue) if sum(self) else 1.0


def holm(p_values: Sequence[float]) -> list[float]:
    """P-values adjusted for how many were looked at, since one of ten tests will often pass by chance."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return [min(float(value), 1.0) for value in adjusted]


def card_precision(labels: Floats, scores: Mapping[str, Floats], cards: Ints, days: Ints, k: int) -> dict[str, float]:
    """Each day's share of compromised cards among the `k` with the highest score, averaged over the days.

    A card that was caught is blocked, so it is left out of later days. The measure is that of Le Borgne,
    Siblini, Lebichot and Bontempi's handbook (2022).
    """
    keys = days * (cards.max() + 1) + cards
    order = np.argsort(keys)
    starts = np.diff(keys[order], prepend=keys.min() - 1).nonzero()[0]
    card, compromised = cards[order[starts]], np.maximum.reduceat(labels[order], starts) == 1
    by_day = np.split(np.arange(len(starts)), np.diff(days[order[starts]]).nonzero()[0] + 1)
    found = {}
    for name, each in scores.items():
        highest, blocked, caught = np.maximum.reduceat(each[order], starts), np.zeros(cards.max() + 1, np.bool_), 0
        for day in by_day:
            active = day[~blocked[card[day]]]
            checked = active[np.argsort(-highest[active], kind="stable")[:k]]
            blocked[card[checked]] = compromised[checked]
            caught += int(compromised[checked].sum())
        found[name] = caught / k / len(by_day)
    return found
