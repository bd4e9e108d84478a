"""Reading a chargeback file, or any other list of labels."""

from collections.abc import Callable, Sequence
from datetime import UTC
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fraudgate.errors import DataError
from fraudgate.inputs import values
from fraudgate.inputs.files.cells import Cells
from fraudgate.inputs.files.filters import Filter
from fraudgate.inputs.files.table import ROW, Table
from fraudgate.inputs.labels import NewLabel
from fraudgate.inputs.schema import DEFAULT_ID, SchemaFile


class LabelColumns(NamedTuple):
    """What the user said about a chargeback file. None leaves it to the usual names."""

    id: str | None = None
    label: str | None = None
    reported_at: Sequence[str] = ()
    """One column, or the date, the time and the zone in several."""
    time_format: str | None = None
    all_fraud: bool = False
    where: str | None = None


class LabelFile(NamedTuple):
    labels: list[NewLabel]
    place: Callable[[int], str]
    """From a label's index to the location of its time cell, for error messages."""
    left_out: int
    """The rows that `where` did not choose."""


def read_label_file(path: Path, schema: SchemaFile, named: LabelColumns) -> LabelFile:
    table = Table(path)

    def column(given: str | None, *usual: str | None) -> str | None:
        return given or next((name for name in usual if name and name in table), None)

    id_column = column(named.id, schema.id, DEFAULT_ID) or DEFAULT_ID
    label = column(named.label, "is_fraud", schema.label)
    reported = named.reported_at or [*filter(None, [column(None, "reported_at", schema.label_time)])]
    table.require([id_column])
    # A file of bare ids can only be a list of chargebacks. Any other column might say that some are not.
    if label is None and not named.all_fraud and len(table.columns) > 1 + len(reported):
        raise DataError(
            f'{path} has no "is_fraud" column. Name the label with --label, or pass --all-fraud if all rows are frauds.'
        )
    time_format = named.time_format or schema.time_format
    instant = partial(values.instant, zone=schema.zone or UTC, time_format=time_format)
    cells, labels, rows = Cells(table, time_format=time_format), [], []
    wanted, chosen, left_out = [name for name in (id_column, label, *reported) if name], None, 0
    if named.where is not None:
        chosen = Filter(named.where, table, cells, schema.zone or UTC, instant)
    for chunk in table.chunks(wanted + (chosen.columns if chosen else [])):
        if chosen:
            left_out += chunk.height - (chunk := chosen.rows_of(chunk)).height
        ids = cells.ids(chunk, id_column)
        frauds = cells.booleans(chunk, label) if label else np.ones(chunk.height)
        if named.all_fraud and label:
            if (frauds == 0).any():
                cells.refuse(chunk, label, frauds == 0, "says that this is no fraud. Leave out --all-fraud")
            frauds = np.ones(chunk.height)
        for name, empty in ((id_column, ids.is_null().to_numpy()), (label or "", np.isnan(frauds))):
            if empty.any():
                cells.refuse(chunk, name, empty, "is empty. Fill it in or remove the row")
        times = cells.times(chunk, reported, instant) if reported else np.full(chunk.height, np.nan)
        rows += chunk[ROW].to_list()
        labels += [
            NewLabel(each, fraud == 1, moment if moment == moment else None)
            for each, fraud, moment in zip(ids.to_list(), frauds.tolist(), times.tolist(), strict=True)
        ]
    return LabelFile(labels, lambda at: f'{path}, row {rows[at]:,}: "{reported[0]}"', left_out)
