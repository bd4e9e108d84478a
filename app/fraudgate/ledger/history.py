"""Entity states in the ledger: a cache of its events, one for each recipe, that can always be rebuilt.

A recipe's row says how far through the payments and labels its states have got. Whoever uses the states
first counts the events beyond that, so a backfill, a label import or a new recipe needs no special path.
"""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from hashlib import blake2b

import numpy as np

from fraudgate.arrays import Matrix
from fraudgate.features.history import counting
from fraudgate.features.history.counting import Events, Key
from fraudgate.features.history.recipe import Recipe
from fraudgate.inputs.payments import Payments, Texts
from fraudgate.ledger.backends.base import Row
from fraudgate.ledger.core import PAUSE_BETWEEN_WRITES, Ledger
from fraudgate.ledger.text_fields import history_cells

EVENTS_PER_STEP = 400
_CLOCK_PAYMENTS = 1000
"""Time has surely passed the earliest of this many payments in a row, unless every one is wrongly dated."""

_PROGRESS = """SELECT last_payment, last_label,
    (SELECT MAX(seq) FROM payments), (SELECT MAX(seq) FROM labels) FROM recipes WHERE fingerprint = ?"""
_NEW_PAYMENTS = """SELECT seq, policy, inputs, recorded_at, event_time, amount FROM payments
    WHERE seq > ? ORDER BY seq LIMIT ?"""
_NEW_LABELS = """SELECT new.seq, p.policy, p.inputs, p.recorded_at, p.event_time, p.amount,
    new.won * new.is_fraud, new.dated, old.is_fraud, old.dated
    FROM labels new JOIN payments p ON p.seq = new.payment LEFT JOIN labels old ON old.seq = new.replaces
    WHERE new.seq > ? ORDER BY new.seq LIMIT ?"""
_EARLIEST = """SELECT MIN(event_time)
    FROM (SELECT event_time FROM payments WHERE seq <= ? ORDER BY seq DESC LIMIT ?) AS latest"""


