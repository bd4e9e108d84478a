"""Opening a ledger, and recording and finding payments."""

import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec

from fraudgate.errors import LedgerError
from fraudgate.ledger.backends.base import Connection, Database, Row
from fraudgate.ledger.backends.sqlite import SQLite
from fraudgate.ledger.configurations import Policy
from fraudgate.ledger.hashing import Hasher
from fraudgate.ledger.ids import IdCipher, with_id
from fraudgate.ledger.migrations import format_of, migrate
from fraudgate.settings import Settings

PAUSE_BETWEEN_WRITES = 0.002
"""Seconds that long jobs wait after each transaction, so that live requests get their turn."""


class Entry(NamedTuple):
    """A row of `payments`. A payment that was backfilled has no decision, digest, features or reply."""

    id: str
    recorded_at: float
    event_time: float | None
    amount: float | None
    policy: str
    inputs: bytes
    """See `pack_inputs`."""
    probability: float | None = None
    decision: int | None = None
    digest: bytes | None = None
    features: bytes | None = None
    reply: str | None = None


# MessagePack is half the size of JSON for numbers, and four times as quick to write.
pack_inputs = msgspec.msgpack.Encoder().encode
unpack_inputs = msgspec.msgpack.Decoder(dict[str, Any]).decode

_PAYMENTS = f"payments ({', '.join(Entry._fields)})"


class Ledger:
    def __init__(self, location: str | Path, *, hash_key: str | None = None, create: bool = True) -> None:
        """`location` is a SQLite path or a postgresql:// URL."""
        self.database = database = _database_at(str(location), create=create, keeps_key=not hash_key)
        self._policies: dict[str, Policy] = {}
        try:
            with self.connection.transaction():
                if is_new := not format_of(database):
                    if not create:
                        raise LedgerError(f"The ledger {database.name} is empty. Check FRAUDGATE_LEDGER.")
                    database.check_new()
                self.hasher = Hasher(hash_key or database.hash_key(create=is_new))
                self.ids = IdCipher(self.hasher.id_key, self.hasher.entity)
                if not is_new and self._meta("hash_key") != self.hasher.fingerprint:
                    raise LedgerError(
                        f"The ledger {database.name} was made with another hash key, and with this one it would know "
                        "no card and no retry. Set FRAUDGATE_HASH_KEY to its own key."
                    )
                migrate(database, self.ids)
                if is_new:
                    self.connection.insert("meta", [("hash_key", self.hasher.fingerprint)])
        except BaseException:
            self.close()
            raise

    @classmethod
    def open(cls, settings: Settings, *, create: bool = True) -> Self:
        if settings.ledger_is_off:
            raise LedgerError("FRAUDGATE_LEDGER is off, and this needs a ledger. Set it to a path or a URL.")
        key = settings.hash_key.get_secret_value() if settings.hash_key else None
        return cls(settings.ledger.get_secret_value(), hash_key=key, create=create)

    @property
    def connection(self) -> Connection:
        return self.database.connection

    def close(self) -> None:
        """A process must do this before it forks. A child that inherits a SQLite connection can lose commits."""
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def register(self, policy: Policy) -> None:
        row = (policy.id, time.time(), policy.model_dump_json())
        with self.connection.transaction():
            for column in policy.input_schema.secret:
                earlier = {each.input_schema.kinds.get(column) for each in self.policies().values()}
                if "category" in earlier and "entity" not in earlier:
                    self.connection.insert("meta", [(f"ignores_case:{column}", "")], "ON CONFLICT DO NOTHING")
            self.connection.insert("policies", [row], "ON CONFLICT DO NOTHING")

    def ignores_case(self, column: str) -> bool:
        """True of an entity column that began as a category, whose earlier values have lost their letter case."""
        return self._meta(f"ignores_case:{column}") is not None

    def _meta(self, name: str) -> str | None:
        value: str | None = self.connection.value("SELECT value FROM meta WHERE name = ?", [name])
        return value

    def policy(self, policy_id: str) -> Policy:
        if policy_id not in self._policies:
            document = self.connection.value("SELECT document FROM policies WHERE id = ?", [policy_id])
            self._policies[policy_id] = Policy.model_validate_json(document)
        return self._policies[policy_id]

    def policies(self) -> dict[str, Policy]:
        """Oldest first."""
        rows = self.connection.execute("SELECT id FROM policies ORDER BY created_at")
        return {policy_id: self.policy(policy_id) for (policy_id,) in rows}

    def add(self, entries: Sequence[Row]) -> set[str]:
        """Record rows of `Entry` with distinct ids, and return the ids that were there already."""
        stored = [self.ids.stored(entry[0]) for entry in entries]
        rows: dict[str, Row] = {}
        repeated = set()
        for name, entry in zip(stored, entries, strict=True):
            if name in rows:  # One id, both as it was sent and as it is stored.
                repeated.add(entry[0])
            elif name is entry[0]:
                rows[name] = entry
            else:
                rows[name] = (name, *entry[1:-1], entry[-1] and with_id(entry[-1], entry[0], name))
        if known := self.connection.add_payments(_PAYMENTS, list(rows.values())):
            repeated |= {entry[0] for name, entry in zip(stored, entries, strict=True) if name in known}
        return repeated

    def find(self, columns: str, ids: Iterable[str]) -> dict[str, Row]:
        """For each of `ids` that is recorded, its id as it is stored and then `columns`."""
        stored = {each: self.ids.stored(each) for each in ids}
        rows = {row[0]: row for row in self.connection.find_payments(columns, list(set(stored.values())))}
        return {each: rows[name] for each, name in stored.items() if name in rows} if rows else {}

    def answers(self, ids: Iterable[str]) -> dict[str, tuple[bytes | None, str | None]]:
        """The digest and the reply of each id that is recorded."""
        return {
            each: (digest, reply and with_id(reply, stored, each))
            for each, (stored, digest, reply) in self.find("digest, reply", ids).items()
        }

    def payments_clock(self) -> float | None:
        """What time it is by the latest payments, which in a replay is not today. None if they have no times."""
        rows = self.connection.execute("SELECT event_time FROM payments ORDER BY seq DESC LIMIT 5")
        latest = sorted(moment for (moment,) in rows if moment is not None)
        # The median, so that one wrong time cannot move it.
        return min(latest[(len(latest) - 1) // 2], time.time()) if latest else None

    def check_writable(self, *, thoroughly: bool = False) -> None:
        """Write something real, since a full disk or a read-only standby still answers reads."""
        # A disk that is too full for a group of decisions can still have room for a few bytes.
        row = ("heartbeat", os.urandom(65_536 if thoroughly else 8).hex())
        self.connection.insert("meta", [row], "ON CONFLICT (name) DO UPDATE SET value = excluded.value")


def _database_at(location: str, *, create: bool, keeps_key: bool) -> Database:
    if location.startswith(("postgresql://", "postgres://")):
        from fraudgate.ledger.backends.postgres import PostgreSQL  # psycopg is an extra.

        return PostgreSQL(location)
    if "://" in location or location == ":memory:":
        raise LedgerError("FRAUDGATE_LEDGER must be a SQLite path, a postgresql:// URL, or off.")
    return SQLite(Path(location).expanduser(), create=create, keeps_key=keeps_key)
