"""Putting exported models, guards and what is remembered of the data together as a bundle."""

from typing import NamedTuple

import numpy as np

from fraudgate.arrays import Flags, Matrix
from fraudgate.bundles.bundle import Bundle, checksum
from fraudgate.bundles.manifest import ANOMALY_MODEL, FORMAT, FeatureReference, Manifest, ModelEntry, Provenance
from fraudgate.bundles.runtime import Graph, Model
from fraudgate.features.encoder import CategoryTable
from fraudgate_training.data.dataset import Dataset, sketch_hashes
from fraudgate_training.fitting import reference
from fraudgate_training.fitting.guards import Guarding

_SKETCH_SIZE = 512


class Exported(NamedTuple):
    categories: dict[str, CategoryTable]
    features: list[FeatureReference]
    known_inputs: Matrix
    files: dict[str, bytes]
    entries: dict[str, ModelEntry]
    default: str
    suspect: Flags
    """The rows that the example of a fraud is made from."""
    gives_probabilities: bool = True


def assemble(
    dataset: Dataset, served: Matrix, models: Exported, guarding: Guarding, *, seed: int, validation: str
) -> Bundle:
    """`served` is the dataset's matrix as the service would encode it."""
    legitimate, times = dataset.labels == 0, dataset.payments.times
    scores = Graph(models.files[f"{ANOMALY_MODEL}.onnx"]).run("score", served).astype(np.float64)
    anomaly_scores, anomaly_shares = reference.anomaly_table(scores[legitimate])
    manifest = Manifest(
        format=FORMAT,
        # Inferred payers are kept, so that learning gives its guards the same names.
        schema=dataset.schema.having(payers=guarding.payers) if guarding.payers else dataset.schema,
        categories=models.categories,
        features=models.features,
        default_model=models.default,
        models=models.entries,
        anomaly_scores=anomaly_scores,
        anomaly_shares=anomaly_shares,
        known_inputs=[[None if np.isnan(cell) else float(cell) for cell in row] for row in models.known_inputs],
        examples={
            "legitimate": reference.example(dataset, legitimate),
            "fraudulent": reference.example(dataset, models.suspect),
        },
        training=Provenance(
            rows=len(dataset),
            frauds=int(dataset.labels.sum()),
            seed=seed,
            period=None if times is None else (float(times.min()), float(times.max())),
            validation=validation,
            row_sketch=sketch_hashes(dataset.payments)[:_SKETCH_SIZE].tolist(),
        ),
        checksums={name: checksum(content) for name, content in models.files.items()},
        guards=guarding.guards,
        guard_limits=guarding.limits,
        gives_probabilities=models.gives_probabilities,
    )
    bundle = Bundle.of(manifest, models.files)
    for name in models.entries:
        Model(bundle, name)  # Loads it as the service will, and checks its known answers.
    return bundle
