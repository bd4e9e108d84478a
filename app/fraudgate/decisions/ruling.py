"""Which of the lists, rules and guards that a payment matches decides it. That does not depend on the costs."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from fraudgate.arrays import Flags, Ints
from fraudgate.decisions.actions import APPROVE, DECLINE, strictness
from fraudgate.inputs.payments import Rows

NO_STEP = -1


class Step(NamedTuple):
    name: str
    kind: Literal["list", "rule", "guard"]
    action: int
    mode: Literal["live", "shadow", "off"]
    reason: str


class Ruling(NamedTuple):
    """For a batch of payments. Those that match no step are left out, as they are nearly all."""

    segments: Ints | None
    """For every payment, counted from 1. It is 0 outside all segments, and None if all are."""
    rows: Ints
    """The payments that match some step, in order. The rest of the fields are about these."""
    matches: Flags
    """A row for each step."""
    chosen: Ints
    """The first of the strictest live steps that each payment reaches, or NO_STEP."""
    levels: Ints
    """That step's strictness, or -1."""
    is_final: Flags
    """Whether it reaches a step that approves or declines, so that the cost rule is not asked."""

    @classmethod
    def empty(cls, steps: int, segments: Ints | None = None) -> "Ruling":
        none = np.empty(0, np.int64)
        return cls(segments, none, np.empty((steps, 0), np.bool_), none, none, np.empty(0, np.bool_))

    @classmethod
    def joined(cls, parts: Sequence[tuple["Ruling | None", int]]) -> "Ruling | None":
        """From the rulings of batches, each with its number of payments."""
        starts = np.cumsum([0, *(size for _, size in parts)])
        found = [(ruling, start) for (ruling, _), start in zip(parts, starts, strict=False) if ruling]
        if not found:
            return None
        segments = np.zeros(starts[-1], np.int64)
        for ruling, start in found:
            if ruling.segments is not None:
                segments[start : start + len(ruling.segments)] = ruling.segments
        rows = np.concatenate([ruling.rows + start for ruling, start in found])
        others = [
            np.concatenate(columns, axis=-1) for columns in zip(*[ruling[2:] for ruling, _ in found], strict=True)
        ]
        return cls(segments if segments.any() else None, rows, *others)

    def take(self, rows: Rows, size: int) -> "Ruling":
        """`size` is the number of payments that there were."""
        places = np.full(size, -1)
        places[self.rows] = np.arange(len(self.rows))
        kept = (places := places[rows]) >= 0
        others: list[Any] = [column[..., places[kept]] for column in self[2:]]
        return Ruling(None if self.segments is None else self.segments[rows], kept.nonzero()[0], *others)


class Steps:
    """The block list, the rules in their order, the allow list and the guards."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.all = steps
        actions, modes = np.array([[step.action] for step in steps]), np.array([[step.mode] for step in steps])
        self._is_on, self._is_live = modes != "off", modes == "live"
        self._ends, self._levels = np.isin(actions, [APPROVE, DECLINE]), strictness(actions)

    def with_mode(self, at: int, mode: Literal["live", "off"]) -> "Steps":
        return Steps([step._replace(mode=mode) if each == at else step for each, step in enumerate(self.all)])

    def ruling(self, matches: Flags, segments: Ints | None) -> Ruling:
        """The first match decides, but one that challenges or reviews gives way to a stricter one further down."""
        matches = matches & self._is_on
        rows = np.logical_or.reduce(matches).nonzero()[0]
        if not len(rows):
            return Ruling.empty(len(self.all), segments)
        matches = matches.take(rows, axis=1)
        live = matches & self._is_live
        ended = np.logical_or.accumulate(live & self._ends)
        live[1:] &= ~ended[:-1]
        levels = np.where(live, self._levels, -1)
        level = levels.max(axis=0)
        return Ruling(segments, rows, matches, np.where(level < 0, NO_STEP, levels.argmax(axis=0)), level, ended[-1])
