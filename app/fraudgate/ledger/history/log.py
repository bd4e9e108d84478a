"""Reading the payments, labels and events that lie beyond a position, in one statement and so in one snapshot."""

import time
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fraudgate.arrays import Floats
from fraudgate.features.history.keys import Cells
from fraudgate.features.history.recipe import Recipe
from fraudgate.ledger.backends.base import Row, as_json
from fraudgate.ledger.history.position import Position
from fraudgate.ledger.tables import Part, Tables

if TYPE_CHECKING:
    from fraudgate.ledger.core import Ledger

ROWS_PER_READ = 4096
"""From each table, besides those that have filled gaps."""
_SETTLE_SECONDS = 1.0

# A row has its table's place in `Position`, its sequence number, its payment's configuration and inputs, and then the
# kernel's columns. A label that replaces a fraud report has a second row, which withdraws that.
_PAYMENT = "p.policy, p.inputs, p.event_time, p.amount"
_NEWEST = ", ".join(f"(SELECT COALESCE(MAX(seq), 0) FROM {table})" for table in Position._fields)
_READ = f"""SELECT 0, p.seq, {_PAYMENT}, 1, 0, CAST(NULL AS DOUBLE PRECISION), 0, p.recorded_at FROM {{payments}} p
    UNION ALL SELECT 1, l.seq, {_PAYMENT}, 0, -1, old.dated, 0, p.recorded_at FROM {{labels}} l
        CROSS JOIN labels old CROSS JOIN payments p
        WHERE old.seq = l.replaces AND old.is_fraud = 1 AND p.seq = l.payment
    UNION ALL SELECT 1, l.seq, {_PAYMENT}, 0, l.won * l.is_fraud, l.dated, 0, p.recorded_at FROM {{labels}} l
        CROSS JOIN payments p WHERE p.seq = l.payment
    UNION ALL SELECT 2, e.seq, {_PAYMENT}, 0, 0, NULL, 1 << e.type, p.recorded_at FROM {{events}} e
        CROSS JOIN payments p WHERE p.seq = e.payment
    UNION ALL SELECT 3, (SELECT epoch FROM recipes WHERE fingerprint = ?), NULL, NULL, {{server}}, NULL,
        {_NEWEST}, 0, 0"""
_TIME, _PAID, _FRAUDS, _EVENTS = 4, 6, 7, 9


class Source(NamedTuple):
    """States in memory are good for as long as this stays the same."""

    epoch: int | None
    """It changes when saved states are erased or discarded."""
    server: float
    """It changes with the database server, since a standby that takes over may lack the latest rows."""


class News(NamedTuple):
    source: Source
    position: Position
    has_more: bool
    """Whether rows lie beyond `position`, to be read next."""
    updates: Floats | None
    cells: Cells
    known: set[str]
    """Those of the ids that were asked about which are recorded, by now or by a moment later."""


class Log(Part):
    def __init__(self, ledger: "Ledger", tables: Tables, recipe: Recipe) -> None:
        super().__init__(ledger, tables)
        self._recipe, database = recipe, tables.database
        ranges = {table: database.rows_in_ranges.format(table=table) for table in Position._fields}
        self._query = _READ.format(server=database.server_sql, **ranges)
        self.restart()

    def restart(self) -> None:
        self._newest = self._final = (0, 0, 0)
        self._waiting: tuple[tuple[int, int, int], set[str]] | None = None
        self._settle_at = 0.0

    def survey(self) -> tuple[Source, int]:
        """The source, and about how many rows the ledger has had."""
        (head,) = self._sql.execute(self._query, ["[]"] * 4 + [self._recipe.fingerprint])
        return Source(head[1], head[_TIME]), int(sum(head[_PAID:_EVENTS]))

    def read(self, position: Position, ids: Sequence[str]) -> News:
        """The next rows. Labels and events wait until their payments have been read."""
        if has_gaps := position.payments.gaps or position.labels.gaps or position.events.gaps:
            self._settle()
        payments, labels, events = [as_json(cursor.unread(ROWS_PER_READ)) for cursor in position]
        if is_behind := self._newest[0] > position.payments.last + ROWS_PER_READ:
            labels = events = "[]"
        arguments = [payments, labels, labels, events, self._recipe.fingerprint]
        rows, known = self._tables.find_after(self._query, arguments, 11, ids)
        rows.sort(key=itemgetter(0, 1, _FRAUDS))
        head = rows.pop()
        self._newest = newest = (int(head[_PAID]), int(head[_PAID + 1]), int(head[_PAID + 2]))
        source = Source(head[1], head[_TIME])
        if not (has_gaps or rows) and newest == (position.payments.last, position.labels.last, position.events.last):
            return News(source, position, False, None, {}, known)
        is_behind = is_behind or newest[0] > position.payments.last + ROWS_PER_READ
        rows = [row for row in rows if row[0] == 0] if is_behind else rows
        seqs = {table: [row[1] for row in its] for table, its in groupby(rows, itemgetter(0))}
        cursors = list(position)
        for table, cursor in enumerate(position[:1] if is_behind else position):
            if cursor.gaps or newest[table] > cursor.last:
                last = min(newest[table], cursor.last + ROWS_PER_READ)
                cursors[table] = cursor.after(seqs.get(table, ()), last, self._final[table])
        has_more = is_behind or any(last > cursor.last for last, cursor in zip(newest, cursors, strict=True))
        return News(source, Position(*cursors), has_more, *self._updates(rows), known)

    def _updates(self, rows: list[Row]) -> tuple[Floats | None, Cells]:
        rows = [row for row in rows if row[_TIME] is not None and (row[_PAID] or row[_FRAUDS] or row[_EVENTS])]
        if not rows:
            return None, {}
        _, _, configurations, inputs, *columns = zip(*rows, strict=True)
        cells = self._ledger.text_fields.history_cells(self._recipe, list(zip(configurations, inputs, strict=True)))
        return np.array(columns, np.float64).T.copy(), cells

    def _settle(self) -> None:
        """Find out which gaps will stay empty: those below a row that was there before all current writers began."""
        if time.monotonic() < self._settle_at:
            return
        self._settle_at, writers = time.monotonic() + _SETTLE_SECONDS, self._sql.writers(Position._fields)
        if self._waiting and not self._waiting[1] & writers:
            self._final, self._waiting = self._waiting[0], None
        if not writers:
            self._final = self._newest
        elif not self._waiting:
            self._waiting = (self._newest, writers)
