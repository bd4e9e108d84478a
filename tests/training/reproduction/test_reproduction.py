"""`fraudgate reproduce` on made-up rows, against the papers' protocols written out with their own libraries."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from imblearn.under_sampling import RandomUnderSampler
from joblib import parallel_config
from scipy import stats
from sklearn import metrics as sk
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits
from typer.testing import CliRunner
from xgboost import XGBClassifier

from fraudgate.cli import app
from fraudgate.errors import FraudgateError
from fraudgate_training.detectors.base import Detector
from fraudgate_training.reproduction import anomaly, classical, comparison, protocol, running, variants
from fraudgate_training.reproduction.protocol import HoldOut, recipe
from fraudgate_training.reproduction.study import COLUMNS, Study


@pytest.fixture
def study(tmp_path):
    random = np.random.default_rng(0)
    labels = (random.random(4000) < 0.012).astype(float)
    numbers = random.normal(size=(4000, 30)).round(5)
    numbers[:, [4, 11, 12, 14, 17]] += labels[:, None] * random.uniform(0.5, 3.5, (4000, 1))
    numbers[:, 0], numbers[:, -1] = random.integers(0, 172_800, 4000), random.lognormal(3, 1, 4000).round(2)
    pl.DataFrame(numbers, list(COLUMNS)).with_columns(Class=labels.astype(int)).write_csv("ulb.csv")
    return Study(numbers, labels, tmp_path / "out")


@pytest.fixture
def small(monkeypatch):
    """The same recipes with fewer trees."""
    for name in protocol.TREES:
        monkeypatch.setitem(protocol._RECIPES[name]["parameters"], "n_estimators", 15)


@pytest.fixture(autouse=True)
def _one_thread():
    """On so few rows, threads only wait for each other."""
    with threadpool_limits(1), parallel_config("sequential"):
        yield


def reproduce(*options):
    arguments = ["reproduce", "ulb.csv", "--out", "out", *options]
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def rows_of(part, table=0):
    return json.loads(Path(f"out/{part}.json").read_text())["findings"][table]["rows"]


def test_the_tree_recipes_are_the_papers_protocol_to_the_last_digit(study):
    training, test = next(StratifiedShuffleSplit(1, test_size=0.2, random_state=42).split(study.numbers, study.labels))
    scaled = StandardScaler().fit(study.numbers[training]).transform(study.numbers)
    sampler = RandomUnderSampler(sampling_strategy=1 / 20, random_state=42)
    sample = sampler.fit_resample(scaled[training], study.labels[training])
    forest = {"criterion": "entropy", "max_depth": 20, "max_features": None, "min_samples_leaf": 3}
    boosting = {"colsample_bytree": 0.5, "learning_rate": 0.1, "max_depth": 6, "min_child_weight": 5}
    models = {
        "xgboost": XGBClassifier(n_estimators=100, reg_lambda=0.5, random_state=42, **boosting),
        "extra_trees": ExtraTreesClassifier(200, min_samples_split=10, random_state=42, **forest),
    }
    said = reproduce("--parts", "trees")
    for table, (name, model) in enumerate(models.items()):
        expected = model.fit(*sample).predict_proba(scaled[test])[:, 1]
        assert HoldOut.stratified(study).probabilities(recipe(name)) == pytest.approx(expected, abs=1e-6)
        _, fp, _, tp = sk.confusion_matrix(study.labels[test], expected > 0.5).ravel()
        assert [row["Ours"] for row in rows_of("trees", table)[:2]] == [tp, fp]
    assert "Table 4: extra_trees" in said and "cannot be compared" in said


@pytest.mark.parametrize("name", comparison.PUBLISHED)
def test_the_published_tables_were_copied_consistently(name):
    tp, fp = comparison.PUBLISHED_COUNTS[name]
    labels, flagged = np.repeat([[1, 0, 1, 0], [1, 1, 0, 0]], [tp, fp, 98 - tp, 56_864 - fp], axis=1)
    scorers = (sk.accuracy_score, sk.precision_score, sk.recall_score, sk.f1_score, sk.matthews_corrcoef)
    published = [estimate.value for estimate in comparison.PUBLISHED[name].values()]
    assert published == pytest.approx([score(labels, flagged) for score in scorers], abs=1e-6)


def test_parts_add_up_on_disk_and_no_model_is_fitted_twice(study, small, monkeypatch):
    first = reproduce("--parts", "trees,chronological")
    monkeypatch.setattr(Detector, "fit", lambda *_: pytest.fail("fitted again"))
    assert reproduce("--parts", "chronological").split("## ")[1] in first
    assert Path("out/results.md").read_text().count("## ") == 4


def test_results_for_other_data_are_not_reused(study, small):
    reproduce("--parts", "trees,chronological")
    before = rows_of("chronological")
    pl.read_csv("ulb.csv").with_columns(V14=0.0, V17=0.0, V4=0.0).write_csv("ulb.csv")
    reproduce("--parts", "chronological")
    assert rows_of("chronological") != before and "Table 3" not in Path("out/results.md").read_text()


def test_the_chronological_split_tests_on_the_last_fifth(study):
    hold_out, times = HoldOut.chronological(study), study.numbers[:, 0]
    assert len(hold_out.test_rows) == 800 and times[hold_out.training_rows].max() <= times[hold_out.test_rows].min()


def test_calibration_takes_the_undersampling_out_of_the_scores(study, small):
    (finding,) = comparison.costs(study)
    expected = {row["Scores"]: row["Frauds expected"] for row in finding.rows if row["Model"] == "extra_trees"}
    frauds = study.labels.sum() / 5
    assert expected["raw"] > 1.5 * frauds
    assert [expected["odds corrected"], expected["calibrated"]] == pytest.approx([frauds, frauds], rel=0.4)
    for row in finding.rows:
        tp, fp = map(int, row["TP, FP at C_FN=100"].split(", "))
        assert row["Cost at C_FN=100"] == fp + 100 * (round(frauds) - tp)


def test_the_side_experiments_change_what_they_say_they_change(study, small, monkeypatch):
    monkeypatch.setattr(variants, "RATIOS", (1, 50))
    balanced, sparse = variants.ratios(study)[0].rows[-2:]
    assert balanced["FP"] > sparse["FP"]
    untouched, tomek, enn = (row["Rows fitted"] for row in variants.cleaning(study)[0].rows[:3])
    assert untouched == 21 * HoldOut.stratified(study).training[1].sum() >= tomek >= enn != untouched
    hold_out, weighted = HoldOut.stratified(study), variants.weights(study)[0].rows[0]
    model = XGBClassifier(random_state=42, scale_pos_weight=10, **recipe("xgboost").parameters).fit(*hold_out.training)
    _, fp, fn, tp = sk.confusion_matrix(hold_out.test_labels, model.predict(hold_out.test_matrix)).ravel()
    assert (weighted["TP, FP"], weighted["Cost"]) == (f"{tp}, {fp}", fp + 10 * fn)


def test_each_other_model_is_tuned_and_beats_chance(study, monkeypatch):
    for name, smaller in (
        ("random forest", {"n_estimators": [10]}),
        ("MLP", {"max_iter": [20], "learning_rate_init": [0.01]}),
    ):
        monkeypatch.setitem(classical.MODELS, name, (classical.MODELS[name][0], smaller))
    (finding,) = classical.others(study)
    assert len(finding.rows) == 7 and "appendices" in finding.note
    assert all(row["Chosen"] and row["Average precision"] > 10 * study.labels.mean() for row in finding.rows)


@pytest.mark.parametrize("covariance", ["independent", "full"])
def test_the_gaussian_agrees_with_scipys_density_and_the_papers_threshold(study, monkeypatch, covariance):
    monkeypatch.setattr(anomaly, "SPLITS", 1)
    numbers, labels = study.numbers[:, [4, 11, 12, 14, 16, 17, 18, 19, 0]], study.labels
    random = np.random.default_rng(0)
    good, frauds = (random.permutation(np.flatnonzero(labels == label)) for label in (0, 1))
    fitting, rest = good[: len(good) * 4 // 5], good[len(good) * 4 // 5 :]
    validation, test = (np.r_[np.array_split(rest, 2)[half], np.array_split(frauds, 2)[half]] for half in (0, 1))
    spread = np.cov(numbers[fitting].T, ddof=0) * (1 if covariance == "full" else np.eye(9))
    root = stats.Covariance.from_cholesky(np.linalg.cholesky(spread))
    density = stats.multivariate_normal(numbers[fitting].mean(axis=0), root).pdf(numbers)

    def f2(rows, alpha):
        return sk.fbeta_score(labels[rows], density[rows] < alpha**9, beta=2)

    alpha = max(np.arange(1, 51) / 1000, key=lambda alpha: f2(validation, alpha))
    row = next(row for row in anomaly.gaussian(study)[0].rows if row["Covariance"] == covariance)
    assert (row["Alpha"], row["F2"]) == pytest.approx((alpha, f2(test, alpha)))
    weights = np.where(labels[test] == 1, len(frauds) / labels[test].sum(), len(good) / (1 - labels[test]).sum())
    real = sk.precision_score(labels[test], density[test] < alpha**9, sample_weight=weights)
    assert row["Real-rate precision"] == pytest.approx(real, abs=0.02)


def test_the_cnn_is_set_beside_its_table_and_both_published_tests(study, small, monkeypatch):
    monkeypatch.setitem(protocol._RECIPES["cnn"], "most_epochs", 1)
    table, tests, costs = comparison.cnn(study)
    raw = HoldOut.stratified(study).scores(recipe("cnn"))
    assert table.rows[0]["Ours"] + table.rows[1]["Ours"] == np.sum(raw > 0)
    published = [row["p"] for row in tests.rows if row["Source"] == "published"]
    assert published == pytest.approx([0.0226, 0.054], abs=1e-4)
    assert costs.rows[0]["Frauds expected"] > costs.rows[1]["Frauds expected"]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda rows: rows, ("--parts", "forest"), 'no part "forest"'),
        (lambda rows: rows, ("--balanced-data", "absent.csv"), "absent.csv is not a file"),
        (lambda rows: rows, ("--balanced-data", "ulb.csv"), "ulb.csv needs 1,000 frauds"),
        (lambda rows: rows.drop("V7"), (), 'no column "V7"'),
        (lambda rows: rows.with_columns(pl.col("V3").shift()), (), "V3.* is empty"),
        (lambda rows: rows.filter(Class=0), (), "marks 0 frauds"),
    ],
)
def test_a_mistake_is_named_before_any_work(study, change, options, message):
    change(pl.read_csv("ulb.csv")).write_csv("ulb.csv")
    with pytest.raises(FraudgateError, match=message):
        reproduce(*options)
    assert not Path("out").exists()


def test_without_tensorflow_the_other_parts_still_run(study, monkeypatch):
    monkeypatch.setattr("fraudgate_training.detectors.find_spec", lambda name: None)
    assert set(running.PARTS) - set(running.choose([], study.folder, None)) == {"cnn", "dqn"}
    with pytest.raises(FraudgateError, match=r"\[cnn\] extra"):
        reproduce("--parts", "cnn")


def test_the_balanced_sample_comes_from_the_file_given(study, monkeypatch):
    from fraudgate_training.reproduction import dqn

    monkeypatch.setattr(dqn, "run", partial(dqn.run, seeds=1, episodes=0))
    # Unlike the study's frauds, these can all be told apart, and by another column.
    labels = np.arange(2400) % 2
    rows = pl.DataFrame(np.random.default_rng(0).normal(size=(2400, 29)), list(COLUMNS[1:]))
    rows.with_columns(pl.col("V1") + 30 * labels, Class=labels).with_row_index("id").write_csv("2023.csv")
    assert "1,000 legitimate payments and 1,000 frauds" in reproduce("--parts", "dqn", "--balanced-data", "2023.csv")
    assert next(row for row in rows_of("dqn", 1) if row["Model"] == "Logistic regression")["Accuracy"] == 1


def test_the_help_names_every_part():
    assert all(name in reproduce("--help") for name in running.PARTS)
