"""Refusing a schema that overlooks a file's dates or currencies, or that would put cards in the bundle."""

from itertools import islice

import polars as pl

from fraudgate.errors import DataError
from fraudgate.inputs.files.cells import as_text
from fraudgate.inputs.files.table import Table
from fraudgate.inputs.payments import Payments
from fraudgate.inputs.schema import Schema, SchemaFile
from fraudgate.inputs.values import folded
from fraudgate_training.data.currencies import currencies_in, holds_currencies
from fraudgate_training.data.dates import date_parts, holds_dates
from fraudgate_training.data.profiles import (
    MOST_KINDS_OF_CARD,
    Profile,
    own_columns,
    profile_of,
    profiles,
    readable_columns,
    sample_of,
)


def refuse_omissions(table: Table, file: SchemaFile) -> None:
    lacks_time = "time" not in file.model_fields_set
    lacks_currency = file.amount is not None and file.currency is None
    if not (lacks_time or lacks_currency):
        return
    # A payment's time and currency are in every row, so the first rows show which columns they are.
    sample = sample_of(table, islice(table.chunks([*own_columns(table), *table.first_elements()]), 1))
    found = [profile_of(column) for column in readable_columns(sample)]
    if lacks_time:
        _refuse_dates(table, found)
    if lacks_currency:
        _refuse_currencies(table, found, file)


def _refuse_dates(table: Table, found: list[Profile]) -> None:
    if dated := [*filter(holds_dates, found), *date_parts(found).values()]:
        names = ", ".join(f'"{profile.name}"' for profile in dated)
        raise DataError(
            f"{table.path} has dates, in {names}, and the schema has no `time`. Training would validate on random "
            "rows and not on later ones, and so overstate how good the model is. In a schema file, set `time` to "
            f"the payment's time, or write `time = []` to do without. `fraudgate schema {table.path}` proposes one."
        )


def _refuse_currencies(table: Table, found: list[Profile], file: SchemaFile) -> None:
    trusted = set(map(folded, file.trusted))
    for name in [
        profile.name for profile in found if holds_currencies(profile) and folded(profile.name) not in trusted
    ]:
        codes = currencies_in(pl.concat(as_text(chunk[name]).unique() for chunk in table.chunks([name])))
        if len(codes) > 1:
            raise DataError(
                f'{table.path}: "{name}" holds {len(codes)} currencies, and the schema has no `currency`, so amounts '
                f'in "{file.amount}" would be compared as if they were in one. Add `currency` with a rate for each; '
                f"`fraudgate schema {table.path}` proposes the line. If the amounts are already in one currency, "
                f'also list "{name}" under `trusted`.'
            )


def refuse_card_categories(table: Table, schema: Schema, payments: Payments) -> None:
    for name in schema.names("category"):
        kept = profile_of(pl.Series(name, payments.texts[name].values, pl.String))
        if kept.identifies_cards or _is_made_of_tokens(table, schema, kept):
            raise DataError(
                f'{table.path}: "{name}" identifies cards, as a masked number, a fingerprint or a token does, and a '
                "category's values are kept in the bundle. Move it from `categorical` to [entities], where it is "
                "hashed, or to `ignore`."
            )


def _is_made_of_tokens(table: Table, schema: Schema, kept: Profile) -> bool:
    """A token is often known by its column's name alone, which a derived field loses."""
    if kept.name not in schema.derived or len(kept.distinct) <= MOST_KINDS_OF_CARD:
        return False
    sources = profiles(table, [field.name for field in schema.plan([kept.name]).given if field.name in table])
    return any(each.identifies_cards and not (each.holds_card_numbers or each.long_digits) for each in sources.values())
