"""Reloads, shutdowns, crashes, overload and failing stores, against the real service."""

import fcntl
import json
import os
import resource
import shutil
import signal
import socket
import time
from pathlib import Path

import psutil
import pytest

from harness import PostgreSQL, eventually, free_port
from ledger_sql import sql
from traffic import Traffic

PATIENT = {"FRAUDGATE_DEADLINE_MS": 30_000}
"""For tests of something other than the deadline, which a busy test machine could miss."""


@pytest.fixture
def good(ulb_examples):
    return ulb_examples["legitimate"]


def thresholds(service, payment):
    return {service.post("/score", json=payment, headers={"Connection": "close"}).json()["threshold"] for _ in range(8)}


@pytest.mark.parametrize("workers", [1, 2])
def test_reloads_under_load_change_the_costs_and_fail_no_request(serve, good, workers):
    service = serve("--workers", workers, **PATIENT)
    with Traffic([service.port], good) as traffic:
        for cost in (19, 99, 4):
            Path(".env").write_text(f"C_FN={cost}")
            assert service.reload()["event"] == "reloaded"
            eventually(lambda cost=cost: thresholds(service, good) == {1 / (1 + cost)})
            traffic.wait_for(20)
    assert not traffic.failures
    assert {reply["threshold"] for reply in traffic.acknowledged.values()} >= {0.05, 0.01, 0.2}


def test_a_rejected_reload_leaves_the_old_release_serving_even_in_a_new_worker(plain, serve):
    shutil.copytree(plain / "bundle", "bundle")
    Path(".env").write_text("C_FN=3\nC_FP=9")
    service = serve("--model", "bundle", C_FP=1)
    assert service.events("setting_masked")[0]["name"] == "C_FP"
    Path(".env").write_text("C_FN=many")
    assert "C_FN" in service.reload()["message"]
    Path(".env").write_text("C_FN=99")
    Path("bundle/xgboost.onnx").write_bytes(b"0123456789")
    assert "xgboost.onnx" in service.reload()["message"]

    (worker,) = service.workers()
    service.get("/healthz", headers={"Connection": "close"})
    worker.kill()
    eventually(lambda: service.events("worker_died"))
    assert thresholds(service, {"a": 0, "b": 0, "noise": 0, "Amount": 1}) == {0.25}
    assert service.metric("fraudgate_reloads_total", outcome="rejected") == 2
    assert service.metric("fraudgate_worker_restarts_total") == 1


def test_a_reload_with_an_unusable_ledger_is_rejected_and_nothing_more(serve, good):
    service = serve()
    Path(".env").write_text(
        f"C_FN=99\nFRAUDGATE_HASH_KEY=k\nFRAUDGATE_LEDGER=postgresql://127.0.0.1:{free_port()}/none"
    )
    assert service.reload()["event"] == "reload_rejected"
    time.sleep(3)  # Longer than the supervisor waits before it tries a model store's pointer again.
    assert (service.events("reloaded"), len(service.events("reload_rejected"))) == ([], 1)
    assert thresholds(service, good) == {1 / 11}


def test_a_reload_cannot_remove_every_key(serve, good):
    Path(".env").write_text("FRAUDGATE_API_KEYS=k")
    service = serve()
    Path(".env").write_text("FRAUDGATE_API_KEYS= # to be filled in")
    assert "restart" in service.reload()["message"]
    assert service.post("/score", json=good).status_code == 401


def test_a_paused_worker_holds_up_no_reload_and_is_replaced(serve, good):
    service = serve("--workers", 2, FRAUDGATE_LEDGER="off")
    paused, other = eventually(lambda: len(service.workers()) == 2 and service.workers())
    service.get("/healthz", headers={"Connection": "close"})
    paused.suspend()
    Path(".env").write_text("C_FN=99")
    assert service.reload()["event"] == "reloaded"
    eventually(lambda: thresholds(service, good) == {0.01})
    eventually(lambda: service.events("worker_died"), 60)
    assert str(paused.pid) in service.events("process_stuck")[0]["message"]
    assert (paused.is_running(), other.is_running()) == (False, True)


