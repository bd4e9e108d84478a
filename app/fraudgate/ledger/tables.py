"""Opening a ledger's database, and what the parts of `Ledger` share. Nothing outside this package sees it."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from fraudgate.errors import LedgerError
from fraudgate.ledger.backends.base import Connection, Database, Row
from fraudgate.ledger.backends.sqlite import SQLite
from fraudgate.ledger.hashing import Hasher
from fraudgate.ledger.ids import IdCipher
from fraudgate.ledger.migrations import format_of, is_outdated, migrate

if TYPE_CHECKING:
    from fraudgate.ledger.core import Ledger

PAUSE_BETWEEN_WRITES = 0.0005
"""Seconds that long jobs wait after each transaction, so that live requests can take the write lock."""

# MessagePack is half the size of JSON for numbers, and four times as quick to write.
pack_inputs = msgspec.msgpack.Encoder().encode
unpack_inputs = msgspec.msgpack.Decoder(dict[str, Any]).decode


class Tables:
    def __init__(self, location: str, hash_key: str | None, *, create: bool) -> None:
        self.database = database = _database_at(location, create=create, keeps_key=not hash_key)
        try:
            # Only a migration takes the lock, so that a paused process does not keep others from starting.
            with database.connection.transaction() if is_outdated(database) else nullcontext():
                if is_new := not format_of(database):
                    if not create:
                        raise LedgerError(f"The ledger {database.name} is empty. Check FRAUDGATE_LEDGER.")
                    database.check_new()
                self.hasher = Hasher(hash_key or database.hash_key(create=is_new))
                self.ids = IdCipher(self.hasher.id_key, self.hasher.entity)
                if not is_new and database.connection.meta("hash_key") != self.hasher.fingerprint:
                    raise LedgerError(
                        f"The ledger {database.name} was made with another hash key, and with this one it would know "
                        "no card and no retry. Set FRAUDGATE_HASH_KEY to its own key."
                    )
                migrate(database, self.ids)
                if is_new:
                    database.connection.set_meta("hash_key", self.hasher.fingerprint)
        except BaseException:
            database.close()
            raise

    def find(self, columns: str, ids: Iterable[str]) -> dict[str, Row]:
        """For each of `ids` that is recorded, its id as it is stored and then `columns`."""
        stored = dict(zip(sent := list(ids), self.ids.all_stored(sent), strict=True))
        rows = {row[0]: row for row in self.database.connection.find_payments(columns, list(set(stored.values())))}
        return {each: rows[name] for each, name in stored.items() if name in rows} if rows else {}

    def find_after(
        self, sql: str, arguments: Sequence[Any], width: int, ids: Sequence[str]
    ) -> tuple[list[Row], set[str]]:
        """As `Connection.find_after`, for ids as they were sent."""
        stored = self.ids.all_stored(list(ids))
        rows, known = self.database.connection.find_after(sql, arguments, width, stored)
        return rows, {each for each, name in zip(ids, stored, strict=True) if name in known} if known else known


class Part:
    """One group of the ledger's methods."""

    def __init__(self, ledger: "Ledger", tables: Tables) -> None:
        self._ledger, self._tables = ledger, tables

    @property
    def _sql(self) -> Connection:
        return self._tables.database.connection


def _database_at(location: str, *, create: bool, keeps_key: bool) -> Database:
    if location.startswith(("postgresql://", "postgres://")):
        from fraudgate.ledger.backends.postgres import PostgreSQL  # psycopg is an extra.

        return PostgreSQL(location)
    if "://" in location or location == ":memory:":
        raise LedgerError("FRAUDGATE_LEDGER must be a SQLite path, a postgresql:// URL, or off.")
    return SQLite(Path(location).expanduser(), create=create, keeps_key=keeps_key)
