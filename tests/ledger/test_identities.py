"""Ids, entities and categories: one spelling for one thing, and no card number at rest."""

import json
import subprocess
from contextlib import suppress
from pathlib import Path

import msgspec
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fraudgate import Gate, InvalidTransaction, Scorer
from fraudgate.errors import IdConflict, SettingsError
from fraudgate.inputs import card_numbers, values
from fraudgate.jobs.export import export
from fraudgate.ledger import hashing
from fraudgate.ledger.ids import IdCipher
from harness import run
from ledger_sql import database, sql

# Numbers that the card schemes publish for tests.
CARDS = ["4111111111111111", "5555555555554444", "378282246310005", "2223003122003222", "30569309025904"]


def stored(ledger):
    tables = [name for (name,) in sql(ledger).execute(database(ledger).tables_sql)]
    files = subprocess.check_output(["cat", *Path().glob("fraudgate.db*")], input=b"").decode("latin-1")
    return files + repr([sql(ledger).execute(f"SELECT * FROM {table}") for table in tables])


@pytest.mark.parametrize(
    "distinct",
    [
        ["1234-5-67", "1234-56-7", "1234567", "1234 5 67"],
        ["10,000", "10", "10.000"],
        ["2024-1-11", "2024-11-1"],
        ["1234-56789-012345", "1234-567890-12345"],
    ],
)
def test_values_that_differ_in_punctuation_are_different_entities_and_categories(distinct):
    assert len(set(map(values.key, distinct))) == len(set(map(values.category, distinct))) == len(distinct)


@pytest.mark.parametrize(
    "spelt",
    [
        "4111 1111 1111 1111",
        "4111-1111-1111-1111",
        "4111\xa01111\xa01111\xa01111",
        "3782 822463 10005",
        "9000 0000 0000 0001",
        "3782 8224 6310 005",
        "6011 0000 0000 0000 001",
    ],
)
def test_a_card_number_matches_however_it_is_grouped(spelt):
    assert values.key(spelt) == "".join(filter(str.isdigit, spelt))


def test_a_new_bundle_keeps_such_entities_apart(simulated, ledger):
    gate = Gate(Scorer.load(simulated / "bundle", cold_start=True), ledger)
    example, cards = (
        gate.scorer.bundle.manifest.examples["legitimate"],
        ["1234-5-67", "1234-56-7", "10,000", "10", "10"],
    )
    gate.score_batch(example | {"transaction_id": at, "card": card} for at, card in enumerate(cards))
    assert [ledger.lookup.decision(str(at)).features["card_count_1h"] for at in range(5)] == [0, 0, 0, 0, 1]


@given(
    st.sampled_from(CARDS),
    st.sampled_from(["", "order-", "x", "20250304-", "20250304101500"]),
    st.sampled_from(["", "-01", "/é", "_9"]),
    st.sampled_from(["", " ", "-", "_", "/", " - ", "\xa0"]),
)
def test_a_card_number_is_found_wherever_it_stands(card, before, after, gap):
    if before.isdigit() and (gap or len(card) < 15):
        before += "/"
    text = before + gap.join(card[at : at + 4] for at in range(0, len(card), 4)) + after
    assert card in [found.digits for found in card_numbers.find(text)]


@given(st.text(max_size=20), st.sampled_from(["", *CARDS]))
def test_an_id_is_stored_in_one_form_that_gives_it_back(text, card):
    ids, sent = IdCipher(bytes(64), str), f"{text}/{card}"
    kept = ids.stored(sent)
    assert (ids.sent(kept), ids.stored(kept)) == (sent, kept)
    assert not card or card not in kept


@pytest.fixture
def gate(simulated, ledger):
    return Gate(Scorer.load(simulated / "bundle", cold_start=True), ledger)


@pytest.fixture
def example(gate):
    return gate.scorer.bundle.manifest.examples["fraudulent"]


