"""The history of one recipe. Before it describes a payment, it counts whatever has been recorded since it last did."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from fraudgate.arrays import Floats, Matrix
from fraudgate.features.history import counting, kernel, keys
from fraudgate.features.history.counting import Updates
from fraudgate.features.history.generation import States
from fraudgate.features.history.keys import Cells
from fraudgate.features.history.recipe import Recipe
from fraudgate.features.history.warming import warm_up
from fraudgate.inputs.payments import Payments
from fraudgate.ledger.history.log import Log
from fraudgate.ledger.history.memory import ROWS_BETWEEN_SAVES, Memory
from fraudgate.ledger.history.position import Position, Stale
from fraudgate.ledger.history.saved import Checkpoint, SavedStates
from fraudgate.ledger.tables import Part, Tables

if TYPE_CHECKING:
    from fraudgate.ledger.core import Ledger

Answer = TypeVar("Answer")

_LONG_BACKLOG = 3 * ROWS_BETWEEN_SAVES
"""Saved states are this far behind only if no process is following the ledger with this recipe."""
_MOST_ATTEMPTS = 100


class _Change(NamedTuple):
    features: Matrix
    states: States
    then: Checkpoint
    """With its position still to be moved."""


@dataclass(slots=True)
class Addition:
    rows: list[int] | None
    """The payments that the ledger lacks, or None if that is all of them."""
    features: Matrix | None
    seqs: Sequence[int] = ()
    """To be set to the sequence numbers of those that were recorded."""


class History(Part):
    def __init__(self, ledger: "Ledger", tables: Tables, recipe: Recipe) -> None:
        super().__init__(ledger, tables)
        self.recipe, self.saved = recipe, SavedStates(ledger, tables, recipe)
        self._log = Log(ledger, tables, recipe)
        self._memory: Memory | None = None
        self._lock, self._pid = threading.Lock(), os.getpid()
        warm_up(recipe)

    def unloaded_entities(self) -> list[str]:
        """Entities of which no payment has been counted. States that are far behind are rebuilt and saved first."""

        def check(memory: Memory) -> frozenset[int]:
            if memory.saved_backlog() > _LONG_BACKLOG or len(memory.now.entities) < len(self.recipe.entities):
                self._follow(memory)
                memory.save()
            return memory.now.entities

        with self._locked():
            loaded = self._trying(check)
        return [name for at, (name, _) in enumerate(self.recipe.entities) if at not in loaded]

    def catch_up(self, *, load: bool = False) -> None:
        """Count what others have recorded, so that the next payment has less to wait for.

        With `load`, the saved states are first checked and, if they fit, read whole, unless some are in memory already.
        """

        def caught_up(memory: Memory) -> None:
            if load:
                memory.load()
            self._follow(memory)

        with self._locked():
            self._trying(caught_up)

    def save(self, *, if_in_use: bool = False, wait: bool = True) -> None:
        """Catch up and save, so that a process which starts has nothing to count.

        `if_in_use` leaves alone a history that is far behind. Without `wait`, it is saved in the background.
        """

        def saved(memory: Memory) -> None:
            if not if_in_use or memory.saved_backlog() <= _LONG_BACKLOG:
                self._follow(memory)
                memory.save() if wait else memory.start_saving(is_paced=False)

        with self._locked():
            self._trying(saved)

    def describe(self, payments: Payments) -> Matrix:
        """The features that these payments would get. Nothing is counted."""

        def described(memory: Memory) -> Matrix:
            self._follow(memory)
            return self._change(memory, *self._updates(payments), describe=True).features

        with self._locked():
            return self._trying(described)

    @contextmanager
    def adding(self, ids: Sequence[str], payments: Payments, *, describe: bool) -> Iterator[Addition]:
        """The block records the payments that are new. Unless it records them all, they are read back like others'."""

        def prepared(memory: Memory) -> tuple[Memory, list[int] | None, _Change | None]:
            known = self._follow(memory, ids)
            rows = [at for at, each in enumerate(ids) if each not in known] if known else None
            if rows == []:
                return memory, rows, None
            updates = self._updates(payments if rows is None else payments.take(np.array(rows)))
            change = self._change(memory, *updates, describe=describe)
            memory.make_room(change.states, is_live=describe)
            return memory, rows, change

        with self._locked():
            memory, rows, change = self._trying(prepared)
            yield (addition := Addition(rows, change.features if change else None))
            if change and len(addition.seqs) == len(ids if rows is None else rows):
                paid, *others = memory.now.position
                position = Position(paid.with_own(addition.seqs), *others)
                memory.put(change.states, change.then.at(position))

    def prune(self, before: float) -> None:
        """Delete the saved states that have had nothing since a time."""

        def pruned(_: Memory) -> None:
            with self.saved.locked(wait=True):
                self.saved.begin_epoch()  # Workers would otherwise save again the old states that they have in memory.
            with self.saved.locked(wait=True):
                self.saved.prune(before)

        self.save(if_in_use=True)
        with self._locked():
            self._trying(pruned)

    def close(self) -> None:
        """The states stay in memory."""
        if self._memory:
            self._memory.wait()
        self.saved.cache.close()

    def _locked(self) -> threading.Lock:
        if self._pid != os.getpid():  # Another thread of the parent may have been halfway through a change.
            self._lock, self._pid, self._memory = threading.Lock(), os.getpid(), None
        return self._lock

    def _trying(self, job: Callable[[Memory], Answer]) -> Answer:
        """Whenever the states in memory turn out to be stale, start again from the saved ones."""
        attempts = furthest = 0
        while (attempts := attempts + 1) <= _MOST_ATTEMPTS:
            with suppress(Stale):
                if self._memory is None:
                    self._log.restart()
                    size = partial(_size_of, self._ledger)
                    self._memory = Memory(self.saved, self._log, size, self._tables.database.close)
                    if self._memory.now.position.rows > furthest:  # Another process is ahead, which is no failure.
                        attempts, furthest = 0, self._memory.now.position.rows
                return job(self._memory)
            self._memory = None
        raise Stale

    def _follow(self, memory: Memory, ids: Sequence[str] = ()) -> set[str]:
        """Count every row that has been committed. Returns those of `ids` that are recorded."""
        while True:
            news = self._log.read(memory.now.position, ids)
            if news.source != memory.source or memory.is_stale:
                raise Stale
            if news.updates is not None:
                change = self._change(memory, news.updates, news.cells, describe=False)
                memory.make_room(change.states, is_live=not news.has_more)
                memory.put(change.states, change.then.at(news.position))
            elif news.position != memory.now.position:
                memory.now = memory.now.at(news.position)
            if not news.has_more:
                return news.known

    def _updates(self, payments: Payments) -> tuple[Floats, Cells]:
        return Updates.of(payments).table, {column: payments.texts[column].cells() for column in self.recipe.columns}

    def _change(self, memory: Memory, updates: Floats, cells: Cells, *, describe: bool) -> _Change:
        found, slots = keys.keys_of(self.recipe, cells)
        position, clock, entities, _ = memory.now
        if len(times := updates[:, kernel.TIME] if describe else updates[updates[:, kernel.PAID] > 0, kernel.TIME]):
            clock = clock.after(float(times.min()), len(times))
        if len(entities) < len(self.recipe.entities):
            entities |= keys.entities_among(found)
        states = memory.states_of(found)
        features, states = counting.advance(self.recipe, updates, slots, states, clock.passed, describe=describe)
        return _Change(features, states, Checkpoint(position, clock, entities))


def _size_of(ledger: "Ledger") -> int:
    return ledger.histories.megabytes << 20
