"""Running the kernel over payments: from nothing for a file, or from the states that the ledger keeps."""

import time
from collections.abc import Callable, Mapping
from functools import cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from fraudgate.arrays import Floats, Ints, Matrix
from fraudgate.features.history import kernel
from fraudgate.features.history.recipe import Recipe
from fraudgate.inputs.payments import Payments, Texts

Key = tuple[int, tuple[str, ...]]
"""Whose state it is: the position of an entity or, after those, of a pair; and its columns' values."""

_CLOCK_ERROR = 600.0
"""How far ahead of ours a caller's clock may be. Time zones differ by more."""
_UNSEEN_PAIR = np.full(2, np.nan).tobytes()


Change = Callable[[list[bytes]], tuple[list[bytes], list[float]]]
"""From stored states, empty where there is none, to new ones and the time of each one's latest payment or report."""
Update = Callable[[list[Key], Change], object]
"""Applies a change to the states of some keys, wherever those are kept."""


class Events(NamedTuple):
    table: Floats
    """One row each, with the kernel's event columns."""
    texts: Mapping[str, Texts]
    arrivals: Floats | None = None
    """When each was recorded. None means now."""
    clock: float = np.inf
    """A time that other payments show to have passed. Without one, each entity's own payments are believed."""

    @classmethod
    def of(cls, payments: Payments, frauds: Floats | None = None, reported_at: Floats | None = None) -> "Events":
        table = np.empty((len(payments), 5))
        table[:, kernel.TIME] = payments.times
        table[:, kernel.AMOUNT] = payments.amounts
        table[:, kernel.PAID] = 1
        table[:, kernel.FRAUDS] = 0 if frauds is None else frauds
        table[:, kernel.REPORTED] = np.nan if reported_at is None else reported_at
        return cls(table, payments.texts)


def replay(recipe: Recipe, events: Events, wanted: Ints | None = None) -> Matrix:
    """Features of the `wanted` rows of a whole file, taken in time order. Ties keep the file's order."""
    size = len(events.table)
    wanted = np.arange(size) if wanted is None else wanted
    rows = np.full(size, -1)
    rows[wanted] = np.arange(len(wanted))
    slots = [_file_slots([events.texts[column] for column in columns]) for columns in recipe.owners]
    by_time = np.argsort(events.table[:, kernel.TIME], kind="stable")
    return _run(recipe, events, by_time, slots, rows, None)[0]


def without_history(recipe: Recipe, events: Events) -> Matrix:
    """Features of payments that are each the first of their entities."""
    order = np.arange(len(events.table))
    slots = [
        np.where(_file_slots([events.texts[column] for column in columns]) < 0, -1, order) for columns in recipe.owners
    ]
    return _run(recipe, events, order, slots, order, None)[0]


def advance(recipe: Recipe, events: Events, update: Update, *, describe: bool = True) -> Matrix:
    """Describe each event from the stored states and count it into them, in the order given."""
    cells = {column: events.texts[column].cells() for column in recipe.columns}
    keys: list[Key] = []
    slots, ends = [], [0]
    for owner, columns in enumerate(recipe.owners):
        seen: dict[tuple[str, ...], int] = {}
        rows = zip(*[cells[column] for column in columns], strict=True)
        slots.append(np.array([-1 if None in row else seen.setdefault(row, len(seen)) for row in rows]))
        keys += [(owner, row) for row in seen]
        ends.append(len(keys))
    order, features = np.arange(len(events.table)), []
    times = np.zeros(len(keys) + 1)
    known = np.fmax(events.table[:, kernel.TIME], events.table[:, kernel.REPORTED])
    for start, owner_slots in zip(ends, slots, strict=False):
        np.maximum.at(times, np.where(owner_slots < 0, -1, start + owner_slots), known)

    def change(loaded: list[bytes]) -> tuple[list[bytes], list[float]]:
        stored = [loaded[start:end] for start, end in pairwise(ends)]
        found, updated = _run(recipe, events, order, slots, order if describe else -1 - order, stored)
        features.append(found)
        return [state for owned in updated for state in owned], times[:-1].tolist()

    update(keys, change)
    return features[0]


