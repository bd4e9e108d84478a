"""Policies and lists through the service and the commands, and backtests against what the service then does."""

import json
import random
from collections import Counter
from pathlib import Path

import polars as pl
import pytest

from fraudgate import Costs, Gate, Scorer
from fraudgate.decisions.actions import NAMES
from fraudgate.decisions.loading import PolicyText
from fraudgate.jobs import cases, policies
from fraudgate.jobs.lists import Editor
from fraudgate.ledger import Actor, Ledger
from fraudgate.settings import Settings
from fraudgate.steering import steered
from harness import eventually, run

LARGE = '[[rule]]\nname = "large"\nwhen = "amount > 100"\nthen = "decline"\n'
PAYMENT = {"a": 0, "b": 0, "noise": 0, "Amount": 200}


def rules_of(services, **fields):
    return {each.post("/score", json=PAYMENT | fields).raise_for_status().json()["rule"] for each in services}


def test_a_change_reaches_every_replica_and_a_bad_one_changes_nothing(plain, serve, store, tmp_path):
    first, second = both = [serve("--model", plain / "bundle", **store) for _ in range(2)]
    assert first.get("/admin/policy").text == ""
    applied = first.put("/admin/policy", params={"note": "why"}, content='[fields]\nip = "text"\n' + LARGE).json()
    eventually(lambda: rules_of(both) == {"large"})
    refused = second.put("/admin/policy", content=LARGE.replace("amount", "amont"))
    assert (refused.status_code, "Did you mean" in refused.json()["message"]) == (422, True)
    assert second.get("/model").json()["policy_version"] == applied["version"]

    entry = {"field": "ip", "value": "203.0.113.0/24", "note": "an attack"}
    assert second.post("/admin/lists/block", json=entry | {"field": "a"}).status_code == 422
    second.post("/admin/lists/block", json=entry | {"expires_at": "2100-01-01"}).raise_for_status()
    eventually(lambda: rules_of(both, ip="203.0.113.9") == {"block"})
    assert first.get("/admin/lists/block").json()["entries"][0]["note"] == "an attack"
    assert first.post("/admin/lists/block/remove", json=entry).json() == {"changed": True}
    eventually(lambda: rules_of(both, ip="203.0.113.9") == {"large"})

    # The commands find the bundle through the ledger.
    Path("ips.txt").write_text("# Known proxies\n198.51.100.7\n\n2001:db8::/32\n")
    assert "2 entries" in run("list", "import", "allow", "ip", "ips.txt", "--expires", "48h", cwd=tmp_path, **store)
    Path("policy.toml").write_text(run("policy", "show", cwd=tmp_path, **store) + 'mode = "shadow"\n')
    run("policy", "apply", "policy.toml", "--note", "too strict", cwd=tmp_path, **store)
    run("list", "add", "block", "ip", "-", stdin="192.0.2.1\n", cwd=tmp_path, **store)
    eventually(lambda: rules_of(both, ip="192.0.2.1") == {"block"})
    assert (rules_of(both), rules_of(both, ip="198.51.100.7")) == ({None}, {"allow"})
    assert "2001:db8::/32" in run("list", "show", "allow", cwd=tmp_path, **store)
    (tried,) = [
        each
        for each in json.loads(run("policy", "backtest", "policy.toml", "--json", cwd=tmp_path, **store))["steps"]
        if each["name"] == "large"
    ]
    assert tried["matches"] == sum(each.metric("fraudgate_decisions_total") for each in both)


def test_a_pinned_policy_is_read_again_on_a_reload_and_cannot_be_put(plain, serve):
    Path("policy.toml").write_text(LARGE)
    service = serve("--model", plain / "bundle", FRAUDGATE_POLICY="policy.toml", FRAUDGATE_LEDGER="off")
    assert (rules_of([service]), service.get("/admin/policy").text) == ({"large"}, LARGE)
    assert service.put("/admin/policy", content=LARGE).status_code == 409
    Path("policy.toml").write_text(LARGE.replace("amount", "total"))
    assert (service.reload()["event"], rules_of([service])) == ("reload_rejected", {"large"})
    Path("policy.toml").write_text(LARGE.replace('"large"', '"big"'))
    assert (service.reload()["event"], rules_of([service])) == ("reloaded", {"big"})


TESTS = [
    "amount > 60", "amount < 8", "card_count_24h >= 2", "merchant_count_1h >= 1", "card_reported_frauds > 0", "abroad",
    "card_idle_seconds is null", "amount > 2 * card_mean_30d", "category in ('FUEL', 'travel')", "channel like 'in%'",
    "fraud_probability > 0.002", "anomaly_score > 0.8", "merchant in @watched", "hour_of_day < 8", "card_new_merchant",
    "merchant_refused_24h > 0", "shop.country <> 'FR'", "card in @watched",
]  # fmt: skip
FIELDS = '[fields]\n"shop.country" = "text"\n'


def random_policy(chance):
    def when():
        return chance.choice([" and ", " and ", " or ", " and not "]).join(chance.sample(TESTS, chance.randint(2, 3)))

    text = FIELDS
    for at in range(6):
        then, mode = chance.choice(list(NAMES.values())), chance.choice(["live", "live", "live", "shadow"])
        text += f'[[rule]]\nname = "r{at}"\nwhen = "{when()}"\nthen = "{then}"\nmode = "{mode}"\n'
    return text + "".join(f'[[segment]]\nname = "s{at}"\nwhen = "{when()}"\nC_FN_RATE = {at + 5}\n' for at in range(2))


