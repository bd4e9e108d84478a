import json
import socket
import subprocess
import sys
from itertools import accumulate
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fraudgate.server.metrics import PROBABILITIES, Metrics
from harness import Service, environment, run


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("service")) as running:
        yield running


@pytest.fixture
def good(ulb_examples):
    return ulb_examples["legitimate"]


def fields_of(reply):
    return [problem["field"] for problem in reply.json()["problems"]]


def test_the_documented_example_is_declined_with_reasons(service):
    document = service.get("/openapi.json").json()
    assert document["components"]["schemas"]["Transaction"]["required"] == [*(f"V{n}" for n in range(1, 29)), "Amount"]
    example = document["paths"]["/score"]["post"]["requestBody"]["content"]["application/json"]["example"]
    reply = service.post("/score", json=example).json()
    assert (reply["decision"], reply["threshold"], reply["review_threshold"]) == ("decline", 1 / 11, None)
    assert [set(reason) for reason in reply["reason_codes"]] == [
        {"code", "feature", "value", "contribution", "message"}
    ] * 3
    model = service.get("/model").json()
    assert (reply["model"], reply["model_version"]) == (model["model"], model["model_version"])
    assert reply["reason_codes"][0]["code"] in model["reason_codes"]


def test_time_and_unknown_fields_change_nothing_and_are_not_stored(service, good):
    plain, extra = (service.post("/score", json=good | more).json() for more in ({}, {"Time": 9e4, "name": "Zq"}))
    assert plain["fraud_probability"] == extra["fraud_probability"]
    assert plain["transaction_id"] != extra["transaction_id"]
    assert service.get(f"/decisions/{extra['transaction_id']}").json()["inputs"] == good
    assert service.post("/score", json=good | {"Amount": 0}).status_code == 200


@pytest.mark.parametrize(
    "amount", ["NaN", "Infinity", "1e999", "1e39", "9" * 400, "true", "null", '"7731"', "-7731", "[7731]"]
)
@pytest.mark.parametrize("batched", [False, True])
def test_a_bad_amount_gets_a_422_that_names_it_and_does_not_echo_it(service, good, amount, batched):
    body = json.dumps(good | {"Amount": "?"}).replace('"?"', amount)
    path, body = ("/score/batch", f'{{"transactions": [{json.dumps(good)}, {body}]}}') if batched else ("/score", body)
    decided = service.metric("fraudgate_decisions_total")
    reply = service.post(path, content=body)
    assert (reply.status_code, fields_of(reply)) == (422, ["transactions.1." * batched + "Amount"])
    assert "7731" not in reply.text
    assert service.metric("fraudgate_decisions_total") == decided


@pytest.mark.parametrize("path", ["/score", "/score/batch", "/feedback", "/events"])
@pytest.mark.parametrize(
    "body", [b"", b"{", b"7", b"[[]]", b"\xff\xfe", b'{"a":"\\ud800"}', b"[" * 30_000, b'{"transactions":[7]}']
)
def test_a_body_of_the_wrong_shape_gets_a_422(service, path, body):
    assert service.post(path, content=body).status_code == 422


@pytest.mark.parametrize("given", ["", "x" * 129, "a\0b", "a\r\nb", True, {}])
def test_a_bad_id_is_refused(service, good, given):
    assert fields_of(service.post("/score", json=good | {"transaction_id": given})) == ["transaction_id"]


def test_an_awkward_id_stays_text(service, good):
    given = "a/b?c='; DROP TABLE payments--%00 é"
    service.post("/score", json=good | {"transaction_id": given})
    assert (
        service.get("/decisions/" + "".join(f"%{byte:02x}" for byte in given.encode())).json()["transaction_id"]
        == given
    )


def test_limits_are_refused_and_what_is_just_within_them_is_scored(service, good):
    def nested(levels):
        return json.dumps(good | {"extra": "?"}).replace('"?"', "[" * (levels - 1) + "]" * (levels - 1))

    assert [service.post("/score", content=nested(levels)).status_code for levels in (32, 33)] == [200, 422]
    assert service.post("/score", json=good | {"extra": "x" * 66_000}).status_code == 413
    assert service.post("/score", content=iter([b" " * 40_000] * 2)).status_code == 413
    assert service.post("/score/batch", json={"transactions": [{}] * 10_001}).status_code == 413
    assert len(service.post("/score/batch", json={"transactions": [good] * 10_000}).json()["results"]) == 10_000
    assert service.post("/score/batch", json={"transactions": []}).json() == {"results": []}


