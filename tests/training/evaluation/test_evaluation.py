"""`fraudgate evaluate`, and the report that `train` leaves in a bundle."""

import json
import shutil
from collections import defaultdict
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn import metrics as sk
from statsmodels.stats.proportion import proportion_confint
from typer.testing import CliRunner

from conftest import plain_payments
from fraudgate.cli import app
from fraudgate.errors import FraudgateError
from fraudgate_training.evaluation import plots


def command(*arguments, **settings):
    """In this process, which spares each test the imports."""
    env = {name: str(value) for name, value in settings.items()}
    return CliRunner().invoke(app, list(map(str, arguments)), env=env, catch_exceptions=False).stdout


@pytest.fixture
def evaluate(monkeypatch):
    """The figures for a frame or a file. Plots take most of the time, and test_report.py looks at them."""
    monkeypatch.setattr(plots, "plots", lambda report: defaultdict(str))

    def evaluate(data, folder, *options, **settings):
        if isinstance(data, pl.DataFrame):
            data.write_csv(data := "given.csv")
        command("evaluate", data, "--model", folder / "bundle", "--out", "out", *options, **settings)
        return json.loads(Path("out/report.json").read_text())

    return evaluate


def served(data, folder, **settings):
    command("score", data, "--model", folder / "bundle", "--out", "scored.csv", **settings)
    return pl.read_csv("scored.csv")


def test_the_command_writes_a_page_and_figures_and_says_what_is_saved(plain):
    plain_payments(seed=1).write_csv("new.csv")
    said = command("evaluate", "new.csv", "--model", plain / "bundle", "--out", "out", C_FN=50)
    report = json.loads(Path("out/report.json").read_text())
    figures = report["models"][report["deciding_model"]]
    assert sorted(path.name for path in Path("out").iterdir()) == ["report.html", "report.json"]
    caught = figures["confusion"]["true_positives"]
    assert f"C_FN=50 C_FP=1 and under 1 guard, {report['deciding_model']} stops {caught} of" in said
    assert f"it saves {figures['saving']['value']:,.0f}" in said
    assert "Warning" not in said


def test_every_models_figures_are_those_of_its_served_answers(plain, evaluate):
    payments = plain_payments(seed=1)
    report, labels = evaluate(payments, plain), payments["Class"].to_numpy()
    flagged = {}
    assert set(report["models"]) == {"xgboost", "extra_trees", "gaussian", "ensemble"}
    for name, figures in report["models"].items():
        answers = served("given.csv", plain, FRAUDGATE_SCORER=name)
        flagged[name], probabilities = (answers["decision"] == "decline").to_numpy(), answers["fraud_probability"]
        tn, fp, fn, tp = sk.confusion_matrix(labels, flagged[name]).ravel()
        assert list(figures["confusion"].values()) == [tp, fp, fn, tn]
        assert (figures["cost"], figures["saving"]["value"]) == (10 * fn + fp, 10 * tp - fp)
        precision = figures["metrics"]["average_precision"]
        assert precision["value"] == pytest.approx(sk.average_precision_score(labels, probabilities), abs=1e-4)
        assert precision["low"] < precision["value"] < precision["high"]
        assert figures["expected_frauds"] == pytest.approx(probabilities.sum(), rel=1e-4)
        for threshold, cost in list(zip(*figures["cost_curve"].values(), strict=True))[40::20]:
            _, fp, fn, _ = sk.confusion_matrix(labels, probabilities > threshold).ravel()
            assert cost == 10 * fn + fp
    assert len(report["comparisons"]) == 6
    for pair in report["comparisons"]:
        first, second = (flagged[pair[which]] == labels for which in ("first", "second"))
        assert (pair["only_first_right"], pair["only_second_right"]) == (sum(first & ~second), sum(second & ~first))
        assert pair["second_saves"]["value"] == (
            report["models"][pair["first"]]["cost"] - report["models"][pair["second"]]["cost"]
        )


