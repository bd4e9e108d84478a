"""A stretch of the ledger in which every payment has its label: what `learn` fits on and `promote` tests on."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
import polars as pl

from fraudgate.arrays import Flags, Floats, Ints, Matrix
from fraudgate.errors import Unavailable
from fraudgate.features.history.recipe import Recipe
from fraudgate.inputs.payments import Payments, Texts
from fraudgate.inputs.schema import Schema
from fraudgate.ledger import Ledger
from fraudgate.ledger.outcomes import PENDING, REPORTED, ROWS_PER_READ
from fraudgate.times import DAY

MOST_PAYMENTS = 1_000_000


@dataclass(frozen=True)
class Window:
    seqs: Ints
    times: Floats
    labels: Floats
    """0, 1 or, for an unreported decline, its recorded probability."""
    reported: Flags
    """True where someone gave the label, and false where it follows from the lack of a report."""
    payments: Payments
    history: Matrix | None

    def __len__(self) -> int:
        return len(self.seqs)

    def take(self, rows: Ints) -> "Window":
        history = None if self.history is None else self.history[rows]
        columns = self.seqs[rows], self.times[rows], self.labels[rows], self.reported[rows]
        return Window(*columns, self.payments.take(rows), history)


def settled(ledger: Ledger, *, through: int, now: float, since: float = -np.inf, span: float = np.inf) -> pl.DataFrame:
    """The payments after `since`, over the last `span` seconds that are settled: seq, time, label and its source.

    Settled means older than every approval that awaits its label. Later declines and chargebacks have labels too,
    but without the approvals around them they would show a world made of fraud. A payment that fell through has no
    label to wait for, and is left out.
    """
    kept = [pl.DataFrame(schema={"seq": pl.Int64, "time": pl.Float64, "label": pl.Float64, "label_source": pl.String})]
    pending_from, latest = now + DAY, -np.inf
    while through > 0:
        after = max(through - ROWS_PER_READ, 0)
        chunk = next(ledger.outcomes.read(after=after, through=through, now=now), None)
        through = after
        if chunk is None:
            through = ledger.payments.newest(up_to=after)
            continue
        times = chunk["time"].to_numpy()
        pending_from = times[(chunk["label_source"] == PENDING).to_numpy()].min(initial=pending_from)
        kept.append(chunk.filter(pl.col("time") < pending_from).select(kept[0].columns).drop_nulls("label"))
        latest = kept[-1]["time"].to_numpy().max(initial=latest if latest < pending_from else -np.inf)
        # Decisions are recorded in order of time, but a backfill can come after any of them.
        if times.max() <= max(since, latest - span) and not chunk["decision"].has_nulls():
            break
    found = pl.concat(kept).filter(pl.col("time") < pending_from, pl.col("time") > since)
    found = found.filter(pl.col("time") > pl.col("time").max() - span)
    # The sample takes no notice of labels, so the fraud rate stays true.
    return found.filter(pl.Series(unit_hashes(found["seq"].to_numpy()) * found.height < MOST_PAYMENTS)).sort("seq")


def unit_hashes(numbers: Ints) -> Floats:
    """A hash of each number, evenly spread from 0 to 1 and the same in every run."""
    return np.asarray(numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) / 2.0**64)


def read_window(
    ledger: Ledger,
    schema: Schema,
    chosen: pl.DataFrame,
    advance: Callable[[int], None] = lambda rows: None,
    needed: Collection[str] | None = None,
) -> Window:
    """Those of the payments from `settled` that a bundle with this schema can score, in order of time."""
    parts = [ledger.rebuilding.payments([], schema)]
    for chunk in chosen.iter_slices(ROWS_PER_READ):
        parts.append(ledger.rebuilding.payments(chunk["seq"].to_list(), schema, needed))
        advance(chunk.height)
    usable = chosen.filter(pl.Series(np.isin(chosen["seq"], np.concatenate([part.seqs for part in parts]))))
    payments = Payments.joined(schema, [part.payments for part in parts])
    history = None
    if recipe := Recipe.of(schema):
        history = np.concatenate([part.history for part in parts if part.history is not None])
        if (lacks_history := np.concatenate([part.lacks_history for part in parts])).any():
            history[lacks_history] = _replayed(ledger, recipe, history.shape[1], usable.filter(lacks_history))
    seqs, times, labels = (usable[name].to_numpy() for name in ("seq", "time", "label"))
    window = Window(seqs, times, labels, (usable["label_source"] == REPORTED).to_numpy(), payments, history)
    return window.take(np.argsort(window.times, kind="stable"))


def _replayed(ledger: Ledger, recipe: Recipe, width: int, wanted: pl.DataFrame) -> Matrix:
    """History features from the ledger's payments, with each label counted from when it became known."""
    from fraudgate.features.history import counting  # Numba loads only for bundles that need it.

    times = wanted["time"].to_numpy()
    matters = pl.col("time") <= times.max()  # `count_ever` reaches back to the first payment.
    fraud = ((pl.col("label_source") == REPORTED) & (pl.col("label") == 1)).cast(pl.Float64)
    parts, cells = [], {column: list[str | None]() for column in recipe.columns}
    for chunk in ledger.outcomes.read(also=["inputs"]):
        chunk = chunk.filter(matters)
        parts.append(chunk.select("seq", "time", "amount", "label_reported_at", "events", fraud=fraud))
        for column, found in ledger.text_fields.history_cells(recipe, chunk.select("policy", "inputs").rows()).items():
            cells[column] += found
    seqs, moments, amounts, reported_at, events, frauds = (column.to_numpy() for column in pl.concat(parts))
    texts = {column: Texts.of(found) for column, found in cells.items()}
    updates = counting.Updates.of(
        Payments(np.empty((len(seqs), 0)), amounts, texts, moments), frauds, reported_at, events
    )
    rows = np.isin(seqs, wanted["seq"]).nonzero()[0]
    if len(rows) < wanted.height:
        raise Unavailable("Payments were deleted from the ledger while it was being read.")
    return counting.replay(recipe, updates, width, rows, reports_wait=True)
