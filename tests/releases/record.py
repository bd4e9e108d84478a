"""Write the fixtures that `test_releases.py` opens. Run it once for each release, with that release installed.

    PYTHONPATH=tests python tests/releases/record.py

It uses only the commands and the HTTP routes, so all that it records is what a user of the release would have.
"""

import gzip
import json
import lzma
import shutil
import subprocess
import tempfile
from pathlib import Path

import polars as pl

from conftest import plain_payments
from harness import PostgreSQL, Service, run

BACKFILLED, DECIDED, LATER = 500, 80, 60
# Values that a later release might be tempted to read in another way.
ODD_MERCHANTS = {"m1": "1234-5-67", "m2": "10,000", "m3": "Café  Nord"}
ODD_CATEGORIES = {"grocery": "2024-01-15", "fuel": "5,000"}
ODD_IDS = ["padded  ", "4000000000000002", "order-4111111111111111", "=é/?", 7]


def make_bundles(work):
    plain_payments(1500).write_csv(work / "plain.csv")
    for name, seed in (("plain", 0), ("next", 1)):
        run("train", "plain.csv", "--out", name, "--models", "xgboost", "--seed", seed, cwd=work)
        run("promote", name, "--model", "store", "--force", cwd=work)
    run("simulate", "--out", "history.csv", "--cards", 60, "--days", 40, "--seed", 3, cwd=work)
    payments = pl.read_csv(work / "history.csv", schema_overrides={"card": pl.String}).with_columns(
        pl.col("merchant").replace(ODD_MERCHANTS), pl.col("category").replace(ODD_CATEGORIES)
    )
    assert set(ODD_CATEGORIES.values()) <= set(payments["category"])
    payments.write_csv(work / "history.csv")
    run("train", "history.csv", "--schema", "history.toml", "--out", "history", "--models", "xgboost", cwd=work)
    # Rows from the whole period, so that the labels are old enough to count in history.
    return payments.sample(BACKFILLED + DECIDED + LATER, seed=0).sort("time")


def record_scores(work, out, payments):
    plain_payments(200, seed=1).write_parquet(out / "plain.parquet")
    payments.write_parquet(out / "history.parquet")
    for model, data in (("plain", "plain"), ("store", "plain"), ("history", "history")):
        scores = out / f"{model}.scores.parquet"
        run("score", out / f"{data}.parquet", "--model", model, "--out", scores, cwd=work)


def answers(service, requests):
    return [
        {"request": each, "reply": service.post("/score", json=each).raise_for_status().json()} for each in requests
    ]


def record_ledger(work, out, name, payments, store, save):
    rows = payments.drop("pattern").to_dicts()
    decided, later = rows[BACKFILLED:][:DECIDED], rows[-LATER:]
    decided = [row | {"transaction_id": given} for row, given in zip(decided, ODD_IDS, strict=False)] + decided[
        len(ODD_IDS) :
    ]
    payments.head(BACKFILLED).write_parquet(work / "past.parquet")
    run("backfill", "past.parquet", "--model", "history", cwd=work, **store)
    with Service(work, "--model", "history", C_FN=200, C_REVIEW=0.3, **store) as service:
        retries = answers(service, decided)
        labels = [{"transaction_id": row["transaction_id"], "is_fraud": True} for row in rows[:BACKFILLED:25]]
        labels += [{"transaction_id": row["transaction_id"], "is_fraud": True} for row in decided[:12]]
        labels += [label | {"is_fraud": False} for label in labels[::5]]
        labels += [{"transaction_id": rows[3]["transaction_id"], "is_fraud": True, "reported_at": rows[300]["time"]}]
        service.post("/feedback", json=labels).raise_for_status()
        for each in retries:
            each["record"] = service.get("/admin/decision", params={"id": each["reply"]["transaction_id"]}).json()
    run("export", "--out", out / f"{name}.export.parquet", cwd=work, **store)
    save()
    with Service(work, "--model", "history", **store) as service:
        expected = {"retries": retries, "later": answers(service, later)}
        for each in expected["later"]:
            each["record"] = service.get(f"/decisions/{each['reply']['transaction_id']}").json()
    (out / f"{name}.json.gz").write_bytes(gzip.compress(json.dumps(expected).encode(), mtime=0))


def record(work):
    out = Path(__file__).parent.resolve() / run("--version", cwd=work).split()[1]
    out.mkdir()
    payments = make_bundles(work)
    for name in ("plain", "history", "store"):
        shutil.copytree(work / name, out / name, ignore=shutil.ignore_patterns("report.*", ".lock"))
    record_scores(work, out, payments)

    def save_sqlite():
        (out / "sqlite.db.xz").write_bytes(lzma.compress((work / "fraudgate.db").read_bytes()))
        shutil.copyfile(work / "fraudgate.db.key", out / "sqlite.key")

    record_ledger(work, out, "sqlite", payments, {}, save_sqlite)
    with PostgreSQL() as postgres:
        store = postgres.new_ledger()

        def save_postgres():
            dump = subprocess.check_output(["pg_dump", "--no-owner", store["FRAUDGATE_LEDGER"]])
            (out / "postgres.sql.xz").write_bytes(lzma.compress(dump))

        record_ledger(work, out, "postgres", payments, store, save_postgres)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        record(Path(scratch))
