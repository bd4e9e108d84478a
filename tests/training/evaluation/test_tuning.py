"""`train --tune`."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.metrics import average_precision_score
from typer.testing import CliRunner
from xgboost import XGBClassifier

from conftest import plain_payments
from fraudgate.cli import app
from fraudgate.errors import FraudgateError
from fraudgate.inputs.schema import SchemaFile
from fraudgate_training.data import dataset
from fraudgate_training.detectors.gaussian import Gaussian
from fraudgate_training.detectors.xgboost import XGBoost
from fraudgate_training.evaluation import tuning
from fraudgate_training.fitting.splits import split

STUMP = XGBoost(parameters={"n_estimators": 1, "max_depth": 1, "n_jobs": 1})


@pytest.fixture
def rows():
    plain_payments(3000).write_csv("payments.csv")
    return dataset.load(Path("payments.csv"))


@pytest.fixture
def space(monkeypatch):
    return lambda **values: monkeypatch.setitem(tuning.SPACES, "xgboost", values)


def tune(rows, *detectors, seconds=600):
    return tuning.tune(rows, detectors, seconds=seconds, most_trials=4)


def test_the_search_finds_parameters_that_do_better_on_new_payments(rows, space):
    space(n_estimators=[2, 30], max_depth=[3])
    (found,), _, notes = tune(rows, STUMP)
    assert found.parameters["n_estimators"] == 30 and "n_estimators=30" in notes[1]
    new, matrix = plain_payments(seed=1), rows.payments.numbers.astype(np.float32)
    before, after = (
        average_precision_score(new["Class"], each.fit(matrix, rows.labels, 0).scores(new.drop("Class").to_numpy()))
        for each in (STUMP, found)
    )
    assert after > before + 0.2


def test_the_defaults_stay_unless_clearly_beaten(rows, space):
    space(n_estimators=[1, 2], max_depth=[1])
    good = tuning.varied(STUMP, {"n_estimators": 30, "max_depth": 3})
    found = tune(rows, good)
    assert found.detectors == [good] and "which stay" in found.notes[1]


def test_a_fast_model_is_not_traded_for_a_slow_one(rows, space, monkeypatch):
    space(n_estimators=[30], max_depth=[3])
    monkeypatch.setattr(tuning, "FAST_WORK", 10)
    assert tune(rows, STUMP).detectors == [STUMP]


def test_each_of_five_folds_is_resampled_for_fitting_and_scored_at_the_real_rate(rows, space, monkeypatch):
    space(legitimate_per_fraud=[2], n_estimators=[10])
    fitted_on, scored_on, fit, ranking = [], [], XGBoost._fit, tuning.Ranking
    monkeypatch.setattr(XGBoost, "_fit", lambda *given: fitted_on.append(given[2]) or fit(*given))
    monkeypatch.setattr(tuning, "Ranking", lambda *given: scored_on.append(given[0]) or ranking(*given))
    found = tune(rows, STUMP)
    assert [labels.mean() for labels in fitted_on[5:]] == pytest.approx([1 / 3] * 5)
    assert sum(map(len, scored_on[5:])) == len(found.rows) == 2400
    assert [labels.mean() for labels in scored_on[5:]] == pytest.approx([rows.labels.mean()] * 5, abs=0.003)


def test_rows_left_for_the_report_have_no_say(rows):
    found = tune(rows, Gaussian())
    numbers = rows.payments.numbers.copy()
    spared = np.setdiff1d(np.arange(len(rows)), found.rows)
    numbers[spared] = 0
    altered = replace(rows, payments=replace(rows.payments, numbers=numbers))
    altered.__dict__["groups"] = rows.groups  # The same folds.
    assert len(spared) == 600 and tune(altered, Gaussian()).notes == found.notes


def test_with_times_the_search_ends_before_any_held_out_row():
    plain_payments(3000).with_columns(at=1.7e9 + 600 * pl.int_range(3000)).write_csv("timed.csv")
    rows = dataset.load(Path("timed.csv"), SchemaFile(label="Class", time=("at",), timezone="UTC"))
    assert tune(rows, Gaussian()).rows.max() < min(fold.held_out.min() for fold in split(rows, 0).folds)


@pytest.mark.parametrize(("seconds", "fits", "note"), [(3.5, 3, "time ran out"), (12.5, 12, "best of 1 trials")])
def test_no_fit_starts_that_would_end_past_the_budget(rows, space, monkeypatch, seconds, fits, note):
    space(n_estimators=[20, 21, 22], max_depth=[2])
    done, fit = [], XGBoost._fit
    monkeypatch.setattr(XGBoost, "_fit", lambda *given: done.append(1) or fit(*given))
    monkeypatch.setattr(tuning, "monotonic", lambda: len(done))  # Each fit takes a second.
    assert note in tune(rows, STUMP, seconds=seconds).notes[1]
    assert len(done) == fits


def test_every_value_in_the_search_spaces_is_a_parameter_of_its_model():
    for name, library in (("xgboost", XGBClassifier()), ("extra_trees", ExtraTreesClassifier())):
        assert tuning.SPACES[name].keys() - library.get_params().keys() == {"legitimate_per_fraud"}


def test_a_tuned_bundle_says_so_and_reports_on_rows_that_tuning_never_saw(rows):
    options = ["train", "payments.csv", "--out", "bundle", "--models", "gaussian", "--tune-trials", "3"]
    with pytest.raises(FraudgateError, match="Add --tune"):
        CliRunner().invoke(app, options, catch_exceptions=False)
    said = CliRunner().invoke(app, [*options, "--tune"], catch_exceptions=False).stdout
    assert "Tuned on 2,400 rows" in said and "Tuned on 2,400 rows" in Path("bundle/MODEL_CARD.md").read_text()
    assert json.loads(Path("bundle/report.json").read_text())["models"]["gaussian"]["payments"] == 600
