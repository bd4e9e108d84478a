"""What recent decisions turned out to cost, against what their probabilities promised."""

import numpy as np
import polars as pl

from fraudgate.decisions.actions import CHALLENGE
from fraudgate.decisions.costs import Costs, Tariff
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
    if not chunks:
        return None
    return (
        pl.concat(chunks).with_columns(pl.col("probability", "label").fill_nan(None)).drop_nulls(["decision", "label"])
    )


def _halfway_if_settled(ledger: Ledger, after: int, newest: int) -> int:
    """Halfway to `newest` if the payments just before that point are settled, and otherwise `after`."""
    probe = (after + newest + 1) // 2
    chunks = ledger.outcomes.read(after=max(after, probe - 200), through=probe, now=float("-inf"))
    return after if any(PENDING in chunk["label_source"] for chunk in chunks) else probe


def recorded_tariff(ledger: Ledger, decisions: pl.DataFrame) -> Tariff:
    """Each payment's prices as they were when it was decided, in its segment. There must be at least one."""
    pairs = list(zip(decisions["policy"].to_list(), decisions["segment"].to_list(), strict=True))
    places = {pair: at for at, pair in enumerate(dict.fromkeys(pairs))}
    columns = []
    for name, segment in places:
        configuration = ledger.configurations[name]
        columns.append((configuration.segments.get(segment) or configuration.costs or Costs()).as_column)
    variables = np.hstack(columns).take([places[pair] for pair in pairs], axis=1)
    return Tariff(variables, decisions["amount"].to_numpy().astype(np.float64))


def summarise(ledger: Ledger, settled: pl.DataFrame) -> Outcomes | None:
    """Only the decisions that test the model count.

    A rule acts on what the model does not know. A challenge leaves labels mostly for the payers who passed it, so
    it would make any model seem to expect too many frauds.
    """
    decisions = settled.filter(
        pl.col("rule").is_null(), pl.col("probability").is_not_null(), pl.col("decision") != CHALLENGE
    )
    if decisions.is_empty():
        return None
    actions, labels, probabilities = (decisions[name].to_numpy() for name in ("decision", "label", "probability"))
    tariff = recorded_tariff(ledger, decisions)
    return Outcomes(
        payments=decisions.height,
        frauds=float(labels.sum()),
        expected_frauds=float(probabilities.sum()),
        cost=float(tariff.incurred(actions, labels).sum()),
        expected_cost=float(tariff.incurred(actions, probabilities).sum()),
        cost_of_a_miss=float(np.average(tariff.prices.missed_fraud, weights=probabilities + 1e-12)),
    )
