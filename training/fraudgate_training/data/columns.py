"""From a schema file and a data file, the fields of a bundle's schema."""

import numpy as np

from fraudgate.errors import DataError
from fraudgate.inputs import values
from fraudgate.inputs.files.records import EXPORT_COLUMNS, LABEL_SOURCE, OUTCOME, Records
from fraudgate.inputs.files.table import Table
from fraudgate.inputs.schema import Field, Kind, Schema, SchemaFile
from fraudgate.inputs.values import folded
from fraudgate_training.data.profiles import Profile, profiles

_ULB_COLUMNS = ("Time", "V1", "V28")


def default_schema(table: Table, label: str | None) -> SchemaFile:
    """For a file shaped like ULB's, which needs no schema file."""
    spelling = {folded(name): name for name in table.columns}
    if label is None and "class" not in spelling:
        raise DataError(
            f'{table.path} has no "Class" column. Name its label with --label, or write a schema file: '
            f"`fraudgate schema {table.path}` proposes one."
        )
    label = label or "Class"
    return SchemaFile(
        label=spelling.get(folded(label), label),
        amount=spelling.get("amount"),
        ignore=(spelling["time"],) if "time" in spelling else (),
    )


def resolve(table: Table, file: SchemaFile) -> Schema:
    """The schema with its fields, all optional until the data has been read."""
    kinds: dict[str, Kind] = dict.fromkeys(file.entity_columns, "entity")
    kinds |= {name: "category" for name in file.categorical if name not in kinds or name in file.entity_categories}
    kinds |= dict.fromkeys(file.time, "time")
    if file.amount:
        kinds[file.amount] = "number"
    if file.currency:
        kinds[file.currency.column] = "currency"
    others = [file.label, *filter(None, [file.label_time, file.outcome])]
    table.require(
        [*others, *kinds, *file.optional, *file.trusted, *{file.id} - {SchemaFile.model_fields["id"].default}]
    )

    unused = [*others, file.id, *file.ignore, *((*EXPORT_COLUMNS, OUTCOME) if LABEL_SOURCE in table else ())]
    if all(name in table for name in _ULB_COLUMNS):
        unused.append("Time")  # Seconds since that file's first row, which no live caller can know.
    named = {folded(name): name for name in [*file.optional, *file.trusted, *unused, *kinds]}
    columns = [named.get(folded(name), name) for name in table.columns]
    unnamed = [name for name in columns if name not in kinds and folded(name) not in map(folded, unused)]
    categories = [name for name, kind in kinds.items() if kind == "category"]
    found = profiles(table, unnamed + categories)
    for name, profile in found.items():
        if profile.holds_event_types and folded(name) not in map(folded, file.trusted):
            raise DataError(
                f'{table.path}: "{name}" holds event types, which are not known when a payment is scored. In a schema '
                "file, make it the `outcome` or `ignore` it. If it is about an earlier payment, list it under both "
                "`categorical` and `trusted`."
            )
    _refuse_unnamed(table, [found[name] for name in unnamed], file)
    for name in categories:
        if found[name].holds_card_numbers:
            raise DataError(
                f'{table.path}: "{name}" looks like card numbers, and a category\'s values are kept in the '
                "bundle. Move it from `categorical` to [entities], where it is hashed, or to `ignore`."
            )
    kinds |= {name: "boolean" if found[name].looks == "boolean" else "number" for name in unnamed}
    fields = [
        Field(name=name, kind=kinds[name], required=kinds[name] in ("time", "currency"))
        for name in columns
        if name in kinds
    ]
    if not file.entities and not any(field.kind in ("number", "boolean", "category") for field in fields):
        raise DataError(f"{table.path} has no column to learn from. Give it inputs besides the label.")
    return Schema(**file.model_dump(), fields=tuple(fields), spelling=values.SPELLING)


def _refuse_unnamed(table: Table, unnamed: list[Profile], file: SchemaFile) -> None:
    cards = [profile.name for profile in unnamed if profile.long_digits and profile.name not in file.trusted]
    texts = [profile.name for profile in unnamed if profile.looks == "text" and profile.name not in cards]
    findings = []
    if texts:
        findings.append(f"These columns hold text or codes, which are used only when named: {_listed(texts)}.")
    if cards:
        findings.append(f"These look like card numbers or other long ids: {_listed(cards)}.")
    if findings:
        raise DataError(
            f"{table.path}: {' '.join(findings)} In a schema file, put each under `categorical`, [entities], "
            f"`time`, `id` or `ignore`. `fraudgate schema {table.path}` proposes one."
        )


def _listed(names: list[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


def as_found(schema: Schema, records: Records) -> Schema:
    return schema.model_copy(update={"fields": tuple(_as_found(field, schema, records) for field in schema.fields)})


def _as_found(field: Field, schema: Schema, records: Records) -> Field:
    if field.name in schema.numeric:
        numbers = records.payments.numbers[:, schema.numeric.index(field.name)]
        missing, signed = np.isnan(numbers).any(), field.name != schema.amount or (numbers < 0).any()
    elif field.name in schema.textual:
        missing, signed = records.payments.texts[field.name].missing().any(), True
    else:
        return field
    required = not missing and values.folded(field.name) not in map(values.folded, schema.optional)
    return Field(name=field.name, kind=field.kind, required=required, signed=bool(signed))
