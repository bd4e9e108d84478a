"""Recording what happened to payments after their decisions. A payment has each type once, and the first is kept.

No write takes the ledger's lock. Of two writers of one event, the table's constraint refuses the second.
"""

import time
from collections.abc import Iterable, Sequence
from itertools import islice

import msgspec

from fraudgate.errors import Refusal
from fraudgate.inputs.event_types import EVENT_NAMES, NO_EVENT
from fraudgate.inputs.labels import NewEvent, Submission
from fraudgate.ledger.backends.base import ROWS_PER_APPEND, Row, repeating
from fraudgate.ledger.labels import Status, Summary
from fraudgate.ledger.submissions import refusal_of
from fraudgate.ledger.tables import PAUSE_BETWEEN_WRITES, Part
from fraudgate.times import iso

_LIVE_ROWS_PER_APPEND = 256
_TARGET = "events (payment, type, code, happened_at, recorded_at)"
_MASK = "SUM(1 << type)"


class RecordedEvent(msgspec.Struct):
    """A card number in `code` has been replaced by its keyed hash."""

    type: str
    code: str | None
    at: str | None
    recorded_at: str


class Events(Part):
    def submit(self, requests: Sequence[Submission]) -> list[Summary | Refusal]:
        """Unrelated requests, which share commits. Each is refused whole if an id is unknown or a time impossible."""
        payments = self._payments(event for request in requests for event in request.events)
        paid_at = {each: moment for each, (_, _, moment, _) in payments.items()}
        refusals = [refusal_of(request, paid_at) for request in requests]
        accepted = [request for request, refusal in zip(requests, refusals, strict=True) if not refusal]
        events = [event for request in accepted for event in request.events]
        statuses = iter(self._record(events, _LIVE_ROWS_PER_APPEND, payments))
        return [
            refusal or Summary.of(request.events, list(islice(statuses, len(request.events))))
            for request, refusal in zip(requests, refusals, strict=True)
        ]

    def backfill(self, ids: Sequence[str], codes: Sequence[int]) -> int:
        """An event of type `codes[i]` for each `ids[i]`. Unknown ids are skipped. Returns how many were new."""
        events = [NewEvent(each, int(code)) for each, code in zip(ids, codes, strict=True) if code != NO_EVENT]
        return self._record(events, ROWS_PER_APPEND).count("recorded")

    def of(self, payment: int) -> list[RecordedEvent]:
        """In the order in which they were recorded."""
        sql = "SELECT type, code, happened_at, recorded_at FROM events WHERE payment = ? ORDER BY seq"
        return [
            RecordedEvent(EVENT_NAMES[kind], code, None if at is None else iso(at), iso(recorded_at))
            for kind, code, at, recorded_at in self._sql.execute(sql, [payment])
        ]

    def masks(self, first: int, last: int) -> dict[int, int]:
        """The bit mask of each payment from `first` to `last` that has any event."""
        sql = f"SELECT payment, {_MASK} FROM events WHERE payment >= ? AND payment <= ? GROUP BY payment"
        return dict(self._sql.execute(sql, [first, last]))

    def _payments(self, events: Iterable[NewEvent]) -> dict[str, Row]:
        """For each id that is recorded: its stored form, and the payment's seq, time and mask. It takes one query."""
        columns = f"seq, event_time, (SELECT COALESCE({_MASK}, 0) FROM events WHERE payment = payments.seq)"
        return self._tables.find(columns, [event.transaction_id for event in events])

    def _record(self, events: Sequence[NewEvent], size: int, payments: dict[str, Row] | None = None) -> list[Status]:
        """Appends `size` at a time. `payments` saves the first append its read."""
        statuses: list[Status] = []
        for start in range(0, len(events), size):
            if start:
                time.sleep(PAUSE_BETWEEN_WRITES)
            part = events[start : start + size]
            statuses += self._append(part, payments if payments and not start else self._payments(part))
        return statuses

    def _append(self, events: Sequence[NewEvent], payments: dict[str, Row]) -> list[Status]:
        known = [payments]

        def write() -> list[Status]:
            statuses, rows = self._new_rows(events, known.pop() if known else self._payments(events))
            if rows:
                self._sql.append(_TARGET, rows)
            return statuses

        return repeating(write)

    def _new_rows(self, events: Sequence[NewEvent], payments: dict[str, Row]) -> tuple[list[Status], list[Row]]:
        """The rows are sorted, since two writers that added them in different orders would each wait for the other."""
        statuses: list[Status] = []
        rows: dict[tuple[int, int], Row] = {}
        now, hide_cards = time.time(), self._tables.hasher.cards_in
        for transaction_id, kind, code, at in events:
            if transaction_id not in payments:
                statuses.append("unmatched")
                continue
            _, payment, _, mask = payments[transaction_id]
            if mask >> kind & 1 or (payment, kind) in rows:
                statuses.append("repeated")
            else:
                statuses.append("recorded")
                rows[payment, kind] = (payment, kind, code and hide_cards(code), at, now)
        return statuses, [rows[key] for key in sorted(rows)]
