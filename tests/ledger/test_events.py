"""Events, and what they do to labels, on SQLite and PostgreSQL."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random
from threading import Barrier

import numpy as np
import polars as pl
import pytest

from fraudgate import Gate, InvalidTransaction, Scorer
from fraudgate.bundles.bundle import Bundle
from fraudgate.errors import SettingsError, UnknownId
from fraudgate.http.feedback import label_each
from fraudgate.inputs.event_types import AUTHORIZED, EVENT_CODES, NO_EVENT, REFUNDED, REFUSED
from fraudgate.inputs.files.records import read_all
from fraudgate.inputs.files.table import Table
from fraudgate.inputs.labels import read_events, read_labels
from fraudgate.inputs.schema import SchemaFile
from fraudgate.jobs import cases
from fraudgate.jobs.backfill import backfill
from fraudgate.jobs.export import export
from fraudgate.jobs.window import read_window, settled
from fraudgate.monitoring.results import settled_decisions
from fraudgate_training.data import dataset
from harness import run
from ledger_sql import sql

GOOD = {"a": 0.1, "b": 0.2, "noise": 0.0, "Amount": 20.0}
BAD = GOOD | {"a": 4.0, "b": -3.0}
DAY = 86_400
CARD = "4111111111111111"


@pytest.fixture
def gate(plain, ledger):
    return Gate(Scorer.load(plain / "bundle"), ledger)


def approve(gate, ids):
    assert {each.decision for each in gate.score_batch(GOOD | {"transaction_id": each} for each in ids)} == {"approve"}


def stored(ledger):
    return sql(ledger).value("SELECT COUNT(*) FROM events")


def event(transaction_id, kind="refused", **others):
    return {"transaction_id": transaction_id, "type": kind, **others}


def test_events_over_http_count_once_and_are_listed_with_their_decision(plain, serve, store):
    service = serve("--model", plain / "bundle", **store)
    service.post("/score", json=GOOD | {"transaction_id": 7}).raise_for_status()
    refused = service.post("/events", json=[event(7), event("other")])
    assert (refused.status_code, refused.json()["problems"][0]["field"]) == (404, "1.transaction_id")
    assert service.get("/decisions/7").json()["events"] == []

    bodies = [
        event("7", code=51, at="2025-03-04T10:00:00+01:00"),
        event(7, code="another"),
        [event(7, "Authorised"), event(7, "authorized", code="00"), event(7)],
        [],
    ]
    replies = [service.post("/events", json=body).json() for body in bodies]
    assert [(each["recorded"], each["repeated"]) for each in replies] == [(1, 0), (0, 1), (1, 2), (0, 0)]
    listed = service.get("/decisions/7").json()["events"]
    assert [(each["type"], each["code"], each["at"]) for each in listed] == [
        ("refused", "51", "2025-03-04T09:00:00Z"),
        ("authorized", None, None),
    ]
    assert service.metric("fraudgate_request_duration_seconds_count", route="/events") == 5
    assert service.get("/openapi.json").json()["components"]["schemas"]["Event"]["properties"]["type"]["enum"] == [
        *EVENT_CODES
    ]


def test_a_bad_event_names_its_field_and_none_of_its_list_is_recorded(plain, serve):
    service = serve("--model", plain / "bundle")
    service.post("/score", json=GOOD | {"transaction_id": "t"}).raise_for_status()
    cases = [
        (event("t", "declined"), "1.type", "authorized, refused, refunded, reversed, challenge_passed, challenge_f"),
        (event("t", 2), "1.type", "must be one of"),
        ({"transaction_id": "t"}, "1.type", "is required"),
        (event("t", code="x" * 65), "1.code", "at most 64"),
        (event("t", code="a\0b"), "1.code", "control characters"),
        (event("t", code=True), "1.code", "text or a number"),
        (event("t", at="soon"), "1.at", "ISO 8601"),
        (event("t", at=time.time() + 2 * DAY), "1.at", "in the future"),
        (event("t", at=0), "1.at", "before 1990"),
        ("refused", "1", "with transaction_id and type"),
    ]
    for bad, field, message in cases:
        reply = service.post("/events", json=[event("t", "authorized"), bad])
        (problem,) = reply.json()["problems"]
        assert (reply.status_code, problem["field"]) == (422, field)
        assert message in problem["message"]
    for body in ([event("t")] * 21, [event(each) for each in range(10_001)]):
        reply = service.post("/events", json=body)
        assert (reply.status_code, "events" in reply.json()["message"]) == (413, True)
    assert service.get("/decisions/t").json()["events"] == []


def test_python_records_an_event_and_no_card_number(gate, ledger, plain):
    approve(gate, [f"order-{CARD}"])
    gate.event(f"order-{CARD}", "refused", code="no such card 4111 1111 1111 1111")
    gate.event(f"order-{CARD}", "reversed", code=int(CARD))
    hashed = ledger.hasher.entity(CARD)
    assert sql(ledger).execute("SELECT code FROM events ORDER BY seq") == [(f"no such card {hashed}",), (hashed,)]
    with pytest.raises(UnknownId):
        gate.event("other", "refused")
    with pytest.raises(InvalidTransaction, match="type: must be one of"):
        gate.event(f"order-{CARD}", "lost")
    with pytest.raises(SettingsError, match="is off"):
        Gate(Scorer.load(plain / "bundle"), None).event("t", "refused")


def test_labels_and_events_that_arrive_together_each_get_their_own_answer(gate, ledger):
    approve(gate, "ab")
    requests = [
        (read_events, event("a")),
        (read_labels, {"transaction_id": "unknown", "is_fraud": True}),
        (read_events, [event("b"), event("unknown")]),
        (read_labels, [{"transaction_id": each, "is_fraud": True} for each in "ab"]),
        (read_events, [event("a"), event("b")]),
    ]
    outcomes = label_each(ledger, [read(json.dumps(body).encode(), gate.scorer.schema) for read, body in requests])
    assert [tuple(json.loads(each).values()) if isinstance(each, bytes) else type(each) for each in outcomes] == [
        (1, 0), UnknownId, UnknownId, (2, 0), (1, 1),
    ]  # fmt: skip


def test_the_same_events_from_several_writers_at_once_count_once(gate, ledger):
    approve(gate, range(300))
    events, writers = [event(each, kind) for each in range(300) for kind in ("refused", "reversed")], 4
    start = Barrier(writers)

    def write(seed):
        submission = read_events(json.dumps(Random(seed).sample(events, len(events))).encode(), gate.scorer.schema)
        with ledger:
            start.wait()
            return ledger.events.submit([submission])[0]

    with ThreadPoolExecutor(writers) as pool:
        summaries = list(pool.map(write, range(writers)))
    assert sum(each.recorded for each in summaries) == stored(ledger) == 600
    assert {each.recorded + each.repeated for each in summaries} == {600}


def test_a_writer_that_is_overtaken_records_only_what_is_left(gate, ledger, monkeypatch):
    approve(gate, ["deleted"])
    before = time.time()
    approve(gate, ["taken", "left"])
    append = sql(ledger).append

    def overtaken(*arguments):
        monkeypatch.setattr(sql(ledger), "append", append)
        gate.event("taken", "refused", code="first")
        ledger.deletion.prune(before=before)
        append(*arguments)

    monkeypatch.setattr(sql(ledger), "append", overtaken)
    body = json.dumps([event(each, code="second") for each in ("deleted", "taken", "left")]).encode()
    assert ledger.events.submit([read_events(body, gate.scorer.schema)]) == [(1, 1, ["deleted"])]
    assert sql(ledger).execute("SELECT code FROM events ORDER BY seq") == [("first",), ("second",)]


def test_backfill_skips_unknown_ids_and_repeats(gate, ledger):
    approve(gate, range(5000))
    gate.event(0, "refused", code="cvv")
    ids = [*map(str, range(5000)), "unknown", "1", "1", "2"]
    codes = np.array([REFUSED] * 5000 + [REFUSED, REFUSED, REFUNDED, NO_EVENT])
    assert [ledger.events.backfill(ids, codes) for _ in range(2)] == [4999 + 1, 0]
    assert [each.code for each in ledger.lookup.decision("0").events] == ["cvv"]


def test_erase_and_prune_remove_events(simulated, ledger):
    gate = Gate(Scorer.load(simulated / "bundle", cold_start=True), ledger)
    example, now = gate.scorer.bundle.manifest.examples["legitimate"], time.time()
    for name, moment in (("old", now - 400 * DAY), ("erased", now), ("kept", now), ("also kept", now)):
        gate.score(example | {"transaction_id": name, "card": name, "time": moment, "outcome": "anything"})
        gate.event(name, "refused")
    with pytest.raises(InvalidTransaction, match="at: is before its payment"):
        gate.event("kept", "refunded", at=now - 3 * DAY)
    assert (ledger.deletion.erase("card", "erased").payments, stored(ledger)) == (1, 3)
    assert (ledger.deletion.prune(before=now - 300 * DAY).removed, stored(ledger)) == (1, 2)
    kept = ledger.lookup.decision("kept")
    assert ([each.type for each in kept.events], "outcome" in kept.inputs) == (["refused"], False)


def test_an_approval_that_fell_through_never_matures(gate, ledger):
    fell_through = ["refused", "reversed", "challenge_failed", "authorized;reversed", "refused;challenge_passed"]
    went_through = ["authorized", "refunded", "authorized;refused", "authorized;challenge_failed"]
    went_through += ["challenge_passed;challenge_failed"]
    approve(gate, [*fell_through, *went_through, "no event", "reported"])
    declined = gate.score(BAD | {"transaction_id": "declined"})
    cells = {each: each for each in fell_through + went_through} | dict.fromkeys(["reported", "declined"], "refused")
    for name, cell in cells.items():
        for kind in reversed(cell.split(";")):
            gate.event(name, kind)
    gate.feedback("reported", is_fraud=True)

    early = dict.fromkeys(fell_through, (None, "unknown"))
    early |= {"reported": (1, "reported"), "declined": (declined.fraud_probability, "estimated")}
    for days, labels in ((29, early), (31, early | dict.fromkeys([*went_through, "no event"], (0, "matured")))):
        export(ledger, Path("out.parquet"), now=time.time() + days * DAY)
        rows = pl.read_parquet("out.parquet").select("transaction_id", "Class", "label_source", "outcome").rows()
        assert set(rows) == {(name, *label, cells.get(name)) for name, label in labels.items()}
    (chunk,) = ledger.outcomes.read(also=["id"])
    masks = dict(chunk.select("id", "events").rows())
    assert (masks["no event"], masks["authorized;refused"]) == (0, 1 << AUTHORIZED | 1 << REFUSED)


def test_nothing_waits_for_a_payment_that_fell_through_or_counts_it(gate, ledger, store, tmp_path):
    for name in ("refused", "good", "reversed", "fraud"):
        approve(gate, [name])
    gate.event("refused", "refused")
    gate.event("reversed", "reversed")
    gate.feedback("good", is_fraud=False)
    gate.feedback("fraud", is_fraud=True)
    newest, now = ledger.payments.newest(), time.time()
    window = read_window(ledger, gate.scorer.schema, settled(ledger, through=newest, now=now))
    assert window.labels.tolist() == [0, 1]
    assert settled_decisions(ledger, newest, maturity=30 * DAY, now=now)["label"].to_list() == [0, 1]

    approve(gate, ["pending"])
    scored = cases.scored_in_ledger(ledger, gate.scorer.policy, gate.scorer.schema, last=10)
    assert scored.pending.tolist() == scored.with_pending_estimated().estimated.tolist() == [False] * 4 + [True]
    said = run("whatif", "--c-fn", 20, cwd=tmp_path, **store)
    assert all(each in said for each in ("2 have an outcome", "2 payments fell through", "1 payments await"))
    assert "2 unlabelled" in run("export", "--out", "out.csv", cwd=tmp_path, **store)
    assert pl.read_csv("out.csv")["period_settled"].to_list() == [True] * 4
    from_file = cases.scored(cases.cases_in_file(gate.scorer, Path("out.csv")), gate.scorer.policy)
    assert from_file.unknown.tolist() == [True, False, True, False]


@pytest.mark.parametrize(("column", "written"), [("Status", "Status"), ("Decision", "Decision"), (None, "outcome")])
def test_training_on_an_export_keeps_unknown_rows_for_history_alone(simulated, ledger, column, written):
    payments = pl.read_csv(simulated / "payments.csv", schema_overrides={"card": pl.String}).tail(6000)
    payments.write_csv("past.csv")
    trained = Bundle.read(simulated / "bundle")
    schema = trained.schema.model_copy(update={"outcome": column})
    bundle = Bundle.of(trained.manifest.model_copy(update={"input_schema": schema}), trained.files)
    backfill(ledger, bundle, Path("past.csv"))
    codes = payments["outcome"].replace_strict(EVENT_CODES)
    ledger.events.backfill(payments["transaction_id"].to_list(), codes.to_list())
    export(ledger, Path("export.csv"))
    assert pl.read_csv("export.csv")[written].to_list() == payments["outcome"].to_list()

    fitted = (payments["outcome"].is_in(["authorized", "refunded"]) | (payments["is_fraud"] == 1)).to_numpy()
    schema_file = SchemaFile.read(simulated / "payments.toml")
    whole = dataset.load(Path("past.csv"), schema_file)
    again = dataset.load(Path("export.csv"), schema_file.model_copy(update={"outcome": column}))
    assert 0.9 < fitted.mean() < 0.99
    assert again.schema.inputs == whole.schema.inputs
    assert again.labels.tolist() == payments["is_fraud"].filter(fitted).to_list()
    assert f"{(~fitted).sum()} rows only feed history" in " ".join(again.notes)
    if column:
        assert read_all(Table(Path("export.csv")), schema).outcomes.tolist() == [1 << code for code in codes]
        np.testing.assert_allclose(again.history, whole.history[fitted], rtol=1e-5)


def test_a_misspelt_route_or_time_does_not_go_unnoticed(serve):
    service = serve()
    assert (service.post("/event", json={}).status_code, service.get("/events").status_code) == (404, 405)
    assert [service.metric("fraudgate_errors_total", error=each) for each in ("not_found", "method_not_allowed")] == [
        1,
        1,
    ]
    reply = service.post("/events", json={"transaction_id": "t", "type": "refused", "reported_at": 1_700_000_000})
    assert (reply.status_code, reply.json()["problems"][0]["field"]) == (422, "reported_at")
