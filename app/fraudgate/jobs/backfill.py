"""Loading past payments into the ledger. It is safe to repeat, beside the service."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fraudgate.bundles.bundle import Bundle
from fraudgate.errors import DataError
from fraudgate.features.history.recipe import Recipe
from fraudgate.inputs import possible_times
from fraudgate.inputs.files.records import LABEL_REPORTED_AT, Records, read_all
from fraudgate.inputs.files.table import Table
from fraudgate.inputs.schema import Schema
from fraudgate.ledger.configurations import Policy
from fraudgate.ledger.core import Entry, Ledger, pack_inputs, unpack_inputs
from fraudgate.ledger.labels import Report, current_caches, file_in_transaction, prepare_caches
from fraudgate.ledger.text_fields import converter, hiders

_ROWS_PER_TRANSACTION = 384
_HASHES_KEPT = 100_000


class Backfilled(NamedTuple):
    payments: int
    known: int
    """Rows that the ledger already had."""
    labels: int
    conflicts: int
    """Rows that were left out, as their ids are those of other payments."""


def backfill(
    ledger: Ledger,
    bundle: Bundle,
    data: Path,
    advance: Callable[[int], None] = lambda rows: None,
    *,
    skip_conflicts: bool = False,
) -> Backfilled:
    """The whole file is checked before any of it is loaded."""
    table, schema = Table(data), bundle.schema
    records = read_all(table, schema)
    records.require_distinct_ids(table, schema.id)
    _check_times(records, bundle, data)
    loader = _Loader(ledger, bundle, data, skip_conflicts)
    loader.check_ids(records)
    if (times := records.payments.times) is not None:
        records = records.take(np.argsort(times, kind="stable"))
    if recipe := Recipe.of(schema):
        from fraudgate.ledger.history import HistoryCache  # Numba loads only for bundles that need it.

        HistoryCache(ledger, recipe).build()
    prepare_caches(ledger)
    totals = np.zeros(len(Backfilled._fields), np.int64)
    for part in _parts(records):
        totals += loader.load(part)
        advance(len(part))
    ledger.connection.finish_loading()
    return Backfilled(*totals.tolist())


def _parts(records: Records) -> Iterator[Records]:
    for start in range(0, len(records), _ROWS_PER_TRANSACTION):
        yield records.take(slice(start, start + _ROWS_PER_TRANSACTION))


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
        ledger.register(policy := Policy.of(bundle))
        self._policy = policy.id
        self._hide = {name: lru_cache(_HASHES_KEPT)(hide) for name, hide in hiders(ledger, bundle.manifest).items()}
        self._seen: Counter[bytes] = Counter()

    def check_ids(self, records: Records) -> None:
        for part in _parts(records) if not self._skip_conflicts else ():
            if known := self._ledger.find("seq", part.ids.drop_nulls()):
                part = part.take(part.ids.is_in(list(known)).fill_null(False).arg_true().to_numpy().astype(np.int64))
                self._conflicts(part, self._entries(part), list(known))

    def load(self, part: Records) -> Backfilled:
        ledger = self._ledger
        entries = self._entries(part)  # Live requests get their turn meanwhile.
        with ledger.connection.transaction(), current_caches(ledger):
            known = ledger.add(entries)
            # Another process may have recorded one of these ids since the file was checked.
            conflicts = self._conflicts(part, entries, list(known))
            declined = {each for each, (_, decision) in ledger.find("decision", known).items() if decision}
            columns = (part.labels.tolist(), part.estimated.tolist(), part.reported_at.tolist())
            reports = [
                _report(entry, label == 1, reported_at)
                for entry, label, estimated, reported_at in zip(entries, *columns, strict=True)
                if not estimated and entry.id not in conflicts
                if label == 1 or (label == 0 and _needs_saying(entry, self._schema, entry.id in declined))
            ]
            labels = file_in_transaction(ledger, reports, source="backfill").count("recorded")
        return Backfilled(len(entries) - len(known), len(known) - len(conflicts), labels, len(conflicts))

    def _entries(self, part: Records) -> list[Entry]:
        schema, now, entries = self._schema, time.time(), []
        times = [None] * len(part) if part.payments.times is None else part.payments.times.tolist()
        for given, moment, inputs in zip(part.ids.to_list(), times, part.payments.as_requests(schema), strict=True):
            for name, hide in self._hide.items():
                inputs[name] = hide(inputs[name])
            if given is None:
                # An id from the content makes a second run a repeat. Identical rows are told apart by their count.
                digest = self._ledger.hasher.request(inputs)
                self._seen[digest] += 1
                given = f"backfill-{digest.hex()}-{self._seen[digest]}"
            amount = inputs.get(schema.amount or "")
            entries.append(Entry(given, now, moment, amount, self._policy, pack_inputs(inputs)))
        return entries

    def _conflicts(self, part: Records, entries: list[Entry], known: Sequence[str]) -> set[str]:
        """Those of the `known` ids that the ledger has with other content. They are refused unless to be skipped."""
        recorded, found = self._ledger.find("policy, event_time, inputs", known), set()
        for entry, row in zip(entries, part.rows.tolist(), strict=True):
            if entry.id in recorded and (difference := self._difference(entry, *recorded[entry.id][1:])):
                if not self._skip_conflicts:
                    raise DataError(
                        f'{self._data}, row {row:,}: "{self._schema.id}" is already recorded with other content '
                        f"({difference}). Give these payments ids of their own or, if they are the same payments, "
                        "pass --skip-conflicts to keep what the ledger has."
                    )
                found.add(entry.id)
        return found

    def _difference(self, entry: Entry, policy: str, moment: float | None, packed: bytes) -> str | None:
        """Only fields that both have a value for can differ, since a file may lack what a request had."""
        if packed == entry.inputs:
            return None
        schema, before, hasher = self._schema, self._ledger.policy(policy).input_schema, self._ledger.hasher
        ours, theirs = unpack_inputs(entry.inputs), unpack_inputs(packed)
        pairs: dict[str, tuple[Any, Any]] = {
            name: (ours[name], theirs.get(name)) for name in schema.numeric if name in before.numeric
        }
        for name in schema.textual if schema.spelling == before.spelling else ():
            texts = (ours[name], converter(hasher, before.kinds.get(name), schema.kinds[name])(theirs.get(name)))
            pairs[name] = (texts[0] and hasher.cards_in(texts[0]), texts[1] and hasher.cards_in(texts[1]))
        differs = {name: not _alike(*pair) for name, pair in pairs.items() if None not in pair}
        if moment is not None and entry.event_time is not None:
            differs[schema.time[0]] = abs(moment - entry.event_time) >= 1  # A file may have whole seconds only.
        if not differs:
            return "they have no field in common"
        return next((f'"{name}" differs' for name, is_other in differs.items() if is_other), None)


def _alike(one: Any, other: Any) -> bool:
    """A file may hold its numbers in single precision."""
    return bool(one == other or (isinstance(one, float) and np.float32(one) == np.float32(other)))


def _report(entry: Entry, is_fraud: bool, reported_at: float) -> Report:
    """A time that cannot be true is left out. Only a legitimate payment's can get this far."""
    try:
        possible_times.check_report(reported_at, entry.event_time, entry.recorded_at)
    except ValueError:
        return Report(entry.id, is_fraud)
    return Report(entry.id, is_fraud, reported_at)


def _needs_saying(entry: Entry, schema: Schema, declined: bool) -> bool:
    """Whether a file's "legitimate" tells the ledger anything.

    Of a recent payment it only means that no chargeback has come yet, and an old one is legitimate by its age,
    unless it was declined.
    """
    if entry.event_time is None:
        return True
    return declined and entry.event_time + schema.label_maturity_seconds < entry.recorded_at
