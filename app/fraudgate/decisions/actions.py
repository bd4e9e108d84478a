"""What can be done with a payment, and what each action costs. Arrays of decisions hold the actions' codes."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from fraudgate.arrays import Floats, Ints

Decision = Literal["approve", "challenge", "review", "decline"]


class Prices(NamedTuple):
    """The costs in force for each payment. Those of an action that is turned off are NaN."""

    missed_fraud: Floats
    wrong_decline: Floats
    review: Floats
    challenge: Floats
    stop_rate: Floats
    """The share of frauds that a challenge stops."""
    abandon_rate: Floats
    """The share of good payers who give up at a challenge."""


class Action(NamedTuple):
    name: Decision
    code: int
    """The ledger stores this code, so it must never be changed or given to another action."""
    costs: Callable[[Prices], tuple[Floats | float, Floats | float]]
    """Returns the cost for a legitimate payment and for a fraud."""


def _challenge_costs(prices: Prices) -> tuple[Floats, Floats]:
    return (
        prices.challenge + prices.abandon_rate * prices.wrong_decline,
        prices.challenge + (1 - prices.stop_rate) * prices.missed_fraud,
    )


APPROVE, REVIEW, DECLINE, CHALLENGE = range(4)
ACTIONS = (
    Action("approve", APPROVE, lambda prices: (0.0, prices.missed_fraud)),
    Action("challenge", CHALLENGE, _challenge_costs),
    Action("review", REVIEW, lambda prices: (prices.review, prices.review)),
    Action("decline", DECLINE, lambda prices: (prices.wrong_decline, 0.0)),
)
"""Ordered from the mildest to the strictest, whatever their codes."""
NAMES = {action.code: action.name for action in ACTIONS}
CODES = {action.name: action.code for action in ACTIONS}
BY_STRICTNESS = np.array(list(NAMES))
_STRICTNESS = np.argsort(BY_STRICTNESS)


def strictness(codes: Ints) -> Ints:
    """Each action's index in ACTIONS, so that a higher number is stricter."""
    return _STRICTNESS[codes]
