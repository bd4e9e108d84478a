"""Deleting, when asked: old records, or all of one cardholder's."""

import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from fraudgate import values
from fraudgate.errors import DataError
from fraudgate.history.recipe import MEMORY, Recipe
from fraudgate.ledger.core import PAUSE_BETWEEN_WRITES, Ledger, unpack_inputs
from fraudgate.ledger.database import Row
from fraudgate.ledger.labels import history_caches
from fraudgate.ledger.outcomes import newest_seq

_ROWS_PER_SCAN = 20_000
_ROWS_PER_DELETE = 256


class Pruned(NamedTuple):
    removed: int
    kept_for_history: int


def prune(ledger: Ledger, *, before: float, dry_run: bool = False) -> Pruned:
    """Remove payments from before a time, with their labels, unless a history feature could still depend on them."""
    connection = ledger.connection
    needed_from = _needed_from(ledger)
    removed = kept = 0
    for rows in _scan(ledger, "seq, event_time", "COALESCE(event_time, recorded_at) < ?", [before]):
        old = [seq for seq, moment in rows if moment is None or moment < needed_from]
        # A fraud that was reported lately still counts, however old its payment is.
        reported = connection.among("SELECT payment, dated FROM labels WHERE payment IN (*)", old)
        spared = {payment for payment, reported_at in reported if (reported_at or 0) >= needed_from}
        old = [seq for seq in old if seq not in spared]
        removed, kept = removed + len(old), kept + len(rows) - len(old)
        for start in range(0, 0 if dry_run else len(old), _ROWS_PER_DELETE):
            with connection.transaction():
                _delete(ledger, old[start : start + _ROWS_PER_DELETE])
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
    while rows := ledger.connection.execute(sql, [after, _ROWS_PER_DELETE]):
        after = rows[-1][0]
        if any(moment < before for _, moment in rows):
            with ledger.connection.transaction():
                stale = "DELETE FROM history WHERE owner >= ? AND owner <= ? AND last_time < ?"
                ledger.connection.execute(stale, [rows[0][0], after, before])
            time.sleep(PAUSE_BETWEEN_WRITES)


def erase(ledger: Ledger, entity: str, value: str, *, dry_run: bool = False) -> int:
    """Remove the payments, labels and history of one entity. Returns the number of payments."""
    schemas = [policy.input_schema for policy in ledger.policies().values()]
    secret = {column for schema in schemas for column in schema.secret}
    named = {name: columns[0] for schema in schemas for name, columns in schema.entities.items() if len(columns) == 1}
    column = named.get(entity, entity)
    if column not in secret:
        known = ", ".join(sorted(named.keys() | secret)) or "none, as no bundle with [entities] has used it"
        raise DataError(f"The ledger has no entity or entity column of that name. It has: {known}.")
    try:
        token = ledger.hasher.entity(values.key(value))
    except ValueError as error:
        raise DataError(f"The value {error}.") from None
    if token is None:
        raise DataError("The value is empty. Give the card number, or whatever else identifies the entity.")

    erased, caches = 0, history_caches(ledger)
    for rows in _scan(ledger, "seq, inputs", f"{ledger.database.find_in_inputs} > 0", [token.encode()]):
        found = [(seq, inputs) for seq, packed in rows if (inputs := unpack_inputs(packed)).get(column) == token]
        erased += len(found)
        for start in range(0, 0 if dry_run else len(found), _ROWS_PER_DELETE):
            seqs, payments = zip(*found[start : start + _ROWS_PER_DELETE], strict=True)
            with ledger.connection.transaction():
                _delete(ledger, seqs)
                for cache in caches:
                    cache.forget(payments, column)
    if not dry_run:
        with ledger.connection.transaction():
            for cache in caches:
                cache.forget([{column: token}], column)
        ledger.database.scrub()
    return erased


def _scan(ledger: Ledger, columns: str, condition: str, arguments: list[Any]) -> Iterator[list[Row]]:
    """Matching payments, a range at a time, so that no read is long. It goes on to those added meanwhile."""
    after = (ledger.connection.value("SELECT MIN(seq) FROM payments") or 1) - 1
    while after < newest_seq(ledger):
        sql = f"SELECT {columns} FROM payments WHERE seq > ? AND seq <= ? AND {condition}"
        yield ledger.connection.execute(sql, [after, after + _ROWS_PER_SCAN, *arguments])
        after += _ROWS_PER_SCAN


def _delete(ledger: Ledger, seqs: Sequence[int]) -> None:
    ledger.connection.among("DELETE FROM labels WHERE payment IN (*)", seqs)
    ledger.connection.among("DELETE FROM shadow_scores WHERE payment IN (*)", seqs)
    ledger.connection.delete_payments(seqs)
