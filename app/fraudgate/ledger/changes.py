"""The append-only log of who changed what. The policy in force is its latest entry of that kind."""

import os
import pwd
import time
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from typing import Literal, NamedTuple, get_args

import msgspec

from fraudgate.errors import SettingsError
from fraudgate.ledger.configurations import Configuration
from fraudgate.ledger.tables import Part
from fraudgate.text_tables import printable
from fraudgate.times import iso

Kind = Literal["policy", "pinned_policy", "list", "key", "costs", "model", "promotion"]
KINDS: tuple[Kind, ...] = get_args(Kind)
ANONYMOUS = "anonymous"
"""The caller of a service that has no keys."""
LONGEST_REASON = 1000
_COLUMNS = "seq, recorded_at, actor, kind, subject, old, new, reason"


class Actor(NamedTuple):
    """Who makes a change, and why."""

    name: str
    reason: str | None = None

    @classmethod
    def of_this_process(cls, reason: str | None = None) -> "Actor":
        """The account that runs it, and whoever used sudo to get there. USER is not read, since anyone can set it."""
        if reason and len(reason) > LONGEST_REASON:
            raise SettingsError(f"--note has {len(reason):,} characters. Shorten it to {LONGEST_REASON:,}.")
        account = f"uid {os.getuid()}"
        with suppress(KeyError):  # A container's user may have no name.
            account = pwd.getpwuid(os.getuid()).pw_name
        person = printable(os.environ.get("SUDO_USER", "")[:64]) or account
        return cls(f"user:{account}" if person == account else f"user:{person} as {account}", reason)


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
        # PostgreSQL takes no NUL, and neither store takes the surrogates that stand for a command's undecodable bytes.
        reason = (actor.reason or "").replace("\0", "").encode(errors="replace").decode()
        reason = self._ledger.hasher.cards_in(reason)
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

    def set_serving(self, actor: Actor, bundle: Configuration, values: Mapping[Kind, tuple[str | None, str]]) -> None:
        """Note the bundle that now serves, and `set` each kind's subject and value: all of that, or none."""
        # Without a change no lock is taken, so that a paused process does not keep a service from starting.
        has_changed = any(self.latest(kind) != new for kind, (_, new) in values.items())
        with self._sql.transaction() if has_changed else nullcontext():
            self._ledger.configurations.set_serving(bundle)
            for kind, (subject, new) in values.items():
                self.set(actor, kind, subject, new)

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
