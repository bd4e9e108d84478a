"""One suite for SQLite and PostgreSQL."""

import json
import stat
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from conftest import plain_payments
from fraudgate import Costs, Gate, InvalidTransaction, Scorer
from fraudgate.deciding import Tally
from fraudgate.errors import IdConflict, LedgerError, SettingsError, UnknownId
from fraudgate.http.feedback import label_each
from fraudgate.http.problems import reply_to
from fraudgate.inputs.labels import NewLabel, read_labels
from fraudgate.jobs.export import export
from fraudgate.ledger import Ledger, migrations
from fraudgate.ledger.backends import sqlite_ids
from fraudgate.ledger.backends.base import BadStatement
from fraudgate.ledger.hashing import Hasher
from fraudgate.ledger.payments import Entry
from harness import run
from ledger_sql import database, saved_states, sql

GOOD = {"a": 0.1, "b": 0.2, "noise": 0.0, "Amount": 20.0}
BAD = GOOD | {"a": 4.0, "b": -3.0}
DAY = 86_400


@pytest.fixture
def gate(plain, ledger):
    return Gate(Scorer.load(plain / "bundle"), ledger)


def rows_in(ledger, table="payments"):
    return sql(ledger).value(f"SELECT COUNT(*) FROM {table}")


def reopen(store, **changes):
    return Ledger(store["FRAUDGATE_LEDGER"], **{"hash_key": store.get("FRAUDGATE_HASH_KEY")} | changes)


def test_a_decision_keeps_all_that_explains_it(gate, ledger):
    result = gate.score(BAD | {"transaction_id": "t", "holder": "unknown fields are dropped"})
    kept = ledger.lookup.decision("t")
    assert (kept.fraud_probability, kept.reason_codes, kept.label) == (
        result.fraud_probability,
        result.reason_codes,
        None,
    )
    assert kept.inputs == kept.features == BAD | {"c": None}
    assert (kept.bundle, kept.costs["C_FN"]) == (gate.scorer.bundle.digest, 10)


def test_a_retry_gets_the_first_answer_whatever_has_changed_since(gate, store):
    first = gate.score(BAD | {"transaction_id": 7})
    with reopen(store) as ledger:
        other = Gate(Scorer.load(costs=Costs(false_positive=1e6)), ledger)  # Its schema would refuse this request.
        again = {"Amount": 20, "b": -3, "a": 4, "noise": 0, "transaction_id": "7"}
        assert other.score(again) == other.score_batch([again])[0] == first
        with pytest.raises(IdConflict):
            other.score(again | {"Amount": 21})
        assert rows_in(ledger) == 1


json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-3, 3)
    | st.sampled_from([0.5, 2**63, 2**63 + 1, 10**400])
    | st.text("a1", max_size=2),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text("ab", max_size=1), inner, max_size=2),
    max_leaves=5,
)
json_objects = st.dictionaries(st.text("ab", max_size=2), json_values, max_size=3)


@given(json_objects, json_objects)
def test_digests_are_equal_exactly_when_the_content_is(one, other):
    digest = Hasher("key").request
    respelt = json.loads(
        json.dumps(dict(reversed(one.items()))), parse_int=lambda text: float(text) if len(text) < 9 else int(text)
    )
    assert digest(one) == digest(respelt) != Hasher("other key").request(one)
    assert (digest(one) == digest(other)) == (json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True))


def test_one_id_twice_in_a_group_is_recorded_once(gate, ledger):
    same, other = (json.dumps(GOOD | {"transaction_id": "t", "Amount": amount}).encode() for amount in (1, 2))
    first, again, conflict = gate.decide_each([same, same, other], Tally())
    assert (again, type(conflict), rows_in(ledger)) == (first, IdConflict, 1)


def test_a_batch_is_all_or_nothing(gate, ledger):
    gate.score(GOOD | {"transaction_id": "old"})
    fresh = [GOOD | {"transaction_id": f"t{number}"} for number in range(600)]
    for last, error in [
        (GOOD | {"a": None}, InvalidTransaction),
        (BAD | {"transaction_id": "old"}, IdConflict),
        (BAD | {"transaction_id": "t0"}, IdConflict),
    ]:
        with pytest.raises(error, match=r"transactions\.600\."):
            gate.score_batch([*fresh, last])
    assert rows_in(ledger) == 1
    results = gate.score_batch([*fresh, fresh[0]])
    assert (results[0], rows_in(ledger)) == (results[-1], 601)


