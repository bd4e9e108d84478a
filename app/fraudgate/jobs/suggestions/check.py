"""Backtesting the rules that were found, keeping those that hold up on later payments, and ranking them by money."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fraudgate.arrays import Flags, Floats, Ints
from fraudgate.decisions.backtest import Money, backtest
from fraudgate.decisions.policy import Policy
from fraudgate.decisions.whatif import Scored
from fraudgate.inputs.schema import Schema
from fraudgate.jobs.cases import Cases, scored
from fraudgate.jobs.suggestions.periods import FEWEST_PAYERS_TO_CHECK, Periods, group_sizes, likely_good
from fraudgate.jobs.suggestions.sample import entities_of, moments_of, saved_by
from fraudgate.jobs.suggestions.search import Candidate

_WEIGHT_WITHIN_A_BURST = 0.2


class Effect(NamedTuple):
    """The decisions that a rule changes in one period, by the payments' outcomes."""

    payments: int
    """All of the period's."""
    frauds: int
    good: int
    pending: int
    adds: Money
    """Without the pending payments."""
    pending_cost: float
    """If all of them are good."""


class Suggestion(NamedTuple):
    rule: Candidate
    older: Effect
    finding: Effect
    later: Effect
    newest: Effect
    new_payers: int
    """Those whose later frauds it stops, and who had none in the finding period."""
    likely_good: float
    """How many of the later pending payments are counted as good."""
    knows_usual: bool
    """If not, `likely_good` is all of them, and is no estimate."""
    saves: Money
    """On the later payments."""
    holds_up: bool
    shared: list[str]
    """The entities that have one value in nearly all of its frauds."""


def checked(
    cases: Iterable[Cases],
    policy: Policy,
    schema: Schema,
    periods: Periods,
    rules: Mapping[str, Candidate],
    most: int,
    unrecorded: Collection[str] = (),
) -> list[Suggestion]:
    """`rules` are the policy's shadow rules by name. Each is judged on what those ranked above it do not match.

    `unrecorded` names the fields that the older payments lack, so that they say nothing about a rule on one of them.
    """
    moments, entities = list[Floats](), {name: list[Ints]() for name in schema.entities}

    def noted() -> Iterator[Cases]:
        for each in cases:
            frauds = (each.labels == 1).nonzero()[0]
            for name, ids in entities_of(each.payments.take(frauds), each.places[frauds], schema).items():
                entities[name].append(np.zeros(len(each.places), np.int64))
                entities[name][-1][frauds] = ids
            moments.append(moments_of(each).copy())
            yield each

    everything = scored(noted(), policy)
    trial = _Trial(
        everything, np.concatenate(moments), {name: np.concatenate(ids) for name, ids in entities.items()}, periods
    )
    found, waiting, is_left = list[Suggestion](), dict(rules), np.ones(len(everything), np.bool_)
    knows_usual = {name: periods.shows_usual and rule.columns.isdisjoint(unrecorded) for name, rule in rules.items()}
    while len(found) < most:
        judged = {name: trial.judge(name, rule, is_left, knows_usual[name]) for name, rule in waiting.items()}
        if not (waiting := {name: each.rule for name, each in judged.items() if each.holds_up}):
            break
        best = max(waiting, key=lambda name: judged[name].saves.measured + judged[name].saves.estimated)
        found.append(judged[best])
        is_left &= ~trial.matches(best)
        del waiting[best]
    return found


def _are_nearly_one(ids: Ints) -> bool:
    return bool(group_sizes(ids).max() >= 0.9 * len(ids))


class _Trial:
    def __init__(self, scored: Scored, moments: Floats, entities: Mapping[str, Ints], periods: Periods) -> None:
        """`entities` need be right only for the frauds."""
        self._entities, self._payers, self._is_pending = entities, periods.payers(entities, len(scored)), scored.pending
        self._may_be_same_burst = periods.just_after_split(moments)
        self._is_fraud, self._is_good = ((scored.labels == label) & ~scored.estimated for label in (1, 0))
        self._scored = replace(scored, labels=np.where(self._is_pending, 0.0, scored.labels))
        self._periods = [each(moments) for each in (periods.older, periods.finding, periods.later, periods.newest)]

    def matches(self, name: str) -> Flags:
        found: Flags = np.zeros_like(self._is_fraud)
        if ruling := self._scored.ruling:
            found[ruling.matching(name)] = True
        return found

    def judge(self, name: str, rule: Candidate, is_left: Flags, knows_usual: bool) -> Suggestion:
        matches = self.matches(name) & is_left
        older, finding, later, newest = (self._effect(name, matches, period) for period in self._periods)
        in_older, in_finding, in_later, _ = self._periods
        can_cost = self._is_good | self._is_pending
        usual = float(later.pending)
        if knows_usual and (count := int(np.count_nonzero(in_older & can_cost))):
            usual = (older.good + older.pending) / count * int(np.count_nonzero(in_later & self._is_pending))
        good = float(likely_good(*(np.array(float(each)) for each in (later.pending, usual, later.frauds))))
        saves = Money(later.adds.measured, later.adds.estimated - later.pending_cost * good / max(later.pending, 1))
        # More frauds on a card that the rule was found on, or one card's burst, would pass a rule that fits only them.
        frauds = matches & in_later & self._is_fraud
        is_known = frauds & np.isin(self._payers, self._payers[matches & in_finding & self._is_fraud])
        gains = self._gains_by_payer(name, frauds & ~is_known)
        doubtful = self._backtest(name, is_known)[1].measured + max(gains, default=0.0)
        apart = len(self._gains_by_payer(name, frauds & ~is_known & ~self._may_be_same_burst))
        evidence = apart + (len(gains) - apart) * _WEIGHT_WITHIN_A_BURST
        holds_up = evidence >= FEWEST_PAYERS_TO_CHECK and saves.measured + saves.estimated > doubtful
        recent = matches & (in_finding | in_later) & self._is_fraud
        shared = [entity for entity, ids in self._entities.items() if holds_up and _are_nearly_one(ids[recent])]
        return Suggestion(rule, older, finding, later, newest, len(gains), good, knows_usual, saves, holds_up, shared)

    def _gains_by_payer(self, name: str, frauds: Flags) -> list[float]:
        """For each payer on whose frauds the rule saves something."""
        if not frauds.any():
            return []
        gains, payers = saved_by(name, self._scored.take(frauds)), self._payers[frauds]
        sums = np.bincount(np.unique(payers, return_inverse=True)[1], gains)
        return [each for each in sums.tolist() if each > 0]

    def _effect(self, name: str, matches: Flags, period: Flags) -> Effect:
        rows = matches & period
        frauds, good = (self._backtest(name, rows & each)[0] for each in (self._is_fraud, self._is_good))
        pending, if_good = self._backtest(name, rows & self._is_pending)
        adds = self._backtest(name, rows & ~self._is_pending)[1]
        return Effect(int(np.count_nonzero(period)), frauds, good, pending, adds, -if_good.measured)

    def _backtest(self, name: str, rows: Flags) -> tuple[int, Money]:
        """How many of those payments' decisions the rule changes, and what that adds."""
        if not rows.any():
            return 0, Money(0.0, 0.0)
        step = next(each for each in backtest(self._scored.take(rows), []).steps if each.name == name)
        return step.changes, step.adds
