"""Labelled payments, ready to be split and fitted on."""

from dataclasses import dataclass
from datetime import UTC
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fraudgate.arrays import Flags, Floats, Ints, Matrix
from fraudgate.errors import DataError
from fraudgate.features.encoder import Encoder, features_of
from fraudgate.inputs import values
from fraudgate.inputs.files.records import LABEL_SOURCE, Records, read_all
from fraudgate.inputs.files.table import Table
from fraudgate.inputs.payments import Payments
from fraudgate.inputs.schema import Schema, SchemaFile
from fraudgate.jobs.scoring import history_of
from fraudgate_training.data import columns, refusals
from fraudgate_training.data.exposure import refuse_whole_values
from fraudgate_training.data.labelling import WITHOUT_LABELS, advice_if_derived
from fraudgate_training.data.leaks import refuse_leaks

FEWEST_OF_A_CLASS = 10
FEWEST_WITHOUT_LABELS = 50


@dataclass(frozen=True)
class Dataset:
    schema: Schema
    payments: Payments
    history: Matrix | None
    labels: Floats
    """0 or 1."""
    notes: tuple[str, ...] = ()
    """What the person who trains should be told about how the data was read."""

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Ints) -> "Dataset":
        history = None if self.history is None else self.history[rows]
        return Dataset(self.schema, self.payments.take(rows), history, self.labels[rows], self.notes)

    def matrix(self, encoder: Encoder) -> Matrix:
        return encoder.matrix(self.payments, self.history)

    @cached_property
    def groups(self) -> Ints:
        """A group number for each row, which rows with identical inputs share."""
        codes = [self.payments.texts[name].codes for name in self.schema.textual]
        return np.unique(_mixed(row_hashes(self.payments), codes), return_inverse=True)[1]


def row_hashes(payments: Payments) -> NDArray[np.uint64]:
    """Hash each row's numbers and time. Bundles store these hashes, so they must never change between releases."""
    parts = [*payments.numbers.T, *([] if payments.times is None else [payments.times])]
    bits = (np.nan_to_num(part + 0.0, nan=np.inf, posinf=np.inf).view(np.int64) for part in parts)
    return _mixed(np.zeros(len(payments), np.uint64), list(bits))


def sketch_hashes(payments: Payments) -> NDArray[np.uint64]:
    """The distinct row hashes, sorted, and cut to 48 bits so that JSON carries them exactly."""
    return np.unique(row_hashes(payments) >> np.uint64(16))


