"""Recorded payments as another bundle would have seen them: for the shadow, for learning and for promotion."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fraudgate.arrays import Flags, Ints, Matrix
from fraudgate.features.encoder import history_columns
from fraudgate.features.history.recipe import Recipe
from fraudgate.inputs.assembly import Assembler
from fraudgate.inputs.payments import Payments
from fraudgate.inputs.schema import Schema
from fraudgate.ledger.tables import Part, unpack_inputs

_PAYMENTS = "SELECT seq, decision, policy, event_time, amount, inputs, features FROM payments WHERE seq IN (*)"
UNDECIDED = -1


class Rebuilt(NamedTuple):
    seqs: Ints
    """Of the payments that have the inputs that the schema needs, in order."""
    actions: Ints
    """UNDECIDED for a payment that was backfilled."""
    payments: Payments
    history: Matrix | None
    lacks_history: Flags
    """True of payments that were backfilled, or decided without one of the history features that are needed."""


class Stored(NamedTuple):
    """Some columns of `payments`."""

    configurations: Sequence[str]
    times: Sequence[float | None]
    amounts: Sequence[float | None]
    inputs: Sequence[bytes]
    features: Sequence[bytes | None]


class Rebuilding(Part):
    def payments(self, seqs: Sequence[int], schema: Schema, needed: Collection[str] | None = None) -> Rebuilt:
        """History features are those recorded with the decision, so nothing that came later can leak into them.

        `needed` names the features that must have been recorded. By default they are all that a model can take.
        """
        rows = sorted(self._sql.among(_PAYMENTS, seqs))
        usable = self.usable({row[2] for row in rows}, schema)
        rows = [row for row in rows if row[2] in usable]
        numbers = np.array([(row[0], UNDECIDED if row[1] is None else row[1]) for row in rows], np.int64).reshape(-1, 2)
        stored = Stored(*list(zip(*rows, strict=True))[2:] or [()] * 5)
        return Rebuilt(numbers[:, 0], numbers[:, 1], self.inputs(stored, schema), *self.history(stored, schema, needed))

    def usable(self, configurations: Iterable[str], schema: Schema) -> list[str]:
        """Those whose payments have the inputs that the schema needs."""
        return [name for name in configurations if not self._ledger.configurations[name].input_schema.lacks_for(schema)]

    def inputs(self, stored: Stored, schema: Schema) -> Payments:
        """A field is derived again only if the bundle that recorded the payment did not derive it in the same way."""
        parts, order = [], []
        for name, rows in _by_configuration(stored).items():
            before = self._ledger.configurations[name].input_schema
            assembler = Assembler(schema, schema.derives_alike(before))
            # A policy's field is missing from the payments that were recorded without it.
            names = [each.name if before.recorded.get(each.name) == each.kind else "" for each in assembler.given]
            maps = list(map(unpack_inputs, _picked(stored.inputs, rows)))
            columns = [[each.get(name) for each in maps] for name in names]
            # An amount keeps the rate of its day.
            is_converted = schema.currency and schema.amount and schema.amount_unit == before.amount_unit
            amounts = np.array(_picked(stored.amounts, rows), np.float64) if is_converted else None
            parts.append(assembler.of_lists(columns, _picked(stored.times, rows), amounts))
            order += rows
        if len(parts) < 2:
            return parts[0] if parts else Assembler(schema, schema.kinds).of_rows([], [])
        return Payments.joined(schema, parts).take(np.argsort(order, kind="stable"))

    def history(self, stored: Stored, schema: Schema, needed: Collection[str] | None) -> tuple[Matrix | None, Flags]:
        """All of the recipe's features, with NaN for those that were not recorded, and `Rebuilt.lacks_history`."""
        size = len(stored.configurations)
        if (recipe := Recipe.of(schema)) is None:
            return None, np.zeros(size, np.bool_)
        names = list(recipe.positions)
        needed = names[: recipe.width_for(schema)] if needed is None else [name for name in names if name in needed]
        history, lacks_history = np.full((size, len(names)), np.nan, np.float32), np.ones(size, np.bool_)
        for name, rows in _by_configuration(stored).items():
            each = self._ledger.configurations[name]
            columns = history_columns(each.input_schema, each.features)
            if each.model and Recipe.of(each.input_schema) == recipe and all(one in columns for one in needed):
                recorded = np.frombuffer(b"".join(_picked(stored.features, rows)), "<f4").reshape(len(rows), -1)
                found = recorded.take([columns.get(one, 0) for one in names], axis=1)
                found[:, [one not in columns for one in names]] = np.nan
                history[rows], lacks_history[rows] = found, False
        return history, lacks_history


def _by_configuration(stored: Stored) -> dict[str, list[int]]:
    names = stored.configurations
    if len(distinct := set(names)) == 1:
        return {distinct.pop(): list(range(len(names)))}
    groups: dict[str, list[int]] = {}
    for at, name in enumerate(names):
        groups.setdefault(name, []).append(at)
    return groups


def _picked(column: Sequence[Any], rows: list[int]) -> Sequence[Any]:
    return column if len(rows) == len(column) else [column[at] for at in rows]
