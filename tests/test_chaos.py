"""A short chaos trial on each store, and proof that its checks can fail. benchmarks/chaos.py runs the long one."""

import signal
import sqlite3
import warnings
from contextlib import closing
from itertools import islice

import pytest

from chaos import faults
from chaos.checks import check, check_events, check_history, check_labels, check_payments
from chaos.payments import LivePayments, train_bundles
from chaos.processes import freeze_family, is_alive, send
from chaos.record import Record
from chaos.stores import STORES, SQLiteStore
from chaos.traffic import Caller
from chaos.trial import Trial, kinds_for, schedule
from fraudgate.features.history.recipe import Recipe
from fraudgate.ledger.history.position import Cursor

# Every command and every signal is here, but not every pair. What is the same on any store is tried on one.
ON_BOTH = ["worker killed", "supervisor killed", "disk full", "saved history lost"]
SHORT_RUNS = {
    "sqlite": [
        *ON_BOTH,
        *faults.OF_THE_DATABASE["sqlite"],
        *["worker terminated", "worker paused", "supervisor terminated", "supervisor paused"],
        *["replicas killed", "reloaded", "worker killed on full disk"],
        *["backfill killed", "labels terminated", "prune paused", "erase killed", "promote killed"],
    ],
    "postgres": [
        *ON_BOTH,
        *faults.OF_THE_DATABASE["postgres"],
        "replica paused",
        *["backfill paused", "labels killed", "prune killed", "erase terminated", "promote terminated"],
    ],
}


@pytest.fixture(scope="session")
def trained(made_once):
    return made_once("chaos", train_bundles)


@pytest.mark.parametrize("store_name", STORES)
def test_nothing_is_lost_and_the_service_comes_back_after_every_fault(store_name, trained, tmp_path):
    with Trial(tmp_path, trained, store_name, seed=1, longest_pause=1.2) as trial:
        trial.run(kinds=SHORT_RUNS[store_name])
        assert trial.check() == []
    if trial.left_out:
        warnings.warn("The disk was not filled, because this user may not mount a tmpfs.", stacklevel=1)
    assert {outcome.kind for outcome in trial.outcomes} == set(SHORT_RUNS[store_name]) - set(trial.left_out)
    assert any(outcome.at_work for outcome in trial.outcomes)
    assert all(trial.record.counts[name] for name in ("retries", "labels", "corrections", "events", "dropped"))
    assert trial.record.deleted


def test_a_seed_fixes_the_faults_and_the_payments():
    kinds = kinds_for("postgres")
    first, again, other = (list(islice(schedule(kinds, seed), 2 * len(kinds))) for seed in (1, 1, 2))
    assert first == again != other
    assert sorted(first) == sorted([*kinds, *kinds])
    in_parts = LivePayments(1)
    assert in_parts.take(2) + in_parts.take(3) == LivePayments(1).take(5) != LivePayments(2).take(5)


def test_an_interrupted_trial_leaves_nothing_running_paused_or_mounted(trained, tmp_path):
    family = []

    def interrupt(outcome):
        family.extend(freeze_family(trial.replicas[0].supervisor))
        raise InterruptedError

    with pytest.raises(InterruptedError), Trial(tmp_path, trained, "sqlite", seed=1) as trial:
        trial.run(kinds=["reloaded"], on_outcome=interrupt)
    assert len(family) >= 3
    assert not any(map(is_alive, family))
    assert not trial.store.disk.path.is_mount()


def test_a_service_that_needs_help_is_reported(trained, tmp_path, monkeypatch):
    def never_resumed(trial, random):
        send(signal.SIGSTOP, freeze_family(trial.replicas[0].supervisor))
        yield

    monkeypatch.setitem(faults.OF_THE_SERVICE, "never resumed", never_resumed)
    with Trial(tmp_path, trained, "sqlite", seed=1, recovery_seconds=0.5) as trial:
        trial.run(kinds=["never resumed"])
    assert trial.record.findings[0].kind == "no recovery"
    assert trial.outcomes[0].recovery_seconds is None


def test_a_status_other_than_200_or_503_is_reported(serve):
    record = Record()
    with closing(Caller([serve().port], record, timeout=60)) as caller:
        assert not caller.label([("no such payment", True, None)])
    assert kinds_of(record.findings) == ["bad status"]


