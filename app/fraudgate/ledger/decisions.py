"""Looking up one recorded decision, with all that is needed to explain it later."""

from typing import Any

import msgspec
import numpy as np

from fraudgate.decisions.scorer import Result
from fraudgate.errors import Problem, UnknownId
from fraudgate.inputs import values
from fraudgate.ledger.core import Ledger, unpack_inputs
from fraudgate.ledger.ids import with_id
from fraudgate.ledger.labels import UNDATED


class Label(msgspec.Struct):
    is_fraud: bool
    reported_at: str | None
    recorded_at: str | None


class RecordedDecision(Result, frozen=True):
    """The reply as it was given, and what it rested on. Entity values among the inputs are keyed hashes."""

    recorded_at: str
    bundle: str
    costs: dict[str, float | None]
    inputs: dict[str, Any]
    features: dict[str, float | None]
    label: Label | None
    label_history: list[Label]


def find_decision(ledger: Ledger, transaction_id: str) -> RecordedDecision:
    connection = ledger.connection
    columns = "seq, recorded_at, policy, inputs, features, reply"
    try:
        transaction_id = values.identifier(transaction_id)
        found = ledger.find(columns, [transaction_id]).get(transaction_id)
    except ValueError:
        found = None
    if not found or found[-1] is None:
        raise UnknownId([Problem("id", "matches no recorded decision")])
    stored, seq, recorded_at, policy_id, inputs, features, reply = found
    policy = ledger.policy(policy_id)
    sql = "SELECT is_fraud, reported_at, recorded_at, in_force FROM labels WHERE payment = ? ORDER BY seq"
    labels = [
        (
            Label(
                bool(fraud),
                None if reported is None else values.iso(reported),
                None if at == UNDATED else values.iso(at),
            ),
            in_force,
        )
        for fraud, reported, at, in_force in connection.execute(sql, [seq])
    ]
    numbers = [None if np.isnan(number) else float(str(number)) for number in np.frombuffer(features, "<f4")]
    return RecordedDecision(
        **msgspec.structs.asdict(msgspec.json.decode(with_id(reply, stored, transaction_id), type=Result)),
        recorded_at=values.iso(recorded_at),
        bundle=policy.bundle,
        costs=policy.costs.as_variables() if policy.costs else {},
        inputs=unpack_inputs(inputs),
        features=dict(zip(policy.features, numbers, strict=True)),
        label=next((label for label, in_force in labels if in_force), None),
        label_history=[label for label, _ in labels],
    )
