"""Recorded payments as another bundle would have seen them: for the shadow, for learning and for promotion."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fraudgate.arrays import Ints, Matrix
from fraudgate.history.recipe import Recipe
from fraudgate.ledger import Ledger
from fraudgate.ledger.core import unpack_inputs
from fraudgate.payments import Payments
from fraudgate.schema import Schema


class Recorded(NamedTuple):
    """The columns of `payments` that this needs."""

    policy: str
    time: float | None
    inputs: bytes
    features: bytes | None


class Rebuilt(NamedTuple):
    rows: Ints
    """Which of those given could be rebuilt."""
    payments: Payments
    history: Matrix | None


def obstacle(recorded: Schema, wanted: Schema) -> str | None:
    """Why payments that were recorded under one schema cannot be scored under another."""
    kinds = {field.name: field.kind for field in recorded.fields}
    for field in wanted.fields:
        if kinds.get(field.name, None if field.required else field.kind) != field.kind:
            return f'the ledger has not recorded "{field.name}" as a {field.kind}'
    if wanted.entities and Recipe.of(wanted) != Recipe.of(recorded):
        return "the ledger has recorded history features for other entities, or another label_delay"
    return None


def rebuild(ledger: Ledger, schema: Schema, recorded: Sequence[Recorded]) -> Rebuilt:
    """History features are the ones recorded with the decision, so nothing that came later can leak into them."""
    policies = {row.policy for row in recorded}
    usable = {name for name in policies if not obstacle(ledger.policy(name).input_schema, schema)}
    recipe = Recipe.of(schema)
    rows = [at for at, row in enumerate(recorded) if row.policy in usable and (row.features or not recipe)]
    kept = [recorded[at] for at in rows]
    absent: dict[str, Any] = dict.fromkeys(field.name for field in schema.fields)
    inputs = [absent | unpack_inputs(row.inputs) for row in kept]
    payments = Payments.from_inputs(schema, inputs, [row.time for row in kept])
    history = None
    if recipe:
        width = len(recipe.features)
        last_columns = b"".join(row.features[-4 * width :] for row in kept if row.features)
        history = np.frombuffer(last_columns, "<f4").reshape(-1, width)
    return Rebuilt(np.array(rows, np.int64), payments, history)
