"""The answer for one payment, as it is sent and as the ledger keeps it."""

import msgspec

from fraudgate.decisions.actions import Decision

Value = float | bool | str | None


class Reason(msgspec.Struct, frozen=True, gc=False):
    """An input that raised this payment's score. `contribution` is by how much, in log-odds."""

    code: str
    feature: str
    value: Value
    contribution: float
    message: str


class Result(msgspec.Struct, frozen=True, gc=False):
    """The answer for one transaction."""

    transaction_id: str
    fraud_probability: float
    decision: Decision
    threshold: float
    review_threshold: float | None
    reason_codes: list[Reason]
    anomaly_score: float
    model: str
    model_version: str
