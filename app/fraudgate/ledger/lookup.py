"""Looking up recorded decisions for a person: one by its id, or the latest that were not approvals."""

from typing import Any, Literal

import msgspec
import numpy as np

from fraudgate.decisions.actions import NAMES, Decision
from fraudgate.decisions.result import Result
from fraudgate.errors import Problem, UnknownId
from fraudgate.inputs import values
from fraudgate.ledger.events import RecordedEvent
from fraudgate.ledger.ids import with_id
from fraudgate.ledger.labels import UNDATED
from fraudgate.ledger.tables import Part, unpack_inputs
from fraudgate.times import iso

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


class FlaggedPayment(Result, frozen=True, kw_only=True):
    """The reply as it was given, and the label in force if there is one."""

    recorded_at: str
    amount: float | None
    is_fraud: bool | None


class FlaggedPayments(msgspec.Struct):
    """Newest first. `older` is the `before` of the next page, and null on the last."""

    payments: list[FlaggedPayment]
    older: int | None


class Label(msgspec.Struct, omit_defaults=True):
    """`author`, `source` and `note` are left out where the label has none."""

    is_fraud: bool
    reported_at: str | None
    recorded_at: str | None
    author: str | None = None
    source: str | None = None
    note: str | None = None


class RecordedDecision(Result, frozen=True, kw_only=True):
    """The reply as it was given, and what it rested on. Entity values among the inputs are keyed hashes."""

    recorded_at: str
    bundle: str
    costs: dict[str, float | None]
    policy_version: str | None
    matched_rules: list[str]
    inputs: dict[str, Any]
    features: dict[str, float | None]
    features_for_rules: dict[str, float | None]
    label: Label | None
    label_history: list[Label]
    events: list[RecordedEvent]


class Lookup(Part):
    def decision(self, transaction_id: str) -> RecordedDecision:
        columns = "seq, recorded_at, policy, inputs, features, matched, reply"
        try:
            transaction_id = values.identifier(transaction_id)
            found = self._tables.find(columns, [transaction_id]).get(transaction_id)
        except ValueError:
            found = None
        if not found or found[-1] is None:
            raise UnknownId([Problem("id", "matches no recorded decision")])
        stored, seq, recorded_at, name, inputs, packed, matched, reply = found
        configuration = self._ledger.configurations[name]
        sql = """SELECT is_fraud, reported_at, recorded_at, in_force, author, source, note
            FROM labels WHERE payment = ? ORDER BY seq"""
        labels = [
            (
                Label(
                    bool(fraud),
                    None if reported is None else iso(reported),
                    None if at == UNDATED else iso(at),
                    *said,
                ),
                in_force,
            )
            for fraud, reported, at, in_force, *said in self._sql.execute(sql, [seq])
        ]
        numbers = [None if np.isnan(number) else float(str(number)) for number in np.frombuffer(packed, "<f4")]
        features = dict(zip(configuration.features, numbers, strict=True))
        result = msgspec.json.decode(with_id(reply, stored, transaction_id), type=Result)
        costs = configuration.segments.get(result.segment or "", configuration.costs)
        return RecordedDecision(
            **msgspec.structs.asdict(result),
            recorded_at=iso(recorded_at),
            bundle=configuration.bundle,
            costs=costs.as_variables() if costs else {},
            policy_version=configuration.policy,
            matched_rules=matched.split(",") if matched else [],
            inputs=unpack_inputs(inputs),
            features_for_rules={name: features.pop(name) for name in configuration.for_rules},
            features=features,
            label=next((label for label, in_force in labels if in_force), None),
            label_history=[label for label, _ in labels],
            events=self._ledger.events.of(seq),
        )

    def flagged(
        self,
        *,
        before: int = LAST_SEQ,
        decision: Decision | Literal["either"] = "either",
        unlabelled: bool = False,
    ) -> FlaggedPayments:
        """A page at a time, at a cost that does not grow with the ledger."""
        searched = MOST_SEARCHED if decision != "either" or unlabelled else PAGE + 1
        candidates = self._sql.execute(_CANDIDATES, [before, searched])
        matches = [
            (seq, is_fraud)
            for seq, made, is_fraud in candidates
            if decision in ("either", NAMES[made]) and not (unlabelled and is_fraud is not None)
        ]
        labels = dict(matches[:PAGE])
        details = sorted(self._sql.among(_DETAILS, list(labels)), reverse=True)
        payments = [
            FlaggedPayment(
                **msgspec.structs.asdict(
                    msgspec.json.decode(with_id(reply, stored, self._tables.ids.shown(stored, inputs)), type=Result)
                ),
                recorded_at=iso(recorded_at),
                amount=amount,
                is_fraud=None if labels[seq] is None else bool(labels[seq]),
            )
            for seq, stored, inputs, recorded_at, amount, reply in details
        ]
        if len(matches) > PAGE:
            return FlaggedPayments(payments, min(labels))
        return FlaggedPayments(payments, candidates[-1][0] if len(candidates) == searched else None)
