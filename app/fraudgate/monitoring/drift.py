"""How far recent payments and their scores have moved from a bundle's training data."""

import msgspec
import numpy as np

from fraudgate.bundles.bundle import Bundle
from fraudgate.bundles.manifest import Distribution
from fraudgate.features.encoder import features_of
from fraudgate.ledger import Ledger
from fraudgate.monitoring.figures import Drift, InputDrift
from fraudgate.times import DAY

FEWEST_PAYMENTS, MOST_PAYMENTS = 500, 1000
"""By chance alone, 500 payments in ten bins give a PSI of about 0.02."""
ANOMALOUS = 0.99
_LEAST_SHARE = 1e-3
_NEGLIGIBLE = 0.003
"""Refitting a model reshuffles the probabilities below this, which decide nothing, so they share one bin."""


class _Reply(msgspec.Struct):
    anomaly_score: float


def psi(expected: list[float], found: list[float]) -> float:
    """The population stability index. A floor on each share keeps an empty bin from making it infinite.

    >>> round(psi([0.5, 0.5], [0.8, 0.2]), 3)
    0.416
    """
    before, after = np.maximum(expected, _LEAST_SHARE), np.maximum(found, _LEAST_SHARE)
    return float((after - before) @ np.log(after / before))


def measure_drift(ledger: Ledger, bundle: Bundle, model: str, newest: int) -> Drift | None:
    """Sample evenly from the day that ends at payment `newest`, so that every hour has its usual weight."""
    day_ago = ledger.payments.last_before(ledger.payments.time_at(newest) - DAY, newest)
    after = min(day_ago, max(newest - MOST_PAYMENTS, 0))
    sample = np.unique(np.linspace(after + 1, newest, MOST_PAYMENTS).astype(np.int64)).tolist()
    rows = [
        row
        for row in ledger.payments.scores(sample)
        if (row.configuration.bundle, row.configuration.model) == (bundle.digest, model)
    ]
    if len(rows) < FEWEST_PAYMENTS:
        return None
    _, probabilities, features, replies = zip(*rows, strict=True)
    matrix = np.empty((len(rows), len(names := bundle.manifest.feature_names)), np.float32)
    for configuration in {row.configuration.id: row.configuration for row in rows}.values():
        chosen = [at for at, row in enumerate(rows) if row.configuration is configuration]
        recorded = np.frombuffer(b"".join(features[at] for at in chosen), "<f4").reshape(len(chosen), -1)
        matrix[chosen] = recorded[:, list(map(configuration.features.index, names))]
    inputs = []
    described = features_of(bundle.schema, bundle.manifest.feature_names)
    for feature, reference, column in zip(described, bundle.manifest.features, matrix.T, strict=True):
        # The hour and weekday are skipped, since any one day differs from a whole training period in them.
        if feature.kind not in ("hour", "weekday"):
            found = Distribution.of(column, reference.distribution.edges)
            moved = psi(reference.distribution.shares, found.shares)
            inputs.append(InputDrift(feature.name, moved, feature.kind == "history"))
    scores = bundle.manifest.models[model].scores
    low = int(np.searchsorted(scores.edges, _NEGLIGIBLE))
    found = Distribution.of(np.array(probabilities, np.float64), scores.edges[low:])
    expected = [sum(scores.shares[: low + 1]), *scores.shares[low + 1 :]]
    anomalies = [msgspec.json.decode(reply, type=_Reply).anomaly_score > ANOMALOUS for reply in replies]
    return Drift(
        model_version=bundle.version,
        payments=len(rows),
        score_psi=psi(expected, found.shares) if bundle.manifest.gives_probabilities else 0.0,
        anomaly_rate=sum(anomalies) / len(rows),
        inputs=sorted(inputs, key=lambda each: -each.psi),
    )
