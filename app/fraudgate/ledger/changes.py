"""The append-only log of who changed what. The policy in force is its latest entry of that kind."""

import getpass
import os
import time
from contextlib import suppress
from typing import Literal, NamedTuple

import msgspec

from fraudgate.ledger.tables import Part
from fraudgate.times import iso

Kind = Literal["policy", "pinned_policy", "list", "key", "costs", "model"]
LONGEST_REASON = 1000
_COLUMNS = "seq, recorded_at, actor, kind, subject, old, new, reason"


class Actor(NamedTuple):
    """Who makes a change, and why."""

    name: str
    reason: str | None = None

    @classmethod
    def of_this_process(cls, reason: str | None = None) -> "Actor":
        user = f"uid {os.getuid()}"
        with suppress(KeyError, OSError):  # A container's user may have no name.
            user = os.environ.get("SUDO_USER") or getpass.getuser()
        return cls(f"user:{user}", reason)


class Change(msgspec.Struct):
    """`subject` is a policy's version, a list's or a key's name, or a bundle's version."""

    seq: int
    at: str
    actor: str
    kind: str
    subject: str | None
    old: str | None
    new: str | None
    reason: str | None


class Changes(Part):
    def newest(self) -> int:
        """A sequence number, or 0. Changes commit in order, so a reader that has seen this one has seen them all."""
        return int(self._sql.value("SELECT MAX(seq) FROM changes") or 0)

    def add(self, actor: Actor, kind: Kind, subject: str | None, old: str | None, new: str | None) -> int:
        """Within a transaction that makes the change, it is a part of that."""
        reason = actor.reason and self._ledger.hasher.cards_in(actor.reason[:LONGEST_REASON]).replace("\0", "")
        with self._sql.transaction():
            row = (time.time(), actor.name, kind, subject, old, new, reason or None)
            self._sql.insert("changes (recorded_at, actor, kind, subject, old, new, reason)", [row])
            return self.newest()

    def set(self, actor: Actor, kind: Kind, subject: str | None, new: str) -> bool:
        """Record a new value of something of which there is one, unless it has that value already."""
        if self.latest(kind) == new:
            return False
        with self._sql.transaction():
            if (old := self.latest(kind)) != new:
                self.add(actor, kind, subject, old or None, new)
        return old != new

    def latest(self, kind: Kind, subject: str | None = None) -> str:
        """The value that it was last given, or nothing."""
        condition, arguments = ("AND subject = ?", [subject]) if subject else ("", [])
        sql = f"SELECT new FROM changes WHERE kind = ? {condition} ORDER BY seq DESC LIMIT 1"
        return self._sql.value(sql, [kind, *arguments]) or ""

    def read(self, *, before: int = 2**62, kind: str | None = None, most: int = 50) -> list[Change]:
        """Newest first."""
        condition, arguments = ("AND kind = ?", [kind]) if kind else ("", [])
        sql = f"SELECT {_COLUMNS} FROM changes WHERE seq < ? {condition} ORDER BY seq DESC LIMIT ?"
        return [
            Change(seq, iso(int(at)), *rest) for seq, at, *rest in self._sql.execute(sql, [before, *arguments, most])
        ]
