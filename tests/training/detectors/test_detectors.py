"""The contract that every model keeps, and the export faults that comparable systems have shipped."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import shap
from imblearn.under_sampling import RandomUnderSampler
from scipy.stats import multivariate_normal
from sklearn.metrics import roc_auc_score

from fraudgate.bundles.runtime import Graph
from fraudgate.errors import ModelError
from fraudgate_training import detectors
from fraudgate_training.detectors.extra_trees import ExtraTrees
from fraudgate_training.detectors.gaussian import Gaussian
from fraudgate_training.detectors.xgboost import XGBoost
from fraudgate_training.export.calibration import Calibration
from fraudgate_training.export.convert import export, export_reasons, exported_scores

QUICK = {"cnn": {"most_epochs": 7, "legitimate_per_fraud": 2, "learning_rate": 5e-4}}


def rows_and_labels(seed, size=3000, width=6):
    random = np.random.default_rng(seed)
    labels = (random.random(size) < 0.05).astype(float)
    rows = random.normal(size=(size, width)) + np.outer(labels, np.r_[2.5, -2, 1.5, np.zeros(width - 3)])
    rows[random.random(size) < 0.1, 3] = np.nan
    rows[:, -1] = 7.0
    return rows.astype(np.float32), labels


ROWS, LABELS = rows_and_labels(0)
HELD_OUT, HELD_OUT_LABELS = rows_and_labels(1, size=600)
TYPICAL = np.array([[0, 0, 0, 0, 0, 7]], np.float32)


@pytest.mark.parametrize("name", [name for name in detectors.NAMES if name != detectors.ENSEMBLE])
def test_every_model_keeps_the_contract(name):
    detector = replace(detectors.create(name), **QUICK.get(name, {}))
    fitted = detector.fit(ROWS, LABELS, 0)
    scores = fitted.scores(HELD_OUT)
    assert roc_auc_score(HELD_OUT_LABELS, scores) > 0.9, "it ranks frauds higher"
    assert fitted.work() > 0

    calibration = Calibration.fit(scores, HELD_OUT_LABELS, detector.link)
    content = export(name, fitted, calibration, HELD_OUT)
    graph = Graph(content)
    probabilities = graph.run("probability", HELD_OUT)
    np.testing.assert_allclose(probabilities, calibration.probabilities(scores), rtol=3e-3)
    np.testing.assert_allclose(graph.run("probability", HELD_OUT[5:6]), probabilities[5:6], rtol=1e-4)

    extremes = np.array([[np.nan] * 6, [3e38] * 6, [-3e38] * 6, [0] * 6], np.float32)
    answers = graph.run("probability", extremes)
    assert ((answers > 0) & (answers < 1)).all(), "gaps and absurd values still give a probability"
    assert export(name, detector.fit(ROWS, LABELS, 0), calibration, HELD_OUT) == content, "one seed, one graph"

    explained = fitted.in_int8() or fitted
    reasons = Graph(export_reasons(name, explained, HELD_OUT, TYPICAL).graph)
    parts = reasons.run("contributions", HELD_OUT[HELD_OUT_LABELS == 1]).mean(axis=0)
    assert set(np.argsort(parts)[-3:]) == {0, 1, 2}, "its reasons name the inputs in which frauds differ"
    assert np.isfinite(reasons.run("contributions", extremes)).all()


def test_tensorflow_loads_in_silence():
    command = [sys.executable, "-c", "import fraudgate_training.detectors.networks, os; os.write(2, b'ours')"]
    assert subprocess.run(command, capture_output=True, check=True).stderr == b"ours"


def test_undersampling_picks_the_rows_that_imbalanced_learn_does():
    theirs = RandomUnderSampler(sampling_strategy=1 / 5, random_state=3).fit_resample(ROWS[:, :3], LABELS)
    np.testing.assert_array_equal(Gaussian(legitimate_per_fraud=5).undersampled(ROWS[:, :3], LABELS, 3)[0], theirs[0])


@pytest.mark.parametrize("labels", [[1, 1, 1, 1, 0, 0], [1, 1, 0, 0, 1, 1]])
@pytest.mark.parametrize(
    "detector", [ExtraTrees(), XGBoost(parameters={"n_estimators": 20})], ids=lambda each: each.name
)
def test_a_missing_value_goes_the_way_it_did_in_training(detector, labels):
    rows = np.tile(np.array([[np.nan], [np.nan], [1], [2], [8], [9]], np.float32), (20, 1))
    fitted = detector.fit(rows, np.tile(labels, 20).astype(float), 0)
    scores = exported_scores(detector.name, fitted, detector.link, rows[:6])
    assert (scores > (scores.min() + scores.max()) / 2).tolist() == [bool(label) for label in labels]


@pytest.mark.parametrize("detector", [ExtraTrees(), XGBoost()], ids=lambda each: each.name)
def test_float32_rounding_flips_no_split(detector):
    amounts = np.tile(np.array([[0.1], [19.99], [20.0], [20.01]], np.float32), (50, 1))
    fitted = detector.fit(amounts, np.tile([0.0, 0.0, 1.0, 0.0], 50), 0)
    splits = fitted.boundaries()[1]
    probes = np.r_[splits, np.nextafter(splits, np.float32(99)), np.nextafter(splits, np.float32(-99))][:, None]
    assert len(probes) >= 6
    np.testing.assert_allclose(exported_scores("", fitted, detector.link, probes), fitted.scores(probes), atol=1e-4)


@pytest.mark.parametrize("low", [-1.0, 0.0, 1.0])
@pytest.mark.parametrize("crowd", [0, 1])
@pytest.mark.parametrize("detector", [ExtraTrees(), XGBoost()], ids=lambda each: each.name)
def test_a_gap_that_training_never_met_goes_with_most_rows(detector, crowd, low):
    labels = np.where(np.arange(400) % 4, crowd, 1 - crowd).astype(float)
    fitted = detector.fit((labels[:, None] + low).astype(np.float32), labels, 0)
    scores = exported_scores("", fitted, detector.link, np.array([[low], [low + 1], [np.nan]], np.float32))
    assert scores[0] < scores[1]
    assert scores[2] == scores[crowd]


def test_the_intercept_survives_export_with_two_frauds():
    labels = np.r_[1.0, 1.0, np.zeros(198)]
    fitted = XGBoost(parameters={"n_estimators": 3, "min_child_weight": 50}).fit(ROWS[:200], labels, 0)
    np.testing.assert_allclose(exported_scores("", fitted, "identity", ROWS[:5]), np.log(2 / 198), atol=0.05)


def test_an_export_that_differs_from_the_model_is_refused():
    fitted = XGBoost().fit(ROWS, LABELS, 0)
    fitted._ensemble["base_values"][0] += 0.01
    with pytest.raises(ModelError, match="differs from the trained model"):
        exported_scores("xgboost", fitted, "identity", HELD_OUT)


@pytest.mark.parametrize("detector", [ExtraTrees(), XGBoost()], ids=lambda each: each.name)
def test_tree_reasons_mostly_agree_with_treeshap(detector):
    random = np.random.default_rng(0)
    rows = random.normal(size=(6000, 12)).astype(np.float32)
    labels = (random.random(6000) < 1 / (1 + np.exp(6 - np.maximum(rows[:, :8], 0).sum(axis=1)))).astype(float)
    fitted = detector.fit(rows[:5000], labels[:5000], 0)
    flagged = rows[5000:][np.argsort(-fitted.scores(rows[5000:]))[:40]]
    ours = Graph(export_reasons("", fitted, flagged, np.zeros((1, 12), np.float32)).graph).run("contributions", flagged)
    exact = shap.TreeExplainer(fitted.model).shap_values(flagged, check_additivity=False)
    tops = [np.argsort(-each, axis=1)[:, :3] for each in (ours, exact[..., 1] if exact.ndim == 3 else exact)]
    assert np.mean([len(set(one) & set(other)) / 3 for one, other in zip(*tops, strict=True)]) > 0.8


def test_the_gaussian_is_the_density_of_the_legitimate_rows():
    rows = (ROWS[:, :3] @ np.array([[1, 0.5, 0], [0, 1, 0.3], [0, 0, 1]])).astype(np.float32)
    legitimate = rows[LABELS == 0].astype(float)
    standard = (rows - legitimate.mean(axis=0)) / legitimate.std(axis=0)
    expected = multivariate_normal(cov=np.cov(standard[LABELS == 0].T)).logpdf(standard)
    np.testing.assert_allclose(
        Gaussian(full_covariance=True).fit(rows, LABELS, 0).log_density(rows), expected, rtol=1e-3
    )


def test_calibration_recovers_the_real_rate_from_undersampled_scores():
    random = np.random.default_rng(0)
    true_log_odds = random.normal(-7, 2.5, 300_000)
    labels = (random.random(300_000) < 1 / (1 + np.exp(-true_log_odds))).astype(float)
    calibration = Calibration.fit(true_log_odds + np.log(29), labels, "identity")
    checked = np.array([-8.0, -5.0, -2.0, 0.0])
    np.testing.assert_allclose(calibration.log_odds(checked + np.log(29)), checked, atol=0.2)
    assert np.float32(calibration.probabilities(np.array([-1e4]))[0]) > 0
