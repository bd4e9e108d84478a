"""The least that each job could take, with nothing checked, explained or recorded. It imports no fraudgate.

python benchmarks/floors.py JOB BUNDLE FILE
"""

import json
import os
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


async def empty_reply(scope, receive, send):
    await receive()
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"2")]})
    await send({"type": "http.response.body", "body": b"{}"})


empty_reply.shortcut = lambda target, headers: None  # The protocol asks, and this floor goes by ASGI.


class BareModel:
    """ONNX Runtime on one of a bundle's graphs. With `threads=0` it takes every core, as it does by default."""

    def __init__(self, bundle, name=None, threads=1):
        import numpy as np
        import onnxruntime

        self.manifest = json.loads((Path(bundle) / "manifest.json").read_text())
        name = name or self.manifest["default_model"]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self._sessions = [
            onnxruntime.InferenceSession(Path(bundle) / f"{each}.onnx", options)
            for each in self.manifest["models"][name]["members"] or [name]
        ]
        self.numbers = [field["name"] for field in self.manifest["schema"]["fields"] if field["kind"] == "number"]
        self._known = np.array(self.manifest["known_inputs"], np.float32)
        self._np = np

    def matrix(self, numbers):
        """Features that would have to be computed are taken ready-made from the manifest's known inputs."""
        numbers = self._np.asarray(numbers, self._np.float32)
        if numbers.shape[1] == self._known.shape[1]:
            return numbers
        matrix = self._np.resize(self._known, (len(numbers), self._known.shape[1]))
        matrix[:, : numbers.shape[1]] = numbers
        return matrix

    def __call__(self, matrix):
        return [session.run(["probability"], {"features": matrix})[0] for session in self._sessions][-1]


def plain_fastapi():
    """The peer: one async route that checks the numbers and returns a bare score. BUNDLE names its model."""
    import fastapi
    import pydantic

    api, model = fastapi.FastAPI(), BareModel(os.environ["BUNDLE"])
    fields = {f"n{at}": (float | None, pydantic.Field(alias=name)) for at, name in enumerate(model.numbers)}

    @api.post("/score")
    async def score(transaction: pydantic.create_model("Transaction", **fields)):
        return {"fraud_probability": float(model(model.matrix([list(vars(transaction).values())]))[0])}

    return api


def commit_seconds(store, body, rows=32):
    """For each row, when that many bodies at a time go into a table without an index and are committed to disk."""
    url = str(store["FRAUDGATE_LEDGER"])
    if url.startswith("postgresql"):
        import psycopg

        database, mark = psycopg.connect(url, autocommit=True), "(%s)"
    else:
        database, mark = sqlite3.connect(url, isolation_level=None), "(?)"
        database.execute("PRAGMA journal_mode = WAL")
    with closing(database):
        database.execute("CREATE TABLE IF NOT EXISTS floor (body TEXT)")
        started = time.perf_counter()
        for _ in range(200):
            database.execute(f"INSERT INTO floor VALUES {','.join([mark] * rows)}", [body] * rows)
        return (time.perf_counter() - started) / 200 / rows


def _parse(path):
    import polars as pl

    return pl.read_parquet(path) if path.endswith(".parquet") else pl.read_csv(path, infer_schema_length=10_000)


def _numbers(frame, names):
    return frame.select(name for name in names if name in frame.columns).cast(float, strict=False).to_numpy(order="c")


def score(bundle, path):
    """Polars and bare ONNX Runtime"""
    model = BareModel(bundle, threads=0)
    model(model.matrix(_numbers(_parse(path), model.numbers)))


def train(bundle, path):
    """Polars and one default XGBoost fit on the numbers"""
    import xgboost

    schema, frame = json.loads((Path(bundle) / "manifest.json").read_text())["schema"], _parse(path)
    numbers = _numbers(frame, [field["name"] for field in schema["fields"] if field["kind"] == "number"])
    labels = frame[schema["label"]]
    xgboost.XGBClassifier().fit(numbers, (labels != labels[0]).fill_null(False).to_numpy())


def backfill(bundle, path):
    """Polars and one SQLite insert"""
    frame = _parse(path)
    with closing(sqlite3.connect(f"{Path(path).stem}-floor.db")) as database, database:
        database.execute(f"CREATE TABLE floor ({','.join(f'c{at}' for at in range(frame.width))})")
        database.executemany(f"INSERT INTO floor VALUES (?{',?' * (frame.width - 1)})", frame.iter_rows())


def export(bundle, path):
    """one SQLite select and Polars"""
    import polars as pl

    with closing(sqlite3.connect(f"{Path(path).stem}-floor.db")) as database:
        pl.read_database("SELECT * FROM floor", database, infer_schema_length=None).write_parquet("floor.parquet")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
