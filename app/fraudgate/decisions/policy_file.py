"""A policy as its author writes it: rules, segments, further fields and rates. docs/policy.md describes each key."""

import hashlib
from datetime import UTC, date, datetime, time
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator, model_validator

from fraudgate.decisions.actions import Decision
from fraudgate.decisions.costs import VARIABLES
from fraudgate.decisions.lists import ALLOW, BLOCK, checked_name
from fraudgate.documents import Document, did_you_mean
from fraudgate.inputs.currencies import Rates
from fraudgate.inputs.schema import Kind
from fraudgate.inputs.toml_files import read_toml

MOST_RULES = 500
MOST_SEGMENTS = 100
MOST_FIELDS = 100
LARGEST_POLICY = 512 * 1024
FIELD_KINDS: dict[str, Kind] = {"text": "text", "number": "number", "boolean": "boolean", "time": "date"}
_RESERVED = (BLOCK, ALLOW, "control")

Name = Annotated[str, AfterValidator(checked_name)]


def _in_utc(moment: Any) -> Any:
    """A bare date is its first moment, and a time without an offset is in UTC."""
    if isinstance(moment, str):
        moment = datetime.fromisoformat(moment)
    if not isinstance(moment, date):
        raise ValueError("must be a date or a time, such as 2027-03-01T00:00:00Z")
    moment = moment if isinstance(moment, datetime) else datetime.combine(moment, time())
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _with_dots(fields: Any) -> Any:
    """TOML reads `billing.country = "text"`, without quotes around the name, as a table within a table."""
    while isinstance(fields, dict) and any(isinstance(each, dict) for each in fields.values()):
        fields = {
            f"{name}{inner}": kind
            for name, each in fields.items()
            for inner, kind in (
                [(f".{key}", kind) for key, kind in each.items()] if isinstance(each, dict) else [("", each)]
            )
        }
    return fields


class Rule(Document):
    name: Name
    when: str = "false"
    then: Decision = "decline"
    mode: Literal["live", "shadow", "off"] = "live"
    expires: Annotated[datetime, BeforeValidator(_in_utc)] | None = None
    reason: Annotated[str, pydantic.Field(max_length=200)] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key in ("when", "then") if self.mode != "off" else ():
            if key not in self.model_fields_set:
                raise ValueError(f'"{self.name}" has no `{key}`; add it')
        if self.name in _RESERVED:
            raise ValueError(f'"{self.name}" is a name that replies use for something else; choose another')
        return self

    def has_expired(self, now: float) -> bool:
        return self.expires is not None and self.expires.timestamp() <= now


class Segment(Document):
    name: Name
    when: str
    costs: dict[str, Annotated[float, pydantic.Field(strict=True)]]

    @model_validator(mode="before")
    @classmethod
    def _gather_costs(cls, keys: Any) -> Any:
        if not isinstance(keys, dict):
            return keys
        costs = {key.upper(): value for key, value in keys.items() if key not in ("name", "when")}
        for key in costs.keys() - VARIABLES.values():
            raise ValueError(f"{key} is not a cost. {did_you_mean(key, VARIABLES.values())}Correct it or remove it")
        return {key: keys[key] for key in ("name", "when") if key in keys} | {"costs": costs}


class PolicyFile(Document):
    fields: Annotated[dict[str, Literal["text", "number", "boolean", "time"]], BeforeValidator(_with_dots)] = {}  # noqa: RUF012
    rates: Rates = {}  # noqa: RUF012 - Pydantic copies it.
    segments: tuple[Segment, ...] = pydantic.Field((), alias="segment")
    rules: tuple[Rule, ...] = pydantic.Field((), alias="rule")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.rules) > MOST_RULES or len(self.segments) > MOST_SEGMENTS or len(self.fields) > MOST_FIELDS:
            raise ValueError(f"it can have up to {MOST_RULES} rules, {MOST_SEGMENTS} segments and {MOST_FIELDS} fields")
        for group in (self.rules, self.segments):
            names = [each.name for each in group]
            for name in (name for name in names if names.count(name) > 1):
                raise ValueError(f'"{name}" is the name of two rules or segments; rename one')
        return self

    @property
    def conditions(self) -> list[str]:
        return [rule.when for rule in self.rules] + [segment.when for segment in self.segments]

    @classmethod
    def of(cls, text: str, place: object) -> Self:
        return read_toml(text, cls, place)


def version_of(text: str) -> str | None:
    """None stands for no policy."""
    return hashlib.sha256(text.encode()).hexdigest()[:8] if text else None
