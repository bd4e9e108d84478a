"""The Gaussian anomaly detector: how unlikely a payment is under a normal fit to the legitimate ones.

The raw score is the squared Mahalanobis distance, which is `-2 log p(x)` less a constant. Working in log
space keeps apart the densities that would all round to zero.
"""

from dataclasses import dataclass

import numpy as np

from fraudgate.arrays import Floats, Matrix
from fraudgate_training.detectors.base import Detector
from fraudgate_training.detectors.scaling import Scaler, most_telling
from fraudgate_training.export.fitted import Fitted
from fraudgate_training.export.graphs import DOUBLE, FLOAT, GraphBuilder


@dataclass(frozen=True, kw_only=True)
class Gaussian(Detector):
    name = "gaussian"
    link = "log"
    supervised = False

    most_features: int = 9
    """As in the paper, labels are used only to select features. Using them all would bury the signal in noise."""
    full_covariance: bool = False
    columns: tuple[int, ...] = ()
    """The features to use, for when there are no frauds to choose them by."""

    def _fit(self, matrix: Matrix, labels: Floats, seed: int) -> "FittedGaussian":
        columns = np.array(self.columns) if self.columns else None
        if columns is None and matrix.shape[1] > self.most_features:
            columns = most_telling(matrix, labels, self.most_features)
        legitimate = matrix[labels == 0]
        scaler = Scaler.fit(legitimate, columns)
        covariance = np.eye(scaler.width)
        if self.full_covariance:
            covariance = np.cov(scaler.transform(legitimate), rowvar=False) + 1e-6 * covariance
        return FittedGaussian(scaler, np.linalg.inv(covariance).astype(np.float64))


class FittedGaussian(Fitted):
    def __init__(self, scaler: Scaler, precision: Floats) -> None:
        self._scaler, self._precision = scaler, precision

    def scores(self, matrix: Matrix) -> Floats:
        scaled = self._scaler.transform(matrix).astype(np.float64)
        return np.asarray((scaled @ self._precision * scaled).sum(axis=1))

    def log_density(self, matrix: Matrix) -> Floats:
        """The log density of the standardised features."""
        constant = np.linalg.slogdet(self._precision)[1] - self._scaler.width * np.log(2 * np.pi)
        return np.asarray((constant - self.scores(matrix)) / 2)

    def _add_terms(self, graph: GraphBuilder) -> str:
        scaled = graph.op("Cast", self._scaler.add_to(graph), to=DOUBLE)
        return graph.op("Mul", scaled, graph.op("MatMul", scaled, graph.constant(self._precision, np.float64)))

    def add_score(self, graph: GraphBuilder) -> str:
        return graph.op("Cast", graph.row_sums(self._add_terms(graph)), to=FLOAT)

    def add_contributions(self, graph: GraphBuilder, typical: Matrix) -> tuple[str, float]:
        """Each feature's own term of the distance."""
        return self._scaler.by_feature(graph, graph.op("Cast", self._add_terms(graph), to=FLOAT)), 0.0

    def work(self) -> float:
        return float(self._scaler.width)
