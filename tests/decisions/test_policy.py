"""Rules, lists, guards and segments, in the order in which they decide."""

import itertools
import json
import re
import time
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from fraudgate import Costs, Gate, InvalidTransaction, Scorer
from fraudgate.bundles.bundle import Bundle
from fraudgate.bundles.manifest import Guard
from fraudgate.decisions.actions import CODES, NAMES
from fraudgate.decisions.loading import PolicyText
from fraudgate.decisions.policy import Policy
from fraudgate.decisions.ruling import Ruling, Step, Verdict
from fraudgate.errors import PolicyError
from fraudgate.jobs import policies
from fraudgate.jobs.lists import Editor, listings
from fraudgate.ledger import Actor, Configuration
from fraudgate.steering import load_for
from harness import run

CARD, OTHER_CARD = "4111111111111111", "5555555555554444"
ORDER = ["approve", "challenge", "review", "decline"]
ME = Actor("me", "a test")
_ids = itertools.count()


def rule(name, when, then="decline", **more):
    keys = {"name": name, "when": when, "then": then} | more
    return "[[rule]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


def test_the_first_match_decides_and_a_mild_rule_never_softens_what_follows():
    def by_the_manual(matched, fallback):
        if not matched:
            return None, fallback
        (name, action), later = matched[0], by_the_manual(matched[1:], fallback)
        is_mild = action in ("challenge", "review")
        return later if is_mild and ORDER.index(later[1]) > ORDER.index(action) else (name, action)

    costs = Costs(review=0.6, challenge=0, challenge_stop_rate=0.8, challenge_abandon_rate=0.1)
    by_costs = {0.001: "approve", 0.05: "challenge", 0.33: "review", 0.9: "decline"}
    patterns = np.array(list(itertools.product([False, True], repeat=4))).T
    for actions, shadowed in itertools.product(itertools.product(ORDER, repeat=4), [None, 1]):
        steps = [
            Step(str(at), "rule", CODES[x], "shadow" if at == shadowed else "live", "") for at, x in enumerate(actions)
        ]
        ruling = Ruling([Verdict(list(itertools.compress(steps, each))) for each in patterns.T])
        for probability, fallback in by_costs.items():
            decided = Policy(costs).settle(ruling, np.full(16, probability), np.zeros(16))
            chosen = {row: int(step.name) for row, step in decided.deciders.items()}
            live = [[(at, actions[at]) for at in each.nonzero()[0] if at != shadowed] for each in patterns.T]
            found = [(chosen.get(row), NAMES[code]) for row, code in enumerate(decided.actions.tolist())]
            assert found == [by_the_manual(each, fallback) for each in live]


class Desk:
    """A gate on a ledger, and what the commands would do to it."""

    def __init__(self, bundle, ledger, **costs):
        self.gate, self.ledger = Gate(Scorer(bundle, costs=Costs(**costs), cold_start=True), ledger), ledger

    def apply(self, text):
        scorer = self.gate.scorer
        loaded = load_for(self.ledger, Configuration.of(scorer.bundle), PolicyText(text), scorer.costs, strict=True)
        applied = policies.apply(self.ledger, loaded, ME)
        self.gate.refresh()
        return applied

    @property
    def editor(self):
        return Editor(self.ledger, self.gate.scorer.schema, self.gate.scorer.hiders)

    def add(self, name, field, *values, expires_at=None, replace=False):
        editor = self.editor
        editor.add(ME, name, editor.entries(editor.field(field), values, str), expires_at, replace=replace)
        self.gate.refresh()

    def pay(self, **fields):
        at = next(_ids)
        example = self.gate.scorer.bundle.manifest.examples["legitimate"]
        return self.gate.score(example | {"transaction_id": f"t{at}", "card": f"c{at}", "merchant": f"m{at}"} | fields)

    def decided(self, **fields):
        result = self.pay(**fields)
        return result.decision, result.rule


def with_guards(bundle, *guards):
    return Bundle.of(bundle.manifest.model_copy(update={"guards": guards}), bundle.files)


@pytest.fixture
def bundle(simulated):
    return with_guards(Bundle.read(simulated / "bundle"), Guard(name="huge", when="amount > 9000", reason="too much"))


