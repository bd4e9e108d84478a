"""Entity states in the ledger: a cache of its payments and labels, one for each recipe, that can always be rebuilt.

A recipe's row says how far through the payments and labels its states have got. Whoever uses the states
first counts the events beyond that, so a backfill, a label import or a new recipe needs no special path.
"""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from hashlib import blake2b
from typing import TYPE_CHECKING

import numpy as np

from fraudgate.arrays import Matrix
from fraudgate.features.history import counting, kernel
from fraudgate.features.history.counting import Change, Events, Key
from fraudgate.features.history.recipe import Recipe
from fraudgate.inputs.payments import Payments, Texts
from fraudgate.ledger.backends.base import Row
from fraudgate.ledger.tables import PAUSE_BETWEEN_WRITES, Part, Tables

if TYPE_CHECKING:
    from fraudgate.ledger.core import Ledger

EVENTS_PER_STEP = 400
_CLOCK_PAYMENTS = 1000
"""Time has surely passed the earliest of this many payments in a row, unless every one is wrongly dated."""

_PROGRESS = f"""SELECT last_payment, last_label, (SELECT MAX(seq) FROM payments), (SELECT MAX(seq) FROM labels),
    (SELECT MIN(event_time) FROM payments WHERE seq <= last_payment
        AND seq > CASE WHEN last_payment - ? > {_CLOCK_PAYMENTS} THEN last_payment - {_CLOCK_PAYMENTS} ELSE ? END)
    FROM recipes WHERE fingerprint = ?"""
_NEW_PAYMENTS = """SELECT seq, policy, inputs, recorded_at, event_time, amount FROM payments
    WHERE seq > ? ORDER BY seq LIMIT ?"""
_NEW_LABELS = """SELECT new.seq, p.policy, p.inputs, p.recorded_at, p.event_time, p.amount,
    new.won * new.is_fraud, new.dated, old.is_fraud, old.dated
    FROM labels new JOIN payments p ON p.seq = new.payment LEFT JOIN labels old ON old.seq = new.replaces
    WHERE new.seq > ? ORDER BY new.seq LIMIT ?"""


