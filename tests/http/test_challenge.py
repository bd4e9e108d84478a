"""The challenge, rules and segments: every other part against what /score answered."""

import json
from collections import Counter
from pathlib import Path

import polars as pl
import pytest
from typer.testing import CliRunner

from fraudgate import Scorer
from fraudgate.bundles.bundle import Bundle
from fraudgate.cli.whatif import commands
from fraudgate.jobs import promotion
from fraudgate.jobs.window import read_window
from fraudgate.ledger import Ledger
from fraudgate.monitoring.results import settled_decisions, summarise
from fraudgate.settings import Settings
from fraudgate_training.evaluation import page, wording
from fraudgate_training.evaluation.operating import Limits
from fraudgate_training.evaluation.report import measure
from fraudgate_training.evaluation.sample import Sample
from harness import Service, eventually

COSTS = {"C_FN": 100, "C_FP": 10, "C_CHALLENGE": 0.2, "CHALLENGE_STOP_RATE": 0.9, "CHALLENGE_ABANDON_RATE": 0.05}
POLICY = """
[fields]
country = "text"

[[segment]]
name = "large"
when = "amount > 50"
C_FN = 900
CHALLENGE_STOP_RATE = 0.6

[[rule]]
name = "abroad"
when = "country = 'XX' and anomaly_score > 0.5"
then = "decline"

[[rule]]
name = "noisy"
when = "noise > 1.5"
then = "challenge"

[[rule]]
name = "watching"
when = "fraud_probability > 0.3"
then = "decline"
mode = "shadow"
"""


@pytest.fixture(scope="module")
def busy(plain, tmp_path_factory):
    """Two workers that have decided 1,000 payments under the policy, all labelled; and a row for each."""
    folder = tmp_path_factory.mktemp("challenge")
    frame = pl.read_csv(plain / "payments.csv").head(1000).with_row_index("transaction_id")
    frame = frame.with_columns(country=pl.when(pl.col("transaction_id") % 20 == 0).then(pl.lit("XX")))
    frame.write_csv(folder / "payments.csv")
    (folder / "policy.toml").write_text(POLICY)
    settings = {
        "FRAUDGATE_POLICY": "policy.toml",
        "FRAUDGATE_SHADOW": plain / "bundle",
        "FRAUDGATE_MONITOR_SECONDS": 0.1,
    }
    with Service(folder, "--model", plain / "bundle", "--workers", 2, **settings, **COSTS) as service:
        eventually(lambda: service.metric("fraudgate_shadow_up"))
        rows = []
        for part in frame.iter_slices(100):
            sent = {"transactions": part.to_dicts()}
            results = service.post("/score/batch", json=sent, headers={"connection": "close"}).json()["results"]
            rows += [row | result for row, result in zip(part.to_dicts(), results, strict=True)]
        labels = [{"transaction_id": row["transaction_id"], "is_fraud": bool(row["Class"])} for row in rows]
        service.post("/feedback", json=labels).raise_for_status()
        yield service, rows


@pytest.fixture
def in_force(busy, monkeypatch):
    for name, value in (COSTS | {"FRAUDGATE_LEDGER": busy[0].folder / "fraudgate.db"}).items():
        monkeypatch.setenv(name, str(value))


def stop_rate(row):
    return 0.6 if row["segment"] else 0.9


def cost_of(row, fraud=None):
    fraud, missed = row["Class"] if fraud is None else fraud, 900 if row["segment"] else 100
    challenge = 0.2 + fraud * (1 - stop_rate(row)) * missed + (1 - fraud) * 0.05 * 10
    return {"approve": fraud * missed, "challenge": challenge, "decline": (1 - fraud) * 10}[row["decision"]]


def by_hand(rows):
    challenged, declined = ([row for row in rows if row["decision"] == each] for each in ("challenge", "decline"))
    assert challenged
    return {
        "declines": len(declined),
        "challenges": len(challenged),
        "frauds_caught": sum(row["Class"] for row in declined)
        + sum(row["Class"] * stop_rate(row) for row in challenged),
        "good_lost_to_challenge": 0.05 * sum(1 - row["Class"] for row in challenged),
        "cost": sum(map(cost_of, rows)),
    }


def assert_agrees(totals, segments, rows):
    parts = {name: [row for row in rows if (row["segment"] or "(no segment)") == name] for name in segments}
    assert list(parts) == ["large", "(no segment)"]
    for found, part in [(totals, rows), *zip(segments.values(), parts.values(), strict=True)]:
        expected = by_hand(part)
        assert {name: found[name] for name in expected} == pytest.approx(expected)


def whatif(*arguments):
    done = CliRunner().invoke(commands, list(map(str, arguments)), catch_exceptions=False)
    return done.stdout, {line[:34].strip(): line[34:].split() for line in done.stdout.splitlines()}


def test_the_consoles_whatif_is_what_the_service_did(busy):
    service, rows = busy
    found = service.post("/admin/whatif", json={}).json()["in_force"]
    assert_agrees(found["consequences"], found["segments"], rows)


