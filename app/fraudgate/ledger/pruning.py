"""Deleting old records, when asked."""

import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from fraudgate.features.history.recipe import MEMORY, Recipe
from fraudgate.ledger.backends.base import Row
from fraudgate.ledger.core import PAUSE_BETWEEN_WRITES, Ledger
from fraudgate.ledger.outcomes import newest_seq

_ROWS_PER_SCAN = 20_000
ROWS_PER_DELETE = 256


class Pruned(NamedTuple):
    removed: int
    kept_for_history: int


def prune(ledger: Ledger, *, before: float, dry_run: bool = False) -> Pruned:
    """Remove payments from before a time, with their labels, unless a history feature could still depend on them."""
    connection = ledger.connection
    needed_from = _needed_from(ledger)
    removed = kept = 0
    for rows in scan(ledger, "seq, event_time", "COALESCE(event_time, recorded_at) < ?", [before]):
        old = [seq for seq, moment in rows if moment is None or moment < needed_from]
        # A fraud that was reported lately still counts, however old its payment is.
        reported = connection.among("SELECT payment, dated FROM labels WHERE payment IN (*)", old)
        spared = {payment for payment, reported_at in reported if (reported_at or 0) >= needed_from}
        old = [seq for seq in old if seq not in spared]
        removed, kept = removed + len(old), kept + len(rows) - len(old)
        for start in range(0, 0 if dry_run else len(old), ROWS_PER_DELETE):
            with connection.transaction():
                delete(ledger, old[start : start + ROWS_PER_DELETE])
            time.sleep(PAUSE_BETWEEN_WRITES)
    if not dry_run:
        _prune_states(ledger, min(before, needed_from))
    return Pruned(removed, kept)


def _needed_from(ledger: Ledger) -> float:
    """History reaches back from the latest payments, whose clock need not be today's."""
    documents = ledger.connection.execute("SELECT document FROM recipes")
    if not documents:
        return float("inf")
    delay = max(Recipe.model_validate_json(document).label_delay for (document,) in documents)
    return (ledger.payments_clock() or time.time()) - MEMORY - delay


def _prune_states(ledger: Ledger, before: float) -> None:
    after = b""
    sql = "SELECT owner, last_time FROM history WHERE owner > ? ORDER BY owner LIMIT ?"
    while rows := ledger.connection.execute(sql, [after, ROWS_PER_DELETE]):
        after = rows[-1][0]
        if any(moment < before for _, moment in rows):
            with ledger.connection.transaction():
                stale = "DELETE FROM history WHERE owner >= ? AND owner <= ? AND last_time < ?"
                ledger.connection.execute(stale, [rows[0][0], after, before])
            time.sleep(PAUSE_BETWEEN_WRITES)


def scan(ledger: Ledger, columns: str, condition: str, arguments: list[Any]) -> Iterator[list[Row]]:
    """Matching payments, a range at a time, so that no read is long. It goes on to those added meanwhile."""
    after = (ledger.connection.value("SELECT MIN(seq) FROM payments") or 1) - 1
    while after < newest_seq(ledger):
        sql = f"SELECT {columns} FROM payments WHERE seq > ? AND seq <= ? AND {condition}"
        yield ledger.connection.execute(sql, [after, after + _ROWS_PER_SCAN, *arguments])
        after += _ROWS_PER_SCAN


def delete(ledger: Ledger, seqs: Sequence[int]) -> None:
    ledger.connection.among("DELETE FROM labels WHERE payment IN (*)", seqs)
    ledger.connection.among("DELETE FROM shadow_scores WHERE payment IN (*)", seqs)
    ledger.connection.delete_payments(seqs)
