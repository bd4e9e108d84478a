"""Recorded payments as another bundle would have seen them: for the shadow, for learning and for promotion."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from fraudgate.arrays import Flags, Ints, Matrix
from fraudgate.features.encoder import history_columns
from fraudgate.features.history.recipe import Recipe
from fraudgate.inputs.assembly import Assembler
from fraudgate.inputs.payments import Payments
from fraudgate.inputs.schema import Schema
from fraudgate.ledger.backends.base import Row
from fraudgate.ledger.tables import Part, unpack_inputs

_PAYMENTS = "SELECT seq, decision, policy, event_time, inputs, features, amount FROM payments WHERE seq IN (*)"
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


class Rebuilding(Part):
    def payments(self, seqs: Sequence[int], schema: Schema, needed: Collection[str] | None = None) -> Rebuilt:
        """History features are those recorded with the decision, so nothing that came later can leak into them.

        `needed` names the features that a bundle was trained on. By default it is all that this release has.
        """
        rows = sorted(self._sql.among(_PAYMENTS, seqs))
        found = {name: self._ledger.configurations[name] for name in {row[2] for row in rows}}
        usable = {name: each for name, each in found.items() if not each.input_schema.lacks_for(schema)}
        rows = [row for row in rows if row[2] in usable]
        payments = _assembled(rows, {name: each.input_schema for name, each in usable.items()}, schema)
        history, lacks_history = None, np.zeros(len(rows), np.bool_)
        if recipe := Recipe.of(schema):
            names = list(recipe.positions)[: recipe.width_for(schema)]
            history, lacks_history = np.full((len(rows), len(names)), np.nan, np.float32), ~lacks_history
            for name, each in usable.items():
                columns = history_columns(each.input_schema, each.features)
                has_all = all(one in columns for one in names if needed is None or one in needed)
                chosen = [at for at, row in enumerate(rows) if row[2] == name and row[5]]
                if chosen and has_all and Recipe.of(each.input_schema) == recipe:
                    recorded = np.frombuffer(b"".join(rows[at][5] for at in chosen), "<f4").reshape(len(chosen), -1)
                    shared = [one for one in names if one in columns]
                    places = np.ix_(chosen, [recipe.positions[one] for one in shared])
                    history[places], lacks_history[chosen] = recorded[:, [columns[one] for one in shared]], False
        numbers = np.array([(row[0], UNDECIDED if row[1] is None else row[1]) for row in rows], np.int64).reshape(-1, 2)
        return Rebuilt(numbers[:, 0], numbers[:, 1], payments, history, lacks_history)


def _assembled(rows: Sequence[Row], recorded_under: dict[str, Schema], schema: Schema) -> Payments:
    """A field is derived again only if the bundle that recorded the payment did not derive it in the same way."""
    parts, order = [Assembler(schema, schema.kinds).of_rows([], [])], []
    for name, before in recorded_under.items():
        assembler = Assembler(schema, schema.derives_alike(before))
        chosen, names = [at for at, row in enumerate(rows) if row[2] == name], [each.name for each in assembler.given]
        inputs = [list(map(unpack_inputs(rows[at][4]).get, names)) for at in chosen]
        # An amount keeps the rate of its day.
        is_converted = schema.currency and schema.amount and schema.amount_unit == before.amount_unit
        amounts = np.array([rows[at][6] for at in chosen], np.float64) if is_converted else None
        parts.append(assembler.of_rows(inputs, [rows[at][3] for at in chosen], amounts))
        order += chosen
    return Payments.joined(schema, parts[1:] or parts).take(np.argsort(order, kind="stable"))
