"""Recording what payments turned out to be. The latest report wins, and every report is kept."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Literal, NamedTuple

from fraudgate.errors import Problem, TooLarge, UnknownId
from fraudgate.history.recipe import Recipe
from fraudgate.ledger.core import PAUSE_BETWEEN_WRITES, Ledger

_LABELS_PER_TRANSACTION = 400
UNDATED = 0.0
"""The `recorded_at` of a backfilled label that has no report time, so that any other report is later."""
_TARGET = "labels (payment, is_fraud, reported_at, recorded_at, won, replaces, in_force, dated)"
_MOST_LABELS_FOR_ONE_ID = 20

Source = Literal["feedback", "import", "backfill"]
"""Decides what a report without a time does to an earlier label. Feedback corrects it. An import does too, but only
once, so that a file can be imported again. A backfill, whose labels are of unknown age, never does."""


class Report(NamedTuple):
    transaction_id: str
    is_fraud: bool
    reported_at: float | None = None
    """None means that it is known from now on."""


class Filed(NamedTuple):
    recorded: int
    repeated: int
    """Reports that the ledger already had."""
    unmatched: list[str]


class _Label(NamedTuple):
    seq: int
    is_fraud: int
    reported_at: float | None
    recorded_at: float
    in_force: int

    @property
    def known_at(self) -> float:
        return self.recorded_at if self.reported_at is None else self.reported_at


@contextmanager
def current_caches(ledger: Ledger) -> Iterator[None]:
    """Inside a transaction: count the block's events into each history cache that was up to date before it.

    The cost of a long import then falls on the import, and not on the next payment.
    """
    documents = ledger.connection.execute(
        "SELECT document FROM recipes WHERE last_payment >= (SELECT MAX(seq) FROM payments) OR last_payment = 0 "
        "AND NOT EXISTS (SELECT 1 FROM payments)"
    )
    yield
    if documents:
        from fraudgate.ledger.cache import HistoryCache  # Numba loads only for ledgers that need it.

        for (document,) in documents:
            HistoryCache(ledger, _recipe(document)).catch_up()


def prepare_caches(ledger: Ledger) -> None:
    """Load the history kernel now, which takes a second or more, and not while others wait for a transaction."""
    for (document,) in ledger.connection.execute("SELECT document FROM recipes"):
        _recipe(document)


@cache
def _recipe(document: str) -> Recipe:
    from fraudgate.history.counting import warm_up

    recipe = Recipe.model_validate_json(document)
    warm_up(recipe)
    return recipe


def unknown_ids(ledger: Ledger, ids: Sequence[str]) -> set[str]:
    return set(ids) - {found for found, _ in ledger.connection.find_payments("seq", ids)}


def file_all_or_none(ledger: Ledger, reports: Sequence[Report], *, listed: bool) -> Filed:
    """Refuse the lot if any id is unknown. `listed` says that the caller sent a list."""
    if max(Counter(report.transaction_id for report in reports).values(), default=0) > _MOST_LABELS_FOR_ONE_ID:
        raise TooLarge([Problem("body", f"must have at most {_MOST_LABELS_FOR_ONE_ID} labels for one id")])
    if unknown := unknown_ids(ledger, [report.transaction_id for report in reports]):
        places = [at for at, report in enumerate(reports) if report.transaction_id in unknown]
        fields = [f"{at}.transaction_id" if listed else "transaction_id" for at in places[:100]]
        raise UnknownId([Problem(field, "matches no recorded payment") for field in fields])
    return file_reports(ledger, reports, source="feedback")


def file_reports(
    ledger: Ledger, reports: Sequence[Report], *, now: float | None = None, source: Source = "import"
) -> Filed:
    """Record the reports whose payments are known. It is safe to repeat."""
    prepare_caches(ledger)
    recorded, unmatched = 0, []
    for start in range(0, len(reports), _LABELS_PER_TRANSACTION):
        if start:
            time.sleep(PAUSE_BETWEEN_WRITES)
        with ledger.connection.transaction(), current_caches(ledger):
            part = file_in_transaction(ledger, reports[start : start + _LABELS_PER_TRANSACTION], now=now, source=source)
        recorded += part.recorded
        unmatched += part.unmatched
    return Filed(recorded, len(reports) - recorded - len(unmatched), unmatched)


def file_in_transaction(
    ledger: Ledger, reports: Sequence[Report], *, now: float | None = None, source: Source
) -> Filed:
    ids = list({report.transaction_id for report in reports})
    payments: dict[str, int] = dict(ledger.connection.find_payments("seq", ids))
    waiting = [report for report in reports if report.transaction_id in payments]
    recorded = 0
    # Two reports about one payment must each see the other, so they go in separate rounds.
    while waiting:
        this_round: dict[int, Report] = {}
        later = []
        for report in waiting:
            if payments[report.transaction_id] in this_round:
                later.append(report)
            else:
                this_round[payments[report.transaction_id]] = report
        waiting = later
        recorded += _file_round(ledger, this_round, time.time() if now is None else now, source)
    unmatched = [report.transaction_id for report in reports if report.transaction_id not in payments]
    return Filed(recorded, len(reports) - recorded - len(unmatched), unmatched)


def _file_round(ledger: Ledger, reports: dict[int, Report], now: float, source: Source) -> int:
    connection = ledger.connection
    earlier: dict[int, list[_Label]] = {payment: [] for payment in reports}
    sql = f"SELECT payment, {', '.join(_Label._fields)} FROM labels WHERE payment IN (*)"
    for payment, *label in connection.among(sql, list(reports)):
        earlier[payment].append(_Label(*label))
    # History counts a report from the next whole hour, and one that has arrived is known already.
    arrival = (ledger.payments_clock() or now) - 3600
    rows, replaced = [], []
    for payment, (_, is_fraud, reported_at) in reports.items():
        current = next((label for label in earlier[payment] if label.in_force), None)
        if reported_at is None and current and (source == "backfill" or current.is_fraud == is_fraud):
            continue
        is_repeat = any(
            label[1:3] == (is_fraud, reported_at) and label.recorded_at != UNDATED for label in earlier[payment]
        )
        if is_repeat and (reported_at is not None or source == "import"):
            continue
        wins = current is None or reported_at is None or reported_at >= current.known_at
        replaces = current.seq if current and wins else None
        recorded_at, dated = (UNDATED, None) if source == "backfill" else (now, arrival)
        if reported_at is not None:
            recorded_at, dated = now, reported_at
        rows.append((payment, int(is_fraud), reported_at, recorded_at, int(wins), replaces, int(wins), dated))
        replaced += [replaces] * (replaces is not None)
    connection.among("UPDATE labels SET in_force = 0 WHERE seq IN (*)", replaced)
    connection.insert(_TARGET, rows)
    return len(rows)
