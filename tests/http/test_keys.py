"""Named keys and their roles, labels' authors and the change log, through real services."""

import json
import os
import pwd
from pathlib import Path

import pytest
from starlette.routing import Route

from fraudgate.errors import Unavailable
from fraudgate.http import keyring
from fraudgate.http.access import Roles
from fraudgate.ledger import Actor, Ledger
from fraudgate.settings import Settings
from harness import eventually, run
from ledger_sql import sql

OPS = Actor("user:ops")
PAYMENT = {"a": 0, "b": 0, "noise": 0, "Amount": 200}
CARD = "4111111111111111"
# As docs/access.md has them. Any other route is for admin alone.
RIGHTS = {
    "scoring": {"POST /score", "POST /score/batch", "POST /events", "GET /model"},
    "reporting": {"POST /feedback", "POST /events"},
    "analyst": {
        *("POST /feedback", "GET /decisions/{id}", "GET /model", "GET /admin/policy", "GET /admin/changes"),
        *("GET /admin/now", "GET /admin/flagged", "GET /admin/decision", "GET /admin/trial-form"),
        *("POST /admin/trial", "POST /admin/whatif", "GET /admin/lists", "GET /admin/lists/{name}"),
        *("POST /admin/lists/{name}", "POST /admin/lists/{name}/remove"),
    },
}


def bearer(key):
    return {"authorization": f"Bearer {key}"}


def test_each_role_has_its_routes_and_what_it_does_is_under_its_name(plain, serve, store, ledger):
    service = serve("--model", plain / "bundle", FRAUDGATE_API_KEYS="pay", FRAUDGATE_ADMIN_KEYS="ops", **store)
    keys = {role: ledger.keys.add(OPS, f"the-{role}", role) for role in (*RIGHTS, "admin")}
    eventually(lambda: service.get("/model", headers=bearer(keys["admin"])).is_success)
    paths = service.get("/openapi.json").json()["paths"]
    routes = {f"{verb.upper()} {path}": it for path in paths for verb, it in paths[path].items() if "security" in it}
    rights = RIGHTS | {"admin": routes.keys() - {"POST /score", "POST /score/batch"}}

    def let_in(key):
        replies = {each: service.request(*each.split(), content="?", headers=bearer(key)) for each in routes}
        return {each for each, reply in replies.items() if reply.status_code != 401}

    for role, key in [*keys.items(), ("scoring", "pay"), ("admin", "ops")]:
        assert let_in(key) == rights[role] == {each for each in routes if role in routes[each]["x-roles"]}
    analyst = bearer(keys["analyst"])
    assert service.head("/admin/policy", headers=analyst).status_code == 200
    assert service.delete("/admin/lists/block", headers=analyst).status_code == 405

    # A short body takes the shortcut, one in chunks goes through FastAPI, and a long one runs on another thread.
    service.post("/score", json=PAYMENT | {"transaction_id": "t"}, headers=bearer("pay")).raise_for_status()
    label = {"transaction_id": "t", "is_fraud": True, "author": "someone else"}
    for key, content in [
        (keys["reporting"], json.dumps(label | {"source": "chargeback", "note": f"Card {CARD}"})),
        ("ops", iter([json.dumps(label | {"is_fraud": False}).encode()])),
        (keys["analyst"], json.dumps([label]) + " " * 100_000),
    ]:
        assert service.post("/feedback", content=content, headers=bearer(key)).json()["recorded"] == 1
    history = service.get("/decisions/t", headers=analyst).json()["label_history"]
    assert [each["author"] for each in history] == [
        "the-reporting",
        ledger.keys.name_in_environment("ops"),
        "the-analyst",
    ]
    assert (history[0]["source"], history[0]["note"]) == ("chargeback", f"Card {ledger.hasher.entity(CARD)}")

    service.put("/admin/policy?note=why", content='[fields]\nip = "text"', headers=bearer(keys["admin"]))
    service.post("/admin/lists/block", json={"field": "ip", "value": "192.0.2.1"}, headers=analyst)
    ledger.keys.revoke(Actor("user:ops", "left"), "the-analyst")
    eventually(lambda: service.get("/model", headers=analyst).status_code == 401)
    service.headers.update(bearer("ops"))
    first = service.get("/admin/changes", params={"limit": 3}).json()
    assert [(each["kind"], each["actor"], each["reason"]) for each in first["changes"]] == [
        ("key", "user:ops", "left"),
        ("list", "the-analyst", None),
        ("policy", "the-admin", "why"),
    ]
    rest = service.get("/admin/changes", params={"before": first["older"], "kind": "key", "limit": 4}).json()
    assert ([each["new"] for each in rest["changes"]], rest["older"]) == (list(keys)[::-1], None)
    assert service.get("/admin/changes?kind=keys").status_code == 422
    stored = str([sql(ledger).execute(f"SELECT * FROM {table}") for table in ("access_keys", "changes", "labels")])
    assert not [secret for secret in (*keys.values(), CARD) if secret in stored + service.log.read_text()]


