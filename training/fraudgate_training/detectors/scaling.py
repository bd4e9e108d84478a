"""Standardising features for the models that are not trees, in NumPy and in ONNX alike."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np

from fraudgate.arrays import Floats, Ints, Matrix
from fraudgate_training.export.graphs import FLOAT, GraphBuilder

LIMIT = 100.0
"""Z-scores are clipped to this, so that an absurd input cannot overflow a network."""


@dataclass(frozen=True)
class Scaler:
    """Outputs the z-scores of `columns` (0 where missing), then an is-missing flag for each of `flagged`."""

    columns: Ints
    flagged: Ints
    means: Matrix
    scales: Matrix

    @classmethod
    def fit(cls, matrix: Matrix, columns: Ints | None = None, *, most_flags: int = 0) -> Self:
        columns = np.arange(matrix.shape[1]) if columns is None else columns
        means, deviations = _moments(matrix[:, columns])
        # Features that go missing together need only one flag.
        missing = np.isnan(matrix[:, columns]).sum(axis=0)
        flagged = [int(columns[at]) for at in np.unique(missing, return_index=True)[1][::-1] if missing[at]]
        return cls(
            columns,
            np.array(flagged[:most_flags], np.int64),
            means.astype(np.float32),
            (1 / deviations).astype(np.float32),
        )

    @property
    def width(self) -> int:
        return len(self.columns) + len(self.flagged)

    def transform(self, matrix: Matrix) -> Matrix:
        with np.errstate(over="ignore"):
            scaled = np.clip((matrix[:, self.columns] - self.means) * self.scales, -LIMIT, LIMIT)
        return np.hstack([np.nan_to_num(scaled), np.isnan(matrix[:, self.flagged])], dtype=np.float32)

    def add_to(self, graph: GraphBuilder) -> str:
        chosen = graph.op("Gather", graph.features, graph.integers(self.columns), axis=1)
        filled = graph.op("Where", graph.op("IsNaN", chosen), graph.constant(self.means), chosen)
        scaled = graph.op("Mul", graph.op("Sub", filled, graph.constant(self.means)), graph.constant(self.scales))
        scaled = graph.op("Clip", scaled, graph.constant(-LIMIT), graph.constant(LIMIT))
        if not len(self.flagged):
            return scaled
        flagged = graph.op("Gather", graph.features, graph.integers(self.flagged), axis=1)
        return graph.op("Concat", scaled, graph.op("Cast", graph.op("IsNaN", flagged), to=FLOAT), axis=1)

    def by_feature(self, graph: GraphBuilder, parts: str) -> str:
        """Turn contributions by scaled column into contributions by feature, adding each flag's to its feature's."""
        return graph.op("MatMul", parts, graph.constant(np.eye(graph.width)[np.r_[self.columns, self.flagged]]))


def most_telling(matrix: Matrix, labels: Floats, count: int) -> Ints:
    """The `count` columns, in their own order, in which the mean fraud lies furthest from legitimate rows."""
    usual, deviations = _moments(matrix[labels == 0])
    with np.errstate(over="ignore"):
        distances = np.nan_to_num(np.clip((matrix[labels == 1] - usual) / deviations, -LIMIT, LIMIT))
    return np.sort(np.argsort(-np.abs(distances.mean(axis=0)), kind="stable")[:count])


def _moments(matrix: Matrix) -> tuple[Floats, Floats]:
    """Each column's mean and standard deviation, with 0 and 1 as fallbacks for an empty or constant column."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        columns = (column.astype(np.float64) for column in matrix.T)
        means, deviations = np.array([(np.nanmean(column), np.nanstd(column)) for column in columns]).T
    return np.nan_to_num(means), np.where(deviations > 1e-12, deviations, 1.0)
