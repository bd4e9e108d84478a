"""What other costs would have done to payments that are already scored, and which costs meet a budget."""

from dataclasses import dataclass, replace
from typing import Self

import msgspec
import numpy as np

from fraudgate.arrays import Flags, Floats, Ints
from fraudgate.decisions.actions import APPROVE, DECLINE, REVIEW
from fraudgate.decisions.costs import Costs
from fraudgate.decisions.policy import Policy
from fraudgate.decisions.ruling import Ruling
from fraudgate.errors import DataError
from fraudgate.inputs.payments import Payments
from fraudgate.times import DAY

_NO_RULES = Policy(Costs())


@dataclass(frozen=True)
class Scored:
    probabilities: Floats
    payments: Payments
    labels: Floats
    """1 or 0; the probability where `estimated`; NaN where it is pending or `unknown`."""
    estimated: Flags
    days: float | None = None
    """The period that the payments span, if they have times."""
    unknown: Flags | None = None
    """Payments that fell through, or that a rule stopped, and so await no label."""
    policy: Policy = _NO_RULES
    ruling: Ruling | None = None
    """What the policy's rules and segments made of the payments. That holds at any costs."""

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def has_amounts(self) -> bool:
        return bool(np.nan_to_num(self.payments.amounts).any())

    @property
    def pending(self) -> Flags:
        unlabelled: Flags = np.isnan(self.labels)
        return unlabelled if self.unknown is None else unlabelled & ~self.unknown

    def with_pending_estimated(self) -> Self:
        """Estimate the labels that are still pending. If they were left out, declining more would look free."""
        pending = self.pending & ~np.isnan(self.probabilities)
        labels = np.where(pending, self.probabilities, self.labels)
        return replace(self, labels=labels, estimated=self.estimated | pending)

    def take(self, rows: Flags) -> Self:
        chosen = rows.nonzero()[0]
        return type(self)(
            self.probabilities[chosen],
            self.payments.take(chosen),
            self.labels[chosen],
            self.estimated[chosen],
            unknown=None if self.unknown is None else self.unknown[chosen],
            policy=self.policy,
            ruling=self.ruling and self.ruling.take(chosen, len(self)),
        )

    def actions_at(self, costs: Costs) -> Ints:
        return self.policy.at(costs).settle(self.ruling, self.probabilities, self.payments.amounts).actions


def days_spanned(times: Floats) -> float | None:
    """Estimated from the middle 98% of the times, so that one wrong time does not stretch the period."""
    if len(times) < 2:
        return None
    first, last = np.quantile(times, [0.01, 0.99])
    return float(last - first) / 0.98 / DAY or None


class Consequences(msgspec.Struct, frozen=True):
    """Declines and reviews are counted over all payments, and the rest over those whose outcome is known."""

    payments: int
    declines: int
    reviews: int
    labelled: int
    frauds: float
    frauds_caught: float
    """Declined or reviewed."""
    good_declined: float
    cost: float
    estimated_frauds_caught: float
    estimated_cost: float
    """The parts of `frauds_caught` and `cost` that rest on estimated labels."""


def consequences(scored: Scored, costs: Costs, *, priced_at: Costs | None = None) -> Consequences:
    """Decide by `costs`. Mistakes are priced at `priced_at`, so that two sets of costs can be compared."""
    decisions = scored.actions_at(costs)
    prices = priced_at or costs
    if prices.review is None:
        prices = replace(prices, review=costs.review)
    known = ~np.isnan(scored.labels)
    labels = np.where(known, scored.labels, 0.0)
    caught = labels * (decisions != APPROVE)
    incurred = (
        scored.policy.at(prices).tariff(scored.ruling, scored.payments.amounts).incurred(decisions, labels) * known
    )
    return Consequences(
        payments=len(scored),
        declines=int(np.count_nonzero(decisions == DECLINE)),
        reviews=int(np.count_nonzero(decisions == REVIEW)),
        labelled=int(known.sum()),
        frauds=float(labels.sum()),
        frauds_caught=float(caught.sum()),
        good_declined=float((1 - labels)[known & (decisions == DECLINE)].sum()),
        cost=float(incurred.sum()),
        estimated_frauds_caught=float(caught[scored.estimated].sum()),
        estimated_cost=float(incurred[scored.estimated].sum()),
    )


@dataclass(frozen=True, kw_only=True)
class Budget:
    decline_rate: float | None = None
    """Declines as a share of all payments."""
    false_positive_rate: float | None = None
    """Good payments declined, as a share of good payments."""
    alerts_per_day: float | None = None
    """Declines and reviews."""

    def allows(self, result: Consequences, days: float | None) -> bool:
        if self.alerts_per_day is not None and not days:
            raise DataError("A budget of alerts per day needs payments with times.")
        limits = (
            (result.declines, self.decline_rate, result.payments),
            (result.good_declined, self.false_positive_rate, result.labelled - result.frauds),
            (result.declines + result.reviews, self.alerts_per_day, days or 0),
        )
        return all(limit is None or used <= limit * total for used, limit, total in limits)


def _scaled(factor: float, *costs: float) -> list[float]:
    """Multiply the costs and round them to three significant figures, so that they are easy to type."""
    return [float(f"{cost * factor:.3g}") for cost in costs]


def with_fraud_cost_scaled(costs: Costs, factor: float) -> Costs:
    """Multiply both C_FN and C_FN_RATE by `factor`."""
    fixed, rate = _scaled(factor, costs.false_negative, costs.false_negative_rate)
    return replace(costs, false_negative=fixed, false_negative_rate=rate)


def costs_for(scored: Scored, costs: Costs, budget: Budget) -> Costs | None:
    """The costs that stop the most payments within the budget, or None if none keep to it."""

    def at(log_ratio: float) -> Costs:
        if costs.review is not None and budget.alerts_per_day is None:
            # With a review band, C_FN moves only the reviews, and it is C_FP that moves the declines.
            factor = costs.false_negative / 10**log_ratio / costs.false_positive
            fixed, rate = _scaled(factor, costs.false_positive, costs.false_positive_rate)
            return replace(costs, false_positive=fixed, false_positive_rate=rate)
        return with_fraud_cost_scaled(costs, costs.false_positive * 10**log_ratio / costs.false_negative)

    low, high = -7.0, 7.0
    if not budget.allows(consequences(scored, at(low)), scored.days):
        return None
    while high - low > 1e-4:
        middle = (low + high) / 2
        low, high = (middle, high) if budget.allows(consequences(scored, at(middle)), scored.days) else (low, middle)
    return at(low)


def env_lines(costs: Costs) -> str:
    """The costs as lines for `.env`, where an empty value unsets a cost."""
    return "\n".join(
        f"{name}={'' if value is None else f'{value:.10g}'}" for name, value in costs.as_variables().items()
    )