def test_a_reload_that_waits_for_the_ledger_holds_up_neither_replacements_nor_sigterm(serve):
    service = serve("--workers", 2)
    workers = eventually(lambda: len(service.workers()) == 2 and service.workers())
    with Path("fraudgate.db.lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        workers[0].suspend()
        service.process.send_signal(signal.SIGHUP)
        eventually(lambda: len(service.workers()) == 3)  # The third is trying out the new release.
        workers[1].kill()
        eventually(lambda: service.events("worker_died"))
        service.process.terminate()
        assert service.process.wait(60) == 0
    assert not service.events("reloaded")


def test_sigterm_fails_readiness_first_and_finishes_what_was_accepted(serve, good):
    service = serve(FRAUDGATE_DRAIN_SECONDS=3, **PATIENT)
    body = json.dumps(good).encode()
    with socket.create_connection(("127.0.0.1", service.port), timeout=30) as slow:
        slow.sendall(b"POST /score HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n{" % len(body))
        service.process.terminate()
        eventually(lambda: service.get("/readyz").status_code == 503)
        assert service.post("/score", json=good).status_code == 200

        def refuses_connections():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", service.port)) != 0

        eventually(refuses_connections)
        slow.sendall(body[1:])
        assert slow.recv(12) == b"HTTP/1.1 200"
    assert service.process.wait(30) == 0


def test_workers_do_not_outlive_their_supervisor(serve):
    service = serve("--workers", 2)
    workers = eventually(lambda: len(service.workers()) == 2 and service.workers())
    service.process.kill()
    eventually(lambda: all(not each.is_running() or each.status() == psutil.STATUS_ZOMBIE for each in workers))


def test_every_acknowledged_decision_survives_kill_9(serve, store, ledger, good):
    acknowledged = {}
    for _ in range(2):
        service = serve("--workers", 2, **store)
        with Traffic([service.port], good) as traffic:
            traffic.wait_for(200)
            service.kill()
        acknowledged |= traffic.acknowledged
    assert {
        given: json.loads(reply) for given, (_, reply) in ledger.payments.answers(list(acknowledged)).items()
    } == acknowledged
    assert sql(ledger).value("SELECT COUNT(*) - COUNT(DISTINCT id) FROM payments") == 0


def unready_then_recovers(service, good, recover):
    reply = eventually(lambda: (reply := service.post("/score", json=good)).status_code != 200 and reply)
    assert (reply.status_code, reply.headers["retry-after"], reply.json()["error"]) == (503, "1", "unavailable")
    eventually(lambda: service.get("/readyz").status_code == 503)
    assert service.post("/score/batch", json={"transactions": [good] * 50}).status_code == 503
    assert service.get("/healthz").status_code == 200
    recover()
    eventually(lambda: service.get("/readyz").status_code == 200)
    eventually(lambda: service.post("/score", json=good).status_code == 200)
    assert not service.events("worker_died")


def test_a_full_disk_gives_503_and_then_recovery(serve, good):
    service = serve()
    (worker,) = service.workers()
    full = Path("fraudgate.db-wal").stat().st_size if service.post("/score", json=good).is_success else 0
    worker.rlimit(resource.RLIMIT_FSIZE, (full, resource.RLIM_INFINITY))
    unready_then_recovers(service, good, lambda: worker.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2))


def test_two_replicas_are_one_service_through_a_restart_and_a_hang(simulated, serve):
    with PostgreSQL() as postgres:
        settings = postgres.new_ledger() | {"FRAUDGATE_COLD_START": 1}
        one, other = (serve("--model", simulated / "bundle", C_FN=cost, **settings) for cost in (10, 99))
        example = one.get("/model").json()["examples"]["legitimate"]
        first = one.post("/score", json=example | {"transaction_id": "a"}).json()
        postgres.stop()
        unready_then_recovers(one, example | {"transaction_id": "b"}, postgres.start)

        frozen = postgres.processes()
        try:
            for process in frozen:
                process.suspend()
            unready_then_recovers(one, example | {"transaction_id": "c"}, lambda: [each.resume() for each in frozen])
        finally:
            for process in filter(psutil.Process.is_running, frozen):
                process.resume()

        assert other.post("/score", json=example | {"transaction_id": "a"}).json() == first
        assert other.post("/score", json=example | {"transaction_id": "d"}).status_code == 200
        assert one.get("/decisions/d").json()["features"]["card_count_1h"] == 3


def test_past_the_queues_bound_requests_get_503_at_once_and_the_rest_are_answered(serve, good):
    service = serve(**PATIENT)
    service.post("/score", json=good)
    body = json.dumps(good).encode()
    request = b"POST /score HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
    connections = [socket.create_connection(("127.0.0.1", service.port), timeout=30) for _ in range(700)]
    with Path("fraudgate.db.lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        connections[0].sendall(request)
        service.get("/healthz")
        for connection in connections[1:]:
            connection.sendall(request)
        eventually(lambda: service.metric("fraudgate_errors_total", error="overloaded") >= 700 - 513)
    statuses = [connection.recv(12)[-3:] for connection in connections]
    assert (statuses.count(b"200"), statuses.count(b"503")) == (513, 187)
    for connection in connections:
        connection.close()


def test_a_worker_keeps_few_threads_and_ignores_a_hangup_sent_to_the_group(serve, good):
    service = serve(FRAUDGATE_SCORER="ensemble")
    assert service.post("/score", json=good).status_code == 200
    (worker,) = service.workers()
    assert worker.num_threads() <= 6
    os.killpg(service.process.pid, signal.SIGHUP)
    eventually(lambda: service.events("reloaded"))
    assert service.workers() == [worker]
