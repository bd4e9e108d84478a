"""Operating points: costs chosen on one half of the rows, and measured on the other."""

from dataclasses import dataclass, replace

import msgspec
import numpy as np

from fraudgate.arrays import Flags
from fraudgate.decisions.actions import APPROVE
from fraudgate.decisions.budgets import Budget, costs_for
from fraudgate.decisions.costs import Costs
from fraudgate.decisions.whatif import (
    Consequences,
    Scored,
    can_challenge,
    consequences,
    days_spanned,
    with_fraud_cost_scaled,
)
from fraudgate.errors import SettingsError
from fraudgate_training.evaluation.sample import Sample

FEWEST_FRAUDS = 3
IN_FORCE = "Costs in force"
_FACTORS = sorted(np.geomspace(1 / 32, 32, 41).tolist(), key=lambda factor: abs(np.log(factor)))
"""The factors nearest to 1 come first, so that the costs in force win a tie."""


@dataclass(frozen=True, kw_only=True)
class Limits:
    false_positive_rate: float = 0.001
    alerts_per_day: int = 100
    days: float | None = None
    """The period that the payments span, if they have no times to tell it."""


class OperatingPoint(msgspec.Struct, frozen=True):
    goal: str
    costs: dict[str, float | None]
    threshold: float
    """The probability above which a payment of the median amount, in no segment, is declined."""
    chosen_on: Consequences
    measured_on: Consequences
    """Both are priced at the costs in force."""
    alerts_per_day: float | None


class OperatingPoints(msgspec.Struct, frozen=True):
    method: str
    points: list[OperatingPoint] = []
    notes: list[str] = []


def typical_threshold(sample: Sample, costs: Costs) -> float:
    amounts = np.nan_to_num(sample.dataset.payments.amounts)
    return float(costs.thresholds(np.array([np.median(amounts) if costs.depend_on_amount else 0.0]))[0][0])


def operating_points(sample: Sample, everything: Scored, limits: Limits) -> OperatingPoints:
    dataset, rows, costs = sample.dataset, ~everything.without_probability, everything.policy.costs
    if (times := dataset.payments.times) is None:
        first = dataset.groups % 2 == 0
        method = "Chosen on a random half of the rows and measured on the other half, with duplicates kept together."
    else:
        first = times <= np.median(times[rows])
        method = "Chosen on the earlier half of the rows and measured on the later half."

    def scored(half: Flags) -> Scored:
        days = limits.days and limits.days * float(half.mean()) if times is None else days_spanned(times[half])
        return replace(everything.take(half), days=days)

    validation, test = scored(rows & first), scored(rows & ~first)
    if min(min(half.labels.sum(), (1 - half.labels).sum()) for half in (validation, test)) < FEWEST_FRAUDS:
        return OperatingPoints("There are too few frauds to choose costs on some rows and measure them on others.")
    try:
        chosen, notes = _chosen(validation, costs, limits)
    except SettingsError:
        chosen, notes = {IN_FORCE: costs}, ["The costs are too near the largest allowed to search around them."]
    points = []
    for goal, each in chosen.items():
        before, after = (consequences(half, each, priced_at=costs) for half in (validation, test))
        alerts = (after.declines + after.reviews) / test.days if test.days else None
        points.append(OperatingPoint(goal, each.as_variables(), typical_threshold(sample, each), before, after, alerts))
    return OperatingPoints(method, points, notes)


def _chosen(validation: Scored, costs: Costs, limits: Limits) -> tuple[dict[str, Costs], list[str]]:
    # With a review band, C_FN moves reviews and not declines, so any limit on declines would review everything.
    goal = f"At most {100 * limits.false_positive_rate:g}% of good payments declined"
    goal += " or lost at a challenge" * can_challenge(validation.policy)
    goal += ", with no reviews" * (costs.review is not None)
    budgets = {goal: (replace(costs, review=None), Budget(false_positive_rate=limits.false_positive_rate))}
    notes = []
    if validation.days:
        goal = f"At most {limits.alerts_per_day:,} alerts a day"
        budgets[goal] = (costs, Budget(alerts_per_day=limits.alerts_per_day))
    else:
        notes.append("A limit on alerts per day needs payments with times, or `fraudgate evaluate --days`.")
    chosen = {IN_FORCE: costs, "Least cost": _least_cost(validation, costs)}
    for goal, (start, budget) in budgets.items():
        if (budget.alerts_per_day or 0) * (validation.days or 0) >= len(validation):
            notes.append(f"{goal} is no limit, as there are fewer payments than that.")
        elif found := costs_for(validation, start, budget):
            chosen[goal] = found
        else:
            notes.append(f"{goal}: no costs keep to that.")
    return chosen, notes


def _least_cost(scored: Scored, costs: Costs) -> Costs:
    """The C_FN whose decisions cost least at the true costs. With perfect calibration it is the true one."""
    options = [costs, *(with_fraud_cost_scaled(costs, factor) for factor in _FACTORS[1:])]
    strictest = max(options, key=lambda option: option.false_negative)
    # Good payments that every option approves cost nothing, and are nearly all of the work.
    at_stake = scored.take((scored.labels == 1) | (scored.actions_at(strictest) != APPROVE))
    return min(options, key=lambda option: consequences(at_stake, option, priced_at=costs).cost)
