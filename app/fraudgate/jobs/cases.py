"""Past payments with their scores and outcomes, from the ledger or a labelled file, to try costs and policies on."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl

from fraudgate.arrays import Flags, Floats, Ints, Matrix
from fraudgate.decisions.facts import Layout
from fraudgate.decisions.policy import Policy
from fraudgate.decisions.ruling import Ruling
from fraudgate.decisions.scorer import Scorer
from fraudgate.decisions.whatif import Scored, days_spanned
from fraudgate.errors import DataError
from fraudgate.features.encoder import history_columns
from fraudgate.features.history.recipe import Recipe
from fraudgate.inputs.payments import Payments
from fraudgate.inputs.schema import Schema
from fraudgate.jobs.window import read_window
from fraudgate.ledger import Configuration, Ledger
from fraudgate.ledger.outcomes import ESTIMATED, ROWS_PER_READ, UNKNOWN
from fraudgate.ledger.rebuilding import Stored


class Cases(NamedTuple):
    """Some thousands of payments."""

    places: Ints
    """Their sequence numbers in the ledger, or their rows in the file."""
    payments: Payments
    history: Matrix | None
    probabilities: Floats
    anomalies: Floats | None
    labels: Floats
    estimated: Flags
    unknown: Flags
    """These three are as in `Scored`."""
    times: Floats


class _Reply(msgspec.Struct, gc=False):
    anomaly_score: float


_read_reply = msgspec.json.Decoder(_Reply).decode


def decided_in_ledger(
    ledger: Ledger,
    schema: Schema | None,
    *,
    last: int,
    with_anomalies: bool = False,
    gaps: Counter[str] | None = None,
    reads: Collection[str] = (),
    on_backfilled: Callable[[int], None] = lambda rows: None,
) -> Iterator[Cases]:
    """The decisions among the `last` payments, as they were recorded. Without a schema, only amounts are read.

    `gaps` counts the payments that were recorded without the schema's `inputs`, its `history`, a policy's field, or a
    history feature among `reads`, which are a rulebook's. `on_backfilled` is told how many payments are passed over.
    """
    newest, rebuilding, gaps = ledger.payments.newest(), ledger.rebuilding, Counter() if gaps is None else gaps
    also = [*(["inputs"] if schema else []), *(["features"] if schema and schema.entities else [])]
    for chunk in ledger.outcomes.read(after=newest - last, through=newest, also=also + ["reply"] * with_anomalies):
        on_backfilled(chunk["decision"].null_count())
        chunk = chunk.drop_nulls("decision")
        payments, history, anomalies = Payments.of_amounts(chunk["amount"].to_numpy()), None, None
        if schema:
            chunk = _usable(ledger, chunk, schema, reads, gaps)
            features = chunk["features"].to_list() if schema.entities else ()
            stored = Stored._make(
                [*(chunk[name].to_list() for name in ("policy", "time", "amount", "inputs")), features]
            )
            payments, (history, lacks) = rebuilding.inputs(stored, schema), rebuilding.history(stored, schema, ())
            gaps["history"] += int(lacks.sum())
        if with_anomalies:
            anomalies = np.array([_read_reply(reply).anomaly_score for reply in chunk["reply"].to_list()])
        if chunk.height:
            yield _cases(chunk, payments, history, chunk["probability"].to_numpy(), anomalies)


def _usable(
    ledger: Ledger, chunk: pl.DataFrame, schema: Schema, reads: Collection[str], gaps: Counter[str]
) -> pl.DataFrame:
    """The payments that have the schema's inputs. What any payment lacks is counted in `gaps`."""
    counts = dict(chunk["policy"].value_counts().iter_rows())
    usable = ledger.rebuilding.usable(counts, schema)
    for name, count in counts.items():
        before = ledger.configurations[name]
        # A value that was recorded as another kind is read as missing.
        fields = [each.name for each in schema.extras if before.input_schema.recorded.get(each.name) != each.kind]
        lacking = fields + _features_lacking(before, schema, reads) if name in usable else ["inputs"]
        gaps.update(dict.fromkeys(lacking, count))
    return chunk if len(usable) == len(counts) else chunk.filter(pl.col("policy").is_in(usable))


