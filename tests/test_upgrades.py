"""What this release does with the bundles and ledgers of a later one, as it must during a rolling upgrade."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest

from fraudgate import Costs, Gate, Scorer
from fraudgate.bundles.bundle import Bundle
from fraudgate.bundles.store import Store
from fraudgate.errors import BundleError, DataError, LedgerError
from fraudgate.features.history import counting, table
from fraudgate.inputs.schema import SchemaFile
from fraudgate.ledger import Ledger, migrations
from fraudgate_training.data import dataset
from fraudgate_training.fitting import pipeline
from ledger_sql import sql


def with_unknown_keys(document):
    """In every object that stands for a model, and not for a map from names."""
    if isinstance(document, list):
        return list(map(with_unknown_keys, document))
    if not isinstance(document, dict):
        return document
    is_model = document.keys() & {"format", "label", "kind", "quantiles", "edges", "work", "rows", "false_negative"}
    return {name: with_unknown_keys(value) for name, value in document.items()} | ({"later": 1} if is_model else {})


def reopen(store):
    return Ledger(store["FRAUDGATE_LEDGER"], hash_key=store.get("FRAUDGATE_HASH_KEY"))


@pytest.fixture
def gate(simulated, ledger):
    return Gate(Scorer.load(simulated / "bundle", cold_start=True), ledger)


@pytest.fixture
def example(simulated):
    return Bundle.read(simulated / "bundle").manifest.examples["legitimate"] | {"transaction_id": "t"}


def test_a_bundle_with_unknown_keys_scores_the_same_and_a_store_keeps_them(simulated, example):
    shutil.copytree(simulated / "bundle", "later")
    manifest = Path("later/manifest.json")
    manifest.write_text(json.dumps(with_unknown_keys(json.loads(manifest.read_text()))))
    ours, later = (Scorer.load(path, cold_start=True) for path in (simulated / "bundle", "later"))
    assert later.score(example).fraud_probability == ours.score(example).fraud_probability

    store, log = Store(Path("store")), Path("store/log.jsonl")
    store.promote(later.bundle, over=None)
    log.write_text(json.dumps(json.loads(log.read_text()) | {"later": 1}) + "\n")
    store.promote(ours.bundle, over=store.current)
    store.rollback()
    assert Bundle.read(store.path).digest == later.bundle.digest != ours.bundle.digest
    assert json.loads(log.read_text().splitlines()[0])["later"] == 1


def test_a_ledgers_documents_may_have_unknown_keys(gate, ledger, store, example):
    gate.score(example)
    before = ledger.lookup.decision("t")
    ((document, reply),) = sql(ledger).execute("SELECT document, reply FROM policies, payments")
    sql(ledger).execute(
        "UPDATE policies SET document = ?", [json.dumps(with_unknown_keys(json.loads(document)) | {"later": 1})]
    )
    sql(ledger).execute("UPDATE payments SET reply = ?", [reply[:-1] + ',"later":1}'])
    with reopen(store) as other:
        assert other.lookup.decision("t") == before


def test_a_users_schema_file_still_may_not():
    Path("schema.toml").write_text('label = "y"\ncurrency = {column = "c", code = "EUR", cod = "x"}')
    with pytest.raises(DataError, match=r"currency\.cod"):
        SchemaFile.read(Path("schema.toml"))


def test_a_later_releases_history_cache_is_left_alone(gate, ledger, example):
    gate.score(example)
    document = json.dumps(json.loads(gate.scorer.recipe.model_dump_json()) | {"kernel": 99, "later": 1})
    sql(ledger).insert("recipes", [(b"theirs", document, 1, "unread")])
    gate.feedback("t", is_fraud=True)
    ledger.deletion.prune(before=0)
    assert sql(ledger).execute("SELECT epoch, checkpoints FROM recipes WHERE fingerprint = ?", [b"theirs"]) == [
        (1, "unread")
    ]
    with pytest.raises(LedgerError, match="later release"):
        ledger.deletion.erase("card", example["card"])


@pytest.mark.parametrize("breaking", [False, True])
def test_a_migration_leaves_older_replicas_serving_unless_it_says_that_it_cannot(
    gate, store, example, monkeypatch, breaking
):
    tables = ("meta", "policies", "payments", "labels", "recipes", "events", "shadow_scores")
    with monkeypatch.context() as later:
        steps = [f"ALTER TABLE {name} ADD COLUMN later TEXT" for name in tables]
        later.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, steps])
        later.setattr(
            migrations, "BREAKING", migrations.BREAKING | ({len(migrations.MIGRATIONS)} if breaking else set())
        )
        reopen(store).close()
    if breaking:
        for attempt in (lambda: gate.recorder.check(recovering=False), lambda: reopen(store)):
            with pytest.raises(LedgerError, match="Upgrade fraudgate"):
                attempt()
        return
    gate.recorder.check(recovering=True)
    first = gate.score(example)
    with reopen(store) as restarted:
        again = Gate(Scorer(gate.scorer.bundle, costs=Costs(false_negative=7)), restarted)
        assert again.score(example) == first
        again.feedback("t", is_fraud=True)
        assert sql(restarted).meta("format") == str(len(migrations.MIGRATIONS) + 1)


def test_a_bundle_takes_only_the_history_features_that_it_was_trained_on(simulated, ledger, monkeypatch):
    """It is trained as if the table had half of today's features, and in another order."""
    payments = pl.read_csv(simulated / "payments.csv", schema_overrides={"card": pl.String})
    with monkeypatch.context() as earlier:
        for group in ("ENTITY_FEATURES", "AMOUNT_FEATURES"):
            earlier.setattr(table, group, dict(list(getattr(table, group).items())[::-2]))
        earlier.setattr(counting, "_layout", counting._layout.__wrapped__)
        schema = SchemaFile.read(simulated / "payments.toml")
        schema = schema.model_copy(update={"outcome": None, "ignore": (*schema.ignore, "outcome"), "payers": ()})
        data = dataset.load(simulated / "payments.csv", schema)
        bundle = pipeline.train(data, pipeline.choose(["xgboost"])[0], seed=0).bundle
        scorer = Scorer(bundle, costs=Costs())
        expected = scorer.probabilities(data.payments, data.history)[:300].tolist()
    bundle.write(Path("earlier"))
    gate = Gate(Scorer.load("earlier", costs=Costs(false_negative=1000), cold_start=True), ledger)
    assert len(gate.scorer.bundle.manifest.features) < len(Bundle.read(simulated / "bundle").manifest.features) - 25
    results = gate.score_batch(payments.head(300).to_dicts())
    assert [result.fraud_probability for result in results] == expected
    assert any(reason.feature.startswith(("card_", "merchant_")) for each in results for reason in each.reason_codes)

    seqs, schema = range(1, 301), bundle.schema
    own = ledger.rebuilding.payments(seqs, schema, bundle.manifest.feature_names)
    assert gate.scorer.probabilities(own.payments, own.history).tolist() == expected
    assert not ledger.rebuilding.payments(seqs, schema).lacks_history.any()  # The ledger has them all even so.


def test_a_bundle_that_needs_a_later_feature_says_so(simulated):
    shutil.copytree(simulated / "bundle", "later")
    manifest = Path("later/manifest.json")
    manifest.write_text(manifest.read_text().replace('"card_count_6h"', '"card_count_5y"'))
    with pytest.raises(BundleError, match="card_count_5y, which this release lacks"):
        Bundle.read(Path("later"))
