"""Gradient-boosted trees."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnxmltools
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType

from fraudgate.arrays import Floats, Matrix
from fraudgate_training.detectors.base import Detector
from fraudgate_training.detectors.trees import FittedTrees, ensemble_of

PARAMETERS = {
    "n_estimators": 200,
    "learning_rate": 0.08,
    "max_depth": 6,
    "min_child_weight": 2,
    "colsample_bynode": 0.2,
    "subsample": 0.8,
    # Frauds sit in the tails of each feature, where the default 256 bins leave too few places to split.
    "max_bin": 4096,
    # With rare frauds the first leaves have almost no curvature, and would take huge steps.
    "max_delta_step": 1,
}
_SAMPLE_ROWS = 4000


@dataclass(frozen=True, kw_only=True)
class XGBoost(Detector):
    name = "xgboost"

    most_legitimate: int | None = 1_000_000
    parameters: Mapping[str, Any] = field(default_factory=PARAMETERS.copy)
    """As for `xgboost.XGBClassifier`."""

    def _fit(self, matrix: Matrix, labels: Floats, seed: int) -> "FittedXGBoost":
        model = xgboost.XGBClassifier(random_state=seed, **self.parameters).fit(matrix, labels)
        _send_missing_to_larger_child(model.get_booster(), matrix)
        return FittedXGBoost(model)


def _send_missing_to_larger_child(booster: xgboost.Booster, matrix: Matrix) -> None:
    """For features never missing in training, send NaN to the larger child as scikit-learn does, not always right."""
    saved, complete = json.loads(booster.save_raw("json")), np.isnan(matrix).sum(axis=0) == 0
    sample = xgboost.DMatrix(matrix[:: len(matrix) // _SAMPLE_ROWS + 1])
    leaves = booster.predict(sample, pred_leaf=True).reshape(sample.num_row(), -1).astype(np.int64)
    for tree, reached in zip(saved["learner"]["gradient_booster"]["model"]["trees"], leaves.T, strict=True):
        rows = np.bincount(reached, minlength=len(tree["left_children"])).tolist()
        for node in reversed(range(len(rows))):
            if (left := tree["left_children"][node]) >= 0:
                rows[node] = rows[left] + rows[tree["right_children"][node]]
                if complete[tree["split_indices"][node]]:
                    tree["default_left"][node] = int(2 * rows[left] > rows[node])
    booster.load_model(bytearray(json.dumps(saved).encode()))


class FittedXGBoost(FittedTrees):
    def __init__(self, model: xgboost.XGBClassifier) -> None:
        self.model = model
        self.width = model.n_features_in_

    def scores(self, matrix: Matrix) -> Floats:
        return np.asarray(self.model.predict(matrix, output_margin=True), np.float64)

    def _convert(self) -> dict[str, Any]:
        inputs = [("features", FloatTensorType([None, self.width]))]
        ensemble = ensemble_of(onnxmltools.convert_xgboost(self.model, initial_types=inputs))
        # Converters have lost the intercept before, so it is taken from the model: its first round's
        # margin, less that round's leaf.
        booster, row = self.model.get_booster(), np.zeros((1, self.width))
        margins = [
            booster.predict(xgboost.DMatrix(row, base_margin=start), output_margin=True, iteration_range=(0, 1))[0]
            for start in (None, np.zeros(1))
        ]
        return ensemble | {"base_values": [float(margins[0] - margins[1])]}

    def _leaf_covers(self) -> Iterator[float]:
        def covers(node: dict[str, Any]) -> Iterator[float]:
            if "leaf" in node:
                yield node["cover"]
            for child in sorted(node.get("children", []), key=lambda child: child["nodeid"] != node["yes"]):
                yield from covers(child)

        for tree in self.model.get_booster().get_dump(with_stats=True, dump_format="json"):
            yield from covers(json.loads(tree))
