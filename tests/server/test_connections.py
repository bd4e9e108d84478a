"""Clients that offer another protocol, stall, or send too much, against the real service."""

import fcntl
import gzip
import http.client
import json
import resource
import socket
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from email.utils import parsedate_to_datetime
from pathlib import Path

import pytest

from certificates import TLS, issue
from harness import Service, eventually

MIB = 1 << 20


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("connections"), FRAUDGATE_DEADLINE_MS=30_000) as running:
        yield running


@pytest.fixture
def good(ulb_examples):
    return ulb_examples["legitimate"]


@pytest.fixture
def connect():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))
    with ExitStack() as opened:

        def connect(service, sent=b""):
            connection = opened.enter_context(socket.create_connection(("127.0.0.1", service.port), timeout=30))
            with suppress(ConnectionError):
                connection.sendall(sent)
            return connection

        yield connect


def head(path="/score", *headers):
    return "".join(f"{line}\r\n" for line in (f"POST {path} HTTP/1.1", "Host: localhost", *headers, "")).encode()


def replies(connection):
    with connection.makefile("rb") as stream:
        while status := stream.readline():
            yield (
                int(status.split()[1]),
                json.loads(stream.read(int(http.client.parse_headers(stream)["content-length"]))),
            )


@pytest.mark.parametrize("protocol", ["h2c", "websocket", "TLS/1.2"])
@pytest.mark.parametrize("step", [1, 77, 100_000])
def test_an_offer_to_upgrade_is_ignored_however_the_bytes_arrive(service, connect, good, protocol, step):
    offer, ids = (
        ["Connection: Upgrade, HTTP2-Settings", f"Upgrade: {protocol}"],
        [f"{protocol}{step}{each}" for each in "abc"],
    )
    one, two, three = (json.dumps(good | {"transaction_id": each}).encode() for each in ids)
    sent = head("/score", *offer, f"Content-Length: {len(one)}") + one
    sent += head("/score", *offer, "Transfer-Encoding: chunked") + b"%x\r\n%b\r\n0\r\n\r\n" % (len(two), two)
    sent += head("/score", *offer, "Connection: close", f"Content-Length: {len(three)}") + three
    connection = connect(service)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for start in range(0, len(sent), step):
        connection.sendall(sent[start : start + step])
    assert [(status, body["transaction_id"]) for status, body in replies(connection)] == [(200, each) for each in ids]


@pytest.mark.parametrize("sent", [b"CONNECT localhost:1 HTTP/1.1\r\n\r\n", b"not HTTP at all\r\n\r\n"])
def test_what_is_no_request_gets_a_400_in_json(service, connect, sent):
    assert [(status, body["error"]) for status, body in replies(connect(service, sent))] == [(400, "bad_request")]


@pytest.mark.parametrize(("after", "last"), [(b"", []), (b"POST /sc", []), (b"}", [400])])
def test_requests_are_answered_though_the_client_then_stops_sending_or_sends_rubbish(
    service, connect, good, after, last
):
    body = json.dumps(good).encode()
    connection = connect(service, 3 * (head("/score", f"Content-Length: {len(body)}") + body) + after)
    connection.shutdown(socket.SHUT_WR)
    assert [status for status, _ in replies(connection)] == [200, 200, 200, *last]


def test_pipelined_requests_take_little_memory_and_a_client_that_leaves_is_no_error(serve, connect):
    service, request = serve(), b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
    script = b"GET /docs/swagger-ui-bundle.js HTTP/1.1\r\nHost: localhost\r\n\r\n"
    assert service.get("/docs/swagger-ui-bundle.js").status_code == 200
    (worker,) = service.workers()
    before = worker.memory_info().rss
    deaf = [connect(service, 6 * script + 1500 * request) for _ in range(40)]
    reader = connect(service, 1500 * request)
    reader.shutdown(socket.SHUT_WR)
    assert [status for status, _ in replies(reader)] == [200] * 1500
    assert worker.memory_info().rss - before < 50 * MIB
    for connection in deaf:
        connection.close()
    eventually(lambda: len(worker.net_connections()) <= 2)
    assert service.metric("fraudgate_errors_total") == 0
    assert '"error"' not in service.log.read_text()


def test_a_refusal_reaches_a_client_that_sends_its_whole_body_before_it_reads(service):
    request = urllib.request.Request(f"{service.base_url}/score/batch", b" " * (40 * MIB))
    with pytest.raises(urllib.error.HTTPError, match="413"):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)


def test_a_client_that_waits_to_be_told_to_go_on_is_told_even_if_it_will_be_refused(service, connect):
    connection = connect(service, head("/score", "Expect: 100-continue", "Content-Length: 999999"))
    assert connection.recv(12) == b"HTTP/1.1 100"


def test_small_chunked_batches_are_charged_only_for_their_bytes(service, good):
    def send(_):
        body = json.dumps({"transactions": [good]}).encode()
        return service.post("/score/batch", content=iter([body[:9], body[9:]])).status_code

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(send, range(200))) == {200}


