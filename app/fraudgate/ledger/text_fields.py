"""The text fields of a payment as the ledger holds them, whichever bundle recorded it and whichever reads it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from fraudgate.bundles.manifest import Manifest
from fraudgate.features.history.recipe import Recipe
from fraudgate.inputs import values
from fraudgate.inputs.schema import Kind
from fraudgate.ledger.core import Ledger, unpack_inputs
from fraudgate.ledger.hashing import Hasher

Hide = Callable[[str | None], str | None]
Convert = Callable[[Any], str | None]


def entity_hash(ledger: Ledger, column: str) -> Hide:
    """Ask after the bundle's policy is registered, which settles whether the column's letter case counts."""
    entity = ledger.hasher.entity
    return (lambda value: entity(value and value.casefold())) if ledger.ignores_case(column) else entity


def hiders(ledger: Ledger, manifest: Manifest) -> dict[str, Hide]:
    """For each field that may hold a card number, what stands in for its value from validation onwards."""

    def category(known: object, value: str | None) -> str | None:
        # The model needs a value that it was trained on, and its bundle holds that in clear anyway.
        return value if value is None or value in known else ledger.hasher.cards_in(value)  # type: ignore[operator]

    hidden: dict[str, Hide] = {name: partial(category, table.known) for name, table in manifest.categories.items()}
    return hidden | {name: entity_hash(ledger, name) for name in manifest.input_schema.secret}


def converter(hasher: Hasher, recorded: Kind | None, wanted: Kind) -> Convert:
    """From a value that was recorded as one kind of field to what a category or an entity would have recorded."""

    def convert(value: Any) -> str | None:
        with suppress(ValueError):  # A number too long to be exact identifies nothing.
            text = value if value is None or recorded == "category" else values.category(value)
            return hasher.entity(text) if wanted == "entity" else text
        return None

    if recorded == wanted:
        return lambda value: value
    return convert if recorded in ("category", "number", "boolean") else lambda _: None


def history_cells(
    ledger: Ledger, recipe: Recipe, policies: Sequence[str], inputs: Sequence[bytes]
) -> dict[str, list[str | None]]:
    """The columns that identify the entities of recorded payments."""
    rows, cells = list(map(unpack_inputs, inputs)), {}
    for column in recipe.columns:
        wanted: Kind = "category" if column in recipe.categories else "entity"
        convert = {
            policy: converter(ledger.hasher, ledger.policy(policy).input_schema.kinds.get(column), wanted)
            for policy in set(policies)
        }
        cells[column] = [convert[policy](row.get(column)) for policy, row in zip(policies, rows, strict=True)]
    return cells
