"""What a policy's expressions can know about payments: its names, and the columns behind them."""

from collections.abc import Callable
from datetime import UTC
from typing import Any

import numpy as np

from fraudgate.arrays import Floats, Matrix
from fraudgate.decisions.lists import Lists
from fraudgate.features.encoder import hours_and_weekdays
from fraudgate.features.history.recipe import Recipe
from fraudgate.inputs.derivation import names_of
from fraudgate.inputs.expressions.compiling import Name, Run, Scope
from fraudgate.inputs.payments import Hiders, Payments, Texts
from fraudgate.inputs.schema import TIME_KEY, Schema

PROBABILITY, ANOMALY = "fraud_probability", "anomaly_score"
_CLOCK = ("hour_of_day", "day_of_week")
_MADE = "\0"
"""Begins the key of a column that is no field of a request, so that the two cannot be confused."""
SHARES = (_MADE + PROBABILITY, _MADE + ANOMALY)


def computed_names(schema: Schema) -> dict[str, Name]:
    recipe, made = Recipe.of(schema), [PROBABILITY, ANOMALY, *(_CLOCK if schema.time else ())]
    names = {name: Name(_MADE + name, "number") for name in made}
    for feature in recipe.features if recipe else ():
        names[feature.name] = Name(_MADE + feature.name, "boolean" if len(feature.sentences) > 1 else "number")
    return names


def scope_of(schema: Schema, hiders: Hiders, lists: Callable[[Name, str], Run]) -> Scope:
    names, recorded = computed_names(schema), schema.recorded
    fields = [
        field for field in (*schema.extras, *schema.given, *schema.fields) if recorded.get(field.name) == field.kind
    ]
    for name, each in names_of(
        [field for field in fields if field.kind != "time" or len(schema.time) == 1], schema
    ).items():
        is_entity = name in schema.secret
        spell = _then(each.spell, hiders.get(name))
        names[name] = each._replace(spell=spell, is_hashed=is_entity, any_case=each.type == "text" and not is_entity)
    aliases = {entity: columns[0] for entity, columns in schema.entities.items() if len(columns) == 1}
    aliases |= {"amount": schema.amount} if schema.amount else {}
    names = {alias: names[name] for alias, name in aliases.items()} | names
    barred = {
        field.name: "is read only to derive other fields, and is not recorded. Declare it under [fields]."
        for field in schema.sources
    }
    return Scope(names, schema.zone or UTC, lists, barred)


def _then(read: Callable[[str], Any] | None, hide: Callable[[str | None], Any] | None) -> Callable[[str], Any] | None:
    return (lambda word: hide(read(word))) if read and hide else read


class Layout:
    """Where the columns of one schema's `Facts` are found."""

    def __init__(self, schema: Schema, *, are_hashed: bool) -> None:
        recipe = Recipe.of(schema)
        self.numbers = {name: at for at, name in enumerate(schema.numeric)}
        self.history = {_MADE + name: at for name, at in recipe.positions.items()} if recipe else {}
        self.hashed = frozenset(schema.secret if are_hashed else ())
        self.zone = schema.zone


class Facts(dict[str, Any]):
    """The columns of a batch by their keys, each made when it is first asked for."""

    def __init__(
        self,
        layout: Layout,
        payments: Payments,
        history: Matrix | None,
        probabilities: Floats,
        anomalies: Floats | None,
    ) -> None:
        self.layout, self.payments, self.history, self.size = layout, payments, history, len(probabilities)
        self[_MADE + PROBABILITY], self[_MADE + ANOMALY], self[TIME_KEY] = probabilities, anomalies, payments.times
        self._keys: dict[str, list[int]] = {}

    def __missing__(self, key: str) -> Any:
        layout, payments = self.layout, self.payments
        if key in layout.numbers:
            column: Any = payments.numbers[:, layout.numbers[key]]
        elif key in layout.history and self.history is not None:
            column = self.history[:, layout.history[key]].astype(np.float64)
        elif key.startswith(_MADE) and payments.times is not None:
            column = hours_and_weekdays(payments.times, layout.zone)[_CLOCK.index(key[1:])]
        elif isinstance(column := payments.texts.get(key) or payments.others[key], Texts):
            column = column.cells()
        self[key] = column
        return column

    def listed(self, key: str) -> list[float]:
        """A column of numbers, without the array that a compiled expression needs."""
        layout = self.layout
        if key in layout.history and self.history is not None:
            return self.history[:, layout.history[key]].tolist()  # type: ignore[no-any-return]
        return self[key].tolist()  # type: ignore[no-any-return]

    def has_text(self, key: str) -> bool:
        return key in self.payments.texts or isinstance(self.payments.others.get(key), Texts)

    def in_list(self, lists: Lists, name: str, key: str, entered_as: str) -> list[bool]:
        """Whether each value of a column is among a list's entries for a field."""
        is_hashed, unhashed = key in self.layout.hashed, self.payments.unhashed
        if key not in self._keys:
            self._keys[key] = lists.keys_for(self[key], are_hashed=is_hashed)
        plain = None
        if lists.has_ranges(name):
            plain = self[key] if not is_hashed else unhashed[key].cells() if key in unhashed else None
        return lists.find(name, entered_as, self._keys[key], plain)
