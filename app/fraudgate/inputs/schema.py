"""What the columns mean: the schema file a user writes, and the fields that training resolves from it."""

from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, ValidationInfo, model_validator

from fraudgate.documents import Document, unless_default
from fraudgate.inputs import card_numbers, values
from fraudgate.inputs.currencies import Currency
from fraudgate.inputs.instants import YEAR_1900
from fraudgate.inputs.toml_files import read_text, read_toml

DEFAULT_ID = "transaction_id"
DEFAULT_LABEL_WAIT = "30d"
MOST_ENTITIES = 8
MOST_DERIVED = 200
MOST_TIME_COLUMNS = 7
PAYMENT_TIME = "payment_time"
"""What an expression calls the payment's time, whichever columns that comes from."""
TIME_KEY = "\0time"
"""Its key among the columns of an expression, which no file's column can have."""

Kind = Literal["number", "boolean", "category", "entity", "time", "currency", "text", "date"]
"""`time` is a column of the payment's own time. `text` and `date`, which is any other time, are for expressions."""
NUMERIC_KINDS = ("number", "boolean", "date")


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
    outcome: str | None = unless_default(None)
    ignore: Columns = ()
    categorical: Columns = ()
    optional: Columns = ()
    trusted: Columns = ()
    payers: Columns | None = unless_default(None)
    derived: dict[str, str] = unless_default({})
    entities: dict[str, Columns] = {}  # noqa: RUF012 - Pydantic copies it.

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if (self.entities or self.label_time or self.outcome) and not self.time:
            raise ValueError('entities, label_time and outcome need a time column; add time = "<column>"')
        if len(self.time) > MOST_TIME_COLUMNS:
            raise ValueError(f"time is one column, or up to {MOST_TIME_COLUMNS} that hold its parts")
        for name in set(self.payers or ()) - self.entities.keys():
            raise ValueError(f'payers: "{name}" is not the name of an entity')
        if self.currency and self.currency.converts and not self.amount:
            raise ValueError('rates and minor_units need an amount; add amount = "<column>"')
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

    @model_validator(mode="before")
    @classmethod
    def _check_tables(cls, document: Any, info: ValidationInfo) -> Any:
        """In TOML, a line that is added at the end of the file belongs to the last table."""
        for table, role in (("entities", "an entity"), ("derived", "a derived field")) if info.context else ():
            for key in document[table] if isinstance(document.get(table), dict) else ():
                if key in cls.model_fields and (table == "entities" or document.get(key) != key):
                    raise ValueError(
                        f"{key} stands below [{table}], which makes it {role}. "
                        "Move it above that line or, if it is one, give it another name"
                    )
        return document

    @model_validator(mode="after")
    def _check_derived(self) -> Self:
        names = [values.folded(name) for name in self.derived]
        if len(names) > MOST_DERIVED or len(set(names)) < len(names):
            raise ValueError(f"there can be up to {MOST_DERIVED} derived fields, each with a name of its own")
        for column in filter(None, [self.id, *self.time, self.currency.column if self.currency else None]):
            if values.folded(column) in names:
                raise ValueError(f'"{column}" cannot be derived: the id, the time and the currency are read as given')
        for name, expression in self.derived.items():
            if any(found.is_of_a_major_scheme for found in card_numbers.find(expression)):
                raise ValueError(f'derived: "{name}" has a card number in it, and the bundle would keep that')
        return self

    @classmethod
    def read(cls, path: Path) -> Self:
        return read_toml(read_text(path), cls, path)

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

    def date(self, value: object) -> float:
        """Any time other than the payment's, such as a date of birth."""
        try:
            return values.instant(value, zone=self.zone, time_format=self.time_format, earliest=YEAR_1900)
        except ValueError:
            if not self.time_format or " " not in self.time_format:
                raise
        # A date without a time of day is spelt as the first part of the payment's time is.
        return values.instant(value, zone=self.zone, time_format=self.time_format.partition(" ")[0], earliest=YEAR_1900)


class Field(Document):
    """One value of a payment, which is given or derived."""

    name: str
    kind: Kind
    required: bool = True
    signed: bool = True
    """False for an amount that was never negative in training."""
    digits: int | None = unless_default(None)
    """A category's codes are padded with zeros to this length, and lose any further ones."""


