"""What can be done with a payment, and what each action costs. Arrays of decisions hold the actions' codes."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from fraudgate.arrays import Floats, Ints

Decision = Literal["approve", "review", "decline"]


class Prices(NamedTuple):
    """The costs in force, worked out for each payment's amount."""

    missed_fraud: Floats
    wrong_decline: Floats
    review: float | None


class Action(NamedTuple):
    name: Decision
    code: int
    """The ledger stores this code, so it must never be changed or given to another action."""
    costs: Callable[[Prices], tuple[Floats | float, Floats | float] | None]
    """Returns the cost for a legitimate payment and for a fraud, or None if the action is turned off."""


APPROVE, REVIEW, DECLINE = 0, 1, 2
ACTIONS = (
    Action("approve", APPROVE, lambda prices: (0.0, prices.missed_fraud)),
    Action("review", REVIEW, lambda prices: None if prices.review is None else (prices.review, prices.review)),
    Action("decline", DECLINE, lambda prices: (prices.wrong_decline, 0.0)),
)
"""Ordered from the mildest to the strictest, whatever their codes."""
NAMES = {action.code: action.name for action in ACTIONS}


def strictness(codes: Ints) -> Ints:
    """Each action's index in ACTIONS, so that a higher number is stricter."""
    return np.select([codes == action.code for action in ACTIONS], range(len(ACTIONS)))
