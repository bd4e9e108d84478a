"""What was in force when a payment was recorded. Payments refer to one of these, and do not repeat it."""

from functools import cached_property
from typing import Self

from pydantic import ConfigDict, Field

from fraudgate.bundles.bundle import Bundle, checksum
from fraudgate.decisions.costs import Costs
from fraudgate.inputs.schema import Frozen, Schema


class Policy(Frozen):
    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)

    bundle: str
    """The bundle's whole hash."""
    input_schema: Schema = Field(alias="schema")
    features: list[str]
    """The names of the numbers in `payments.features`."""
    model: str | None = None
    costs: Costs | None = None
    """None, like `model`, for payments that were backfilled."""

    @classmethod
    def of(cls, bundle: Bundle, model: str | None = None, costs: Costs | None = None) -> Self:
        features = [feature.name for feature in bundle.manifest.features]
        return cls(bundle=bundle.digest, schema=bundle.schema, features=features, model=model, costs=costs)

    @cached_property
    def id(self) -> str:
        return checksum(self.model_dump_json().encode())[:16]
