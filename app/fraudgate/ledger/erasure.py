"""Deleting all that the ledger holds about one cardholder, under whichever bundle it was recorded."""

from contextlib import suppress
from typing import NamedTuple

from fraudgate.errors import DataError
from fraudgate.inputs import card_numbers, values
from fraudgate.inputs.schema import Schema
from fraudgate.ledger.core import Ledger, pack_inputs, unpack_inputs
from fraudgate.ledger.labels import history_caches
from fraudgate.ledger.pruning import ROWS_PER_DELETE, delete, scan
from fraudgate.ledger.text_fields import entity_hash, history_cells


class Erased(NamedTuple):
    payments: int
    advice: str
    """About copies that the database keeps, and that only its administrator can remove."""


class _Match(NamedTuple):
    seq: int
    policy: str
    inputs: bytes
    columns: frozenset[str]
    """Those that hold the value. There are none if only the id does."""


class _Search:
    """One value of one column and, if it is a card number, that number in any field or id."""

    def __init__(self, ledger: Ledger, entity: str, value: str) -> None:
        self._ledger = ledger
        try:
            key = values.key(value)
        except ValueError as error:
            raise DataError(f"The value {error}.") from None
        if key is None:
            raise DataError("The value is empty. Give the card number, or whatever else identifies the entity.")
        self._card = key if card_numbers.is_card_number(key) else None
        schemas = {name: policy.input_schema for name, policy in ledger.policies().items()}
        self.column = _column_of(entity, list(schemas.values()), anywhere=self._card is not None)
        self._stored = {name: self._as_stored(schema, value) for name, schema in schemas.items()}
        self.hashes = {each for stored in self._stored.values() for each in stored if values.is_hash(each)}
        self._card_texts = [key, str(ledger.hasher.entity(key))] if self._card else []

    def _as_stored(self, schema: Schema, value: str) -> set[str | float]:
        kind, key = schema.kinds.get(self.column), values.key(value, schema.spelling)
        if kind == "entity":
            return {str(hide(key)) for hide in (self._ledger.hasher.entity, entity_hash(self._ledger, self.column))}
        if kind == "category":
            return {str(values.category(value, schema.spelling))}
        with suppress(ValueError):
            if kind == "number" and values.key(float(value)) == key:
                return {float(value)}
        return set()

    def condition(self) -> tuple[str, list[bytes | str]]:
        """SQL that finds every match, and a few more."""
        needles = {pack_inputs(each) for stored in self._stored.values() for each in stored}
        needles |= {text.encode() for text in self._card_texts}
        tests = [f"{self._ledger.database.find_in_inputs} > 0"] * len(needles)
        if self._card:
            return f"({' OR '.join([*tests, 'id LIKE ?'])})", [*needles, f"{values.ENCRYPTED_ID}%"]
        return f"({' OR '.join(tests) or 'FALSE'})", [*needles]

    def match(self, seq: int, payment_id: str, policy: str, packed: bytes) -> _Match | None:
        inputs = unpack_inputs(packed)
        columns = {name for name, cell in inputs.items() if any(text in _text(cell) for text in self._card_texts)}
        if inputs.get(self.column) in self._stored.get(policy, self.hashes):
            columns.add(self.column)
        in_id = self._card in [found.digits for found in card_numbers.find(self._ledger.ids.sent(payment_id))]
        return _Match(seq, policy, packed, frozenset(columns)) if columns or in_id else None


def _text(cell: object) -> str:
    return cell if isinstance(cell, str) else ""


def _column_of(entity: str, schemas: list[Schema], *, anywhere: bool) -> str:
    secret = {column for schema in schemas for column in schema.secret}
    named = {name: columns[0] for schema in schemas for name, columns in schema.entities.items() if len(columns) == 1}
    if (column := named.get(entity, entity)) in secret or anywhere:
        return column
    known = ", ".join(sorted(named.keys() | secret)) or "none, as no bundle with [entities] has used it"
    raise DataError(f"The ledger has no entity or entity column of that name. It has: {known}.")


def erase(ledger: Ledger, entity: str, value: str, *, dry_run: bool = False) -> Erased:
    """Remove the payments, labels and history of one entity."""
    search, caches, erased = _Search(ledger, entity, value), history_caches(ledger), 0
    for rows in scan(ledger, "seq, id, policy, inputs", *search.condition()):
        found = [match for row in rows if (match := search.match(*row))]
        erased += len(found)
        for start in range(0, 0 if dry_run else len(found), ROWS_PER_DELETE):
            part = found[start : start + ROWS_PER_DELETE]
            with ledger.connection.transaction():
                delete(ledger, [match.seq for match in part])
                for column in frozenset[str]().union(*(match.columns for match in part)):
                    _, policies, inputs, _ = zip(*(match for match in part if column in match.columns), strict=True)
                    for cache in caches:
                        cache.forget(history_cells(ledger, cache.recipe, policies, inputs), column)
    if dry_run:
        return Erased(erased, "")
    # An entity's state can outlast its payments, if those were pruned.
    with ledger.connection.transaction():
        for cache in caches:
            cache.forget({search.column: [str(each) for each in search.hashes]}, search.column)
    return Erased(erased, ledger.database.scrub())
