"""The mean of the supervised models' calibrated log-odds. Its features are those log-odds."""

import numpy as np

from fraudgate.arrays import Floats, Matrix
from fraudgate_training.export.fitted import Fitted
from fraudgate_training.export.graphs import GraphBuilder


class Mean(Fitted):
    def scores(self, matrix: Matrix) -> Floats:
        return np.asarray(matrix.mean(axis=1, dtype=np.float64))

    def add_score(self, graph: GraphBuilder) -> str:
        return graph.op("ReduceMean", graph.features, axes=[1])

    def work(self) -> float:
        return 0.0
