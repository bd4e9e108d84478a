import json

import numpy as np
import polars as pl
import pytest

from conftest import plain_payments
from fraudgate import Costs, InvalidTransaction, Scorer
from fraudgate.bundles.bundle import Bundle, shipped
from fraudgate.errors import SettingsError
from harness import run

ORDINARY = {"a": 0.1, "b": 0.2, "c": 0.0, "noise": 0.0, "Amount": 20.0}


@pytest.mark.parametrize("model", list(Bundle.read(None).manifest.models))
def test_every_shipped_model_tells_its_examples_apart_and_gives_true_reasons(ulb_examples, model):
    scorer = Scorer.load(model=model, costs=Costs(false_negative=30))
    good, bad = scorer.score_batch([ulb_examples["legitimate"], ulb_examples["fraudulent"]])
    assert (good.decision, good.reason_codes, bad.decision, bad.model) == ("approve", [], "decline", model)
    assert good.anomaly_score < 0.5 < 0.99 < bad.anomaly_score
    assert 1 <= len(bad.reason_codes) <= 3
    assert all(reason.code in scorer.explainer.catalogue() for reason in bad.reason_codes)
    reset = {reason.feature: ulb_examples["legitimate"][reason.feature] for reason in bad.reason_codes}
    assert scorer.score(ulb_examples["fraudulent"] | reset).fraud_probability < bad.fraud_probability


def test_the_shipped_bundle_is_small_and_credits_its_data():
    assert sum(path.stat().st_size for path in shipped().iterdir()) <= 15_000_000
    assert "Worldline" in (shipped() / "MODEL_CARD.md").read_text()


@pytest.mark.parametrize("model", ["xgboost", "extra_trees", "gaussian", "ensemble"])
def test_reasons_name_what_is_wrong_with_this_payment(plain, model):
    scorer = Scorer.load(plain / "bundle", model=model, costs=Costs(false_negative=100))
    assert scorer.score(ORDINARY | {"a": 5.0}).reason_codes[0].code == "A_HIGH"
    reason = scorer.score(ORDINARY | {"b": -5.123456789}).reason_codes[0]
    assert (reason.code, reason.feature, reason.value) == ("B_LOW", "b", -5.123456789)
    bound = plain_payments().filter(Class=0)["b"].quantile(0.001, "lower")
    assert reason.message == f"b is -5.12; 99.9% of legitimate payments are at or above {bound:.3g}"


def test_anomaly_scores_of_legitimate_training_rows_are_evenly_spread(plain):
    results = Scorer.load(plain / "bundle").score_batch(plain_payments().filter(Class=0).to_dicts())
    levels = [0.1, 0.5, 0.9, 0.99]
    np.testing.assert_allclose(np.quantile([result.anomaly_score for result in results], levels), levels, atol=0.005)


def test_only_fields_that_had_gaps_may_be_missing(plain):
    scorer = Scorer.load(plain / "bundle")
    absent = {name: value for name, value in ORDINARY.items() if name != "c"}
    assert scorer.score(absent).fraud_probability == scorer.score(ORDINARY | {"c": None}).fraud_probability
    with pytest.raises(InvalidTransaction, match=r"transactions\.1\.a: must be a number"):
        scorer.score_batch([ORDINARY, ORDINARY | {"a": None}])


def test_numpy_values_are_numbers(plain):
    scorer = Scorer.load(plain / "bundle")
    given = {"a": np.float32(0.5), "b": np.int64(1), "noise": np.float64(0), "Amount": 3}
    assert (
        scorer.score(given).fraud_probability
        == scorer.score({name: float(value) for name, value in given.items()}).fraud_probability
    )


def test_a_history_bundle_does_not_score_without_history_unless_told_to(simulated):
    example = Bundle.read(simulated / "bundle").manifest.examples["legitimate"]
    with pytest.raises(SettingsError, match="history"):
        Scorer.load(simulated / "bundle").score(example)
    twice = Scorer.load(simulated / "bundle", cold_start=True).score_batch([example, example])
    assert twice[0].fraud_probability == twice[1].fraud_probability


def test_python_files_and_http_give_the_same_answers(plain, serve, tmp_path):
    settings = {"C_FN": 20, "C_FP": 4, "C_FN_RATE": 0.5, "C_FP_RATE": 0.02, "C_REVIEW": 1}
    frame = plain_payments(400, seed=5).with_columns(transaction_id=pl.format("t{}", pl.int_range(400)))
    frame.write_csv("in.csv")
    run("score", "in.csv", "--out", "out.parquet", "--model", plain / "bundle", cwd=tmp_path, **settings)
    service = serve("--model", plain / "bundle", FRAUDGATE_LEDGER="off", **settings)
    singly = [service.post("/score", json=row).json() for row in frame.to_dicts()]
    assert service.post("/score/batch", json={"transactions": frame.to_dicts()}).json() == {"results": singly}
    assert {reply["decision"] for reply in singly} == {"approve", "review", "decline"}

    costs = Costs(false_negative=20, false_positive=4, false_negative_rate=0.5, false_positive_rate=0.02, review=1)
    results = Scorer.load(plain / "bundle", costs=costs).score_batch(frame.to_dicts())
    for reply, result, row in zip(singly, results, pl.read_parquet("out.parquet").to_dicts(), strict=True):
        for name in ("transaction_id", "fraud_probability", "decision", "threshold"):
            assert reply[name] == getattr(result, name) == row[name]
        assert reply["reason_codes"] == json.loads(row["reasons"])
        assert ";".join(reason.code for reason in result.reason_codes) == row["reason_codes"]
    assert not list(tmp_path.glob("fraudgate.db*"))
