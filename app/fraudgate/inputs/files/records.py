"""A file's rows as checked payments, with their ids, labels and outcomes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from fraudgate.arrays import Flags, Floats, Ints
from fraudgate.errors import DataError
from fraudgate.inputs.assembly import Assembler
from fraudgate.inputs.event_types import fell_through, mask_of
from fraudgate.inputs.files.cells import Cells, as_text
from fraudgate.inputs.files.table import ROW, Table
from fraudgate.inputs.payments import Payments, Rows, Texts
from fraudgate.inputs.readers import NOT_WHOLE, is_in_minor_units, reader_for
from fraudgate.inputs.schema import TIME_KEY, Field, Schema
from fraudgate.times import iso

LABEL_SOURCE = "label_source"
"""Marks a file as an export of the ledger, in which an "estimated" label is a probability."""
LABEL_REPORTED_AT = "label_reported_at"
PERIOD_SETTLED = "period_settled"
RULE, SEGMENT = "decided_by_rule", "policy_segment"
EXPORT_COLUMNS = (
    LABEL_SOURCE, LABEL_REPORTED_AT, PERIOD_SETTLED, "fraud_probability", "decision", "model_version", "recorded_at",
    RULE, SEGMENT,
)  # fmt: skip
OUTCOME = "outcome"
"""The column of an export that has each payment's events, if the schema names none."""
_ARRAYS = ("rows", "labels", "estimated", "unknown", "reported_at", "settled", "outcomes")


@dataclass(frozen=True)
class Records:
    payments: Payments
    rows: Ints
    """Each payment's row number in the file."""
    ids: pl.Series
    """Null where the file gives none."""
    labels: Floats
    """1, 0, NaN for unlabelled or, where `estimated`, a probability."""
    estimated: Flags
    unknown: Flags
    """Payments that have no label because they fell through. They count in history, and are not fitted on."""
    reported_at: Floats
    settled: Flags
    """False for an export's newest period, from which approvals that still await a label were left out."""
    outcomes: Ints
    """The events in the schema's outcome column, as a bit mask with `1 << code` for each. 0 without the column."""
    always_filled: frozenset[str] = frozenset()
    """The given columns that have no empty cell."""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def reported_frauds(self) -> Floats:
        return np.where((self.labels == 1) & ~self.estimated, 1.0, 0.0)

    def take(self, rows: Rows) -> "Records":
        arrays = {name: getattr(self, name)[rows] for name in ("ids", *_ARRAYS)}
        return Records(self.payments.take(rows), **arrays)

    def require_distinct_ids(self, table: Table, column: str) -> None:
        repeated = self.ids.is_not_null() & ~self.ids.is_first_distinct()
        if repeated.any():
            at = int(repeated.to_numpy().argmax())
            raise DataError(
                f'{table.path}, row {self.rows[at]:,}: "{column}" repeats the id of an earlier row, so history '
                "would count it twice. Remove the repeats or, if the column is no id, move it to `ignore`."
            )


def read_chunks(table: Table, schema: Schema, *, labelled: bool) -> Iterator[Records]:
    """`labelled` reads the labels too, if the file has any."""
    reader = _Reader(table, schema, labelled)
    for chunk in table.chunks(reader.columns):
        yield reader.records(chunk)


def read_all(table: Table, schema: Schema, *, labelled: bool = True) -> Records:
    chunks = list(read_chunks(table, schema, labelled=labelled))
    if not chunks:
        raise DataError(f"{table.path} has a header and no rows.")
    payments = Payments.joined(schema, [chunk.payments for chunk in chunks])
    arrays = {name: np.concatenate([getattr(chunk, name) for chunk in chunks]) for name in _ARRAYS}
    filled = frozenset.intersection(*[chunk.always_filled for chunk in chunks])
    return Records(
        payments, ids=pl.concat([chunk.ids for chunk in chunks], rechunk=True), always_filled=filled, **arrays
    )


def require_label(table: Table, schema: Schema) -> None:
    table.require(_behind(schema.label, table, schema))


