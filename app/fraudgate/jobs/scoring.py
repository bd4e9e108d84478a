"""Scoring a file. The ledger plays no part: history comes from the file itself."""

import math
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import msgspec
import polars as pl

from fraudgate.arrays import Ints, Matrix
from fraudgate.decisions.actions import NAMES
from fraudgate.decisions.scorer import Scorer
from fraudgate.features.history.recipe import Recipe
from fraudgate.inputs.files.records import Records, read_all, read_chunks
from fraudgate.inputs.files.table import CHUNK_ROWS, Table
from fraudgate.inputs.files.writer import check_output, writing
from fraudgate.inputs.payments import Payments
from fraudgate.inputs.schema import Schema
from fraudgate.jobs.plausibility import warnings_about

Done = TypeVar("Done")

_MOST_THREADS = 8
"""Each holds a chunk in memory, and reading cannot keep more busy."""
_ROWS_PER_SLICE = 4096
"""Ctrl-C waits for the slices that are under way."""
COLUMNS = pl.Schema(
    {
        "transaction_id": pl.String,
        "fraud_probability": pl.Float64,
        "decision": pl.String,
        "threshold": pl.Float64,
        "reason_codes": pl.String,
        "reasons": pl.String,
        "rule": pl.String,
        "segment": pl.String,
    }
)


def history_of(records: Records, table: Table, schema: Schema, wanted: Ints | None = None) -> Matrix | None:
    """The history features of a file's rows, with its labels counted as they would have become known."""
    if (recipe := Recipe.of(schema)) is None:
        return None
    from fraudgate.features.history import counting  # Numba loads only for bundles that need it.

    records.require_distinct_ids(table, schema.id)
    updates = counting.Updates.of(records.payments, records.reported_frauds, records.reported_at, records.outcomes)
    return counting.replay(recipe, updates, len(recipe.features), wanted, reports_wait=True)


def _with_history(table: Table, schema: Schema, labelled: bool) -> Iterator[tuple[Records, Matrix | None]]:
    if not schema.entities:
        yield from ((records, None) for records in read_chunks(table, schema, labelled=labelled))
        return
    records = read_all(table, schema)
    yield from _slices(records, history_of(records, table, schema), CHUNK_ROWS)


def _slices(records: Records, history: Matrix | None, size: int) -> Iterator[tuple[Records, Matrix | None]]:
    for start in range(0, len(records), size):
        rows = slice(start, start + size)
        yield records.take(rows), None if history is None else history[rows]


def map_chunks(
    job: Callable[[Records, Matrix | None], Done], table: Table, schema: Schema, *, labelled: bool
) -> Generator[list[Done], None, None]:
    """For each chunk of a file, in order, `job` on its slices and their history features. It uses several cores.

    Without history the file is streamed, and memory stays flat.
    """
    threads, abandoned = min(pl.thread_pool_size(), _MOST_THREADS), threading.Event()

    def work(records: Records, history: Matrix | None) -> list[Done]:
        return [job(*each) for each in _slices(records, history, _ROWS_PER_SLICE) if not abandoned.is_set()]

    started: deque[Future[list[Done]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        try:
            for chunk in _with_history(table, schema, labelled):
                started.append(pool.submit(work, *chunk))
                if len(started) > threads:
                    yield started.popleft().result()
            while started:
                yield started.popleft().result()
        finally:
            abandoned.set()


def score_file(scorer: Scorer, data: Path, out: Path, advance: Callable[[int], None]) -> list[str]:
    """Returns any warnings about the file, which are judged by its first rows."""
    check_output(out, data)
    warnings: dict[int, list[str]] = {}

    def score(records: Records, history: Matrix | None) -> pl.DataFrame:
        if records.rows[0] < min(warnings.copy(), default=math.inf):
            warnings[records.rows[0]] = warnings_about(scorer.bundle.manifest, records.payments)
        return _scores(scorer, records, history)

    chunks = map_chunks(score, Table(data), scorer.schema, labelled=False)
    with writing(out, COLUMNS) as append, closing(chunks):
        for slices in chunks:
            append(scores := pl.concat(slices))
            advance(scores.height)
    return warnings[min(warnings)] if warnings else []


def payments_for(scorer: Scorer, records: Records) -> Payments:
    """A scorer that has a ledger's policy and lists compares hashes."""
    payments = records.payments
    if not scorer.hiders:
        return payments
    return replace(payments, texts={name: each.compact() for name, each in payments.texts.items()}).hidden(
        scorer.hiders
    )


def _scores(scorer: Scorer, records: Records, history: Matrix | None) -> pl.DataFrame:
    assessment = scorer.assess(payments_for(scorer, records), history)
    rules = pl.repeat(None, len(records), dtype=pl.String, eager=True)
    if assessment.rules:
        rules.scatter(list(assessment.rules), list(assessment.rules.values()))
    codes = pl.repeat("", len(records), eager=True)
    details = pl.repeat("[]", len(records), eager=True)
    if reasons := assessment.reasons:
        found = reasons.values()
        codes.scatter(list(reasons), [";".join([reason.code for reason in each]) for each in found])
        details.scatter(list(reasons), [msgspec.json.encode(each).decode() for each in found])
    columns = (
        records.ids.zip_with(records.ids.is_not_null(), pl.Series(records.rows).cast(pl.String)),
        pl.Series(assessment.probabilities, nan_to_null=True),
        pl.Series(assessment.decisions.actions).replace_strict(NAMES, return_dtype=pl.String),
        assessment.decisions.thresholds[0],
        codes,
        details,
        rules,
        pl.Series(assessment.segments, dtype=pl.String),
    )
    return pl.DataFrame(dict(zip(COLUMNS, columns, strict=True)))
