"""What can happen to a PostgreSQL ledger's server."""

import psutil
import pytest

from fraudgate import Gate, Scorer
from fraudgate.errors import LedgerError
from fraudgate.ledger import Ledger
from harness import PostgreSQL, eventually, free_port, run
from ledger_sql import sql

OTHERS = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'fraudgate'"


@pytest.fixture
def good(ulb_examples):
    return ulb_examples["legitimate"]


def status(service, payment):
    return service.post("/score", json=payment).status_code


def recovers(service, good, seconds=30):
    eventually(lambda: service.get("/readyz").status_code == status(service, good) == 200, seconds)
    assert service.post("/score/batch", json={"transactions": [good]}).status_code == 200
    assert not service.events("worker_died")


@pytest.mark.parametrize("option", ["", "?target_session_attrs=any"])
def test_sessions_that_were_read_only_are_replaced(postgres, serve, good, option):
    store = postgres.new_ledger()
    name = store["FRAUDGATE_LEDGER"].rpartition("/")[2]
    service = serve(**store | {"FRAUDGATE_LEDGER": store["FRAUDGATE_LEDGER"] + option})
    assert status(service, good) == 200
    setting = "default_transaction_read_only"
    postgres.psql(store, f"ALTER DATABASE {name} SET {setting} = on; SELECT pg_terminate_backend(pid) {OTHERS};")
    eventually(lambda: status(service, good) == service.get("/readyz").status_code == 503)
    assert service.post("/score/batch", json={"transactions": [good]}).status_code == 503
    postgres.psql(store, f"SET {setting} = off; ALTER DATABASE {name} RESET {setting};")
    recovers(service, good)


def test_the_service_follows_a_failover_to_a_standby(serve, good):
    with PostgreSQL() as primary:
        store = primary.new_ledger()
        with PostgreSQL(standby_of=primary) as standby:
            hosts = ",".join(f"127.0.0.1:{port}" for port in (free_port(), standby.port, primary.port))
            both = store["FRAUDGATE_LEDGER"].replace(f"127.0.0.1:{primary.port}", hosts)
            service = serve(**store | {"FRAUDGATE_LEDGER": both})
            first = service.post("/score", json=good | {"transaction_id": "t"}).json()
            primary.stop("fast")
            eventually(lambda: status(service, good) == 503)
            standby.promote()
            recovers(service, good)
            assert service.post("/score", json=good | {"transaction_id": "t"}).json() == first


def test_a_session_whose_server_process_is_frozen_is_given_up(postgres, serve, good):
    store = postgres.new_ledger()
    service = serve(**store)
    assert status(service, good) == 200
    frozen = [
        psutil.Process(int(pid)) for pid in postgres.psql(store, f"SELECT pid {OTHERS} AND state = 'idle'").split()
    ]
    try:
        for process in frozen:
            process.suspend()
        assert status(service, good) == 503
        recovers(service, good, 60)
    finally:
        for process in frozen:
            process.resume()


def test_a_database_that_has_lost_its_tables_is_an_outage(postgres, serve, good):
    store = postgres.new_ledger()
    service = serve(**store)
    postgres.psql(store, "DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    assert status(service, good) == 503
    assert "UndefinedTable" in eventually(lambda: service.events("ledger_down"))[0]["message"]


def test_a_sql_ascii_database_holds_any_text(postgres, good):
    store = postgres.new_ledger("--encoding", "SQL_ASCII", "--template", "template0", "--locale", "C")
    answers = []
    for _ in range(2):
        with Ledger(store["FRAUDGATE_LEDGER"], hash_key="key") as ledger:
            answers.append(Gate(Scorer.load(), ledger).score(good | {"transaction_id": "é支払い"}))
            assert sql(ledger).execute("SELECT id FROM payments") == [("é支払い",)]
    assert answers[0] == answers[1]


def test_an_encoding_that_cannot_hold_every_id_is_refused_by_name(postgres):
    store = postgres.new_ledger("--encoding", "LATIN1", "--template", "template0", "--locale", "C")
    with pytest.raises(LedgerError, match="LATIN1"):
        Ledger(store["FRAUDGATE_LEDGER"], hash_key="key")


def test_the_statements_that_erase_advises_remove_the_last_bytes(simulated, postgres, tmp_path):
    store = postgres.new_ledger()
    with Ledger(store["FRAUDGATE_LEDGER"], hash_key=store["FRAUDGATE_HASH_KEY"]) as ledger:
        gate = Gate(Scorer.load(simulated / "bundle", cold_start=True), ledger)
        example = gate.scorer.bundle.manifest.examples["legitimate"]
        gate.score_batch(example | {"transaction_id": each, "card": f"c{each % 3}"} for each in range(300))
        sql(ledger).optimise()
        erased, kept = (ledger.hasher.entity(card).encode() for card in ("c0", "c1"))
    folder = postgres.psql(store, "SELECT oid FROM pg_database WHERE datname = current_database()").strip()

    def on_disk():
        postgres.psql(store, "CHECKPOINT")
        return b"".join(path.read_bytes() for path in (postgres.folder / "data/base" / folder).iterdir())

    assert erased in on_disk()
    advice = run("erase", "card", "c0", cwd=tmp_path, **store).splitlines()[-1]
    postgres.psql(store, advice)
    assert (erased in on_disk(), kept in on_disk()) == (False, True)
