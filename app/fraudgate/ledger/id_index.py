"""Finding a payment by its id in SQLite, without writing a page of an index for every payment.

Callers' ids are random, so an ordinary index has each commit rewrite as many scattered pages as it has
payments, and gets slower as the ledger grows. Here the latest payments are looked up in memory, and go into
the `payment_ids` table in sorted bulk, in the background. Both are caches of `payments`, read in the same
snapshot as it, and they only give candidates: the row itself says whether the id is there.
"""

import time
from collections.abc import Iterator, Sequence
from zlib import crc32

import msgspec
import numpy as np

from fraudgate.ledger.database import Connection

LONGEST_TAIL = 100_000
"""How many payments wait in memory before they are indexed."""
_ROWS_PER_SLICE = 1000
_CLAIM_SECONDS = 30
_OFFSET_BITS = 20

# Rows come back as one JSON value, since the sqlite3 module gives up Python's lock for every row.
_TAIL = "SELECT json_group_object(id, seq) FROM payments INDEXED BY payments_in_order WHERE seq > MAX(?, through)"
_LOOKUP = f"""SELECT through, ({_TAIL}),
    (SELECT json_group_array(seq) FROM json_each(?) JOIN payment_ids ON hash = value) FROM id_progress"""
_ADD = f"""INSERT OR IGNORE INTO payment_ids
    SELECT value >> {_OFFSET_BITS}, ? + (value & {(1 << _OFFSET_BITS) - 1}) FROM json_each(?)"""


def _json(values: object) -> str:
    return msgspec.json.encode(values).decode()


class IdIndex:
    """One for each connection."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._tail: dict[str, int] = {}
        self._through = 0
        self.seen = 0
        """The last payment read. A rollback must put it back, as the numbers after it will be used again."""

    @property
    def is_due(self) -> bool:
        return self.seen - self._through >= LONGEST_TAIL

    def candidates(self, ids: Sequence[str]) -> list[int]:
        """Sequence numbers that include those of all of `ids` that are recorded."""
        hashes = _json([crc32(each.encode()) for each in ids])
        ((through, tail, indexed),) = self._connection.execute(_LOOKUP, [self.seen, hashes])
        if through > self._through:
            self._through, self._tail = through, {each: seq for each, seq in self._tail.items() if seq > through}
        if added := msgspec.json.decode(tail):
            self._tail |= added
            self.seen = max(added.values())
        return list({*msgspec.json.decode(indexed), *filter(None, map(self._tail.get, ids))})

    def merge(self, shortest: int) -> Iterator[None]:
        """Index the tail if it is that long, yielding after each short write. It is safe to stop, or to run twice."""
        connection, now = self._connection, time.time()
        with connection.transaction():
            claim = "UPDATE id_progress SET claimed_at = ? WHERE ABS(claimed_at - ?) > ? RETURNING through"
            through = connection.value(claim, [now, now, _CLAIM_SECONDS])
        if through is None:
            return
        sql = f"SELECT ({_TAIL} AND seq <= ?), (SELECT MAX(seq) FROM payments) FROM id_progress"
        while True:
            last = through + min(2 * LONGEST_TAIL, 1 << _OFFSET_BITS - 1)
            ((tail, newest),) = connection.execute(sql, [through, last])
            if (newest or 0) - through < shortest:
                break
            entries = msgspec.json.decode(tail).items()
            keys = np.sort(
                np.array([crc32(each.encode()) << _OFFSET_BITS | seq - through for each, seq in entries], np.int64)
            )
            for start in range(0, len(keys), _ROWS_PER_SLICE):
                connection.execute(_ADD, [through, _json(keys[start : start + _ROWS_PER_SLICE].tolist())])
                yield
            through = min(last, newest)
            connection.execute(
                "UPDATE id_progress SET through = MAX(through, ?), claimed_at = ?", [through, time.time()]
            )
        connection.execute("UPDATE id_progress SET claimed_at = 0")

    def remove(self, seqs: Sequence[int]) -> None:
        rows = self._connection.among("SELECT id, seq FROM payments WHERE seq IN (*)", seqs)
        for payment_id, seq in rows:
            self._connection.execute(
                "DELETE FROM payment_ids WHERE hash = ? AND seq = ?", [crc32(payment_id.encode()), seq]
            )