def request_bytes(body, head="POST /score"):
    return f"{head} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


def test_a_huge_body_is_refused_before_it_is_sent(service):
    with socket.create_connection(("127.0.0.1", service.port), timeout=10) as connection:
        connection.sendall(b"POST /score/batch HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9000000000\r\n\r\n")
        assert connection.recv(99).startswith(b"HTTP/1.1 413")


def test_a_bad_request_does_not_harm_those_that_arrive_with_it(service, good):
    connections = [socket.create_connection(("127.0.0.1", service.port), timeout=10) for _ in range(40)]
    for number, connection in enumerate(connections):
        connection.sendall(request_bytes(json.dumps(good | {"V1": "bad"} if number % 4 == 1 else good)))
    assert [connection.recv(12)[-3:] for connection in connections] == [b"200", b"422", b"200", b"200"] * 10
    for connection in connections:
        connection.close()


def test_other_methods_and_paths_get_json_errors_and_head_gets_its_head(service):
    assert (service.get("/score").status_code, service.get("/nowhere").json()["error"]) == (405, "not_found")
    assert service.head("/openapi.json").status_code == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Host": "rebound.example:8000"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
)
def test_without_keys_another_sites_page_can_neither_post_nor_read(service, good, headers):
    replies = [service.post("/score", json=good, headers=headers), service.get("/model", headers=headers)]
    assert [reply.status_code for reply in replies] == [403, 403]
    assert service.post("/score", json=good, headers={"Origin": f"http://127.0.0.1:{service.port}"}).status_code == 200


def test_each_route_needs_its_own_key_and_no_key_or_value_is_logged(serve, good):
    service = serve(FRAUDGATE_API_KEYS="old-s3cret,new-s3cret", FRAUDGATE_ADMIN_KEYS="admin-s3cret")
    calls = [
        ("POST", "/score", good | {"transaction_id": "t-7731", "Amount": 7731.25}),
        ("POST", "/score/batch", {"transactions": [good]}),
        ("POST", "/feedback", {"transaction_id": "t-7731", "is_fraud": True}),
        ("GET", "/decisions/t-7731", None),
        ("POST", "/events", {"transaction_id": "t-7731", "type": "refused"}),
        ("GET", "/model", None),
        ("GET", "/readyz", None),
    ]

    def statuses(header):
        headers = {"Authorization": header} if header else {}
        return [service.request(method, path, json=body, headers=headers).status_code for method, path, body in calls]

    assert statuses(None) == statuses("Bearer s3cret") == statuses("Basic new-s3cret") == [401] * 6 + [200]
    assert statuses("Bearer old-s3cret") == statuses("bearer new-s3cret") == [200, 200, 401, 401, 200, 200, 200]
    assert statuses("Bearer admin-s3cret") == [401, 401, 200, 200, 200, 200, 200]
    lines = [json.loads(line) for line in service.log.read_text().splitlines()]
    assert lines
    assert not [line for line in lines if "s3cret" in str(line) or "t-7731" in str(line) or "7731.25" in str(line)]


def test_a_route_needs_the_admin_key_unless_it_has_been_opened(serve):
    Path("sitecustomize.py").write_text(
        "from fraudgate.http import routes\n"
        "real = routes.add_admin_routes\n"
        "def add(api, service):\n"
        "    real(api, service)\n"
        "    for path in ('/console/new', '/docs/new', '/new', '/score/new'):\n"
        "        api.get(path, include_in_schema=False)(lambda: 'secret')\n"
        "routes.add_admin_routes = add\n"
    )
    service = serve(PYTHONPATH=".", FRAUDGATE_API_KEYS="k", FRAUDGATE_ADMIN_KEYS="admin")
    assert [service.get(path).status_code for path in ("/console/new", "/docs/new", "/new", "/score/new")] == [
        404,
        404,
        401,
        401,
    ]
    assert service.get("/new", headers={"Authorization": "Bearer admin"}).json() == "secret"
    paths = service.get("/openapi.json").json()["paths"]
    is_open = {path for path, methods in paths.items() if any("security" not in each for each in methods.values())}
    assert is_open == {"/healthz", "/readyz", "/metrics"}


