"""Writing payments together with their history: those that are decided now, and those of a backfill."""

import os
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fraudgate.arrays import Floats, Ints, Matrix
from fraudgate.bundles.bundle import Bundle
from fraudgate.decisions.costs import Costs
from fraudgate.features.history.recipe import Recipe
from fraudgate.inputs.labels import NewLabel
from fraudgate.inputs.payments import Payments
from fraudgate.ledger.caches import cache_for, updating_history
from fraudgate.ledger.configurations import Configuration
from fraudgate.ledger.migrations import format_of
from fraudgate.ledger.payments import Entry, StoredPayment
from fraudgate.ledger.tables import Part, Tables, pack_inputs
from fraudgate.times import DAY

if TYPE_CHECKING:
    from fraudgate.ledger.core import Ledger


class NewPayments(NamedTuple):
    ids: Sequence[str]
    """All different."""
    digests: Sequence[bytes]
    inputs: Sequence[object]
    """Each is something that msgspec encodes as a map from names to values."""
    payments: Payments


class Answers(NamedTuple):
    replies: Sequence[bytes]
    probabilities: Floats
    actions: Ints
    features: Matrix


class Recorded(NamedTuple):
    replies: dict[str, bytes]
    """By id, for the payments that were new. The rest is about the same payments."""
    probabilities: Floats
    actions: Ints
    history_seconds: float | None


class PastPayment(NamedTuple):
    id: str
    time: float | None
    inputs: dict[str, Any]


Decide = Callable[[Sequence[str], Payments, Matrix | None], Answers]
"""From ids, payments and their history features."""


class Recorder(Part):
    def __init__(
        self, ledger: "Ledger", tables: Tables, bundle: Bundle, model: str | None, costs: Costs | None
    ) -> None:
        super().__init__(ledger, tables)
        self._configuration = configuration = Configuration.of(bundle, model, costs)
        ledger.configurations.register(configuration)
        self.hiders = ledger.text_fields.hiders(bundle.manifest)
        """Each text field's values must pass through its function here before they are recorded."""
        recipe = Recipe.of(configuration.input_schema)
        self._history = cache_for(ledger, tables, recipe) if recipe else None
        if self._history:
            self._history.build()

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
            return self._add(new, decide, None)
        # History must see each payment once and in order, so the lookup and the update share a transaction.
        with self._sql.transaction():
            if known := self._tables.find("seq", new.ids):
                rows = [at for at, each in enumerate(new.ids) if each not in known]
                if not rows:
                    return Recorded({}, np.empty(0), np.empty(0, np.int64), None)
                ids, digests, inputs = ([column[at] for at in rows] for column in new[:-1])
                new = NewPayments(ids, digests, inputs, new.payments.take(np.array(rows)))  # type: ignore[arg-type]
            started = time.perf_counter()
            with self._history.counting(new.payments) as features:
                seconds = time.perf_counter() - started
                return self._add(new, decide, features)._replace(history_seconds=seconds)

    def _add(self, new: NewPayments, decide: Decide, history: Matrix | None) -> Recorded:
        payments, now, configuration = new.payments, time.time(), self._configuration.id
        replies, probabilities, actions, matrix = decide(new.ids, payments, history)
        times = [None] * len(payments) if payments.times is None else payments.times.tolist()
        columns = (payments.amounts, probabilities, actions, matrix.view(f"V{matrix[0].nbytes}").ravel())
        entries = [
            Entry(
                each, now, moment, amount if amount == amount else None, configuration, pack_inputs(inputs),
                probability, action, digest, features, reply.decode(),
            )
            for each, digest, inputs, moment, reply, amount, probability, action, features in zip(
                *new[:-1], times, replies, *(column.tolist() for column in columns), strict=True
            )
        ]  # fmt: skip
        by_id = dict(zip(new.ids, replies, strict=True))
        if not (repeated := self._ledger.payments.add(entries)):
            return Recorded(by_id, probabilities, actions, None)
        is_new = np.array([each not in repeated for each in new.ids])
        return Recorded(
            {each: by_id[each] for each in by_id.keys() - repeated}, probabilities[is_new], actions[is_new], None
        )

    def load(
        self, past: Sequence[PastPayment], labels_for: Callable[[dict[str, StoredPayment]], Sequence[NewLabel]]
    ) -> tuple[int, int]:
        """Add past payments and their labels in one transaction, and return how many of each were new.

        `labels_for` is shown the payments that the ledger already has under these ids, and may raise to refuse them.
        """
        now, amount, configuration = time.time(), self._configuration.input_schema.amount or "", self._configuration.id
        entries = [
            Entry(each.id, now, each.time, each.inputs.get(amount), configuration, pack_inputs(each.inputs))
            for each in past
        ]
        with updating_history(self._ledger, self._tables):
            known = self._ledger.payments.add(entries)
            return len(past) - len(known), self._ledger.labels.backfill(labels_for(self._ledger.payments.find(known)))

    def optimise(self) -> None:
        """Do now the maintenance that a long load has made due. It would otherwise fall among live requests."""
        self._sql.optimise()

    def check(self, *, recovering: bool) -> None:
        """Raise unless a payment could be recorded now."""
        # A full disk or a standby still answers reads, and a disk too full for a batch may have room for a few bytes.
        self._sql.set_meta("heartbeat", os.urandom(65_536 if recovering else 8).hex())
        format_of(self._tables.database)
        self._ledger.payments.answers([""])
        if recovering:  # A standby that has taken over may lack the latest rows.
            self._ledger.configurations.register(self._configuration)
        if self._history:
            self._history.step()
