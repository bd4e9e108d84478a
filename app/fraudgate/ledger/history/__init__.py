"""Entity states: a cache of the ledger's payments, labels and events, which can always be rebuilt from them.

`follower` keeps the states in `memory` up to date with the `log`, and `position` says how far they have got. They are
`saved` in bulk from time to time. Those modules load Numba, so they are imported only for a ledger that has history.
"""

from functools import cached_property
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from fraudgate.features.history.recipe import Recipe
from fraudgate.ledger.tables import Part

if TYPE_CHECKING:
    from fraudgate.ledger.history.follower import History


class Histories(Part):
    megabytes = 512
    """The most memory that each gives to states."""

    @cached_property
    def _open(self) -> "WeakValueDictionary[bytes, History]":
        return WeakValueDictionary()

    def of(self, recipe: Recipe) -> "History":
        """All users of a recipe share one, so a reload keeps its states."""
        from fraudgate.ledger.history.follower import History

        return self._open.get(recipe.fingerprint) or self._open.setdefault(
            recipe.fingerprint, History(self._ledger, self._tables, recipe)
        )

    def recipes(self) -> list[tuple[Recipe, bool]]:
        """Each with whether this release can work on its states. It cannot on those that a later one has laid out."""
        rows = self._sql.execute("SELECT fingerprint, document FROM recipes ORDER BY fingerprint")
        found = [(Recipe.model_validate_json(document), name) for name, document in rows]
        return [(recipe, recipe.is_current and recipe.fingerprint == name) for recipe, name in found]

    def close(self) -> None:
        for history in list(self._open.values()):
            history.close()
