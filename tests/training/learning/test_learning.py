import subprocess
import time
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy import stats

from drifting import decide, flagged, payments, report
from fraudgate import Costs, Scorer
from fraudgate.bundles.bundle import Bundle
from fraudgate.bundles.store import Store, StoreError
from fraudgate.errors import SettingsError
from fraudgate.inputs.schema import SchemaFile
from fraudgate.jobs import window
from fraudgate.jobs.backfill import backfill
from fraudgate.jobs.promotion import PairedTest, promote_if_better
from fraudgate.ledger import Ledger
from fraudgate.settings import Settings
from fraudgate_training.data import dataset
from fraudgate_training.detectors.xgboost import XGBoost
from fraudgate_training.learning.bookmark import read_knowledge
from fraudgate_training.learning.learner import Learner
from harness import FRAUDGATE, environment, eventually, run

QUICK_TREES = XGBoost(parameters={"n_estimators": 40, "max_depth": 3, "learning_rate": 0.2})
MATURE = time.time() + 32 * 86_400
"""By then, the unreported approvals of these tests count as legitimate."""


def learner_on(ledger, plain, tmp_path):
    models = Store.open(tmp_path / "models", create=True)
    models.promote(Bundle.read(plain / "bundle"), over=None)
    return Learner(store=models, ledger=ledger, settings=Settings(), models=["xgboost"], trees=QUICK_TREES)


@pytest.fixture
def learner(plain, tmp_path):
    with Ledger(tmp_path / "fraudgate.db") as ledger:
        yield learner_on(ledger, plain, tmp_path)


def live(learner, rows, seed, *, new_pattern=True, told="all"):
    transactions, frauds = payments(rows, seed, new_pattern=new_pattern)
    results = decide(learner.ledger, Bundle.read(learner.store.path), transactions)
    report(learner.ledger, results, frauds, {"all": None, "chargebacks": frauds & ~flagged(results)}[told])
    return results, frauds


def caught(bundle, *, new_pattern):
    transactions, frauds = payments(4000, 99, new_pattern=new_pattern)
    return flagged(Scorer(bundle, costs=Costs()).score_batch(transactions))[frauds].mean()


def test_a_new_pattern_is_learnt_from_chargebacks_and_promoted(ledger, plain, tmp_path):
    learner = learner_on(ledger, plain, tmp_path)
    live(learner, 4000, 1, told="chargebacks")
    assert caught(Bundle.read(learner.store.path), new_pattern=True) < 0.5
    challenger = learner.learn(MATURE).challenger
    trial = learner.promote(MATURE)
    assert trial.passed
    assert trial.payments + challenger.manifest.training.rows == 4000
    assert Bundle.read(learner.store.path).digest == challenger.digest
    assert caught(challenger, new_pattern=True) > 0.9
    assert learner.store.moves()[-1].evidence["challenger_cost"] == trial.challenger_cost

    learner.store.rollback()
    assert learner.promote(MATURE) is None
    assert learner.store.current.name != challenger.version


def test_nothing_is_learnt_from_a_stretch_whose_approvals_await_their_labels(learner):
    live(learner, 2000, 1, told="chargebacks")
    found = learner.learn(time.time())
    assert found.challenger is None
    assert "settles after 30 days" in found.account
    assert learner.store.challenger is None


def test_old_frauds_are_still_caught_after_five_promotions_without_a_label_for_any_decline(learner):
    before = caught(Bundle.read(learner.store.path), new_pattern=False)
    for seed in range(5):
        started = time.time()
        live(learner, 3000, seed, new_pattern=False, told="chargebacks")
        # Each challenger sees only what its predecessor decided.
        forgetful = replace(learner, window_seconds=time.time() - started, test_seconds=1e-6, seed=seed)
        learner.store.promote(forgetful.learn(MATURE).challenger, over=learner.store.current)
    assert caught(Bundle.read(learner.store.path), new_pattern=False) > before - 0.1 > 0.7


def test_a_challenger_from_flipped_labels_is_not_promoted(learner):
    results, frauds = live(learner, 4000, 1, new_pattern=False)
    report(learner.ledger, results, ~frauds, (np.arange(4000) % 5 == 0) & (np.arange(4000) < 2800))
    before = learner.store.current
    learner.learn(MATURE)
    trial = learner.promote(MATURE)
    assert trial.is_enough
    assert trial.challenger_cost > trial.current_cost
    assert learner.store.current == before


def test_approving_an_unlabelled_decline_is_charged_at_its_recorded_probability(learner, plain):
    results, frauds = live(learner, 3000, 1, new_pattern=False, told="chargebacks")
    declined, chances = flagged(results), np.array([result.fraud_probability for result in results])
    current = Bundle.read(learner.store.path)
    weaker = Bundle.of(current.manifest.model_copy(update={"default_model": "gaussian"}), current.files)
    weaker = replace(weaker, origin=str(plain / "bundle"))
    would_decline = flagged(Scorer(weaker, costs=Costs()).score_batch(payments(3000, 1)[0]))
    assert (declined & ~would_decline).sum() > 10
    labels = np.where(declined, chances, frauds)

    trial = promote_if_better(learner.store, weaker, learner.ledger, Settings(), now=MATURE)
    assert trial.challenger_cost == pytest.approx(10 * labels[~would_decline].sum() + (1 - labels[would_decline]).sum())
    assert not trial.passed


def test_the_interval_is_a_paired_t_test_on_stretches_of_time():
    current, challenger = np.random.default_rng(0).exponential(size=(2, 600))
    trial = PairedTest.of(current, challenger, np.ones(600))
    test = stats.ttest_rel(current.reshape(30, -1).sum(axis=1), challenger.reshape(30, -1).sum(axis=1))
    assert [trial.least_saving, trial.most_saving] == pytest.approx(30 * np.array(test.confidence_interval()), abs=0.02)


