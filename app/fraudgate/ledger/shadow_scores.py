"""What a shadow bundle would have decided."""

from collections.abc import Iterable

from fraudgate.ledger.configurations import Configuration
from fraudgate.ledger.tables import Part


class ShadowScores(Part):
    def add(self, shadow: Configuration, scores: Iterable[tuple[int, float, int]]) -> None:
        """Each is a payment's sequence number, probability and action. Another replica may have been first."""
        rows = [(shadow.id, *score) for score in scores]
        self._sql.insert("shadow_scores (policy, payment, probability, decision)", rows, "ON CONFLICT DO NOTHING")

    def actions(self, shadow: Configuration, first: int, last: int) -> dict[int, int]:
        """By sequence number."""
        sql = "SELECT payment, decision FROM shadow_scores WHERE payment >= ? AND payment <= ? AND policy = ?"
        return dict(self._sql.execute(sql, [first, last, shadow.id]))
