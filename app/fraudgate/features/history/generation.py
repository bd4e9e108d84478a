"""States in memory: a hash table from keys to short arrays, in one block of a fixed size."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fraudgate.arrays import Floats, Ints
from fraudgate.features.history.compiling import borrowing, compiled
from fraudgate.features.history.keys import NO_KEY, place_of

ABSENT = -1
_ROOM, _SIZE, _STATE = range(3)
"""Each state is preceded by how many numbers it has room for, and how many it has."""
_FULLEST_INDEX = 0.7
_NO_VALUES = np.empty(0)


class States(NamedTuple):
    """That of `keys[i]` is `values[spans[i, 0]:spans[i, 1]]`. Both ends are ABSENT for one that was not found."""

    keys: Ints
    spans: Ints
    values: Floats

    @classmethod
    def among(cls, generations: Iterable["Generation"], keys: Ints) -> "States":
        """A copy of each key's state, from the first generation that has it."""
        spans, values = np.full((len(keys), 2), ABSENT), _NO_VALUES
        for each in generations:
            values = _take(each.index, each.arena, keys, spans, values)
        return cls(keys, spans, values)


class Generation:
    """Memory is taken from the system only as it is written to, and is all given back when this is dropped."""

    def __init__(self, size_bytes: int, first: States) -> None:
        """It is larger than `size_bytes` only if `first` would not fit."""
        self.index = np.zeros((1 << max(size_bytes // 256, 2 * len(first.keys)).bit_length(), 2), np.int64)
        self.arena = np.empty(max((size_bytes - self.index.nbytes) // 8, _most_words(first)))
        self._used = self._count = 0

    def has_room_for(self, states: States) -> bool:
        fits = self._used + _most_words(states) <= len(self.arena)
        return fits and self._count + len(states.keys) <= _FULLEST_INDEX * len(self.index)

    def put(self, states: States) -> None:
        self._used, self._count = _put(self.index, self.arena, self._used, self._count, *states)

    def keys(self) -> Ints:
        return np.asarray(self.index[:, 0][self.index[:, 0] != NO_KEY])


def _most_words(states: States) -> int:
    return len(states.values) + len(states.values) // 4 + _STATE * len(states.keys)


@borrowing
def copy(source: Floats, target: Floats) -> None:
    for at in range(len(source)):
        target[at] = source[at]


@compiled
def _take(index: Ints, arena: Floats, keys: Ints, spans: Ints, values: Floats) -> Floats:
    """`values`, followed by the states that were absent and are here."""
    starts, used = np.full(len(keys), ABSENT), len(values)
    for at in range(len(keys)):
        if spans[at, 0] != ABSENT:
            continue
        place = place_of(index, keys[at])
        if index[place, 0] != NO_KEY:
            starts[at] = index[place, 1]
            spans[at, 0], spans[at, 1] = used, used + int(arena[starts[at] + _SIZE])
            used = spans[at, 1]
    if used == len(values):
        return values
    longer = np.empty(used)
    copy(values, longer)
    for at in range(len(keys)):
        if starts[at] != ABSENT:
            start = starts[at] + _STATE
            copy(arena[start : start + spans[at, 1] - spans[at, 0]], longer[spans[at, 0] :])
    return longer


@borrowing
def _put(index: Ints, arena: Floats, used: int, count: int, keys: Ints, spans: Ints, values: Floats) -> tuple[int, int]:
    """A state is overwritten in place. One that has outgrown its room moves to the end, and leaves that room unused."""
    for at in range(len(keys)):
        place, size = place_of(index, keys[at]), spans[at, 1] - spans[at, 0]
        is_new = index[place, 0] == NO_KEY
        if is_new or arena[index[place, 1] + _ROOM] < size:
            index[place, 0], index[place, 1], arena[used + _ROOM] = keys[at], used, size + size // 4
            used, count = used + _STATE + size + size // 4, count + is_new
        arena[index[place, 1] + _SIZE] = size
        copy(values[spans[at, 0] : spans[at, 1]], arena[index[place, 1] + _STATE :])
    return used, count
