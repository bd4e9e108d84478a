"""What the benchmarks run on: made-up numbers for the shipped bundle, simulated payments with history, or a file."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from fraudgate import Scorer
from fraudgate.bundles.bundle import Bundle, locate, shipped
from fraudgate.bundles.manifest import QUANTILE_LEVELS
from fraudgate.inputs.files.records import read_all
from fraudgate.inputs.files.table import ROW, Table
from fraudgate_training.data import simulation
from harness import run

MOST_REQUESTS = 60_000


def made_up_rows(count, seed=0, fraud_share=0.002):
    """For the shipped bundle: each field from its training distribution. A fraud has most near a typical fraud's."""
    random, manifest = np.random.default_rng(seed), Bundle.read(None).manifest
    frauds, columns = random.random(count) < fraud_share, {}
    for feature in manifest.features:
        column = np.interp(random.random(count), QUANTILE_LEVELS, feature.quantiles)
        odd = frauds & (random.random(count) < 0.7)
        column[odd] = manifest.examples["fraudulent"][feature.name] * random.uniform(0.3, 1.7, odd.sum())
        columns[feature.name] = column.round(2 if feature.name == manifest.input_schema.amount else 14)
    return pl.DataFrame(columns | {manifest.input_schema.label: frauds.astype(int)})


def made_up_requests(count, seed=0):
    return made_up_rows(count, seed).drop("Class").to_dicts()


@dataclass
class Workload:
    name: str
    folder: Path
    files: list[Path]
    """Labelled, and the largest last."""
    schema_file: Path | None = None
    trained: Path | None = None

    @property
    def training_options(self):
        return ["--models", "xgboost", *(["--schema", self.schema_file] if self.schema_file else [])]

    @cached_property
    def bundle(self):
        if self.trained:
            return locate(self.trained)
        run("train", self.files[0], "--out", "bundle", *self.training_options, cwd=self.folder)
        return self.folder / "bundle"

    @cached_property
    def scorer(self):
        return Scorer.load(self.bundle, cold_start=True)

    @cached_property
    def _records(self):
        return read_all(Table(self.files[-1]), self.scorer.schema)

    @cached_property
    def _present(self):
        """The first row that is sent as a request."""
        return max(len(self._records) * 4 // 5, len(self._records) - MOST_REQUESTS)

    def _as_requests(self, rows):
        schema = self.scorer.schema
        return [{schema.id: "@ID@", **each} for each in self._records.payments.take(rows).as_recorded(schema)]

    @cached_property
    def requests(self):
        """The file's last rows, with "@ID@" where a fresh id goes."""
        return self._as_requests(slice(self._present, None))

    @cached_property
    def frauds(self):
        return self._as_requests((self._records.labels == 1).nonzero()[0][:MOST_REQUESTS])

    @cached_property
    def past(self):
        """A file of the rows before the requests, to backfill."""
        table, path = Table(self.files[-1]), self.folder / "past.parquet"
        pl.concat(table.chunks(table.columns)).head(self._present).drop(ROW).write_parquet(path)
        return path

    def rows(self, count):
        """That many requests, each with an id of its own."""
        name, requests = self.scorer.schema.id, self.requests
        return [requests[at % len(requests)] | {name: os.urandom(12).hex()} for at in range(count)]


def numbers(folder):
    files = [folder / f"{count}.csv" for count in (20_000, 200_000)]
    for path in files:
        made_up_rows(int(path.stem), seed=1, fraud_share=0.004).write_csv(path)
    return Workload("the shipped bundle", folder, files, trained=shipped())


def history(folder):
    files = [folder / f"{cards}.csv" for cards in (400, 4000)]
    for path in files:
        simulation.write(simulation.simulate(days=40, cards=int(path.stem), seed=7), path, folder / "schema.toml")
    return Workload("history", folder, files, folder / "schema.toml")
