"""What a file's columns look like, and from that the fields of its schema."""

import re
from dataclasses import dataclass
from typing import Literal

import polars as pl

from fraudgate.errors import DataError
from fraudgate.inputs import values
from fraudgate.inputs.card_numbers import passes_luhn
from fraudgate.inputs.event_types import mask_of
from fraudgate.inputs.files.cells import as_text, spelt_as, without_missing
from fraudgate.inputs.files.records import EXPORT_COLUMNS, LABEL_SOURCE, OUTCOME
from fraudgate.inputs.files.table import ROW, Table
from fraudgate.inputs.schema import Field, Kind, Schema, SchemaFile
from fraudgate.inputs.values import folded

_SAMPLE_PER_CHUNK = 1024
_ULB_COLUMNS = ("Time", "V1", "V28")
_LONG_DIGITS = r"\d{12,19}(\.0+)?|\d{4}([ -]\d{3,6}){2,4}|\d[.,]\d*[eE]\+1[2-8]|" + values.IN_THOUSANDS


@dataclass(frozen=True)
class Profile:
    name: str
    looks: Literal["number", "boolean", "text"]
    long_digits: bool
    """Mostly whole numbers of 12 to 19 digits, as card numbers are."""
    sample: pl.Series
    """Cells from all over the file, as text, without the empty ones."""

    @property
    def distinct_share(self) -> float:
        return self.sample.n_unique() / max(len(self.sample), 1)

    @property
    def holds_card_numbers(self) -> bool:
        """Also requires the Luhn check, because barcodes and merchant numbers have `long_digits` too."""
        keys = [re.sub(r"\.0+$|\D", "", cell) for cell in self.sample.unique().sort().head(200)]
        return self.long_digits and sum(map(passes_luhn, keys)) >= 0.8 * len(keys)

    @property
    def holds_event_types(self) -> bool:
        try:
            return self.looks == "text" and all(map(mask_of, self.sample.unique()))
        except ValueError:
            return False


def profiles(table: Table, names: list[str]) -> dict[str, Profile]:
    samples = [
        chunk.drop(ROW).sample(min(chunk.height, _SAMPLE_PER_CHUNK * (1 if number else 8)), seed=0)
        for number, chunk in enumerate(table.chunks(names or table.columns[:1]))
    ]
    if not samples:
        raise DataError(f"{table.path} has a header and no rows.")
    return {column.name: _profile(column) for column in pl.concat(samples) if column.name in names}


def _profile(column: pl.Series) -> Profile:
    text = as_text(column).drop_nulls()
    filled = without_missing(text).drop_nulls()
    numbers = max(spelt_as(filled, mark).count() for mark in ".,")
    long_digits = filled.str.contains(f"^({_LONG_DIGITS})$").sum()
    looks: Literal["number", "boolean", "text"] = "text"
    # A column with a few bad cells is still numeric, so that reading it gives an error that names the cell.
    if numbers >= 0.9 * len(filled) and not filled.str.contains(r"^0\d+$").any():
        looks = "number"
    elif filled.str.to_lowercase().is_in(list(values.BOOLEAN_WORDS)).sum() >= 0.99 * len(filled):
        looks = "boolean"
    return Profile(column.name, looks, long_digits > len(filled) / 2, text)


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
