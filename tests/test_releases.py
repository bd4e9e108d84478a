"""Bundles and ledgers that each release wrote, opened by this code. `releases/record.py` made them.

Never edit a release's folder, and never make it again: it stands for the files that users have.
"""

import gzip
import json
import lzma
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from fraudgate import Gate, Scorer
from fraudgate.ledger import Ledger, migrations
from harness import run
from ledger_sql import sql

RELEASES = sorted((Path(__file__).parent / "releases").glob("[0-9]*"))
CARD_IN_ID = "order-4111111111111111"
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def restore(release, kind, request):
    """Put the release's ledger in place, and return its settings."""
    if kind == "sqlite":
        Path("fraudgate.db").write_bytes(lzma.decompress((release / "sqlite.db.xz").read_bytes()))
        shutil.copy(release / "sqlite.key", "fraudgate.db.key")
        return {"FRAUDGATE_LEDGER": str(Path("fraudgate.db").absolute())}
    postgres = request.getfixturevalue("postgres")
    store = postgres.new_ledger()
    postgres.psql(store, lzma.decompress((release / "postgres.sql.xz").read_bytes()).decode())
    return store


def given(features):
    return {name: value for name, value in features.items() if value is not None}


def test_every_release_in_the_changelog_has_its_fixtures():
    changelog = (Path(__file__).parents[1] / "CHANGELOG.md").read_text().splitlines()
    released = {line.split()[1] for line in changelog if line.startswith("## ")} - {"Unreleased"}
    assert released == {folder.name for folder in RELEASES} != set()


@each_release
@pytest.mark.parametrize(("model", "data"), [("plain", "plain"), ("store", "plain"), ("history", "history")])
def test_a_released_bundle_gives_the_same_scores_and_reasons(release, model, data, tmp_path):
    run("score", release / f"{data}.parquet", "--model", release / model, "--out", "now.parquet", cwd=tmp_path)
    now, then = pl.read_parquet("now.parquet"), pl.read_parquet(release / f"{model}.scores.parquet")
    assert_frame_equal(now.select(then.columns), then, rel_tol=1e-6, abs_tol=0)


@each_release
def test_a_released_store_rolls_back_and_takes_a_released_bundle(release, tmp_path):
    shutil.copytree(release / "store", "store")
    first, second = (json.loads(line)["after"] for line in Path("store/log.jsonl").read_text().splitlines())
    assert Scorer.load("store").bundle.version == second
    run("rollback", "--model", "store", cwd=tmp_path)
    assert Scorer.load("store").bundle.version == first
    run("promote", release / "history", "--model", "store", "--force", cwd=tmp_path)
    assert Scorer.load("store").bundle.digest == Scorer.load(release / "history").bundle.digest


@each_release
@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_released_ledger_opens_whole(release, kind, request, serve, tmp_path):
    store = restore(release, kind, request)
    expected = json.loads(gzip.decompress((release / f"{kind}.json.gz").read_bytes()))

    run("export", "--out", "now.parquet", cwd=tmp_path, **store)
    now, then = pl.read_parquet("now.parquet"), pl.read_parquet(release / f"{kind}.export.parquet")
    # The changelog names the two kinds of id that an export now spells in another way.
    (encrypted,) = (each for each in now["transaction_id"] if each.startswith("fgi1_"))
    then = then.with_columns(pl.col("transaction_id").replace({"padded  ": "padded", CARD_IN_ID: encrypted}))
    assert_frame_equal(now.select(then.columns), then, check_exact=True)

    service = serve("--model", release / "history", **store)  # Its costs are not those of the first answers.
    for each in expected["retries"]:
        assert service.post("/score", json=each["request"]).json() == each["reply"]
        record = service.get("/admin/decision", params={"id": each["reply"]["transaction_id"]}).json()
        assert {name: record[name] for name in each["record"]} == each["record"]
    assert (
        service.get(f"/decisions/{encrypted}").json()["inputs"]
        == service.get(f"/decisions/{CARD_IN_ID}").json()["inputs"]
    )

    for each in expected["later"]:
        reply = service.post("/score", json=each["request"]).json()
        assert reply["fraud_probability"] == pytest.approx(each["reply"]["fraud_probability"], rel=1e-6)
        features = service.get(f"/decisions/{reply['transaction_id']}").json()["features"]
        assert given(features) == pytest.approx(given(each["record"]["features"]), rel=1e-6)


def test_the_released_migration_still_makes_the_released_tables(request, monkeypatch):
    restore(RELEASES[0], "sqlite", request)
    monkeypatch.setattr(migrations, "MIGRATIONS", migrations.MIGRATIONS[:1])
    with Ledger("fraudgate.db") as released, Ledger("new.db") as new:
        tables = "SELECT sql FROM sqlite_master ORDER BY name"
        assert sql(new).execute(tables) == sql(released).execute(tables)


def test_what_the_first_release_should_not_have_stored_is_mended_when_its_ledger_opens(request):
    restore(RELEASES[0], "sqlite", request)
    with closing(sqlite3.connect("fraudgate.db")) as database, database:
        for payment_id, moment in (("7", 1.8e12), ("padded  ", 2.9e9)):  # Milliseconds, and the year 2062.
            database.execute(
                "UPDATE labels SET is_fraud = 1, reported_at = ?1, dated = ?1 "
                "WHERE in_force AND payment = (SELECT seq FROM payments WHERE id = ?2)",
                [moment, payment_id],
            )
    assert b"4111111111111111" in Path("fraudgate.db").read_bytes()
    with Ledger("fraudgate.db") as ledger:
        assert ledger.lookup.decision("7").label.reported_at is None
        gate = Gate(Scorer.load(RELEASES[0] / "history"), ledger)
        gate.feedback("padded", is_fraud=False, reported_at=time.time() - 400 * 86_400)
        assert ledger.lookup.decision("padded").label.is_fraud is False
    assert b"4111111111111111" not in Path("fraudgate.db").read_bytes()
