import lzma
import re
import time
import tomllib
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest
from typer.testing import CliRunner

from fraudgate import Gate, Scorer
from fraudgate.bundles.bundle import Bundle
from fraudgate.cli import app
from fraudgate.decisions.costs import Costs
from fraudgate.jobs.suggestions import sample
from fraudgate.ledger import Ledger
from fraudgate.times import DAY, iso
from fraudgate_training.data.simulation import simulate

FIELDS = '[fields]\n"shop note" = "text"\nserial = "number"\n'


def invoke(*arguments, status=0, **settings):
    done = CliRunner().invoke(app, list(map(str, arguments)), env=settings)
    assert done.exit_code == status, (done.exception, done.stderr)
    return done


@pytest.fixture(scope="module")
def good():
    """Twelve days of legitimate payments."""
    made = simulate(days=12, cards=200, seed=5).filter(is_fraud=0).drop("pattern")
    made = made.with_columns(pl.col("time").str.to_datetime(time_zone="UTC"), outcome=pl.lit("authorized"))
    return made.with_columns(pl.lit("plain").alias("shop note"), serial=pl.int_range(pl.len()))


def with_attack(good, note="odd", days=(9, 12), every=25):
    """Some of those days' payments become frauds, which only their note gives away."""
    day = (pl.col("time") - pl.col("time").min()).dt.total_days()
    is_hit = day.is_between(*days, closed="left") & (pl.col("serial") % every == 0)
    noted = pl.when(is_hit).then(pl.lit(note)).otherwise("shop note").alias("shop note")
    return good.with_columns(noted, is_fraud=is_hit.cast(pl.Int8))


@pytest.fixture
def suggest(simulated, tmp_path):
    def on_file(payments, policy=FIELDS, **settings):
        payments.write_parquet("payments.parquet")
        (tmp_path / "policy.toml").write_text(policy)
        settings |= {"FRAUDGATE_LEDGER": "off", "FRAUDGATE_POLICY": "policy.toml"}
        done = invoke("policy", "suggest", "payments.parquet", "--model", simulated / "bundle", **settings)
        return tomllib.loads(done.stdout).get("rule", []), done

    return on_file


