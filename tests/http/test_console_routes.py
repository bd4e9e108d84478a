"""The admin routes behind the console, against arithmetic on what /score answered."""

import sqlite3
from contextlib import closing

import polars as pl
import pytest
import schemathesis

from fraudgate import Scorer
from fraudgate.inputs.labels import NewLabel
from fraudgate.ledger import lookup
from fraudgate.ledger.payments import Entry
from harness import Service, eventually, run

COSTS = {"C_FN": 100, "C_FP": 10, "C_REVIEW": 2}


@pytest.fixture(scope="module")
def busy(plain, tmp_path_factory):
    """A service that has decided 600 payments, of which the first 400 have labels; and a row for each."""
    rows = pl.read_csv(plain / "payments.csv").head(600).with_row_index("transaction_id").to_dicts()
    with Service(tmp_path_factory.mktemp("busy"), "--model", plain / "bundle", **COSTS) as service:
        results = service.post("/score/batch", json={"transactions": rows}).json()["results"]
        labels = [{"transaction_id": row["transaction_id"], "is_fraud": bool(row["Class"])} for row in rows[:400]]
        service.post("/feedback", json=labels).raise_for_status()
        yield (
            service,
            [row | result | {"labelled": at < 400} for at, (row, result) in enumerate(zip(rows, results, strict=True))],
        )


def by_hand(rows, decide_by, priced_at, estimate_pending=False):
    """The declines, reviews and total cost, one payment at a time."""

    def prices(costs, fraud, amount):
        missed = costs["C_FN"] + costs.get("C_FN_RATE", 0) * amount
        return {"approve": fraud * missed, "review": costs["C_REVIEW"] or 1e99, "decline": (1 - fraud) * costs["C_FP"]}

    decisions, total = [], 0
    for row in rows:
        expected = prices(decide_by, row["fraud_probability"], row["Amount"])
        decisions.append(min(expected, key=expected.get))
        if row["labelled"] or row["decision"] != "approve" or estimate_pending:
            fraud = row["Class"] if row["labelled"] else row["fraud_probability"]
            total += prices(priced_at, fraud, row["Amount"])[decisions[-1]]
    return decisions.count("decline"), decisions.count("review"), pytest.approx(total)


@pytest.mark.parametrize("estimate_pending", [False, True])
@pytest.mark.parametrize("change", [{}, {"C_FN": 400}, {"C_FN_RATE": 2.5, "C_FP": 30}, {"C_REVIEW": 0}])
def test_a_forecast_is_what_deciding_each_payment_again_gives(busy, change, estimate_pending):
    service, rows = busy
    proposed = COSTS | change
    forecast = service.post("/admin/whatif", json=change | {"estimate_pending": estimate_pending}).json()
    found = forecast["proposed"]["consequences"]
    assert (found["declines"], found["reviews"], found["cost"]) == by_hand(rows, proposed, proposed, estimate_pending)
    assert forecast["in_force"]["cost_as_in_force"] == by_hand(rows, COSTS, COSTS, estimate_pending)[2]
    for at, factor in ((0, 100), (10, 10), (20, 1), (40, 0.01)):
        scaled = proposed | {name: factor * proposed.get(name, 0) for name in ("C_FN", "C_FN_RATE")}
        declines, reviews, cost = by_hand(rows, scaled, proposed, estimate_pending)
        assert (forecast["curve"][at]["stopped"], forecast["curve"][at]["cost"]) == (declines + reviews, cost)
    assert service.get("/model").json()["costs"] == COSTS | {"C_FN_RATE": 0, "C_FP_RATE": 0}


def test_the_lines_to_paste_are_those_of_the_whatif_command(busy):
    service, _ = busy
    printed = run("whatif", "--c-fn", 250, "--c-review", 0, cwd=service.folder, **COSTS)
    assert service.post("/admin/whatif", json={"C_FN": 250, "C_REVIEW": 0}).json()["env"] in printed


@pytest.mark.parametrize("body", ['{"C_FN": 0}', '{"C_FN": NaN}', '{"C_FN": "7"}', '{"C_FN": 1e19}', '{"C_FN": true}'])
def test_an_impossible_cost_is_refused_by_name(busy, body):
    reply = busy[0].post("/admin/whatif", content=body)
    assert (reply.status_code, reply.json()["problems"][0]["field"]) == (422, "C_FN")


@pytest.mark.parametrize("decision", ["either", "review", "decline"])
@pytest.mark.parametrize("unlabelled", [False, True])
def test_the_pages_hold_every_matching_payment_once_and_newest_first(busy, decision, unlabelled):
    service, rows = busy
    kinds = ("review", "decline") if decision == "either" else (decision,)
    wanted = [
        (row["transaction_id"], bool(row["Class"]) if row["labelled"] else None)
        for row in reversed(rows)
        if row["decision"] in kinds and not (unlabelled and row["labelled"])
    ]
    found, query = [], {"decision": decision, "unlabelled": unlabelled}
    while query.get("before", True):
        page = service.get("/admin/flagged", params=query).json()
        found += [(payment["transaction_id"], payment["is_fraud"]) for payment in page["payments"]]
        query["before"] = page["older"]
    assert found == wanted != []


