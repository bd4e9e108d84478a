"""The costs that keep declines, alerts or challenges within a budget."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from fraudgate.decisions.costs import Costs
from fraudgate.decisions.whatif import Consequences, Scored, consequences, rounded, with_fraud_cost_scaled
from fraudgate.errors import DataError


@dataclass(frozen=True, kw_only=True)
class Budget:
    decline_rate: float | None = None
    """Declines as a share of all payments."""
    false_positive_rate: float | None = None
    """Good payments declined or given up at a challenge, as a share of good payments."""
    alerts_per_day: float | None = None
    """Declines and reviews. A challenge takes nobody's time, so it is no alert."""
    challenge_rate: float | None = None
    """Challenges as a share of all payments."""

    def allows(self, result: Consequences, days: float | None) -> bool:
        if self.alerts_per_day is not None and not days:
            raise DataError("A budget of alerts per day needs payments with times.")
        good_lost = result.good_declined + result.good_lost_to_challenge
        limits = (
            (result.declines, self.decline_rate, result.payments),
            (good_lost, self.false_positive_rate, result.labelled - result.frauds),
            (result.declines + result.reviews, self.alerts_per_day, days or 0),
            (result.challenges, self.challenge_rate, result.payments),
        )
        return all(limit is None or used <= limit * total for used, limit, total in limits)


def costs_for(scored: Scored, costs: Costs, budget: Budget) -> Costs | None:
    """The costs that stop the most payments within the budget, or None if none keep to it."""
    if scored.without_probability.all():
        raise DataError("These payments have no fraud probability, so no cost changes their decisions. Use rules.")
    of_challenges = Budget(challenge_rate=budget.challenge_rate)

    def keeps_to(limits: Budget) -> Callable[[Costs], bool]:
        return lambda tried: limits.allows(consequences(scored, tried), scored.days)

    def with_fee(tried: Costs) -> Costs:
        """Stricter costs move the challenge's band and need not narrow it. A higher fee always does."""
        fits, fee = keeps_to(of_challenges), tried.challenge
        if budget.challenge_rate is None or fee is None or fits(tried):
            return tried

        def raised(log: float) -> Costs:
            return replace(tried, challenge=max(fee, rounded(fee + costs.false_positive / 10**log)))

        return _last_that_fits(raised, fits) or tried

    def at(log_ratio: float) -> Costs:
        if (costs.review, costs.challenge) != (None, None) and budget.alerts_per_day is None:
            # With a band between approving and declining, C_FN mostly widens the band, and C_FP moves the declines.
            factor = costs.false_negative / 10**log_ratio / costs.false_positive
            fixed, rate = rounded(costs.false_positive * factor), rounded(costs.false_positive_rate * factor)
            return with_fee(replace(costs, false_positive=fixed, false_positive_rate=rate))
        return with_fee(with_fraud_cost_scaled(costs, costs.false_positive * 10**log_ratio / costs.false_negative))

    if budget == of_challenges:
        found = with_fee(costs)
        return found if keeps_to(budget)(found) else None
    return _last_that_fits(at, keeps_to(budget))


def _last_that_fits(at: Callable[[float], Costs], fits: Callable[[Costs], bool]) -> Costs | None:
    """Bisect over fourteen powers of ten. Whatever it returns has been seen to fit."""
    low, high, best = -7.0, 7.0, at(-7.0)
    if not fits(best):
        return None
    while high - low > 1e-4:
        middle = (low + high) / 2
        if fits(tried := at(middle)):
            low, best = middle, tried
        else:
            high = middle
    return best
