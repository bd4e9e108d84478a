"""Reading scored payments from the ledger or a labelled file, so that other costs can be tried on them."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

from fraudgate.arrays import Flags, Floats, Matrix
from fraudgate.decisions.scorer import Scorer
from fraudgate.decisions.whatif import Scored, days_spanned
from fraudgate.errors import DataError
from fraudgate.inputs.payments import Payments
from fraudgate.ledger import Ledger
from fraudgate.ledger.outcomes import ESTIMATED, UNKNOWN


def _scored(
    probabilities: Floats, amounts: Floats, labels: Floats, estimated: Flags, unknown: Flags, times: Floats
) -> Scored:
    payments, days = Payments.of_amounts(amounts), days_spanned(times)
    return Scored(probabilities, payments, labels, estimated.astype(np.bool_), days, unknown.astype(np.bool_))


def scored_in_ledger(ledger: Ledger, *, last: int) -> Scored:
    """The decisions among the `last` payments recorded."""
    newest = ledger.payments.newest()
    sources = [(pl.col("label_source") == source).alias(source) for source in (ESTIMATED, UNKNOWN)]
    columns = ["probability", "amount", "label", *sources, "time"]
    chunks = [
        each.drop_nulls("decision").select(columns)
        for each in ledger.outcomes.read(after=newest - last, through=newest)
    ]
    return _scored(*([column.to_numpy() for column in pl.concat(chunks)] if chunks else [np.empty(0)] * 6))


def scored_in_file(scorer: Scorer, path: Path, advance: Callable[[int], None] = lambda rows: None) -> Scored:
    # The service uses this module too, and should not load the file readers.
    from fraudgate.inputs.files.records import Records, require_label
    from fraudgate.inputs.files.table import Table
    from fraudgate.jobs.scoring import map_chunks

    def columns(records: Records, history: Matrix | None) -> tuple[Floats, Floats, Floats, Flags, Flags, Floats]:
        payments = records.payments
        times = np.empty(0) if payments.times is None else payments.times
        return (
            scorer.probabilities(payments, history),
            payments.amounts.copy(),
            records.labels,
            records.estimated,
            records.unknown,
            times,
        )

    table, parts = Table(path), []
    require_label(table, scorer.schema)
    for slices in map_chunks(columns, table, scorer.schema, labelled=True):
        parts += slices
        advance(sum(len(each[0]) for each in slices))
    if not parts:
        raise DataError(f"{path} has a header and no rows.")
    return _scored(*(np.concatenate(column) for column in zip(*parts, strict=True)))
