"""What can happen to a SQLite ledger's files, and to SQLite itself."""

import fcntl
import logging
import multiprocessing
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import polars as pl
import psutil
import pytest

from fraudgate.errors import LedgerError
from fraudgate.ledger import Ledger
from fraudgate.ledger.backends import sqlite, sqlite_ids
from fraudgate.ledger.backends.sqlite_files import holder_of
from fraudgate.ledger.payments import Entry
from harness import FRAUDGATE, environment, eventually, run
from ledger_sql import sql

VERSION = sqlite3.sqlite_version_info
HAS_WAL_RESET_BUG = VERSION < (3, 51, 3) and not ((3, 44, 6) <= VERSION < (3, 45) or (3, 50, 7) <= VERSION < (3, 51))


def force_wal_reset(*options):
    command = [sys.executable, Path(__file__).with_name("wal_reset.py"), *options]
    return subprocess.run(command, capture_output=True, text=True, timeout=120).stdout


def test_a_commit_in_the_middle_of_a_checkpoint_does_no_harm():
    assert force_wal_reset().endswith("1 pause: ok, 152 of 152 payments\n")


@pytest.mark.skipif(not HAS_WAL_RESET_BUG, reason="This SQLite does not have the bug.")
def test_the_same_steps_corrupt_a_ledger_whose_checkpoints_are_unguarded():
    said = force_wal_reset("--unguarded")
    assert "1 pause: " in said
    assert "ok, 152" not in said


@pytest.fixture
def good(ulb_examples):
    return ulb_examples["legitimate"]


def score(service, good, given):
    return service.post("/score", json=good | {"transaction_id": given}).status_code


def recorded(path):
    with Ledger(path, hash_key=Path("fraudgate.db.key").read_text().strip()) as ledger:
        return {each for (each,) in sql(ledger).execute("SELECT id FROM payments")}


BACK_UP = (
    f"""{sys.executable} -c "import sqlite3; sqlite3.connect('fraudgate.db').execute('VACUUM INTO ?', ['copy'])" """
)


@pytest.mark.parametrize(
    "accident",
    [
        "rm fraudgate.db",
        "rm fraudgate.db*",
        "rm fraudgate.db-shm",
        "truncate --size 0 fraudgate.db",
        "truncate --size 0 fraudgate.db-wal",
        f"{BACK_UP} && mv copy fraudgate.db",
    ],
    ids=["removed", "all removed", "index removed", "emptied", "log emptied", "replaced"],
)
def test_nothing_is_acknowledged_once_the_ledger_is_gone(serve, good, accident):
    service = serve()
    assert score(service, good, "before") == 200
    os.utime(".", (1e9, 1e9))  # As in a folder where nothing has happened for long, which is checked more briefly.
    assert score(service, good, "quiet") == 200
    subprocess.run(accident, shell=True, check=True)
    assert [score(service, good, each) for each in ("a", "a", "b", "before")] == [503] * 4
    assert service.post("/score/batch", json={"transactions": [good | {"transaction_id": "a"}]}).status_code == 503
    assert service.post("/feedback", json={"transaction_id": "before", "is_fraud": True}).status_code == 503
    assert service.get("/readyz").status_code == 503
    assert "fraudgate.db" in service.events("ledger_down")[0]["message"]


def test_a_backup_copied_over_a_larger_ledger_is_noticed(serve, good):
    with Ledger("fraudgate.db") as ledger:
        subprocess.run(BACK_UP, shell=True, check=True)
        ledger.payments.add([Entry(str(each), 1.0, None, None, "policy", bytes(1000)) for each in range(1000)])
    service = serve()
    assert score(service, good, "before") == 200
    subprocess.run(["cp", "copy", "fraudgate.db"], check=True)
    assert [score(service, good, each) for each in "ab"] == [503, 503]


def test_a_ledger_that_is_moved_away_is_whole_and_serves_again_when_moved_back(serve, good):
    service = serve()
    assert score(service, good, "before") == 200
    Path("fraudgate.db").rename("moved.db")
    assert score(service, good, "meanwhile") == 503
    shutil.copy("moved.db", "alone.db")
    assert "before" in recorded("alone.db")
    Path("moved.db").rename("fraudgate.db")
    eventually(lambda: service.get("/readyz").status_code == 200)
    assert [score(service, good, each) for each in ("before", "meanwhile", "after")] == [200] * 3


@pytest.mark.parametrize("removed", [["-wal"], ["-wal", "-shm"]])
def test_decisions_in_a_removed_log_are_saved(serve, good, removed):
    service = serve()
    assert score(service, good, "before") == 200
    for suffix in removed:
        Path(f"fraudgate.db{suffix}").unlink()
    assert score(service, good, "after") == 503
    service.kill()
    if removed == ["-wal"]:
        with pytest.raises(LedgerError, match="-wal is missing"):
            Ledger("fraudgate.db")
        Path("fraudgate.db-shm").unlink()
    assert "before" in recorded("fraudgate.db")


