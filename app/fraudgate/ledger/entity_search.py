"""Finding all the payments of one entity, under whichever bundle each was recorded."""

from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from fraudgate.errors import DataError
from fraudgate.inputs import card_numbers, values
from fraudgate.inputs.readers import reader_for
from fraudgate.inputs.schema import Schema
from fraudgate.ledger.tables import Tables, pack_inputs, unpack_inputs

if TYPE_CHECKING:
    from fraudgate.ledger.core import Ledger


class Match(NamedTuple):
    seq: int
    configuration: str
    inputs: bytes
    columns: frozenset[str]
    """Those that hold the value. There are none if only the id does."""


class Search:
    """One value of one column and, if it is a card number, that number in any field or id."""

    def __init__(self, ledger: "Ledger", tables: Tables, entity: str, value: str) -> None:
        self._ledger, self._tables = ledger, tables
        try:
            key = values.key(value)
        except ValueError as error:
            raise DataError(f"The value {error}.") from None
        if key is None:
            raise DataError("The value is empty. Give the card number, or whatever else identifies the entity.")
        self._card = key if card_numbers.is_card_number(key) else None
        schemas = {name: each.input_schema for name, each in ledger.configurations.all().items()}
        self.column = _column_of(entity, list(schemas.values()), anywhere=self._card is not None)
        self._stored = {name: self._as_stored(schema, value) for name, schema in schemas.items()}
        self.hashes = {each for stored in self._stored.values() for each in stored if values.is_hash(each)}
        self._card_texts = [key, str(ledger.hasher.entity(key))] if self._card else []

    def _as_stored(self, schema: Schema, value: str) -> set[str | float]:
        kind, key = schema.kinds.get(self.column), values.key(value, schema.spelling)
        if kind == "entity":
            return {
                str(hide(key))
                for hide in (self._ledger.hasher.entity, self._ledger.text_fields.entity_hash(self.column))
            }
        if kind == "category":
            return {str(reader_for(field, schema)(value)) for field in schema.fields if field.name == self.column}
        with suppress(ValueError):
            if kind == "number" and values.key(float(value)) == key:
                return {float(value)}
        return set()

    def condition(self) -> tuple[str, list[bytes | str]]:
        """SQL that finds every match, and a few more."""
        needles = {pack_inputs(each) for stored in self._stored.values() for each in stored}
        needles |= {text.encode() for text in self._card_texts}
        tests = [f"{self._tables.database.find_in_inputs} > 0"] * len(needles)
        if self._card:
            return f"({' OR '.join([*tests, 'id LIKE ?'])})", [*needles, f"{values.ENCRYPTED_ID}%"]
        return f"({' OR '.join(tests) or 'FALSE'})", [*needles]

    def match(self, seq: int, payment_id: str, configuration: str, packed: bytes) -> Match | None:
        inputs = unpack_inputs(packed)
        columns = {name for name, cell in inputs.items() if any(text in _text(cell) for text in self._card_texts)}
        if inputs.get(self.column) in self._stored.get(configuration, self.hashes):
            columns.add(self.column)
        in_id = self._card in [found.digits for found in card_numbers.find(self._tables.ids.sent(payment_id))]
        return Match(seq, configuration, packed, frozenset(columns)) if columns or in_id else None


def _text(cell: object) -> str:
    return cell if isinstance(cell, str) else ""


def _column_of(entity: str, schemas: list[Schema], *, anywhere: bool) -> str:
    secret = {column for schema in schemas for column in schema.secret}
    named = {name: columns[0] for schema in schemas for name, columns in schema.entities.items() if len(columns) == 1}
    if (column := named.get(entity, entity)) in secret or anywhere:
        return column
    known = ", ".join(sorted(named.keys() | secret)) or "none, as no bundle with [entities] has used it"
    raise DataError(f"The ledger has no entity or entity column of that name. It has: {known}.")
