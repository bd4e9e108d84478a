from pathlib import Path

import numpy as np
import polars as pl
import pytest

from fraudgate import Costs, Gate, Scorer
from fraudgate.bundles.bundle import Bundle
from fraudgate.decisions.loading import PolicyText
from fraudgate.inputs.schema import SchemaFile
from fraudgate.jobs.backfill import backfill
from fraudgate.ledger import Ledger
from fraudgate.times import DAY, iso
from fraudgate_training.data import dataset
from fraudgate_training.data.proposal import propose
from fraudgate_training.detectors.gaussian import Gaussian
from fraudgate_training.evaluation.card import model_card
from fraudgate_training.fitting import pipeline
from fraudgate_training.fitting.guards import Precedent, fit_guards, stopped_by

START = 1_735_689_600
END = START + 20 * DAY
ENTITIES = {name: name for name in ("card", "device", "merchant")}
NUMBER = pl.int_range(pl.len())
STOLEN = {"card": pl.format("stolen-{}", NUMBER), "device": pl.lit("attacker")}


def ordinary(rows=4000):
    """400 people, each with a card and a device, pay at 40 merchants for 20 days."""
    random = np.random.default_rng(0)
    people = random.integers(400, size=rows)
    columns = {
        "time": np.sort(random.integers(START, END, rows)),
        "card": [f"c{each}" for each in people],
        "device": [f"d{each}" for each in people],
        "merchant": [f"m{each}" for each in random.integers(40, size=rows)],
        "amount": random.lognormal(3, 0.7, rows).round(2),
        "is_fraud": (np.arange(rows) % 100 == 50).astype(int),
    }
    return pl.DataFrame(columns)


def burst(seconds=600, start=END, size=300, **cells):
    """Unless `cells` say otherwise, one new card pays on one new device."""
    usual = {"card": "one", "device": "one", "merchant": "m0", "amount": 1.0, "is_fraud": 0}
    frame = pl.DataFrame({"time": np.linspace(start, start + seconds, size).astype(int)} | usual)
    return frame.with_columns(**cells)


def load(*frames, entities=ENTITIES, **keys):
    pl.concat(frames, how="vertical_relaxed").write_csv("payments.csv")
    keys = {"label": "is_fraud", "time": "time", "amount": "amount", "label_delay": "7d"} | keys
    return dataset.load(Path("payments.csv"), SchemaFile(entities=entities, **keys), needs_labels=False)


def stopped(guards, before, added):
    rows = load(before, added)
    return stopped_by(guards, rows, np.arange(before.height, len(rows)), {})[1]


@pytest.mark.parametrize(
    "attack",
    [burst(**STOLEN), burst(DAY, **STOLEN), burst(), burst(DAY)],
    ids=["card testing", "slow card testing", "one card", "one card slowly"],
)
def test_nine_tenths_of_an_attack_that_training_never_saw_are_stopped(attack):
    assert stopped(fit_guards(load(ordinary())).guards, ordinary(), attack) >= 270


def test_a_sale_at_twenty_times_a_merchants_volume_triggers_nothing():
    buyers = {"card": pl.format("c{}", NUMBER), "device": pl.format("d{}", NUMBER)}
    assert stopped(fit_guards(load(ordinary())).guards, ordinary(), burst(size=400, **buyers)) == 0


@pytest.mark.parametrize("rows", [100, 4000])
@pytest.mark.parametrize("name", ["account", "device_2", "x", "card_bin"])
def test_a_merchant_is_no_payer_whatever_it_is_called(name, rows):
    frame = ordinary(rows).rename({"merchant": name})
    found = fit_guards(load(frame, entities={each: each for each in ("card", "device", name)}))
    assert found.payers == ("card", "device")


def test_a_payer_is_known_by_its_values_and_the_schema_has_the_last_word():
    frame = ordinary().with_columns(pl.format("{}@example.com", "device").alias("contact (main)")).drop("device")
    entities = {"the contact": "contact (main)", "card": "card", "merchant": "merchant"}
    assert fit_guards(load(frame, entities=entities)).payers == ("the contact", "card")
    named = fit_guards(load(frame, entities=entities, payers=["merchant"]))
    assert {guard.name.split("-")[0] for guard in named.guards} == {"merchant", "large"}
    assert "merchant does not look like one payer" in " ".join(named.notes)