def already_derived(table: Table, schema: Schema) -> list[str]:
    """The derived fields to take from an export as they stand, since it lacks the plain values to derive them again."""
    ready: list[str] = []
    plain = {name for name in schema.recorded.keys() - schema.secret if name in table}
    for name in schema.reads if LABEL_SOURCE in table else ():
        given = [field.name for field in schema.plan([name], ready).given]
        is_known_later = name in (schema.label, schema.outcome, schema.label_time)
        is_lost = name in schema.kinds and (name in given or not plain.issuperset(given))
        if name in table and (is_known_later or is_lost):
            ready.append(name)
    return ready


def _behind(name: str, table: Table, schema: Schema) -> list[str]:
    """The columns that a file needs in order to give the label, the outcome or the label's time."""
    if name not in schema.derived or name in already_derived(table, schema):
        return [name]
    return [field.name for field in schema.plan([name]).given]


class _Reader:
    def __init__(self, table: Table, schema: Schema, labelled: bool) -> None:
        self._schema = schema
        converted = schema.amount if schema.currency and schema.currency.column else None
        self._cells = Cells(table, decimal=schema.decimal, time_format=schema.time_format, converted=converted)
        ready = already_derived(table, schema)
        self._assembler = Assembler(schema, ready)
        if LABEL_SOURCE in table:
            _refuse_deriving_from_hashes(table, schema, ready)
        extras = [schema.id, *filter(None, [schema.outcome])]
        if labelled and all(name in table for name in _behind(schema.label, table, schema)):
            extras += [schema.label, schema.label_time or LABEL_REPORTED_AT, LABEL_SOURCE, PERIOD_SETTLED]
        extras = [name for name in extras if all(each in table for each in _behind(name, table, schema))]
        self.columns = [field.name for field in self._assembler.given if field.required or field.name in table]
        self.columns += [each for name in extras for each in _behind(name, table, schema)]
        self._later = [name for name in extras if name in schema.derived and name not in ready]

    def records(self, chunk: pl.DataFrame) -> Records:
        schema, cells, assembler = self._schema, self._cells, self._assembler
        absent = [field.name for field in assembler.given if field.name not in chunk.columns]
        chunk = chunk.with_columns(pl.lit(None).alias(name) for name in absent)
        times = cells.times(chunk, schema.time, schema.instant) if schema.time else None
        if times is not None and (untimed := np.isnan(times)).any():
            empty = next((name for name in schema.time if chunk[name][int(untimed.argmax())] is None), schema.time[0])
            cells.refuse(chunk, empty, untimed, "is empty. Fill it in or remove the row", secret=True)
        # The ledger keeps a time in one or two columns as ISO 8601, so their own spelling is not needed.
        columns = self._columns(
            chunk, [each for each in assembler.given if each.kind != "time" or self._needs_time_cells()]
        )
        filled = frozenset(name for name, column in columns.items() if not _missing(column).any())
        numbers = np.empty((chunk.height, len(assembler.numeric)))
        for at, name in enumerate(assembler.numeric):
            numbers[:, at] = columns.pop(name)
        ids = pl.repeat(None, chunk.height, dtype=pl.String, eager=True)
        if schema.id in chunk.columns:
            ids = cells.ids(chunk, schema.id)
        chunk = chunk.with_columns(self._derived_later(chunk, times))
        outcomes = self._outcomes(chunk)
        payments = assembler.of_columns(numbers, columns, times)
        return Records(payments, chunk[ROW].to_numpy(), ids, *self._labels(chunk, outcomes), outcomes, filled)

    def _needs_time_cells(self) -> bool:
        schema = self._schema
        is_read = any(name in names for name in schema.time for names in schema.reads.values())
        return len(schema.time) > 2 or (len(schema.time) == 2 and is_read)

    def _columns(self, chunk: pl.DataFrame, fields: Sequence[Field]) -> dict[str, Any]:
        schema, cells = self._schema, self._cells
        names = [field.name for field in fields if field.kind == "number"]
        columns: dict[str, Any] = dict(zip(names, cells.numbers(chunk, names), strict=True))
        for field in fields:
            name = field.name
            if field.kind == "boolean":
                columns[name] = cells.booleans(chunk, name)
            elif field.kind == "date":
                columns[name] = cells.times(chunk, [name], schema.date)
            elif field.kind != "number":
                is_secret = field.kind in ("entity", "text")
                columns[name] = cells.texts(chunk, name, reader_for(field, schema), secret=is_secret)
            column = columns[name]
            if field.required and (missing := _missing(column)).any():
                why = (
                    "is empty or marked as missing, and is required. Fill it in, or train with it listed as `optional`"
                )
                if field.kind in ("time", "currency"):
                    why = "is empty. Fill it in or remove the row"
                cells.refuse(chunk, name, missing, why, secret=True)
            if not field.signed and (negative := column < 0).any():
                cells.refuse(chunk, name, negative, "is negative, and no training amount was")
            if is_in_minor_units(field, schema) and (fractions := column % 1 > 0).any():
                cells.refuse(chunk, name, fractions, f"{NOT_WHOLE}, as the schema has minor_units")
        return columns

    def _derived_later(self, chunk: pl.DataFrame, times: Floats | None) -> list[pl.Series]:
        """A derived label, outcome or label's time, as the column that a file could have had."""
        if not self._later:
            return []
        from fraudgate.inputs.derivation import Derivation  # sqlglot loads only for bundles that need it.

        steps, given = self._schema.plan(self._later)
        columns: dict[str, Any] = {
            name: column.cells() if isinstance(column, Texts) else column
            for name, column in self._columns(chunk, given).items()
        }
        columns[TIME_KEY] = times
        derivation = Derivation(self._schema, steps, given)
        derivation.add_to(columns, chunk.height)
        found = []
        for name in self._later:
            kind, cells = derivation.types[name], columns[name]
            if kind == "time":
                cells = [iso(each) if each == each else None for each in cells.tolist()]
            is_text = kind in ("text", "time")
            found.append(pl.Series(name, cells, pl.String) if is_text else pl.Series(name, cells, nan_to_null=True))
        return found

    def _outcomes(self, chunk: pl.DataFrame) -> Ints:
        if (name := self._schema.outcome) is None or name not in chunk.columns:
            return np.zeros(chunk.height, np.int64)
        return np.nan_to_num(self._cells.floats(chunk, as_text(chunk[name]), mask_of)).astype(np.int64)

    def _labels(self, chunk: pl.DataFrame, outcomes: Ints) -> tuple[Floats, Flags, Flags, Floats, Flags]:
        schema, cells = self._schema, self._cells
        labels, reported_at = np.full((2, chunk.height), np.nan)
        estimated, settled = np.zeros(chunk.height, np.bool_), np.ones(chunk.height, np.bool_)
        unknown = fell_through(outcomes)
        if LABEL_SOURCE in chunk.columns:
            sources = as_text(chunk[LABEL_SOURCE]).fill_null("")
            estimated = (sources == "estimated").to_numpy()
            unknown |= (sources == "unknown").to_numpy()
            labels[estimated] = cells.numbers(chunk.filter(estimated), [schema.label])[0]
            if (improbable := (labels < 0) | (labels > 1)).any():
                cells.refuse(chunk, schema.label, improbable, "is estimated, and must be from 0 to 1")
            if PERIOD_SETTLED in chunk.columns:
                settled = cells.booleans(chunk, PERIOD_SETTLED) != 0
        if schema.label in chunk.columns:
            labels[~estimated] = cells.booleans(chunk.filter(~estimated), schema.label)
        if (label_time := schema.label_time or LABEL_REPORTED_AT) in chunk.columns:
            reported_at = cells.times(chunk, [label_time], schema.date)
        return labels, estimated, unknown & np.isnan(labels), reported_at, settled


def _missing(column: Texts | Floats) -> Flags:
    return column.missing() if isinstance(column, Texts) else np.isnan(column)


def _refuse_deriving_from_hashes(table: Table, schema: Schema, ready: Sequence[str]) -> None:
    for name in schema.plan(schema.kinds, ready).steps:
        for each in schema.reads[name]:
            if each in schema.secret or (each not in table and each in {field.name for field in schema.sources}):
                raise DataError(
                    f'{table.path} is an export, which lacks the plain values of "{each}", so "{name}" cannot be '
                    "derived from it. Use your own file of payments, or leave that field out."
                )