def test_costs_by_amount_and_reviews_are_priced_payment_by_payment(plain, evaluate):
    payments, settings = plain_payments(seed=1), {"C_FN": 20, "C_FN_RATE": 1, "C_FP": 8, "C_REVIEW": 2}
    report = evaluate(payments, plain, **settings)
    rows = payments.with_columns(served("given.csv", plain, **settings)["decision"])
    prices = {"approve": lambda fraud, amount: fraud * (20 + amount), "decline": lambda fraud, _: 8 * (1 - fraud)}
    cost = sum(
        2 if decision == "review" else prices[decision](fraud, amount)
        for decision, fraud, amount in rows["decision", "Class", "Amount"].rows()
    )
    figures = report["models"][report["deciding_model"]]
    assert figures["cost"] == pytest.approx(cost)
    assert figures["reviews"] == (rows["decision"] == "review").sum() > 0
    assert figures["cost_of_approving_all"] == pytest.approx((rows.filter(Class=1)["Amount"] + 20).sum())
    limited = points_of(report)["At most 0.1% of good payments declined, with no reviews"]["chosen_on"]
    assert (limited["reviews"], limited["good_declined"]) == (0, (limited["labelled"] - limited["frauds"]) // 1000)


def test_reliability_bands_hold_every_payment_with_exact_binomial_intervals(plain, evaluate):
    payments = plain_payments(seed=1)
    bands = evaluate(payments, plain)["models"]["xgboost"]["reliability"]
    assert len(bands) >= 4
    assert [sum(band[key] for band in bands) for key in ("payments", "frauds")] == [6000, payments["Class"].sum()]
    for band in bands:
        expected = proportion_confint(band["frauds"], band["payments"], method="beta")
        assert (band["observed"]["low"], band["observed"]["high"]) == pytest.approx(expected)


def test_the_data_page_agrees_with_polars(plain, evaluate):
    payments = plain_payments(seed=1)
    payments = pl.concat([payments, payments.filter(Class=1)[:3], payments.filter(Class=0)[:7]])
    report = evaluate(payments, plain)
    data, frauds = report["data"], payments.filter(Class=1)["Amount"]
    assert (data["payments"], data["frauds"], data["duplicates"], data["duplicate_frauds"]) == (
        6010,
        len(frauds),
        10,
        3,
    )
    assert data["amounts"]["fraudulent"]["quantiles"]["median"] == pytest.approx(frauds.median())
    assert sum(data["amounts"]["fraudulent"]["shares"]) == pytest.approx(1)
    assert list(data["correlations"])[:2] == ["a", "b"]
    for name, found in data["correlations"].items():
        assert found == pytest.approx(payments.drop_nulls(name).select(pl.corr(name, "Class")).item(), abs=1e-6)
    given = served("given.csv", plain).filter(decision="decline")["reason_codes"].str.split(";").to_list()
    for reason in report["reasons"]["codes"]:
        assert reason["alerts"] == sum(reason["code"] in codes for codes in given)
    assert report["reasons"]["codes"][0]["code"] in ("A_HIGH", "B_LOW")


def points_of(report):
    return {point["goal"]: point for point in report["operating_points"]["points"]}


def test_operating_points_keep_their_limits_and_their_costs_give_their_figures(simulated, evaluate):
    limits = ("--max-false-positive-rate", "0.5%", "--max-alerts-per-day", 6)
    points = points_of(evaluate(simulated / "payments.csv", simulated, *limits))
    by_rate, by_alerts = points["At most 0.5% of good payments declined"], points["At most 6 alerts a day"]
    chosen_on = by_rate["chosen_on"]
    assert 0.0045 < chosen_on["good_declined"] / (chosen_on["labelled"] - chosen_on["frauds"]) <= 0.005
    assert by_alerts["chosen_on"]["declines"] == pytest.approx(6 * 20, rel=0.1)
    assert points["Least cost"]["chosen_on"]["cost"] == min(point["chosen_on"]["cost"] for point in points.values())
    answers = served(simulated / "payments.csv", simulated, C_FN=by_rate["costs"]["C_FN"])
    later = answers.with_columns(pl.read_csv(simulated / "payments.csv")["time"]).sort("time")[chosen_on["payments"] :]
    assert (later["decision"] == "decline").sum() == by_rate["measured_on"]["declines"]


def test_labels_of_the_rows_that_measure_an_operating_point_do_not_choose_it(simulated, evaluate):
    payments = pl.read_csv(simulated / "payments.csv", infer_schema=False).sort("time")
    before = points_of(evaluate(payments, simulated, "--models", "xgboost"))
    late = pl.int_range(pl.len()) > 0.6 * payments.height
    shuffled = payments.with_columns(is_fraud=pl.when(late).then(pl.col("is_fraud").shift(7)).otherwise("is_fraud"))
    after = points_of(evaluate(shuffled, simulated, "--models", "xgboost"))
    assert [point["costs"] for point in before.values()] == [point["costs"] for point in after.values()]
    assert before["Least cost"]["measured_on"]["cost"] < after["Least cost"]["measured_on"]["cost"]


def test_alerts_per_day_need_a_period_when_payments_have_no_times(plain, evaluate):
    payments, goal = plain_payments(seed=1), "At most 20 alerts a day"
    assert goal not in points_of(evaluate(payments, plain, "--max-alerts-per-day", 20))
    point = points_of(evaluate(payments, plain, "--max-alerts-per-day", 20, "--days", 10))[goal]
    assert 0.9 <= point["chosen_on"]["declines"] / (20 * 10 * point["chosen_on"]["payments"] / 6000) <= 1


def test_earlier_rows_warm_up_history_and_cards_get_a_precision_but_no_mention(simulated, evaluate):
    payments = pl.read_csv(simulated / "payments.csv", infer_schema=False)
    report = evaluate(simulated / "payments.csv", simulated, "--since", "2025-01-25", "--max-alerts-per-day", 5)
    answers = served(simulated / "payments.csv", simulated).filter(payments["time"] >= "2025-01-25")
    figures = report["models"][report["deciding_model"]]
    assert figures["payments"] == answers.height
    assert figures["expected_frauds"] == pytest.approx(answers["fraud_probability"].sum(), rel=1e-4)
    assert 0 < figures["card_precision"]["value"] <= figures["card_precision"]["best_possible"] <= 1
    written = Path("out/report.html").read_text() + Path("out/report.json").read_text()
    assert not any(card in written for card in payments["card"].unique())


@pytest.mark.parametrize(("old", "new"), [(40, 0), (6000, 0), (1500, 4500), (0, 40), (0, 6000)])
def test_rows_that_the_bundle_was_trained_on_are_noticed_in_any_size_of_file(plain, evaluate, old, new):
    parts = [plain_payments(seed=seed).sort("a", descending=True) for seed in (0, 1)]
    payments = pl.concat(
        part.gather_every(6000 // count) if count <= 1500 else part[:count]
        for part, count in zip(parts, (old, new), strict=True)
        if count
    )
    report = evaluate(payments, plain, "--models", "gaussian")
    assert report["trained_on_share"] == pytest.approx(old / (old + new), abs=0.04)
    assert any("trained on" in warning for warning in report["warnings"]) == bool(old)


def test_a_bundle_of_only_its_manifest_and_graphs_still_notices_its_training_rows(plain, evaluate, tmp_path):
    shutil.copytree(plain / "bundle", "bundle", ignore=shutil.ignore_patterns("*.bin", "report.*"))
    assert evaluate(plain / "payments.csv", tmp_path)["trained_on_share"] == 1


def test_a_balanced_sample_is_called_out(plain, evaluate):
    payments = plain_payments(seed=1)
    balanced = pl.concat([payments.filter(Class=1), payments.filter(Class=0)[:150]])
    assert any("If the file is a selection" in warning for warning in evaluate(balanced, plain)["warnings"])


def test_two_rows_give_a_report_that_says_how_little_it_rests_on(plain, evaluate):
    report = evaluate(plain_payments(seed=1).unique("Class"), plain, C_FN=1e-9)
    assert report["operating_points"]["points"] == report["reasons"]["codes"] == []
    assert any("rest on 1 fraud" in warning for warning in report["warnings"])


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda rows: rows.drop("Class"), (), 'no column "Class"'),
        (lambda rows: rows.filter(Class=0), (), "marks no payment as a fraud"),
        (lambda rows: rows[:0], (), "no rows"),
        (lambda rows: rows, ("--models", "cnn"), 'no model "cnn"'),
        (lambda rows: rows, ("--days", "nan"), "--days must be a positive number"),
        (lambda rows: rows, ("--since", "2025-01-01"), "--since needs a time column"),
        (lambda rows: rows, ("--max-false-positive-rate", "5"), "must be a share"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(plain, evaluate, change, options, message):
    with pytest.raises(FraudgateError, match=message):
        evaluate(change(plain_payments(300)), plain, *options)
    assert not Path("out").exists()


def test_a_bundles_own_report_is_never_overwritten(plain):
    with pytest.raises(FraudgateError, match="is a bundle"):
        command("evaluate", plain / "payments.csv", "--model", plain / "bundle", "--out", plain / "bundle")


def test_training_reports_held_out_figures_and_not_its_fit(plain, evaluate):
    report = json.loads((plain / "bundle/report.json").read_text())
    manifest = json.loads((plain / "bundle/manifest.json").read_text())
    assert (report["deciding_model"], report["warnings"]) == (manifest["default_model"], [])
    precision = {name: each["metrics"]["average_precision"]["value"] for name, each in report["models"].items()}
    assert precision == pytest.approx(
        {name: each["metrics"]["average_precision"] for name, each in manifest["models"].items()}
    )
    refitted = evaluate(plain / "payments.csv", plain)["models"]["xgboost"]["metrics"]["average_precision"]
    assert precision["xgboost"] < refitted["low"]
    assert np.sum([(plain / "bundle" / name).stat().st_size for name in ("report.html", "report.json")]) < 300_000