def test_a_card_number_in_an_id_or_a_category_is_not_stored_and_is_erased(
    gate, ledger, example, simulated, store, tmp_path
):
    card, spaced = CARDS[0], "4111 1111 1111 1111"
    sent = [
        example | {"transaction_id": f"order-{card}"},
        example | {"transaction_id": f"{spaced}/2"},
        example | {"transaction_id": card, "card": card},
        example | {"transaction_id": "a", "category": card},
        example | {"transaction_id": "b", "channel": f"Visa {spaced}"},
    ]
    first = gate.score_batch([*sent, example | {"transaction_id": "kept"}])[:-1]
    assert [each.transaction_id for each in first] == [each["transaction_id"] for each in sent]
    assert [gate.score(each) for each in sent] == first
    with pytest.raises(IdConflict):
        gate.score(sent[0] | {"amount": 1})
    past = [example | {"transaction_id": f"old-{card}"}, example | {"transaction_id": "c", "category": card}]
    pl.DataFrame(past).write_csv("past.csv")
    for loaded in (2, 0):
        assert f"Loaded {loaded} " in run(
            "backfill", "past.csv", "--model", simulated / "bundle", cwd=tmp_path, **store
        )
    gate.feedback(f"order-{card}", is_fraud=True)
    export(ledger, Path("out.csv"))
    for text in (stored(ledger), Path("out.csv").read_text(), repr(ledger.lookup.flagged())):
        assert card not in text
        assert spaced not in text

    gate.feedback(pl.read_csv("out.csv")["transaction_id"][0], is_fraud=False)
    assert [label.is_fraud for label in ledger.lookup.decision(f"order-{card}").label_history] == [True, False]
    assert ledger.deletion.erase("card", spaced).payments == 7
    assert sql(ledger).execute("SELECT id FROM payments") == [("kept",)]


def test_ordinary_numeric_ids_work_everywhere_though_some_pass_the_luhn_check(gate, ledger, example, store, tmp_path):
    ids = [str(start + at) for start in (4_000_000_000_000_000, 8_816_178_914_130_000) for at in range(20)]
    assert sum(map(card_numbers.is_card_number, ids)) == 4
    first = gate.score_batch(example | {"transaction_id": int(each)} for each in ids)
    assert [each.transaction_id for each in first] == ids
    assert gate.score_batch(example | {"transaction_id": each} for each in ids) == first
    Path("labels.csv").write_text("\n".join(["transaction_id", *ids]))
    assert "Recorded 40 labels" in run("labels", "labels.csv", cwd=tmp_path, **store)
    assert [ledger.lookup.decision(each).transaction_id for each in ids] == ids
    export(ledger, Path("out.parquet"))
    assert pl.read_parquet("out.parquet")["transaction_id"].to_list() == ids


@pytest.mark.parametrize(
    ("posted", "in_file"),
    [("t-1   ", "t-1"), ("\tt-1", " t-1 "), ("t-1\xa0", "t-1"), ("e\u0301", "é"), ("é", "e\u0301")],
)
def test_an_id_has_one_spelling_in_requests_files_and_lookups(gate, ledger, example, store, tmp_path, posted, in_file):
    first = gate.score(example | {"transaction_id": posted})
    assert gate.score(example | {"transaction_id": in_file}) == first
    Path("labels.csv").write_text(f"transaction_id,is_fraud\n{in_file},1\n", encoding="utf-8")
    assert "Recorded 1 labels" in run("labels", "labels.csv", cwd=tmp_path, **store)
    assert ledger.lookup.decision(posted).label.is_fraud


@pytest.mark.parametrize("posted", ["   ", "null", "#N/A", "4.11E+15"])
def test_an_id_that_no_file_could_name_is_refused(posted):
    with pytest.raises(InvalidTransaction, match="transaction_id"):
        Scorer.load().score({"transaction_id": posted})


