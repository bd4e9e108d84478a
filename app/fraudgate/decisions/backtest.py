"""What a policy would have done to past payments, and what each of its steps adds beside the model and the others."""

import msgspec
import numpy as np

from fraudgate.arrays import Floats, Ints
from fraudgate.decisions.actions import NAMES
from fraudgate.decisions.policy import Decisions
from fraudgate.decisions.ruling import Ruling, Step
from fraudgate.decisions.whatif import Scored


class Money(msgspec.Struct, frozen=True):
    """`measured` is from payments whose outcome is known, and `estimated` from the others, at their probability."""

    measured: float
    estimated: float


class StepResult(msgspec.Struct, frozen=True):
    """Of its `matches`, the `open` ones have no known outcome. For a rule in shadow mode, the rest is as if live."""

    name: str
    kind: str
    action: str
    mode: str
    matches: int
    frauds: int
    good: int
    open: int
    changes: int
    """The decisions that would be different without it."""
    adds: Money
    """What it saves, or loses if that is negative."""


class Totals(msgspec.Struct, frozen=True):
    decisions: dict[str, int]
    cost: Money


class Backtest(msgspec.Struct, frozen=True):
    payments: int
    labelled: int
    estimated: int
    unmeasured: int
    """Payments that fell through, or that a rule stopped and nobody labelled. They count in no sum of money."""
    model_alone: Totals
    with_policy: Totals
    steps: list[StepResult]
    segments: dict[str, int]
    notes: list[str]


def backtest(scored: Scored, notes: list[str]) -> Backtest:
    scored = scored.with_pending_estimated()
    policy, ruling, everything = scored.policy, scored.ruling, np.arange(len(scored))
    decisions = policy.settle(ruling, scored.probabilities, scored.payments.amounts)
    is_priced = ~np.isnan(scored.labels)

    def totals(actions: Ints) -> Totals:
        counts = np.bincount(actions, minlength=len(NAMES)).tolist()
        money = _money(scored, everything, decisions.tariff.incurred(actions, scored.labels))
        return Totals({name: counts[code] for code, name in NAMES.items() if counts[code]}, money)

    results, within = [], np.zeros(len(policy.segments) + 1, np.int64)
    if policy.rulebook:
        ruling = ruling or Ruling([])
        results = [_step(scored, decisions, ruling, step) for step in policy.rulebook.steps if step.mode != "off"]
        results = [each for each in results if each.matches or each.kind != "list"]
        within = within if ruling.segments is None else np.bincount(ruling.segments, minlength=len(within))
    return Backtest(
        payments=len(scored),
        labelled=int((is_priced & ~scored.estimated).sum()),
        estimated=int((is_priced & scored.estimated).sum()),
        unmeasured=int((~is_priced).sum()),
        model_alone=totals(decisions.by_costs),
        with_policy=totals(decisions.actions),
        steps=results,
        segments=dict(zip(policy.segments, within[1:].tolist(), strict=True)),
        notes=notes,
    )


def savings(scored: Scored, decisions: Decisions, ruling: Ruling, step: Step) -> tuple[Ints, Floats, int]:
    """The payments that a step matches, what having it live saves on each, and how many decisions it changes."""
    rows, is_live = ruling.matching(step.name), step.mode == "live"
    toggled = ruling.take(rows).with_mode(step.name, "off" if is_live else "live")
    other = scored.policy.settle(toggled, scored.probabilities[rows], scored.payments.amounts[rows])
    actions, labels = decisions.actions[rows], scored.labels[rows]
    saved = (other.incurred(labels) - other.tariff.incurred(actions, labels)) * (1 if is_live else -1)
    return rows, saved, int((other.actions != actions).sum())


def _step(scored: Scored, decisions: Decisions, ruling: Ruling, step: Step) -> StepResult:
    rows, saved, changes = savings(scored, decisions, ruling, step)
    known = np.where(scored.estimated[rows], np.nan, scored.labels[rows])
    frauds, good = int((known == 1).sum()), int((known == 0).sum())
    counts = len(rows), frauds, good, len(rows) - frauds - good, changes
    return StepResult(step.name, step.kind, NAMES[step.action], step.mode, *counts, _money(scored, rows, saved))


def _money(scored: Scored, rows: Ints, amounts: Floats) -> Money:
    estimated = scored.estimated[rows]
    return Money(*(round(float(np.nansum(amounts[chosen])), 6) + 0.0 for chosen in (~estimated, estimated)))