@pytest.fixture
def desk(bundle, ledger):
    return Desk(bundle, ledger, false_negative=0.001)  # At this cost the model approves everything.


def test_lists_rules_and_guards_decide_in_their_order_and_are_recorded(desk):
    version = desk.apply(
        rule("watch", "amount > 100", mode="shadow")
        + rule("abroad", "abroad and amount between 500 and 600", "challenge")
        + rule("repeat", "card_count_10m >= 2", reason="a third payment in ten minutes")
    ).version
    desk.add("block", "card", "4111 1111 1111 1111")
    desk.add("allow", "Merchant", "friend")
    assert desk.decided() == ("approve", None)
    assert desk.decided(card=int(CARD), merchant="friend") == ("decline", "block")
    assert desk.decided(amount=9001) == ("decline", "huge")
    assert desk.decided(amount=9001, merchant="friend") == ("approve", "allow")
    assert desk.decided(amount=550, abroad=True, merchant="friend") == ("challenge", "abroad")
    *_, third = [desk.pay(card="again", merchant="friend", amount=150) for _ in range(3)]
    assert (third.rule, third.fraud_probability > 0) == ("repeat", True)
    assert [(each.code, each.message) for each in third.reason_codes] == [
        ("RULE_REPEAT", "a third payment in ten minutes")
    ]
    recorded = desk.ledger.lookup.decision(third.transaction_id)
    assert (recorded.policy_version, recorded.matched_rules) == (version, ["watch", "repeat", "allow"])

    sources = dict(pl.concat(desk.ledger.outcomes.read()).select("rule", "label_source").rows())
    assert sources == {None: "matured", "allow": "matured"} | dict.fromkeys(
        ["block", "huge", "abroad", "repeat"], "unknown"
    )


def test_a_passed_challenge_can_mature_and_be_charged_back(desk):
    desk.apply(rule("all", "true", "challenge"))
    passed, charged_back, failed = (desk.pay().transaction_id for _ in range(3))
    for payment, event in ((passed, "passed"), (charged_back, "passed"), (failed, "failed")):
        desk.gate.event(payment, f"challenge_{event}")
    desk.gate.feedback(charged_back, is_fraud=True)
    assert pl.concat(desk.ledger.outcomes.read())["label"].to_list() == [0, 1, None]


def test_a_rule_replaces_a_guard_until_it_expires_but_not_from_the_shadow(desk, monkeypatch):
    desk.apply(rule("huge", "amount > 5000", mode="shadow"))
    assert desk.decided(amount=9001) == ("decline", "huge")
    desk.apply(
        '[[rule]]\nname = "huge"\nmode = "off"\nexpires = 2100-01-01\n'
        + rule("old", "true")
        + "expires = 2020-01-01T00:00:00Z\n"
    )
    desk.add("block", "card", CARD, expires_at=4_000_000_000)
    assert (desk.decided(amount=9001), desk.decided(card=CARD)) == (("approve", None), ("decline", "block"))
    monkeypatch.setattr(time, "time", lambda: 4_200_000_000.0)
    assert (desk.decided(amount=9001), desk.decided(card=CARD)) == (("decline", "huge"), ("approve", None))


def test_the_first_segment_that_matches_replaces_the_costs_that_it_names(bundle, ledger):
    desk = Desk(bundle, ledger, false_negative=20, false_positive=2)
    desk.apply(
        '[[segment]]\nname = "gifts"\nwhen = "category = \'Gift_Cards\'"\nC_FN_RATE = 1.5\n'
        '[[segment]]\nname = "large"\nwhen = "amount > 10"\nC_FP = 5\nC_REVIEW = 1\n'
    )
    requests = [
        {"category": "gift_cards", "amount": 100},
        {"category": "fuel", "amount": 100},
        {"amount": 5, "category": "fuel"},
    ]
    expected = [("gifts", 2 / 172, None), ("large", 0.8, 0.05), (None, 2 / 22, None)]
    example = bundle.manifest.examples["legitimate"]
    batch = desk.gate.score_batch([example | each | {"transaction_id": f"b{at}"} for at, each in enumerate(requests)])
    for results in (batch, [desk.pay(**each) for each in requests]):
        assert [(each.segment, each.threshold, each.review_threshold) for each in results] == expected
    assert ledger.lookup.decision("b1").costs["C_FP"] == 5


