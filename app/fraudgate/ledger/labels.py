"""Recording what payments turned out to be. The latest label wins, and every label is kept."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import islice
from typing import Literal, NamedTuple

from fraudgate.errors import DataError, Refusal
from fraudgate.inputs import possible_times
from fraudgate.inputs.labels import NewEvent, NewLabel, Submission
from fraudgate.ledger.backends.base import repeating
from fraudgate.ledger.changes import Actor
from fraudgate.ledger.submissions import impossible_times, refusal_of
from fraudgate.ledger.tables import PAUSE_BETWEEN_WRITES, Part
from fraudgate.times import HOUR

UNDATED = 0.0
"""The `recorded_at` of a backfilled label that has no report time, so that any other label is later."""
_LABELS_PER_TRANSACTION = 400
_TARGET = """labels (
    payment, is_fraud, reported_at, recorded_at, won, replaces, in_force, dated, ordinal, author, source, note)"""

Channel = Literal["feedback", "import", "backfill"]
"""Decides what a label without a time does to an earlier one. Feedback corrects it. An import does too, but only
once, so that a file can be imported again. A backfill, whose labels are of unknown age, never does."""
Status = Literal["recorded", "repeated", "unmatched"]


class Summary(NamedTuple):
    recorded: int
    repeated: int
    """Labels or events that the ledger already had."""
    unmatched: list[str]

    @classmethod
    def of(cls, sent: Sequence[NewLabel | NewEvent], statuses: list[Status]) -> "Summary":
        unmatched = [each.transaction_id for each, its in zip(sent, statuses, strict=True) if its == "unmatched"]
        return cls(statuses.count("recorded"), statuses.count("repeated"), unmatched)


class _StoredLabel(NamedTuple):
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


class Labels(Part):
    def submit(self, requests: Sequence[Submission]) -> list[Summary | Refusal]:
        """Unrelated requests, which share commits. Each is refused whole if an id is unknown or a time impossible."""
        paid_at = self._payment_times(label for request in requests for label in request.labels)
        refusals = [refusal_of(request, paid_at) for request in requests]
        accepted = [request for request, refusal in zip(requests, refusals, strict=True) if not refusal]
        labels = [label for request in accepted for label in request.labels]
        authors = [request.author for request in accepted for _ in request.labels]
        statuses = iter(self._record(labels, authors, None, "feedback"))
        return [
            refusal or Summary.of(request.labels, list(islice(statuses, len(request.labels))))
            for request, refusal in zip(requests, refusals, strict=True)
        ]

    def load(
        self,
        labels: Sequence[NewLabel],
        *,
        now: float | None = None,
        place: Callable[[int], str] = "The time of label {}".format,
    ) -> Summary:
        """A file's labels, or none of them if a time is impossible. `place` names a label by its position."""
        paid_at = self._payment_times(label for label in labels if label.reported_at is not None)
        reports = [(label.transaction_id, label.reported_at) for label in labels]
        for at, why in impossible_times(reports, paid_at, time.time() if now is None else now):
            raise DataError(f"{place(at)} {why}. Correct it or leave it empty. No label was recorded.")
        return Summary.of(labels, self._record(labels, _by_this_user(labels), now, "import"))

    def backfill(self, labels: Sequence[NewLabel]) -> int:
        """Labels that came with their payments. Returns how many were new."""
        return self._record(labels, _by_this_user(labels), None, "backfill").count("recorded")

    def newest(self) -> int:
        """A sequence number, or 0 if there are no labels."""
        return int(self._sql.value("SELECT MAX(seq) FROM labels") or 0)

    def changed_since(self, label: int, first: int, last: int) -> list[int]:
        """Those of the payments from `first` to `last` that have had a new label in force since number `label`."""
        sql = "SELECT payment FROM labels WHERE seq > ? AND won = 1 AND payment >= ? AND payment <= ?"
        return [payment for (payment,) in self._sql.execute(sql, [label, first, last])]

    def _payment_times(self, labels: Iterable[NewLabel]) -> dict[str, float | None]:
        found = self._tables.find("event_time", [label.transaction_id for label in labels])
        return {each: moment for each, (_, moment) in found.items()}

    def _record(
        self, labels: Sequence[NewLabel], authors: Sequence[str | None], now: float | None, channel: Channel
    ) -> list[Status]:
        statuses: dict[int, Status] = {}
        for start in range(0, len(labels), _LABELS_PER_TRANSACTION):
            if start:
                time.sleep(PAUSE_BETWEEN_WRITES)
            ids = [self._tables.ids.stored(label[0]) for label in labels[start : start + _LABELS_PER_TRANSACTION]]
            for positions in _rounds(ids, start):
                written = repeating(partial(self._write, [(labels[at], authors[at]) for at in positions], now, channel))
                statuses.update(zip(positions, written, strict=True))
        return [statuses[at] for at in range(len(labels))]

    def _write(
        self, labels: Sequence[tuple[NewLabel, str | None]], now: float | None, channel: Channel
    ) -> list[Status]:
        """Labels of different payments, with their authors. It raises Conflict if a payment has just had another."""
        now = time.time() if now is None else now
        found = self._tables.find("seq", [label.transaction_id for label, _ in labels])
        payments = {each: seq for each, (_, seq) in found.items()}
        earlier: dict[int, list[_StoredLabel]] = {payment: [] for payment in payments.values()}
        sql = f"SELECT payment, {', '.join(_StoredLabel._fields)} FROM labels WHERE payment IN (*)"
        for payment, *label in self._sql.among(sql, list(earlier)):
            earlier[payment].append(_StoredLabel(*label))
        # History counts a label from the next whole hour. One that has just arrived should count at once.
        arrival = (self._ledger.payments.clock() or now) - HOUR
        statuses: list[Status] = []
        rows, replaced, hidden = [], [], self._ledger.hasher.cards_in
        for (transaction_id, is_fraud, reported_at, source, note), author in labels:
            if (payment := payments.get(transaction_id)) is None:
                statuses.append("unmatched")
                continue
            current = next((label for label in earlier[payment] if label.in_force), None)
            is_known = reported_at is None and current and (channel == "backfill" or current.is_fraud == is_fraud)
            is_repeat = (reported_at is not None or channel == "import") and any(
                label[1:3] == (is_fraud, reported_at) and label.recorded_at != UNDATED for label in earlier[payment]
            )
            if is_known or is_repeat:
                statuses.append("repeated")
                continue
            statuses.append("recorded")
            wins = current is None or reported_at is None or reported_at >= current.known_at
            replaces = current.seq if current and wins else None
            recorded_at, dated = (UNDATED, None) if channel == "backfill" else (now, arrival)
            if reported_at is not None:
                recorded_at, dated = now, reported_at
            won, ordinal = int(wins), len(earlier[payment])
            said = (author, source and hidden(source), note and hidden(note))
            rows.append((payment, int(is_fraud), reported_at, recorded_at, won, replaces, won, dated, ordinal, *said))
            replaced += [] if replaces is None else [replaces]
        if rows:
            rows.sort()  # Two writers that took the same payments in different orders would wait for each other.
            self._sql.append(_TARGET, rows, "UPDATE labels SET in_force = 0 WHERE seq IN (*)", replaced)
        return statuses


def _by_this_user(labels: Sequence[NewLabel]) -> list[str]:
    return [Actor.of_this_process().name] * len(labels)


def _rounds(ids: Sequence[str], first: int) -> Iterable[list[int]]:
    """Their positions, from `first`. Two about one payment must each see the other, so they go in separate rounds."""
    seen: Counter[str] = Counter()
    rounds: dict[int, list[int]] = {}
    for at, each in enumerate(ids, start=first):
        rounds.setdefault(seen[each], []).append(at)
        seen[each] += 1
    return rounds.values()