class HistoryCache:
    """Apart from `build`, its methods run inside a transaction that the caller holds."""

    def __init__(self, ledger: Ledger, recipe: Recipe) -> None:
        """The first for a recipe loads the kernel, which takes a second or more: make it outside a transaction."""
        counting.warm_up(recipe)
        self._ledger, self.recipe = ledger, recipe
        self._prefixes = [recipe.fingerprint + bytes([owner]) for owner in range(len(recipe.owners) + 1)]
        self._clock_seq, self._clock = 0, -np.inf

    def build(self, advance: Callable[[int], None] = lambda events: None) -> None:
        """Count every event that the states have not seen, in short transactions."""
        connection = self._ledger.connection
        while True:
            with connection.transaction():
                counted = self.step()
            advance(counted)
            if counted < EVENTS_PER_STEP:
                return
            time.sleep(PAUSE_BETWEEN_WRITES)

    def unloaded_entities(self) -> list[str]:
        """Entities of which no payment has been counted."""
        sql = "SELECT 1 FROM history WHERE owner > ? AND owner < ? LIMIT 1"
        return [
            name
            for owner, (name, _) in enumerate(self.recipe.entities)
            if not self._ledger.connection.value(sql, self._prefixes[owner : owner + 2])
        ]

    def catch_up(self) -> None:
        """Count what others have recorded. They keep every current recipe up to date, so there is seldom any."""
        while self.step() >= EVENTS_PER_STEP:
            pass

    def describe_and_count(self, payments: Payments) -> Matrix:
        """Follow with `count_as_seen`, once the payments are recorded."""
        return counting.advance(self.recipe, Events.of(payments)._replace(clock=self._clock), _States(self))

    def describe(self, payments: Payments) -> Matrix:
        """The features that these payments would get. Nothing is written, so this needs no transaction."""
        return counting.advance(self.recipe, Events.of(payments), _UnchangedStates(self))

    def count_as_seen(self) -> None:
        sql = "UPDATE recipes SET last_payment = (SELECT MAX(seq) FROM payments) WHERE fingerprint = ?"
        self._ledger.connection.execute(sql, [self.recipe.fingerprint])

    def forget(self, cells: Mapping[str, Sequence[str | None]], column: str) -> None:
        """Delete the states of these payments' entities and pairs that are identified by `column`."""
        keys = {
            (owner, row)
            for owner, columns in enumerate(self.recipe.owners)
            if column in columns and cells.keys() >= set(columns)
            for row in zip(*[cells[name] for name in columns], strict=True)
            if None not in row
        }
        self._ledger.connection.among("DELETE FROM history WHERE owner IN (*)", self._addresses(keys))

    def step(self) -> int:
        """Count some unseen events, payments before labels. Fewer than EVENTS_PER_STEP means no more are left."""
        connection, fingerprint = self._ledger.connection, self.recipe.fingerprint
        while not (progress := connection.execute(_PROGRESS, [fingerprint])):
            connection.execute("DELETE FROM history WHERE owner > ? AND owner < ?", [fingerprint, self._prefixes[-1]])
            connection.insert("recipes", [(fingerprint, self.recipe.model_dump_json(), 0, 0)])
        ((payment, label, newest_payment, newest_label),) = progress
        self._set_clock(payment)
        payments: list[Row] = []
        labels: list[Row] = []
        if (newest_payment or 0) > payment:
            payments = connection.execute(_NEW_PAYMENTS, [payment, EVENTS_PER_STEP])
        if (newest_label or 0) > label and len(payments) < EVENTS_PER_STEP:
            labels = connection.execute(_NEW_LABELS, [label, EVENTS_PER_STEP])
        if not payments and not labels:
            return 0
        events = [(*row[1:], 1, 0, None) for row in payments]
        for _, *about, is_fraud, reported_at, was_fraud, was_reported_at in labels:
            events += [(*about, 0, -1, was_reported_at)] * bool(was_fraud)
            events += [(*about, 0, 1, reported_at)] * bool(is_fraud)
        self._count([event for event in events if event[3] is not None])
        marks = [payments[-1][0] if payments else payment, labels[-1][0] if labels else label]
        connection.execute(
            "UPDATE recipes SET last_payment = ?, last_label = ? WHERE fingerprint = ?", [*marks, fingerprint]
        )
        return len(payments) + len(labels)

    def _set_clock(self, counted: int) -> None:
        """It moves at fixed payments, so that it is the same on every worker, and is seldom read."""
        if (seq := counted - counted % _CLOCK_PAYMENTS) != self._clock_seq:
            earliest = self._ledger.connection.value(_EARLIEST, [seq, _CLOCK_PAYMENTS])
            self._clock_seq, self._clock = seq, -np.inf if earliest is None else earliest

    def _count(self, events: list[Row]) -> None:
        """Each has its payment's policy, inputs and arrival, and then the kernel's columns."""
        if not events:
            return
        cells = history_cells(self._ledger, self.recipe, [event[0] for event in events], [event[1] for event in events])
        texts = {column: Texts.of(found) for column, found in cells.items()}
        numbers = np.array([event[2:] for event in events], dtype=np.float64)
        counted = Events(numbers[:, 1:].copy(), texts, numbers[:, 0], self._clock)
        counting.advance(self.recipe, counted, _States(self), describe=False)

    def _addresses(self, keys: Iterable[Key]) -> list[bytes]:
        prefixes = self._prefixes
        return [prefixes[owner] + blake2b("\0".join(parts).encode()).digest()[:13] for owner, parts in keys]


class _States:
    def __init__(self, cache: HistoryCache) -> None:
        self._address_all, self._connection = cache._addresses, cache._ledger.connection

    def load(self, keys: list[Key]) -> list[bytes]:
        self._addresses = self._address_all(keys)
        rows = self._connection.among("SELECT owner, last_time, state FROM history WHERE owner IN (*)", self._addresses)
        found = {row[0]: row for row in rows}
        self._rows = [found.get(address, (address, 0.0, b"")) for address in self._addresses]
        return [stored[4 : 4 + int.from_bytes(stored[:4])] for _, _, stored in self._rows]

    def save(self, states: list[bytes], times: list[float]) -> None:
        rows = [
            (address, max(last_time, moment), _padded(state))
            for (address, last_time, _), state, moment in zip(self._rows, states, times, strict=True)
        ]
        ending = "ON CONFLICT (owner) DO UPDATE SET last_time = excluded.last_time, state = excluded.state"
        self._connection.insert("history", rows, ending)


def _padded(state: bytes) -> bytes:
    """A row that keeps its length is rewritten in place, where one that grows rearranges several pages."""
    size = len(state)
    return b"".join((size.to_bytes(4), state, bytes(-size % 512 if size > 64 else 0)))


class _UnchangedStates(_States):
    def save(self, states: list[bytes], times: list[float]) -> None:
        pass
