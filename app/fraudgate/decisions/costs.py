"""The costs in force, and the cost rule: which action is cheapest at a given fraud probability."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fraudgate.arrays import Floats, Ints
from fraudgate.decisions.actions import ACTIONS, Prices
from fraudgate.errors import SettingsError

VARIABLES = {
    "false_negative": "C_FN",
    "false_positive": "C_FP",
    "false_negative_rate": "C_FN_RATE",
    "false_positive_rate": "C_FP_RATE",
    "review": "C_REVIEW",
}
LARGEST_COST = 1e18
_FEW = 256


@dataclass(frozen=True, kw_only=True)
class Costs:
    """What each mistake costs, in the unit of the amounts.

    Approving costs `p * C_FN`, declining `(1 - p) * C_FP` and a review `C_REVIEW`. The cheapest wins,
    and a tie goes to the milder.

    >>> costs = Costs(false_negative=100, false_positive=10, review=2)
    >>> [float(each[0]) for each in costs.thresholds(np.zeros(1))]  # Decline above, and review above.
    [0.8, 0.02]
    """

    false_negative: float = 10.0
    false_positive: float = 1.0
    false_negative_rate: float = 0.0
    false_positive_rate: float = 0.0
    review: float | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is None and field.name == "review":
                continue
            may_be_zero = field.name.endswith("_rate")
            if not (0 < value <= LARGEST_COST or (may_be_zero and value == 0)):
                kind = "zero or a positive number" if may_be_zero else "a positive number"
                raise SettingsError(f"{VARIABLES[field.name]} ({field.name}) must be {kind}, at most {LARGEST_COST:g}.")
            object.__setattr__(self, field.name, float(value))

    @cached_property
    def depend_on_amount(self) -> bool:
        return bool(self.false_negative_rate or self.false_positive_rate)

    @property
    def review_can_win(self) -> bool:
        """Whether any amount has a review band. Bands only widen as the amount grows."""
        _, review_thresholds = self.thresholds(np.array([float(np.finfo(np.float32).max)]))
        return not np.isnan(review_thresholds[0])

    def as_variables(self) -> dict[str, float | None]:
        return {variable: getattr(self, name) for name, variable in VARIABLES.items()}

    def of_mistakes(self, amounts: Floats) -> tuple[Floats, Floats]:
        """The cost of missing each payment as a fraud, and of declining it wrongly. A missing amount adds 0."""
        sizes = np.fmax(np.abs(amounts), 0.0)
        return (
            self.false_negative + self.false_negative_rate * sizes,
            self.false_positive + self.false_positive_rate * sizes,
        )

    def thresholds(self, amounts: Floats) -> tuple[Floats, Floats]:
        """The probabilities above which each payment is declined, and reviewed (NaN for never)."""
        if not self.depend_on_amount and len(amounts) <= _FEW:
            return self._flat_thresholds[0][: len(amounts)], self._flat_thresholds[1][: len(amounts)]
        return self._thresholds(amounts)

    @cached_property
    def _flat_thresholds(self) -> tuple[Floats, Floats]:
        """Cached, because for a small batch computing the thresholds would take as long as running the model."""
        found = self._thresholds(np.zeros(_FEW))
        for column in found:
            column.flags.writeable = False
        return found

    def _thresholds(self, amounts: Floats) -> tuple[Floats, Floats]:
        missed, refused = self.of_mistakes(amounts)
        plain = refused / (refused + missed)
        if self.review is None:
            return plain, plain * np.nan
        lower, upper = self.review / missed, 1 - self.review / refused
        banded = lower < upper
        return np.where(banded, upper, plain), np.where(banded, lower, np.nan)

    def _table(self, amounts: Floats) -> "_Table":
        prices = Prices(*self.of_mistakes(amounts), self.review)
        priced = {action.code: costs for action in ACTIONS if (costs := action.costs(prices))}
        cells = np.empty((2, len(priced), len(amounts)))
        for row, (if_legitimate, if_fraud) in enumerate(priced.values()):
            cells[0, row], cells[1, row] = if_legitimate, if_fraud - if_legitimate
        return _Table(np.array(list(priced)), cells[0], cells[1])

    @cached_property
    def _flat_table(self) -> "_Table":
        return self._table(np.zeros(1))

    def _expected(self, probabilities: Floats, amounts: Floats) -> tuple[Ints, Floats]:
        """The codes of the actions that are turned on, and a row of expected costs for each."""
        table = self._table(amounts) if self.depend_on_amount else self._flat_table
        return table.codes, table.if_legitimate + table.more_if_fraud * probabilities

    def cheapest(self, probabilities: Floats, amounts: Floats) -> Ints:
        """The cost rule. Only `Policy.decide` calls it."""
        codes, expected = self._expected(probabilities, amounts)
        cheapest: Ints = codes[expected.argmin(axis=0)]  # Of equal costs, the first is the mildest.
        return cheapest

    def incurred(self, actions: Ints, frauds: Floats, amounts: Floats) -> Floats:
        """What each decision cost. `frauds` is 0 or 1, or a probability where the label is estimated."""
        codes, expected = self._expected(frauds, amounts)
        return np.asarray(expected.sum(axis=0, where=codes[:, None] == actions))


class _Table(NamedTuple):
    """A row for each action that is turned on, and a column for each payment."""

    codes: Ints
    if_legitimate: Floats
    more_if_fraud: Floats
