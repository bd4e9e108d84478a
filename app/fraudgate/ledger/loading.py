"""Loading files into the ledger: past payments, and chargebacks. Both are safe to repeat, beside the service."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import UTC
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fraudgate import values
from fraudgate.bundle import Bundle
from fraudgate.errors import DataError
from fraudgate.files.cells import Cells
from fraudgate.files.records import Records, read_all
from fraudgate.files.table import Table
from fraudgate.history.recipe import Recipe
from fraudgate.ledger.core import Entry, Ledger, pack_inputs
from fraudgate.ledger.labels import Report, current_caches, file_in_transaction, prepare_caches
from fraudgate.ledger.policies import Policy
from fraudgate.schema import DEFAULT_ID, Schema, SchemaFile

_ROWS_PER_TRANSACTION = 384
_HASHES_KEPT = 100_000


class Backfilled(NamedTuple):
    payments: int
    known: int
    """Rows whose ids the ledger already had."""
    labels: int


def backfill(
    ledger: Ledger, bundle: Bundle, data: Path, advance: Callable[[int], None] = lambda rows: None
) -> Backfilled:
    """The whole file is checked before any of it is loaded."""
    table, schema = Table(data), bundle.schema
    records = read_all(table, schema)
    records.require_distinct_ids(table, schema.id)
    if (times := records.payments.times) is not None:
        records = records.take(np.argsort(times, kind="stable"))
    policy = Policy.of(bundle)
    ledger.register(policy)
    if recipe := Recipe.of(schema):
        from fraudgate.ledger.cache import HistoryCache  # Numba loads only for bundles that need it.

        HistoryCache(ledger, recipe).build()
    prepare_caches(ledger)
    payments = labels = 0
    # Live requests get their turn while the next entries are made.
    for part, entries in _entries(ledger, schema, records, policy.id):
        with ledger.connection.transaction(), current_caches(ledger):
            known = ledger.add(entries)
            declined = {each for each, decision in ledger.connection.find_payments("decision", list(known)) if decision}
            reports = [
                Report(entry.id, label == 1, None if math.isnan(reported_at) else reported_at)
                for entry, label, estimated, reported_at in zip(
                    entries, part.labels.tolist(), part.estimated.tolist(), part.reported_at.tolist(), strict=True
                )
                if not estimated and (label == 1 or (label == 0 and _needs_saying(entry, schema, entry.id in declined)))
            ]
            labels += file_in_transaction(ledger, reports, source="backfill").count("recorded")
        payments += len(entries) - len(known)
        advance(len(entries))
    ledger.connection.finish_loading()
    return Backfilled(payments, len(records) - payments, labels)


def _needs_saying(entry: Entry, schema: Schema, declined: bool) -> bool:
    """Whether a file's "legitimate" tells the ledger anything.

    Of a recent payment it only means that no chargeback has come yet, and an old one is legitimate by its age,
    unless it was declined.
    """
    if entry.event_time is None:
        return True
    return declined and entry.event_time + schema.label_maturity_seconds < entry.recorded_at


def _entries(ledger: Ledger, schema: Schema, records: Records, policy: str) -> Iterator[tuple[Records, list[Entry]]]:
    seen: Counter[bytes] = Counter()
    hidden = lru_cache(_HASHES_KEPT)(ledger.hasher.entity)
    for start in range(0, len(records), _ROWS_PER_TRANSACTION):
        part, now, entries = records.take(slice(start, start + _ROWS_PER_TRANSACTION)), time.time(), []
        times = [None] * len(part) if part.payments.times is None else part.payments.times.tolist()
        for given, moment, inputs in zip(part.ids.to_list(), times, part.payments.as_requests(schema), strict=True):
            for name in schema.secret:
                inputs[name] = hidden(inputs[name])
            if given is None:
                # An id from the content makes a second run a repeat. Identical rows are told apart by their count.
                digest = ledger.hasher.request(inputs)
                seen[digest] += 1
                given = f"backfill-{digest.hex()}-{seen[digest]}"
            entries.append(Entry(given, now, moment, inputs.get(schema.amount or ""), policy, pack_inputs(inputs)))
        yield part, entries


class LabelColumns(NamedTuple):
    """What the user said about a chargeback file. None leaves it to the usual names."""

    id: str | None = None
    label: str | None = None
    reported_at: str | None = None
    time_format: str | None = None
    all_fraud: bool = False


def read_reports(path: Path, schema: SchemaFile, named: LabelColumns) -> list[Report]:
    table = Table(path)

    def column(given: str | None, *usual: str | None) -> str | None:
        return given or next((name for name in usual if name and name in table), None)

    id_column = column(named.id, schema.id, DEFAULT_ID) or DEFAULT_ID
    label = column(named.label, "is_fraud", schema.label)
    reported = column(named.reported_at, "reported_at", schema.label_time)
    table.require([id_column])
    # A file of bare ids can only be a list of chargebacks. Any other column might say that some are not.
    if label is None and not named.all_fraud and len(table.columns) > 1 + bool(reported):
        raise DataError(
            f'{path} has no "is_fraud" column. Name the label with --label, or pass --all-fraud if all rows are frauds.'
        )
    time_format = named.time_format or schema.time_format
    instant = partial(values.instant, zone=schema.zone or UTC, time_format=time_format)
    cells, reports = Cells(table, time_format=time_format), []
    for chunk in table.chunks([name for name in (id_column, label, reported) if name]):
        ids = cells.ids(chunk, id_column)
        frauds = cells.booleans(chunk, label) if label else np.ones(chunk.height)
        if named.all_fraud and label:
            if (frauds == 0).any():
                cells.refuse(chunk, label, frauds == 0, "says that this is no fraud. Leave out --all-fraud")
            frauds = np.ones(chunk.height)
        for name, empty in ((id_column, ids.is_null().to_numpy()), (label or "", np.isnan(frauds))):
            if empty.any():
                cells.refuse(chunk, name, empty, "is empty. Fill it in or remove the row")
        times = cells.times(chunk, [reported], instant) if reported else np.full(chunk.height, np.nan)
        reports += [
            Report(each, fraud == 1, moment if moment == moment else None)
            for each, fraud, moment in zip(ids.to_list(), frauds.tolist(), times.tolist(), strict=True)
        ]
    return reports
