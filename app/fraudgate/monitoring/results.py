"""What recent decisions turned out to cost, against what their probabilities promised."""

import numpy as np
import polars as pl

from fraudgate.arrays import Floats
from fraudgate.decisions.costs import Costs
from fraudgate.ledger import Ledger
from fraudgate.ledger.outcomes import PENDING
from fraudgate.monitoring.figures import Outcomes
from fraudgate.times import DAY

PERIOD = 7 * DAY
MOST_PAYMENTS = 50_000


def settled_decisions(ledger: Ledger, newest: int, *, maturity: float, now: float) -> pl.DataFrame | None:
    """The latest fully labelled week of decisions, up to MOST_PAYMENTS. Columns are as in `OutcomeReader.read`."""
    through = ledger.payments.last_before(now - maturity, newest)
    # A caller that reports every outcome, good or bad, need not wait for approvals to mature.
    while through < newest and (ahead := _halfway_if_settled(ledger, through, newest)) > through:
        through = ahead
    week_ago = ledger.payments.last_before(ledger.payments.time_at(through) - PERIOD, through)
    after = max(week_ago, through - MOST_PAYMENTS)
    chunks = list(ledger.outcomes.read(after=after, through=through, now=now))
    return pl.concat(chunks).drop_nulls(["decision", "label"]) if chunks else None


def _halfway_if_settled(ledger: Ledger, after: int, newest: int) -> int:
    """Halfway to `newest` if the payments just before that point are settled, and otherwise `after`."""
    probe = (after + newest + 1) // 2
    chunks = ledger.outcomes.read(after=max(after, probe - 200), through=probe, now=float("-inf"))
    return after if any(PENDING in chunk["label_source"] for chunk in chunks) else probe


def cost_of(decisions: pl.DataFrame, costs: Costs, *, decision: str = "decision", truth: str = "label") -> float:
    return float(costs.incurred(decisions[decision].to_numpy(), decisions[truth].to_numpy(), _amounts(decisions)).sum())


def _amounts(decisions: pl.DataFrame) -> Floats:
    return decisions["amount"].to_numpy().astype(np.float64)


def summarise(decisions: pl.DataFrame, costs: Costs) -> Outcomes | None:
    if decisions.is_empty():
        return None
    missed, _ = costs.of_mistakes(_amounts(decisions))
    return Outcomes(
        payments=decisions.height,
        frauds=float(decisions["label"].sum()),
        expected_frauds=float(decisions["probability"].sum()),
        cost=cost_of(decisions, costs),
        expected_cost=cost_of(decisions, costs, truth="probability"),
        cost_of_a_miss=float(np.average(missed, weights=decisions["probability"].to_numpy() + 1e-12)),
    )