def test_a_rare_match_is_reached_in_bounded_steps(ledger, busy, monkeypatch):
    monkeypatch.setattr(lookup, "MOST_SEARCHED", 20)
    reply = busy[0].post("/admin/trial", json=busy[1][0]).text
    ledger.payments.add(
        [Entry(str(at), 1.0, None, float(at), "p", "{}", 0.5, 2 if at else 1, reply=reply) for at in range(50)]
    )
    ledger.labels.load([NewLabel("0", True)])
    ledger.labels.load([NewLabel("0", False)])
    pages = [ledger.lookup.flagged(decision="review")]
    while pages[-1].older:
        pages.append(ledger.lookup.flagged(decision="review", before=pages[-1].older))
    assert [[(each.amount, each.is_fraud) for each in page.payments] for page in pages] == [[], [], [(0, False)]]


def test_every_reply_fits_the_published_schema_even_at_the_limits(busy):
    service, rows = busy
    schema = schemathesis.openapi.from_dict(service.get("/openapi.json").json())
    replies = [
        service.get("/admin/now"),
        service.get("/admin/trial-form"),
        service.post("/admin/trial", json=rows[0]),
        service.post("/admin/whatif", json={"C_FN": 1e18, "C_FP": 5e-324, "C_FP_RATE": 1e18}),
        service.post("/admin/whatif", json={"C_FN": 5e-324, "C_REVIEW": 1e18}),
        service.get("/admin/flagged"),
        service.get("/admin/decision?id=0"),
        service.post("/admin/trial", json=[]),
        service.get("/admin/flagged", params={"before": 2**70}),
        service.get("/admin/decision"),
        service.get("/admin/decision?id=%00"),
    ]
    assert [reply.status_code for reply in replies] == [200] * 7 + [422] * 3 + [404]
    for reply in replies:
        schema[reply.url.path][reply.request.method].validate_response(reply)


def test_traffic_is_summed_over_workers_and_data_needs_the_admin_key(serve, ulb_examples):
    service = serve("--workers", 2, FRAUDGATE_API_KEYS="pay", FRAUDGATE_ADMIN_KEYS="ops")
    paths = service.get("/openapi.json").json()["paths"]
    routes = [(path, method) for path, methods in paths.items() if "admin" in path for method in methods]
    service.headers.update({"authorization": "Bearer pay", "connection": "close"})
    assert {service.request(method, path).status_code for path, method in routes} == {401}
    assert [service.get(path).status_code for path in ("/", "/console/main.js", "/console/admin.py")] == [200, 200, 404]
    for kind in ["legitimate"] * 17 + ["fraudulent"] * 3:
        service.post("/score", json=ulb_examples[kind]).raise_for_status()
    eventually(lambda: service.metric("fraudgate_request_duration_seconds_count", route="/score") == 20)
    for _ in range(6):
        traffic = service.get("/admin/now", headers={"authorization": "Bearer ops"}).json()["traffic"]
        assert traffic["decisions_since_start"] == {"approve": 17, "review": 0, "decline": 3}


def test_the_documented_example_is_declined_every_time_although_the_median_fraud_is_not(serve, simulated):
    cold = Scorer.load(simulated / "bundle", cold_start=True)
    threshold = 2 * cold.score(cold.bundle.manifest.examples["fraudulent"]).fraud_probability
    service = serve("--model", simulated / "bundle", FRAUDGATE_COLD_START=1, C_FN=1 / threshold - 1)
    replies = []
    for _ in range(2):
        content = service.get("/openapi.json").json()["paths"]["/score"]["post"]["requestBody"]["content"]
        replies.append(service.post("/score", json=content["application/json"]["example"]).json())
    assert [reply["decision"] for reply in replies] == ["decline"] * 2
    assert replies[0]["reason_codes"] == replies[1]["reason_codes"] != []


def test_a_trial_reads_history_changes_nothing_and_foretells_the_real_answer(serve, simulated, tmp_path):
    service = serve("--model", simulated / "bundle", FRAUDGATE_COLD_START=1)
    payments = pl.read_csv(simulated / "payments.csv", schema_overrides={"card": pl.String}, infer_schema_length=None)
    *past, latest = payments.filter(pl.col("card") == payments["card"][0]).to_dicts()
    latest["amount"] *= 20
    unknown = service.post("/admin/trial", json=latest).json()
    service.post("/score/batch", json={"transactions": past}).raise_for_status()

    def stored():
        with closing(sqlite3.connect(tmp_path / "fraudgate.db")) as database:
            return [database.execute(f"SELECT * FROM {table}").fetchall() for table in ("payments", "recipes")]

    before = stored()
    trial = service.post("/admin/trial", json=latest).json()
    form = service.get("/admin/trial-form").json()
    legitimate, fraudulent = (service.post("/admin/trial", json=each).json() for each in form["examples"].values())
    assert stored() == before
    assert service.metric("fraudgate_decisions_total") == len(past)
    assert unknown != trial == service.post("/score", json=latest).json()
    assert fraudulent["fraud_probability"] > 10 * legitimate["fraud_probability"]
    assert {field["name"]: field["choices"] for field in form["fields"]}["channel"] == ["in_store", "online", "app"]
