"""Scoring a payment without recording it, and the form that the console builds for one."""

from collections.abc import Sequence
from typing import Any

import msgspec

from fraudgate.gate import Gate
from fraudgate.manifest import Manifest
from fraudgate.payments import Payments
from fraudgate.schema import Field, Kind
from fraudgate.scorer import Result

MOST_CHOICES = 30
_MOST_TRIALS = 200
_WORTHWHILE_RISE = 1.1


class FormField(msgspec.Struct):
    """`choices` are a category's commonest values in training. Others are accepted too."""

    name: str
    kind: Kind
    required: bool
    choices: list[str]


class TrialForm(msgspec.Struct):
    fields: list[FormField]
    examples: dict[str, dict[str, Any]]
    reads_history: bool


def try_out(gate: Gate, transaction: dict[str, Any]) -> Result:
    """What POST /score would answer now. History is read, and nothing is written or counted."""
    scorer = gate.scorer
    transaction_id = scorer.validator.id_of(transaction) or "trial"
    inputs, moment = scorer.validator.check(transaction)
    if gate.ledger:
        inputs |= {column: gate.ledger.hasher.entity(inputs[column]) for column in scorer.schema.secret}
    payments = Payments.from_inputs(scorer.schema, [inputs], [moment])
    history = gate.history.describe(payments) if gate.history else scorer.cold_history(payments)
    return scorer.results([transaction_id], scorer.assess(payments, history))[0]


def trial_form(gate: Gate) -> TrialForm:
    manifest = gate.scorer.bundle.manifest
    return TrialForm(
        fields=[
            FormField(field.name, field.kind, field.required, _choices(manifest, field))
            for field in gate.scorer.schema.fields
        ],
        examples=manifest.examples | {"fraudulent": _riskier(gate, manifest.examples["fraudulent"])},
        reads_history=gate.history is not None,
    )


def _choices(manifest: Manifest, field: Field) -> list[str]:
    known = manifest.categories[field.name].known if field.kind == "category" else {}
    return sorted(filter(None, known), key=lambda value: -known[value][1])[:MOST_CHOICES]


def _riskier(gate: Gate, example: dict[str, Any]) -> dict[str, Any]:
    """Until the example is declined, make the changes to its fields that raise its risk.

    The bundle's example is the median fraud. Where history is what shows fraud, that is an ordinary payment.
    """
    best, manifest = try_out(gate, example), gate.scorer.bundle.manifest
    changes = [{field.name: value} for field in gate.scorer.schema.fields for value in _extremes(manifest, field)]
    # Twice over, since one change can make another matter.
    for change in (changes * 2)[:_MOST_TRIALS]:
        if best.decision == "decline":
            break
        result = try_out(gate, example | change)
        if result.fraud_probability > _WORTHWHILE_RISE * best.fraud_probability:
            example, best = example | change, result
    return example


def _extremes(manifest: Manifest, field: Field) -> Sequence[object]:
    if field.kind == "number":
        quantiles = next(feature.quantiles for feature in manifest.features if feature.name == field.name)
        return [quantiles[0], quantiles[-1]]
    return [True, False] if field.kind == "boolean" else _choices(manifest, field)