@pytest.mark.parametrize("change", [{}, {"challenge": False}, {"C_REVIEW": 3, "C_CHALLENGE": 0}])
def test_each_point_of_the_curve_stops_what_its_costs_would(busy, change):
    service, _ = busy
    forecast = service.post("/admin/whatif", json=change).json()
    assert forecast["curve"][20]["cost"] == pytest.approx(forecast["proposed"]["consequences"]["cost"])
    for at, missed in ((0, 10_000), (10, 1000), (30, 10), (40, 1)):
        alone = service.post("/admin/whatif", json=change | {"C_FN": missed}).json()["proposed"]["consequences"]
        assert forecast["curve"][at]["stopped"] == alone["declines"] + alone["reviews"] + alone["challenges"]


@pytest.mark.usefixtures("in_force")
def test_the_command_agrees_on_the_ledger_and_on_the_file_and_turns_the_challenge_off(busy, plain):
    service, rows = busy
    (said, lines), expected = whatif("--no-challenge"), by_hand(rows)
    off = service.post("/admin/whatif", json={"challenge": False}).json()
    assert f"policy {service.get('/model').json()['policy_version']} (2 live rules, 1 segment)" in said
    assert lines["Challenges"][::2] == [str(expected["challenges"]), str(off["proposed"]["consequences"]["challenges"])]
    costs = expected["cost"], off["proposed"]["cost_as_in_force"]
    assert lines["Total cost at the costs in force+"] == [f"{cost:,.2f}" for cost in costs]
    assert f"| large        | {sum(row['segment'] == 'large' for row in rows)} " in said
    assert said.endswith(off["env"] + "\n")
    assert "\nC_CHALLENGE=\n" in said
    assert (
        whatif(service.folder / "payments.csv", "--model", plain / "bundle", "--with-ledger", "--no-challenge")[0]
        == said
    )


@pytest.mark.usefixtures("in_force")
def test_the_report_agrees_with_the_service(busy, plain, monkeypatch):
    service, rows = busy
    monkeypatch.setenv("FRAUDGATE_POLICY", str(service.folder / "policy.toml"))
    scorer = Scorer.load(plain / "bundle")
    sample = Sample.of_file(scorer.bundle, service.folder / "payments.csv", models=[scorer.model.name])
    report = measure(sample, scorer.costs, scorer.model.name, limits=Limits(), learning_curves={})
    page.write(report, Path())
    found = json.loads(Path("report.json").read_text())
    assert_agrees(found["totals"], found["segments"], rows)
    assert report.deciding.cost == pytest.approx(by_hand(rows)["cost"])
    assert report.deciding.cost_of_approving_all == sum(row["Class"] * (900 if row["segment"] else 100) for row in rows)
    assert {rule.name: rule.matches for rule in report.rules}["noisy"] == sum(row["noise"] > 1.5 for row in rows)
    assert "RULE_NOISY" in [reason.code for reason in report.reasons.codes]
    for text in (Path("report.html").read_text(), wording.summary(report)):
        assert all(each in text for each in ("only challenged", "(no segment)", report.policy_version))

    # A policy for another bundle is left out, and said to be.
    Path("other.toml").write_text(POLICY.replace("noise >", "colour >"))
    monkeypatch.setenv("FRAUDGATE_POLICY", "other.toml")
    without = measure(sample, scorer.costs, scorer.model.name, limits=Limits(), learning_curves={})
    assert (without.segments, "FRAUDGATE_POLICY is left out" in without.notes[-1]) == ({}, True)


@pytest.mark.usefixtures("in_force")
def test_promotion_prices_each_payment_as_the_service_decided_it(busy, plain, monkeypatch):
    service, rows = busy
    monkeypatch.setenv("FRAUDGATE_POLICY", str(service.folder / "policy.toml"))
    settings = Settings.load()
    with Ledger.open(settings, create=False) as ledger:
        scorer = promotion.servable(Bundle.read(plain / "bundle"), settings, ledger)
        window = read_window(ledger, scorer.schema, pl.concat(ledger.outcomes.read()))
    assert promotion._costs(scorer, window).tolist() == pytest.approx([cost_of(row) for row in rows])


def test_rules_and_segments_are_counted_over_all_workers(busy):
    service, rows = busy
    for rule in ("abroad", "noisy", "watching"):
        assert service.metric("fraudgate_rule_decisions_total", rule=rule) == sum(row["rule"] == rule for row in rows)
    matches = sum(row["fraud_probability"] > 0.3 for row in rows)
    assert service.metric("fraudgate_rule_matches_total", rule="watching") == matches > 0
    for decision, count in Counter(row["decision"] for row in rows if row["segment"]).items():
        assert service.metric("fraudgate_segment_decisions_total", segment="large", decision=decision) == count
    assert service.metric("fraudgate_policy_info", version=service.get("/model").json()["policy_version"]) == 1


def test_the_shadow_is_priced_by_segment_and_the_alarms_see_only_the_models_decisions(busy):
    service, rows = busy
    cost = pytest.approx(by_hand(rows)["cost"])
    eventually(lambda: service.metric("fraudgate_shadow_settled_cost", side="live") == cost)
    assert service.metric("fraudgate_shadow_settled_cost", side="shadow") == cost
    tests = [row for row in rows if not row["rule"] and row["decision"] != "challenge"]
    with Ledger(service.folder / "fraudgate.db") as ledger:
        found = summarise(ledger, settled_decisions(ledger, 1000, maturity=0, now=2e10))
    assert (found.payments, found.cost) == (len(tests), sum(map(cost_of, tests)))
    assert found.expected_cost == pytest.approx(sum(cost_of(row, row["fraud_probability"]) for row in tests))