@pytest.mark.parametrize("history", [False, True])
def test_racing_workers_record_each_id_once_and_agree(request, store, ledger, history):
    scorer = Scorer.load(request.getfixturevalue("simulated" if history else "plain") / "bundle", cold_start=True)
    example = scorer.bundle.manifest.examples["legitimate"]

    def work(number):
        with reopen(store) as own:
            gate = Gate(Scorer(scorer.bundle, costs=Costs(false_negative=1 + number), cold_start=True), own)
            ids = range(60) if number % 2 else range(59, -1, -1)
            batches = [[example | {"transaction_id": each} for each in ids[at : at + 6]] for at in range(0, 60, 6)]
            return {result.transaction_id: result for batch in batches for result in gate.score_batch(batch)}

    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(work, range(4)))
    assert all(each == answers[0] for each in answers)
    assert rows_in(ledger) == 60
    if history:
        # Payments that are in flight together may miss each other, but none sees itself or another twice.
        counts = sorted(ledger.lookup.decision(str(each)).features["card_count_1h"] for each in range(60))
        assert all(count <= earlier for earlier, count in enumerate(counts))
        assert Gate(scorer, ledger).history(example)["card_count_1h"] == 60


def test_the_latest_report_wins_and_corrections_keep_their_history(gate, ledger):
    gate.score(GOOD | {"transaction_id": "t"})
    reports = [
        NewLabel("t", True, 1.2e9),
        NewLabel("t", False, 1.3e9),
        NewLabel("t", True, 1.1e9),
        NewLabel("other", True),
    ]
    assert ledger.labels.load(reports) == (3, 0, ["other"])
    assert ledger.labels.load(reports[:3]) == (0, 3, [])
    assert ledger.lookup.decision("t").label.is_fraud is False
    gate.feedback("t", is_fraud=True)
    kept = ledger.lookup.decision("t")
    assert (kept.label.is_fraud, [label.is_fraud for label in kept.label_history]) == (True, [True, False, True, True])
    with pytest.raises(UnknownId):
        gate.feedback("other", is_fraud=True)


def test_feedback_over_http_takes_one_label_or_a_whole_list(plain, serve, store):
    service = serve("--model", plain / "bundle", **store)
    reply = service.post("/score", json=GOOD | {"transaction_id": "t"}).json()
    label = {"transaction_id": "t", "is_fraud": True, "reported_at": "2025-03-04T10:00:00+01:00"}
    refused = service.post("/feedback", json=[label, label | {"transaction_id": "other"}])
    assert (refused.status_code, refused.json()["problems"][0]["field"]) == (404, "1.transaction_id")
    assert service.post("/feedback", json=label | {"is_fraud": "no"}).status_code == 422
    assert service.post("/feedback", json=label).json() == {"recorded": 1, "repeated": 0}
    kept = service.get("/decisions/t").json()
    assert reply.items() <= kept.items()
    assert kept["label"]["reported_at"] == "2025-03-04T09:00:00Z"
    assert service.post("/score", json=BAD | {"transaction_id": "t"}).status_code == 409
    assert service.get("/decisions/other").status_code == 404


def test_labels_that_arrive_together_each_get_their_own_answer(gate, ledger):
    gate.score_batch(GOOD | {"transaction_id": each} for each in "ab")
    a, b, unknown = ({"transaction_id": each, "is_fraud": True} for each in ("a", "b", "unknown"))
    bodies = [a, [b, unknown], a, [b, a | {"is_fraud": False}], unknown]
    outcomes = label_each(ledger, [read_labels(json.dumps(body).encode(), gate.scorer.schema) for body in bodies])
    assert [tuple(json.loads(each).values()) if isinstance(each, bytes) else type(each) for each in outcomes] == [
        (1, 0), UnknownId, (0, 1), (2, 0), UnknownId,
    ]  # fmt: skip
    assert [label.is_fraud for label in ledger.lookup.decision("a").label_history] == [True, False]


def test_labels_imports_a_chargeback_file_and_lists_what_it_cannot_match(gate, ledger, store, tmp_path):
    gate.score_batch(GOOD | {"transaction_id": each} for each in ("007", "=x", "c"))
    Path("chargebacks.csv").write_text("Chargebacks\nTransaction_ID;Is_Fraud\n007;yes\n'=x;TRUE\nlost;1\nc;no\n")
    said = run("labels", "chargebacks.csv", cwd=tmp_path, **store)
    assert "Recorded 3 labels" in said
    assert "unmatched: lost" in said
    assert [ledger.lookup.decision(each).label.is_fraud for each in ("007", "=x", "c")] == [True, True, False]
    Path("unclear.csv").write_text("transaction_id,outcome\nc,won\n")
    assert "--all-fraud" in run("labels", "unclear.csv", cwd=tmp_path, fails=True, **store)