def test_a_rule_for_pending_payments_can_be_applied_and_stops_the_next_fraud(good, simulated, tmp_path):
    note = """it's "odd" \\ ' or true -- #"""
    payments = with_attack(good, note, days=(10, 12), every=7)
    shift = timedelta(days=(time.time() - payments["time"].max().timestamp()) // DAY)
    payments = payments.with_columns(pl.col("time") + shift)
    requests = payments.drop("is_fraud", "outcome").to_dicts()
    (tmp_path / "policy.toml").write_text(FIELDS.rstrip())
    invoke("policy", "apply", "policy.toml", "--model", simulated / "bundle")
    scorer = Scorer(Bundle.read(simulated / "bundle"), costs=Costs(), cold_start=True)
    with Ledger(tmp_path / "fraudgate.db") as ledger:
        gate = Gate(scorer, ledger)
        gate.announce("test")
        for start in range(0, len(requests), 1000):
            gate.score_batch(requests[start : start + 1000])
        # Two frauds in three are not reported yet. Counted as good, they would outweigh the third at equal costs.
        for name in payments.filter(is_fraud=1)["transaction_id"][::3]:
            gate.feedback(name, is_fraud=True)
        gate.feedback(requests[-1]["transaction_id"], is_fraud=False)

        proposed = invoke("policy", "suggest", C_FN="1.5").stdout
        (rule,) = tomllib.loads(proposed)["rule"]
        assert rule["expires"].timestamp() == pytest.approx(time.time() + 14 * DAY, abs=120)
        assert "If all of them are good, it loses" in proposed
        (tmp_path / "policy.toml").write_text(invoke("policy", "show").stdout + proposed)
        invoke("policy", "apply", "policy.toml")
        gate.refresh()
        for given, expected in ((note, rule["name"]), ("plain", None)):
            assert (
                gate.score(
                    requests[-1] | {"transaction_id": f"next-{expected}", "card": "unreported", "shop note": given}
                ).rule
                == expected
            )
    assert invoke("policy", "suggest", "--with-policy").stdout == FIELDS.rstrip() + proposed


def test_a_young_ledger_takes_its_older_payments_from_the_backfill(good, simulated, tmp_path):
    bundle, now = simulated / "bundle", time.time()
    older = good.head(1500).with_columns(pl.col("time") + timedelta(seconds=now - DAY - good["time"][1499].timestamp()))
    older.write_parquet("older.parquet")
    invoke("backfill", "older.parquet", "--model", bundle)
    (tmp_path / "policy.toml").write_text(FIELDS)
    invoke("policy", "apply", "policy.toml", "--model", bundle)
    requests = good.slice(1500, 400).drop("is_fraud", "outcome", "serial").to_dicts()
    for at, each in enumerate(requests):
        each |= {"time": iso(now - 120 * (400 - at)), "shop note": "odd" if at >= 200 and at % 2 else "plain"}
    with Ledger(tmp_path / "fraudgate.db") as ledger:
        gate = Gate(Scorer(Bundle.read(bundle), costs=Costs(), cold_start=True), ledger)
        gate.score_batch(requests)
        for each in requests[201::4]:
            gate.feedback(each["transaction_id"], is_fraud=True)

    alone, helped = invoke("policy", "suggest"), invoke("policy", "suggest", "--model", bundle)
    assert "1,500 backfilled payments need their bundle" in alone.stderr
    assert "1,500 backfilled payments are read too" in helped.stderr
    assert re.search(r"Older.*\| 1,\d{3} ", helped.stdout)
    # The backfill has no notes, so it cannot vouch for a rule on them either.
    for done in (alone, helped):
        assert "open payments in the check count as good" in done.stdout

    (tmp_path / "policy.toml").write_text(FIELDS.replace("number", "text"))
    assert "1,500 backfilled payments are left out" in (table := invoke("policy", "backtest", "policy.toml").stdout)
    assert '400 payments were recorded without "serial"' in table
    table = invoke("policy", "backtest", "policy.toml", "--with-backfilled", "--model", bundle).stdout
    assert table.startswith("1,900 payments")
    assert "left out" not in table


def test_a_backtest_names_a_history_feature_that_was_not_recorded(tmp_path):
    release = Path(__file__).parents[1] / "releases" / "0.1.0"
    (tmp_path / "fraudgate.db").write_bytes(lzma.decompress((release / "sqlite.db.xz").read_bytes()))
    (tmp_path / "fraudgate.db.key").write_bytes((release / "sqlite.key").read_bytes())
    rule = '[[rule]]\nname = "new"\nwhen = "card_count_ever < 2 or card_count_10m > 5"\nthen = "decline"\n'
    (tmp_path / "policy.toml").write_text(rule)
    table = invoke("policy", "backtest", "policy.toml").stdout
    assert '"card_count_ever"' in table
    assert "card_count_10m" not in table


def test_the_saving_is_that_of_all_later_payments_though_only_a_sample_is_searched(good, suggest, monkeypatch):
    monkeypatch.setattr(sample, "MOST_OTHERS", 500)
    one_shop = pl.when(is_fraud=1).then(pl.lit("m1")).otherwise("merchant").alias("merchant")
    (rule,), done = suggest(with_attack(good).with_columns(one_shop), C_FN="3", C_FP="1000")
    frauds = int(re.search(r"Checked on.*?\|[^|]*\| (\d+)", done.stdout)[1])
    assert (rule["when"], rule["then"]) == ("\"shop note\" = 'odd'", "decline")
    assert frauds >= 3
    assert 'have the same "merchant"' in done.stdout
    assert f"it saves {3 * frauds:.2f}, measured" in done.stdout


def test_a_cheap_challenge_is_chosen_where_a_decline_would_lose_money(good, suggest):
    payments = with_attack(good).with_columns(
        pl.when(pl.col("serial") % 25 == 1).then(pl.lit("odd")).otherwise("shop note").alias("shop note")
    )
    costs = {"C_FP": "50", "C_CHALLENGE": "0.5", "CHALLENGE_STOP_RATE": "0.9", "CHALLENGE_ABANDON_RATE": "0.01"}
    rules, _ = suggest(payments, **costs)
    assert "\"shop note\" = 'odd'" in rules[0]["when"]
    assert rules[0]["then"] == "challenge"


def test_a_rule_that_fails_on_later_payments_is_not_proposed(good, suggest):
    payments = with_attack(good)
    turn = payments.filter(is_fraud=1)["time"].quantile(0.6)
    is_early_fraud = (pl.col("is_fraud") == 1) & (pl.col("time") <= turn)
    noted = pl.when(is_early_fraud).then(pl.lit("odd")).otherwise(pl.lit("plain")).alias("shop note")
    rules, done = suggest(payments.with_columns(noted), C_FN="2")
    assert rules == []
    assert "none held up" in done.stderr


def test_frauds_on_a_few_cards_are_not_enough(good, suggest):
    few = pl.when(is_fraud=1).then((pl.col("serial") % 3).cast(pl.String)).otherwise("card").alias("card")
    rules, done = suggest(with_attack(good).with_columns(few))
    assert rules == []
    assert "fewer than 7 payers" in done.stderr


def test_a_file_of_frauds_alone_is_refused(good, suggest):
    rules, done = suggest(with_attack(good).filter(is_fraud=1), status=1)
    assert rules == []
    assert "no good or pending payments" in str(done.exception)


def test_no_rule_learns_the_date(good, suggest):
    # A quarter of the last days' payments are frauds, so declining all of those days would pay.
    rules, _ = suggest(with_attack(good, note="plain", days=(10, 12), every=4), C_FN="4")
    assert not [rule for rule in rules if re.search("serial|time|day_of_week", rule["when"])]


def test_a_card_number_in_a_field_is_never_written(good, suggest):
    _, done = suggest(with_attack(good, note="4111111111111111"))
    assert "4111" not in done.stdout + done.stderr


def test_frauds_that_the_policy_approves_on_purpose_get_no_rule(good, suggest):
    trusted = '[[rule]]\nname = "trusted"\nwhen = "\\"shop note\\" = \'odd\'"\nthen = "approve"\n'
    assert suggest(with_attack(good), FIELDS + trusted)[0] == []
