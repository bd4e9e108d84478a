"""Finding a payment by its id in SQLite, without writing a page of an index for every payment.

Callers' ids are random, so an ordinary index has each commit rewrite as many scattered pages as it has payments.
Against a UNIQUE index, this gives 15 to 19% more throughput on an empty ledger, and 30% more at 5 million rows,
with a p99 of 7 ms in place of 46.

The latest payments, here called the tail, are looked up in memory, and go into the `payment_ids` table in sorted
bulk, in the background. Both are caches of `payments`, read in the same snapshot as it, and they only give
candidates: the row itself says whether the id is there.
"""

import mmap
import time
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from zlib import crc32

import msgspec
import numpy as np

from fraudgate.arrays import Ints
from fraudgate.ledger.backends.base import Connection, as_json

LONGEST_TAIL = 100_000
"""How many payments wait in memory before they are indexed."""
_ROWS_PER_READ = 20_000
"""Few enough to take little memory, and enough that a busy process does not wait for Python's lock many times."""
_ROWS_PER_SLICE = 1000
_CLAIM_SECONDS = 30
_OFFSET_BITS = 20
_LAST_MARK = (1 << 22) - 1

# Rows come back as one JSON value, since the sqlite3 module gives up Python's lock for every row.
_LOOKUP = """SELECT through,
    (SELECT json_group_object(id, seq) FROM (
        SELECT id, seq FROM payments INDEXED BY payments_in_order WHERE seq > MAX(?, through) ORDER BY seq LIMIT ?)),
    (SELECT json_group_array(seq) FROM json_each(?) JOIN payment_ids ON hash = value) FROM id_progress"""
_ADD = f"""INSERT OR IGNORE INTO payment_ids
    SELECT value >> {_OFFSET_BITS}, ? + (value & {(1 << _OFFSET_BITS) - 1}) FROM json_each(?)"""


def _hashes(ids: Iterable[str]) -> list[int]:
    return list(map(crc32, map(str.encode, ids)))


class _Tail:
    """The latest payments' hashes and numbers, in 12 bytes each. A table of short hashes spares most ids a search."""

    def __init__(self) -> None:
        self._hashes, self._seqs = array("I"), array("q")
        self._marks = mmap.mmap(-1, _LAST_MARK + 1, mmap.MAP_PRIVATE)

    def add(self, hashes: list[int], seqs: Iterable[int]) -> None:
        marks = self._marks
        self._hashes.fromlist(hashes)
        self._seqs.extend(seqs)
        for each in hashes:
            marks[each & _LAST_MARK] = 1

    def find(self, hashes: list[int]) -> list[int]:
        marks = self._marks
        if not (marked := [each for each in hashes if marks[each & _LAST_MARK]]):
            return []
        rows = np.isin(self._hashes, np.array(marked, np.uint32), kind="sort")
        found: list[int] = np.asarray(self._seqs)[rows].tolist()
        return found

    def between(self, after: int, last: int) -> tuple[Ints, Ints]:
        seqs = np.asarray(self._seqs)
        rows = (seqs > after) & (seqs <= last)
        return np.asarray(self._hashes)[rows].astype(np.int64), seqs[rows]

    def keep(self, after: int, last: int) -> None:
        hashes, seqs = self.between(after, last)
        self._hashes, self._seqs = array("I", hashes.astype(np.uint32).tobytes()), array("q", seqs.tobytes())
        marks = np.frombuffer(self._marks, np.uint8)
        marks[:] = 0
        marks[hashes & _LAST_MARK] = 1


class IdIndex:
    """One for each connection."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._tail = _Tail()
        self._through = 0
        self._seen = 0
        """The last payment that has been read into memory."""
        self._asked: tuple[list[str], list[int], int, list[int]] = ([], [], -1, [])
        """The last lookup, which history makes just before the insert makes it again: its ids, their hashes, how far
        the index went, and what that had."""

    @contextmanager
    def following_rollback(self) -> Iterator[None]:
        """The sequence numbers of a transaction that fails are used again, and so must be read again."""
        seen = self._seen
        try:
            yield
        except BaseException:
            self._seen = seen
            raise

    @property
    def is_due(self) -> bool:
        return self._seen - self._through >= LONGEST_TAIL

    def candidates(self, ids: Sequence[str]) -> list[int]:
        """Sequence numbers that include those of all of `ids` that are recorded."""
        if ids == self._asked[0]:
            _, hashes, through, indexed = self._asked
            self._catch_up()
            if through == self._through:
                return list({*indexed, *self._tail.find(hashes)})
        hashes = _hashes(ids)
        while (read := self._read(hashes)) is None:
            self._catch_up()
        self._asked = (list(ids), hashes, self._through, read)
        return list({*read, *self._tail.find(hashes)})

    def _read(self, hashes: list[int]) -> list[int] | None:
        """Read more of the tail. If that was the rest, return what the index had for `hashes` at the same moment."""
        ((through, tail, indexed),) = self._connection.execute(_LOOKUP, [self._seen, _ROWS_PER_READ, as_json(hashes)])
        if through > self._through:
            self._through = through
            if self._seen:
                self._tail.keep(through, self._seen)
        if added := msgspec.json.decode(tail):
            self._tail.add(_hashes(added), added.values())
            self._seen = max(added.values())
        return msgspec.json.decode(indexed) if len(added) < _ROWS_PER_READ else None

    def note_added(self, ids: Sequence[str], last: int) -> None:
        """Save reading back this connection's own payments, if it has read all that came before them."""
        if last - len(ids) == self._seen:
            self._tail.add(self._asked[1] if ids == self._asked[0] else _hashes(ids), range(self._seen + 1, last + 1))
            self._seen = last

    def _catch_up(self) -> None:
        while self._read([]) is None:
            pass

    def merge(self, shortest: int) -> Iterator[None]:
        """Index the tail if it is that long, yielding after each short write. It is safe to stop, or to run twice."""
        connection, now = self._connection, time.time()
        with connection.transaction():
            if abs(connection.value("SELECT claimed_at FROM id_progress") - now) <= _CLAIM_SECONDS:
                return
            connection.execute("UPDATE id_progress SET claimed_at = ?", [now])
        while True:
            self._catch_up()
            if self._seen - (through := self._through) < shortest:
                break
            last = min(self._seen, through + min(2 * LONGEST_TAIL, 1 << _OFFSET_BITS - 1))
            hashes, seqs = self._tail.between(through, last)
            keys = np.sort(hashes << _OFFSET_BITS | seqs - through)
            for start in range(0, len(keys), _ROWS_PER_SLICE):
                connection.execute(_ADD, [through, as_json(keys[start : start + _ROWS_PER_SLICE].tolist())])
                yield
            connection.execute("UPDATE id_progress SET through = MAX(through, ?), claimed_at = ?", [last, time.time()])
        connection.execute("UPDATE id_progress SET claimed_at = 0")

    def add(self, payment_id: str, seq: int) -> None:
        """Index a payment under a new id. It is for migrations, since other connections may have read the old one."""
        self._asked = ([], [], -1, [])
        self._connection.insert("payment_ids", [(crc32(payment_id.encode()), seq)], "ON CONFLICT DO NOTHING")

    def remove(self, seqs: Sequence[int]) -> None:
        rows = self._connection.among("SELECT id, seq FROM payments WHERE seq IN (*)", seqs)
        for payment_id, seq in rows:
            self._connection.execute(
                "DELETE FROM payment_ids WHERE hash = ? AND seq = ?", [crc32(payment_id.encode()), seq]
            )
