"""Files as people save them give the result of a clean one, or a message that names the cause."""

import gzip
import os
import subprocess
import sys
from collections import namedtuple
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from conftest import plain_payments
from fraudgate import Scorer
from fraudgate.errors import DataError
from fraudgate.inputs.files import table
from fraudgate.inputs.files.chargebacks import LabelColumns, read_label_file
from fraudgate.inputs.files.records import read_all
from fraudgate.inputs.files.table import Table
from fraudgate.inputs.files.writer import guarded, unguarded, writing
from fraudgate.inputs.schema import Field, Schema, SchemaFile
from fraudgate.jobs import scoring
from harness import run

KINDS = {"when": "time", "card": "entity", "zip": "category", "amt": "number"}
SCHEMA = Schema(
    label="fraud",
    id="id",
    time="when",
    timezone="UTC",
    amount="amt",
    fields=[Field(name=name, kind=kind) for name, kind in KINDS.items()],
)
CLEAN = """id,when,card,zip,amt,fraud
a,2025-03-04 10:00:00,4000000000000000001,01234,1234.5,1
b,2025-03-04 11:00:00,4000000000000000002,1234,0.25,0
c,2025-03-05 12:00:00,4000000000000000001,01234,7,0
"""
EUROPEAN = CLEAN.replace(",", ";").replace("1234.5", "1.234,50").replace("0.25", "0,25")


def read(content, name="data.csv", schema=SCHEMA):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    records = read_all(Table(Path(name)), schema)
    payments = records.payments
    texts = [column.cells() for column in payments.texts.values()]
    return records.ids.to_list(), payments.times.tolist(), *texts, payments.amounts.tolist(), records.labels.tolist()


EXPECTED = (
    ["a", "b", "c"],
    [1741082400, 1741086000, 1741176000],
    ["4000000000000000001", "4000000000000000002", "4000000000000000001"],
    ["01234", "1234", "01234"],
    [1234.5, 0.25, 7],
    [1, 0, 0],
)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        EUROPEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Payments, March\n\n" + EUROPEAN,
        "Payments,,,,,\n,,,,,\n" + CLEAN,
        CLEAN.replace("\nb", "\n\n,,,,,\nb") + "\n\n",
        CLEAN.replace("id,when,card,zip,amt,fraud", "ID, When ,CARD,Zip,Amt,Fraud"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("1234.5", '"1,234.50"').replace("0.25", "2.5e-01"),
        CLEAN.replace("1234.5", '"1234,5"').replace("0.25", '"0,25"'),
        CLEAN.replace(",1\n", ",TRUE\n").replace(",0\n", ",no\n"),
        CLEAN.replace("2025-03-04", "4 Mar 2025").replace("2025-03-05 12:00:00", "2025/03/05 13:00+01:00"),
        CLEAN.replace("0001,", "0001.0,", 1),
        CLEAN.replace("4000000000000000002", '"4,000,000,000,000,000,002"'),
        EUROPEAN.replace("4000000000000000002", "4.000.000.000.000.000.002"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(content):
    assert read(content) == EXPECTED


def test_gzip_parquet_and_odd_file_names_read_the_same():
    assert read(gzip.compress(CLEAN.encode()), "it's [1]*.csv.gz") == EXPECTED
    typed = pl.read_csv(CLEAN.encode(), try_parse_dates=True, schema_overrides={"zip": pl.String})
    typed.with_columns(pl.col("when").dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo")).write_parquet("t")
    assert read(Path("t").read_bytes(), "data.parquet") == EXPECTED


def test_chunks_do_not_show(monkeypatch):
    monkeypatch.setattr(table, "CHUNK_ROWS", 2)
    assert read(CLEAN) == read(EUROPEAN) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("0.25", "n/a EUR"), r'row 2: "amt" \("n/a EUR"\) is not a number'),
        (CLEAN.replace("2025-03-04 11:00:00", "4000000000000002"), 'row 2: "when" is out of range'),
        (CLEAN.replace("0.25", "inf"), 'row 2: "amt".* is beyond'),
        (CLEAN.replace("0.25", ""), 'row 2: "amt" is empty'),
        (CLEAN.replace(",", ";").replace("1234.5", "1.234").replace("0.25", "3"), "decimal mark or a thousands mark"),
        (EUROPEAN.replace(";7;", ";7.5;"), "row 3.* is not a number"),
        (CLEAN.replace("2025-03-04", "03/04/2025"), "row 1.*time_format"),
        (CLEAN.replace("4000000000000000002", "4.00E+18"), 'row 2: "card" is a long number that has been rounded'),
        (CLEAN.replace(",1\n", ",maybe\n"), 'row 1: "fraud" .* true or false'),
        (CLEAN.replace("zip", "amt"), 'two columns called "amt"'),
        (CLEAN.replace("amt", "total"), 'no column "amt"'),
        (CLEAN.replace(",0.25", ""), "as many cells"),
        (CLEAN.partition("\n")[2], "no column"),
        (CLEAN.partition("\n")[0], "no rows"),
        (CLEAN.replace("01234", "Zürich").encode("cp1252"), "UTF-8"),
        ("", "no header"),
        (CLEAN.replace("\nb,", "\n1.23457E+15,"), 'row 2: "id".* rounded'),
    ],
)
def test_what_cannot_be_read_with_certainty_is_refused_without_showing_a_card(content, message):
    with pytest.raises(DataError, match=message) as refusal:
        read(content)
    assert "40000000" not in str(refusal.value)


