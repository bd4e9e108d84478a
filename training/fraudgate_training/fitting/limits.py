"""How far beyond the legitimate payments a guard's limit lies."""

import math

import numpy as np

from fraudgate.arrays import Floats, Ints
from fraudgate.times import DAY

VELOCITY_MARGIN = 2.0
AMOUNT_MARGIN = 3.0
FEWEST_AMOUNTS = 20
_MOST_OUTLIERS = 3
_ROWS_FOR_PLAIN_MARGIN = 100_000


def velocity_limit(values: Floats, payers: Ints, times: Floats, floor: float) -> float:
    """A margin above the busiest legitimate payer, and at least `floor`.

    An attack that nobody reported looks legitimate. It is told by being far beyond what all but a few payers reached,
    or beyond what anyone reached on all but a few days.

    >>> payers = np.arange(100)
    >>> velocity_limit(np.r_[np.full(98, 6.0), 8, 300], payers, payers * 60.0, floor=10)
    16.0
    """
    if not len(values):
        return floor
    by_payer, by_day = _peaks(values, payers), _peaks(values, (times // DAY).astype(np.int64))
    usual = min(_without_outliers(by_payer), _without_outliers(by_day))
    peak = by_payer[by_payer <= max(floor, VELOCITY_MARGIN * usual)].max(initial=usual)
    return max(floor, float(math.ceil(VELOCITY_MARGIN * peak)))


def amount_limit(amounts: Floats) -> float | None:
    """A margin above the largest legitimate amount. None if there are too few to tell.

    If the share of amounts above x falls as 1 / x², a new one exceeds m times the largest of n about once in n m².
    So a small file gets a wider margin, which holds that to once in 100,000.

    >>> amount_limit(np.r_[np.linspace(1, 500, 200_000), 1e9]), amount_limit(np.linspace(1, 500, 1000))
    (1500.0, 5000.0)
    """
    amounts = amounts[amounts > 0]
    if len(amounts) < FEWEST_AMOUNTS:
        return None
    margin = max(AMOUNT_MARGIN, math.sqrt(_ROWS_FOR_PLAIN_MARGIN / len(amounts)))
    return _rounded_up(margin * amounts[amounts <= margin * _without_outliers(amounts)].max())


def _peaks(values: Floats, groups: Ints) -> Floats:
    found, where = np.unique(groups, return_inverse=True)
    peaks = np.zeros(len(found))
    np.maximum.at(peaks, where, values)
    return peaks


def _without_outliers(values: Floats) -> float:
    """The largest value once the top few are set aside."""
    return float(np.sort(values)[-1 - min(_MOST_OUTLIERS, len(values) // 3)])


def _rounded_up(value: float) -> float:
    """To two figures, which are easier to read and do not give away a real payment's amount."""
    step = 10.0 ** (math.floor(math.log10(value)) - 1)
    return float(f"{math.ceil(round(value / step, 9)) * step:.2g}")
