"""The contents of a bundle's `manifest.json`. docs/training.md describes the format."""

import math
from typing import Any, Self

import numpy as np
from pydantic import Field

from fraudgate.arrays import Floats, Matrix
from fraudgate.documents import Document, unless_default
from fraudgate.features.encoder import CategoryTable, Encoder
from fraudgate.inputs.schema import Schema

FORMAT = 2
ANOMALY_MODEL = "gaussian"

QUANTILE_LEVELS = (0.001, 0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 0.999)


class Distribution(Document):
    """The shares of training rows in the bins (-inf, edges[0]], ... (edges[-1], inf), and then missing."""

    edges: list[float]
    shares: list[float]

    @classmethod
    def of(cls, values: Floats | Matrix, edges: list[float]) -> Self:
        bins = np.where(np.isnan(values), len(edges) + 1, np.searchsorted(edges, values))
        return cls(edges=edges, shares=(np.bincount(bins, minlength=len(edges) + 2) / len(values)).tolist())


class FeatureReference(Document):
    name: str
    quantiles: list[float]
    """The quantiles of legitimate training rows at QUANTILE_LEVELS. The median is the feature's typical value."""
    distribution: Distribution

    @property
    def typical(self) -> float:
        return self.quantiles[QUANTILE_LEVELS.index(0.5)]

    @property
    def stand_in(self) -> float:
        """What replaces a missing value: the median if training never saw this feature missing, and otherwise NaN."""
        return math.nan if self.distribution.shares[-1] else self.typical


class ModelEntry(Document):
    """`<name>.onnx` maps `features` to a raw `score`, calibrated `log_odds` and a `probability`."""

    members: tuple[str, ...] = ()
    """For an ensemble: its `features` are these models' log-odds."""
    base_score: float | None = None
    """Set if there is a `<name>.reasons.onnx`, whose `contributions` add up to `score - base_score`."""
    base_log_odds: float | None = None
    work: float
    """The compute cost of one row, roughly in tree nodes visited or the equivalent arithmetic."""
    metrics: dict[str, float]
    """Measured on held-out rows."""
    scores: Distribution
    """The distribution of the model's probabilities on the held-out rows."""
    known_log_odds: list[float]
    """The log-odds that the model must return for the manifest's `known_inputs`."""


class Provenance(Document):
    rows: int
    frauds: int
    seed: int
    period: tuple[float, float] | None
    """The times of the first and last payment fitted on."""
    validation: str
    row_sketch: list[int]
    """The smallest hashes of the training rows, to tell when other data overlaps them."""


class Guard(Document):
    """A rule that training wrote. It declines."""

    name: str
    when: str
    reason: str


class Manifest(Document):
    format: int
    input_schema: Schema = Field(alias="schema")
    categories: dict[str, CategoryTable]
    features: list[FeatureReference]
    default_model: str
    models: dict[str, ModelEntry]
    anomaly_scores: list[float]
    anomaly_shares: list[float]
    """The share of legitimate training rows whose Gaussian score is below each of `anomaly_scores`."""
    known_inputs: list[list[float | None]]
    examples: dict[str, dict[str, Any]]
    """A made-up `legitimate` and `fraudulent` request."""
    training: Provenance
    checksums: dict[str, str]
    guards: tuple[Guard, ...] = unless_default(())
    guard_limits: dict[str, float] = unless_default({})
    """The guards' numbers, by the feature or field that each bounds. Learning starts from them."""
    gives_probabilities: bool = unless_default(True)
    """False for a bundle that was trained without labels. Its default model is the Gaussian, and is not calibrated."""

    @property
    def feature_names(self) -> list[str]:
        return [feature.name for feature in self.features]

    def encoder(self) -> Encoder:
        stand_ins = [feature.stand_in for feature in self.features]
        return Encoder(self.input_schema, self.categories, stand_ins, self.feature_names)
