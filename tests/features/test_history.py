"""The history features against brute force, and the same features offline and from the ledger."""

import math
import time

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fraudgate import Gate, Scorer
from fraudgate.features.history.counting import Updates
from fraudgate.inputs.payments import Texts
from fraudgate.ledger import Ledger
from harness import run
from histories import DAY, HOUR, START, Memory, offline, payment
from ledger_sql import sql

streams = st.lists(
    st.builds(
        payment,
        st.one_of(st.integers(0, 2 * HOUR), st.integers(0, 60 * DAY)),
        st.sampled_from(["a", "b", "c", None]),
        st.sampled_from(["x", "y", None]),
        st.integers(0, 400).map(lambda quarters: quarters / 4) | st.just(math.nan),
        st.sampled_from([0, 0, 1]),
        st.just(math.nan) | st.integers(0, 70 * DAY),
        st.sampled_from([0, 2, 4, 4, 4, 8, 6, 68]),  # The bits of some events.
    ),
    min_size=1,
    max_size=60,
)


def by_time(payments):
    return sorted(payments, key=lambda each: each[2])


def in_window(earlier, now, span, width):
    """The stated rule: a bucket counts whole if any of its payments is inside the window."""
    buckets = {each[2] // width for each in earlier if each[2] > now - span}
    return [each for each in earlier if each[2] // width in buckets]


@given(streams.map(by_time))
def test_features_match_brute_force(payments):
    for at, (found, (card, shop, now, amount, *_)) in enumerate(zip(offline(payments), payments, strict=True)):
        if card is None:
            assert all(math.isnan(value) for name, value in found.items() if name.startswith("card_"))
            continue
        earlier = [each for each in payments[:at] if each[0] == card]
        for name, span, width in [("10m", 600, 300), ("1h", HOUR, 300), ("24h", DAY, HOUR), ("30d", 30 * DAY, DAY)]:
            assert found[f"card_count_{name}"] == len(in_window(earlier, now, span, width))
        month = [each[3] for each in in_window(earlier, now, 30 * DAY, DAY) if not math.isnan(each[3])]
        expected = {
            "card_amount_24h": np.nansum([each[3] for each in in_window(earlier, now, DAY, HOUR)]),
            "card_amount_ratio": amount / np.mean(month) if sum(month) else math.nan,
            "card_idle_seconds": now - earlier[-1][2] if earlier else math.nan,
            "card_distinct_shop_1h": len({each[1] for each in in_window(earlier, now, HOUR, 300)} - {None}),
            "card_new_shop": math.nan if shop is None else float(all(each[1] != shop for each in earlier)),
        }
        counts_from = [(np.nanmax([each[2] + 7 * DAY, each[6]]) // HOUR + 1) * HOUR for each in earlier if each[5]]
        expected["card_frauds_30d"] = sum(0 <= now // HOUR * HOUR - known < 30 * DAY for known in counts_from)
        assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-6, nan_ok=True)


@given(streams.map(by_time), st.integers(1, 7))
def test_live_features_equal_offline_ones_in_groups_of_any_size(payments, size):
    memory = Memory()
    live = [row for start in range(0, len(payments), size) for row in memory.live(payments[start : start + size])]
    np.testing.assert_equal(live, offline(payments))


@given(streams, st.integers(0, 3 * DAY))
def test_later_payments_cannot_tell_in_what_order_earlier_ones_arrived(payments, wait):
    probe = payment(max(each[2] for each in payments) - START + wait, "a", "x")
    np.testing.assert_equal(Memory().live([*payments, probe])[-1], offline([*payments, probe])[-1])


@given(streams, st.randoms())
def test_events_and_labels_may_arrive_after_their_payments_and_in_any_order(payments, random):
    bare = [(*each[:5], 0, math.nan, 0) for each in payments]
    news = [(*each[:4], 0, *each[5:7], 0) for each in payments]
    news += [(*each[:4], 0, 0, math.nan, 1 << code) for each in payments for code in range(7) if each[7] >> code & 1]
    random.shuffle(news)
    probe = payment(max(each[2] for each in payments) - START, "a", "x")
    np.testing.assert_equal(Memory().live([*bare, *news, probe])[-1], offline([*payments, probe])[-1])


def test_ties_go_by_arrival_and_a_late_payment_sees_nothing_after_it():
    payments = [payment(second) for second in (100, 40, 100, 3700)]
    assert [row["card_count_24h"] for row in offline(payments)] == [1, 0, 2, 3]
    assert [row["card_count_24h"] for row in Memory().live(payments)] == [0, 0, 2, 3]


@given(streams.map(by_time))
def test_labels_younger_than_the_delay_change_nothing(payments):
    cutoff = payments[-1][2] - 7 * DAY
    flipped = [(*each[:5], 1 - each[5], *each[6:]) if each[2] >= cutoff else each for each in payments]
    for_models = [
        [{name: value for name, value in row.items() if "reported_frauds" not in name} for row in offline(each)]
        for each in (flipped, payments)
    ]
    np.testing.assert_equal(*for_models)


def test_a_run_of_frauds_grows_as_reports_come_and_ends_with_a_good_payment():
    payments = [payment(day * DAY + 600, card=str(day), fraud=int(3 <= day <= 6)) for day in range(17)]
    found = offline(payments)
    assert [row["shop_fraud_run"] for row in found[9:]] == [0, 0, 1, 2, 3, 4, 0, 0]
    assert found[14]["shop_fraud_run_seconds"] == 11 * DAY
    assert found[14]["shop_fraud_rate_30d"] == pytest.approx(4 / 7)


@pytest.mark.parametrize("wrong_times", [[400 * DAY], [time.time() - START + (9 + n) * 30 * DAY for n in range(80)]])
def test_wrong_future_times_do_not_wipe_a_history(wrong_times):
    before, after = ([payment(minute * 600) for minute in minutes] for minutes in (range(30), range(30, 40)))
    disturbed = Memory().live([*before, *map(payment, wrong_times), *after])
    np.testing.assert_equal(disturbed[-9:], offline(before + after)[-9:])


def test_labels_that_come_after_all_the_payments_keep_the_newest_reports():
    frauds = [payment(hours * HOUR, fraud=1) for hours in range(0, 233 * 24, 2)]
    memory, probe = Memory(), payment(233 * DAY)
    memory.live([(*each[:5], 0, math.nan, 0) for each in frauds])
    memory.live([(*each[:4], 0, 1, math.nan, 0) for each in frauds])
    assert memory.live([probe])[0]["shop_frauds_30d"] == offline([*frauds, probe])[-1]["shop_frauds_30d"] == 360


def test_state_stays_bounded_for_a_merchant_with_a_million_payments():
    memory, sizes = Memory(), []
    for month in range(5):
        table = np.tile([0.0, 10, 1, 0, np.nan, 4, time.time()], (200_000, 1))
        table[:, 0], table[::100, 3] = START + np.linspace(month, month + 1, 200_000, endpoint=False) * 30 * DAY, 1
        same = np.zeros(200_000, np.int64)
        memory.advance(Updates(table, {"card": Texts(same, [None]), "shop": Texts(same, ["s"])}), describe=False)
        sizes.append(sum(map(len, memory.values())))
    assert sizes[-1] <= sizes[1] * 1.01 < 100_000
    assert memory.live([payment(150 * DAY)])[0]["shop_count_30d"] == 200_000


@pytest.mark.parametrize("host_zone", ["UTC", "America/New_York"])
def test_the_hour_that_clocks_repeat_is_an_hour_long_in_any_host_zone(simulated, host_zone, serve):
    service = serve("--model", simulated / "bundle", FRAUDGATE_COLD_START=1, TZ=host_zone)
    example = service.get("/model").json()["examples"]["legitimate"]
    for offset in ("-04:00", "-05:00"):
        service.post("/score", json=example | {"transaction_id": offset, "time": f"2025-11-02T01:30:00{offset}"})
    features = service.get("/decisions/-05:00").json()["features"]
    assert (features["card_idle_seconds"], features["hour_of_day"], features["day_of_week"]) == (HOUR, 6.5, 6)


@pytest.mark.parametrize("seed", range(2))
def test_replaying_over_http_with_feedback_gives_the_probabilities_of_score(simulated, store, serve, tmp_path, seed):
    random = np.random.default_rng(seed)
    frame = pl.read_csv(simulated / "payments.csv", schema_overrides={"card": pl.String})
    frame = frame.filter(pl.col("merchant").is_in([f"m{each}" for each in random.choice(100, 4)])).head(700)
    frame = frame.with_columns(is_fraud=pl.Series(random.random(frame.height) < 0.2))
    # An event can be sent only once its batch has been answered, so only the last payment of each has one.
    parts = np.split(np.arange(frame.height), np.unique(random.integers(1, frame.height, 250)))
    outcomes = random.choice(["authorized", "refused", "refused", "challenge_failed", "refunded"], len(parts))
    column = pl.repeat(None, frame.height, dtype=pl.String, eager=True).scatter([part[-1] for part in parts], outcomes)
    frame = frame.with_columns(outcome=column)
    frame.write_csv("replay.csv")
    run("score", "replay.csv", "--model", simulated / "bundle", "--out", "offline.csv", cwd=tmp_path)

    probabilities, rows = [], frame.to_dicts()
    with serve("--model", simulated / "bundle", "--workers", 2, FRAUDGATE_COLD_START=1, **store) as service:
        for part in parts:
            sent = [rows[at] for at in part]
            if frame["time"][int(part[-1])][:10] == frame["time"][int(part[0])][:10]:
                replies = service.post("/score/batch", json={"transactions": sent}).json()["results"]
            else:
                replies = [service.post("/score", json=row).json() for row in sent]
            event = {"transaction_id": sent[-1]["transaction_id"], "type": sent[-1]["outcome"]}
            assert service.post("/events", json=[event, event]).status_code == 200
            assert service.post("/score", json=sent[0]).json() == replies[0], "a retry, which must not count"
            probabilities += [reply["fraud_probability"] for reply in replies]
            wrong, right = (
                [{"transaction_id": row["transaction_id"], "is_fraud": row["is_fraud"] != flip} for row in sent]
                for flip in (True, False)
            )
            assert service.post("/feedback", json=wrong[:1] + right).status_code == 200
    assert probabilities == pl.read_csv("offline.csv")["fraud_probability"].to_list()


def test_backfill_in_any_order_and_twice_gives_the_history_of_the_file(simulated, store, tmp_path):
    frame = pl.read_csv(simulated / "payments.csv", schema_overrides={"card": pl.String}).head(5200)
    frame = frame.with_columns(outcome=pl.when(pl.int_range(pl.len()) < 5000).then("outcome"))
    past, model = frame.head(5000), ["--model", simulated / "bundle"]
    assert "fraudgate backfill" in run("serve", *model, "--port", 0, cwd=tmp_path, fails=True, **store)
    for part, loaded in (
        (past.tail(2000), "2,000"),
        (past.sample(fraction=1, shuffle=True, seed=0), "3,000"),
        (past, "0"),
    ):
        part.write_parquet("part.parquet")
        assert f"Loaded {loaded} payments" in run("backfill", "part.parquet", *model, cwd=tmp_path, **store)
    frame.write_parquet("all.parquet")
    run("score", "all.parquet", *model, "--out", "offline.parquet", cwd=tmp_path)
    expected = pl.read_parquet("offline.parquet")["fraud_probability"].to_list()

    with Ledger(store["FRAUDGATE_LEDGER"], hash_key=store.get("FRAUDGATE_HASH_KEY")) as ledger:
        for start in (5000, 5100):
            results = Gate(Scorer.load(simulated / "bundle"), ledger).score_batch(frame.slice(start, 100).to_dicts())
            assert [result.fraud_probability for result in results] == expected[start : start + 100]
            sql(ledger).execute("DELETE FROM recipes")  # The second round has to rebuild history.


def test_a_history_bundle_refuses_to_serve_with_the_ledger_off(simulated, tmp_path):
    message = run(
        "serve", "--model", simulated / "bundle", "--port", 0, cwd=tmp_path, fails=True, FRAUDGATE_LEDGER="off"
    )
    assert "FRAUDGATE_COLD_START" in message


def test_reasons_read_like_an_analysts(simulated, tmp_path):
    run("score", simulated / "payments.csv", "--model", simulated / "bundle", "--out", "out.csv", cwd=tmp_path)
    reasons = pl.read_csv("out.csv")["reasons"]
    assert reasons.str.contains(r"amount is \d+\.\d times this (card|merchant)'s 30-day average").any()
    assert reasons.str.contains(r"this merchant has (seen )?\d+ [a-z ]+s in the last").any()
    assert not reasons.str.contains(r"\(s\)|\b1 other payments|9000\d{12}").any()
