"""Extremely randomised trees. The raw score is the trees' mean vote."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import skl2onnx
from skl2onnx.common.data_types import FloatTensorType
from sklearn.ensemble import ExtraTreesClassifier

from fraudgate.arrays import Floats, Matrix
from fraudgate_training.detectors.base import Detector
from fraudgate_training.detectors.trees import FittedTrees, ensemble_of
from fraudgate_training.export.graphs import ML_OPSET, OPSET

PARAMETERS = {
    "n_estimators": 60,
    "criterion": "entropy",
    "max_features": 10,
    "min_samples_leaf": 3,
    # Bounds the size of the graph, and of its reasons, on any data.
    "max_leaf_nodes": 500,
}


@dataclass(frozen=True, kw_only=True)
class ExtraTrees(Detector):
    name = "extra_trees"
    link = "logit"

    most_legitimate: int | None = 300_000
    parameters: Mapping[str, Any] = field(default_factory=PARAMETERS.copy)
    """As for `sklearn.ensemble.ExtraTreesClassifier`."""

    def _fit(self, matrix: Matrix, labels: Floats, seed: int) -> "FittedExtraTrees":
        model = ExtraTreesClassifier(random_state=seed, n_jobs=-1, **self.parameters)
        # scikit-learn looks for missing values by summing a column, and huge values overflow that sum.
        with np.errstate(over="ignore", invalid="ignore"):
            return FittedExtraTrees(model.fit(matrix, labels.astype(np.int64)))


class FittedExtraTrees(FittedTrees):
    def __init__(self, model: ExtraTreesClassifier) -> None:
        self.model = model
        self.width = model.n_features_in_

    def scores(self, matrix: Matrix) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(self.model.predict_proba(matrix)[:, 1])

    def _convert(self) -> dict[str, Any]:
        converted = skl2onnx.convert_sklearn(
            self.model,
            initial_types=[("features", FloatTensorType([None, self.width]))],
            options={"zipmap": False},
            target_opset={"": OPSET, "ai.onnx.ml": ML_OPSET},
        )
        # The converter forgets which way a missing value goes.
        to_left = np.concatenate([tree.tree_.missing_go_to_left for tree in self.model.estimators_])
        return ensemble_of(converted) | {"nodes_missing_value_tracks_true": to_left.astype(int).tolist()}

    def _leaf_covers(self) -> Iterator[float]:
        for estimator in self.model.estimators_:
            tree = estimator.tree_
            left, right, covers = tree.children_left, tree.children_right, tree.weighted_n_node_samples
            waiting = [0]
            while waiting:
                node = waiting.pop()
                if left[node] < 0:
                    yield covers[node]
                else:
                    waiting += [right[node], left[node]]
