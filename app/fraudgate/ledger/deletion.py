"""Deleting, when asked: old records, or all that the ledger holds about one cardholder."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from fraudgate.errors import LedgerError
from fraudgate.features.history.recipe import MEMORY, Recipe
from fraudgate.ledger.backends.base import Row
from fraudgate.ledger.entity_search import Match, Search
from fraudgate.ledger.history.position import Stale
from fraudgate.ledger.tables import PAUSE_BETWEEN_WRITES, Part

if TYPE_CHECKING:
    from fraudgate.features.history.keys import Cells
    from fraudgate.ledger.history.follower import History

_ROWS_PER_SCAN = 20_000
_ROWS_PER_DELETE = 256


class Pruned(NamedTuple):
    removed: int
    kept_for_history: int


class Erased(NamedTuple):
    payments: int
    advice: str
    """About copies that the database keeps, and that only its administrator can remove."""


class Deletion(Part):
    def prune(self, *, before: float, dry_run: bool = False) -> Pruned:
        """Remove payments from before a time, with their labels, unless history could still depend on them."""
        needed_from = self._needed_from()
        removed = kept = 0
        for rows in self._scan("seq, event_time", "COALESCE(event_time, recorded_at) < ?", [before]):
            old = [seq for seq, moment in rows if moment is None or moment < needed_from]
            # A fraud that was reported lately still counts, however old its payment is.
            reported = self._sql.among("SELECT payment, dated FROM labels WHERE payment IN (*)", old)
            spared = {payment for payment, reported_at in reported if (reported_at or 0) >= needed_from}
            old = [seq for seq in old if seq not in spared]
            removed, kept = removed + len(old), kept + len(rows) - len(old)
            for start in range(0, 0 if dry_run else len(old), _ROWS_PER_DELETE):
                self._delete(old[start : start + _ROWS_PER_DELETE])
                time.sleep(PAUSE_BETWEEN_WRITES)
        for recipe, is_ours in () if dry_run else self._ledger.histories.recipes():
            if is_ours:
                self._ledger.histories.of(recipe).prune(min(before, needed_from))
        return Pruned(removed, kept)

    def erase(self, entity: str, value: str, *, dry_run: bool = False) -> Erased:
        """Remove the payments, labels and history of one entity."""
        search, recipes, erased = Search(self._ledger, self._tables, entity, value), self._ledger.histories.recipes(), 0
        if not all(is_ours for _, is_ours in recipes):
            raise LedgerError("A later release keeps history in this ledger. Run `erase` with that release.")
        histories = [self._ledger.histories.of(recipe) for recipe, _ in recipes]
        for rows in self._scan("seq, id, policy, inputs", *search.condition()):
            found = [match for row in rows if (match := search.match(*row))]
            erased += len(found)
            for start in range(0, 0 if dry_run else len(found), _ROWS_PER_DELETE):
                part = found[start : start + _ROWS_PER_DELETE]
                self._erase([match.seq for match in part], {each: self._cells(each.recipe, part) for each in histories})
        if dry_run:
            return Erased(erased, "")
        # An entity's state can outlast its payments, if those were pruned.
        hashes = {search.column: [str(each) for each in search.hashes]}
        self._erase([], {each: {search.column: hashes} for each in histories})
        for each in histories:
            each.saved.cache.scrub()
        return Erased(erased, self._tables.database.scrub())

    def _cells(self, recipe: Recipe, matches: Sequence[Match]) -> "dict[str, Cells]":
        """For each column that holds the value, the entities' columns of the payments in which it does."""
        return {
            column: self._ledger.text_fields.history_cells(
                recipe, [(match.configuration, match.inputs) for match in matches if column in match.columns]
            )
            for column in frozenset[str]().union(*(match.columns for match in matches))
        }

    def _erase(self, seqs: Sequence[int], cells: "dict[History, dict[str, Cells]]") -> None:
        """Delete payments, together with the states that each column identifies."""
        for attempts_left in range(len(cells), -1, -1):  # Each history may turn out to be damaged, and be discarded.
            for history in cells:
                history.save(if_in_use=True)  # Workers are about to start again from the saved states.
            with suppress(*[Stale] * bool(attempts_left)), ExitStack() as locks:
                for history in cells:
                    locks.enter_context(history.saved.locked(wait=True))
                # The states go first. If this is cut short, a second run finds them again through the payments.
                for history, by_column in cells.items():
                    history.saved.forget(by_column)
                with self._sql.transaction():
                    self._delete(seqs)
                    for history in cells:
                        history.saved.begin_epoch()
                return

    def _needed_from(self) -> float:
        """History reaches back from the latest payments, whose clock need not be today's."""
        if not (delays := [recipe.label_delay for recipe, _ in self._ledger.histories.recipes()]):
            return float("inf")
        return (self._ledger.payments.clock() or time.time()) - MEMORY - max(delays)

    def _scan(self, columns: str, condition: str, arguments: list[Any]) -> Iterator[list[Row]]:
        """Matching payments, a range at a time, so that no read is long. It goes on to those added meanwhile."""
        after = max(self._ledger.payments.oldest() - 1, 0)
        while after < self._ledger.payments.newest():
            sql = f"SELECT {columns} FROM payments WHERE seq > ? AND seq <= ? AND {condition}"
            yield self._sql.execute(sql, [after, after + _ROWS_PER_SCAN, *arguments])
            after += _ROWS_PER_SCAN

    def _delete(self, seqs: Sequence[int]) -> None:
        with self._sql.transaction():
            self._sql.among("DELETE FROM shadow_scores WHERE payment IN (*)", seqs)
            self._sql.delete_payments(seqs)