def _mixed(hashes: NDArray[np.uint64], parts: list[Ints]) -> NDArray[np.uint64]:
    for part in parts:
        hashes = hashes ^ part.view(np.uint64)
        for _ in range(2):
            hashes = (hashes ^ (hashes >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return hashes


def load(
    path: Path,
    schema_file: SchemaFile | None = None,
    *,
    label: str | None = None,
    since: str | None = None,
    seed: int = 0,
    needs_labels: bool = True,
) -> Dataset:
    """Unless it `needs_labels`, any payment that is not a reported fraud gets the label 0."""
    table = Table(path)
    if schema_file is None:
        schema_file = columns.default_schema(table, label, needs_label=needs_labels)
    elif label:
        schema_file = schema_file.model_copy(update={"label": label})
    refusals.refuse_omissions(table, schema_file)
    schema = columns.resolve(table, schema_file, needs_label=needs_labels)
    records = read_all(table, schema)
    refusals.refuse_card_categories(table, schema, records.payments)
    refuse_whole_values(schema, records.payments)
    presumed = columns.presumed_filled(table, schema, records)
    schema = columns.as_found(schema, records, presumed)
    _refuse_name_clashes(schema)
    if needs_labels:
        rows, notes = _labelled_rows(records, table, schema, since)
        labels = drawn_labels(records.labels[rows], seed)
        require_both_classes(labels, f'{path}: "{schema.label}"', WITHOUT_LABELS)
    else:
        rows, notes = _from(since, records, table, schema).nonzero()[0], []
        labels = records.reported_frauds[rows]
        _require_usual_payments(labels, path)
    payments = records.payments.take(rows)
    refuse_leaks(path, schema, payments, labels if labels.sum() >= FEWEST_OF_A_CLASS else None)
    if hidden := [name for name in schema.categorical if name in schema.secret]:
        notes.append(f"{', '.join(hidden)}: used as an entity alone, so that the values stay out of the bundle.")
    if presumed:
        notes.append(
            f"{', '.join(presumed)}: not in this export, and required in requests, since fields derived from them are "
            "never missing. List any that a request may lack under `optional`."
        )
    if partitions := [name for name in columns.unasked_partitions(table, schema) if name not in schema.inputs]:
        notes.append(
            f"{', '.join(partitions)}: from the names of folders, and so no input. If requests carry it, list it "
            "under `categorical` or, as a number, under `trusted`."
        )
    # An export never has the ignored columns.
    derived = set(map(values.folded, schema.derived))
    absent = [name for name in schema.ignore if name not in table and values.folded(name) not in derived]
    if absent and LABEL_SOURCE not in table:
        notes.append(f"{', '.join(absent)}: under `ignore`, and not in the file. Check the spelling.")
    if schema.entities and not (schema.label_delay or schema.label_time):
        notes.append("The schema has no label_delay, so history counts a fraud 30 days after its payment.")
    return Dataset(schema, payments, history_of(records, table, schema, rows), labels, tuple(notes))


def drawn_labels(labels: Floats, seed: int) -> Floats:
    """Draw 0 or 1 for each estimated label, which is a probability. That is unbiased, and suits every model."""
    return (np.random.default_rng(seed).random(len(labels)) < labels).astype(np.float64)


def _labelled_rows(records: Records, table: Table, schema: Schema, since: str | None) -> tuple[Ints, list[str]]:
    advice = f"{advice_if_derived(table, schema)} {WITHOUT_LABELS}".lstrip()
    if np.isnan(records.labels).all():
        raise DataError(f'{table.path}: "{schema.label}" is empty in every row. {advice}')
    if (frauds := np.nansum(records.labels)) < FEWEST_OF_A_CLASS and (
        np.isnan(records.labels) & ~records.unknown
    ).any():
        raise DataError(
            f'{table.path}: "{schema.label}" marks {frauds:,.0f} frauds, and is empty in some rows. Training needs a '
            f"label in each row, and at least {FEWEST_OF_A_CLASS} frauds. {advice}"
        )
    return rows_to_fit(records, table, schema, since)


def _require_usual_payments(labels: Floats, path: Path) -> None:
    if (usual := int(np.sum(labels == 0))) < FEWEST_WITHOUT_LABELS:
        raise DataError(
            f"{path} has {usual:,} payments that are not known frauds, and it takes {FEWEST_WITHOUT_LABELS} to tell "
            "what is usual. Use a longer period."
        )


def require_both_classes(labels: Floats, place: str, if_few_frauds: str = "") -> None:
    frauds = int(labels.sum())
    if min(frauds, len(labels) - frauds) < FEWEST_OF_A_CLASS:
        raise DataError(
            f"{place} marks {frauds:,} frauds and {len(labels) - frauds:,} legitimate payments. Training needs "
            f"at least {FEWEST_OF_A_CLASS} of each, and does well from a few hundred frauds. Use a longer period. "
            f"{if_few_frauds if frauds < FEWEST_OF_A_CLASS else ''}".rstrip()
        )


def _refuse_name_clashes(schema: Schema) -> None:
    names = [feature.name for feature in features_of(schema)]
    for name in names:
        if names.count(name) > 1:
            raise DataError(f'"{name}" is also the name of a feature that fraudgate computes. Rename or ignore it.')


def _from(since: str | None, records: Records, table: Table, schema: Schema) -> Flags:
    keep = np.ones(len(records), np.bool_)
    if since is not None:
        if records.payments.times is None:
            raise DataError('--since needs a time column. Add time = "<column>" to the schema.')
        try:
            keep = records.payments.times >= values.instant(since, zone=schema.zone or UTC)
        except ValueError:
            raise DataError("--since must be an ISO 8601 date or time, such as 2025-03-04, or epoch seconds.") from None
        if not keep.any():
            raise DataError(f"{table.path} has no payment from {since} on. Give --since an earlier time.")
    return keep


def rows_to_fit(records: Records, table: Table, schema: Schema, since: str | None) -> tuple[Ints, list[str]]:
    keep, notes = _from(since, records, table, schema), []
    if (unknown := keep & records.unknown).any():
        if not (keep := keep & ~unknown).any():
            raise DataError(f"{table.path} has no labelled payment, as they all fell through. Use a longer period.")
        notes.append(f"{unknown.sum():,} rows only feed history: they fell through, and so have no label.")
    if (unlabelled := keep & np.isnan(records.labels)).any():
        raise DataError(
            f'{table.path}, row {records.rows[unlabelled.argmax()]:,}: "{schema.label}" is empty. '
            f"{advice_if_derived(table, schema) or 'Label the row or remove it.'}"
        )
    if (unsettled := keep & ~records.settled).any():
        settled = keep & records.settled
        frauds = records.labels[settled].sum()
        if min(frauds, settled.sum() - frauds) >= 2 * FEWEST_OF_A_CLASS:
            notes.append(f"The last {unsettled.sum():,} rows only feed history: approvals of their time await labels.")
            keep = settled
        else:
            notes.append("Approvals that await labels are missing from this export, so it overstates the fraud rate.")
    return keep.nonzero()[0], notes