def test_one_lucky_burst_promotes_nothing():
    frauds = (np.arange(3000) < 50).astype(float)
    trial = PairedTest.of(10 * frauds, np.zeros(3000), frauds)
    assert trial.is_enough
    assert not trial.passed


def test_each_label_is_new_once_whatever_a_crash_or_a_late_report_does(learner, monkeypatch):
    results, frauds = live(learner, 2000, 1)
    first = learner.learn(MATURE)
    assert first.new_labels == first.challenger.manifest.training.rows
    assert learner.learn(MATURE).challenger is None

    live(learner, 1000, 2)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Store, "_point", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        learner.learn(MATURE)
    second = learner.learn(MATURE)
    assert first.new_labels + second.new_labels == second.challenger.manifest.training.rows

    def correct_a_label_during_the_read(rows):
        report(learner.ledger, results, ~frauds, np.arange(2000) == 7)

    report(learner.ledger, results, ~frauds, np.arange(2000) < 3)
    assert replace(learner, advance=correct_a_label_during_the_read).learn(MATURE).new_labels == 3
    assert learner.learn(MATURE).new_labels == 1


def test_the_dqn_goes_on_from_its_last_weights(learner):
    learner = replace(learner, models=["dqn"])
    weights = []
    for seed in (1, 2):
        live(learner, 2000, seed)
        # Another seed would start a new network from unrelated weights.
        challenger = replace(learner, seed=seed).learn(MATURE).challenger
        weights.append(read_knowledge(learner.store.challenger).weights[0].ravel())
    assert 0.7 < np.corrcoef(weights)[0, 1] < 1
    assert challenger.manifest.default_model == "dqn"
    assert caught(challenger, new_pattern=True) > 0.85

    (learner.store.challenger / "dqn.npz").write_bytes(b"PK\x03\x04")
    live(learner, 600, 3)
    with pytest.raises(StoreError, match="--afresh"):
        learner.learn(MATURE)


def test_a_window_gives_a_history_bundle_the_features_that_it_decided_on(simulated, ledger):
    bundle = Bundle.read(simulated / "bundle")
    sent = pl.read_csv(simulated / "payments.csv", schema_overrides={"card": pl.String}).head(3000)
    results = decide(ledger, bundle, sent.to_dicts())
    days = sent["time"].str.to_datetime(time_zone="UTC").dt.epoch("s").to_numpy() / 86_400
    now = days[-1] + 2  # Approvals settle after three days, so the last day's are pending.
    chosen = window.settled(ledger, through=ledger.payments.newest(), now=now * 86_400, span=2 * 86_400)
    found = window.read_window(ledger, bundle.schema, chosen)
    rows = np.flatnonzero(days < now - 3)
    rows = rows[days[rows] > days[rows[-1]] - 2]
    assert found.seqs.tolist() == (rows + 1).tolist()
    scorer = Scorer(bundle, costs=Costs())
    again = scorer.model.probabilities(scorer.encoder.matrix(found.payments, found.history))
    assert again == pytest.approx([results[row].fraud_probability for row in rows])


def test_backfilled_payments_get_the_history_that_training_gave_them(simulated, learner):
    bundle, source = Bundle.read(simulated / "bundle"), simulated / "payments.csv"
    backfill(learner.ledger, bundle, source)
    chosen = window.settled(learner.ledger, through=learner.ledger.payments.newest(), now=MATURE, span=10 * 86_400)
    found = window.read_window(learner.ledger, bundle.schema, chosen)
    trained_on = dataset.load(source, SchemaFile.read(simulated / "payments.toml")).take(found.seqs - 1)
    assert found.labels.sum() == trained_on.labels.sum() > 0
    np.testing.assert_array_equal(found.history, trained_on.history)


def test_a_huge_window_is_thinned_without_regard_to_labels(learner, monkeypatch):
    _, frauds = live(learner, 4000, 1)
    monkeypatch.setattr(window, "MOST_PAYMENTS", 2000)
    monkeypatch.setattr(window, "ROWS_PER_READ", 700)
    chosen = window.settled(learner.ledger, through=4000, now=MATURE)
    assert chosen.height == pytest.approx(2000, abs=20)
    assert chosen["label"].mean() == pytest.approx(frauds.mean(), abs=0.015)


def test_learn_runs_on_beside_the_ledger_and_promotes_only_when_asked(learner, tmp_path):
    models, before = learner.store, learner.store.current
    assert "no challenger" in run("promote", "--model", "models", cwd=tmp_path, fails=True)
    command = [*FRAUDGATE, "learn", "--model", "models", "--models", "xgboost", "--every", "1s"]
    live(learner, 4000, 1)
    with subprocess.Popen(command, cwd=tmp_path, env=environment(), stdout=subprocess.DEVNULL) as learning:
        try:
            first = eventually(lambda: models.challenger, 180)
            live(learner, 1000, 2)
            eventually(lambda: models.challenger != first, 180)
        finally:
            learning.kill()
    assert models.current == before
    assert "all above zero" in run("promote", "--model", "models", cwd=tmp_path)
    assert models.current == models.challenger

    models.rollback()
    live(learner, 500, 3)
    assert "Promoted." in run("learn", "--model", "models", "--models", "xgboost", "--promote", cwd=tmp_path)
    assert models.current == models.challenger != before


def test_a_misspelt_model_is_refused_before_there_are_labels(learner):
    with pytest.raises(SettingsError, match='no model "xgbost"'):
        replace(learner, models=["xgbost"])


def test_a_malformed_span_is_named(tmp_path):
    assert "--window must be a number and a unit" in run("learn", "--window", "soon", cwd=tmp_path, fails=True)
