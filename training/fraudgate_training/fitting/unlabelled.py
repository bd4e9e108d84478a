"""A bundle from payments without labels: history, guards and an anomaly score, and no fraud probability."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fraudgate.bundles.bundle import Bundle
from fraudgate.bundles.manifest import ANOMALY_MODEL, Distribution, ModelEntry
from fraudgate.bundles.runtime import Graph
from fraudgate.features.encoder import Encoder, features_of
from fraudgate.inputs.schema import Schema
from fraudgate_training.data.dataset import Dataset
from fraudgate_training.detectors.gaussian import Gaussian
from fraudgate_training.export.calibration import Calibration
from fraudgate_training.export.convert import export
from fraudgate_training.fitting import reference
from fraudgate_training.fitting.assembly import Exported, assemble
from fraudgate_training.fitting.encoding import tables_without_labels
from fraudgate_training.fitting.guards import Guarding, fit_guards

_OF_PAYERS = ("count_10m", "count_1h", "amount_1h", "amount_ratio")
"""Longer windows go on growing while history builds up, which would make every later payment look unusual."""
_FEWEST_SUSPECTS = 15


class Unlabelled(NamedTuple):
    bundle: Bundle
    dataset: Dataset
    guarding: Guarding
    watched: list[str]
    """The features behind the anomaly score."""


def train(dataset: Dataset, *, seed: int = 0) -> Unlabelled:
    """Any known frauds count in history, and are left out of what is usual."""
    guarding, categories = fit_guards(dataset, has_model=False), tables_without_labels(dataset)
    served = dataset.matrix(Encoder(dataset.schema, categories))
    columns = _watched(dataset.schema, guarding.payers)
    fitted = Gaussian(columns=columns).fit(served, dataset.labels, seed)
    # Every graph ends in a probability. This one's has no meaning, and the scorer never asks for it.
    graph = export(ANOMALY_MODEL, fitted, Calibration(Gaussian.link, 0.0, np.empty(0), np.ones(1)), served)
    suspect = np.zeros(len(dataset), np.bool_)
    suspect[np.argsort(-fitted.scores(served), kind="stable")[: max(len(dataset) // 100, _FEWEST_SUSPECTS)]] = True
    known, features = reference.known_inputs(served, suspect), reference.feature_references(dataset, served)
    entry = ModelEntry(
        work=fitted.work(),
        metrics={},
        scores=Distribution.of(np.array([np.nan]), reference.SCORE_EDGES),
        known_log_odds=Graph(graph).run("log_odds", known).tolist(),
    )
    files, entries = {f"{ANOMALY_MODEL}.onnx": graph}, {ANOMALY_MODEL: entry}
    models = Exported(categories, features, known, files, entries, ANOMALY_MODEL, suspect, gives_probabilities=False)
    bundle = assemble(dataset, served, models, guarding, seed=seed, validation="none, as there were no labels")
    return Unlabelled(bundle, dataset, guarding, [features[column].name for column in columns])


def _watched(schema: Schema, payers: Sequence[str]) -> tuple[int, ...]:
    """The request's own values and each payer's recent pace. A busy merchant or a new weekday is no anomaly."""
    wanted = {f"{payer}_{name}" for payer in payers for name in _OF_PAYERS}
    wanted |= {f"{payer}_distinct_{other}_1h" for payer in payers for other in payers}
    features = list(enumerate(features_of(schema)))
    found = [at for at, each in features if each.kind in ("number", "boolean", "share") or each.name in wanted]
    return tuple(found or [at for at, each in features if each.kind == "hour"])
