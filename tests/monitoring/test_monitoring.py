import time
from contextlib import ExitStack, closing

import psutil
import pytest

from drifting import decide, flagged, payments, report
from fraudgate import Costs, Scorer
from fraudgate.bundles.bundle import Bundle
from fraudgate.bundles.store import Store
from fraudgate.ledger import Ledger
from fraudgate.monitoring import Figures, SharedFigures
from fraudgate.monitoring.monitor import Monitor
from fraudgate.monitoring.shadow import ROWS_PER_STEP
from fraudgate.settings import Settings
from harness import eventually
from ledger_sql import sql
from unlabelled import without_labels


@pytest.fixture
def bundle(plain):
    return Bundle.read(plain / "bundle")


@pytest.fixture
def rival(bundle, tmp_path):
    made = Bundle.of(bundle.manifest.model_copy(update={"default_model": "gaussian"}), bundle.files)
    made.write(tmp_path / "rival")
    return made


@pytest.fixture
def sqlite(tmp_path):
    with Ledger(tmp_path / "fraudgate.db") as opened:
        yield opened


@pytest.fixture
def watching():
    """Start a monitor, and get a function that has it measure and returns its figures."""

    def start(bundle, **settings):
        shared_figures = SharedFigures()
        monitor = running.enter_context(
            closing(Monitor(Settings(FRAUDGATE_MONITOR_SECONDS=1e-9, **settings), bundle, shared_figures))
        )

        def measure():
            monitor.tick()
            return shared_figures.latest()

        return measure

    with ExitStack() as running:
        yield start


def test_traffic_like_the_training_data_raises_no_alarm(watching, ledger, store, bundle):
    transactions, frauds = payments(3000, 1)
    results = decide(ledger, bundle, transactions)
    report(ledger, results, frauds)
    figures = watching(bundle, **store)()
    assert figures.alarms == []
    assert max(each.psi for each in figures.drift.inputs) < 0.05
    assert figures.drift.anomaly_rate < 0.04
    assert (figures.outcomes.payments, figures.outcomes.frauds) == (3000, frauds.sum())
    assert figures.outcomes.cost == 10 * (frauds & ~flagged(results)).sum() + (~frauds & flagged(results)).sum()
    assert figures.outcomes.expected_frauds == pytest.approx(sum(result.fraud_probability for result in results))


def test_a_shifted_input_is_named_and_moves_the_scores_and_the_anomaly_rate(watching, sqlite, bundle):
    decide(sqlite, bundle, [each | {"a": each["a"] + 3} for each in payments(1000, 1)[0]])
    figures = watching(bundle)()
    assert figures.alarms == ["inputs", "scores", "anomalies"]
    assert [each.feature for each in figures.drift.inputs if each.psi > 0.25] == ["a"]


def test_a_fraud_that_looks_ordinary_shows_only_once_it_is_labelled(watching, sqlite, bundle):
    transactions, frauds = payments(3000, 1, new_pattern=True)
    results, measure = decide(sqlite, bundle, transactions), watching(bundle)
    report(sqlite, results, frauds, frauds)
    assert measure().alarms == []  # Chargebacks without the approvals around them are no fair sample.
    report(sqlite, results, frauds)
    assert measure().alarms == ["calibration", "cost"]


def test_raising_a_cost_does_not_reprice_past_decisions(watching, sqlite, bundle):
    transactions, frauds = payments(3000, 1)
    report(sqlite, decide(sqlite, bundle, transactions), frauds)
    before, after = watching(bundle)(), watching(bundle, C_FN=5000)()
    assert (after.outcomes, after.alarms) == (before.outcomes, [])


def test_payments_without_a_probability_raise_no_alarm_and_still_price_a_shadow(watching, ledger, store, bundle, plain):
    unlabelled = without_labels(bundle)
    measure = watching(unlabelled, FRAUDGATE_SHADOW=plain / "bundle", **store)
    measure()
    transactions, frauds = payments(600, 1)
    results = decide(ledger, unlabelled, transactions)
    report(ledger, results, frauds)
    figures = measure()
    assert (figures.outcomes, figures.alarms, figures.shadow.labelled) == (None, [], 600)
    assert figures.shadow.cost < figures.shadow.live_cost


def test_a_few_payments_or_another_bundles_are_not_measured(watching, sqlite, bundle, rival):
    decide(sqlite, rival, payments(900, 1)[0])
    decide(sqlite, bundle, payments(100, 2)[0])
    assert watching(bundle)().drift is None


