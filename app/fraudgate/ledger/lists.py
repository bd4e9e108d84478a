"""The lists, kept as the changes that made them. One row holds many entries, so that a million load at once."""

import threading
from collections.abc import Sequence
from math import inf
from typing import TYPE_CHECKING, Literal, NamedTuple

import msgspec
import numpy as np

from fraudgate.decisions.lists import Keys, ListChange, Lists
from fraudgate.inputs.values import HASH
from fraudgate.ledger.backends.base import as_json
from fraudgate.ledger.changes import Actor
from fraudgate.ledger.tables import Part, Tables
from fraudgate.times import iso

if TYPE_CHECKING:
    from fraudgate.ledger.core import Ledger

_KEYS_PER_ROW = 65_536
_ROWS_PER_READ = 32


class NewEntries(NamedTuple):
    field: str
    keys: Keys
    shown: Sequence[str]
    """For each key, its value as a person may see it. It is empty for an entity's values."""
    ranges: Sequence[str]

    @property
    def size(self) -> int:
        return len(self.keys) + len(self.ranges)


class Addition(NamedTuple):
    entries: NewEntries
    expires_at: float
    actor: str
    reason: str | None


class StoredLists(Part):
    def __init__(self, ledger: "Ledger", tables: Tables) -> None:
        super().__init__(ledger, tables)
        self._lists, self._followed, self._lock = Lists(tables.hasher.entity), 0, threading.Lock()

    def current(self) -> Lists:
        """Always the same object, brought up to date."""
        sql = """SELECT seq, name, field, operation, expires_at, entry_keys, ranges FROM list_changes
            WHERE seq > ? ORDER BY seq LIMIT ?"""
        with self._lock:
            changes, after = [], self._followed
            while rows := self._sql.execute(sql, [after, _ROWS_PER_READ]):
                after = rows[-1][0]
                for _, name, field, operation, expires_at, keys, ranges in rows:
                    expiry = inf if expires_at is None else expires_at
                    changes.append(
                        ListChange(name, field, operation, expiry, _unpacked(keys), msgspec.json.decode(ranges))
                    )
            if changes:
                self._lists.apply(changes)
            self._followed = after
        return self._lists

    def change(
        self,
        actor: Actor,
        name: str,
        operation: Literal["add", "remove", "replace"],
        entries: NewEntries,
        expires_at: float | None = None,
    ) -> None:
        """All of it, or none. `replace` first removes the list's other entries for that field."""
        field, keys, shown, ranges = entries
        summary = f"{field}: {_described(entries)}" + (f", until {iso(int(expires_at))}" if expires_at else "")
        old, new = {"add": (None, summary), "remove": (summary, None), "replace": (f"{field}: all", summary)}[operation]
        parts = [
            (keys[at : at + _KEYS_PER_ROW].astype("<u8").tobytes(), as_json(shown[at : at + _KEYS_PER_ROW]), "[]")
            for at in range(0, len(keys), _KEYS_PER_ROW)
        ] + [(b"", "[]", as_json(ranges))] * bool(ranges)
        target = "list_changes (change, name, field, operation, expires_at, entry_keys, shown, ranges)"
        with self._sql.transaction():
            change = self._ledger.changes.add(actor, "list", name, old, new)
            if operation == "replace":
                self._sql.insert(target, [(change, name, field, "clear", None, b"", "[]", "[]")])
                sql = "DELETE FROM list_changes WHERE name = ? AND field = ? AND change < ?"
                self._sql.execute(sql, [name, field, change])
            for part in parts:
                kind = "remove" if operation == "remove" else "add"
                self._sql.insert(target, [(change, name, field, kind, expires_at, *part)])

    def additions(self, name: str) -> list[Addition]:
        """Newest first, and including entries that have since expired or been removed."""
        sql = """SELECT l.field, l.entry_keys, l.shown, l.ranges, l.expires_at, c.actor, c.reason FROM list_changes l
            JOIN changes c ON c.seq = l.change WHERE l.name = ? AND l.operation = 'add' ORDER BY l.seq DESC"""
        return [
            Addition(
                NewEntries(field, _unpacked(keys), msgspec.json.decode(shown), msgspec.json.decode(ranges)),
                inf if expires_at is None else expires_at,
                actor,
                reason,
            )
            for field, keys, shown, ranges, expires_at, actor, reason in self._sql.execute(sql, [name])
        ]


def _unpacked(keys: bytes) -> Keys:
    return np.frombuffer(keys, "<u8").astype(np.uint64)


def as_shown(key: int) -> str:
    """An entity's entry: the start of its hash."""
    return f"{HASH}{key:016x}"


def _described(entries: NewEntries) -> str:
    if entries.size > 5:
        return f"{entries.size:,} entries"
    return ", ".join([*(entries.shown or map(as_shown, entries.keys.tolist())), *entries.ranges]) or "no entries"
