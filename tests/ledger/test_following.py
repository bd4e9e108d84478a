"""The promise of docs/history.md: a payment sees all that was acknowledged before it, on any replica, and once."""

import math
import os
import shutil
import sqlite3
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from random import Random

import numpy as np
import psycopg
import pytest

from fraudgate import Gate, Scorer
from fraudgate.features.history import counting
from fraudgate.features.history.counting import Updates
from fraudgate.features.history.keys import keys_of
from fraudgate.inputs.event_types import EVENT_CODES
from fraudgate.inputs.payments import Texts
from fraudgate.ledger import Ledger
from fraudgate.ledger.backends import postgres as backend
from fraudgate.ledger.history import follower, log, memory
from fraudgate.ledger.history.saved import SavedStates
from ledger_sql import saved_states, sql

DAY, START = 86_400, 1_740_000_000


@pytest.fixture
def replica(simulated, store):
    """Opens another gate on the ledger. Each has a memory of its own, as a worker has."""
    scorer = Scorer.load(simulated / "bundle", cold_start=True)
    with ExitStack() as stack:

        def opened(megabytes=512):
            ledger = Ledger(store["FRAUDGATE_LEDGER"], hash_key=store.get("FRAUDGATE_HASH_KEY"))
            ledger.histories.megabytes = megabytes
            return Gate(scorer, stack.enter_context(ledger))

        yield opened


@pytest.fixture
def paying(simulated):
    example = Scorer.load(simulated / "bundle").bundle.manifest.examples["legitimate"]

    def payment(name, second=0, card="c", merchant="m", amount=10.0):
        own = {"transaction_id": name, "time": START + second, "card": card, "merchant": merchant, "amount": amount}
        return example | own

    return payment


def history_of(gate):
    return gate.ledger.histories.of(gate.scorer.recipe)


def replayed(recipe, acknowledged, payment):
    """The payment's features as `fraudgate score` would give them, from a file of what was acknowledged."""
    rows = [*acknowledged.values(), payment]
    table = [
        (
            row["time"],
            row["amount"],
            1,
            row.get("fraud", 0),
            row.get("reported", math.nan),
            row.get("events", 0),
            np.inf,
        )
        for row in rows
    ]
    texts = {column: Texts.of([row[column] for row in rows]) for column in recipe.columns}
    features = counting.replay(recipe, Updates(np.array(table, float), texts), len(recipe.features))[-1]
    return dict(zip(recipe.positions, features.tolist(), strict=True))


