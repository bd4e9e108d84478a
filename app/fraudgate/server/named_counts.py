"""Counts under names that come and go while the service runs, in memory that all workers share."""

import hashlib
import mmap
from collections.abc import Callable, Collection, Sequence

import numpy as np


def _key(name: str) -> int:
    """Never 0, which marks a free slot."""
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest()) | 1


class NamedCounts:
    """Each worker has a row of slots, and gives them to names as it meets them, so no lock is needed.

    A slot holds a name's hash and a count for each kind. A full row reuses the slot of a name that is out of use.
    """

    def __init__(self, rows: int, slots: int, kinds: Sequence[str], in_use: Callable[[], Collection[str]]) -> None:
        """Make this before forking."""
        self._kinds, self._in_use = {kind: at for at, kind in enumerate(kinds, start=1)}, in_use
        self._memory = mmap.mmap(-1, rows * slots * (1 + len(kinds)) * 8)
        self._table = np.frombuffer(self._memory, np.uint64).reshape(rows, slots, -1)
        self.write_to(0)

    def write_to(self, row: int) -> None:
        self._row = self._table[row]
        self._cells = memoryview(self._memory).cast("Q")[row * self._row.size :]
        self._starts: dict[str, int] = {}

    def add(self, name: str, kind: str, count: int) -> None:
        start = self._starts.get(name)
        if start is not None or (start := self._claim(name)) is not None:
            self._cells[start + self._kinds[kind]] += count

    def _claim(self, name: str) -> int | None:
        keys, key, width = self._row[:, 0], np.uint64(_key(name)), self._row.shape[1]
        # The name has a slot already if this worker took the row over from one that died.
        if not len(found := (keys == key).nonzero()[0]):
            if not len(found := (keys == 0).nonzero()[0]):
                used = set(self._in_use())
                self._row[~np.isin(keys, np.array([_key(each) for each in used], np.uint64))] = 0
                self._starts = {each: start for each, start in self._starts.items() if each in used}
                if not len(found := (keys == 0).nonzero()[0]):
                    return None
            keys[found[0]] = key
        self._starts[name] = int(found[0]) * width
        return self._starts[name]

    def totals(self) -> dict[str, dict[str, int]]:
        """Of all workers, by name and kind, for the names in use."""
        slots = self._table[self._table[:, :, 0] != 0]
        names = {_key(name): name for name in self._in_use()}
        totals = {name: dict.fromkeys(self._kinds, 0) for name in names.values()}
        for slot in slots.tolist():
            for kind, at in self._kinds.items() if slot[0] in names else ():
                totals[names[slot[0]]][kind] += slot[at]
        return totals