@pytest.mark.parametrize("seed", [0, 1])
def test_a_backtest_agrees_with_sending_the_same_payments_again(simulated, serve, store, request, seed):
    chance = random.Random(f"{seed}{len(store)}")
    rows = pl.read_csv(simulated / "payments.csv").head(1200).with_columns(pl.col("card").cast(str)).to_dicts()
    for row in rows:
        # Addresses stand in for merchants, so that a range has to be found among hashes.
        row |= {
            "merchant": f"10.0.{len(row['merchant'])}.{row['merchant'][1:]}",
            "shop": {"country": chance.choice(["FR", "de", None])},
        }
    parts = [rows[at : at + 200] for at in range(0, len(rows), 200)]
    steps = [(part, chance.sample(part, 8), chance.sample(part, 8)) for part in parts]
    entries = [
        ("watched", "merchant", "10.0.3.16/28"),
        ("block", "card", rows[3]["card"]),
        ("allow", "merchant", rows[9]["merchant"]),
    ]
    costs = {"C_CHALLENGE": 0.01, "CHALLENGE_STOP_RATE": 0.9, "CHALLENGE_ABANDON_RATE": 0.05, "C_REVIEW": 0.5}
    text, scorer = (
        random_policy(chance),
        Scorer.load(simulated / "bundle", costs=Settings.model_validate(costs).costs, cold_start=True),
    )

    with Ledger(store["FRAUDGATE_LEDGER"], hash_key=store.get("FRAUDGATE_HASH_KEY")) as ledger:
        gate = Gate(scorer, ledger, PolicyText(FIELDS))
        for part, frauds, refusals in steps:
            gate.score_batch(part)
            for fraud, refusal in zip(frauds, refusals, strict=True):
                gate.feedback(fraud["transaction_id"], is_fraud=True)
                gate.event(refusal["transaction_id"], "refused")
        editor = Editor(ledger, gate.scorer.schema, gate.scorer.hiders)
        for name, field, value in entries:
            editor.add(Actor("me"), name, editor.entries(editor.field(field), [value], str), None)
        tried = steered(scorer, ledger, PolicyText(text))
        scored = cases.scored_in_ledger(ledger, tried.policy, tried.schema, last=10_000)
    decisions = tried.policy.settle(scored.ruling, scored.probabilities, scored.payments.amounts)
    deciders, result = decisions.deciders, policies.backtest_of(scored, Counter())

    again = request.getfixturevalue("postgres").new_ledger() if len(store) > 1 else {"FRAUDGATE_LEDGER": "again.db"}
    service, replies = serve("--model", simulated / "bundle", FRAUDGATE_COLD_START=1, **again, **costs), []
    service.put("/admin/policy", content=text).raise_for_status()
    for name, field, value in entries:
        service.post(f"/admin/lists/{name}", json={"field": field, "value": value}).raise_for_status()
    for part, frauds, refusals in steps:
        replies += service.post("/score/batch", json={"transactions": part}).json()["results"]
        service.post(
            "/feedback", json=[{"transaction_id": each["transaction_id"], "is_fraud": True} for each in frauds]
        )
        service.post(
            "/events", json=[{"transaction_id": each["transaction_id"], "type": "refused"} for each in refusals]
        )

    segments = tried.policy.segment_names(decisions)
    expected = [
        (NAMES[code], at in deciders and deciders[at].name, segments[at]) for at, code in enumerate(decisions.actions)
    ]
    assert [(each["decision"], each["rule"] or False, each["segment"]) for each in replies] == expected
    assert result.with_policy.decisions == Counter(each["decision"] for each in replies)
    assert len({each["rule"] for each in replies}) > 3


def test_what_a_rule_adds_is_the_difference_that_removing_it_makes(simulated):
    scorer = Scorer.load(simulated / "bundle", costs=Costs(review=0.3, false_negative_rate=1))
    parts = [FIELDS] + [
        f'[[rule]]\nname = "{name}"\nwhen = "{when}"\nthen = "{then}"\n'
        for name, when, then in [
            ("mild", "amount > 150", "review"),
            ("trusted", "card_count_30d > 40", "approve"),
            ("strict", "abroad and amount > 80", "decline"),
        ]
    ]
    found = list(cases.cases_in_file(scorer.under(PolicyText("".join(parts))), simulated / "payments.csv"))

    def tried(text):
        return policies.backtest_of(cases.scored(found, scorer.under(PolicyText(text)).policy), Counter())

    whole, data = tried("".join(parts)), pl.read_csv(simulated / "payments.csv").filter(pl.col("amount") > 150)
    assert (whole.steps[0].matches, whole.steps[0].frauds) == (data.height, data["is_fraud"].sum())
    for part, step in zip(parts[1:], whole.steps, strict=False):
        without = tried("".join(parts).replace(part, "")).with_policy.cost.measured
        assert step.adds.measured == pytest.approx(without - whole.with_policy.cost.measured)
        assert step.adds.measured != 0
        shadowed = tried("".join(parts).replace(part, part + 'mode = "shadow"\n'))
        assert shadowed.with_policy.cost.measured == without
        assert next(each for each in shadowed.steps if each.name == step.name).adds == step.adds