def test_a_policys_own_fields_are_read_recorded_and_listed(desk):
    desk.apply(
        '[fields]\nbilling.country = "text"\nip = "text"\nitems = "number"\n'
        + rule("embargo", "billing.country in @embargoed or billing.country = 'xx'")
        + rule("not-home", "not billing.country in @home and items > 3", "review")
    )
    desk.add("embargoed", "billing.country", "KP")
    desk.add("home", "billing.country", "FR")
    desk.add("block", "ip", "203.0.113.77/24", "2001:DB8::/32", "198.51.100.1")
    assert desk.decided(billing={"country": "kp"}) == desk.decided(billing={"country": "XX"}) == ("decline", "embargo")
    assert desk.decided(billing={"country": "DE"}, items="4") == ("review", "not-home")
    assert desk.decided(items=4) == desk.decided(billing={"country": "fr"}, items=4) == ("approve", None)
    for address in ("203.0.113.255", "::ffff:203.0.113.1", "2001:0db8:0:0::1", "198.51.100.1"):
        assert desk.decided(ip=address) == ("decline", "block"), address
    for address in ("203.0.114.0", "2001:db9::1", "198.51.100.2", "unknown"):
        assert desk.decided(ip=address) == ("approve", None), address
    inputs = desk.ledger.lookup.decision(desk.pay(billing={"country": "DE"}, ip=f"x {CARD}").transaction_id).inputs
    assert (inputs["billing.country"], CARD in inputs["ip"]) == ("DE", False)
    assert desk.ledger.lookup.decision(desk.pay(items=int(CARD), ip="1.5E+15").transaction_id).inputs["items"] is None
    with pytest.raises(InvalidTransaction, match="items: must be a number"):
        desk.pay(items="many")


def test_entities_values_are_matched_and_never_stored(desk):
    text = f"# Stolen: {CARD}\n" + rule("stolen", f"card in ('{CARD}', 123) or \"merchant\" = 'Shady'")
    desk.apply(text)
    desk.add("block", "card", OTHER_CARD)
    for fields in ({"card": "4111-1111-1111-1111"}, {"card": "123"}, {"merchant": "Shady"}):
        assert desk.decided(**fields) == ("decline", "stolen")
    stored = repr([desk.ledger.changes.read(), listings(desk.ledger, most=9)])
    assert not re.search(f"{CARD}|{OTHER_CARD}|Shady", stored)
    assert not desk.apply(desk.ledger.changes.latest("policy")).changed
    desk.apply("# Ask ann@example.com\n" + rule("a", "card = 'ann@example.com'"))
    assert "ann@" not in desk.ledger.changes.latest("policy")
    for when in (f"category like '%{CARD}%'", f"true -- {CARD}"):
        with pytest.raises(PolicyError, match="line 3 has a card number"):
            desk.apply(rule("a", when))