def _features_lacking(before: Configuration, schema: Schema, reads: Collection[str]) -> list[str]:
    """A payment that has another recipe's history lacks all of them, and is counted once, under `history`."""
    if not reads or Recipe.of(before.input_schema) != Recipe.of(schema):
        return []
    recorded = history_columns(before.input_schema, before.features)
    names = (key[1:] for key in Layout(schema, are_hashed=False).history if key in reads)
    return [name for name in names if name not in recorded]


def backfilled_in_ledger(
    ledger: Ledger, scorer: Scorer, *, last: int, gaps: Counter[str] | None = None
) -> Iterator[Cases]:
    """They were never decided, so their history is replayed and they are scored now.

    `gaps` is as in `decided_in_ledger`.
    """
    newest = ledger.payments.newest()
    if not (chunks := list(ledger.outcomes.read(after=newest - last, through=newest))):
        return
    chosen = pl.concat(chunks).filter(pl.col("decision").is_null())
    chosen = _usable(ledger, chosen, scorer.schema, (), Counter() if gaps is None else gaps)
    window = read_window(ledger, scorer.schema, chosen)
    chosen = chosen[np.searchsorted(chosen["seq"], window.seqs)]
    for start in range(0, len(window), ROWS_PER_READ):
        part = window.take(np.arange(start, min(start + ROWS_PER_READ, len(window))))
        scores = scorer.scores(part.payments, part.history)
        yield _cases(chosen.slice(start, ROWS_PER_READ), part.payments, part.history, *scores)


def _cases(
    chunk: pl.DataFrame, payments: Payments, history: Matrix | None, probabilities: Floats, anomalies: Floats | None
) -> Cases:
    seqs, labels, times = (chunk[name].to_numpy() for name in ("seq", "label", "time"))
    estimated, unknown = ((chunk["label_source"] == source).to_numpy() for source in (ESTIMATED, UNKNOWN))
    return Cases(seqs, payments, history, probabilities, anomalies, labels, estimated, unknown, times)


def cases_in_file(scorer: Scorer, path: Path) -> Iterator[Cases]:
    # The service uses this module too, and should not load the file readers.
    from fraudgate.inputs.files.records import Records, require_label
    from fraudgate.inputs.files.table import Table
    from fraudgate.jobs.scoring import map_chunks, payments_for

    def cases(records: Records, history: Matrix | None) -> Cases:
        payments = payments_for(scorer, records)
        times = np.empty(0) if payments.times is None else payments.times
        probabilities, anomalies = scorer.scores(payments, history)
        outcomes = records.labels, records.estimated, records.unknown
        return Cases(records.rows, payments, history, probabilities, anomalies, *outcomes, times)

    table, is_empty = Table(path), True
    require_label(table, scorer.schema)
    for slices in map_chunks(cases, table, scorer.schema, labelled=True):
        is_empty = False
        yield from slices
    if is_empty:
        raise DataError(f"{path} has a header and no rows.")


def scored(cases: Iterable[Cases], policy: Policy, advance: Callable[[int], None] = lambda rows: None) -> Scored:
    """Keep only what is needed to decide them again at any costs."""
    columns, rulings, nothing = [], [], np.empty(0, np.bool_)
    for each in cases:
        amounts = each.payments.amounts.copy()
        columns.append((each.probabilities, amounts, each.labels, each.estimated, each.unknown, each.times))
        rulings.append((policy.match(each.payments, each.probabilities, each.history, each.anomalies), len(amounts)))
        advance(len(amounts))
    blank = (*[np.empty(0)] * 3, nothing, nothing, np.empty(0))
    probabilities, amounts, labels, estimated, unknown, times = map(np.concatenate, zip(blank, *columns, strict=True))
    payments, days = Payments.of_amounts(amounts), days_spanned(times)
    return Scored(probabilities, payments, labels, estimated, days, unknown, policy, Ruling.joined(rulings))


def scored_in_ledger(ledger: Ledger, policy: Policy, schema: Schema | None, *, last: int) -> Scored:
    rulebook = policy.rulebook
    anomalies = bool(rulebook and rulebook.uses_anomalies)
    return scored(decided_in_ledger(ledger, schema if rulebook else None, last=last, with_anomalies=anomalies), policy)
