import fcntl
import os
from contextlib import ExitStack

import numpy as np
import polars as pl
import pytest
from hypothesis import settings

from fraudgate.bundles.bundle import Bundle
from fraudgate.ledger import Ledger
from harness import PostgreSQL, Service, environment, run

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    """No test sees the checkout's .env or the shell's settings."""
    monkeypatch.chdir(tmp_path)
    for name in os.environ.keys() - environment().keys():
        monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """Fill a named folder once for all of a run's processes. Tests must not change it."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root

    def make(name, fill):
        folder = root / f"made-{name}"
        with (root / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (folder / "done").exists():
                folder.mkdir(exist_ok=True)
                fill(folder)
                (folder / "done").touch()
        return folder

    return make


@pytest.fixture(scope="session")
def simulated(made_once):
    """A folder with payments.csv, its schema payments.toml, and `bundle`, which has history."""

    def fill(folder):
        run("simulate", "--out", "payments.csv", "--cards", 400, "--days", 40, "--seed", 1, cwd=folder)
        models = "xgboost,extra_trees,ensemble"
        run("train", "payments.csv", "--schema", "payments.toml", "--out", "bundle", "--models", models, cwd=folder)

    return made_once("simulated", fill)


def plain_payments(rows=6000, seed=0):
    """Numbers alone, shaped like ULB's: `a` is high and `b` low in frauds, `c` has gaps, `noise` is noise."""
    random = np.random.default_rng(seed)
    fraud = random.random(rows) < 0.03
    return pl.DataFrame(
        {
            "a": (random.normal(size=rows) + 2.5 * fraud).round(4),
            "b": (random.normal(size=rows) - 2 * fraud).round(4),
            "c": np.where(random.random(rows) < 0.1 + 0.3 * fraud, np.nan, random.normal(size=rows).round(4)),
            "noise": random.normal(size=rows).round(4),
            "Amount": random.lognormal(3, 1, rows).round(2),
            "Class": fraud.astype(int),
        }
    ).fill_nan(None)


@pytest.fixture(scope="session")
def plain(made_once):
    """A folder with payments.csv and `bundle`, which has no history."""

    def fill(folder):
        plain_payments().write_csv(folder / "payments.csv")
        run("train", "payments.csv", "--out", "bundle", "--models", "xgboost,extra_trees,ensemble", cwd=folder)

    return made_once("plain", fill)


@pytest.fixture(scope="session")
def ulb_examples():
    """The shipped bundle's made-up `legitimate` and `fraudulent` requests."""
    return Bundle.read(None).manifest.examples


@pytest.fixture(scope="session")
def postgres():
    with PostgreSQL() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    """The settings for an empty ledger, on each kind of database in turn."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres").new_ledger()
    return {"FRAUDGATE_LEDGER": str(tmp_path / "fraudgate.db")}


@pytest.fixture
def ledger(store):
    with Ledger(store["FRAUDGATE_LEDGER"], hash_key=store.get("FRAUDGATE_HASH_KEY")) as opened:
        yield opened


@pytest.fixture
def serve(tmp_path):
    """Start services in this test's folder: serve("--model", path, C_FN=100)."""
    with ExitStack() as running:
        yield lambda *arguments, **given: running.enter_context(Service(tmp_path, *arguments, **given))
