"""Dividing the past into older payments, those that rules are found on, and the later ones that check them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fraudgate.arrays import Flags, Floats, Ints
from fraudgate.inputs.schema import Schema
from fraudgate.jobs.suggestions.sample import Sample
from fraudgate.times import DAY, HOUR

FEWEST_PAYERS_TO_FIND = 4
FEWEST_PAYERS_TO_CHECK = 3
UNREPORTED_PER_REPORT = 4
"""How many pending payments each reported fraud may explain as frauds whose reports are still to come."""
_SHARE_TO_FIND = 0.6
_FEWEST_IN_A_RISE = 10
_CLEAR_RISE = 4.0
"""The logarithm of a likelihood ratio."""
_LATEST_SHARE_OF_ROWS = 0.3
_SHORTEST_USUAL = DAY
"""A shorter stretch misses the payments of some hours of the day."""
_YOUNG_LEDGER = 14 * DAY


@dataclass(frozen=True)
class Periods:
    older_until: float
    """Payments before this show what a rule usually costs."""
    start: float
    split: float
    """Rules are found on the payments from `start` to this, and checked on the rest."""
    last_report: float
    """The moment of the latest missed fraud."""
    settled_until: float
    has_times: bool
    has_risen: bool
    """Whether `start` is where missed frauds became more frequent."""
    payer: str | None
    """The entity whose frauds count as one piece of evidence."""
    shows_usual: bool
    """Whether the older payments last long enough, or are settled, to say how many open matches are good."""

    def older(self, moments: Floats) -> Flags:
        return moments < self.older_until

    def finding(self, moments: Floats) -> Flags:
        return (moments >= self.start) & (moments < self.split)

    def later(self, moments: Floats) -> Flags:
        """Without the newest payments, which would add their costs to the check before any of their reports."""
        return (moments >= self.split) & ~self.newest(moments)

    def newest(self, moments: Floats) -> Flags:
        return moments > max(self.last_report, self.settled_until)

    def just_after_split(self, moments: Floats) -> Flags:
        """A fraud there may be part of a burst that the rule was found on."""
        return (moments >= self.split) & (moments < self.split + HOUR * self.has_times)

    def payers(self, entities: Mapping[str, Ints], size: int) -> Ints:
        return entities[self.payer] if self.payer else np.arange(size)


def likely_good(pending: Floats, usual: Floats, reported: Floats) -> Floats:
    """How many of a rule's pending matches to count as good, in payments or in their cost.

    At least the `usual` number are, which is what the older payments lead one to expect. Of the rest, the `reported`
    frauds explain a few each, and those count as neither good nor fraud.

    >>> likely_good(np.array([2.0, 30, 100]), np.array(5.0), np.array(10.0)).tolist()
    [2.0, 5.0, 60.0]
    """
    return np.minimum(pending, np.maximum(usual, pending - UNREPORTED_PER_REPORT * reported))


def periods_of(sample: Sample, schema: Schema, *, days: float, has_times: bool) -> Periods | None:
    """None if too few payers had a fraud missed in the `days` up to the latest."""
    missed = sample.is_missed.nonzero()[0]
    if not len(missed):
        return None
    missed = missed[np.argsort(sample.moments[missed], kind="stable")]
    # One payment with a wrong time must not be taken for the present.
    newest = float(np.quantile(sample.moments, 0.999))
    missed = missed[sample.moments[missed] <= newest + DAY] if has_times else missed
    last = float(sample.moments[missed].max(initial=-np.inf))
    start = last - days * DAY if has_times else last * (1 - _LATEST_SHARE_OF_ROWS)
    missed, payer = missed[sample.moments[missed] >= start], _payer(sample, schema)
    payers = sample.entities[payer][missed] if payer else missed
    if len(np.unique(payers)) < FEWEST_PAYERS_TO_FIND + FEWEST_PAYERS_TO_CHECK:
        return None
    moments = sample.moments[missed]
    hours = (moments // HOUR).astype(np.int64)
    bursts = np.max([group_sizes(payers), *(group_sizes(ids[missed] ^ hours) for ids in sample.entities.values())], 0)
    others = np.sort(sample.moments[~sample.is_missed])
    rise = _rise(moments, 1 / bursts, others[(others >= start) & (others <= last)])
    # A burst says more than one fraud does, and less than as many separate ones would.
    evidence = np.cumsum(bursts[rise:] ** -0.5)
    split = float(moments[rise:][np.searchsorted(evidence, _SHARE_TO_FIND * evidence[-1])])
    settled = newest - schema.label_maturity_seconds if has_times else np.inf
    start = older_until = start if rise is None else float(moments[rise])
    if rise is not None:
        # An attack begins before its first reported fraud, and its unreported ones must not pass for usual.
        older_until -= min(split - start, (start - float(sample.moments.min())) / 4)
    older = sample.moments[sample.moments < older_until]
    shows_usual = bool(len(older) and (older.max() <= settled or _length(older) >= _SHORTEST_USUAL))
    return Periods(older_until, start, split, last, settled, has_times, rise is not None, payer, shows_usual)


def needs_backfill(sample: Sample | None, periods: Periods | None) -> bool:
    """Whether a ledger's decisions, which the sample is of, are both young and too little to go on."""
    return not (periods and periods.shows_usual) and (sample is None or _length(sample.moments) < _YOUNG_LEDGER)


def _length(moments: Floats) -> float:
    """It is taken from the middle 80% of them, so that a few trial payments or wrong times do not stretch it."""
    first, last = np.quantile(moments, [0.1, 0.9])
    return float(last - first) / 0.8


def group_sizes(keys: Ints) -> Ints:
    """For each key, how often it occurs."""
    _, groups, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return counts[groups]


def _payer(sample: Sample, schema: Schema) -> str | None:
    """The entity with the most values, such as the card and not the merchant."""
    return max(schema.payers or schema.entities, key=lambda name: len(np.unique(sample.entities[name])), default=None)


def _rise(moments: Floats, weights: Floats, others: Floats) -> int | None:
    """The first fraud from which their rate per payment is clearly higher, if any. Both rates are taken to be Poisson.

    Without this, the ordinary misses of earlier days could leave all of a new attack on one side of the split.
    """
    after = np.cumsum(weights[::-1])[::-1]
    before = after[0] - after
    share_before = (np.searchsorted(others, moments) + 1) / (len(others) + 2)
    expected_before, expected_after = after[0] * share_before, after[0] * (1 - share_before)
    fit = after * np.log(after / expected_after) + before * np.log(np.maximum(before, 1e-9) / expected_before)
    fit[(after <= expected_after) | (after < _FEWEST_IN_A_RISE)] = 0
    return int(fit.argmax()) if fit.max() > _CLEAR_RISE else None
