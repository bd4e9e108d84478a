"""The bundle, model, costs and policy that were in force when a payment was recorded. Their table is `policies`."""

import time
from functools import cached_property
from typing import Self

from pydantic import Field

from fraudgate.bundles.bundle import Bundle, checksum
from fraudgate.bundles.manifest import Guard
from fraudgate.decisions.costs import Costs
from fraudgate.decisions.policy import Policy
from fraudgate.documents import Document, unless_default
from fraudgate.features.encoder import recorded_features
from fraudgate.inputs import card_numbers
from fraudgate.inputs.schema import Schema
from fraudgate.ledger.tables import Part


class Configuration(Document):
    bundle: str
    """The bundle's whole hash."""
    input_schema: Schema = Field(alias="schema")
    features: list[str]
    """The names of the numbers in `payments.features`."""
    for_rules: list[str] = unless_default([])
    """Those of them that the model does not read."""
    model: str | None = None
    costs: Costs | None = None
    """None, like `model`, for payments that were backfilled."""
    policy: str | None = unless_default(None)
    """Its version."""
    segments: dict[str, Costs] = unless_default({})
    guards: tuple[Guard, ...] = unless_default(())
    kept_in_clear: dict[str, list[str]] = unless_default({})
    """Each category's values that look like card numbers, and that the model knows and so needs."""

    @classmethod
    def of(
        cls, bundle: Bundle, model: str | None = None, policy: Policy | None = None, schema: Schema | None = None
    ) -> Self:
        """`schema` is the bundle's, with any fields and rates of the policy."""
        tables, features = bundle.manifest.categories, recorded_features(bundle.schema)
        read = set(bundle.manifest.feature_names)
        clear = {name: [each for each in table.known if card_numbers.find(each)] for name, table in tables.items()}
        return cls(
            bundle=bundle.digest,
            schema=schema or bundle.schema,
            features=features,
            for_rules=[name for name in features if name not in read],
            model=model,
            costs=policy.costs if policy else None,
            policy=policy.version if policy else None,
            segments=policy.segments if policy else {},
            guards=bundle.manifest.guards,
            kept_in_clear={name: found for name, found in clear.items() if found},
        )

    @cached_property
    def id(self) -> str:
        return checksum(self.model_dump_json().encode())[:16]


class Configurations(Part):
    @cached_property
    def _known(self) -> dict[str, Configuration]:
        return {}

    def __getitem__(self, name: str) -> Configuration:
        if name not in self._known:
            document = self._sql.value("SELECT document FROM policies WHERE id = ?", [name])
            self._known[name] = Configuration.model_validate_json(document)
        return self._known[name]

    def all(self, *, in_use: bool = False) -> dict[str, Configuration]:
        """By id, oldest first. `in_use` keeps those that have payments, which takes a read of every payment."""
        condition = "WHERE id IN (SELECT DISTINCT policy FROM payments)" * in_use
        return {
            name: self[name]
            for (name,) in self._sql.execute(f"SELECT id FROM policies {condition} ORDER BY created_at")
        }

    def register(self, configuration: Configuration) -> None:
        if self._sql.value("SELECT 1 FROM policies WHERE id = ?", [configuration.id]):
            return
        row = (configuration.id, time.time(), configuration.model_dump_json())
        with self._sql.transaction():
            for column in configuration.input_schema.secret:
                if self.ignores_case(column):
                    self._sql.set_meta(f"ignores_case:{column}", "")
            self._sql.insert("policies (id, created_at, document)", [row], "ON CONFLICT DO NOTHING")

    def serving(self) -> Configuration | None:
        """That of the bundle which a service last started with, or else that of the latest payment."""
        name = self._sql.meta("serving") or self._sql.value("SELECT policy FROM payments ORDER BY seq DESC LIMIT 1")
        return self[name] if name else None

    def set_serving(self, configuration: Configuration) -> None:
        self.register(configuration)
        if self._sql.meta("serving") != configuration.id:
            self._sql.set_meta("serving", configuration.id)

    def ignores_case(self, column: str) -> bool:
        """True of an entity column that began as a category, whose earlier values have lost their letter case."""
        earlier = {each.input_schema.kinds.get(column) for each in self.all().values()}
        return ("category" in earlier and "entity" not in earlier) or self._sql.meta(
            f"ignores_case:{column}"
        ) is not None