def test_one_list_of_keys_closes_every_keyed_route(serve):
    assert serve(FRAUDGATE_API_KEYS="k").get("/decisions/x", headers={"Authorization": "Bearer k"}).status_code == 401


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        (["--host", "0.0.0.0"], {}, "FRAUDGATE_API_KEYS"),
        (["--model", "."], {}, "manifest.json"),
        ([], {"FRAUDGATE_SCORER": "forest"}, "extra_trees"),
        ([], {"C_FN": "-1"}, "C_FN"),
        ([], {"FRAUDGATE_LEDGER": "postgresql://user:s3cret%zz@/db"}, "FRAUDGATE_LEDGER"),
    ],
)
def test_a_bad_start_gives_one_message(tmp_path, arguments, settings, message):
    said = run("serve", "--port", 0, *arguments, cwd=tmp_path, fails=True, **settings)
    assert message in said
    assert "s3cret" not in said


def test_every_scrape_counts_the_requests_of_all_workers(serve, good, ulb_examples):
    service = serve("--workers", 2, C_FN=25, C_REVIEW=5)
    for number in range(100):
        service.post(
            "/score", json=good if number % 10 else ulb_examples["fraudulent"], headers={"Connection": "close"}
        )
    service.post("/score", json={})
    service.headers["Connection"] = "close"
    for _ in range(10):
        assert service.metric("fraudgate_decisions_total") == service.metric("fraudgate_fraud_probability_count") == 100
    assert service.metric("fraudgate_decisions_total", decision="decline") == 10
    assert service.metric("fraudgate_request_duration_seconds_count", route="/score") == 101
    assert service.metric("fraudgate_errors_total", error="invalid_request") == 1
    assert service.metric("fraudgate_stage_duration_seconds_count", stage="reasons") == 10
    assert service.metric("fraudgate_cost", name="C_FN") == 25
    assert service.events("review_never_wins")


def test_a_model_that_fails_gives_an_error_and_a_count_and_spares_the_rest(serve, good):
    Path("sitecustomize.py").write_text(
        "from fraudgate import errors\n"
        "from fraudgate.bundles import runtime\n"
        "real = runtime.Graph.run\n"
        "def run(self, output, matrix):\n"
        "    if (matrix == 7731).any():\n"
        "        raise errors.ModelError('failed')\n"
        "    return real(self, output, matrix)\n"
        "runtime.Graph.run = run\n"
    )
    service = serve(PYTHONPATH=".")
    connections = [socket.create_connection(("127.0.0.1", service.port), timeout=10) for _ in range(9)]
    for number, connection in enumerate(connections):
        connection.sendall(request_bytes(json.dumps(good | {"Amount": 7727 + number})))
    assert [connection.recv(12)[-3:] for connection in connections] == [b"200"] * 4 + [b"503"] + [b"200"] * 4
    assert (
        service.metric("fraudgate_errors_total", error="model_failed"),
        service.metric("fraudgate_decisions_total"),
    ) == (1, 8)
    for connection in connections:
        connection.close()


@pytest.mark.parametrize("history", [False, True])
def test_schemathesis_finds_no_500_and_no_reply_outside_the_schema(serve, request, history, tmp_path):
    model = ["--model", request.getfixturevalue("simulated") / "bundle"] if history else []
    store = request.getfixturevalue("postgres").new_ledger() if history else {}
    service = serve(*model, FRAUDGATE_COLD_START=1, FRAUDGATE_DEADLINE_MS=20_000, **store)
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        f"{service.base_url}/openapi.json",
        "--checks",
        checks,
    ]
    command += ["--max-examples", "15", "--seed", "1", "--phases", "examples,fuzzing", "--suppress-health-check", "all"]
    done = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:]
    assert service.metric("fraudgate_decisions_total") > 0


@given(st.lists(st.floats(0, 1) | st.sampled_from(PROBABILITIES)))
def test_a_bucket_counts_the_probabilities_at_or_below_its_edge(probabilities):
    metrics = Metrics(rows=1)
    metrics.probabilities.observe_all(probabilities)
    *buckets, total = metrics.probabilities.read(metrics.totals())
    assert list(accumulate(buckets)) == [sum(each <= edge for each in probabilities) for edge in (*PROBABILITIES, 1)]
    assert total == pytest.approx(sum(probabilities))
