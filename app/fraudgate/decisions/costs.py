"""The cost rule: which of approve, review and decline is cheapest at a given fraud probability."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from fraudgate.arrays import Floats, Ints
from fraudgate.errors import SettingsError

Decision = Literal["approve", "review", "decline"]
DECISIONS: tuple[Decision, ...] = ("approve", "review", "decline")
APPROVE, REVIEW, DECLINE = range(3)

VARIABLES = {
    "false_negative": "C_FN",
    "false_positive": "C_FP",
    "false_negative_rate": "C_FN_RATE",
    "false_positive_rate": "C_FP_RATE",
    "review": "C_REVIEW",
}
LARGEST_COST = 1e18
_FEW = 256


class Rulings(NamedTuple):
    decisions: Ints
    """Indexes into DECISIONS."""
    thresholds: Floats
    review_thresholds: Floats
    """NaN where the payment has no review band."""


@dataclass(frozen=True, kw_only=True)
class Costs:
    """What each mistake costs, in the unit of the amounts.

    Approving costs `p * C_FN`, declining `(1 - p) * C_FP` and a review `C_REVIEW`. The cheapest wins,
    and a tie goes to the milder.

    >>> costs = Costs(false_negative=100, false_positive=10, review=2)
    >>> rulings = costs.decide(np.array([0.01, 0.5, 0.9]), np.zeros(3))
    >>> [DECISIONS[decision] for decision in rulings.decisions]
    ['approve', 'review', 'decline']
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

    @property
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
        """For a few rows, working them out again would take as long as the model."""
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

    def decide(self, probabilities: Floats, amounts: Floats) -> Rulings:
        thresholds, review_thresholds = self.thresholds(amounts)
        decisions = (probabilities > thresholds).astype(np.int64)
        decisions += decisions if self.review is None else probabilities > np.fmin(review_thresholds, thresholds)
        return Rulings(decisions, thresholds, review_thresholds)

    def incurred(self, decisions: Ints, frauds: Floats, amounts: Floats) -> Floats:
        """What each decision cost. `frauds` is 0 or 1, or a probability where the label is estimated."""
        missed, refused = self.of_mistakes(amounts)
        choices = [frauds * missed, np.full(len(amounts), self.review or 0.0), (1 - frauds) * refused]
        return np.asarray(np.choose(decisions, choices), dtype=np.float64)
