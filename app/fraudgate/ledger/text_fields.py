"""The text fields of a payment as the ledger holds them, whichever bundle recorded it and whichever reads it."""

from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import dropwhile
from typing import Any

from fraudgate.features.history.recipe import Recipe
from fraudgate.inputs import values
from fraudgate.inputs.payments import Hiders
from fraudgate.inputs.schema import Kind, Schema
from fraudgate.ledger.tables import Part, unpack_inputs
from fraudgate.times import iso

Hide = Callable[[str | None], str | None]


class TextFields(Part):
    def entity_hash(self, column: str) -> Hide:
        entity = self._ledger.hasher.entity
        ignores_case = self._ledger.configurations.ignores_case(column)
        return (lambda value: entity(value and value.casefold())) if ignores_case else entity

    def hiders(self, kept_in_clear: Mapping[str, Container[str]], schema: Schema) -> Hiders:
        def text(known: Container[str], value: str | None) -> str | None:
            # The model needs a value that it was trained on, and its bundle holds that in clear anyway.
            return value if value is None or value in known else self._ledger.hasher.cards_in(value)

        texts = [name for name, kind in schema.recorded.items() if kind in ("category", "text")]
        hidden: dict[str, Hide] = {name: partial(text, kept_in_clear.get(name, ())) for name in texts}
        return hidden | {name: self.entity_hash(name) for name in schema.secret}

    def lost_case(self, column: str, since: float) -> bool:
        """Whether an entity's column was for a while a category, whose letters cannot be matched with its hashes."""
        kinds = {name: each.input_schema.kinds.get(column) for name, each in self._ledger.configurations.all().items()}
        later = dropwhile(lambda name: kinds[name] != "entity", kinds)
        if not (
            names := [name for name in later if kinds[name] == "category"]
        ) or self._ledger.configurations.ignores_case(column):
            return False
        sql = "SELECT inputs FROM payments WHERE policy = ? AND event_time > ? LIMIT 1000"
        cells = [
            unpack_inputs(row[0]).get(column) or "" for name in names for row in self._sql.execute(sql, [name, since])
        ]
        return any(cell != cell.upper() and not values.is_hash(cell) for cell in cells)

    def converted(self, value: Any, recorded: Kind | None, wanted: Kind) -> str | None:
        """From a value that was recorded as one kind of field to what a category or an entity would have recorded."""
        if recorded == wanted or value is None:
            return value  # type: ignore[no-any-return]
        with suppress(ValueError):  # A number too long to be exact identifies nothing.
            if recorded in ("category", "number", "boolean"):
                text = value if recorded == "category" else values.category(value)
                return self._ledger.hasher.entity(text) if wanted == "entity" else text
        return None

    def history_cells(self, recipe: Recipe, payments: Sequence[Sequence[Any]]) -> dict[str, list[str | None]]:
        """The columns that identify entities, from each payment's configuration id and packed inputs."""
        kinds = {name: self._ledger.configurations[name].input_schema.kinds for name in {row[0] for row in payments}}
        rows, cells = [unpack_inputs(inputs) for _, inputs in payments], {}
        for column in recipe.columns:
            wanted: Kind = "category" if column in recipe.categories else "entity"
            cells[column] = [inputs.get(column) for inputs in rows]
            if any(each.get(column) != wanted for each in kinds.values()):
                both = zip(cells[column], payments, strict=True)
                cells[column] = [self.converted(cell, kinds[row[0]].get(column), wanted) for cell, row in both]
        return cells

    def for_export(self, schema: Schema, payment_id: str, configuration: str, packed: bytes) -> dict[str, Any]:
        """A payment's id and inputs. A column that has since become an entity is hashed, so each has one value."""
        inputs, kinds = unpack_inputs(packed), self._ledger.configurations[configuration].input_schema.recorded
        for column in [name for name, kind in kinds.items() if kind == "date" and inputs.get(name) is not None]:
            inputs[column] = iso(inputs[column])
        for column in schema.secret:
            inputs[column] = self.converted(inputs.get(column), kinds.get(column), "entity")
        inputs[schema.id] = self._tables.ids.shown(payment_id, packed)
        return inputs
