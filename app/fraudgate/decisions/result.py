"""The answer for one payment, as it is sent and as the ledger keeps it."""

from types import NoneType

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


class Result(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """The answer for one transaction. `rule` is null if the cost rule decided."""

    transaction_id: str
    fraud_probability: float | None
    decision: Decision
    threshold: float
    review_threshold: float | None
    reason_codes: list[Reason]
    anomaly_score: float
    model: str
    model_version: str
    # A default that comes from a factory is written even so. Replies of earlier releases lack these two.
    rule: str | None = msgspec.field(default_factory=NoneType)
    segment: str | None = msgspec.field(default_factory=NoneType)
    challenge_threshold: float | None = None