def test_export_follows_the_rule_for_unreported_payments(gate, ledger):
    kinds = {"reported": BAD, "declined": BAD, "approved": GOOD}
    declined = gate.score_batch(payment | {"transaction_id": name} for name, payment in kinds.items())[1]
    gate.feedback("reported", is_fraud=False)
    expected = [
        ("reported", 0, "reported"),
        ("declined", declined.fraud_probability, "estimated"),
        ("approved", 0, "matured"),
    ]
    for days, rows in ((29, expected[:2]), (31, expected)):
        export(ledger, Path("out.parquet"), now=time.time() + days * DAY)
        assert set(pl.read_parquet("out.parquet").select("transaction_id", "Class", "label_source").rows()) == set(rows)


def test_an_export_is_ready_for_train_and_its_hashes_are_not_hashed_again(simulated, store, ledger, tmp_path):
    frame = pl.read_csv(simulated / "payments.csv", schema_overrides={"card": pl.String})
    gate = Gate(Scorer.load(simulated / "bundle", cold_start=True), ledger)
    results = [result for part in frame.iter_slices(10_000) for result in gate.score_batch(part.to_dicts())]
    approved = [result.transaction_id for result in results if result.decision == "approve"]
    ledger.labels.load(
        [
            NewLabel(each, True)
            for each in frame.filter(pl.col("transaction_id").is_in(approved), is_fraud=1)["transaction_id"]
        ],
    )
    run("export", "--out", "export.csv", cwd=tmp_path, **store)
    exported = pl.read_csv("export.csv", infer_schema_length=None)
    assert (exported.height, exported["card"].n_unique()) == (frame.height, frame["card"].n_unique())
    assert ledger.hasher.entity(exported["card"][0]) == exported["card"][0] == ledger.hasher.entity(frame["card"][0])
    said = run(
        "train",
        "export.csv",
        "--schema",
        simulated / "payments.toml",
        "--out",
        "again",
        "--models",
        "xgboost",
        cwd=tmp_path,
    )
    assert "Requests must carry: transaction_id, time, card, merchant, category, channel, amount, abroad." in said


def everything_stored(ledger):
    tables = [name for (name,) in sql(ledger).execute(database(ledger).tables_sql)]
    # In another process, since closing one of these files here would drop SQLite's locks on it.
    files = subprocess.check_output(["cat", *Path().glob("fraudgate.db*")], input=b"")
    return files + repr([sql(ledger).execute(f"SELECT * FROM {table}") for table in tables]).encode()


def test_cards_are_stored_only_as_hashes_and_erase_removes_even_those(simulated, store, ledger, tmp_path):
    gate = Gate(Scorer.load(simulated / "bundle", cold_start=True), ledger)
    example, card = gate.scorer.bundle.manifest.examples["legitimate"], "4000000000000000001"
    for number, spelt in enumerate([card, int(card), card + ".0", "4000000000000000002"]):
        gate.score(example | {"transaction_id": number, "card": spelt})
        gate.feedback(str(number), is_fraud=True)
    assert [ledger.lookup.decision(each).features["card_count_1h"] for each in "0123"] == [0, 1, 2, 0]
    token = ledger.hasher.entity(card).encode()
    assert token in everything_stored(ledger)
    assert card.encode() not in everything_stored(ledger)

    assert "Erased 3 payments" in run("erase", "card", stdin=card + "\n", cwd=tmp_path, **store)
    assert token not in everything_stored(ledger)
    assert (rows_in(ledger), rows_in(ledger, "labels")) == (1, 1)
    gate.score(example | {"transaction_id": "0", "card": card})
    features = ledger.lookup.decision("0").features
    assert (features["card_count_30d"], features["card_new_merchant"]) == (0, 1)


def test_prune_keeps_what_history_needs(simulated, ledger):
    gate = Gate(Scorer.load(simulated / "bundle", cold_start=True), ledger)
    example, now = gate.scorer.bundle.manifest.examples["legitimate"], time.time()
    ages = [300, 200, 60, 2, 1.5, 1.2, 1.1]
    gate.score_batch(example | {"transaction_id": age, "time": now - age * DAY, "card": f"c{age}"} for age in ages)
    gate.feedback("300", is_fraud=True, reported_at=now - 5 * DAY)
    gate.feedback("200", is_fraud=True, reported_at=now - 190 * DAY)
    states = saved_states(ledger)
    assert ledger.deletion.prune(before=now - 30 * DAY, dry_run=True) == (1, 2)
    assert rows_in(ledger) == 7
    assert ledger.deletion.prune(before=now - 30 * DAY) == (1, 2)
    assert set(ledger.payments.answers(list(map(str, ages)))) == set(map(str, ages)) - {"200"}
    assert rows_in(ledger, "labels") == 1
    assert saved_states(ledger) < states


