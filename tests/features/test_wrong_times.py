"""A time that cannot be true is refused, and one that is only wrong hides no other payment."""

import time
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fraudgate import Gate, InvalidTransaction, Scorer
from fraudgate.inputs import possible_times
from fraudgate.times import iso
from harness import run
from histories import DAY, HOUR, NAMES, START, Memory, payment
from ledger_sql import sql

NOW = time.time() // HOUR * HOUR - START
"""On the scale of `payment`."""
VELOCITY = [name for name in NAMES if name.endswith(("_10m", "_1h")) or "_new_" in name]


def mixed(right, wrong, random):
    """Each list in its own order, and the places of the right ones."""
    is_right = random.permutation([True] * len(right) + [False] * len(wrong))
    lists = {True: iter(right), False: iter(wrong)}
    return [next(lists[bool(each)]) for each in is_right], is_right.nonzero()[0]


def assert_undisturbed(right, wrong, seed, names, **options):
    stream, places = mixed(right, wrong, np.random.default_rng(seed))
    found, expected = Memory().live(stream, **options), Memory().live(right)
    np.testing.assert_equal(
        [[found[at][name] for name in names] for at in places], [[row[name] for name in names] for row in expected]
    )


def true_payments(end, gaps):
    seconds = end - np.cumsum([gap for gap, _ in gaps])[::-1]
    return [payment(second, card) for second, (_, card) in zip(seconds, gaps, strict=True)]


gaps = st.lists(st.tuples(st.integers(0, 900), st.sampled_from("abcd")), min_size=1, max_size=40)


@given(
    gaps,
    st.sampled_from([3 * HOUR, 5.5 * HOUR, 23 * HOUR, 300 * DAY]),
    st.sampled_from([360, HOUR, 3 * DAY]),
    st.integers(1, 300),
    st.integers(0, 99),
)
def test_no_number_of_payments_dated_in_the_future_hides_a_true_one(gaps, ahead, step, count, seed):
    wrong = [payment(NOW + ahead + at * step, "abcd"[at % 4]) for at in range(count)]
    hourly = [
        name for name in NAMES if name.endswith(("count_6h", "count_24h", "shop_24h", "card_24h", "idle_seconds"))
    ]
    assert_undisturbed(true_payments(NOW, gaps), wrong, seed, VELOCITY + hourly)


@given(gaps, st.sampled_from([3 * HOUR, 8 * HOUR, 23 * HOUR, 300 * DAY]), st.integers(1, 40), st.integers(0, 99))
def test_in_a_replay_of_past_payments_those_dated_ahead_hide_none_either(gaps, ahead, count, seed):
    right = true_payments(0, gaps)
    wrong = [payment(ahead + at * 360, "abcd"[at % 4]) for at in range(count)]
    counts = [name for name in VELOCITY if "distinct" not in name and "new" not in name]
    assert_undisturbed(right, wrong, seed, counts, clock=right[0][2])


@given(gaps, st.integers(1, 300), st.integers(0, 99))
def test_payments_dated_far_behind_hide_none(gaps, count, seed):
    wrong = [payment(-400 * DAY + at * HOUR, "abcd"[at % 4]) for at in range(count)]
    assert_undisturbed(true_payments(0, gaps), wrong, seed, VELOCITY, clock=-np.inf)


def test_a_caller_whose_clock_is_always_ahead_keeps_its_history():
    shifted, true = (
        [payment(start + at * 200, "abc"[at % 3]) for at in range(400)] for start in (NOW + 9 * HOUR, 9 * HOUR)
    )
    found, expected = Memory().live(shifted), Memory().live(true)
    np.testing.assert_equal(
        [[row[name] for name in VELOCITY] for row in found], [[row[name] for name in VELOCITY] for row in expected]
    )


def test_wrong_times_cannot_make_a_state_grow_without_bound():
    memory, random, sizes = Memory(), np.random.default_rng(0), []
    for _ in range(3):
        memory.live([payment(NOW + second) for second in random.uniform(-365 * DAY, 365 * DAY, 5000)], clock=-np.inf)
        sizes.append(max(map(len, memory.values())))
    buckets, bytes_in_each = 3 * (32 + 38 + 47), 80
    assert max(sizes) <= buckets * bytes_in_each


@pytest.fixture
def gate(simulated, ledger):
    return Gate(Scorer.load(simulated / "bundle", cold_start=True), ledger)


@pytest.fixture
def example(gate):
    return gate.scorer.bundle.manifest.examples["legitimate"]