def _file_slots(columns: list[Texts]) -> Ints:
    """A number for each combination of values, and -1 where one is missing."""
    slots = np.zeros(len(columns[0].codes), np.int64)
    missing = np.zeros(len(slots), np.bool_)
    for column in columns:
        missing |= np.array([value is None for value in column.values], np.bool_)[column.codes]
        slots = slots * len(column.values) + column.codes
        if len(columns) > 1:
            slots = np.unique(slots, return_inverse=True)[1]
    return np.where(missing, -1, slots)


def _run(
    recipe: Recipe,
    events: Events,
    arrival: Ints,
    slots: list[Ints],
    rows: Ints,
    stored: list[list[bytes]] | None,
) -> tuple[Matrix, list[list[bytes]]]:
    entities, table, described = len(recipe.entities), events.table, rows >= 0
    horizons = (np.full(len(table), time.time()) if events.arrivals is None else events.arrivals) + _CLOCK_ERROR
    out = np.full((np.count_nonzero(described), len(recipe.features)), np.nan, np.float32)
    updated: list[list[bytes]] = [[] for _ in slots]

    moves = np.full((len(recipe.pairs), len(table), len(kernel.REACHES)), kernel.NO_MOVE)
    for pair, pair_slots in enumerate(slots[entities:]):
        if stored is None:
            states = np.full((pair_slots.max(initial=0) + 1, 2), np.nan)
        else:
            states = _unpack([state or _UNSEEN_PAIR for state in stored[entities + pair]], 2)
        is_new = np.full(len(table), np.nan)
        kernel.run_pairs(table, arrival, pair_slots, states, is_new, moves[pair], horizons)
        if (column := recipe.positions.get("{}_new_{}".format(*recipe.names_of(pair)))) is not None:
            out[rows[described], column] = is_new[described]
        if stored is not None:
            updated[entities + pair] = _pack(states, list(range(len(states) + 1)))

    for entity, entity_slots in enumerate(slots[:entities]):
        pairs = recipe.pairs_of(entity)
        width = kernel.PARTNERS + len(pairs)
        if stored is None:
            states, ends = np.empty((0, width)), np.zeros(entity_slots.max(initial=0) + 2, np.int64)
        else:
            states = _unpack(stored[entity], width)
            ends = np.array([0, *accumulate(len(state) // (8 * width) for state in stored[entity])])
        kept, kept_ends = kernel.run_entities(
            table,
            arrival[entity_slots[arrival].argsort(kind="stable")],
            entity_slots,
            np.ascontiguousarray(moves[pairs].transpose(1, 0, 2)),
            states,
            ends,
            rows,
            out,
            kernel.Record.of(_columns(recipe, entity)),
            recipe.label_delay,
            horizons,
            events.clock,
            stored is not None,
        )
        if stored is not None:
            updated[entity] = _pack(kept, kept_ends.tolist())
    return out, updated


@cache
def _columns(recipe: Recipe, entity: int) -> Ints:
    """Where each field of the kernel's records goes among the recipe's features, or -1 if it is not one of them."""
    name = recipe.entities[entity][0]
    names = [f"{name}_{field}" for field in kernel.FEATURES.names or ()]
    for pair in recipe.pairs_of(entity):
        (other,) = set(recipe.names_of(pair)) - {name}
        names += [f"{name}_distinct_{other}_{field}" for field in kernel.COUNTERPARTS.names or ()]
    return np.array([recipe.positions.get(each, -1) for each in names])


def _unpack(states: list[bytes], width: int) -> Floats:
    return np.frombuffer(bytearray().join(states), "<f8").reshape(-1, width)


def _pack(table: Floats, ends: list[int]) -> list[bytes]:
    return [table[start:end].tobytes() for start, end in pairwise(ends)]


@cache
def warm_up(recipe: Recipe) -> None:
    """Have the kernel compiled, or loaded from its cache, before a request waits for it."""
    without_history(recipe, Events(np.zeros((1, 5)), dict.fromkeys(recipe.columns, Texts.of(["x"]))))
