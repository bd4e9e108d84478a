"""Scoring a payment without recording it, and the form that the console builds for one."""

from typing import Any

import msgspec

from fraudgate.decisions.result import Result
from fraudgate.gate import Gate
from fraudgate.http.examples import choices, examples_for
from fraudgate.inputs.schema import Kind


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
    decider = gate.decider
    (given, payments, history), scorer = decider.preview(transaction), decider.scorer
    return scorer.results([given or "trial"], scorer.assess(payments, history))[0]


def trial_form(gate: Gate) -> TrialForm:
    manifest = gate.scorer.bundle.manifest
    return TrialForm(
        fields=[
            FormField(field.name, field.kind, field.required, choices(manifest, field))
            for field in gate.scorer.schema.given
        ],
        examples=examples_for(gate.scorer),
        reads_history=gate.keeps_history,
    )
