"""Scoring a payment without recording it, and the form that the console builds for one."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import msgspec

from fraudgate.gate import Gate
from fraudgate.manifest import Manifest
from fraudgate.payments import Payments
from fraudgate.schema import Field, Kind
from fraudgate.scorer import Result, Scorer

MOST_CHOICES = 30
_MOST_CHANGES = 6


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
        examples=manifest.examples | {"fraudulent": _riskier(gate.scorer, manifest.examples["fraudulent"])},
        reads_history=gate.history is not None,
    )


def _choices(manifest: Manifest, field: Field) -> list[str]:
    known = manifest.categories[field.name].known if field.kind == "category" else {}
    return sorted(filter(None, known), key=lambda value: -known[value][1])[:MOST_CHOICES]


def _riskier(scorer: Scorer, example: dict[str, Any]) -> dict[str, Any]:
    """Change one field at a time until the example is stopped, as far as that helps.

    The bundle's example is the median fraud. Where history is what shows fraud, that is an ordinary payment.
    """
    cold = copy(scorer)
    cold.cold_start = True  # The example's entities are made up, so they have no history.
    changes = [
        {field.name: value} for field in scorer.schema.fields for value in _extremes(scorer.bundle.manifest, field)
    ]
    for _ in range(_MOST_CHANGES):
        if cold.score(example).decision != "approve":
            break
        variants = [example, *(example | change for change in changes)]
        probabilities = [result.fraud_probability for result in cold.score_batch(variants)]
        example = variants[probabilities.index(max(probabilities))]
    return example


def _extremes(manifest: Manifest, field: Field) -> Sequence[object]:
    if field.kind == "number":
        quantiles = next(feature.quantiles for feature in manifest.features if feature.name == field.name)
        return [quantiles[0], quantiles[-1]]
    return [True, False] if field.kind == "boolean" else _choices(manifest, field)