@pytest.mark.parametrize("seed", range(3))
def test_a_payment_sees_all_that_was_acknowledged_on_any_replica_and_counts_once(replica, paying, monkeypatch, seed):
    # Reads are short, saves are frequent and generations tiny, so that every path is taken many times.
    monkeypatch.setattr(log, "ROWS_PER_READ", 7)
    monkeypatch.setattr(memory, "ROWS_BETWEEN_SAVES", 25)
    saves, write = [], SavedStates.write
    monkeypatch.setattr(SavedStates, "write", lambda *given: saves.append(write(*given)))
    random, acknowledged, second = Random(seed), {}, 0
    gates = [replica(megabytes) for megabytes in (0, 1, 512)]

    def new_payment(name):
        card, merchant = f"c{random.randrange(12)}", f"m{random.randrange(3)}"
        return paying(name, second, card, merchant, random.randrange(1, 400) / 4)

    def sent(row):
        return {name: value for name, value in row.items() if name not in ("fraud", "reported", "events")}

    for step in range(260):
        at = random.choices(range(3), [5, 5, 1])[0]
        gate, second = gates[at], second + random.choice([0, 20, 400, DAY // 2])
        earlier = random.choice(list(acknowledged.values())) if acknowledged else None
        match random.choices(["pay", "label", "event", "restart", "lose"], [12, 4, 6, 1, 0.2])[0] if earlier else "pay":
            case "pay":
                batch = [new_payment(f"{step}-{each}") for each in range(random.randrange(1, 4))]
                gate.score_batch([*([sent(earlier)] if earlier else []), *batch, batch[0]])
                for payment in batch:
                    recorded = gate.ledger.lookup.decision(payment["transaction_id"]).features
                    expected = replayed(gate.scorer.recipe, acknowledged, payment)
                    for name in ("card_count_30d", "merchant_count_30d", "merchant_refused_7d", "card_frauds_30d"):
                        assert recorded[name] == expected[name], name
                    acknowledged[payment["transaction_id"]] = payment
            case "label":
                earlier["fraud"] = random.random() < 0.7
                earlier["reported"] = max(START + second, earlier.get("reported", 0) + 1)
                gate.feedback(earlier["transaction_id"], is_fraud=earlier["fraud"], reported_at=earlier["reported"])
            case "event":
                kind = random.choice([*EVENT_CODES, "refused", "refused"])
                gate.event(earlier["transaction_id"], kind)
                earlier["events"] = earlier.get("events", 0) | 1 << EVENT_CODES[kind]
            case "restart":
                gate.close()
                gates[at] = replica(gate.ledger.histories.megabytes)
                gates[at].recorder.catch_up(load=random.random() < 0.5)
            case "lose":
                sql(gate.ledger).execute("DELETE FROM recipes")
        probe = new_payment("probe")
        found = random.choices(gates, [5, 5, 1])[0].history(probe)
        assert found == pytest.approx(replayed(gate.scorer.recipe, acknowledged, probe), nan_ok=True), step
    assert len(saves) > 10


def test_replicas_that_race_with_the_same_payments_labels_and_events_count_each_once(replica, paying, monkeypatch):
    monkeypatch.setattr(memory, "ROWS_BETWEEN_SAVES", 40)
    gates, payments = [replica() for _ in range(3)], [paying(f"t{each}", card=f"c{each % 9}") for each in range(240)]

    def send(number):
        gate, random = gates[number], Random(number)
        for start in range(0, len(payments), 8):
            batch = random.sample(payments[start : start + 8], 8)
            gate.score_batch(batch)
            gate.event(payments[start]["transaction_id"], "refused")
            gate.feedback(payments[start]["transaction_id"], is_fraud=bool(number % 2))
            gate.feedback(payments[start]["transaction_id"], is_fraud=True)
            assert gate.history(paying("probe"))["merchant_count_1h"] >= start + 8
        gate.close()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(send, range(3)))
    for gate in (*gates, replica()):
        found = gate.history(paying("probe"))
        assert [found[f"merchant_{name}"] for name in ("count_1h", "refused_1h", "reported_frauds")] == [240, 30, 30]
    assert sql(gates[0].ledger).value("SELECT COUNT(*) FROM labels WHERE in_force = 1") == 30


def test_a_report_moves_the_count_for_rules_at_once_and_no_feature_of_the_model(replica, paying):
    one, other = replica(), replica()
    one.score(paying("t"))
    before = other.history(paying("next", 60))
    one.feedback("t", is_fraud=True)
    changed = {name for name, value in other.history(paying("next", 60)).items() if abs(value - before[name]) > 0}
    assert changed == {"card_reported_frauds", "merchant_reported_frauds"}
    assert changed.isdisjoint(one.scorer.bundle.manifest.feature_names)
    one.feedback("t", is_fraud=False)
    assert other.history(paying("next", 60))["card_reported_frauds"] == 0


def test_erase_reaches_the_states_in_every_memory_and_the_saved_ones(replica, paying):
    saved, unsaved, eraser = replica(), replica(), replica()
    saved.score_batch([paying("a", amount=1234.5678), paying("kept", card="other")])
    history_of(saved).save()
    unsaved.score(paying("b", 5))
    (keys, _), cache = (
        keys_of(saved.scorer.recipe, {"card": [saved.ledger.hasher.entity("c")], "merchant": [None]}),
        history_of(saved).saved.cache,
    )
    ((_, state),) = cache.read(keys.tolist())
    assert eraser.ledger.deletion.erase("card", "c").payments == 2
    for gate in (saved, unsaved, replica()):
        history_of(gate).save()
        found = gate.history(paying("next", 10))
        assert (found["card_count_30d"], found["card_new_merchant"]) == (0, 1)
        assert gate.history(paying("next", 10, card="other"))["card_count_30d"] == 1
    assert cache.read(keys.tolist()) == []
    assert not any(state[:8] in path.read_bytes() for path in Path().glob("fraudgate.db.history-*"))


@pytest.mark.parametrize("step", ["forget", "begin_epoch"])
def test_an_erase_that_is_cut_short_costs_no_rebuild_and_can_be_finished(replica, paying, monkeypatch, caplog, step):
    worker, eraser = replica(), replica()
    worker.score_batch([paying("a"), paying("kept", card="other")])
    with monkeypatch.context() as stopping:
        done = getattr(SavedStates, step)
        stopping.setattr(SavedStates, step, lambda *given: done(*given) or sys.exit())
        with pytest.raises(SystemExit):
            eraser.ledger.deletion.erase("card", "c")
    assert replica().history(paying("next", card="other"))["card_count_1h"] == 1
    assert eraser.ledger.deletion.erase("card", "c").payments == 1
    assert (worker.history(paying("next"))["card_new_merchant"], saved_states(worker.ledger)) == (1, 3)
    assert "rebuilt" not in caplog.text


def zero_a_page(path):
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 8192 * 4096)
        file.write(bytes(4096))