def test_the_proposal_does_not_take_a_shops_device_for_a_payer():
    ordinary().with_columns(time=pl.from_epoch("time"), device_id="merchant").drop("device", "merchant").write_csv(
        "a.csv"
    )
    assert 'payers = ["card"]' in propose(Path("a.csv"))


@pytest.mark.parametrize("value", ["unknown", "0.0.0.0", "a-default-of-the-sdk"])
def test_a_placeholder_neither_loosens_a_guard_nor_is_stopped_by_one(value):
    shared = pl.when(NUMBER % 3 == 0).then(pl.lit(value)).otherwise("device")
    frame = ordinary().with_columns(device=shared, reported=pl.when(is_fraud=1).then("time"))
    guards = fit_guards(load(frame, label_time="reported")).guards
    assert "a-default" not in repr(guards)
    fresh = {"card": pl.format("new-{}", NUMBER), "reported": None}
    for device, expected in ((value, range(1)), ("attacker", range(270, 301))):
        rows = load(frame, burst(device=pl.lit(device), **fresh), label_time="reported")
        assert stopped_by(guards, rows, np.arange(frame.height, len(rows)), {})[1] in expected


def test_a_mislabelled_amount_and_unreported_attacks_do_not_move_the_limits():
    clean = fit_guards(load(ordinary())).limits
    gang = burst(start=START + 5 * DAY, size=480, **STOLEN | {"device": pl.format("bot-{}", NUMBER % 8)})
    found = fit_guards(load(ordinary(), gang, burst(start=START + DAY), burst(size=1, amount=9e6))).limits
    assert found == pytest.approx(clean, rel=0.1)


def test_learning_raises_a_limit_only_for_payments_that_someone_called_legitimate():
    serving = pipeline.train(load(ordinary()), [Gaussian()]).bundle.manifest
    cut_short = [
        burst(start=START + day * DAY, size=11, **STOLEN | {"device": pl.lit(f"bot-{day}")}) for day in range(10)
    ]
    window = load(ordinary(), *cut_short)
    for reported, limit in ((False, 10), (True, 20)):
        found = fit_guards(window, Precedent(serving, np.full(len(window), reported), {}))
        assert found.limits["device_distinct_card_1h"] == limit
        assert [guard.name for guard in found.guards] == [guard.name for guard in serving.guards]


def test_a_report_stops_the_payers_next_payment_until_it_is_corrected():
    training = pipeline.train(load(ordinary()), [Gaussian()])
    training.bundle.write(Path("bundle"))
    assert "- card-reported-fraud: `card_reported_frauds > card_frauds_30d`" in model_card(training)
    with Ledger(Path("fraudgate.db")) as ledger:
        backfill(ledger, training.bundle, Path("payments.csv"), lambda rows: None)
    gate = Gate.load("bundle")

    def rule(at, card, device):
        payment = {"time": iso(END + at), "card": card, "device": device, "merchant": "m1", "amount": 20}
        return gate.score(payment | {"transaction_id": f"t{at}"}).rule

    assert rule(1, "a", "a") is None
    gate.feedback("t1", is_fraud=True)
    found = [rule(2, "a", "b"), rule(3, "b", "a"), rule(4, "c", "c")]
    assert found == ["card-reported-fraud", "device-reported-fraud", None]
    gate.feedback("t1", is_fraud=False)
    assert rule(5, "a", "a") is None
    gate.close()


def test_an_amount_guard_needs_no_history_and_a_rule_of_its_name_replaces_it(plain):
    scorer = Scorer(Bundle.read(plain / "bundle"), costs=Costs())
    largest = pl.read_csv(plain / "payments.csv").filter(Class=0)["Amount"].max()
    usual = scorer.bundle.manifest.examples["legitimate"]
    assert [scorer.score(usual | {"Amount": largest * times}).rule for times in (2, 10)] == [None, "large-amount"]
    off = PolicyText('[[rule]]\nname = "large-amount"\nwhen = "amount > 0"\nthen = "decline"\nmode = "off"')
    assert scorer.under(off).score(usual | {"Amount": largest * 10}).rule is None
