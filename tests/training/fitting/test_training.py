import hashlib
import http.server
import json
import shutil
import threading
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from conftest import plain_payments
from fraudgate import Scorer
from fraudgate.bundles.bundle import Bundle
from fraudgate.errors import BundleError, DataError
from fraudgate.inputs.schema import SchemaFile
from fraudgate_training.data import dataset, simulation, ulb
from fraudgate_training.data.proposal import propose
from fraudgate_training.fitting import pipeline
from fraudgate_training.fitting.splits import split
from harness import run


def load(frame, schema="", **options):
    frame.write_csv("data.csv")
    Path("schema.toml").write_text(schema)
    return dataset.load(Path("data.csv"), SchemaFile.read(Path("schema.toml")) if schema else None, **options)


def bundle_of(frame, schema="", models=("xgboost",), seed=0):
    return pipeline.train(load(frame, schema), pipeline.choose(models)[0], seed=seed).bundle


def test_one_seed_gives_one_bundle():
    versions = [
        bundle_of(plain_payments(1500), models=["xgboost", "extra_trees"], seed=seed).digest for seed in (1, 1, 2)
    ]
    assert versions[0] == versions[1] != versions[2]


@pytest.mark.parametrize("model", ["xgboost", "extra_trees", "gaussian", "ensemble"])
def test_probabilities_add_up_to_the_frauds_in_new_data(plain, model):
    fresh = plain_payments(20_000, seed=9)
    results = Scorer.load(plain / "bundle", model=model).score_batch(fresh.drop("Class").to_dicts())
    assert sum(result.fraud_probability for result in results) == pytest.approx(fresh["Class"].sum(), rel=0.15)


def test_pure_noise_gives_the_base_rate_and_no_declines():
    random = np.random.default_rng(0)
    noise = pl.DataFrame(random.normal(size=(12_000, 4)), schema=list("abcd"))
    bundle = bundle_of(
        noise[:10_000].with_columns(Class=pl.Series(random.random(10_000) < 0.01)), models=["xgboost", "extra_trees"]
    )
    bundle.write(Path("noise"))
    for model in bundle.manifest.models:
        results = Scorer.load("noise", model=model).score_batch(noise[10_000:].to_dicts())
        assert {result.decision for result in results} == {"approve"}
        assert np.mean([result.fraud_probability for result in results]) == pytest.approx(0.01, abs=0.004)


def test_duplicates_never_straddle_a_split():
    once = plain_payments(1000)
    rows = load(pl.concat([once, once, once]))
    folds = split(rows, 0).folds
    assert sorted(np.concatenate([fold.held_out for fold in folds])) == list(range(3000))
    for fold in folds:
        assert not set(fold.fitting % 1000) & set(fold.held_out % 1000)


def test_timed_payments_are_validated_on_later_blocks_after_the_label_delay(simulated):
    rows = dataset.load(simulated / "payments.csv", SchemaFile.read(simulated / "payments.toml"))
    times = rows.payments.times
    for fold in split(rows, 0).folds:
        assert times[fold.held_out].min() - times[fold.fitting].max() >= 3 * 86_400


def test_rows_before_since_feed_history_and_are_not_fitted_on(simulated):
    schema = SchemaFile.read(simulated / "payments.toml")
    whole, late = (dataset.load(simulated / "payments.csv", schema, since=since) for since in (None, "2025-01-20"))
    assert len(late) == pl.read_csv(simulated / "payments.csv").filter(pl.col("time") >= "2025-01-20").height
    np.testing.assert_array_equal(late.history, whole.history[-len(late) :])


fraud, row = pl.col("Class"), pl.int_range(pl.len())


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (fraud * (1 + row % 3), "gives the label away"),
        (pl.when(fraud == 1, row % 10 < 7).then(pl.col("Amount")), "gives the label away"),
        (fraud * 10 + pl.col("noise") / 10, "gives the label away"),
        (row, "identifies the row"),
        (row.shuffle(1) + 5000, "identifies the row"),
        (row.shuffle(1) // 3 * 60 + 1_700_000_000, "epoch seconds"),
        (row % 50 + 4_000_000_000_000_000, "look like card numbers"),
        (pl.format("name {}", row % 50), "used only when named"),
        (pl.format("0{}", row % 50 + 1000), "used only when named"),
    ],
)
def test_a_column_that_should_not_be_an_input_is_refused_until_ignored(column, message):
    frame = plain_payments(2000).with_columns(extra=column)
    with pytest.raises(DataError, match=f"{message}.*`ignore`") as refusal:
        load(frame)
    assert '"extra"' in str(refusal.value)
    assert "extra" not in load(frame, 'label = "Class"\nignore = ["extra"]').schema.numeric