def test_prune_needs_an_age_and_removes_only_what_is_older(gate, ledger, store, tmp_path):
    gate.score(GOOD)
    assert "--older-than" in run("prune", cwd=tmp_path, fails=True, **store)
    assert "Removed 0" in run("prune", "--older-than", "1d", cwd=tmp_path, **store)
    assert ledger.deletion.prune(before=time.time()) == (1, 0)


def test_a_newer_format_and_another_key_are_refused(store, ledger):
    with pytest.raises(LedgerError, match="another hash key"):
        reopen(store, hash_key="not its key")
    sql(ledger).execute("UPDATE meta SET value = '99' WHERE name = 'format'")
    with pytest.raises(LedgerError, match="format 99"):
        reopen(store)


def test_a_migration_keeps_the_data_and_a_failed_one_changes_nothing(gate, store, monkeypatch):
    first, released = gate.score(BAD | {"transaction_id": "t"}), migrations.MIGRATIONS
    step = ["ALTER TABLE payments ADD COLUMN note TEXT"]
    monkeypatch.setattr(migrations, "MIGRATIONS", [*released, [*step, "NOT SQL"]])
    with pytest.raises(BadStatement):
        reopen(store)
    monkeypatch.setattr(migrations, "MIGRATIONS", [*released, step])
    for _ in range(2):
        with reopen(store) as ledger:
            assert migrations.format_of(database(ledger)) == len(released) + 1
            assert Gate(gate.scorer, ledger).score(BAD | {"transaction_id": "t"}) == first


def test_a_migration_runs_its_statements_whatever_they_contain(store, ledger, monkeypatch):
    texts = {"colon": "a: b", "prefix": "sqlite: x", "braces": '{"a": {b}}', "marks": "why? 100%"}
    steps = [f"INSERT INTO meta VALUES ('{name}', '{text}')" for name, text in texts.items()]
    steps += [migrations.Only(each, f"INSERT INTO meta VALUES ('only', '{each}')") for each in ("sqlite", "postgres")]
    monkeypatch.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, steps])
    reopen(store).close()
    found = dict(sql(ledger).execute("SELECT name, value FROM meta"))
    assert (texts | {"only": database(ledger).dialect}).items() <= found.items()


@pytest.mark.parametrize(
    "statement", ["NOT SQL", "SELECT nothing FROM payments", "INSERT INTO meta VALUES ('format', '')"]
)
def test_a_faulty_statement_is_no_outage_and_gets_a_500(ledger, statement):
    with pytest.raises(BadStatement) as fault:
        sql(ledger).execute(statement)
    assert reply_to(fault.value)[:2] == (500, "internal")
    assert rows_in(ledger) == 0


def test_sqlite_files_are_private_and_a_lost_key_is_not_replaced(tmp_path):
    with Ledger("fraudgate.db"):
        assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()} == {0o600}
    Path("fraudgate.db.key").unlink()
    with pytest.raises(LedgerError, match="key is missing"):
        Ledger("fraudgate.db")


def test_sqlite_finds_every_id_before_during_and_after_indexing(plain, monkeypatch):
    monkeypatch.setattr(sqlite_ids, "LONGEST_TAIL", 50)
    monkeypatch.setattr(sqlite_ids, "_ROWS_PER_SLICE", 20)
    monkeypatch.setattr(sqlite_ids, "_ROWS_PER_READ", 15)
    monkeypatch.setattr(sqlite_ids, "crc32", lambda text: sum(text) % 7)  # Most ids now collide.
    with Ledger("fraudgate.db") as ledger, Ledger("fraudgate.db") as other:
        gate, sent = Gate(Scorer.load(plain / "bundle"), ledger), []

        def add_and_check():
            sent.extend([f'id "{len(sent) + number}"' for number in range(30)])
            gate.score_batch(GOOD | {"transaction_id": each} for each in sent)
            assert set(other.payments.answers([*sent, "absent"])) == set(sent)
            assert rows_in(ledger) == len(sent)

        add_and_check()
        add_and_check()
        for _ in zip(range(12), sqlite_ids.IdIndex(sql(other)).merge(50), strict=False):
            add_and_check()
        assert rows_in(ledger, "payment_ids") > 100
        with Ledger("fraudgate.db") as fresh:
            assert set(fresh.payments.answers(sent)) == set(sent)
        ledger.deletion.prune(before=time.time())
        assert (rows_in(ledger, "payment_ids"), other.payments.answers(sent)) == (0, {})


