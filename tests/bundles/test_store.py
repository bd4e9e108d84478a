import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from fraudgate.bundles.bundle import Bundle
from fraudgate.bundles.store import Overtaken, Store, StoreError
from fraudgate.errors import BundleError
from harness import eventually, run


@pytest.fixture
def bundles(plain):
    """Three bundles that differ in the model that decides."""
    made = Bundle.read(plain / "bundle")
    names = ("xgboost", "extra_trees", "gaussian")
    return [Bundle.of(made.manifest.model_copy(update={"default_model": name}), made.files) for name in names]


@pytest.fixture
def models(tmp_path, bundles):
    made = Store.open(tmp_path / "models", create=True)
    made.promote(bundles[0], over=None)
    return made


def serving(models):
    return Bundle.read(models.path).manifest.default_model


def test_each_rollback_undoes_one_more_promotion(models, bundles):
    for bundle in bundles[1:]:
        models.promote(bundle, over=models.current)
    assert serving(models) == "gaussian"
    models.rollback()
    assert serving(models) == "extra_trees"
    models.rollback()
    assert serving(models) == "xgboost"
    with pytest.raises(StoreError, match="no earlier bundle"):
        models.rollback()
    lines = [json.loads(line) for line in (models.path / "log.jsonl").read_text().splitlines()]
    assert [line["action"] for line in lines] == ["promote"] * 3 + ["rollback"] * 2
    assert [line["after"] for line in lines] == [bundles[at].version for at in (0, 1, 2, 1, 0)]


def test_a_crash_between_the_record_and_the_pointer_leaves_no_false_record(models, bundles):
    pointer = (models.path / "current").read_text()
    models.promote(bundles[1], over=models.current)
    (models.path / "current").write_text(pointer)
    assert len(models.moves()) == 1
    models.promote(bundles[2], over=models.current)
    assert bundles[1].version not in (models.path / "log.jsonl").read_text()
    assert models.rollback().after == bundles[0].version


def test_a_promotion_is_refused_if_the_bundle_that_it_beat_has_been_replaced(models, bundles):
    beaten = models.current
    models.promote(bundles[1], over=beaten)
    with pytest.raises(Overtaken):
        models.promote(bundles[2], over=beaten)
    assert serving(models) == "extra_trees"


def test_rollback_refuses_a_damaged_bundle(models, bundles):
    earlier = models.current
    models.promote(bundles[1], over=earlier)
    (earlier / "xgboost.onnx").write_bytes(b"ten bytes.")
    with pytest.raises(BundleError, match="checksum"):
        models.rollback()
    assert serving(models) == "extra_trees"


def test_a_replaced_challenger_is_deleted_unless_it_has_served(models, bundles):
    for bundle in bundles:
        models.propose(bundle.version, bundle.write)
    assert {folder.name for folder in (models.path / "bundles").iterdir()} == {bundles[0].version, bundles[2].version}
    assert serving(models) == "xgboost"


def test_a_store_that_was_laid_out_by_hand_can_be_rolled_back_to(bundles, tmp_path):
    bundles[0].write(tmp_path / "first")
    (tmp_path / "current").write_text("first")
    models = Store.open(tmp_path)
    models.promote(bundles[1], over=models.current)
    models.rollback()
    assert models.current == tmp_path / "first"


def test_only_one_learner_works_on_a_store(models):
    with models.learning(), pytest.raises(StoreError, match="Another"), Store(models.path).learning():
        pass


def test_a_folder_with_other_files_is_never_made_a_store(plain, tmp_path):
    (tmp_path / "notes.txt").touch()
    message = run("promote", plain / "bundle", "--model", tmp_path, cwd=tmp_path, fails=True)
    assert "is not a model store" in message
    assert not (tmp_path / "current").exists()


def test_a_bundle_without_the_model_that_must_decide_is_not_promoted(plain, tmp_path):
    message = run("promote", plain / "bundle", "--model", "models", cwd=tmp_path, fails=True, FRAUDGATE_SCORER="cnn")
    assert 'no model "cnn"' in message
    assert not (tmp_path / "models").exists()


def test_the_service_follows_promotion_and_rollback_without_a_failed_request(models, bundles, serve, tmp_path):
    bundles[1].write(tmp_path / "challenger")
    service, done, seen = serve("--model", models.path), threading.Event(), []

    def send():
        while not done.wait(0.005):
            reply = service.post("/score", json=bundles[0].manifest.examples["legitimate"]).raise_for_status()
            seen.append(reply.json()["model"])

    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(send)
        try:
            eventually(lambda: seen)
            run("promote", "challenger", "--force", "--model", models.path, cwd=tmp_path)
            eventually(lambda: seen[-1] == "extra_trees")
            run("rollback", cwd=tmp_path, FRAUDGATE_MODEL=models.path)
            eventually(lambda: seen[-1] == "xgboost")
        finally:
            done.set()
            sending.result()
    assert [(move.action, move.evidence) for move in models.moves()[1:]] == [("promote", None), ("rollback", None)]
