"""Writing payments together with their history: those that are decided now, and those of a backfill."""

import os
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import repeat
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fraudgate.arrays import Floats, Ints, Matrix
from fraudgate.features.history.recipe import Recipe
from fraudgate.inputs.payments import Payments
from fraudgate.ledger.configurations import Configuration
from fraudgate.ledger.migrations import format_of
from fraudgate.ledger.tables import PAUSE_BETWEEN_WRITES, Part, Tables, pack_inputs
from fraudgate.times import DAY

if TYPE_CHECKING:
    from fraudgate.ledger.core import Ledger


ROWS_PER_LOAD = 4096
"""History copies a state once for all of its payments in a load, so long ones are quicker."""
_ROWS_PER_COMMIT = 2048


class NewPayments(NamedTuple):
    ids: Sequence[str]
    """All different."""
    digests: Sequence[bytes]
    inputs: Sequence[object]
    """Each is something that msgspec encodes as a map from names to values."""
    payments: Payments

    def take(self, rows: list[int] | None) -> "NewPayments":
        """None takes them all."""
        if rows is None:
            return self
        ids, digests, inputs = ([column[at] for at in rows] if column else [] for column in self[:-1])
        return NewPayments(ids, digests, inputs, self.payments.take(np.array(rows)))  # type: ignore[arg-type]


class Answers(NamedTuple):
    replies: Sequence[bytes]
    probabilities: Floats
    actions: Ints
    features: Matrix
    steering: Sequence[Sequence[str | None]] = ()
    """The columns `rule`, `matched` and `segment` of `Entry`, unless they are all empty."""

    def take(self, rows: Ints) -> "Answers":
        replies, *steering = [[column[at] for at in rows.tolist()] for column in (self.replies, *self.steering)]
        return Answers(replies, self.probabilities[rows], self.actions[rows], self.features[rows], steering)


class Recorded(NamedTuple):
    ids: Sequence[str]
    """Of the payments that were new."""
    answers: Answers | None
    history_seconds: float | None


Decide = Callable[[Sequence[str], Payments, Matrix | None], Answers]
"""From ids, payments and their history features."""


class Recorder(Part):
    def __init__(self, ledger: "Ledger", tables: Tables, configuration: Configuration) -> None:
        super().__init__(ledger, tables)
        self._configuration = configuration
        ledger.configurations.register(configuration)
        recipe = Recipe.of(configuration.input_schema)
        self._history = ledger.histories.of(recipe) if recipe else None

    def missing_history(self) -> str | None:
        """What the ledger lacks, as a phrase that follows its name."""
        if not self._history:
            return None
        if unloaded := self._history.unloaded_entities():
            return f"has none for {' or '.join(unloaded)}"
        since = (self._ledger.payments.clock() or 0) - 30 * DAY
        broken = [
            name for name in self._configuration.input_schema.secret if self._ledger.text_fields.lost_case(name, since)
        ]
        return (
            f'lacks it for the payments that had "{broken[0]}" as a category, which lost their letter case'
            if broken
            else None
        )

    def preview_history(self, payments: Payments) -> Matrix | None:
        """The features that these payments would get. Nothing is written."""
        return self._history.describe(payments) if self._history else None

    def record(self, new: NewPayments, decide: Decide) -> Recorded:
        """Decide and record the payments whose ids the ledger does not have."""
        if self._history is None:
            return self._add(new, decide, None)[0]
        started = time.perf_counter()
        with self._history.adding(new.ids, new.payments, describe=True) as addition:
            seconds = time.perf_counter() - started
            if addition.rows == []:
                return Recorded((), None, None)
            recorded, addition.seqs = self._add(new.take(addition.rows), decide, addition.features)
        return Recorded(*recorded[:-1], seconds)

    def _add(self, new: NewPayments, decide: Decide, history: Matrix | None) -> tuple[Recorded, list[int]]:
        replies, probabilities, actions, matrix, steering = answers = decide(new.ids, new.payments, history)
        features = matrix.view(f"V{matrix[0].nbytes}").ravel().tolist()
        given = [each if each == each else None for each in probabilities.tolist()]
        added = self._insert(new, given, actions.tolist(), new.digests, features, map(bytes.decode, replies), *steering)
        if len(added) == len(new.ids):
            return Recorded(new.ids, answers, None), list(added.values())
        rows = np.array([each in added for each in new.ids]).nonzero()[0]
        return Recorded([new.ids[at] for at in rows.tolist()], answers.take(rows), None), list(added.values())

    def _insert(self, new: NewPayments, *decided: Iterable[object]) -> dict[str, int]:
        """`decided` are the remaining columns of `Entry`, if the payments have decisions."""
        payments = new.payments
        times = repeat(None) if payments.times is None else payments.times.tolist()
        amounts = [amount if amount == amount else None for amount in payments.amounts.tolist()]
        columns = (new.ids, repeat(time.time()), times, amounts, repeat(self._configuration.id))
        rows, added = list(zip(*columns, map(pack_inputs, new.inputs), *decided, strict=False)), {}
        for start in range(0, len(rows), _ROWS_PER_COMMIT):
            if start:
                time.sleep(PAUSE_BETWEEN_WRITES)
            added.update(self._ledger.payments.add(rows[start : start + _ROWS_PER_COMMIT]))
        return added

    def load(self, past: NewPayments) -> Collection[str]:
        """Record up to ROWS_PER_LOAD past payments, which have no digests, and return the ids that were new."""
        if self._history is None:
            return self._insert(past)
        with self._history.adding(past.ids, past.payments, describe=False) as addition:
            added = {} if addition.rows == [] else self._insert(past.take(addition.rows))
            addition.seqs = list(added.values())
        return added

    def optimise(self) -> None:
        """Do now the maintenance that a long load has made due. It would otherwise fall among live requests."""
        if self._history:
            self._history.save(wait=False)
        self._sql.optimise()
        if self._history:
            self._history.save()

    def catch_up(self, *, load: bool = False) -> None:
        """As `History.catch_up`, if the bundle has history."""
        if self._history:
            self._history.catch_up(load=load)

    def check(self, *, recovering: bool) -> None:
        """Raise unless a payment could be recorded now."""
        # A full disk or a standby still answers reads, and a disk too full for a batch may have room for a few bytes.
        self._sql.set_meta("heartbeat", os.urandom(65_536 if recovering else 8).hex())
        format_of(self._tables.database)
        self._ledger.payments.answers([""])
        if recovering:  # A standby that has taken over may lack the latest rows.
            self._ledger.configurations.register(self._configuration)
        self.catch_up()
