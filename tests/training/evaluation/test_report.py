"""The report's page in a real browser, and reports on awkward data."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import sync_playwright

from conftest import plain_payments
from fraudgate import Costs
from fraudgate.bundles.bundle import Bundle
from fraudgate_training.data import dataset
from fraudgate_training.detectors.gaussian import Gaussian
from fraudgate_training.detectors.xgboost import XGBoost
from fraudgate_training.evaluation import page, saving, wording
from fraudgate_training.evaluation.operating import Limits
from fraudgate_training.evaluation.report import measure
from fraudgate_training.evaluation.sample import Sample
from fraudgate_training.fitting import pipeline

MARKUP = "<img src=x onerror=alert(1)> $\\frac$ {{7*7}}"


class OneHoldOut(XGBoost):
    """Treated as a network is, without the wait."""

    name = "cnn"
    slow_to_fit = True

    def _fit(self, matrix, labels, seed):
        fitted = super()._fit(matrix, labels, seed)
        fitted.learning_curves = {"training": [0.5, 0.2, 0.1], "validation": [0.4, 0.25, 0.2]}
        return fitted


def trained(payments, folder, *others):
    payments.write_csv(folder / "payments.csv")
    return pipeline.train(dataset.load(folder / "payments.csv"), [*others, Gaussian()])


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder, small = tmp_path_factory.mktemp("report"), {"n_estimators": 30, "max_depth": 3, "n_jobs": 1}
    payments = plain_payments().rename({"a": MARKUP})
    training = trained(payments, folder, XGBoost(parameters=small), OneHoldOut(parameters=small))
    return training, saving.save(training, folder / "bundle", costs=Costs(false_negative=25)), folder / "bundle"


def test_the_first_screen_answers_and_the_page_stands_alone_with_names_as_text(saved):
    _, report, bundle = saved
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    with sync_playwright() as playwright:
        tab, events = playwright.chromium.launch(executable_path=program).new_page(), []
        for event in ("request", "dialog", "console", "pageerror"):
            tab.on(event, lambda happened: events.append(happened))
        tab.set_viewport_size({"width": 1366, "height": 768})
        tab.goto((bundle / "report.html").as_uri())
        assert [event.url for event in events] == [(bundle / "report.html").as_uri()]
        confusion = report.deciding.confusion
        share = (25 * confusion.true_positives - confusion.false_positives) / (25 * report.deciding.frauds)
        answers = [text.split("\n")[0].strip() for text in tab.locator(".answer strong").all_inner_texts()]
        assert answers == [report.deciding_model, "25 : 1", f"{100 * share:.3g}%"]
        assert tab.evaluate("document.querySelector('#answer').getBoundingClientRect().bottom") <= 768
        boxes = [plot.bounding_box() for plot in tab.locator("figure svg").all()]
        assert len(boxes) == 6 and all(box["height"] > 150 for box in boxes)
        assert MARKUP in tab.locator("#data").inner_text() and not tab.locator("img, script").count()
        tab.set_viewport_size({"width": 390, "height": 800})
        assert tab.evaluate("document.documentElement.scrollWidth") <= 390


def test_a_model_with_one_hold_out_is_compared_on_those_rows_alone(saved):
    training, report, bundle = saved
    held_out = len(training.split.folds[-1].held_out)
    assert (report.models["xgboost"].payments, report.models["cnn"].payments) == (6000, held_out)
    for pair in report.comparisons:
        assert pair.payments == (held_out if "cnn" in (pair.first, pair.second) else 6000)
    assert "one hold-out only" in (bundle / "report.html").read_text()


def test_learning_curves_travel_with_their_own_bundle_only(saved, plain):
    assert page.learning_curves(Bundle.read(saved[2]))["cnn"]["validation"] == [0.4, 0.25, 0.2]
    shutil.copytree(plain / "bundle", "other")
    shutil.copy(saved[2] / "report.json", "other")
    assert page.learning_curves(Bundle.read(Path("other"))) == {}


def test_the_sentences_name_real_differences_and_a_cheaper_model(saved):
    sample = Sample.of_training(saved[0])
    good, labels = sample.probabilities["xgboost"], sample.dataset.labels
    answers = {"gaussian": np.random.default_rng(0).permutation(good), "xgboost": good, "cnn": good}
    sample = Sample(sample.bundle, sample.dataset, answers, answers, "")
    blind, best = (
        measure(sample, Costs(), name, limits=Limits(), learning_curves={}) for name in ("gaussian", "xgboost")
    )
    assert blind.deciding.saving.high < 0 < best.deciding.saving.low < 10 * labels.sum()
    assert "xgboost is measurably cheaper than gaussian" in wording.advice(blind)
    assert wording.advice(best).startswith("No other model is measurably cheaper")
    assert wording.differences(best).endswith(
        "gaussian is wrong more often than xgboost and cnn. The other differences could be chance."
    )


def test_a_bundle_with_its_report_is_replaced_and_one_seed_gives_the_same_figures(saved):
    training, _, bundle = saved
    shutil.copytree(bundle, "again")
    saving.save(training, Path("again"), costs=Costs(false_negative=25))
    first, second = (
        re.sub(r'microseconds":[\d.]+', "", (each / "report.json").read_text()) for each in (bundle, Path("again"))
    )
    assert first == second


@pytest.mark.parametrize(
    ("change", "costs"),
    [
        (lambda rows: rows.drop("Amount"), Costs(false_negative_rate=1, review=0.1)),
        (lambda rows: rows.with_columns(Amount=0.0, noise=1.0), Costs(false_negative=1e18, false_positive=1e-18)),
        (lambda rows: rows.with_columns(Amount=pl.col("a") * 1e30, b=None), Costs(false_positive_rate=1e6)),
        (lambda rows: rows.drop("a", "b").group_by("Class", maintain_order=True).head(10), Costs(false_negative=1e-9)),
    ],
    ids=["no amount", "constant columns", "huge signed amounts", "twenty rows"],
)
@pytest.mark.filterwarnings("error")
def test_awkward_data_never_costs_a_training_its_report(tmp_path, change, costs):
    report = saving.save(trained(change(plain_payments(1500)), tmp_path), Path("bundle"), costs=costs)
    assert not re.search(r"\b(nan|inf)\b", Path("bundle/report.html").read_text() + wording.summary(report))
    assert json.loads(Path("bundle/report.json").read_text())["models"]["gaussian"]["cost"] >= 0
