"""Recorded payments as another bundle would have seen them: for the shadow, for learning and for promotion."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fraudgate.arrays import Flags, Ints, Matrix
from fraudgate.features.history.recipe import Recipe
from fraudgate.inputs.payments import Payments
from fraudgate.inputs.schema import Schema
from fraudgate.ledger import Ledger
from fraudgate.ledger.core import unpack_inputs


class Recorded(NamedTuple):
    """The columns of `payments` that this needs."""

    policy: str
    time: float | None
    inputs: bytes
    features: bytes | None


class Rebuilt(NamedTuple):
    rows: Ints
    """Which of those given have the inputs that the schema needs."""
    payments: Payments
    history: Matrix | None
    undescribed: Flags
    """Payments whose history is left at zero: they were backfilled, or decided with other history features."""


def missing_input(recorded: Schema, wanted: Schema) -> str | None:
    """Why payments that were recorded under one schema cannot be scored under another."""
    for field in wanted.fields:
        if recorded.kinds.get(field.name, None if field.required else field.kind) != field.kind:
            return f'the ledger has not recorded "{field.name}" as a field of the kind {field.kind}'
    return None


def rebuild(ledger: Ledger, schema: Schema, recorded: Sequence[Recorded]) -> Rebuilt:
    """History features are the ones recorded with the decision, so nothing that came later can leak into them."""
    schemas = {name: ledger.policy(name).input_schema for name in {row.policy for row in recorded}}
    recipes = {name: Recipe.of(each) for name, each in schemas.items() if not missing_input(each, schema)}
    rows = [at for at, row in enumerate(recorded) if row.policy in recipes]
    kept = [recorded[at] for at in rows]
    inputs = [list(map(unpack_inputs(row.inputs).get, schema.inputs)) for row in kept]
    payments = Payments.from_rows(schema, inputs, [row.time for row in kept])
    history, undescribed = None, np.zeros(len(kept), np.bool_)
    if recipe := Recipe.of(schema):
        size = 4 * len(recipe.features)
        alike = {name for name, each in recipes.items() if each == recipe}
        columns = [row.features[-size:] if row.features and row.policy in alike else None for row in kept]
        history = np.frombuffer(b"".join(each or bytes(size) for each in columns), "<f4").reshape(-1, size // 4)
        undescribed[:] = [each is None for each in columns]
    return Rebuilt(np.array(rows, np.int64), payments, history, undescribed)