class HistoryCache(Part):
    def __init__(self, ledger: "Ledger", tables: Tables, recipe: Recipe) -> None:
        super().__init__(ledger, tables)
        counting.warm_up(recipe)
        self.recipe = recipe
        self._prefixes = [recipe.fingerprint + bytes([owner]) for owner in range(len(recipe.owners) + 1)]
        self._noted, self._earliest = 0, (np.inf, np.inf)

    def build(self) -> None:
        """Count every event that the states have not seen, in short transactions unless the caller is in one."""
        while self.step() >= EVENTS_PER_STEP:
            time.sleep(0 if self._sql.in_transaction else PAUSE_BETWEEN_WRITES)

    def unloaded_entities(self) -> list[str]:
        """Entities of which no payment has been counted."""
        sql = "SELECT 1 FROM history WHERE owner > ? AND owner < ? LIMIT 1"
        names = [name for name, _ in self.recipe.entities]
        return [name for owner, name in enumerate(names) if not self._sql.value(sql, self._prefixes[owner : owner + 2])]

    @contextmanager
    def counting(self, payments: Payments) -> Iterator[Matrix]:
        """A transaction that gives these payments' features and counts them. The block must record the payments."""
        with self._sql.transaction():
            self.build()  # Other writers keep the states up to date, so there is seldom anything to do.
            yield self._advance(Events.of(payments), describe=True)
            sql = "UPDATE recipes SET last_payment = (SELECT MAX(seq) FROM payments) WHERE fingerprint = ?"
            self._sql.execute(sql, [self.recipe.fingerprint])

    def describe(self, payments: Payments) -> Matrix:
        """The features that these payments would get. Nothing is written."""
        return counting.advance(self.recipe, Events.of(payments), self._try_out)

    def forget(self, cells: Mapping[str, Sequence[str | None]], column: str) -> None:
        """Delete the states of these payments' entities and pairs that are identified by `column`."""
        keys = {
            (owner, row)
            for owner, columns in enumerate(self.recipe.owners)
            if column in columns and cells.keys() >= set(columns)
            for row in zip(*[cells[name] for name in columns], strict=True)
            if None not in row
        }
        self._sql.among("DELETE FROM history WHERE owner IN (*)", self._row_keys(keys))

    def step(self) -> int:
        """Count some unseen events, payments before labels. Fewer than EVENTS_PER_STEP means no more are left."""
        sql, fingerprint = self._sql, self.recipe.fingerprint
        with sql.transaction():
            while not (progress := sql.execute(_PROGRESS, [self._noted, self._noted, fingerprint])):
                sql.execute("DELETE FROM history WHERE owner > ? AND owner < ?", [fingerprint, self._prefixes[-1]])
                sql.insert(
                    "recipes (fingerprint, document, last_payment, last_label)",
                    [(fingerprint, self.recipe.model_dump_json(), 0, 0)],
                )
            ((payment, label, newest_payment, newest_label, earliest),) = progress
            self._note_times(payment, earliest)
            payments = sql.execute(_NEW_PAYMENTS, [payment, EVENTS_PER_STEP]) if (newest_payment or 0) > payment else []
            has_room = len(payments) < EVENTS_PER_STEP
            labels = (
                sql.execute(_NEW_LABELS, [label, EVENTS_PER_STEP]) if has_room and (newest_label or 0) > label else []
            )
            if payments or labels:
                self._count(payments, labels)
                marks = [payments[-1][0] if payments else payment, labels[-1][0] if labels else label, fingerprint]
                sql.execute("UPDATE recipes SET last_payment = ?, last_label = ? WHERE fingerprint = ?", marks)
            return len(payments) + len(labels)

    def _note_times(self, counted: int, earliest: float | None) -> None:
        """Follow the earliest time in this block of payments and in the one before."""
        before, current = self._earliest
        if counted // _CLOCK_PAYMENTS != self._noted // _CLOCK_PAYMENTS:
            before, current = current, np.inf
        self._noted, self._earliest = counted, (before, current if earliest is None else min(current, earliest))

    def _advance(self, events: Events, *, describe: bool) -> Matrix:
        clock = min(*self._earliest, events.table[:, kernel.TIME].min())
        return counting.advance(self.recipe, events._replace(clock=clock), self._update, describe=describe)

    def _count(self, payments: list[Row], labels: list[Row]) -> None:
        # An event has its payment's configuration, inputs and arrival, and then the kernel's columns.
        events = [(*row[1:], 1, 0, None) for row in payments]
        for _, *payment, is_fraud, reported_at, was_fraud, was_reported_at in labels:
            events += [(*payment, 0, -1, was_reported_at)] * bool(was_fraud)
            events += [(*payment, 0, 1, reported_at)] * bool(is_fraud)
        if not (events := [event for event in events if event[3] is not None]):
            return
        cells = self._ledger.text_fields.history_cells(self.recipe, [event[:2] for event in events])
        texts = {column: Texts.of(found) for column, found in cells.items()}
        numbers = np.array([event[2:] for event in events], dtype=np.float64)
        self._advance(Events(numbers[:, 1:].copy(), texts, numbers[:, 0]), describe=False)

    def _row_keys(self, keys: Iterable[Key]) -> list[bytes]:
        prefixes = self._prefixes
        return [prefixes[owner] + blake2b("\0".join(parts).encode()).digest()[:13] for owner, parts in keys]

    def _try_out(self, keys: list[Key], change: Change) -> list[Row]:
        """The rows that `change` would make of these keys' states."""
        owners = self._row_keys(keys)
        found = {
            row[0]: row
            for row in self._sql.among("SELECT owner, last_time, state FROM history WHERE owner IN (*)", owners)
        }
        rows = [found.get(owner, (owner, 0.0, b"")) for owner in owners]
        states, times = change([row[2][4 : 4 + int.from_bytes(row[2][:4])] for row in rows])
        return [
            (row[0], max(row[1], moment), _padded(state))
            for row, state, moment in zip(rows, states, times, strict=True)
        ]

    def _update(self, keys: list[Key], change: Change) -> None:
        ending = "ON CONFLICT (owner) DO UPDATE SET last_time = excluded.last_time, state = excluded.state"
        self._sql.insert("history (owner, last_time, state)", self._try_out(keys, change), ending)


def _padded(state: bytes) -> bytes:
    """A row that keeps its length is rewritten in place, where one that grows rearranges several pages."""
    size = len(state)
    return b"".join((size.to_bytes(4), state, bytes(-size % 512 if size > 64 else 0)))
