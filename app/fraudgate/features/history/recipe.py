"""Which history features a schema gets, in the order that the kernel writes them, and how each reads."""

import hashlib
from functools import cached_property
from itertools import combinations
from typing import NamedTuple, Self

from fraudgate.inputs.schema import Frozen, SchemaFile

DAY = 86_400.0
MEMORY = 90 * DAY
"""No feature depends on a payment further back than this, plus the label delay."""

ENTITY_FEATURES = {
    "count_10m": "this {entity} has {value:,.0f} other payment(s) in the last 10 minutes",
    "count_1h": "this {entity} has {value:,.0f} other payment(s) in the last hour",
    "count_6h": "this {entity} has {value:,.0f} other payment(s) in the last 6 hours",
    "count_24h": "this {entity} has {value:,.0f} other payment(s) in the last 24 hours",
    "count_7d": "this {entity} has {value:,.0f} other payment(s) in the last 7 days",
    "count_30d": "this {entity} has {value:,.0f} other payment(s) in the last 30 days",
    "idle_seconds": "this {entity}'s last payment was {span} ago",
    "frauds_30d": "this {entity} has {value:,.0f} reported fraud(s) in the last 30 days",
    "fraud_rate_24h": "{value:.0%} of this {entity}'s payments with outcomes from the last day were fraud",
    "fraud_rate_7d": "{value:.0%} of this {entity}'s payments with outcomes from the last 7 days were fraud",
    "fraud_rate_30d": "{value:.0%} of this {entity}'s payments with outcomes from the last 30 days were fraud",
    "fraud_run": "this {entity} has {value:,.0f} reported fraud(s) in a row",
    "fraud_run_seconds": "this {entity}'s run of reported frauds began {span} ago",
    "last_fraud_seconds": "this {entity}'s last reported fraud was {span} ago",
}
AMOUNT_FEATURES = {
    "amount_1h": "this {entity}'s other payments in the last hour add up to {value:,.2f}",
    "amount_24h": "this {entity}'s other payments in the last 24 hours add up to {value:,.2f}",
    "mean_6h": "this {entity}'s other payments in the last 6 hours average {value:,.2f}",
    "mean_24h": "this {entity}'s other payments in the last 24 hours average {value:,.2f}",
    "mean_2d": "this {entity}'s other payments in the last 2 days average {value:,.2f}",
    "mean_30d": "this {entity}'s payments in the last 30 days average {value:,.2f}",
    "largest_24h": "this {entity}'s largest payment in the last 24 hours was {value:,.2f}",
    "amount_ratio": "amount is {value:,.1f} times this {entity}'s 30-day average",
    "amount_z": "amount is {value:+,.1f} standard deviations from this {entity}'s 30-day average",
    "habit_ratio": "amount is {value:,.1f} times this {entity}'s average of 2 to 4 weeks ago",
    "mean_ratio_24h": "this {entity}'s average over 24 hours is {value:,.1f} times its 30-day average",
    "mean_ratio_7d": "this {entity}'s average over 7 days is {value:,.1f} times its 30-day average",
    "peak_ratio_2d": "this {entity}'s largest payment in 2 days was {value:,.1f} times its 30-day average",
    "peak_ratio_7d": "this {entity}'s largest payment in 7 days was {value:,.1f} times its 30-day average",
    "last_fraud_amount": "this {entity}'s last reported fraud was for {value:,.2f}",
}
COUNTERPART_FEATURES = {
    "1h": "this {entity} has seen {value:,.0f} different {other}(s) in the last hour",
    "24h": "this {entity} has seen {value:,.0f} different {other}(s) in the last 24 hours",
}
PAIR_SENTENCES = (
    "this {entity} has been seen with this {other} before",
    "this {entity} has not been seen with this {other} in 90 days",
)


class HistoryFeature(NamedTuple):
    name: str
    sentences: tuple[str, ...]
    """A template for the value; for a yes-or-no feature, one for each answer."""
    entity: str
    other: str = ""


class Recipe(Frozen):
    """All that the history features depend on. Bundles with equal recipes share a cache in the ledger."""

    entities: tuple[tuple[str, tuple[str, ...]], ...]
    label_delay: float
    has_amount: bool
    categories: tuple[str, ...] = ()
    """The entities' columns that are also inputs of the model, and so are not hashed."""
    kernel: int = 2
    """Goes up when the kernel's arithmetic or its stored state changes."""

    @classmethod
    def of(cls, schema: SchemaFile) -> Self | None:
        if not schema.entities:
            return None
        return cls(
            entities=tuple(schema.entities.items()),
            label_delay=schema.label_delay_seconds,
            has_amount=schema.amount is not None,
            categories=tuple(schema.entity_categories),
        )

    @cached_property
    def fingerprint(self) -> bytes:
        return hashlib.sha256(self.model_dump_json().encode()).digest()[:6]

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for _, columns in self.entities for column in columns))

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        """Entities that have no column in common, by position."""
        return [
            (one, other)
            for one, other in combinations(range(len(self.entities)), 2)
            if not set(self.entities[one][1]) & set(self.entities[other][1])
        ]

    @cached_property
    def owners(self) -> list[tuple[str, ...]]:
        """The columns of everything that has a state: each entity, then each pair."""
        entities = [columns for _, columns in self.entities]
        return entities + [entities[one] + entities[other] for one, other in self.pairs]

    def pairs_of(self, entity: int) -> list[int]:
        return [position for position, pair in enumerate(self.pairs) if entity in pair]

    def width_of(self, entity: int) -> int:
        own = len(ENTITY_FEATURES) + self.has_amount * len(AMOUNT_FEATURES)
        return own + len(COUNTERPART_FEATURES) * len(self.pairs_of(entity))

    @cached_property
    def features(self) -> list[HistoryFeature]:
        names = [name for name, _ in self.entities]
        found = [
            HistoryFeature(f"{names[one]}_new_{names[other]}", PAIR_SENTENCES, names[one], names[other])
            for one, other in self.pairs
        ]
        for position, name in enumerate(names):
            own = ENTITY_FEATURES | (AMOUNT_FEATURES if self.has_amount else {})
            found += [HistoryFeature(f"{name}_{key}", (text,), name) for key, text in own.items()]
            for pair in self.pairs_of(position):
                other = names[sum(self.pairs[pair]) - position]
                found += [
                    HistoryFeature(f"{name}_distinct_{other}_{window}", (text,), name, other)
                    for window, text in COUNTERPART_FEATURES.items()
                ]
        return found
