"""Which history caches a ledger has. Their module loads Numba, so it is imported only if there is one."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

from fraudgate.features.history.recipe import Recipe
from fraudgate.ledger.tables import Tables

if TYPE_CHECKING:
    from fraudgate.ledger.core import Ledger
    from fraudgate.ledger.history import HistoryCache

_parsed = cache(Recipe.model_validate_json)
_UP_TO_DATE = "last_payment >= COALESCE((SELECT MAX(seq) FROM payments), 0)"


def cache_for(ledger: "Ledger", tables: Tables, recipe: Recipe) -> "HistoryCache":
    from fraudgate.ledger.history import HistoryCache

    return HistoryCache(ledger, tables, recipe)


def stored_recipes(tables: Tables, condition: str = "TRUE") -> list[tuple[Recipe, bool]]:
    """Each with whether this release can work on its cache. It cannot on one that a later release has laid out."""
    rows = tables.database.connection.execute(f"SELECT fingerprint, document FROM recipes WHERE {condition}")
    return [(recipe := _parsed(document), recipe.is_current and recipe.fingerprint == name) for name, document in rows]


@contextmanager
def updating_history(ledger: "Ledger", tables: Tables) -> Iterator[None]:
    """A transaction whose payments and labels are counted into each cache that was up to date before it.

    The cost of a long import then falls on the import, and not on the next payment.
    """

    def up_to_date() -> "list[HistoryCache]":
        return [cache_for(ledger, tables, recipe) for recipe, is_ours in stored_recipes(tables, _UP_TO_DATE) if is_ours]

    up_to_date()  # The first use loads the kernel, which must not be done while others wait for the write lock.
    with tables.database.connection.transaction():
        caches = up_to_date()
        yield
        for each in caches:
            each.build()
