"""Every decision is made here: in the service, file scoring, console trials, what-if, the shadow and reports."""

from dataclasses import dataclass
from typing import NamedTuple

from fraudgate.arrays import Floats, Ints
from fraudgate.decisions.costs import Costs
from fraudgate.inputs.payments import Payments


class Decisions(NamedTuple):
    actions: Ints
    """Codes from `actions`."""
    thresholds: Floats
    review_thresholds: Floats
    """NaN where the payment has no review band."""


@dataclass(frozen=True)
class Policy:
    costs: Costs

    def decide(self, payments: Payments, probabilities: Floats) -> Decisions:
        amounts = payments.amounts
        return Decisions(self.costs.cheapest(probabilities, amounts), *self.costs.thresholds(amounts))
