"""What other costs would have done to the latest decisions: `fraudgate whatif`, with a curve."""

import threading
import time
from contextlib import suppress
from typing import Annotated

import msgspec
import numpy as np
import pydantic

from fraudgate.decisions.actions import ACTIONS, APPROVE
from fraudgate.decisions.costs import LARGEST_COST, VARIABLES, Costs
from fraudgate.decisions.scorer import Scorer
from fraudgate.decisions.whatif import (
    Consequences,
    Scored,
    by_segment,
    completed,
    consequences,
    described,
    env_lines,
    proposed_costs,
    variables_of,
    with_fraud_cost_scaled,
)
from fraudgate.errors import SettingsError
from fraudgate.inputs.requests import refusal
from fraudgate.ledger import Ledger
from fraudgate.times import iso

LATEST_PAYMENTS = 50_000
"""As many as can be read well within a second. `fraudgate whatif --last` goes further back."""
FRESH_SECONDS = 30
_FACTORS = np.logspace(2, -2, 41).tolist()

_Cost = Annotated[float, pydantic.Field(gt=0, le=LARGEST_COST)]
_Rate = Annotated[float, pydantic.Field(ge=0, le=LARGEST_COST)]
_Share = Annotated[float, pydantic.Field(ge=0, le=1)]


class Proposal(pydantic.BaseModel):
    """A cost that is absent or null stays as it is in force. A C_REVIEW of 0 turns reviews off."""

    model_config = pydantic.ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)

    C_FN: _Cost | None = None
    C_FP: _Cost | None = None
    C_FN_RATE: _Rate | None = None
    C_FP_RATE: _Rate | None = None
    C_REVIEW: _Rate | None = None
    C_CHALLENGE: _Rate | None = None
    CHALLENGE_STOP_RATE: _Share | None = None
    CHALLENGE_ABANDON_RATE: _Share | None = None
    challenge: bool = pydantic.Field(True, description="False unsets C_CHALLENGE, for which 0 is a free challenge.")
    estimate_pending: bool = pydantic.Field(
        False, description="Count payments that await their outcome at their probability, instead of leaving them out."
    )
    reread: bool = pydantic.Field(False, description=f"Do not reuse a reading from the last {FRESH_SECONDS} seconds.")

    def costs(self, scorer: Scorer) -> Costs:
        given = {variable: getattr(self, variable) for variable in VARIABLES.values()}
        for variable in ("C_FN_RATE", "C_FP_RATE"):
            if given[variable] and scorer.schema.amount is None:
                raise refusal(variable, "needs an amount, and this bundle's schema names none")
        try:
            return proposed_costs(scorer.costs, given, challenge=self.challenge)
        except SettingsError:  # Each value is in its range, so this is all that can be wrong.
            raise refusal("C_CHALLENGE", "needs CHALLENGE_STOP_RATE and CHALLENGE_ABANDON_RATE") from None


class CurvePoint(msgspec.Struct):
    """`threshold` is the probability above which a payment of the median amount, in no segment, is not approved."""

    threshold: float
    stopped: int
    cost: float


class CostOutcome(msgspec.Struct):
    """`consequences` and `segments` are priced at the proposed costs, and `cost_as_in_force` at the costs in force."""

    costs: dict[str, float | None]
    threshold: float
    consequences: Consequences
    cost_as_in_force: float
    segments: dict[str, Consequences]


class Forecast(msgspec.Struct):
    """`curve` decides with C_FN from 100 times to a hundredth of the proposed, and prices at the proposed.

    `unknown` payments fell through or were stopped by a rule. `policy` says what decides beside the costs.
    """

    read_at: str
    policy: str | None
    pending: int
    estimated: int
    unknown: int
    without_probability: int
    in_force: CostOutcome
    proposed: CostOutcome
    curve: list[CurvePoint]
    review_can_win: bool
    env: str


class Forecaster:
    """Keeps its last reading, so that a moving slider costs the ledger nothing and compares like with like."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: tuple[Scorer, float, Scored] | None = None

    def _reading(self, ledger: Ledger, scorer: Scorer, *, anew: bool) -> tuple[float, Scored]:
        from fraudgate.jobs.cases import scored_in_ledger  # Start-up does not wait for Polars.

        with self._lock:
            if anew or not self._kept or self._kept[0] is not scorer or time.time() > self._kept[1] + FRESH_SECONDS:
                found = scored_in_ledger(ledger, scorer.policy, scorer.schema, last=LATEST_PAYMENTS)
                self._kept = scorer, time.time(), found
            return self._kept[1:]

    def forecast(self, ledger: Ledger, scorer: Scorer, proposal: Proposal) -> Forecast:
        proposed = proposal.costs(scorer)
        read_at, scored = self._reading(ledger, scorer, anew=proposal.reread)
        pending, estimated = int(scored.pending.sum()), int(scored.estimated.sum())
        unknown = int(np.isnan(scored.labels).sum()) - pending
        old_prices, new_prices = completed(scorer.costs, proposed), completed(proposed, scorer.costs)
        if proposal.estimate_pending:
            scored = scored.with_pending_estimated()
        amount = float(np.median(np.nan_to_num(np.abs(scored.payments.amounts)))) if len(scored) else 0.0

        def outcome(costs: Costs) -> CostOutcome:
            return CostOutcome(
                costs=variables_of(costs, scorer.costs, proposed),
                threshold=_threshold(costs, amount),
                consequences=consequences(scored, costs, priced_at=new_prices),
                cost_as_in_force=consequences(scored, costs, priced_at=old_prices).cost,
                segments=by_segment(scored, costs, priced_at=new_prices),
            )

        return Forecast(
            read_at=iso(read_at),
            policy=described(scored.policy),
            pending=pending,
            estimated=estimated,
            unknown=unknown,
            without_probability=int(scored.without_probability.sum()),
            in_force=outcome(scorer.costs),
            proposed=outcome(proposed),
            curve=_curve(scored, proposed, new_prices, amount),
            review_can_win=proposed.review_can_win,
            env=env_lines(proposed, scorer.costs),
        )


def _threshold(costs: Costs, amount: float) -> float:
    return float(np.nanmin(costs.thresholds(np.array([amount]))))


def _curve(scored: Scored, proposed: Costs, prices: Costs, amount: float) -> list[CurvePoint]:
    """From the strictest costs to the mildest. A payment that one approves, all later ones approve too.

    That holds under a policy as well. Rules do not depend on the costs, a segment's C_FN either falls with the base
    or stays, and a lower C_FN makes approving cheaper by at least as much as it does any other action.
    """
    tariff = scored.policy.at(prices).tariff(scored.ruling, scored.payments.amounts)
    # What each action, by its code, would cost for each payment. One without a label adds nothing.
    table = np.nan_to_num([tariff.incurred(np.full(len(scored), code), scored.labels) for code in range(len(ACTIONS))])
    points, settled = [], 0.0
    for factor in _FACTORS:
        with suppress(SettingsError):  # Past the largest cost that can be set.
            costs = proposed if factor == 1 else with_fraud_cost_scaled(proposed, factor)
            actions = scored.actions_at(costs)
            stopped, incurred = actions != APPROVE, table[actions, np.arange(len(actions))]
            points.append(CurvePoint(_threshold(costs, amount), int(stopped.sum()), settled + float(incurred.sum())))
            if stopped.sum() < len(stopped) / 2:
                settled += float(incurred[~stopped].sum())
                scored, table = scored.take(stopped), table[:, stopped]
    return points