@pytest.mark.parametrize(
    "sent",
    [
        head("/score", "X-Long: " + "x" * 40_000),
        head("/score", *["X: y"] * 101),
        head("/score")[:-2] + b"X: y\r\n" * 101,
        b"GET /" + b"x" * 40_000,
        head("/score")[:-2] + b"X-Endless: " + b"x" * 40_000,
    ],
    ids=["long", "many", "many, unfinished", "address", "long, unfinished"],
)
def test_a_head_past_its_limits_gets_a_431(service, connect, sent):
    assert next(replies(connect(service, sent)))[0] == 431


def test_a_head_within_its_limits_is_read_whatever_follows_it(service, good):
    headers = {f"X-{at}": "x" * 300 for at in range(90)}
    assert service.post("/score/batch", json={"transactions": [good] * 500}, headers=headers).status_code == 200


@pytest.mark.parametrize("start", [head()[:-2], head("/score", "Transfer-Encoding: chunked") + b"1\r\n{\r\n0\r\n"])
def test_endless_headers_and_trailers_are_cut_off(service, connect, start):
    connection = connect(service, start + b"X-Endless: ")
    with pytest.raises(ConnectionError):
        for _ in range(100):
            connection.sendall(b"x" * MIB)


def test_unfinished_uploads_are_bounded_and_keep_out_no_small_request(serve, connect, good):
    service = serve()
    assert service.post("/score", json=good | {"transaction_id": "t"}).status_code == 200
    (worker,) = service.workers()
    before, nearly_all = (
        worker.memory_info().rss,
        head("/feedback", f"Content-Length: {4 * MIB}") + b" " * (4 * MIB - 1),
    )
    uploads = [connect(service, nearly_all) for _ in range(100)]
    assert next(replies(uploads[-1]))[0] == 503
    assert worker.memory_info().rss - before < 200 * MIB
    assert service.post("/feedback", json={"transaction_id": "t", "is_fraud": True}).status_code == 200
    assert service.post("/score/batch", json={"transactions": [good]}).status_code == 200
    for upload in uploads:
        upload.close()
    eventually(lambda: service.post("/score/batch", json={"transactions": [good] * 9000}).status_code == 200)


def test_clients_that_stall_are_closed_and_one_that_is_being_answered_is_not(serve, connect, good):
    # The limits are counted in sweeps, so a clock that runs ten times too fast shortens them all.
    Path("sitecustomize.py").write_text(
        "from fraudgate.server.protocol import Protocol\n"
        "tick = Protocol.tick\n"
        "Protocol.tick = lambda self, seconds: tick(self, 10 * seconds)\n"
    )
    service, body = serve(PYTHONPATH=".", FRAUDGATE_DEADLINE_MS=60_000), json.dumps(good).encode()
    whole = head("/score", f"Content-Length: {len(body)}") + body
    idle = connect(service, whole)
    assert idle.recv(4096).startswith(b"HTTP/1.1 200")
    with Path("fraudgate.db.lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        answered = connect(service, whole)
        stalled = [connect(service, sent) for sent in (b"", whole[:20], whole[:-1])]
        assert [[status for status, _ in replies(each)] for each in stalled] == [[], [408], [408]]
        assert idle.recv(1) == b""
    assert next(replies(answered))[0] == 200


@pytest.mark.parametrize("settings", [{}, TLS], ids=["http", "https"])
def test_more_silent_connections_than_files_keep_out_no_caller(serve, connect, good, tmp_path, settings):
    issue(tmp_path)
    service = serve(prefix=["prlimit", "--nofile=1024:1024"], FRAUDGATE_DEADLINE_MS=30_000, **settings)
    silent = [connect(service) for _ in range(1100)]
    fresh = {"Connection": "close"}
    for given in "ab":
        assert service.post("/score", json=good | {"transaction_id": given}, headers=fresh).status_code == 200
    assert service.get("/decisions/a", headers=fresh).status_code == service.get("/readyz").status_code == 200
    silent[-1].setblocking(False)
    with pytest.raises(BlockingIOError):  # Room was made, and not found by waiting for every one to time out.
        silent[-1].recv(1)
    assert service.events("too_many_connections")
    assert not service.events("ledger_down")


@pytest.mark.parametrize("path", ["/score", "/score/batch", "/feedback", "/admin/trial"])
def test_a_compressed_body_gets_a_415_that_says_so(service, good, path):
    reply = service.post(path, content=gzip.compress(json.dumps(good).encode()), headers={"Content-Encoding": "gzip"})
    assert (reply.status_code, reply.json()["problems"][0]["field"]) == (415, "Content-Encoding")


def test_replies_are_dated_and_probes_may_use_head(service, good):
    for reply in (service.post("/score", json=good), service.get("/nowhere"), service.head("/readyz")):
        assert parsedate_to_datetime(reply.headers["date"]).timestamp() == pytest.approx(time.time(), abs=60)
    assert (reply.status_code, reply.content) == (200, b"")
