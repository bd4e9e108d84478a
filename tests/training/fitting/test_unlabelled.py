import time
from pathlib import Path

import polars as pl
import pytest
from typer.testing import CliRunner

from drifting import decide, payments, report
from fraudgate import Costs, Scorer
from fraudgate.bundles.bundle import Bundle
from fraudgate.bundles.store import Store
from fraudgate.cli import app
from fraudgate.decisions.loading import PolicyText
from fraudgate.errors import DataError
from fraudgate.inputs.schema import SchemaFile
from fraudgate.ledger import Ledger
from fraudgate.settings import Settings
from fraudgate_training.data import dataset, simulation
from fraudgate_training.data.proposal import propose
from fraudgate_training.detectors.xgboost import XGBoost
from fraudgate_training.fitting import unlabelled
from fraudgate_training.learning.learner import Learner

DATA = Path("payments.csv")
NUMBER = pl.int_range(pl.len())


@pytest.fixture
def frame(plain):
    return pl.read_csv(plain / DATA)


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame.drop("Class"),
        lambda frame: frame.with_columns(Class=None),
        lambda frame: frame.with_columns(Class=pl.when(NUMBER < 3).then(1)),
        lambda frame: frame.with_columns(Class=NUMBER < 3),
    ],
    ids=["no column", "empty", "three reports", "three frauds"],
)
def test_too_few_labels_lead_to_a_bundle_that_invents_no_probability(frame, change):
    change(frame).write_csv(DATA)
    with pytest.raises(DataError, match="--without-labels"):
        dataset.load(DATA)
    scorer = Scorer(unlabelled.train(dataset.load(DATA, needs_labels=False)).bundle, costs=Costs())
    usual = scorer.bundle.manifest.examples["legitimate"]
    requests = [usual, usual | {"a": 9}, usual | {"Amount": 1e6}]
    policy = PolicyText('[[rule]]\nname = "odd"\nwhen = "anomaly_score > 0.99"\nthen = "review"')
    results = scorer.under(policy).score_batch(requests)
    assert [each.decision for each in results] == ["approve", "review", "decline"]
    assert [each.fraud_probability for each in results] == [None] * 3


@pytest.mark.parametrize("needs_labels", [True, False])
def test_a_misspelt_label_never_gives_a_bundle(frame, needs_labels):
    frame.write_csv(DATA)
    with pytest.raises(DataError, match=r'mean Class|"Class" looks like a label') as refusal:
        dataset.load(DATA, label="Clas", needs_labels=needs_labels)
    assert "--without-labels" not in str(refusal.value)


@pytest.mark.parametrize("kept", [[], [pl.lit(None).alias("is_fraud")]])
def test_the_proposal_for_a_file_without_labels_leads_to_a_bundle_with_no_report(kept):
    made = simulation.simulate(days=10, cards=100).drop("is_fraud", "pattern", "abroad")
    made.with_columns(kept).write_csv(DATA)
    Path("schema.toml").write_text(propose(DATA))
    assert "--without-labels" in Path("schema.toml").read_text()
    with pytest.raises(DataError, match="--without-labels"):
        dataset.load(DATA, SchemaFile.read(Path("schema.toml")))
    done = CliRunner().invoke(app, f"train {DATA} --schema schema.toml --out first --without-labels")
    assert "or card_fraud_rate_30d > 0.5" in done.stdout
    assert Bundle.read(Path("first")).manifest.models["gaussian"].metrics == {}
    assert not list(Path("first").glob("report.*"))
    refused = CliRunner().invoke(app, f"evaluate {DATA} --model first --out report")
    assert "trained without labels" in f"{refused.exception} {refused.output}"


def test_learning_makes_the_first_model_and_promotion_tests_it(frame):
    frame.drop("Class").write_csv(DATA)
    first = unlabelled.train(dataset.load(DATA, needs_labels=False)).bundle
    models = Store.open(Path("models"), create=True)
    models.promote(first, over=None)
    with Ledger(Path("fraudgate.db")) as ledger:
        decide(ledger, first, payments(3000, 2, new_pattern=False)[0])  # Nobody reported frauds yet.
        transactions, frauds = payments(4000, 1, new_pattern=False)
        report(ledger, decide(ledger, first, transactions), frauds, frauds)
        trees, mature = XGBoost(parameters={"n_estimators": 20, "max_depth": 3}), time.time() + 32 * 86_400
        learner = Learner(store=models, ledger=ledger, settings=Settings(), models=["xgboost"], trees=trees)
        manifest = learner.learn(mature).challenger.manifest
        tested = learner.promote(mature)
    assert tested.passed
    assert manifest.gives_probabilities
    assert manifest.training.rows + tested.payments <= 4000
    assert tested.current_cost == pytest.approx(tested.frauds * Settings().costs.as_variables()["C_FN"])