def test_neither_a_new_worker_nor_a_reload_starts_an_empty_ledger(serve, good):
    service = serve()
    assert score(service, good, "before") == 200
    subprocess.run("rm fraudgate.db*", shell=True, check=True)
    assert "no ledger" in service.reload()["message"]
    service.workers()[0].kill()
    eventually(lambda: service.events("worker_failed"))
    assert not Path("fraudgate.db").exists()


@pytest.mark.parametrize("settings", [{}, {"FRAUDGATE_HASH_KEY": "given"}])
def test_traces_of_a_lost_ledger_stop_start_up(tmp_path, settings):
    Ledger("fraudgate.db", hash_key=settings.get("FRAUDGATE_HASH_KEY")).close()
    Path("fraudgate.db").unlink()
    assert "shows that there was one" in run("serve", "--port", 0, cwd=tmp_path, fails=True, **settings)
    assert not Path("fraudgate.db").exists()


def test_a_backup_is_not_opened_with_another_databases_log_but_a_copied_folder_is(serve, good, tmp_path):
    service = serve()
    subprocess.run(BACK_UP, shell=True, check=True)
    assert score(service, good, "only in the log") == 200
    service.kill()
    subprocess.run("mkdir elsewhere && cp fraudgate.db* elsewhere", shell=True, check=True)
    assert recorded("elsewhere/fraudgate.db") == {"only in the log"}
    Path("copy").replace("fraudgate.db")
    assert "has been replaced" in run("serve", "--port", 0, cwd=tmp_path, fails=True)


def test_a_stopped_service_leaves_everything_in_the_one_file(serve, good):
    service = serve("--workers", 2)
    assert score(service, good, "t") == 200
    service.process.terminate()
    assert service.process.wait(60) == 0
    shutil.copy("fraudgate.db", "alone.db")
    assert recorded("alone.db") == {"t"}


def test_a_vacuum_beside_the_service_is_no_accident(serve, good):
    with Ledger("fraudgate.db") as ledger:
        ledger.payments.add([Entry(str(each), 1.0, None, None, "policy", bytes(1000)) for each in range(1000)])
        sql(ledger).execute("DELETE FROM payments")
    service, size = serve(), Path("fraudgate.db").stat().st_size
    assert score(service, good, "before") == 200
    script = "import sqlite3; sqlite3.connect('fraudgate.db').executescript('VACUUM; PRAGMA wal_checkpoint(FULL)')"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert Path("fraudgate.db").stat().st_size < size
    assert score(service, good, "after") == 200


def test_the_log_names_the_process_that_holds_up_the_others(serve, good):
    service = serve()
    assert score(service, good, "before") == 200
    with Path("fraudgate.db.lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert f"Process {os.getpid()} holds" in eventually(lambda: service.events("ledger_down"))[0]["message"]
    eventually(lambda: score(service, good, "after") == 200)


def test_a_forked_child_inherits_no_connection(tmp_path):
    def child():
        inherited = [file for file in psutil.Process().open_files() if "fraudgate.db" in file.path]
        ledger.payments.add([Entry("child", 1.0, None, None, "policy", b"")])
        os._exit(len(inherited))

    with Ledger("fraudgate.db") as ledger:
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join()
        assert (process.exitcode, set(ledger.payments.answers(["child"]))) == (0, {"child"})


def test_an_old_sqlite_is_refused_before_a_file_is_made(monkeypatch, tmp_path):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 22, 0))
    with pytest.raises(LedgerError, match=r"SQLite 3\.31 or later"):
        Ledger("fraudgate.db")
    assert not list(tmp_path.iterdir())


def test_a_failure_of_background_indexing_is_logged(monkeypatch, caplog):
    monkeypatch.setattr(sqlite, "_PAGES_PER_CHECKPOINT", 10)
    monkeypatch.setattr(sqlite, "LONGEST_TAIL", 1)
    monkeypatch.setattr(sqlite_ids, "LONGEST_TAIL", 1)
    monkeypatch.setattr(sqlite_ids, "_ADD", "NOT SQL")
    with caplog.at_level(logging.ERROR), Ledger("fraudgate.db") as ledger:
        for number in range(20):
            ledger.payments.add([Entry(str(number), 1.0, None, None, "policy", b"")])
    assert {record.facts["event"] for record in caplog.records} == {"upkeep_failed"}


def test_ctrl_z_never_suspends_a_command_that_holds_the_write_lock(simulated, tmp_path):
    payments = pl.read_csv(simulated / "payments.csv", schema_overrides={"card": pl.String})
    pl.concat([payments.drop("transaction_id")] * 3).write_parquet("past.parquet")
    command = [*FRAUDGATE, "backfill", "past.parquet", "--model", simulated / "bundle"]
    lock, tries = tmp_path / "fraudgate.db.lock", 0
    with subprocess.Popen(command, env=environment(), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as loading:
        process = psutil.Process(loading.pid)
        try:
            while loading.poll() is None:
                if holder_of(lock) == loading.pid:
                    process.send_signal(signal.SIGTSTP)
                    eventually(lambda: process.status() in ("stopped", "zombie"))
                    assert {holder_of(each) for each in tmp_path.glob("*.lock")} == {None}
                    process.resume()
                    tries += 1
        finally:
            loading.kill()
    assert (loading.returncode, tries > 3) == (0, True)