def test_entries_are_removed_replaced_and_shown(desk):
    desk.add("block", "card", *map(str, range(70_000)))
    desk.add("block", "category", "Travel")
    (listing,) = listings(desk.ledger, "block", most=2)
    assert (listing.fields, listing.entries[0].value) == ({"card": 70_000, "category": 1}, "travel")
    assert desk.editor.remove(ME, "block", "card", 69_999)
    assert not desk.editor.remove(ME, "block", "card", 69_999)
    assert desk.editor.remove(ME, "block", "card", listing.entries[1].value)
    assert listings(desk.ledger)[0].size == 69_999
    assert (desk.decided(card=69_999)[1], desk.decided(card=5)[1]) == (None, "block")
    desk.add("block", "card", CARD, replace=True)
    assert [desk.decided(**each)[1] for each in ({"card": 5}, {"card": CARD}, {"category": "TRAVEL"})] == [
        None,
        "block",
        "block",
    ]
    with pytest.raises(PolicyError, match="no range"):
        desk.add("block", "card", "1", "10.0.0.0/33")
    for slip in ("192.0.2.1-192.0.2.50", "100.67.*.*", "fgh1_abc", f"{CARD},stolen", f"{CARD}\n{OTHER_CARD}"):
        with pytest.raises(PolicyError, match="has not changed"):
            desk.add("block", "card", slip)
    with pytest.raises(PolicyError, match="is written block"):
        desk.add("Block", "card", "1")
    assert listings(desk.ledger)[0].size == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (rule("a", "card_count_1hr > 3"), 'rule "a": `card_count_1hr` at character 1 .* Did you mean card_count_1h'),
        (rule("a", "amount", mode="shadow"), "true or false is needed"),
        (rule("a", "card like '4%'"), "kept as a hash"),
        (rule("a", "amount in @big"), "text field"),
        (rule("a", "true", "block"), "then"),
        (rule("a", "true") * 2, "two rules"),
        (rule("block", "true"), "choose another"),
        (rule("a, b", "true"), "letters, digits"),
        (rule("a", "true", expires="soon"), "expires"),
        ('[[rule]]\nname = "a"\nwhen = "true"\n', "no `then`"),
        ('[[rules]]\nname = "a"\n', "Did you mean rule"),
        ('[[segment]]\nname = "s"\nwhen = "true"\nC_FN_RAT = 1\n', "Did you mean C_FN_RATE"),
        ('[[segment]]\nname = "s"\nwhen = "true"\nC_FN = -1\n', 'segment "s": C_FN'),
        ('[[segment]]\nname = "s"\nwhen = "true"\nC_CHALLENGE = 1\n', "CHALLENGE_STOP_RATE"),
        ('[fields]\namount = "text"\n', "number in the bundle"),
        ('[fields]\nis_fraud = "boolean"\n', "the label"),
        ("[rates]\nUSD = 1.1\n", "currency column"),
        ("[[rule", "not TOML"),
        ('[fields]\nCard_Count_1h = "number"\n', "already names"),
        ('[fields]\nfoo = "text"\nFoo = "text"\n', "already names"),
        (rule("a", "fraud_probability > 80"), "from 0 to 1"),
        (rule("a", "merchant in ('10.0.0.0/8')"), "Put it in a list"),
        (rule(CARD, "true"), "card number"),
    ],
)
def test_a_bad_policy_is_refused_with_its_place(bundle, text, message):
    with pytest.raises(PolicyError, match=message):
        Scorer(bundle, costs=Costs()).under(PolicyText(text), strict=True)


def test_a_bundle_that_lacks_a_live_rules_field_is_refused_and_one_that_serves_keeps_its_policy(desk, plain):
    other = Desk(Bundle.read(plain / "bundle"), desk.ledger)
    other.apply(rule("large", "amount > 100"))
    desk.apply(rule("watch", "card_count_1h > 3", mode="shadow"))
    other.gate.refresh()
    assert other.gate.scorer.policy.version == desk.gate.scorer.policy.version
    desk.apply(rule("fast", "card_count_1h > 3"))
    other.gate.refresh()
    assert other.gate.scorer.policy.version not in (None, desk.gate.scorer.policy.version)
    with pytest.raises(PolicyError, match='rule "fast"'):
        Desk(Bundle.read(plain / "bundle"), desk.ledger)


def test_a_file_is_scored_under_a_pinned_policy_and_sees_reports_only_from_their_time(simulated, tmp_path):
    Path("policy.toml").write_text(
        rule("reported", "card_reported_frauds > 0") + rule("named", f"card = '{CARD}'", "review")
    )
    rows = [
        ("a", "01", "c", 1, "2025-03-03T12:00Z"),
        ("b", "02", "c", 0, ""),
        ("c", "04", "c", 0, ""),
        ("d", "04", CARD, 0, ""),
    ]
    Path("in.csv").write_text(
        "transaction_id,time,card,is_fraud,label_reported_at,merchant,category,channel,amount,abroad\n"
        + "".join("{},2025-03-{}T10:00Z,{},{},{},m,fuel,in_store,20,false\n".format(*row) for row in rows)
    )
    run(
        "score",
        "in.csv",
        "--model",
        simulated / "bundle",
        "--out",
        "out.csv",
        cwd=tmp_path,
        FRAUDGATE_POLICY="policy.toml",
    )
    assert pl.read_csv("out.csv")["rule"].to_list() == [None, None, "reported", "named"]
