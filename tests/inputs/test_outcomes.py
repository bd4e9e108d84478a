"""The schema's outcome column, from reading its cells to proposing and simulating it."""

import tomllib
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from fraudgate.bundles.bundle import Bundle
from fraudgate.errors import DataError
from fraudgate.inputs.files.records import read_all
from fraudgate.inputs.files.table import Table
from fraudgate.inputs.schema import Field, Schema, SchemaFile
from fraudgate_training.data import dataset, simulation
from fraudgate_training.data.proposal import propose

SCHEMA = Schema(label="fraud", time=("at",), outcome="status", fields=(Field(name="at", kind="time"),))


def read(cells, column="Status"):
    pl.DataFrame({"at": "2025-03-04T10:00:00Z", column: pl.Series(cells, dtype=pl.String)}).write_csv("data.csv")
    return read_all(Table(Path("data.csv")), SCHEMA)


@pytest.fixture(scope="module")
def payments():
    return simulation.simulate(days=30, cards=300, seed=2)


def load(payments, **keys):
    payments.write_csv("payments.csv")
    return dataset.load(Path("payments.csv"), SchemaFile(**tomllib.loads(simulation.SCHEMA) | keys))


def test_a_cell_holds_any_number_of_event_types_in_any_case():
    records = read(["authorized", " REFUSED ", None, "Authorised; refunded;", "refused;refused", "Challenge Failed"])
    assert records.outcomes.tolist() == [2, 4, 0, 2 + 8, 4, 64]
    assert records.take(np.array([3, 1])).outcomes.tolist() == [10, 4]
    assert read([None, "NULL"]).outcomes.tolist() == read(["refused", "x"], "other").outcomes.tolist() == [0, 0]


@pytest.mark.parametrize("cell", ["declined", "refused,reversed", "authorized;lost", "2"])
def test_any_other_cell_is_refused_with_its_row_and_the_types(cell):
    with pytest.raises(DataError, match=rf'row 2: "status" \("{cell}"\) must be one of authorized, refused, refunded'):
        read(["refused", cell])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("", "need a time column"),
        ('time = "t"\ncategorical = ["Status"]', "two roles"),
        ('time = "t"\nignore = ["status"]', "two roles"),
        ('time = "t"\nentities = {card = "status"}', "two roles"),
    ],
)
def test_the_column_needs_a_time_and_has_one_role(keys, message):
    Path("schema.toml").write_text(f'label = "fraud"\noutcome = "status"\n{keys}')
    with pytest.raises(DataError, match=message):
        SchemaFile.read(Path("schema.toml"))


def test_only_a_schema_that_has_the_key_stores_it():
    assert Schema.model_validate_json(SCHEMA.model_dump_json()).outcome == "status"
    assert "outcome" not in Bundle.read(None).schema.model_dump_json()


def test_event_types_are_an_input_only_if_they_are_trusted(payments):
    assert "outcome" not in load(payments).schema.inputs
    categories = ["category", "channel", "outcome"]
    keys = {"outcome": None}
    for named in (categories[:2], categories):
        with pytest.raises(DataError, match='"outcome" holds event types, which are not known when'):
            load(payments, **keys, categorical=named)
    assert "outcome" in load(payments, **keys, categorical=categories, trusted=["outcome"]).schema.inputs
    with pytest.raises(DataError, match='no column "outcome"'):
        load(payments.drop("outcome"))


def test_only_a_row_that_fell_through_may_lack_its_label(payments):
    def without_labels(outcome):
        return payments.with_columns(pl.when(pl.col("outcome") != outcome).then("is_fraud"))

    assert len(load(without_labels("refused"))) == (payments["outcome"] != "refused").sum() < payments.height
    with pytest.raises(DataError, match='"is_fraud" is empty'):
        load(without_labels("refunded"))
    with pytest.raises(DataError, match="empty in every row"):
        load(without_labels("refused").filter(outcome="refused"))


def test_a_column_of_event_types_is_proposed_as_the_outcome_or_else_ignored(payments):
    payments = payments.with_columns(answer=pl.col("outcome").str.to_uppercase()).drop("outcome")
    payments.write_csv("timed.csv")
    payments.drop("time").write_csv("untimed.csv")
    timed, untimed = (SchemaFile(**tomllib.loads(propose(Path(name)))) for name in ("timed.csv", "untimed.csv"))
    assert (timed.outcome, untimed.outcome, "answer" in untimed.ignore) == ("answer", None, True)


def test_the_simulated_issuer_refuses_fraud_more_often(payments):
    shares = dict(payments.group_by("pattern").agg((pl.col("outcome") == "refused").mean()).rows())
    assert 0.02 < shares[None] < 0.04
    assert min(shares["card_testing"], shares["takeover"]) > 0.15
    assert set(payments["outcome"]) == {"authorized", "refused", "refunded", "reversed", "challenge_failed"}
    with_more = simulation.simulate(days=30, cards=300, seed=2, new_pattern_day=10)
    others = with_more.filter(pl.col("pattern").ne_missing("new_pattern"))
    assert others.drop("transaction_id").equals(payments.drop("transaction_id"))
