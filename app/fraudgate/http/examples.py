"""Made-up requests for /docs and the console: one that is approved, and one that is declined if any can be."""

import re
from collections.abc import Sequence
from copy import copy
from typing import Any
from weakref import WeakKeyDictionary

from fraudgate.bundles.manifest import Manifest
from fraudgate.decisions.result import Result
from fraudgate.decisions.scorer import Scorer
from fraudgate.inputs.paths import nested
from fraudgate.inputs.requests import new_id
from fraudgate.inputs.schema import Field

Request = dict[str, Any]

MOST_CHOICES = 30
_MOST_TRIALS = 200
_MOST_CHANGES = 5
_HOUR = re.compile(r"\d\d(?=:)")
_found: WeakKeyDictionary[Scorer, dict[str, Request]] = WeakKeyDictionary()


def examples_for(scorer: Scorer) -> dict[str, Request]:
    """The `legitimate` and the `fraudulent` one, at this scorer's costs."""
    if scorer not in _found:
        examples = scorer.bundle.manifest.examples
        _found[scorer] = examples | {"fraudulent": _riskier(scorer, examples["fraudulent"])}
    return _found[scorer]


def ready_to_send(scorer: Scorer, kind: str) -> Request:
    """With history it needs an id, and entities of its own, or the examples sent before it would change its score."""
    schema = scorer.schema
    owners = [field.name for field in schema.plan(schema.secret).given if field.kind in ("entity", "text")]
    fresh = [schema.id, *owners] if scorer.recipe else []
    return nested(examples_for(scorer)[kind] | {name: f"example-{new_id()}" for name in fresh})


def choices(manifest: Manifest, field: Field) -> list[str]:
    """A category's commonest values in training."""
    known = manifest.categories[field.name].known if field.kind == "category" else {}
    return sorted(filter(None, known), key=lambda value: -known[value][1])[:MOST_CHOICES]


def _riskier(scorer: Scorer, example: Request) -> Request:
    """Until the example is declined, change the one field that raises its risk most.

    The bundle's example is the median fraud. Where history is what shows fraud, that is an ordinary payment.
    """
    manifest, cold = scorer.bundle.manifest, copy(scorer)
    cold.cold_start = True  # Its entities are made up, so the ledger knows nothing of them.
    changes = [{field.name: value} for field in scorer.schema.given for value in _others(manifest, field, example)]
    best = cold.score(example)
    for _ in range(_MOST_CHANGES):
        if best.decision == "decline":
            break
        trials = [example, *(example | change for change in changes[:_MOST_TRIALS])]
        results = cold.score_batch(trials)
        example, best = max(zip(trials, results, strict=True), key=lambda pair: _risk(pair[1]))
    return example


def _risk(result: Result) -> float:
    return result.anomaly_score if result.fraud_probability is None else result.fraud_probability


def _others(manifest: Manifest, field: Field, example: Request) -> Sequence[object]:
    """Values that training saw, and that may be riskier than the example's."""
    schema = manifest.input_schema
    if field.kind == "time" and _HOUR.search(example[field.name]) and len(schema.time) <= 2:
        return [_HOUR.sub(f"{hour:02}", example[field.name], 1) for hour in range(0, 24, 3)]
    if field.kind == "number" and field in schema.fields:
        quantiles = next(feature.quantiles for feature in manifest.features if feature.name == field.name)
        as_sent = schema.currency.as_sent if schema.currency and field.name == schema.amount else float
        return [as_sent(quantiles[0]), as_sent(quantiles[-1])]
    return [True, False] if field.kind == "boolean" else choices(manifest, field)
