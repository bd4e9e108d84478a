"""What other costs would have done to payments that are already scored, under the policy in force."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, Self

import msgspec
import numpy as np

from fraudgate.arrays import Flags, Floats, Ints
from fraudgate.decisions.actions import APPROVE, CHALLENGE, DECLINE, REVIEW
from fraudgate.decisions.costs import VARIABLES, Costs
from fraudgate.decisions.policy import Decisions, Policy
from fraudgate.decisions.ruling import Ruling
from fraudgate.inputs.payments import Payments
from fraudgate.times import DAY

NO_SEGMENT = "(no segment)"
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

    @property
    def without_probability(self) -> Flags:
        """A bundle that was trained without labels gives none. Only rules can stop these, whatever the costs."""
        return np.isnan(self.probabilities)

    def with_pending_estimated(self) -> Self:
        """Estimate the labels that are still pending. If they were left out, declining more would look free."""
        pending = self.pending & ~self.without_probability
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
            ruling=self.ruling and self.ruling.take(chosen),
        )

    def decisions_at(self, costs: Costs) -> Decisions:
        return self.policy.at(costs).settle(self.ruling, self.probabilities, self.payments.amounts)

    def actions_at(self, costs: Costs) -> Ints:
        return self.decisions_at(costs).actions


def days_spanned(times: Floats) -> float | None:
    """Estimated from the middle 98% of the times, so that one wrong time does not stretch the period."""
    if len(times) < 2:
        return None
    first, last = np.quantile(times, [0.01, 0.99])
    return float(last - first) / 0.98 / DAY or None


class Consequences(msgspec.Struct, frozen=True, omit_defaults=True):
    """Decisions are counted over all payments, and the rest over those whose outcome is known."""

    payments: int
    declines: int
    reviews: int
    labelled: int
    frauds: float
    frauds_caught: float
    """Declined or reviewed, and `frauds_caught_by_challenge`."""
    good_declined: float
    cost: float
    estimated_frauds_caught: float
    estimated_cost: float
    """The parts of `frauds_caught` and `cost` that rest on estimated labels."""
    challenges: int = 0
    frauds_caught_by_challenge: float = 0.0
    good_lost_to_challenge: float = 0.0
    """These two are not measured. They are the challenged frauds and good payments, times the challenge's rates."""
    unpriced_challenges: int = 0
    """Those that a rule makes where C_CHALLENGE is unset. They count as free, and as stopping any fraud."""
    unknown_challenges: int = 0
    """Those of payments that will get no label, as when the payer failed a real challenge."""


def consequences(scored: Scored, costs: Costs, *, priced_at: Costs | None = None) -> Consequences:
    """Decide by `costs`. Mistakes are priced at `priced_at`, so that two sets of costs can be compared."""
    return _totals(_each_payment(scored, costs, priced_at or costs), lambda column: column)


def by_segment(scored: Scored, costs: Costs, *, priced_at: Costs | None = None) -> dict[str, Consequences]:
    """`consequences` for each of the policy's segments and then for the rest, or nothing if it has no segments."""
    if not scored.policy.segments:
        return {}
    within = scored.ruling.segments if scored.ruling else None
    within = np.zeros(len(scored), np.int64) if within is None else within
    columns = _each_payment(scored, costs, priced_at or costs)
    numbers = {name: at for at, name in enumerate(scored.policy.segments, start=1)} | {NO_SEGMENT: 0}
    rows = {name: (within == at).nonzero()[0] for name, at in numbers.items()}
    return {name: _totals(columns, itemgetter(each)) for name, each in rows.items()}


def _totals(columns: Mapping[str, Flags | Floats], part: Callable[[Any], Any]) -> Consequences:
    return Consequences(**{name: part(column).sum().item() for name, column in columns.items()})


