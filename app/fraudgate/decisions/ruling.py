"""Which of the lists, rules and guards that a payment matches decides it. That does not depend on the costs."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fraudgate.arrays import Flags, Ints
from fraudgate.decisions.actions import APPROVE, DECLINE, NAMES
from fraudgate.inputs.payments import Rows

_LEVELS = {code: level for level, code in enumerate(NAMES)}


class Step(NamedTuple):
    """The block list, a rule, the allow list or a guard. They are asked in that order."""

    name: str
    kind: Literal["list", "rule", "guard"]
    action: int
    mode: Literal["live", "shadow", "off"]
    reason: str


class Verdict:
    """What the steps make of one payment. Payments that match the same steps and segment share one."""

    __slots__ = ("is_final", "level", "matched", "names", "segment", "step")

    def __init__(self, matched: Sequence[Step] = (), segment: int = 0) -> None:
        """The first match decides, but one that challenges or reviews gives way to a stricter one further down."""
        self.matched = [step for step in matched if step.mode != "off"]
        self.names = ",".join(step.name for step in self.matched) or None
        self.segment = segment
        """Counted from 1, and 0 outside all segments."""
        self.step: Step | None = None
        self.level = -1
        """The strictness of `step`, which decides unless the cost rule is asked and is stricter."""
        self.is_final = False
        for step in self.matched:
            if step.mode == "live" and not self.is_final:
                if _LEVELS[step.action] > self.level:
                    self.step, self.level = step, _LEVELS[step.action]
                self.is_final = step.action in (APPROVE, DECLINE)

    def overrules(self, action: int) -> bool:
        """Whether its step decides, where the cost rule would take that action."""
        return self.is_final or self.level >= _LEVELS[action]

    def with_mode(self, name: str, mode: Literal["live", "off"]) -> "Verdict":
        return Verdict([step._replace(mode=mode) if step.name == name else step for step in self.matched], self.segment)


NO_MATCH = Verdict()


class Ruling:
    """The verdicts of a batch of payments."""

    def __init__(self, verdicts: list[Verdict]) -> None:
        self.verdicts = verdicts
        segments = [verdict.segment for verdict in verdicts]
        self.segments: Ints | None = np.array(segments) if any(segments) else None
        self.rows = [row for row, verdict in enumerate(verdicts) if verdict.step]
        """The payments that have a step."""

    @classmethod
    def joined(cls, parts: Sequence[tuple["Ruling | None", int]]) -> "Ruling | None":
        """From the rulings of batches, each with its number of payments."""
        if not any(ruling for ruling, _ in parts):
            return None
        return cls([each for ruling, size in parts for each in (ruling.verdicts if ruling else [NO_MATCH] * size)])

    def take(self, rows: Rows) -> "Ruling":
        """What-if takes parts of a million payments many times over, so no loop here is Python's."""
        verdicts, has_step = self._as_arrays[0][rows], self._as_arrays[1][rows]
        taken = Ruling([])
        taken.verdicts, taken.rows, taken._as_arrays = (
            verdicts.tolist(),
            has_step.nonzero()[0].tolist(),
            (verdicts, has_step),
        )
        taken.segments = None if self.segments is None else self.segments[rows]
        return taken

    @cached_property
    def _as_arrays(self) -> tuple[NDArray[np.object_], Flags]:
        has_step = np.zeros(len(self.verdicts), np.bool_)
        has_step[self.rows] = True
        return np.fromiter(self.verdicts, object, len(self.verdicts)), has_step

    @cached_property
    def _alike(self) -> dict[Verdict, list[int]]:
        found: dict[Verdict, list[int]] = {}
        for row, verdict in enumerate(self.verdicts):
            if verdict.matched:
                found.setdefault(verdict, []).append(row)
        return found

    def matching(self, name: str) -> Ints:
        """The payments that a step matched, in no particular order."""
        groups = [rows for verdict, rows in self._alike.items() if any(step.name == name for step in verdict.matched)]
        return np.concatenate([np.empty(0, np.int64), *groups])

    def with_mode(self, name: str, mode: Literal["live", "off"]) -> "Ruling":
        changed = {verdict: verdict.with_mode(name, mode) for verdict in set(self.verdicts)}
        return Ruling([changed[verdict] for verdict in self.verdicts])