Report = namedtuple("Report", ["transaction_id", "is_fraud", "reported_at"])


def chargebacks(content, **named):
    Path("chargebacks.csv").write_text(content)
    found = read_label_file(Path("chargebacks.csv"), SchemaFile(label="is_fraud"), LabelColumns(**named))
    return [Report(*label[:3]) for label in found.labels]


def test_column_names_written_as_words_are_found():
    assert chargebacks("Transaction ID,Is Fraud,Reported At\n7,no,2025-03-04\n") == [("7", False, 1741046400)]


def test_a_list_of_ids_may_end_each_line_with_a_separator():
    assert chargebacks("transaction_id,\n7,\n8,\n") == [("7", True, None), ("8", True, None)]


def test_all_fraud_never_overrules_a_label_that_says_no():
    assert chargebacks("transaction_id,is_fraud\n7,1\n8,\n", all_fraud=True) == [("7", True, None), ("8", True, None)]
    with pytest.raises(DataError, match=r"row 2.*no fraud"):
        chargebacks("transaction_id,is_fraud\n7,1\n8,0\n", all_fraud=True)


def test_chunks_that_are_scored_side_by_side_come_out_in_the_files_order(plain, monkeypatch):
    monkeypatch.setattr(table, "CHUNK_ROWS", 50)
    monkeypatch.setattr(scoring, "_ROWS_PER_SLICE", 20)
    scorer, frame = Scorer.load(plain / "bundle"), plain_payments(2000, seed=3)
    frame.write_parquet("in.parquet")
    scoring.score_file(scorer, Path("in.parquet"), Path("out.parquet"), lambda rows: None)
    expected = [(str(at + 1), each.fraud_probability) for at, each in enumerate(scorer.score_batch(frame.to_dicts()))]
    assert pl.read_parquet("out.parquet").select("transaction_id", "fraud_probability").rows() == expected


@pytest.mark.parametrize(("saved", "meant"), [("7.0 80.0", ["7", "80"]), ("7.0 7.1", ["7.0", "7.1"])])
def test_whole_number_ids_saved_as_floats_are_the_same_ids(saved, meant):
    reports = chargebacks("transaction_id\n" + saved.replace(" ", "\n"))
    assert [report.transaction_id for report in reports] == meant


def test_a_spreadsheets_day_numbers_are_not_taken_for_seconds(monkeypatch):
    monkeypatch.setattr(table, "CHUNK_ROWS", 2)
    content = "transaction_id,reported_at\na,45670\nb,45691\n"
    with pytest.raises(DataError, match=r"row 1.*count of days"):
        chargebacks(content)
    assert [report.reported_at for report in chargebacks(content, time_format="%s")] == [45670, 45691]
    assert [report.reported_at for report in chargebacks(content.replace("45670", "0"))] == [0, 45691]


def test_the_schema_settles_an_ambiguous_decimal_mark():
    content = CLEAN.replace(",", ";").replace("1234.5", "1.234").replace("0.25", "3")
    assert read(content, schema=SCHEMA.model_copy(update={"decimal": ","}))[4] == [1234, 3, 7]


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.integers(-(10**9), 10**9), min_size=3, max_size=3), st.sampled_from([",.", ".,", " ,", "'."]))
def test_amounts_with_cents_read_the_same_in_any_locale(cents, marks):
    spelt = [f"{each / 100:,.2f}".translate(str.maketrans(",.", marks)) for each in cents]
    content = EUROPEAN.replace("1.234,50", "{}").replace("0,25", "{}").replace(";7;", ";{};").format(*spelt)
    np.testing.assert_array_equal(read(content)[4], np.array(cents) / 100)


@given(st.text("'=+-@a\t", max_size=4))
def test_text_is_never_written_as_a_formula_and_reads_back_whole(text):
    written = guarded(pl.Series([text]))
    assert not written[0].startswith(("=", "+", "-", "@", "\t"))
    assert unguarded(written)[0] == text


