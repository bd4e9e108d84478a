"""Adding payments, and finding them by id, by sequence number or by time."""

import time
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from statistics import median_low
from typing import Any, NamedTuple

from fraudgate.inputs.schema import Schema
from fraudgate.ledger.backends.base import Row
from fraudgate.ledger.configurations import Configuration
from fraudgate.ledger.ids import with_id
from fraudgate.ledger.tables import Part, unpack_inputs

_NEIGHBOURS = 9


class Entry(NamedTuple):
    """A row of `payments`. A payment that was backfilled has no decision, digest, features or reply."""

    id: str
    recorded_at: float
    event_time: float | None
    amount: float | None
    policy: str
    """The id of its configuration."""
    inputs: bytes
    probability: float | None = None
    decision: int | None = None
    digest: bytes | None = None
    features: bytes | None = None
    reply: str | None = None
    rule: str | None = None
    """The list, rule or guard that decided."""
    matched: str | None = None
    """The names of all those that matched, with commas between."""
    segment: str | None = None


class StoredPayment(NamedTuple):
    schema: Schema
    time: float | None
    inputs: dict[str, Any]
    decision: int | None


class StoredScore(NamedTuple):
    configuration: Configuration
    probability: float | None
    features: bytes
    """Little-endian float32."""
    reply: str


class PaymentLog(Part):
    def add(self, entries: Sequence[Row]) -> dict[str, int]:
        """Record rows laid out as `Entry`, with distinct ids, and return the new ones' sequence numbers by id."""
        ids = [entry[0] for entry in entries]
        if (stored := self._tables.ids.all_stored(ids)) == ids:
            return self._sql.add_payments(Entry._fields[: len(entries[0])], entries)
        rows: dict[str, Row] = {}
        sent = {}
        for name, entry in zip(stored, (Entry(*each) for each in entries), strict=True):
            if name not in rows:  # It is, for one id both as it was sent and as it is stored.
                rows[name] = entry._replace(id=name, reply=entry.reply and with_id(entry.reply, entry.id, name))
                sent[name] = entry.id
        return {sent[name]: seq for name, seq in self._sql.add_payments(Entry._fields, list(rows.values())).items()}

    def answers(self, ids: Iterable[str]) -> dict[str, tuple[bytes | None, str | None]]:
        """The digest and the reply of each id that is recorded."""
        return {
            each: (digest, reply and with_id(reply, stored, each))
            for each, (stored, digest, reply) in self._tables.find("digest, reply", ids).items()
        }

    def find(self, ids: Iterable[str]) -> dict[str, StoredPayment]:
        found = self._tables.find("policy, event_time, inputs, decision", ids)
        return {
            each: StoredPayment(self._ledger.configurations[name].input_schema, moment, unpack_inputs(inputs), decision)
            for each, (_, name, moment, inputs, decision) in found.items()
        }

    def scores(self, seqs: Sequence[int]) -> list[StoredScore]:
        """Of those payments that were decided, in no particular order."""
        sql = "SELECT policy, probability, features, reply FROM payments WHERE seq IN (*) AND reply IS NOT NULL"
        return [StoredScore(self._ledger.configurations[name], *rest) for name, *rest in self._sql.among(sql, seqs)]

    def has_decisions(self, last: int) -> bool:
        """Whether any of that many latest payments was decided, and not backfilled."""
        sql = "SELECT 1 FROM payments WHERE seq > ? AND decision IS NOT NULL ORDER BY seq DESC LIMIT 1"
        return bool(self._sql.value(sql, [self.newest() - last]))

    def oldest(self) -> int:
        """A sequence number, or 0 if there are no payments."""
        return int(self._sql.value("SELECT MIN(seq) FROM payments") or 0)

    def newest(self, up_to: int = 2**62) -> int:
        return int(self._sql.value("SELECT MAX(seq) FROM payments WHERE seq <= ?", [up_to]) or 0)

    def time_at(self, seq: int) -> float:
        """Payments arrive in rough order of time. A median passes over the odd one with a wrong date."""
        sql = "SELECT COALESCE(event_time, recorded_at) FROM payments WHERE seq <= ? ORDER BY seq DESC LIMIT ?"
        times = [moment for (moment,) in self._sql.execute(sql, [seq, _NEIGHBOURS])]
        return float(median_low(times)) if times else float("-inf")

    def last_before(self, moment: float, newest: int) -> int:
        """About the last payment from before `moment`, up to `newest`, or 0. There is no index on time to ask."""
        found = bisect_left(range(1, newest + 1), moment, key=self.time_at)
        return found if self.time_at(found) > float("-inf") else 0

    def clock(self) -> float | None:
        """What time it is by the latest payments, which in a replay is not today. None if they have no times."""
        rows = self._sql.execute("SELECT event_time FROM payments ORDER BY seq DESC LIMIT 5")
        latest = [moment for (moment,) in rows if moment is not None]
        return min(median_low(latest), time.time()) if latest else None