@pytest.mark.parametrize("frauds", [0, 5])
def test_too_few_frauds_are_refused(frauds):
    with pytest.raises(DataError, match=f"marks {frauds} frauds"):
        load(plain_payments(500).with_columns(Class=row < frauds))


def test_ulb_time_is_no_input_with_or_without_a_schema():
    frame = plain_payments(1000).rename({"a": "V1", "b": "V28"}).with_columns(Time=row)
    assert "Time" not in load(frame).schema.numeric + load(frame, 'label = "Class"').schema.numeric


def test_categories_booleans_and_gaps_work_for_every_model():
    random = np.random.default_rng(0)
    shop, risky = random.integers(900, size=9000), random.random(9000) < 0.3
    frame = pl.DataFrame(
        {
            "shop": [f"Shop {each}" for each in shop],
            "kind": np.where(risky, "Gift", random.choice(["Food", "Fuel", ""], 9000)),
            "abroad": random.choice(["yes", "no"], 9000),
            "x": random.normal(size=9000),
            "fraud": random.random(9000) < np.where(risky, 0.2, 0.01),
        }
    )
    bundle = bundle_of(
        frame, 'label = "fraud"\ncategorical = ["shop", "kind"]\noptional = ["x"]', ["xgboost", "extra_trees"]
    )
    assert [field.name for field in bundle.schema.fields if field.required] == ["shop", "abroad"]
    bundle.write(Path("b"))
    for model in ("xgboost", "extra_trees"):
        scorer = Scorer.load("b", model=model)
        gift, food = (
            scorer.score_batch(
                {"shop": "never seen", "kind": kind, "abroad": True, "x": x} for x in [None, *frame["x"][:200]]
            )
            for kind in ("GIFT", "food")
        )
        assert np.mean([result.fraud_probability for result in gift]) == pytest.approx(0.2, abs=0.06)
        assert max(food[0].fraud_probability, np.mean([result.fraud_probability for result in food])) < 0.03
        reason = max(gift, key=lambda result: result.fraud_probability).reason_codes[0]
        assert (reason.code, reason.value) == ("KIND_VALUE", "gift")


def test_a_category_of_pure_noise_does_not_learn_its_own_labels():
    random = np.random.default_rng(0)
    frame = pl.DataFrame(
        {"shop": [f"s{each}" for each in random.integers(800, size=8000)], "Class": random.random(8000) < 0.03}
    )
    metrics = bundle_of(frame, 'label = "Class"\ncategorical = ["shop"]').manifest.models["xgboost"].metrics
    assert metrics["roc_auc"] == pytest.approx(0.5, abs=0.07)


def test_no_card_number_is_in_the_bundle(simulated):
    cards = pl.read_csv(simulated / "payments.csv", infer_schema=False)["card"].unique()
    content = b"".join(path.read_bytes() for path in (simulated / "bundle").iterdir())
    assert not [card for card in cards if card.encode() in content]


def test_train_never_replaces_a_folder_that_is_not_a_bundle(plain, tmp_path):
    Path("mine").mkdir()
    Path("mine/notes.txt").write_text("keep")
    assert "notes.txt" in run("train", plain / "payments.csv", "--out", "mine", cwd=tmp_path, fails=True)
    assert Path("mine/notes.txt").read_text() == "keep"


def test_a_failed_training_leaves_the_old_bundle_whole(plain, tmp_path):
    shutil.copytree(plain / "bundle", "old", ignore=shutil.ignore_patterns("done"))
    plain_payments(300).with_columns(Class=0).write_csv("bad.csv")
    assert "0 frauds" in run("train", "bad.csv", "--out", "old", "--models", "xgboost", cwd=tmp_path, fails=True)
    assert Bundle.read(Path("old")).digest == Bundle.read(plain / "bundle").digest
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bad.csv", "old"]


def edit_manifest(change):
    manifest = json.loads(Path("b/manifest.json").read_text())
    change(manifest)
    Path("b/manifest.json").write_text(json.dumps(manifest))


