import tomllib
from pathlib import Path

import polars as pl
import pytest

from exports import amount, at, email, if_fraud, named, one_of, plain, row
from fraudgate.errors import DataError
from fraudgate.inputs.schema import SchemaFile
from fraudgate_training.data import dataset
from fraudgate_training.data.proposal import propose

AGE = {"age": "(payment_time - dob) / 31557600"}


def saved(name="data.csv", **columns):
    frame = plain(**{"channel": None} | columns)
    {"csv": frame.write_csv, "jsonl": frame.write_ndjson, "parquet": frame.write_parquet}[name.split(".")[1]](name)
    return Path(name)


def load(path, **keys):
    return dataset.load(path, SchemaFile(**{"label": "is_fraud", "time": "time", "timezone": "UTC"} | keys))


def proposed(path):
    return tomllib.loads(propose(path))


@pytest.mark.parametrize("name", ["data.jsonl", "data.parquet"])
def test_paths_into_lists_have_any_role_and_the_amount_is_proposed(name):
    unit = pl.struct(amount=amount, currency=pl.lit("EUR"), kind=one_of("a", "b"), qty=row % 3, by=named("u{}", "user"))
    path = saved(name, amount=None, units=pl.concat_list(unit))
    keys = proposed(path)
    assert (keys["amount"], keys["currency"]["column"]) == ("units.0.amount", "units.0.currency")
    schema = load(
        path,
        amount=keys["amount"],
        currency=keys["currency"],
        categorical=["units.0.kind"],
        derived={"many": "units.0.qty"},
        entities={"customer": "units.0.by"},
    ).schema
    assert set(schema.kinds) == {
        "time",
        "many",
        *(f"units.0.{key}" for key in ("amount", "currency", "kind", "qty", "by")),
    }


def test_no_amount_is_a_question_and_so_is_one_of_several_in_a_list():
    assert proposed(saved(amount=None))["amount"] == "?"
    line = pl.struct(price=amount)
    assert proposed(saved("data.jsonl", amount=None, lines=pl.concat_list(line, line)))["amount"] == "?"


def test_what_is_subtracted_from_a_time_is_a_time_unless_it_may_be_seconds():
    keys = {"time_format": "%d.%m.%Y %H:%M", "derived": AGE}
    time, dob = at.dt.strftime(keys["time_format"]), named("17.11.19{}", row % 30 + 50)
    assert load(saved(time=time, dob=dob), **keys).schema.recorded["dob"] == "date"
    with pytest.raises(DataError, match=r'row 1\b.*"dob"'):
        load(saved(time=time, dob=pl.lit("long ago")), **keys)
    waited = {"is_old": "payment_time - wait < '2025-03-04'"}
    assert load(saved(wait=row % 9), derived=waited).schema.recorded["wait"] == "number"


@pytest.mark.parametrize(
    ("cells", "entities", "finding"),
    [(named("u{}", "user"), {"customer": "who"}, 'the whole of "who"'), (email, {}, "an e-mail address")],
)
def test_a_cut_that_cuts_nothing_is_no_category(cells, entities, finding):
    with pytest.raises(DataError, match=f"part is {finding}"):
        load(saved(who=cells), derived={"part": "left(who, 64)"}, categorical=["part"], entities=entities)


def test_text_that_an_export_lacks_is_required_if_its_field_is_never_missing():
    derived = {"a": "concat(zip, phone)", "b": "coalesce(coupon, 'none')", "c": "lower(note)"}
    kind = one_of("x", "y")
    path = saved(label_source=pl.lit("matured"), a=kind, b=kind, c=pl.when(row > 0).then(kind))
    rows = load(path, derived=derived, categorical=list(derived), optional=["phone"])
    assert [field.name for field in rows.schema.sources if field.required] == ["zip"]
    assert any(note.startswith("zip: not in this export") for note in rows.notes)


def test_the_hint_for_a_derived_label_can_be_followed():
    path = saved(
        is_fraud=None, dispute_reason=if_fraud(pl.when(row > 99).then(pl.lit("fraudulent")).otherwise(pl.lit("late")))
    )
    text = propose(path)
    hint = tomllib.loads(text.partition("as in ")[2].splitlines()[0].removesuffix("."))
    assert load(path, derived=hint).labels.any()
    with pytest.raises(DataError, match=r"coalesce\(\.\.\., false\)"):
        load(path, derived={"is_fraud": "dispute_reason = 'fraudulent'"})


def test_a_partition_folder_is_an_input_only_if_it_is_named():
    plain(channel=None, part=row % 2).write_parquet("parts", partition_by="part")
    for file in Path("parts").glob("*/*"):
        pl.read_parquet(file, hive_partitioning=False).drop("part").write_parquet(file)
    assert "part" in proposed(Path("parts"))["ignore"]
    assert "part" not in load(Path("parts")).schema.kinds
    assert "part" in load(Path("parts"), trusted=["part"]).schema.kinds


@pytest.mark.parametrize(("name", "answer"), [("Transaktions-ID", "Transaktions-ID"), ("Beleg-Nr", "?")])
def test_a_unique_id_is_proposed_or_asked_about(name, answer):
    path = saved(transaction_id=None, **{name: named("T{}", row)})
    assert proposed(path)["id"] == answer
