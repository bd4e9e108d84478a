"""A file's rows as checked payments, with their ids, labels and outcomes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from fraudgate.arrays import Flags, Floats, Ints
from fraudgate.errors import DataError
from fraudgate.inputs.event_types import fell_through, mask_of
from fraudgate.inputs.files.cells import Cells, as_text
from fraudgate.inputs.files.table import ROW, Table
from fraudgate.inputs.payments import Payments, Rows, Texts
from fraudgate.inputs.requests import reader_for
from fraudgate.inputs.schema import Field, Schema

LABEL_SOURCE = "label_source"
"""Marks a file as an export of the ledger, in which an "estimated" label is a probability."""
LABEL_REPORTED_AT = "label_reported_at"
PERIOD_SETTLED = "period_settled"
EXPORT_COLUMNS = (
    LABEL_SOURCE, LABEL_REPORTED_AT, PERIOD_SETTLED, "fraud_probability", "decision", "model_version", "recorded_at",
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

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def reported_frauds(self) -> Floats:
        return np.where((self.labels == 1) & ~self.estimated, 1.0, 0.0)

    def take(self, rows: Rows) -> "Records":
        return Records(self.payments.take(rows), **{name: getattr(self, name)[rows] for name in ("ids", *_ARRAYS)})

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
    parts = [chunk.payments for chunk in chunks]
    payments = Payments.of(
        schema,
        np.concatenate([part.numbers for part in parts]),
        {name: _joined([part.texts[name] for part in parts]) for name in schema.textual},
        np.concatenate([part.times for part in parts]) if schema.time else None,
    )
    arrays = {name: np.concatenate([getattr(chunk, name) for chunk in chunks]) for name in _ARRAYS}
    return Records(payments, ids=pl.concat([chunk.ids for chunk in chunks], rechunk=True), **arrays)


def _joined(parts: Sequence[Texts]) -> Texts:
    merged = Texts.of([value for part in parts for value in part.values])
    starts = np.cumsum([0, *(len(part.values) for part in parts)])
    codes = [merged.codes[start + part.codes] for start, part in zip(starts, parts, strict=False)]
    return Texts(np.concatenate(codes), merged.values)


class _Reader:
    def __init__(self, table: Table, schema: Schema, labelled: bool) -> None:
        self._schema = schema
        self._cells = Cells(table, decimal=schema.decimal, time_format=schema.time_format)
        extras = [schema.id, *filter(None, [schema.outcome])]
        if labelled and schema.label in table:
            extras += [schema.label, schema.label_time or LABEL_REPORTED_AT, LABEL_SOURCE, PERIOD_SETTLED]
        self.columns = [field.name for field in schema.fields if field.required or field.name in table]
        self.columns += [name for name in extras if name in table]

    def records(self, chunk: pl.DataFrame) -> Records:
        schema, cells = self._schema, self._cells
        absent = [field.name for field in schema.fields if field.name not in chunk.columns]
        chunk = chunk.with_columns(pl.lit(None).alias(name) for name in absent)
        names = schema.names("number")
        numbers = dict(zip(names, cells.numbers(chunk, names), strict=True))
        numbers |= {name: cells.booleans(chunk, name) for name in schema.names("boolean")}
        times = cells.times(chunk, schema.time, schema.instant) if schema.time else None
        texts = {}
        for field in schema.fields:
            if field.kind == "time":
                self._check(chunk, field, np.isnan(times))  # type: ignore[arg-type]
            elif field.name in numbers:
                self._check(chunk, field, np.isnan(numbers[field.name]))
                if not field.signed and (negative := numbers[field.name] < 0).any():
                    cells.refuse(chunk, field.name, negative, "is negative, and no training amount was")
            else:
                texts[field.name] = self._texts(chunk, field)
        matrix = np.empty((chunk.height, len(schema.numeric)))
        for column, name in enumerate(schema.numeric):
            matrix[:, column] = numbers[name]
        payments = Payments.of(schema, matrix, {name: texts[name] for name in schema.textual}, times)
        ids = pl.repeat(None, chunk.height, dtype=pl.String, eager=True)
        if schema.id in chunk.columns:
            ids = cells.ids(chunk, schema.id)
        outcomes = self._outcomes(chunk)
        return Records(payments, chunk[ROW].to_numpy(), ids, *self._labels(chunk, outcomes), outcomes)

    def _check(self, chunk: pl.DataFrame, field: Field, missing: Flags) -> None:
        if field.required and missing.any():
            why = "is empty or marked as missing, and is required. Fill it in, or train with it listed as `optional`"
            if field.kind in ("time", "currency"):
                why = "is empty. Fill it in or remove the row"
            self._cells.refuse(chunk, field.name, missing, why, secret=True)

    def _texts(self, chunk: pl.DataFrame, field: Field) -> Texts:
        read = reader_for(field.kind, self._schema)
        column = self._cells.texts(chunk, field.name, read, secret=field.kind == "entity")
        self._check(chunk, field, column.missing())
        if field.kind == "currency" and (currency := self._schema.currency):
            other = np.array([value not in (None, currency.code.upper()) for value in column.values])
            if other[column.codes].any():
                why = f"is not {currency.code}, the currency of the model and its costs. Convert or remove the row"
                self._cells.refuse(chunk, field.name, other[column.codes], why)
        return column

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
            reported_at = cells.times(chunk, [label_time], schema.instant)
        return labels, estimated, unknown & np.isnan(labels), reported_at, settled