def test_score_keeps_the_order_guards_ids_and_leaves_nothing_when_it_fails(plain, tmp_path):
    Path("in.csv").write_text("transaction_id,a,b,noise,Amount\n=1+1,4,-4,0,5\n,0,0,0,5\n")
    score = ["score", "in.csv", "--model", plain / "bundle", "--out"]
    run(*score, "out.csv", cwd=tmp_path)
    assert pl.read_csv("out.csv").select("transaction_id", "decision").rows() == [
        ("'=1+1", "decline"),
        ("2", "approve"),
    ]
    assert "input file" in run(*score, "in.csv", cwd=tmp_path, fails=True)
    Path("in.csv").write_text("a,b,noise,Amount\n" + "0,0,0,5\n" * 40_000 + "0,0,0,-5\n")
    assert 'row 40,001: "Amount"' in run(*score, "bad.csv", cwd=tmp_path, fails=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.csv", "out.csv"]


@pytest.mark.parametrize("name", ["[a]*.csv", "[a]*.csv.gz", "[a]*.parquet"])
def test_a_path_is_written_and_read_literally(name, monkeypatch):
    monkeypatch.setattr(table, "CHUNK_ROWS", 40)
    path, frame = Path("dt=2025-01-01", name), pl.DataFrame({"id": [f"t{at}" for at in range(100)]})
    for each, rows in ((path.with_name(name.replace("[a]*", "ab")), frame.head(1)), (path, frame)):
        with writing(each, frame.schema, private=True) as append:
            for chunk in rows.iter_slices(7):
                append(chunk)
    chunks = list(Table(path).chunks(["id"]))
    assert Table(path).columns == ["id"]
    assert pl.concat(chunks)["id"].equals(frame["id"])
    assert [chunk.height for chunk in chunks] == pytest.approx([40, 40, 20], abs=1)
    assert path.stat().st_mode & 0o777 == 0o600
    assert len(list(path.parent.iterdir())) == 2


def test_parquet_without_rows_keeps_its_columns():
    columns = pl.Schema({"id": pl.String, "amt": pl.Float64})
    with writing(Path("none.parquet"), columns):
        pass
    assert pl.read_parquet("none.parquet").schema == columns


def test_a_disk_that_fills_as_parquet_is_finished_gives_a_plain_error(tmp_path):
    frame = pl.DataFrame({"id": ["a"]})
    with pytest.raises(DataError, match="No space left"), writing(Path("out.parquet"), frame.schema) as append:
        append(frame)
        (draft,) = tmp_path.glob(".*/out.parquet")
        draft.unlink()
        draft.symlink_to("/dev/full")
    assert not list(tmp_path.iterdir())


def test_unused_parquet_columns_may_be_nested_or_of_a_type_that_polars_lacks():
    Path("data.csv").write_text(CLEAN)
    unused = "{'id': 1, 'more': {'amt': [2]}} AS nested, INTERVAL 3 DAY AS wait"
    duckdb.sql(f"SELECT {unused}, * FROM read_csv('data.csv', all_varchar = true)").write_parquet("t")
    assert read(Path("t").read_bytes(), "data.parquet") == EXPECTED


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda whole: whole[:-20], "whole Parquet file"),
        (lambda whole: b"", "whole Parquet file"),
        (lambda whole: CLEAN, "whole Parquet file"),
        (lambda whole: whole.replace(b"00002", b"0000\xff"), "whole Parquet file"),
        (lambda whole: whole.replace(b"zip", b"AMT"), 'two columns called "amt"'),
    ],
)
def test_a_bad_parquet_file_is_refused_without_showing_a_card(damage, message, capfd):
    pl.read_csv(CLEAN.encode(), infer_schema=False).write_parquet("t", compression="uncompressed", statistics=False)
    with pytest.raises(DataError, match=message) as refusal:
        read(damage(Path("t").read_bytes()), "data.parquet")
    assert "40000000" not in str(refusal.value)
    assert not capfd.readouterr().err


def test_files_are_trained_on_and_scored_without_pyarrow(plain, tmp_path):
    Path("pyarrow.py").write_text("raise ModuleNotFoundError(name='pyarrow')")
    hidden = {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    assert subprocess.run([sys.executable, "-c", "import pyarrow"], env=hidden, capture_output=True).returncode
    pl.read_csv(plain / "payments.csv").write_parquet("payments.parquet")
    run("train", "payments.parquet", "--models", "xgboost", "--out", "bundle", cwd=tmp_path, **hidden)
    run("score", plain / "payments.csv", "--model", "bundle", "--out", "scores.parquet", cwd=tmp_path, **hidden)
    assert pl.read_parquet("scores.parquet").height == pl.read_parquet("payments.parquet").height