FILE_DAMAGE = {
    "a page zeroed": zero_a_page,
    "deleted": Path.unlink,
    "emptied": lambda path: path.write_bytes(b""),
    "cut short": lambda path: os.truncate(path, path.stat().st_size // 2),
    "overwritten": lambda path: path.write_text("not a database" * 500),
}
TABLE_DAMAGE = {
    "dropped": "DROP TABLE {0}",
    "cleared": "DELETE FROM {0}",
    "states swapped": "UPDATE {0} SET state = (SELECT state FROM {0} WHERE key > 0 LIMIT 1) WHERE key <> 0",
    "checkpoint spoilt": "UPDATE {0} SET state = substr(state, 2) WHERE key = 0",
}


@pytest.mark.parametrize("while_serving", [False, True])
@pytest.mark.parametrize(
    ("store", "damage"),
    [*(("sqlite", name) for name in FILE_DAMAGE | TABLE_DAMAGE), *(("postgres", name) for name in TABLE_DAMAGE)],
    indirect=["store"],
)
def test_saved_states_that_are_damaged_or_missing_are_rebuilt(replica, paying, damage, while_serving):
    first = replica()
    first.score_batch(paying(each, each * 3000, f"c{each % 150}") for each in range(450))
    states, cache = saved_states(first.ledger), history_of(first).saved.cache
    first.close()
    if while_serving:
        gate = replica()
        gate.close()
    if damage in FILE_DAMAGE:
        FILE_DAMAGE[damage](next(Path().glob("fraudgate.db.history-????????????")))
    else:
        with cache.locked(wait=True):
            cache.execute(TABLE_DAMAGE[damage].format(cache.table))
    gate = gate if while_serving else replica()
    gate.score_batch(paying(f"n{each}", 450 * 3000, f"c{each}") for each in range(150))
    assert {gate.ledger.lookup.decision(f"n{each}").features["card_count_30d"] for each in range(150)} == {3}
    assert saved_states(gate.ledger) == states


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("loss", ["DELETE FROM {0}", "UPDATE {0} SET key = key + 2"])
def test_states_that_have_gone_missing_are_noticed_at_start_up(replica, paying, monkeypatch, loss, is_large):
    monkeypatch.setattr(memory, "_STATES_CHECKED_AT_ONCE", 0 if is_large else 100)
    first = replica()
    first.score_batch([paying("old", -200 * DAY, "old", "old"), paying("erased", card="erased"), *map(paying, "abc")])
    first.ledger.deletion.prune(before=START - DAY)
    first.ledger.deletion.erase("card", "erased")
    first.score(paying("d"))
    (history := history_of(first)).save()
    history.saved.take_census()
    with history.saved.locked(wait=True):
        history.saved.cache.execute(f"{loss} WHERE key > 0".format(history.saved.cache.table))
    gate = replica()
    gate.recorder.catch_up(load=True)
    gate.close()
    assert gate.history(paying("next"))["card_count_1h"] == 4


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
def test_saved_states_beside_a_restored_ledger_are_not_believed(replica, paying):
    gate = replica()
    gate.score(paying("a"))
    with closing(sqlite3.connect("fraudgate.db")) as ledger, closing(sqlite3.connect("backup")) as backup:
        ledger.backup(backup)
    gate.score(paying("lost"))
    history_of(gate).save()
    gate.close()
    shutil.copy("backup", "fraudgate.db")
    assert replica().history(paying("next"))["card_count_1h"] == 1


def test_states_keep_within_their_memory(replica, paying):
    gate = replica(megabytes=4)
    for start in range(0, 12_000, 200):
        gate.score_batch(paying(each, each, f"c{each % 6000}") for each in range(start, start + 200))
        held = history_of(gate)._memory
        generations = [held._active, *(each.states for each in held._frozen)]
        assert sum(each.index.nbytes + each.arena.nbytes for each in generations) <= 4 << 20
    assert gate.history(paying("next", 12_000, "c0"))["card_count_24h"] == 2


def test_a_worker_does_not_wait_to_drop_states_that_another_has_saved(replica, paying, monkeypatch):
    monkeypatch.setattr(memory, "ROWS_BETWEEN_SAVES", 1)
    gate, saver, done = replica(), replica(), 0

    def pay(count):
        for each in range(done, done + count):
            gate.score(paying(each))
        gate.close()
        return done + count

    for _ in range(3):
        with ThreadPoolExecutor(1) as pool, history_of(saver).saved.locked(wait=True):
            done = pool.submit(pay, 2).result(timeout=4)
        history_of(saver).save()
    assert gate.history(paying("next"))["card_count_1h"] == 6


def test_a_worker_does_not_save_again_the_states_that_were_pruned(replica, paying):
    first = replica()
    first.score_batch([paying("old", -200 * DAY, "old", "old"), *map(paying, "abc")])
    assert saved_states(first.ledger) == 6
    worker = replica()
    worker.recorder.catch_up(load=True)
    assert first.ledger.deletion.prune(before=START - DAY).removed == 1
    worker.score(paying("d"))
    assert saved_states(worker.ledger) == 3


def test_payments_that_have_no_entity_leave_an_empty_history(plain, replica, paying, ledger):
    scorer = Scorer.load(plain / "bundle")
    Gate(scorer, ledger).score(scorer.bundle.manifest.examples["legitimate"])
    sql(ledger).execute("UPDATE payments SET event_time = ?", [START])
    assert replica().recorder.missing_history() == "has none for card or merchant"


def test_a_process_that_keeps_being_overtaken_goes_on_from_the_others_saves(replica, paying, monkeypatch):
    monkeypatch.setattr(follower, "_MOST_ATTEMPTS", 2)
    quick, others = replica(), iter(range(6))
    quick.score(paying("a"))
    history_of(quick).save()
    slow, read = replica(), log.Log.read

    def overtaken(*given):
        if (each := next(others, None)) is not None:
            quick.score(paying(each, card=f"c{each}"))
            history_of(quick).save()
        return read(history_of(slow)._log, *given)

    monkeypatch.setattr(history_of(slow)._log, "read", overtaken)
    assert slow.history(paying("next"))["merchant_count_1h"] == 7


on_postgres = pytest.mark.parametrize("store", ["postgres"], indirect=True)
COPY_OF_A_PAYMENT = """INSERT INTO payments (id, recorded_at, event_time, amount, policy, inputs)
    SELECT %s, recorded_at, event_time, amount, policy, inputs FROM payments WHERE id = 'a'"""


@on_postgres
def test_a_row_that_commits_after_later_ones_is_counted_once(replica, paying, store, monkeypatch):
    monkeypatch.setattr(log, "_SETTLE_SECONDS", 0)
    gate = replica()
    gate.score(paying("a"))
    with psycopg.connect(store["FRAUDGATE_LEDGER"]) as slow, psycopg.connect(store["FRAUDGATE_LEDGER"]) as failing:
        slow.execute(COPY_OF_A_PAYMENT, ["slow"])
        failing.execute(COPY_OF_A_PAYMENT, ["failing"])
        for each in range(4):
            gate.score(paying(each))
        history_of(gate).save()
        assert gate.history(paying("next"))["card_count_1h"] == 5
        failing.rollback()
        slow.commit()
    for each in (gate, gate, gate, replica()):
        assert each.history(paying("next"))["card_count_1h"] == 6
    assert history_of(gate)._memory.now.position.payments.gaps == (), "the number that was rolled back is given up"


@on_postgres
def test_a_process_that_is_paused_with_every_lock_holds_up_no_request_and_no_start(replica, paying, monkeypatch):
    monkeypatch.setattr(memory, "ROWS_BETWEEN_SAVES", 2)
    paused, served = replica(), threading.Event()
    paused.score(paying("a"))
    history_of(paused).save()

    def serve():
        gate = replica()
        for each in range(3):
            gate.score(paying(each))
            gate.feedback(each, is_fraud=True)
            gate.event(each, "refused")
        gate.event("a", "refused")
        gate.close()
        served.set()

    with ThreadPoolExecutor(1) as pool, sql(paused.ledger).transaction(), history_of(paused).saved.locked(wait=True):
        # Without this, the server would end the pause after five seconds.
        sql(paused.ledger).execute("SET LOCAL idle_in_transaction_session_timeout = 0")
        paused.ledger.deletion._delete([1])
        serving = pool.submit(serve)
        assert served.wait(60), serving


@on_postgres
def test_a_payment_takes_at_most_three_statements(replica, paying, monkeypatch):
    other = replica()
    other.score(paying("a"))
    history_of(other).save()
    gate, statements, run = replica(), [], backend._Connection._run
    gate.score(paying("b"))
    monkeypatch.setattr(backend._Connection, "_run", lambda *given: statements.append(given[2]) or run(*given))
    for card, expected in (("unseen", 3), ("unseen", 2)):
        other.score(paying(f"other-{expected}"))
        statements.clear()
        gate.score(paying(expected, card=card))
        assert len(statements) == expected


@on_postgres
def test_states_are_read_again_when_another_server_takes_over(replica, paying, postgres):
    """A restart after the latest row was deleted stands in for a standby that never received that row."""
    gate = replica()
    gate.score_batch([paying("a"), paying("lost")])
    sql(gate.ledger).execute("DELETE FROM payments WHERE id = 'lost'")
    postgres.stop("fast")
    postgres.start()
    assert gate.history(paying("next"))["card_count_1h"] == 1
