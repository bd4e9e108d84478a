"""The commands for keys and the change log, and what other commands record about who ran them."""

import json
import os
import pwd
from pathlib import Path

import pytest
from typer.testing import CliRunner

from fraudgate import Gate, InvalidTransaction, Scorer
from fraudgate.cli import app
from fraudgate.errors import SettingsError, Unavailable
from fraudgate.ledger import Actor, Ledger, suspension
from fraudgate.ledger.changes import Changes

USER = f"user:{pwd.getpwuid(os.getuid()).pw_name}"
CARD = "4111111111111111"
RELEASE = Path(__file__).parents[1] / "releases" / "0.1.0"


@pytest.fixture(autouse=True)
def _in_this_process(monkeypatch):
    monkeypatch.delenv("SUDO_USER", raising=False)
    monkeypatch.setenv("LOGNAME", "someone-else")
    monkeypatch.setattr(suspension, "defer_ctrl_z", lambda: None)


@pytest.fixture
def in_use(store, ledger, monkeypatch):
    for name, value in store.items():
        monkeypatch.setenv(name, value)
    return ledger


def fraudgate(*arguments):
    # With colour on, escapes are passed through as they would be to a terminal.
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, color=True)


def test_a_key_is_printed_once_and_its_name_is_free_again_when_it_is_revoked(in_use, monkeypatch):
    monkeypatch.setenv("FRAUDGATE_ADMIN_KEYS", "s3cret")
    first = fraudgate("keys", "add", "ana", "--role", "analyst", "--note", "joined")
    assert (len(first.stdout.split()), "first key" in first.stderr) == (1, True)
    with pytest.raises(SettingsError, match="keys revoke ana"):
        fraudgate("keys", "add", "Ana", "--role", "admin")
    assert "Key checks stay on" in fraudgate("keys", "revoke", "ana").stderr
    with pytest.raises(SettingsError, match="no key in use"):
        fraudgate("keys", "revoke", "ana")
    assert "first key" not in fraudgate("keys", "add", "ana", "--role", "admin").stderr
    listed = fraudgate("keys", "list").stdout
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in listed.splitlines()[2:]]
    assert [(name[:4], role, bool(revoked)) for name, role, _, revoked in rows] == [
        ("ana", "analyst", True),
        ("ana", "admin", False),
        ("env:", "admin", False),
    ]
    assert not [key for key in (first.stdout.strip(), "s3cret") if key in listed]
    logged = json.loads(fraudgate("changes", "--json").stdout)
    assert [(each["actor"], each["old"], each["new"], each["reason"]) for each in logged] == [
        (USER, None, "admin", None),
        (USER, "analyst", None, None),
        (USER, None, "analyst", "joined"),
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ana", "--role", "analist"], "Did you mean"),
        *[([name, "--role", "admin"], "ASCII letters") for name in ("", "user:root", "a\x1b[2J", "a\n", "a" * 65)],
        (["Anonymous", "--role", "admin"], "without a key"),
        ([CARD, "--role", "admin"], "card number"),
        (["ana", "--role", "admin", "--note", "n" * 1001], "1,000"),
    ],
)
def test_a_bad_key_is_refused_before_a_ledger_is_made(arguments, message):
    with pytest.raises(SettingsError, match=message):
        fraudgate("keys", "add", *arguments)
    assert not Path("fraudgate.db").exists()


def test_changes_are_short_and_a_note_cannot_steer_the_terminal(in_use):
    rules = "".join(f'[[rule]]\nname = "r{each}"\nwhen = "amount > {each}"\nthen = "review"\n' for each in range(30))
    in_use.changes.set(Actor("ana"), "policy", "v1", rules)
    note = f"\x1b]0;title\x07\x9b2J\n#9 forged\u202e \udcff {CARD[:8]}\0{CARD[8:]} café"
    in_use.changes.set(Actor("ana", note), "policy", "v2", rules.replace("> 17", "> 170"))
    for cost in (10.0, 0.5):
        in_use.changes.set(Actor("ops"), "costs", None, json.dumps({"C_FN": cost, "C_FP": 1.0}))
    shown, as_json = fraudgate("changes").stdout, fraudgate("changes", "--json").stdout
    costs, _, edited, first = (each.splitlines()[1:] for each in shown.split("\n\n"))
    assert costs == ["    C_FN: 10 -> 0.5"]
    assert [line.strip() for line in edited if line[4] in "+-"] == ['- when = "amount > 17"', '+ when = "amount > 170"']
    assert (len(first), "100 more lines" in first[-1]) == (21, True)
    assert edited[-1] == rf"    reason: \x1b]0;title\x07\x9b2J\n#9 forged\u202e ? {in_use.hasher.entity(CARD)} café"
    assert (shown + as_json).replace("\n", "").isprintable()
    (latest,) = json.loads(fraudgate("changes", "--kind", "policy", "--last", 1, "--json").stdout)
    assert (latest["subject"], latest["old"]) == ("v2", rules)


def test_labels_from_a_file_or_python_keep_their_user_source_and_note(in_use, plain):
    gate = Gate(Scorer.load(plain / "bundle"), in_use)
    gate.score({"transaction_id": "t", "a": 0, "b": 0, "noise": 0, "Amount": 200})
    Path("disputes.csv").write_text("transaction_id\nt\n")
    with pytest.raises(SettingsError, match=r"--source.*64"):
        fraudgate("labels", "disputes.csv", "--all-fraud", "--source", "s" * 65)
    fraudgate("labels", "disputes.csv", "--all-fraud", "--source", CARD, "--note", "March")
    for note in ("n" * 1001, "a\0b", 5):
        with pytest.raises(InvalidTransaction, match="note"):
            gate.feedback("t", is_fraud=False, note=note)
    gate.feedback("t", is_fraud=False, source="", note="n" * 1000)
    assert [(each.author, each.source, each.note) for each in in_use.lookup.decision("t").label_history] == [
        (USER, in_use.hasher.entity(CARD), "March"),
        (USER, None, "n" * 1000),
    ]


def test_promotions_and_rollbacks_are_logged_and_do_not_wait_for_a_ledger(plain, monkeypatch):
    old, new = (Scorer.load(each).bundle.version for each in (RELEASE / "plain", plain / "bundle"))
    assert "not in the ledger's change log" in fraudgate("promote", RELEASE / "plain", "--model", "store").stderr
    monkeypatch.setenv("SUDO_USER", "ana")
    with Ledger("fraudgate.db") as ledger:
        fraudgate("promote", plain / "bundle", "--model", "store", "--force", "--note", "retrained")
        fraudgate("rollback", "--model", "store", "--note", "too strict")
        logged = ledger.changes.read(kind="promotion")
    assert {each.actor for each in logged} == {f"user:ana as {USER[5:]}"}
    assert [(json.loads(each.old)["bundle"], each.subject, each.reason) for each in logged] == [
        (new, old, "too strict"),
        (old, new, "retrained"),
    ]
    assert "evidence: untested" in fraudgate("changes").stdout


def test_a_start_that_fails_halfway_logs_nothing(in_use, plain, monkeypatch):
    add = Changes.add

    def fail_at_the_costs(self, actor, kind, *values):
        if kind == "costs":
            raise Unavailable
        return add(self, actor, kind, *values)

    monkeypatch.setattr(Changes, "add", fail_at_the_costs)
    with pytest.raises(Unavailable):
        Gate(Scorer.load(plain / "bundle"), in_use).announce("a start")
    assert (in_use.changes.read(), in_use.configurations.serving()) == ([], None)
