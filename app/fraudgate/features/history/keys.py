"""The 64-bit key of each entity's or pair's state.

An entity's has its position in 3 bits, then 60 bits of hash, then a 0. Its values are keyed hashes already, so this
hash need only be quick. Two of 10 million cards share a key with a chance of 1 in 20,000.

A pair's key begins with 22 bits of its first entity's, goes on with its own hash, and ends in a 1. The two are then
saved on the same page, which halves the pages that a payment reads and writes.
"""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from fraudgate.arrays import Ints
from fraudgate.features.history.compiling import borrowing, compiled
from fraudgate.features.history.recipe import Recipe

Cells = Mapping[str, Sequence[str | None]]
"""Some payments' values, for each column that identifies an entity."""

NO_KEY = 0
_POSITION_SHIFT, _PAIR_HASH_BITS = 61, 42
_NEWLINE = ord("\n")


def keys_of(recipe: Recipe, cells: Cells) -> tuple[Ints, Ints]:
    """The distinct keys of these payments, and for each owner and payment an index into them, or -1."""
    # Values have their white space normalised, so none is empty or has a line break.
    text = "\n".join([cell or "" for column in recipe.columns for cell in cells[column]]) + "\n"
    return _numbered(np.frombuffer(text.encode(), np.uint8), len(cells[recipe.columns[0]]), *_owners(recipe))


def keys_with(recipe: Recipe, cells: Cells, column: str) -> list[int]:
    """The keys of these payments' entities and pairs that `column` is a part of. `cells` may lack the other columns."""
    if not (size := len(cells.get(column, ()))):
        return []
    keys, slots = keys_of(recipe, {name: cells.get(name, [None] * size) for name in recipe.columns})
    slots = slots[[column in owned for owned in recipe.owners]]
    return list(set(keys[slots[slots >= 0]].tolist()))


def entities_among(keys: Ints) -> set[int]:
    """The positions of the entities that these keys belong to."""
    return set(np.unique(keys.view(np.uint64) >> _POSITION_SHIFT).tolist())


@cache
def _owners(recipe: Recipe) -> tuple[NDArray[np.bool_], Ints]:
    """Which columns each owner has, and each one's first entity."""
    firsts = np.array([*range(len(recipe.entities)), *(first for first, _ in recipe.pairs)])
    return np.array([[column in owned for column in recipe.columns] for owned in recipe.owners]), firsts


@borrowing
def mixed(value: np.uint64) -> np.uint64:
    """Spread each bit over all of them, as SplitMix64 does."""
    value = (value ^ value >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ value >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return value ^ value >> np.uint64(31)


@compiled
def index_for(count: int) -> Ints:
    """An empty open-addressed table, which that many keys will leave at least half empty."""
    room = 2
    while room < 2 * count:
        room *= 2
    return np.zeros((room, 2), np.int64)


@borrowing
def place_of(index: Ints, key: int) -> int:
    """The row of an open-addressed table that has `key` in its first column, or else the empty one where it belongs."""
    last = len(index) - 1  # The length is a power of two.
    at = key >> 1 & last
    while index[at, 0] != key and index[at, 0] != NO_KEY:
        at = (at + 1) & last
    return at


@compiled
def _numbered(text: NDArray[np.uint8], size: int, owners: NDArray[np.bool_], firsts: Ints) -> tuple[Ints, Ints]:
    hashes, cell, word, length = np.zeros(size * owners.shape[1], np.uint64), 0, np.uint64(0), 0
    for byte in text:
        if byte != _NEWLINE:
            word, length = word << np.uint64(8) | np.uint64(byte), length + 1
        if length and (byte == _NEWLINE or length % 8 == 0):
            hashes[cell], word = mixed((hashes[cell] ^ word) + np.uint64(length)), np.uint64(0)
        if byte == _NEWLINE:
            cell, length = cell + 1, 0
    index, keys, count = index_for(size * len(owners)), np.empty(size * len(owners), np.int64), 0
    slots = np.full((len(owners), size), -1)
    for owner in range(len(owners)):
        for row in range(size):
            value, is_whole = np.uint64(owner), True
            for column in range(owners.shape[1]):
                if owners[owner, column]:
                    value = mixed(value + hashes[column * size + row])
                    is_whole = is_whole and hashes[column * size + row] != 0
            if is_whole:
                if firsts[owner] == owner:
                    value = max(value >> np.uint64(4), np.uint64(1)) << np.uint64(1)
                    key = int(np.int64(np.uint64(owner) << np.uint64(_POSITION_SHIFT) | value))
                else:
                    start = keys[slots[firsts[owner], row]] >> _PAIR_HASH_BITS << _PAIR_HASH_BITS
                    key = start | int(np.int64(value >> np.uint64(64 - _PAIR_HASH_BITS))) | 1
                at = place_of(index, key)
                if index[at, 0] == NO_KEY:
                    index[at, 0], index[at, 1], keys[count] = key, count, key
                    count += 1
                slots[owner, row] = index[at, 1]
    return keys[:count], slots
