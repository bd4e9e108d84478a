"""The latest reviews and declines, a page at a time, at a cost that does not grow with the ledger."""

from typing import Literal

import msgspec

from fraudgate.decisions.costs import DECISIONS, Decision
from fraudgate.decisions.scorer import Result
from fraudgate.inputs import values
from fraudgate.ledger.core import Ledger
from fraudgate.ledger.ids import with_id

PAGE = 10
MOST_SEARCHED = 2000
"""A filter that matches nothing gives up after this many reviews and declines, and says where to go on from."""
LAST_SEQ = 2**53 - 1
"""Past any real one, and exact in JavaScript."""

# The condition is spelt as in the partial index `payments_flagged`, or it would not be used.
_CANDIDATES = """SELECT p.seq, p.decision, l.is_fraud
    FROM (SELECT seq, decision FROM payments WHERE decision > 0 AND seq < ? ORDER BY seq DESC LIMIT ?) p
    LEFT JOIN labels l ON l.payment = p.seq AND l.in_force = 1 ORDER BY p.seq DESC"""
_DETAILS = "SELECT seq, id, inputs, recorded_at, amount, reply FROM payments WHERE seq IN (*)"


class FlaggedPayment(Result, frozen=True):
    """The reply as it was given, and the label in force if there is one."""

    recorded_at: str
    amount: float | None
    is_fraud: bool | None


class FlaggedPayments(msgspec.Struct):
    """Newest first. `older` is the `before` of the next page, and null on the last."""

    payments: list[FlaggedPayment]
    older: int | None


def flagged_payments(
    ledger: Ledger,
    *,
    before: int = LAST_SEQ,
    decision: Decision | Literal["either"] = "either",
    unlabelled: bool = False,
) -> FlaggedPayments:
    searched = MOST_SEARCHED if decision != "either" or unlabelled else PAGE + 1
    candidates = ledger.connection.execute(_CANDIDATES, [before, searched])
    matches = [
        (seq, is_fraud)
        for seq, made, is_fraud in candidates
        if decision in ("either", DECISIONS[made]) and not (unlabelled and is_fraud is not None)
    ]
    labels = dict(matches[:PAGE])
    details = sorted(ledger.connection.among(_DETAILS, list(labels)), reverse=True)
    payments = [
        FlaggedPayment(
            **msgspec.structs.asdict(
                msgspec.json.decode(with_id(reply, stored, ledger.ids.shown(stored, inputs)), type=Result)
            ),
            recorded_at=values.iso(recorded_at),
            amount=amount,
            is_fraud=None if labels[seq] is None else bool(labels[seq]),
        )
        for seq, stored, inputs, recorded_at, amount, reply in details
    ]
    if len(matches) > PAGE:
        return FlaggedPayments(payments, min(labels))
    return FlaggedPayments(payments, candidates[-1][0] if len(candidates) == searched else None)
