"""Loading past payments into the ledger. It is safe to repeat, beside the service."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fraudgate.bundles.bundle import Bundle
from fraudgate.decisions.actions import APPROVE
from fraudgate.errors import DataError
from fraudgate.inputs import possible_times
from fraudgate.inputs.event_types import EVENT_CODES
from fraudgate.inputs.files.records import LABEL_REPORTED_AT, Records, read_all
from fraudgate.inputs.files.table import Table
from fraudgate.inputs.labels import NewLabel
from fraudgate.jobs.plausibility import unusual_amounts
from fraudgate.ledger import ROWS_PER_LOAD, Configuration, Ledger, NewPayments, StoredPayment


class Backfilled(NamedTuple):
    payments: int
    known: int
    """Rows that the ledger already had."""
    labels: int
    conflicts: int
    """Rows that were left out, as their ids are those of other payments."""
    events: int


class PastPayment(NamedTuple):
    id: str
    time: float | None
    inputs: dict[str, Any]


def backfill(
    ledger: Ledger,
    bundle: Bundle,
    data: Path,
    advance: Callable[[int], None] = lambda rows: None,
    *,
    skip_conflicts: bool = False,
    any_amounts: bool = False,
) -> Backfilled:
    """The whole file is checked before any of it is loaded."""
    table, schema = Table(data), bundle.schema
    records = read_all(table, schema)
    records.require_distinct_ids(table, schema.id)
    _check_times(records, bundle, data)
    if not any_amounts and (doubt := unusual_amounts(bundle.manifest, records.payments)):
        raise DataError(f"{data}: {doubt} If they are right, pass --any-amounts.")
    loader = _Loader(ledger, bundle, data, skip_conflicts)
    records = loader.hidden(records)
    loader.check_ids(records)
    if (times := records.payments.times) is not None:
        records = records.take(np.argsort(times, kind="stable"))
    totals = np.zeros(len(Backfilled._fields), np.int64)
    for part in _parts(records):
        totals += loader.load(part)
        advance(len(part))
    loader.recorder.optimise()
    return Backfilled(*totals.tolist())


def _parts(records: Records) -> Iterator[Records]:
    for start in range(0, len(records), ROWS_PER_LOAD):
        yield records.take(slice(start, start + ROWS_PER_LOAD))


def _check_times(records: Records, bundle: Bundle, data: Path) -> None:
    schema, times, now = bundle.schema, records.payments.times, time.time()
    column, at = " and ".join(schema.time), 0
    try:
        for at in () if times is None else (int(times.argmin()), int(times.argmax())):
            possible_times.check_payment(records.payments.times[at], bundle.manifest.training.period)  # type: ignore[index]
        column = schema.label_time or LABEL_REPORTED_AT
        # The report time of a legitimate payment is often a placeholder, and says nothing that history needs.
        for at in np.flatnonzero(~np.isnan(records.reported_at) & (records.reported_frauds == 1)).tolist():
            possible_times.check_report(records.reported_at[at], None if times is None else times[at], now)
    except ValueError as error:
        raise DataError(
            f'{data}, row {records.rows[at]:,}: "{column}" {error}. Correct it or remove the row.'
        ) from None


class _Loader:
    def __init__(self, ledger: Ledger, bundle: Bundle, data: Path, skip_conflicts: bool) -> None:
        self._ledger, self._schema, self._data, self._skip_conflicts = ledger, bundle.schema, data, skip_conflicts
        configuration = Configuration.of(bundle)
        self.recorder = ledger.recorder(configuration)
        self._hiders = ledger.side_for(configuration).hiders(bundle.schema)
        self._seen: Counter[bytes] = Counter()

    def hidden(self, records: Records) -> Records:
        """With card numbers replaced as they are in a request. Each distinct value is hashed once."""
        return replace(records, payments=records.payments.hidden(self._hiders))

    def check_ids(self, records: Records) -> None:
        for part in _parts(records) if not self._skip_conflicts and self._ledger.payments.newest() else ():
            if known := self._ledger.payments.find(part.ids.drop_nulls()):
                part = part.take(part.ids.is_in(list(known)).fill_null(False).arg_true().to_numpy().astype(np.int64))
                self._conflicts(part, self._as_new(part), known)

    def load(self, part: Records) -> Backfilled:
        """The payments, and then their labels and events. A second run adds those, if this one is cut short."""
        new, now = self._as_new(part), time.time()
        added = self.recorder.load(new)
        known = self._ledger.payments.find(set(new.ids).difference(added)) if len(added) < len(part) else {}
        # Another process may have recorded one of these ids since the file was checked.
        conflicts = self._conflicts(part, new, known)
        labels, may_be_legitimate = [], part.payments.times is None or bool(known)
        for at in np.flatnonzero(
            ~part.estimated & ((part.labels == 1) | (part.labels == 0) & may_be_legitimate)
        ).tolist():
            payment, is_fraud = _payment(new, at), bool(part.labels[at])
            if payment.id not in conflicts and (is_fraud or self._needs_saying(payment, known.get(payment.id), now)):
                labels.append(_label(payment, is_fraud, float(part.reported_at[at]), now))
        labelled = self._ledger.labels.backfill(labels)
        events = [
            (new.ids[at], code)
            for code in EVENT_CODES.values()
            for at in np.flatnonzero(part.outcomes >> code & 1).tolist()
            if new.ids[at] not in conflicts
        ]
        happened = self._ledger.events.backfill([each for each, _ in events], [code for _, code in events])
        return Backfilled(len(added), len(part) - len(added) - len(conflicts), labelled, len(conflicts), happened)

    def _needs_saying(self, payment: PastPayment, stored: StoredPayment | None, now: float) -> bool:
        """Whether a file's "legitimate" tells the ledger anything.

        Of a recent payment it only means that no chargeback has come yet, and an old one is legitimate by its age,
        unless it was declined.
        """
        was_stopped = stored is not None and stored.decision not in (None, APPROVE)
        return payment.time is None or (was_stopped and payment.time + self._schema.label_maturity_seconds < now)

    def _as_new(self, part: Records) -> NewPayments:
        ids, inputs = part.ids.to_list(), part.payments.as_recorded(self._schema)
        for at in part.ids.is_null().arg_true().to_list():
            # An id from the content makes a second run a repeat. Identical rows are told apart by their count.
            digest = self._ledger.hasher.request(inputs[at])
            self._seen[digest] += 1
            ids[at] = f"backfill-{digest.hex()}-{self._seen[digest]}"
        return NewPayments(ids, (), inputs, part.payments)

    def _conflicts(self, part: Records, new: NewPayments, known: dict[str, StoredPayment]) -> set[str]:
        """The ids that the ledger has with other content. They are refused, unless they are to be skipped."""
        found = set()
        for at, row in enumerate(part.rows.tolist() if known else ()):
            payment = _payment(new, at)
            if payment.id in known and (difference := self._difference(payment, known[payment.id])):
                if not self._skip_conflicts:
                    raise DataError(
                        f'{self._data}, row {row:,}: "{self._schema.id}" is already recorded with other content '
                        f"({difference}). Give these payments ids of their own or, if they are the same payments, "
                        "pass --skip-conflicts to keep what the ledger has."
                    )
                found.add(payment.id)
        return found

    def _difference(self, payment: PastPayment, stored: StoredPayment) -> str | None:
        """Only fields that both have a value for can differ, since a file may lack what a request had."""
        ours, theirs, moment = payment.inputs, stored.inputs, stored.time
        if ours == theirs:
            return None
        schema, before, hasher = self._schema, stored.schema, self._ledger.hasher
        pairs: dict[str, tuple[Any, Any]] = {
            name: (ours[name], theirs.get(name)) for name in schema.numeric if name in before.numeric
        }
        for name in schema.textual if schema.spelling == before.spelling else ():
            texts = (
                ours[name],
                self._ledger.text_fields.converted(theirs.get(name), before.kinds.get(name), schema.kinds[name]),
            )
            pairs[name] = (texts[0] and hasher.cards_in(texts[0]), texts[1] and hasher.cards_in(texts[1]))
        differs = {name: not _alike(*pair) for name, pair in pairs.items() if None not in pair}
        if moment is not None and payment.time is not None:
            differs[schema.time[0]] = abs(moment - payment.time) >= 1  # A file may have whole seconds only.
        if not differs:
            return "they have no field in common"
        return next((f'"{name}" differs' for name, is_other in differs.items() if is_other), None)


def _payment(new: NewPayments, at: int) -> PastPayment:
    times = new.payments.times
    return PastPayment(new.ids[at], None if times is None else float(times[at]), new.inputs[at])  # type: ignore[arg-type]


def _alike(one: Any, other: Any) -> bool:
    """A file may hold its numbers in single precision."""
    return bool(one == other or (isinstance(one, float) and np.float32(one) == np.float32(other)))


def _label(payment: PastPayment, is_fraud: bool, reported_at: float, now: float) -> NewLabel:
    """A time that is missing or cannot be true is left out. A fraud with an impossible one was refused earlier."""
    try:
        possible_times.check_report(reported_at, payment.time, now)
    except ValueError:
        return NewLabel(payment.id, is_fraud)
    return NewLabel(payment.id, is_fraud, reported_at)
