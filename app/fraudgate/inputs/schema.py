"""What the columns mean: the schema file a user writes, and the fields that training resolves from it."""

import tomllib
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

import pydantic
from pydantic import AfterValidator, BeforeValidator, ValidationError, model_validator

from fraudgate.documents import Document, did_you_mean, explain
from fraudgate.errors import DataError
from fraudgate.inputs import values

DEFAULT_ID = "transaction_id"
DEFAULT_LABEL_WAIT = "30d"
MOST_ENTITIES = 8

Kind = Literal["number", "boolean", "category", "entity", "time", "currency"]


def _checked_duration(text: str) -> str:
    if values.duration(text) > 366 * values.SECONDS_IN["d"]:
        raise ValueError("must be at most 366d")
    return text


def _checked_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError('must be an IANA name, such as "UTC" or "Europe/Paris"') from None
    return name


Columns = Annotated[tuple[str, ...], BeforeValidator(lambda one: (one,) if isinstance(one, str) else one)]
Duration = Annotated[str, AfterValidator(_checked_duration)]


class Currency(Document):
    column: str
    code: str


class SchemaFile(Document):
    """The keys of a schema file. docs/schema.md describes each."""

    label: str
    id: str = DEFAULT_ID
    time: Columns = ()
    time_format: str | None = None
    timezone: Annotated[str, AfterValidator(_checked_zone)] | None = None
    amount: str | None = None
    currency: Currency | None = None
    decimal: Literal[".", ","] | None = None
    label_delay: Duration | None = None
    label_maturity: Duration | None = None
    label_time: str | None = None
    outcome: str | None = pydantic.Field(default=None, exclude_if=lambda column: column is None)
    """Left out of the JSON when unset, since the ids of stored configurations are hashes of JSON without it."""
    ignore: Columns = ()
    categorical: Columns = ()
    optional: Columns = ()
    trusted: Columns = ()
    entities: dict[str, Columns] = {}  # noqa: RUF012 - Pydantic copies it.

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if (self.entities or self.label_time or self.outcome) and not self.time:
            raise ValueError('entities, label_time and outcome need a time column; add time = "<column>"')
        if len(self.time) > 2:
            raise ValueError("time is one column, or a date column and a time column")
        if len(self.entities) > MOST_ENTITIES or not all(self.entities.values()):
            raise ValueError(f"there can be up to {MOST_ENTITIES} entities, each with at least one column")
        if len({frozenset(columns) for columns in self.entities.values()}) < len(self.entities):
            raise ValueError("two entities have the same columns; remove one")
        currency = self.currency.column if self.currency else None
        single = [self.label, self.id, self.amount, self.label_time, self.outcome, currency]
        roles = [*filter(None, single), *self.time, *{*self.categorical, *self.entity_columns}]
        names, ignored = [values.folded(column) for column in roles], set(map(values.folded, self.ignore))
        for column, name in zip(roles, names, strict=True):
            if names.count(name) > 1 or (name in ignored and column != self.id):
                raise ValueError(f'"{column}" has two roles; keep it under one key')
        return self

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise DataError(f"{path} is not TOML in UTF-8: {error}.") from None
        for key in sorted(document.keys() - cls.model_fields.keys()):
            advice = did_you_mean(key, cls.model_fields)
            raise DataError(f"{path}: {key} is not a known key. {advice}Correct it or remove it.")
        # In TOML, a line that is added at the end of the file belongs to the last table.
        entities = document.get("entities")
        for key in sorted(entities.keys() & cls.model_fields.keys()) if isinstance(entities, dict) else ():
            raise DataError(
                f"{path}: {key} stands below [entities], which makes it an entity. "
                "Move it above that line or, if it is one, give it another name."
            )
        try:
            return cls.model_validate(document, extra="forbid")
        except ValidationError as error:
            raise DataError(f"{path}: {explain(error)}.") from None

    @property
    def entity_columns(self) -> list[str]:
        return list(dict.fromkeys(column for columns in self.entities.values() for column in columns))

    @property
    def entity_categories(self) -> list[str]:
        """A column that alone is an entity may be a card number, so it is never a category as well."""
        alone = {columns[0] for columns in self.entities.values() if len(columns) == 1}
        return [name for name in self.entity_columns if name in self.categorical and name not in alone]

    @cached_property
    def zone(self) -> ZoneInfo | None:
        return ZoneInfo(self.timezone) if self.timezone else None

    @property
    def label_delay_seconds(self) -> float:
        """The default is 0 if labels have their own times, and otherwise long enough to keep them from leaking."""
        return values.duration(self.label_delay or ("0s" if self.label_time else DEFAULT_LABEL_WAIT))

    @property
    def label_maturity_seconds(self) -> float:
        return values.duration(self.label_maturity or self.label_delay or DEFAULT_LABEL_WAIT)

    def instant(self, value: object) -> float:
        return values.instant(value, zone=self.zone, time_format=self.time_format)


class Field(Document):
    """One field of a request."""

    name: str
    kind: Kind
    required: bool = True
    signed: bool = True
    """False for an amount that was never negative in training."""


class Schema(SchemaFile):
    """A schema file, with the fields that training found in the data."""

    fields: tuple[Field, ...]
    spelling: Literal[1, 2] = 1
    """See `values.SPELLING`. Bundles of format 1 lack this key."""

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        return {field.name: field.kind for field in self.fields}

    def names(self, *kinds: Kind) -> list[str]:
        return [field.name for field in self.fields if field.kind in kinds]

    def lacks_for(self, wanted: "Schema") -> str | None:
        """Why payments recorded under this schema cannot be scored under `wanted`, or None if they can."""
        for field in wanted.fields:
            if self.kinds.get(field.name, None if field.required else field.kind) != field.kind:
                return f'the ledger has not recorded "{field.name}" as a field of the kind {field.kind}'
        return None

    @cached_property
    def numeric(self) -> list[str]:
        """The columns of `Payments.numbers`, in order."""
        return self.names("number", "boolean")

    @cached_property
    def textual(self) -> list[str]:
        """The keys of `Payments.texts`."""
        return self.names("category", "entity")

    @cached_property
    def inputs(self) -> list[str]:
        """Every field, in the order in which a checked payment holds them."""
        return [*self.numeric, *self.textual, *self.names("currency"), *self.time]

    @cached_property
    def secret(self) -> list[str]:
        """The columns that may hold card numbers, and are stored only as keyed hashes."""
        return self.names("entity")

    @cached_property
    def amount_index(self) -> int | None:
        return self.numeric.index(self.amount) if self.amount else None