def test_a_retry_that_gets_another_answer_is_reported():
    record, payment = Record(), {"transaction_id": "a"}
    for decision in ("approve", "approve", "decline"):
        record.acknowledge(payment, payment | {"decision": decision})
    assert kinds_of(record.findings) == ["changed"]


def kinds_of(findings):
    return [finding.kind for finding in findings]


@pytest.fixture(scope="module", params=STORES)
def calm(request, trained, tmp_path_factory):
    """A trial without faults that has ended, with its store still there."""
    with Trial(tmp_path_factory.mktemp("calm"), trained, request.param, seed=1) as trial:
        trial.run(kinds=[])
        yield trial


@pytest.fixture
def copy(calm):
    with calm.store.copy() as copied:
        yield copied


def test_an_untouched_ledger_has_no_findings(calm, copy):
    assert check(copy, calm.record, calm.bundles[:1]) == []


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("DELETE FROM payments WHERE id = 'live-0'", ["lost"]),
        ("UPDATE payments SET reply = replace(reply, 'xgboost', 'other') WHERE id = 'live-0'", ["changed"]),
        ("UPDATE payments SET amount = amount + 1 WHERE id = 'past-0'", ["changed"]),
        ("UPDATE payments SET id = 'other' WHERE id = 'live-0'", ["invented", "lost"]),
    ],
)
def test_a_payment_that_is_gone_or_changed_is_reported(calm, copy, sql, expected):
    copy.run(sql)
    assert kinds_of(check_payments(copy, calm.record)) == expected


def test_an_id_that_is_there_twice_is_reported(calm, copy):
    if not isinstance(copy, SQLiteStore):
        copy.run("ALTER TABLE payments DROP CONSTRAINT payments_id_key")
    columns = "id, recorded_at, event_time, amount, policy, inputs, reply"
    copy.run(f"INSERT INTO payments ({columns}) SELECT {columns} FROM payments WHERE id = 'live-0'")
    assert kinds_of(check_payments(copy, calm.record)) == ["doubled"]


def test_a_deleted_payment_that_is_still_there_is_reported(calm, copy):
    record = Record()
    record.payments, record.replies = dict(calm.record.payments), dict(calm.record.replies)
    record.in_doubt = calm.record.in_doubt
    record.delete(["past-0"])
    assert kinds_of(check_payments(copy, record)) == ["not deleted"]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("DELETE FROM labels", "label lost"),
        ("UPDATE labels SET is_fraud = 1 - is_fraud", "label changed"),
        ("UPDATE labels SET in_force = 1 - in_force", "label changed"),
    ],
)
def test_a_label_that_is_gone_or_changed_is_reported(calm, copy, change, expected):
    copy.run(f"{change} WHERE seq = (SELECT MIN(seq) FROM labels)")
    assert kinds_of(check_labels(copy, calm.record)) == [expected]


def test_an_event_that_is_gone_is_reported(calm, copy):
    copy.run("DELETE FROM events WHERE seq = (SELECT MIN(seq) FROM events)")
    assert kinds_of(check_events(copy, calm.record)) == ["event lost"]


@pytest.mark.parametrize("table", ["payments", "labels", "events"])
def test_rows_that_history_has_counted_twice_are_reported(calm, copy, table):
    with copy.open_ledger() as ledger:
        history = ledger.histories.of(Recipe.of(calm.bundles[0].schema))
        history.save()
        found = history.saved.checkpoint()
        with history.saved.locked(wait=True):
            history.saved._mark(found._replace(position=found.position._replace(**{table: Cursor()})))
    assert set(kinds_of(check_history(copy, calm.record, calm.bundles[0]))) == {"history"}


def test_an_index_that_disagrees_with_its_table_is_reported(calm, copy):
    # Each store is told that an index is of another column than the one that it was built from.
    if isinstance(copy, SQLiteStore):
        with closing(sqlite3.connect(copy.path)) as connection:
            connection.executescript(
                "PRAGMA writable_schema = ON; "
                "UPDATE sqlite_master SET sql = replace(sql, '(payment,', '(seq,') WHERE name = 'labels_in_turn'"
            )
    else:
        copy.run("UPDATE pg_index SET indkey = '1 10' WHERE indexrelid = 'labels_in_turn'::regclass")
    assert set(kinds_of(check(copy, calm.record, calm.bundles))) == {"damaged"}
