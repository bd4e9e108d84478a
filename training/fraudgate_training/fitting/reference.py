"""What a bundle remembers of its training data: distributions and made-up rows, never a real payment."""

from typing import Any

import numpy as np

from fraudgate.arrays import Flags, Floats, Matrix
from fraudgate.bundles.manifest import QUANTILE_LEVELS, Distribution, FeatureReference
from fraudgate.features.encoder import features_of
from fraudgate.inputs.payments import Texts
from fraudgate.times import DAY, iso
from fraudgate_training.data.dataset import Dataset

SCORE_EDGES = [1e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 0.5, 0.9]
_KNOWN_ROWS = 24


def feature_references(dataset: Dataset, matrix: Matrix) -> list[FeatureReference]:
    references = []
    for feature, column in zip(features_of(dataset.schema), matrix.T, strict=True):
        legitimate = _quantiles(column[dataset.labels == 0], list(QUANTILE_LEVELS))
        edges = sorted(set(_quantiles(column, [tenth / 10 for tenth in range(1, 10)])))
        # Quantiles are shown in reasons and compared with raw inputs, so 19.99 must not become 19.9899998.
        quantiles = [float(str(np.float32(value))) for value in legitimate]
        references.append(
            FeatureReference(name=feature.name, quantiles=quantiles, distribution=Distribution.of(column, edges))
        )
    return references


def typical_row(features: list[FeatureReference]) -> Matrix:
    return np.array([[feature.typical for feature in features]], np.float32)


def _quantiles(column: Floats | Matrix, levels: list[float]) -> list[float]:
    present = column[~np.isnan(column)]
    found: list[float] = np.quantile(present if len(present) else [0.0], levels, method="inverted_cdf").tolist()
    return found


def known_inputs(matrix: Matrix, suspect: Flags) -> Matrix:
    """Rows whose every cell comes from a different payment: some usual, some suspect, a few with NaNs."""
    random = np.random.default_rng(0)
    shape = (_KNOWN_ROWS, matrix.shape[1])
    frauds, others = (random.choice(rows.nonzero()[0], shape) for rows in (suspect, ~suspect))
    rows = np.where(random.random(shape) < np.linspace(0, 1, _KNOWN_ROWS)[:, None], frauds, others)
    known = matrix[rows, np.arange(shape[1])]
    known[::4][random.random(known[::4].shape) < 0.2] = np.nan
    return known


def anomaly_table(legitimate_scores: Floats) -> tuple[list[float], list[float]]:
    """Gaussian scores and the share of legitimate rows below each, finest where alarms are set."""
    levels = np.r_[np.linspace(0, 0.99, 100), 1 - np.geomspace(0.009, 1e-6, 80), 1]
    ordered = np.sort(legitimate_scores)
    scores = np.unique(np.quantile(ordered, levels, method="inverted_cdf"))
    # Add a point just above each score, so that all the rows tied at that score count as below it.
    scores = np.unique(np.r_[scores, np.nextafter(scores, np.inf)])
    return scores.tolist(), (np.searchsorted(ordered, scores) / len(ordered)).round(7).tolist()


def example(dataset: Dataset, rows: Flags) -> dict[str, Any]:
    """A request with the median or commonest value of `rows` in each field."""
    schema, payments = dataset.schema, dataset.payments
    numbers = {name: column for name, column in payments.others.items() if not isinstance(column, Texts)}
    numbers |= zip(schema.numeric, payments.numbers.T, strict=True)
    request: dict[str, Any] = {}
    for field in schema.given:
        name = field.name
        (middle,) = _quantiles(numbers[name][rows], [0.5]) if name in numbers else [0.0]
        if field.kind == "number":
            as_sent = schema.currency.as_sent if schema.currency and name == schema.amount else float
            request[name] = as_sent(float(f"{middle:.4g}"))
        elif field.kind == "boolean":
            request[name] = bool(middle)
        elif field.kind == "date":
            request[name] = iso(middle // DAY * DAY)
        elif field.kind == "category":
            codes, found = payments.texts[name]
            counts = np.bincount(codes[rows])
            request[name] = found[int(counts.argmax())] if counts.max() >= 5 else "other"
        elif field.kind in ("entity", "text"):
            request[name] = f"example-{name}"
        elif field.kind == "currency" and schema.currency:
            request[name] = schema.currency.code
    if payments.times is not None:
        day = np.quantile(payments.times, 0.999) // DAY * DAY
        moment = day + _quantiles(payments.times[rows] % DAY // 1, [0.5])[0]
        if len(schema.time) > 2:  # Only the file itself shows how a time is spread over so many columns.
            nearest = payments.take(np.array([np.abs(payments.times - moment).argmin()])).as_recorded(schema)[0]
            return request | {name: nearest[name] for name in schema.time}
        request |= zip(schema.time, iso(moment).split("T") if len(schema.time) > 1 else [iso(moment)], strict=True)
    return request