@pytest.fixture(scope="session")
def other_kinds(made_once):
    """Bundles for one file, in which `merchant` is of another kind each time."""
    schema = 'label = "is_fraud"\ntime = "time"\namount = "amount"\n'
    schema += 'ignore = ["pattern", "outcome", "category", "channel"]\n'
    schemas = {
        "number": '[entities]\ncard = "card"',
        "category": 'categorical = ["merchant"]\n[entities]\ncard = "card"',
        "entity": '[entities]\ncard = "card"\nmerchant = "merchant"',
        "part": 'categorical = ["merchant"]\n[entities]\ncard = "card"\nvisit = ["card", "merchant"]',
    }

    def fill(folder):
        run("simulate", "--out", "made.csv", "--cards", 60, "--days", 40, "--seed", 3, cwd=folder)
        payments = pl.read_csv(folder / "made.csv").with_columns(pl.col("merchant").str.strip_prefix("m"))
        payments.write_csv(folder / "payments.csv")
        for kind, rest in schemas.items():
            (folder / "schema.toml").write_text(schema + rest)
            run("train", "payments.csv", "--schema", "schema.toml", "--out", kind, "--models", "xgboost", cwd=folder)

    return made_once("other-kinds", fill)


@pytest.mark.parametrize(("kind", "merchant"), [("category", "Shop-A"), ("category", "7"), ("number", 7)])
def test_a_column_that_becomes_an_entity_brings_its_past_with_it(other_kinds, ledger, kind, merchant):
    before = Gate(Scorer.load(other_kinds / kind, cold_start=True), ledger)
    example = before.scorer.bundle.manifest.examples["legitimate"] | {"merchant": merchant}
    before.score_batch(example | {"transaction_id": each} for each in range(5))
    before.score(example | {"transaction_id": "other", "merchant": 8})
    before.feedback(0, is_fraud=True)
    after = Gate(Scorer.load(other_kinds / "entity"), ledger)
    before.score(example | {"transaction_id": "from a replica that is behind"})
    after.score(example | {"transaction_id": "new"})
    assert ledger.lookup.decision("new").features["merchant_count_30d"] == 6

    export(ledger, Path("out.parquet"))
    merchants = pl.read_parquet("out.parquet")["merchant"]
    assert (sorted(merchants.unique_counts()), all(map(values.is_hash, merchants))) == ([1, 7], True)
    assert ledger.deletion.erase("merchant", str(merchant)).payments == 7
    after.score(example | {"transaction_id": "again"})
    assert ledger.lookup.decision("again").features["merchant_count_30d"] == 0
    assert json.loads(ledger.payments.answers(["other"])["other"][1])["transaction_id"] == "other"


def test_history_that_cannot_be_had_from_hashes_is_refused(other_kinds, ledger):
    before = Gate(Scorer.load(other_kinds / "entity", cold_start=True), ledger)
    before.score(before.scorer.bundle.manifest.examples["legitimate"] | {"transaction_id": "t"})
    with pytest.raises(SettingsError, match="none for visit"):
        Gate(Scorer.load(other_kinds / "part"), ledger)


@pytest.mark.parametrize("text", ["411111111111111101", "0004111111111111111"])
def test_a_card_number_with_a_few_digits_joined_to_it_is_found(text):
    assert [found.digits for found in card_numbers.find(text)] == [CARDS[0]]


@pytest.mark.parametrize(("merchant", "is_refused"), [("Shop-A", True), ("7", False)])
def test_an_entity_that_was_for_a_while_a_category_has_all_its_history_or_is_refused(
    other_kinds, ledger, merchant, is_refused
):
    for kind in ("entity", "category"):
        gate = Gate(Scorer.load(other_kinds / kind, cold_start=True), ledger)
        example = gate.scorer.bundle.manifest.examples["legitimate"] | {"merchant": merchant}
        gate.score(example | {"transaction_id": kind})
    if is_refused:
        with pytest.raises(SettingsError, match="letter case"):
            Gate(Scorer.load(other_kinds / "entity"), ledger)
    else:
        Gate(Scorer.load(other_kinds / "entity"), ledger).score(example | {"transaction_id": "t"})
        assert ledger.lookup.decision("t").features["merchant_count_30d"] == 2


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.integers(2**53 - 2, 2**53 + 2) | st.floats() | st.text(max_size=2),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=3),
)


@given(st.lists(JSON, max_size=3))
def test_the_quick_way_to_a_digest_packs_the_bytes_of_the_slow_one(items):
    with suppress(msgspec.ValidationError):
        quick = msgspec.convert((items,), hashing._Canonical).items
        assert hashing._packed(quick) == hashing._packed(hashing._canonical(items))