def shift_a_known_answer(manifest):
    manifest["models"][manifest["default_model"]]["known_log_odds"][3] += 0.05


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda: Path("b/xgboost.onnx").write_bytes(b"0123456789"), "xgboost.onnx does not match its checksum"),
        (lambda: Path("b/gaussian.onnx").unlink(), "gaussian.onnx is missing"),
        (lambda: Path("b/manifest.json").unlink(), "manifest.json cannot be read"),
        (lambda: Path("b/manifest.json").write_text("{"), "not valid JSON"),
        (lambda: edit_manifest(lambda manifest: manifest.update(format=3)), "bundle format 3"),
        (lambda: edit_manifest(shift_a_known_answer), "known answers"),
    ],
)
def test_a_damaged_bundle_is_refused_by_name(plain, damage, message):
    shutil.copytree(plain / "bundle", "b")
    damage()
    with pytest.raises(BundleError, match=message):
        Scorer.load("b")


def test_the_proposed_schema_finds_the_roles_and_leaves_out_personal_columns(simulated):
    frame = pl.read_csv(simulated / "payments.csv", infer_schema=False)
    frame.with_columns(last_name=pl.format("N{}", row % 7), zip=pl.format("0{}", row % 9 + 1000)).write_csv("data.csv")
    Path("schema.toml").write_text(propose(Path("data.csv")))
    schema = SchemaFile.read(Path("schema.toml"))
    assert (schema.label, schema.id, schema.time, schema.amount) == ("is_fraud", "transaction_id", ("time",), "amount")
    assert schema.entities == {"card": ("card",), "merchant": ("merchant",)}
    assert set(schema.ignore) == {"last_name", "zip", "pattern"}
    assert len(dataset.load(Path("data.csv"), schema)) == frame.height


def test_no_schema_is_proposed_for_a_file_that_reads_as_one_column():
    Path("data.csv").write_text("Class\n0\n1\n")
    with pytest.raises(DataError, match="a single column"):
        propose(Path("data.csv"))


def test_card_numbers_with_thousands_marks_never_become_an_input():
    cards = pl.format("4,000,000,000,000,{}", row % 50 + 100)
    with pytest.raises(DataError, match='card numbers or other long ids: "pan"'):
        load(plain_payments(1500).with_columns(pan=cards))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('categorical = ["Card"]\ntime = "t"\nentities = {card = "card"}', "two roles"),
        ('amount = "amt"\nignore = ["AMT"]', "two roles"),
        ('time = ["a", "b", "c", "d", "e", "f", "g", "h"]', "up to 7"),
    ],
)
def test_a_schema_that_does_not_hang_together_is_refused(keys, message):
    Path("schema.toml").write_text(f'label = "Class"\n{keys}')
    with pytest.raises(DataError, match=message):
        SchemaFile.read(Path("schema.toml"))


def test_a_column_is_optional_in_whatever_case_the_schema_spells_it():
    schema = load(plain_payments(1500), 'label = "Class"\namount = "Amount"\noptional = ["AMOUNT"]').schema
    required = {field.name: field.required for field in schema.fields}
    assert (required["a"], required["Amount"]) == (True, False)


def test_a_misspelt_name_under_ignore_is_pointed_out():
    (note,) = load(plain_payments(1500), 'label = "Class"\nignore = ["nosie", "B"]').notes
    assert note.startswith("nosie: ")


def test_the_simulation_is_seeded_and_its_new_pattern_starts_on_the_day():
    first, again = (simulation.simulate(days=20, cards=300, new_pattern_day=10, seed=3) for _ in range(2))
    assert first.equals(again)
    assert not first.equals(simulation.simulate(days=20, cards=300, new_pattern_day=10, seed=4))
    assert "2025-01-11" <= first.filter(pattern="new_pattern")["time"].min() < "2025-01-14"


def test_fetch_keeps_a_download_only_if_its_checksum_is_right(tmp_path, monkeypatch):
    Path("served.csv").write_bytes(content := b"Time,Class\n0,0\n")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/served.csv"
        assert "SHA-256" in run("fetch", "ulb", "--url", url, "--out", "got.csv", cwd=tmp_path, fails=True)
        assert "404" in run("fetch", "ulb", "--url", url + "x", "--out", "got.csv", cwd=tmp_path, fails=True)
        assert [path.name for path in tmp_path.iterdir()] == ["served.csv"]
        monkeypatch.setattr(ulb, "SHA256", hashlib.sha256(content).hexdigest())
        ulb.fetch(Path("got.csv"), url)
        server.shutdown()
    assert Path("got.csv").read_bytes() == content