def _each_payment(scored: Scored, costs: Costs, prices: Costs) -> dict[str, Flags | Floats]:
    """What each payment adds to each field of `Consequences`."""
    decisions, known = scored.decisions_at(costs), ~np.isnan(scored.labels)
    tariff = scored.policy.at(completed(prices, costs)).tariff(scored.ruling, scored.payments.amounts)
    actions, frauds = decisions.actions, np.where(known, scored.labels, 0.0)
    declined, challenged, good = actions == DECLINE, actions == CHALLENGE, known - frauds
    caught, incurred = frauds * ((actions != APPROVE) & ~challenged), tariff.incurred(actions, frauds) * known
    columns: dict[str, Flags | Floats] = {}
    if challenged.any():
        own, other = decisions.tariff.prices, tariff.prices
        offered = [~np.isnan(own.challenge), ~np.isnan(other.challenge)]
        stopped = frauds * challenged * np.select(offered, [own.stop_rate, other.stop_rate], 1.0)
        caught = caught + stopped
        columns = {
            "challenges": challenged,
            "frauds_caught_by_challenge": stopped,
            "good_lost_to_challenge": good * challenged * np.select(offered, [own.abandon_rate, other.abandon_rate]),
            "unpriced_challenges": challenged & ~offered[1],
            "unknown_challenges": challenged & ~known & ~scored.pending,
        }
    return columns | {
        "payments": np.ones(len(scored), np.bool_),
        "declines": declined,
        "reviews": actions == REVIEW,
        "labelled": known,
        "frauds": frauds,
        "frauds_caught": caught,
        "good_declined": good * declined,
        "cost": incurred,
        "estimated_frauds_caught": caught * scored.estimated,
        "estimated_cost": incurred * scored.estimated,
    }


def completed(prices: Costs, other: Costs) -> Costs:
    """An action that `prices` turn off keeps its price in `other`, or the side that takes it would get it free."""
    if prices.review is None and other.review is not None:
        prices = replace(prices, review=other.review)
    if prices.challenge is None and other.challenge is not None:
        prices = prices.having({name: value for name, value in other.as_variables().items() if "CHALLENGE" in name})
    return prices


def proposed_costs(now: Costs, variables: Mapping[str, float | None], *, challenge: bool = True) -> Costs:
    """A fee of 0 is a free challenge, so turning it off is said apart. Its rates stay, as a segment may need them."""
    return (now if challenge else replace(now, challenge=None)).having(
        variables if challenge else {**variables, "C_CHALLENGE": None}
    )


def with_fraud_cost_scaled(costs: Costs, factor: float) -> Costs:
    """Multiply both C_FN and C_FN_RATE by `factor`."""
    fixed, rate = rounded(costs.false_negative * factor), rounded(costs.false_negative_rate * factor)
    return replace(costs, false_negative=fixed, false_negative_rate=rate)


def rounded(cost: float) -> float:
    """To three significant figures, so that it is easy to type."""
    return float(f"{cost:.3g}")


def variables_of(costs: Costs, *beside: Costs) -> dict[str, float | None]:
    """The challenge's variables are left out unless these costs, or those beside them, set one."""
    every = [{name: getattr(each, field) for field, name in VARIABLES.items()} for each in (costs, *beside)]
    is_set = any(value is not None for each in every for name, value in each.items() if "CHALLENGE" in name)
    return every[0] if is_set else costs.as_variables()


def env_lines(costs: Costs, now: Costs) -> str:
    """The lines for `.env` that put `costs` in place of `now`. An empty value unsets a cost."""
    return "\n".join(
        f"{name}={'' if value is None else f'{value:.10g}'}" for name, value in variables_of(costs, now).items()
    )


def can_challenge(policy: Policy) -> bool:
    """Whether the base costs, a segment's or a live rule can decide so."""
    steps = policy.rulebook.steps if policy.rulebook else ()
    return any(costs.challenge is not None for costs in (policy.costs, *policy.segments.values())) or any(
        step.action == CHALLENGE and step.mode == "live" for step in steps
    )


def described(policy: Policy) -> str | None:
    """What decides beside the base costs, such as "policy 1a2b3c4d (2 live rules, 1 segment) and 3 guards"."""
    if (rulebook := policy.rulebook) is None:
        return None
    live = [step.kind for step in rulebook.steps if step.mode == "live"]

    def counted(count: int, thing: str) -> str:
        return f"{count} {thing}{'s' * (count != 1)}"

    contents = f"{counted(live.count('rule'), 'live rule')}, {counted(len(policy.segments), 'segment')}"
    parts = [
        policy.version and f"policy {policy.version} ({contents})",
        "guard" in live and counted(live.count("guard"), "guard"),
        rulebook.listed_fields and "today's block and allow lists",
    ]
    return " and ".join(part for part in parts if isinstance(part, str)) or None
