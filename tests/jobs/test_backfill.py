"""A backfill whose ids the ledger already has."""

from pathlib import Path

import polars as pl
import pytest

from fraudgate import Gate, Scorer
from fraudgate.bundles.bundle import Bundle
from fraudgate.errors import DataError
from fraudgate.jobs.backfill import backfill
from fraudgate.jobs.export import export
from harness import run
from ledger_sql import sql


@pytest.fixture
def payments(simulated):
    return pl.read_csv(simulated / "payments.csv", schema_overrides={"card": pl.String}).head(2000)


@pytest.fixture
def load(simulated, ledger):
    def load(frame, **options):
        frame.write_parquet("past.parquet")
        return backfill(ledger, Bundle.read(simulated / "bundle"), Path("past.parquet"), **options)

    return load


def counts(ledger):
    return sql(ledger).execute("SELECT (SELECT COUNT(*) FROM payments), (SELECT COUNT(*) FROM labels)")


def test_another_file_with_the_same_ids_is_refused_whole(payments, load, ledger, simulated, store, tmp_path):
    load(payments.head(500))
    before = counts(ledger)
    # Its conflicts come last, after several transactions' worth of new payments.
    other = payments.tail(1500).with_columns(transaction_id=payments["transaction_id"].head(1500).reverse(), is_fraud=1)
    other.write_csv("other.csv")
    arguments = ["backfill", "other.csv", "--model", simulated / "bundle"]
    assert 'row 1,001: "transaction_id" is already recorded' in run(*arguments, cwd=tmp_path, fails=True, **store)
    assert counts(ledger) == before
    said = run(*arguments, "--skip-conflicts", cwd=tmp_path, **store)
    assert "Loaded 1,000 payments and 1,000 labels" in said
    assert "Left out 500" in said


@pytest.mark.parametrize(
    "change",
    [{"amount": 0.07}, {"card": "another"}, {"channel": "another"}, {"time": "2025-01-20T00:00:00Z"}, {"abroad": True}],
    ids=lambda change: next(iter(change)),
)
def test_one_field_of_a_decided_payment_is_enough_to_differ(payments, load, simulated, ledger, change):
    row = payments.filter(abroad=False).head(1)
    Gate(Scorer.load(simulated / "bundle", cold_start=True), ledger).score(row.to_dicts()[0])
    with pytest.raises(DataError, match=f'"{next(iter(change))}" differs'):
        load(row.with_columns(**{name: pl.lit(value) for name, value in change.items()}))


def test_the_same_payments_saved_in_another_way_are_no_conflict(payments, load, simulated, ledger):
    sent = payments.head(50).with_columns(pl.col("time").str.replace("Z", ".250Z"))
    Gate(Scorer.load(simulated / "bundle", cold_start=True), ledger).score_batch(sent.to_dicts())
    saved = payments.head(80).with_columns(pl.col("amount").cast(pl.Float32), pl.col("channel").str.to_uppercase())
    assert load(saved)[:2] == (30, 50)
    export(ledger, Path("out.parquet"))
    assert load(pl.read_parquet("out.parquet"))[:2] == (0, 80)


def test_an_id_that_is_taken_while_the_file_loads_is_refused_too(payments, load, simulated, ledger, monkeypatch):
    monkeypatch.setattr("fraudgate.jobs.backfill.ROWS_PER_LOAD", 500)
    gate, last = Gate(Scorer.load(simulated / "bundle", cold_start=True), ledger), payments.row(-1, named=True)
    with pytest.raises(DataError, match="row 2,000"):
        load(payments, advance=lambda _: gate.score(last | {"amount": 0.07}))