def test_the_first_key_closes_a_running_service_and_nothing_opens_it_again(plain, serve, tmp_path):
    service = serve("--model", plain / "bundle")
    assert service.post("/score", json=PAYMENT).status_code == 200
    (key,) = run("keys", "add", "shop", "--role", "scoring", cwd=tmp_path).splitlines()
    eventually(lambda: service.post("/score", json=PAYMENT).status_code == 401)
    assert service.post("/score", json=PAYMENT, headers=bearer(key)).status_code == 200
    with Ledger("fraudgate.db") as ledger:
        ledger.keys.revoke(OPS, "shop")
        eventually(lambda: service.post("/score", json=PAYMENT, headers=bearer(key)).status_code == 401)
        before = ledger.changes.newest()
        for setting in ("FRAUDGATE_LEDGER=other.db", "FRAUDGATE_LEDGER=off", "FRAUDGATE_SCORER=none"):
            Path(".env").write_text(f"C_FN=50\n{setting}")
            assert service.reload()["event"] == "reload_rejected"
        assert (ledger.changes.newest(), Path("other.db").exists()) == (before, False)

        Path(".env").write_text("C_FN=99")
        assert [service.reload()["event"] for _ in range(2)] == ["reloaded"] * 2
        assert service.post("/score", json=PAYMENT).status_code == 401
        service.kill()
        again = serve("--model", plain / "bundle", "--host", "0.0.0.0")
        assert again.post("/score", json=PAYMENT).status_code == 401
        (change,) = [each for each in ledger.changes.read() if each.seq > before]
    assert (json.loads(change.old)["C_FN"], json.loads(change.new)["C_FN"]) == (10, 99)
    assert change.reason == "the service reloaded"
    assert change.actor.endswith(pwd.getpwuid(os.getuid()).pw_name)


def test_a_named_key_is_not_trusted_for_long_without_the_ledger(monkeypatch):
    monkeypatch.setenv("FRAUDGATE_ADMIN_KEYS", "ops")
    monkeypatch.setattr(keyring, "TRUSTED_SECONDS", 0.3)

    def name_of(key):
        try:
            return ring.caller(key).name
        except Unavailable:
            return "unavailable"

    with Ledger("fraudgate.db") as ledger:
        key = ledger.keys.add(OPS, "ana", "analyst").encode()
        ring = keyring.Keyring(Settings.load(), ledger, keyring.KeysRequired())
        ring.follow()
        try:
            sql(ledger).execute("ALTER TABLE access_keys RENAME TO away")
            eventually(lambda: name_of(key) == "unavailable")
            assert name_of(b"ops").startswith("env:")
            sql(ledger).execute("ALTER TABLE away RENAME TO access_keys")
            eventually(lambda: name_of(key) == "ana")
        finally:
            ring.stop()


def test_a_worker_whose_ledger_has_no_keys_stays_closed_if_another_has_seen_one():
    required = keyring.KeysRequired()
    with Ledger("keyed.db") as keyed, Ledger("keyless.db") as keyless:
        assert not keyring.Keyring(Settings.load(), keyless, required).is_required
        keyed.keys.add(OPS, "ana", "analyst")
        assert [keyring.Keyring(Settings.load(), each, required).is_required for each in (keyed, keyless)] == [True] * 2


@pytest.mark.parametrize(
    ("method", "path", "role"),
    [("GET", "/lists/block", "analyst"), ("PUT", "/lists/block", "admin"), ("GET", "/lists/all", "admin")],
)
def test_opening_a_route_opens_no_other_that_its_path_would_match(method, path, role):
    roles = Roles()
    routes = [
        Route("/lists/all", print, methods=["GET"]),
        Route(roles.open("/lists/{name}", to=["analyst"]), print, methods=["GET"]),
        Route("/lists/{name}", print, methods=["PUT"]),
    ]
    assert roles.of_request({"type": "http", "method": method, "path": path}, routes) == {role}