@pytest.mark.parametrize(("days_ago", "newer"), [(0, 0), (400, 0), (400, 2100)])
def test_card_testing_shows_after_payments_in_the_wrong_time_zone_and_after_a_rebuild(
    gate, ledger, example, days_ago, newer
):
    now = time.time() - days_ago * DAY - 100
    gate.score_batch(example | {"transaction_id": at, "time": time.time(), "merchant": "other"} for at in range(newer))

    def send(name, times):
        for at, moment in enumerate(times):
            gate.score(example | {"transaction_id": f"{name}{at}", "time": moment, "card": f"{name}{at}"})
        features = ledger.lookup.decision(f"{name}{len(times) - 1}").features
        return features["merchant_count_1h"], features["merchant_distinct_card_1h"]

    send("before", [now - 900, now - 500, now - 100])
    send("wrong", [now + 8 * HOUR + 360 * at for at in range(3)])
    assert send("test", [now + at for at in range(30)]) == (32, 32)
    sql(ledger).execute("DELETE FROM recipes")
    assert send("rebuilt", [now + 31]) == (33, 33)


@pytest.mark.parametrize("moment", [0, 86_400, "1980-01-06T00:00Z", "2062-01-01T00:00Z", 1_740_000_000_000_000])
def test_a_payment_at_an_impossible_time_is_refused_alone_in_a_batch_and_in_a_backfill(
    gate, example, simulated, store, tmp_path, moment
):
    wrong = example | {"transaction_id": "t", "time": moment}
    for attempt in (lambda: gate.score(wrong), lambda: gate.score_batch([wrong]), lambda: gate.scorer.score(wrong)):
        with pytest.raises(InvalidTransaction, match="time: is "):
            attempt()
    pl.DataFrame([example | {"transaction_id": "s"}, wrong | {"time": str(moment)}]).write_csv("past.csv")
    assert 'row 2: "time"' in run(
        "backfill", "past.csv", "--model", simulated / "bundle", cwd=tmp_path, fails=True, **store
    )
    assert not gate.ledger.payments.answers(["s", "t"])


def test_a_bundle_that_was_trained_on_seconds_from_a_start_takes_such_times():
    possible_times.check_payment(0, (86_400, 15_811_131))
    with pytest.raises(ValueError, match="1990"):
        possible_times.check_payment(0, (0, 1.7e9))  # One stray zero in its training file changes nothing.


def test_an_impossible_report_time_is_refused_on_every_way_in(gate, ledger, example, simulated, store, serve, tmp_path):
    gate.score_batch(example | {"transaction_id": each} for each in "st")
    service = serve("--model", simulated / "bundle", **store)
    paid_at = gate.scorer.schema.instant(example["time"])
    for moment in (
        "2062-01-01T00:00:00Z",
        time.time() * 1e6,
        time.time() + 2 * DAY,
        0,
        paid_at - 3 * DAY,
        float("inf"),
    ):
        with pytest.raises(InvalidTransaction, match="reported_at"):
            gate.feedback("t", is_fraud=True, reported_at=moment)
        labels = [
            {"transaction_id": "s", "is_fraud": True},
            {"transaction_id": "t", "is_fraud": True, "reported_at": str(moment)},
        ]
        reply = service.post("/feedback", json=labels)
        assert (reply.status_code, reply.json()["problems"][0]["field"]) == (422, "1.reported_at")
    for moment in ("2062-01-01", iso(paid_at - 3 * DAY)):
        Path("labels.csv").write_text(f"transaction_id,is_fraud,reported_at\ns,1,\nt,1,{moment}\n")
        assert 'row 2: "reported_at"' in run("labels", "labels.csv", cwd=tmp_path, fails=True, **store)
    pl.DataFrame([example | {"transaction_id": "u", "is_fraud": 1, "label_reported_at": "2062-01-01"}]).write_csv(
        "past.csv"
    )
    assert "in the future" in run(
        "backfill", "past.csv", "--model", simulated / "bundle", cwd=tmp_path, fails=True, **store
    )
    assert sql(ledger).value("SELECT COUNT(*) FROM labels") == 0


def test_a_report_from_a_later_time_zone_does_not_outlast_its_correction(gate, ledger, example):
    gate.score(example | {"transaction_id": "t"})
    gate.feedback("t", is_fraud=True, reported_at=time.time() + 12 * HOUR)
    gate.feedback("t", is_fraud=False, reported_at=time.time())
    assert ledger.lookup.decision("t").label.is_fraud is False


def test_the_python_api_checks_a_label_as_the_route_does(gate, example):
    gate.score(example | {"transaction_id": "t"})
    with pytest.raises(InvalidTransaction, match="is_fraud"):
        gate.feedback("t", is_fraud="false")
    gate.feedback("t", is_fraud=np.True_, reported_at=np.float64(time.time()))
