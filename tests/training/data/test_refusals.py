from pathlib import Path

import polars as pl
import pytest

from exports import at, last4, masked, named, one_of, plain, row
from fraudgate.errors import DataError
from fraudgate.inputs.schema import SchemaFile
from fraudgate_training.data import dataset


def load(columns, **keys):
    plain(**{"time": None, "channel": None} | columns).write_csv("data.csv")
    return dataset.load(Path("data.csv"), SchemaFile(label="is_fraud", **keys))


@pytest.mark.parametrize(
    "columns",
    [
        {"x": at},
        {"x": at.dt.strftime("%-m/%-d/%y")},
        {"x": at.dt.strftime("%b %d, %Y")},
        {"created": at.dt.epoch("ms")},
        {"date": at.dt.strftime("%Y%m%d")},
        {"Year": at.dt.year(), "Month": at.dt.month(), "Day": at.dt.day()},
    ],
)
def test_dates_need_a_time_or_an_empty_one(columns):
    with pytest.raises(DataError, match=rf'has dates, in "{next(iter(columns))}".*`time = \[\]`'):
        load(columns, ignore=list(columns))
    assert load(columns, ignore=list(columns), time=[]).payments.times is None


def test_dates_are_refused_without_a_schema_file_too():
    plain(channel=None).rename({"is_fraud": "Class"}).write_csv("data.csv")
    with pytest.raises(DataError, match='has dates, in "time"'):
        dataset.load(Path("data.csv"))


def test_an_expiry_a_version_and_a_duration_are_not_dates():
    columns = {"expiry": one_of("12/27", "01/2028"), "version": one_of("1.2.10", "10.4.1"), "time": row * 50}
    columns |= {"exp_year": row % 3 + 2027, "exp_month": row % 12 + 1, "day": row % 7 + 1}
    assert load(columns, ignore=list(columns)).schema.numeric == ["amount"]


@pytest.mark.parametrize("role", ["ignore", "categorical"])
@pytest.mark.parametrize("name", ["Currency", "x"])
def test_several_currencies_need_rates(name, role):
    columns = {name: pl.when(row == 599).then(pl.lit("JPY")).otherwise(one_of("usd", "USD"))}
    with pytest.raises(DataError, match=f'"{name}" holds 2 currencies.*`trusted`'):
        load(columns, amount="amount", **{role: [name]})
    assert load(columns, amount="amount", trusted=[name], **{role: [name]}).schema.amount == "amount"
    assert load({name: one_of("usd", "USD")}, amount="amount", **{role: [name]}).schema.amount == "amount"


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("x", masked),
        ("x", named("XXXX-XXXX-XXXX-{}", last4)),
        ("x", named("4111 11** **** {}", last4)),
        ("x", named("411111...{}", last4)),
        ("x", pl.when(row % 3 == 0).then(named("Visa •••• {}", last4)).otherwise(pl.lit("PayPal"))),
        ("x", named("Visa {}", "pan")),
        ("x", named("pm_1Nq{}", "card")),
        ("Card Fingerprint", named("fp{}Xy", pl.col("card") % 4)),
        ("payment.token", named("ab{}cd", "card")),
        ("card_id", pl.col("card") + 1000),
        ("Card Last4", last4),
    ],
)
def test_nothing_that_identifies_a_card_is_a_category(name, cells):
    with pytest.raises(DataError, match=r"\[entities\], where it is hashed"):
        load({name: cells}, categorical=[name], trusted=[name])


def test_a_fingerprint_is_no_category_under_a_derived_name():
    columns, keys = {"card_fingerprint": named("fp{}Xy", "card")}, {"ignore": ["card_fingerprint"]}
    with pytest.raises(DataError, match='"kind" identifies cards'):
        load(columns, derived={"kind": "lower(card_fingerprint)"}, categorical=["kind"], **keys)


def test_facts_about_cards_may_be_categories():
    columns = {
        "card": one_of("visa", "amex"),
        "card_bin": pl.col("pan").str.head(6),
        "token_type": one_of("network", "gateway"),
        "entry": one_of("card_present", "card_not_present"),
        "size": named("{}x1080", row % 30 + 1900),
        "shop": named("Store #{}", row % 30 + 1000),
    }
    assert load(columns, categorical=list(columns)).schema.names("category") == list(columns)