class Plan(NamedTuple):
    steps: list[str]
    """The derived fields to compute, each after those that it reads."""
    given: list[Field]


class Schema(SchemaFile):
    """A schema file, with the fields that training found in the data."""

    fields: tuple[Field, ...]
    spelling: Literal[1, 2] = 1
    """See `values.SPELLING`. Bundles of format 1 lack this key."""
    sources: tuple[Field, ...] = unless_default(())
    """The columns that expressions read, and that are not among `fields`."""
    reads: dict[str, tuple[str, ...]] = unless_default({})
    """What each derived field reads. Each comes after the others that it reads; its own name means the column."""

    extras: tuple[Field, ...] = unless_default(())
    """The fields that a policy adds. No bundle has any."""

    def having(self, **changes: object) -> "Schema":
        """Unlike `model_copy`, this leaves behind what was cached."""
        return Schema.model_validate({name: getattr(self, name) for name in Schema.model_fields} | changes)

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        return {field.name: field.kind for field in self.fields}

    def names(self, *kinds: Kind) -> list[str]:
        return [field.name for field in self.fields if field.kind in kinds]

    def plan(self, wanted: Collection[str], ready: Collection[str] = ()) -> Plan:
        """How to come by the `wanted` fields. Derived ones that are `ready` count as given."""
        needed, steps = set(wanted), []
        for name in reversed(self.reads):
            if name in needed and name not in ready:
                steps.append(name)
                needed.update(self.reads[name])
        given = [field for field in self.fields if field.name not in steps]
        given += [field for field in self.sources if field.name not in ready]
        return Plan(steps[::-1], [field for field in given if field.name in needed])

    @cached_property
    def given(self) -> list[Field]:
        """What a request carries."""
        given = self.plan(self.kinds).given
        return given + [field for field in self.extras if field.name not in [each.name for each in given]]

    @cached_property
    def recorded(self) -> dict[str, Kind]:
        """What the ledger keeps of a payment. Text that only expressions read may be anything, so it is not kept."""
        sources = [field for field in self.given if field.kind != "text" and field.name not in self.kinds]
        return {field.name: field.kind for field in (*self.fields, *sources, *self.extras)}

    @cached_property
    def recorded_booleans(self) -> frozenset[str]:
        return frozenset(name for name, kind in self.recorded.items() if kind == "boolean")

    def derives_alike(self, other: "Schema") -> list[str]:
        """The derived fields that both schemas compute in the same way."""
        return [
            name
            for name in self.reads.keys() & self.kinds.keys()
            if other.kinds.get(name) == self.kinds[name]
            and all(other.derived.get(step) == self.derived[step] for step in self.plan([name]).steps)
        ]

    def lacks_for(self, wanted: "Schema") -> str | None:
        """Why payments recorded under this schema cannot be scored under `wanted`, or None if they can."""
        steps, given = wanted.plan(wanted.kinds, wanted.derives_alike(self))
        read = {name for step in steps for name in wanted.reads[step]}
        for field in given:
            may_be_absent = not field.required and field.name not in read and field.name not in wanted.derived
            if self.recorded.get(field.name, field.kind if may_be_absent else None) != field.kind:
                return f'the ledger has not recorded "{field.name}" as a field of the kind {field.kind}'
        for name in steps:
            is_replaced = name in wanted.reads[name] and name in self.derived
            if name in wanted.secret or is_replaced or {*wanted.reads[name]} & {*self.secret}:
                return f'the ledger has not recorded "{name}" as it is derived now, and keeps entities only as hashes'
        if self.amount_unit != wanted.amount_unit and any(
            each.currency and each.currency.converts for each in (self, wanted)
        ):
            return "the ledger has recorded amounts from another column, or in another unit"
        return None

    @property
    def amount_unit(self) -> tuple[str | None, str | None, bool]:
        currency = self.currency
        return self.amount, currency.code.upper() if currency else None, bool(currency and currency.minor_units)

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
        """The names in `recorded`, with those that a model reads first."""
        return list(dict.fromkeys([*self.numeric, *self.textual, *self.names("currency"), *self.time, *self.recorded]))

    @cached_property
    def secret(self) -> list[str]:
        """The columns that may hold card numbers, and are stored only as keyed hashes."""
        return self.names("entity")

    @cached_property
    def amount_index(self) -> int | None:
        return self.numeric.index(self.amount) if self.amount else None