def test_the_shadow_is_recorded_and_priced_and_adds_no_payment(watching, ledger, store, bundle, rival, tmp_path):
    measure = watching(bundle, FRAUDGATE_SHADOW=tmp_path / "rival", **store)
    measure()
    transactions, frauds = payments(800, 1)
    results = decide(ledger, bundle, transactions)
    report(ledger, results, frauds)
    expected = Scorer(rival, costs=Costs()).score_batch(transactions)
    theirs, ours, shadow = flagged(expected), flagged(results), measure().shadow
    assert (shadow.scored, shadow.stricter, shadow.milder) == (800, (theirs & ~ours).sum(), (ours & ~theirs).sum())
    assert (shadow.labelled, shadow.cost) == (800, 10 * (frauds & ~theirs).sum() + (~frauds & theirs).sum())
    recorded = sql(ledger).execute("SELECT id, s.probability FROM shadow_scores s JOIN payments ON seq = payment")
    assert dict(recorded) == pytest.approx({result.transaction_id: result.fraud_probability for result in expected})
    assert sql(ledger).value("SELECT COUNT(*) FROM payments") == 800
    ledger.deletion.prune(before=time.time() + 1)
    assert sql(ledger).value("SELECT COUNT(*) FROM shadow_scores") == 0


def test_a_shadow_that_falls_behind_skips_its_backlog(watching, sqlite, bundle, rival, tmp_path):
    measure = watching(bundle, FRAUDGATE_SHADOW=tmp_path / "rival")
    measure()
    decide(sqlite, bundle, payments(ROWS_PER_STEP + 300, 1)[0])
    shadow = measure().shadow
    assert (shadow.scored, shadow.skipped) == (ROWS_PER_STEP, 300)


def test_a_store_is_shadowed_by_its_challenger(watching, sqlite, bundle, rival, tmp_path):
    models = Store.open(tmp_path / "models", create=True)
    models.promote(bundle, over=None)
    measure = watching(bundle, FRAUDGATE_SHADOW=models.path)
    assert "no challenger yet" in measure().shadow.problem
    models.propose(rival.version, rival.write)
    shadow = measure().shadow
    assert (shadow.model_version, shadow.problem) == (rival.version, None)


def test_a_shadow_scores_again_when_a_bad_pointer_is_put_back(watching, sqlite, bundle, rival, tmp_path):
    models = Store.open(tmp_path / "models", create=True)
    models.promote(bundle, over=None)
    models.propose(rival.version, rival.write)
    measure, pointer = watching(bundle, FRAUDGATE_SHADOW=models.path), models.path / "challenger"
    measure()
    good = pointer.read_text()
    pointer.write_text("bundles/gone")
    assert "cannot be read" in measure().shadow.problem
    pointer.write_text(good)
    measure()
    decide(sqlite, bundle, payments(50, 1)[0])
    assert measure().shadow.scored == 50


def test_a_shadow_that_needs_other_inputs_says_so_and_drift_goes_on(watching, sqlite, bundle, simulated):
    decide(sqlite, bundle, payments(600, 1)[0])
    figures = watching(bundle, FRAUDGATE_SHADOW=simulated / "bundle")()
    assert "has not recorded" in figures.shadow.problem
    assert figures.drift.payments == 600


def test_a_half_written_post_is_never_read():
    shared_figures = SharedFigures()
    shared_figures.post(Figures(measured_at=1.0))
    assert shared_figures.latest().measured_at == 1
    shared_figures.post(Figures(measured_at=2.0))
    shared_figures._memory[12] ^= 1
    assert shared_figures.latest().measured_at == 1


def test_no_fate_of_the_shadow_changes_a_reply(serve, plain, bundle, rival, tmp_path):
    service = serve("--model", plain / "bundle", FRAUDGATE_SHADOW="rival", FRAUDGATE_MONITOR_SECONDS=0.1)
    scorer = Scorer(bundle, costs=Costs())

    def send(seed):
        transactions = payments(600, seed)[0]
        replies = service.post("/score/batch", json={"transactions": transactions}).json()["results"]
        expected = [result.fraud_probability for result in scorer.score_batch(transactions)]
        assert [reply["fraud_probability"] for reply in replies] == expected

    eventually(lambda: service.metric("fraudgate_shadow_up", version=rival.version))
    send(1)
    eventually(lambda: service.metric("fraudgate_shadow_payments_total") == 600)
    eventually(lambda: service.metric("fraudgate_input_psi", feature="a"))

    (monitor,) = set(psutil.Process(service.process.pid).children()) - set(service.workers())
    (tmp_path / "rival/gaussian.onnx").write_bytes(b"ten bytes.")
    monitor.kill()
    send(2)
    assert "checksum" in eventually(lambda: service.events("shadow_failed"))[0]["message"]
    assert service.reload()["event"] == "reloaded"
    send(3)
    assert service.metric("fraudgate_shadow_up") == service.metric("fraudgate_worker_restarts_total") == 0

    children = eventually(lambda: len(found := psutil.Process(service.process.pid).children()) == 2 and found)
    service.process.kill()
    eventually(lambda: not any(child.is_running() and child.status() != "zombie" for child in children))
