"""Running the kernel over payments: from nothing for a file, or from stored states."""

import time
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from fraudgate.arrays import Floats, Ints, Matrix
from fraudgate.features.history import kernel
from fraudgate.features.history.generation import States
from fraudgate.features.history.recipe import Recipe
from fraudgate.inputs.payments import Payments, Texts
from fraudgate.times import HOUR

_NO_STATES, _NO_SPANS = np.empty(0), np.empty((0, 2), np.int64)


class Updates(NamedTuple):
    """Payments, and later news of them."""

    table: Floats
    """One row each, with the kernel's columns for an update."""
    texts: Mapping[str, Texts]

    @classmethod
    def of(
        cls,
        payments: Payments,
        frauds: Floats | float = 0,
        reported_at: Floats | float = np.nan,
        events: Ints | int = 0,
    ) -> "Updates":
        """Payments that arrive now."""
        table = np.empty((len(payments), kernel.UPDATE_WIDTH))
        for column, value in enumerate((payments.times, payments.amounts, 1, frauds, reported_at, events, time.time())):
            table[:, column] = value
        return cls(table, payments.texts)


def replay(
    recipe: Recipe, updates: Updates, width: int, wanted: Ints | None = None, *, reports_wait: bool = False
) -> Matrix:
    """The first `width` features of the `wanted` rows of a file, taken in time order. Ties keep the file's order.

    With `reports_wait`, a fraud report arrives at its own time, not with its payment. That moves `reported_frauds`.
    """
    table, slots, size = updates.table, _all_slots(recipe, updates), len(updates.table)
    wanted, arrivals = np.arange(size) if wanted is None else wanted, table[:, kernel.TIME]
    if reports_wait:
        frauds = table[:, kernel.FRAUDS].nonzero()[0]
        table, slots = np.r_[table, table[frauds]], np.c_[slots, slots[:, frauds]].copy(order="C")
        table[frauds, kernel.FRAUDS] = table[size:, kernel.PAID] = table[size:, kernel.EVENTS] = 0
        paid_at, reported_at = table[size:, kernel.TIME], table[size:, kernel.REPORTED]
        # One without a time arrives when the model starts to count it, which is at a whole hour.
        undated = ((paid_at + recipe.label_delay) // HOUR + 1) * HOUR - 1e-3
        arrivals = np.r_[arrivals, np.where(np.isnan(reported_at), undated, np.maximum(reported_at, paid_at))]
    rows = np.full(len(table), -1)
    rows[wanted] = np.arange(len(wanted))
    by_time = np.argsort(arrivals, kind="stable")
    out = np.full((len(wanted), width), np.nan, np.float32)
    if size:
        kernel.run(table, by_time, slots, _NO_STATES, _NO_SPANS, rows, out, *_layout(recipe), np.inf)
    return out


def without_history(recipe: Recipe, updates: Updates) -> Matrix:
    """Features of payments that are each the first of their entities."""
    order, out = np.arange(len(updates.table)), _blank(recipe, len(updates.table))
    slots = np.where(_all_slots(recipe, updates) < 0, -1, order)
    kernel.run(updates.table, order, slots, _NO_STATES, _NO_SPANS, order, out, *_layout(recipe), np.inf)
    return out


def advance(
    recipe: Recipe, table: Floats, slots: Ints, states: States, clock: float, *, describe: bool
) -> tuple[Matrix, States]:
    """The updates' features, in the order given, and their states with the updates counted. It uses up `states`."""
    order, out = np.arange(len(table)), _blank(recipe, len(table) * describe)
    rows = order if describe else -1 - order
    values = kernel.run(table, order, slots, states.values, states.spans, rows, out, *_layout(recipe), clock)
    return out, States(states.keys, states.spans, values)


def _blank(recipe: Recipe, height: int) -> Matrix:
    return np.full((height, len(recipe.features)), np.nan, np.float32)


def _all_slots(recipe: Recipe, updates: Updates) -> Ints:
    return np.stack([_file_slots([updates.texts[column] for column in columns]) for columns in recipe.owners])


def _file_slots(columns: list[Texts]) -> Ints:
    """A number for each combination of values, and -1 where one is missing."""
    slots = np.zeros(len(columns[0].codes), np.int64)
    missing = np.zeros(len(slots), np.bool_)
    for column in columns:
        missing |= column.missing()
        slots = slots * len(column.values) + column.codes
        if len(columns) > 1:
            slots = np.unique(slots, return_inverse=True)[1]
    return np.where(missing, -1, slots)


@cache
def _layout(recipe: Recipe) -> tuple[Ints, Ints, float]:
    """The kernel's `columns`, `pairs` and `delay`."""
    own, windows = kernel.FEATURES.names or (), kernel.COUNTERPARTS.names or ()
    columns = np.full((len(recipe.entities), len(own) + len(windows) * len(recipe.entities)), -1)
    for entity, (name, _) in enumerate(recipe.entities):
        names = [f"{name}_{field}" for field in own]
        for pair in recipe.pairs_of(entity):
            (other,) = set(recipe.names_of(pair)) - {name}
            names += [f"{name}_distinct_{other}_{window}" for window in windows]
        columns[entity, : len(names)] = [recipe.positions.get(each, -1) for each in names]
    pairs = [
        (*pair, recipe.positions["{}_new_{}".format(*recipe.names_of(at))]) for at, pair in enumerate(recipe.pairs)
    ]
    return columns, np.array(pairs, np.int64).reshape(-1, 3), recipe.label_delay
