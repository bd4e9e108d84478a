"""Recording what payments turned out to be. The latest report wins, and every report is kept."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING, Literal, NamedTuple

from fraudgate.errors import DataError, InvalidTransaction, Problem, Refusal, TooLarge, UnknownId
from fraudgate.features.history.recipe import Recipe
from fraudgate.inputs import possible_times
from fraudgate.ledger.core import PAUSE_BETWEEN_WRITES, Ledger

if TYPE_CHECKING:
    from fraudgate.ledger.history import HistoryCache

_recipe = cache(Recipe.model_validate_json)
_CURRENT = "last_payment >= (SELECT MAX(seq) FROM payments) OR last_payment = 0 AND NOT EXISTS (SELECT 1 FROM payments)"
_LABELS_PER_TRANSACTION = 400
UNDATED = 0.0
"""The `recorded_at` of a backfilled label that has no report time, so that any other report is later."""
_TARGET = "labels (payment, is_fraud, reported_at, recorded_at, won, replaces, in_force, dated)"
_MOST_LABELS_FOR_ONE_ID = 20
_UNKNOWN = "matches no recorded payment"

Source = Literal["feedback", "import", "backfill"]
"""Decides what a report without a time does to an earlier label. Feedback corrects it. An import does too, but only
once, so that a file can be imported again. A backfill, whose labels are of unknown age, never does."""
Fate = Literal["recorded", "repeated", "unmatched"]


class Report(NamedTuple):
    transaction_id: str
    is_fraud: bool
    reported_at: float | None = None
    """None means that it is known from now on."""


class Submission(NamedTuple):
    """One request's reports."""

    reports: Sequence[Report]
    listed: bool
    """Whether they came as a list, so that a refusal names positions."""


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
        """No report can be later than its own arrival, so a time that is too late cannot outlast corrections."""
        if self.reported_at is None:
            return self.recorded_at
        if possible_times.is_in_the_future(self.reported_at, self.recorded_at):  # Ledgers of format 1 took these.
            return UNDATED
        return min(self.reported_at, self.recorded_at)


@contextmanager
def current_caches(ledger: Ledger) -> Iterator[None]:
    """Inside a transaction: count the block's events into each history cache that was up to date before it.

    The cost of a long import then falls on the import, and not on the next payment.
    """
    caches = history_caches(ledger, _CURRENT)
    yield
    for history in caches:
        history.catch_up()


def prepare_caches(ledger: Ledger) -> None:
    """Load the history kernel now if `current_caches` will need it, and not while others wait for a transaction."""
    history_caches(ledger, _CURRENT)


def history_caches(ledger: Ledger, condition: str = "TRUE") -> "list[HistoryCache]":
    if not (documents := ledger.connection.execute(f"SELECT document FROM recipes WHERE {condition}")):
        return []
    from fraudgate.ledger.history import HistoryCache  # Numba loads only for ledgers that need it.

    return [HistoryCache(ledger, _recipe(document)) for (document,) in documents]


def file_feedback(ledger: Ledger, requests: Sequence[Submission]) -> list[Filed | Refusal]:
    """Unrelated requests, which share their commits. Each is refused whole if an id is unknown or a time impossible."""
    known = _payment_times(ledger, [report for request in requests for report in request.reports])
    refusals = [_refusal_of(request, known) for request in requests]
    accepted = [request for request, refusal in zip(requests, refusals, strict=True) if not refusal]
    fates = iter(_file(ledger, [report for request in accepted for report in request.reports], None, "feedback"))
    return [
        refusal or _summary(request.reports, list(islice(fates, len(request.reports))))
        for request, refusal in zip(requests, refusals, strict=True)
    ]


def _payment_times(ledger: Ledger, reports: Sequence[Report]) -> dict[str, float | None]:
    found = ledger.find("event_time", [report.transaction_id for report in reports])
    return {each: moment for each, (_, moment) in found.items()}


def _impossible(reports: Sequence[Report], paid_at: dict[str, float | None], now: float) -> Iterator[tuple[int, str]]:
    """The position of each report whose time cannot be true, and why."""
    for at, (transaction_id, _, reported_at) in enumerate(reports):
        if reported_at is not None and transaction_id in paid_at:
            try:
                possible_times.check_report(reported_at, paid_at[transaction_id], now)
            except ValueError as error:
                yield at, str(error)