def test_ids_that_reuse_the_numbers_of_a_rolled_back_transaction_are_found(gate, ledger, store):
    entry = Entry("lost", 1.0, None, None, "policy", b"", None, None, None, None, None)
    with pytest.raises(KeyError), sql(ledger).transaction():
        ledger.payments.add([entry])
        raise KeyError(ledger.payments.answers(["lost"]))
    with reopen(store) as other:
        Gate(gate.scorer, other).score(GOOD | {"transaction_id": "kept"})
    assert set(ledger.payments.answers(["lost", "kept"])) == {"kept"}


def test_whatif_counts_what_the_service_would_then_do(plain, gate, ledger, store, tmp_path):
    frame = plain_payments(2000, seed=3).with_columns(transaction_id=pl.int_range(2000))
    gate.score_batch(frame.drop("Class").to_dicts())
    assert "estimated labels" in run("whatif", "--c-fn", 100, cwd=tmp_path, **store)
    ledger.labels.load(
        [NewLabel(str(each), bool(label)) for each, label in frame.select("transaction_id", "Class").rows()]
    )
    frame.write_csv("labelled.csv")
    said = run("whatif", "--max-decline-rate", "1%", cwd=tmp_path, **store)
    assert said == run(
        "whatif", "labelled.csv", "--model", plain / "bundle", "--max-decline-rate", "0.01", cwd=tmp_path
    )
    assert "estimated" not in said

    Path(".env").write_text(said.partition("SIGHUP:")[2])
    declined = pl.Series(
        [result.decision == "decline" for result in Scorer.load(plain / "bundle").score_batch(frame.to_dicts())]
    )
    caught = frame.filter(declined)["Class"].sum()
    assert 18 <= declined.sum() <= 20
    lines = {line[:34].strip(): line[56:].strip() for line in said.splitlines()}
    assert lines["Declines"].startswith(f"{declined.sum()} (")
    assert (
        lines["Total cost at the costs in force"]
        == f"{declined.sum() - caught + 10 * (frame['Class'].sum() - caught)}.00"
    )


def test_postgresql_needs_a_hash_key(postgres):
    with pytest.raises(LedgerError, match="FRAUDGATE_HASH_KEY"):
        Ledger(postgres.new_ledger()["FRAUDGATE_LEDGER"])


def test_importing_a_file_again_does_not_undo_a_correction(gate, ledger):
    gate.score(GOOD | {"transaction_id": 7})
    ledger.labels.load([NewLabel("7", True)])
    gate.feedback(7, is_fraud=False)
    assert ledger.labels.load([NewLabel("7", True)]) == (0, 1, [])
    assert ledger.lookup.decision("7").label.is_fraud is False
    gate.feedback(7, is_fraud=True)
    assert ledger.lookup.decision("7").label.is_fraud is True


@pytest.mark.parametrize("dated", [False, True])
def test_a_late_chargeback_counts_from_its_arrival_and_survives_prune(simulated, ledger, dated):
    gate = Gate(Scorer.load(simulated / "bundle", cold_start=True), ledger)
    example, now = gate.scorer.bundle.manifest.examples["legitimate"], time.time() - 400 * DAY
    gate.score(example | {"transaction_id": "old", "time": now - 120 * DAY, "amount": 77.5})
    gate.score_batch(example | {"transaction_id": each, "time": now, "card": "other"} for each in range(5))
    gate.feedback("old", is_fraud=True, reported_at=now - DAY if dated else None)
    ledger.deletion.prune(before=now - 100 * DAY)
    gate.score(example | {"transaction_id": "new", "time": now})
    features = ledger.lookup.decision("new").features
    assert (features["card_frauds_30d"], features["card_last_fraud_amount"]) == (1, 77.5)


def test_a_refused_start_leaves_no_connection_for_a_forked_worker_to_inherit(simulated, tmp_path):
    with pytest.raises(SettingsError, match="backfill") as first:
        Gate.load(simulated / "bundle")
    with pytest.raises(LedgerError, match="hash key") as second:
        Ledger("fraudgate.db", hash_key="another")
    assert not [file for file in psutil.Process().open_files() if file.path.startswith(f"{tmp_path}/")], (first, second)
