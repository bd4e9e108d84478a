"""Scoring a file. The ledger plays no part: history comes from the file itself."""

from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec
import polars as pl

from fraudgate.arrays import Ints, Matrix
from fraudgate.costs import DECISIONS
from fraudgate.files.records import Records, read_all, read_chunks
from fraudgate.files.table import CHUNK_ROWS, Table
from fraudgate.files.writer import check_output, writing
from fraudgate.history.recipe import Recipe
from fraudgate.schema import Schema
from fraudgate.scorer import Scorer

COLUMNS = pl.Schema(
    {
        "transaction_id": pl.String,
        "fraud_probability": pl.Float64,
        "decision": pl.String,
        "threshold": pl.Float64,
        "reason_codes": pl.String,
        "reasons": pl.String,
    }
)


def history_of(records: Records, table: Table, schema: Schema, wanted: Ints | None = None) -> Matrix | None:
    """The history features of a file's rows, with its labels counted as they would have become known."""
    if (recipe := Recipe.of(schema)) is None:
        return None
    from fraudgate.history import counting  # Numba loads only for bundles that need it.

    records.require_distinct_ids(table, schema.id)
    events = counting.Events.of(records.payments, records.reported_frauds, records.reported_at)
    return counting.replay(recipe, events, wanted)


def with_history(table: Table, schema: Schema, *, labelled: bool) -> Iterator[tuple[Records, Matrix | None]]:
    """A file in chunks, in its own order. Without history it is streamed, and memory stays flat."""
    if not schema.entities:
        yield from ((records, None) for records in read_chunks(table, schema, labelled=labelled))
        return
    records = read_all(table, schema)
    history = history_of(records, table, schema)
    for start in range(0, len(records), CHUNK_ROWS):
        rows = slice(start, start + CHUNK_ROWS)
        yield records.take(rows), None if history is None else history[rows]


def score_file(scorer: Scorer, data: Path, out: Path, advance: Callable[[int], None]) -> None:
    check_output(out, data)
    with writing(out, COLUMNS) as append:
        for records, history in with_history(Table(data), scorer.schema, labelled=False):
            assessment = scorer.assess(records.payments, history)
            codes = pl.repeat("", len(records), eager=True)
            details = pl.repeat("[]", len(records), eager=True)
            if reasons := assessment.reasons:
                found = reasons.values()
                codes.scatter(list(reasons), [";".join([reason.code for reason in each]) for each in found])
                details.scatter(list(reasons), [msgspec.json.encode(each).decode() for each in found])
            columns = (
                records.ids.zip_with(records.ids.is_not_null(), pl.Series(records.rows).cast(pl.String)),
                assessment.probabilities,
                pl.Series(DECISIONS).gather(assessment.rulings.decisions),
                assessment.rulings.thresholds,
                codes,
                details,
            )
            append(pl.DataFrame(dict(zip(COLUMNS, columns, strict=True))))
            advance(len(records))