def _refusal_of(request: Submission, known: dict[str, float | None]) -> Refusal | None:
    ids = [report.transaction_id for report in request.reports]
    if len(ids) > _MOST_LABELS_FOR_ONE_ID and max(Counter(ids).values()) > _MOST_LABELS_FOR_ONE_ID:
        return TooLarge.past("body", _MOST_LABELS_FOR_ONE_ID, "labels for one id")
    kind: type[Refusal] = UnknownId
    if not (found := [(at, "transaction_id", _UNKNOWN) for at, each in enumerate(ids) if each not in known]):
        kind = InvalidTransaction
        found = [(at, "reported_at", why) for at, why in _impossible(request.reports, known, time.time())]
    problems = [Problem(f"{at}.{field}" if request.listed else field, why) for at, field, why in found[:100]]
    return kind(problems) if problems else None


def file_reports(
    ledger: Ledger,
    reports: Sequence[Report],
    *,
    now: float | None = None,
    place: Callable[[int], str] = "The time of report {}".format,
) -> Filed:
    """Record the reports whose payments are known, or none if a time is impossible. It is safe to repeat."""
    paid_at = _payment_times(ledger, [report for report in reports if report.reported_at is not None])
    for at, why in _impossible(reports, paid_at, time.time() if now is None else now):
        raise DataError(f"{place(at)} {why}. Correct it or leave it empty. No label was recorded.")
    return _summary(reports, _file(ledger, reports, now, "import"))


def _summary(reports: Sequence[Report], fates: list[Fate]) -> Filed:
    unmatched = [report.transaction_id for report, fate in zip(reports, fates, strict=True) if fate == "unmatched"]
    return Filed(fates.count("recorded"), fates.count("repeated"), unmatched)


def _file(ledger: Ledger, reports: Sequence[Report], now: float | None, source: Source) -> list[Fate]:
    prepare_caches(ledger)
    fates: dict[int, Fate] = {}
    for start in range(0, len(reports), _LABELS_PER_TRANSACTION):
        if start:
            time.sleep(PAUSE_BETWEEN_WRITES)
        with ledger.connection.transaction(), current_caches(ledger):
            ids = [ledger.ids.stored(report[0]) for report in reports[start : start + _LABELS_PER_TRANSACTION]]
            for positions in _rounds(ids, start):
                found = file_in_transaction(ledger, [reports[at] for at in positions], now=now, source=source)
                fates.update(zip(positions, found, strict=True))
    return [fates[at] for at in range(len(reports))]


def _rounds(ids: Sequence[str], first: int) -> Iterable[list[int]]:
    """Their positions, from `first`. Two about one payment must each see the other, so they go in separate rounds."""
    seen: Counter[str] = Counter()
    rounds: dict[int, list[int]] = {}
    for at, each in enumerate(ids, start=first):
        rounds.setdefault(seen[each], []).append(at)
        seen[each] += 1
    return rounds.values()


def file_in_transaction(
    ledger: Ledger, reports: Sequence[Report], *, now: float | None = None, source: Source
) -> list[Fate]:
    """The reports have distinct ids."""
    connection, now = ledger.connection, time.time() if now is None else now
    payments = {each: seq for each, (_, seq) in ledger.find("seq", [report[0] for report in reports]).items()}
    earlier: dict[int, list[_Label]] = {payment: [] for payment in payments.values()}
    sql = f"SELECT payment, {', '.join(_Label._fields)} FROM labels WHERE payment IN (*)"
    for payment, *label in connection.among(sql, list(earlier)):
        earlier[payment].append(_Label(*label))
    # History counts a report from the next whole hour, and one that has arrived is known already.
    arrival = (ledger.payments_clock() or now) - 3600
    fates: list[Fate] = []
    rows, replaced = [], []
    for transaction_id, is_fraud, reported_at in reports:
        if (payment := payments.get(transaction_id)) is None:
            fates.append("unmatched")
            continue
        current = next((label for label in earlier[payment] if label.in_force), None)
        is_known = reported_at is None and current and (source == "backfill" or current.is_fraud == is_fraud)
        is_repeat = (reported_at is not None or source == "import") and any(
            label[1:3] == (is_fraud, reported_at) and label.recorded_at != UNDATED for label in earlier[payment]
        )
        if is_known or is_repeat:
            fates.append("repeated")
            continue
        fates.append("recorded")
        wins = current is None or reported_at is None or reported_at >= current.known_at
        replaces = current.seq if current and wins else None
        recorded_at, dated = (UNDATED, None) if source == "backfill" else (now, arrival)
        if reported_at is not None:
            recorded_at, dated = now, reported_at
        rows.append((payment, int(is_fraud), reported_at, recorded_at, int(wins), replaces, int(wins), dated))
        replaced += [replaces] * (replaces is not None)
    connection.among("UPDATE labels SET in_force = 0 WHERE seq IN (*)", replaced)
    connection.insert(_TARGET, rows)
    return fates
