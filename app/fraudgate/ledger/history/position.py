"""How far through the ledger's tables a reader has got.

In PostgreSQL, a row can be committed after one with a higher sequence number. So a position is the highest number
that has been passed, with the gaps below it that may yet be filled.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fraudgate.errors import Unavailable

Range = tuple[int, int]
"""The first and the last of some sequence numbers."""


class Stale(Unavailable):
    """A reader's position no longer fits the ledger or the saved states, and it has to start again from those."""

    def __init__(self) -> None:
        super().__init__("The ledger's history is being read again.")


class Cursor(NamedTuple):
    last: int = 0
    gaps: tuple[Range, ...] = ()

    def unread(self, most: int) -> list[Range]:
        """The gaps, and the next `most` numbers."""
        return [*self.gaps, (self.last + 1, self.last + most)]

    def after(self, read: Iterable[int], last: int = 0, final: int = 0) -> "Cursor":
        """With rows `read`, in order, and the numbers up to `last` passed. No gap up to `final` can still be filled."""
        gaps, passed, ranges = [], max(self.last, last), iter(self.unread(2**62))
        start, end = next(ranges)
        for seq in read:
            while seq > end:
                gaps.append((start, end))
                start, end = next(ranges)
            if seq > start:
                gaps.append((start, seq - 1))
            start, passed = max(start, seq + 1), max(passed, seq)
        clipped = ((max(start, final + 1), min(end, passed)) for start, end in (*gaps, (start, end), *ranges))
        return Cursor(passed, tuple(gap for gap in clipped if gap[0] <= gap[1]))

    def with_own(self, seqs: Sequence[int]) -> "Cursor":
        """With rows that the reader has written itself."""
        if min(seqs) == self.last + 1 and max(seqs) == self.last + len(seqs):
            return Cursor(self.last + len(seqs), self.gaps)
        return self.after(sorted(seqs))

    def is_within(self, other: "Cursor") -> bool:
        """Whether `other` has read every row that this has."""
        return self.last <= other.last and all(
            start > self.last or any(first <= start and min(end, self.last) <= last for first, last in self.gaps)
            for start, end in other.gaps
        )


class Position(NamedTuple):
    """Its fields are named after their tables."""

    payments: Cursor = Cursor()
    labels: Cursor = Cursor()
    events: Cursor = Cursor()

    @property
    def rows(self) -> int:
        """About how many rows have been read."""
        return self.payments.last + self.labels.last + self.events.last

    def is_within(self, other: "Position") -> bool:
        return all(ours.is_within(theirs) for ours, theirs in zip(self, other, strict=True))
