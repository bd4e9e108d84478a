"""The history that a schema asks for: its entities, their pairs, and the names of their features."""

import hashlib
from functools import cached_property
from itertools import combinations
from typing import NamedTuple, Self

from fraudgate.documents import Document
from fraudgate.features.history import table
from fraudgate.inputs.schema import SchemaFile
from fraudgate.times import DAY

MEMORY = 90 * DAY
"""No feature but `count_ever` depends on a payment further back than this, plus the label delay."""

KERNEL_VERSION = 3
"""Goes up when the layout of the stored states changes, or the way in which they are updated."""


class HistoryFeature(NamedTuple):
    name: str
    sentences: tuple[str, ...]
    """A template for the value; for a yes-or-no feature, one for each answer."""
    entity: str
    other: str = ""


class Recipe(Document):
    """All that the history features depend on. Bundles with equal recipes share a cache in the ledger."""

    entities: tuple[tuple[str, tuple[str, ...]], ...]
    label_delay: float
    has_amount: bool
    categories: tuple[str, ...] = ()
    """The entities' columns that are also inputs of the model, and so are not hashed."""
    kernel: int = KERNEL_VERSION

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

    @property
    def is_current(self) -> bool:
        return self.kernel == KERNEL_VERSION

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

    def names_of(self, pair: int) -> list[str]:
        return [self.entities[entity][0] for entity in self.pairs[pair]]

    def pairs_of(self, entity: int) -> list[int]:
        return [position for position, pair in enumerate(self.pairs) if entity in pair]

    @cached_property
    def features(self) -> list[HistoryFeature]:
        """Those of payments and labels, then those of events, and last those that only rules may use."""
        names = [name for name, _ in self.entities]
        found = [
            HistoryFeature(f"{names[one]}_new_{names[other]}", table.PAIR_SENTENCES, names[one], names[other])
            for one, other in self.pairs
        ]
        for position, name in enumerate(names):
            own = table.ENTITY_FEATURES | (table.AMOUNT_FEATURES if self.has_amount else {})
            found += [HistoryFeature(f"{name}_{key}", (text,), name) for key, text in own.items()]
            for pair in self.pairs_of(position):
                other = names[sum(self.pairs[pair]) - position]
                found += [
                    HistoryFeature(f"{name}_distinct_{other}_{window}", (text,), name, other)
                    for window, text in table.COUNTERPART_FEATURES.items()
                ]
        for group in (table.EVENT_FEATURES, table.RULE_FEATURES):
            found += [HistoryFeature(f"{name}_{key}", (text,), name) for name in names for key, text in group.items()]
        return found

    def width_for(self, schema: SchemaFile) -> int:
        """How many of the features, from the first, a model of that schema may take."""
        left_out = len(table.RULE_FEATURES) + (0 if schema.outcome else len(table.EVENT_FEATURES))
        return len(self.features) - len(self.entities) * left_out

    @cached_property
    def positions(self) -> dict[str, int]:
        """Each feature's column in a matrix of history features."""
        return {feature.name: at for at, feature in enumerate(self.features)}
