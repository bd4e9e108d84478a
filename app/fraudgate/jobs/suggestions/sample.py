"""The missed frauds and a bounded sample of the other payments, with all that a rule may know about them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fraudgate.arrays import Flags, Floats, Ints
from fraudgate.decisions.actions import APPROVE, Decision
from fraudgate.decisions.backtest import savings
from fraudgate.decisions.costs import Costs
from fraudgate.decisions.facts import ANOMALY, PROBABILITY, Facts, Layout
from fraudgate.decisions.policy import Policy
from fraudgate.decisions.whatif import Scored
from fraudgate.inputs.expressions.compiling import Name
from fraudgate.inputs.payments import Payments
from fraudgate.inputs.schema import Schema
from fraudgate.jobs.cases import Cases

MOST_FRAUDS = 10_000
MOST_OTHERS = 100_000
MOST_CELLS = 12_000_000
PROBE = f"{ANOMALY} is null or {ANOMALY} is not null"
"""A rule with this condition matches every payment, which shows what any rule in its place would change. It names the
anomaly score because the ledger's scores are read only for a policy that uses them."""


@dataclass(frozen=True)
class Sample:
    columns: Mapping[str, Any]
    """By the name that a rule would use: numbers with NaN for a missing one, or an array of texts with None."""
    names: Mapping[str, Name]
    computed: frozenset[str]
    """The history features and the scores."""
    moments: Floats
    """See `moments_of`."""
    entities: Mapping[str, Ints]
    """See `entities_of`."""
    is_missed: Flags
    """A fraud that the model and the policy approve."""
    is_pending: Flags
    """The payments that are neither missed nor pending are good."""
    weights: Floats
    """How many payments each stands for."""
    savings: Mapping[Decision, tuple[Floats, Floats]]
    """What a rule with that action would save on each payment, if it were good and if it were a fraud."""


def priced_actions(costs: Costs) -> list[Decision]:
    """An action without a price would count as free, and so would always win."""
    prices: dict[Decision, object] = {"decline": True, "review": costs.review, "challenge": costs.challenge}
    return [action for action, price in prices.items() if price is not None]


def moments_of(cases: Cases) -> Floats:
    """The payments' times or, in a file that has none, their row numbers."""
    return cases.times if len(cases.times) else cases.places.astype(np.float64)


def entities_of(payments: Payments, places: Ints, schema: Schema) -> dict[str, Ints]:
    """For each entity, numbers that are equal where its values are. A missing value is equal to no other."""
    found = {}
    for entity, columns in schema.entities.items():
        keys = zip(*[payments.texts[name].cells() for name in columns], strict=True)
        numbers = [place if None in key else hash(key) for place, key in zip(places.tolist(), keys, strict=True)]
        found[entity] = np.array(numbers, np.int64)
    return found


def sample_of(cases: Iterable[Cases], policy: Policy, schema: Schema, probes: Mapping[Decision, str]) -> Sample | None:
    """`probes` names the policy's shadow rule with the condition PROBE for each action.

    None if no payment is good or pending, since stopping every payment would then look free.
    """
    assert policy.rulebook
    names, layout = _usable(policy.rulebook.scope.names, schema), Layout(schema, are_hashed=False)
    frauds, others = _Reservoir(MOST_FRAUDS), _Reservoir(min(MOST_OTHERS, MOST_CELLS // len(names)))
    random = np.random.default_rng(0)
    for each in cases:
        draws, is_fraud = random.random(len(each.places)), each.labels == 1
        is_drawn = draws < np.where(is_fraud, frauds.share, others.share)
        if not len(rows := (is_drawn & ~each.estimated & ~each.unknown).nonzero()[0]):
            continue
        payments, probabilities = each.payments.take(rows), each.probabilities[rows]
        history = None if each.history is None else each.history[rows]
        anomalies = None if each.anomalies is None else each.anomalies[rows]
        facts = Facts(layout, payments, history, probabilities, anomalies)
        ruling = policy.match(payments, probabilities, history, anomalies)
        if_good, if_fraud = (
            Scored(
                probabilities, payments, np.full(len(rows), label), each.estimated[rows], policy=policy, ruling=ruling
            )
            for label in (0.0, 1.0)
        )
        part: dict[Any, Any] = {
            "draw": draws[rows],
            "moment": moments_of(each)[rows],
            "label": each.labels[rows],
            **{("column", key): _column(facts, name) for key, name in names.items()},
            **{("entity", key): ids for key, ids in entities_of(payments, each.places[rows], schema).items()},
            **{
                action: np.column_stack([saved_by(name, if_good), saved_by(name, if_fraud)])
                for action, name in probes.items()
            },
        }
        is_approved = policy.settle(ruling, probabilities, payments.amounts).actions == APPROVE
        frauds.add(part, is_fraud[rows] & is_approved)
        others.add(part, ~is_fraud[rows])
    if not others.parts:
        return None
    parts = frauds.parts + others.parts
    whole = {key: np.concatenate([part.pop(key) for part in parts]) for key in list(parts[0])}
    is_missed = whole["label"] == 1
    return Sample(
        columns={key: whole["column", key] for key in names},
        names=names,
        computed=frozenset(key for key, name in names.items() if name.key in layout.history) | {PROBABILITY, ANOMALY},
        moments=whole["moment"],
        entities={key: whole["entity", key] for key in schema.entities},
        is_missed=is_missed,
        is_pending=np.isnan(whole["label"]),
        weights=1 / np.where(is_missed, frauds.share, others.share),
        savings={action: (whole[action][:, 0], whole[action][:, 1]) for action in probes},
    )


def _usable(names: Mapping[str, Name], schema: Schema) -> dict[str, Name]:
    """Leave out entities, the fields that they are derived from, and whatever is a date. An alias comes first."""
    barred = {source for entity in schema.secret for source in schema.reads.get(entity, ())} - schema.kinds.keys()
    found: dict[str, tuple[str, Name]] = {}
    for word, name in names.items():
        if not (name.is_hashed or name.type == "time" or name.key in barred or word == "day_of_week"):
            found.setdefault(name.key, (word, name))
    return dict(found.values())


def _column(facts: Facts, name: Name) -> Any:
    column = facts[name.key]
    return np.array(column, object) if name.type == "text" else np.full(facts.size, column, np.float32)


def saved_by(rule: str, scored: Scored) -> Floats:
    """What the backtest says that a rule saves on each payment."""
    saved, policy = np.zeros(len(scored)), scored.policy
    if policy.rulebook and scored.ruling:
        decisions = policy.settle(scored.ruling, scored.probabilities, scored.payments.amounts)
        step = next(step for step in policy.rulebook.steps if step.name == rule)
        rows, saved_on_rows, _ = savings(scored, decisions, scored.ruling, step)
        saved[rows] = saved_on_rows
    return saved


class _Reservoir:
    """The rows whose random draw is below `share`, which falls whenever there are too many."""

    def __init__(self, most: int) -> None:
        self.most, self.share, self.parts = most, 1.0, list[dict[Any, Any]]()

    def add(self, part: Mapping[Any, Any], chosen: Flags) -> None:
        if chosen.any():
            self.parts.append({key: column[chosen] for key, column in part.items()})
        while sum(len(each["draw"]) for each in self.parts) > self.most:
            self.share *= 0.7
            for each in self.parts:
                kept = each["draw"] < self.share
                each.update({key: column[kept] for key, column in each.items()})
