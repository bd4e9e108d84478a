"""The one-dimensional CNN of the comparison paper's Table 1. The raw score is its logit."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.model_selection import train_test_split

from fraudgate.arrays import Floats, Matrix
from fraudgate_training.detectors.base import Detector
from fraudgate_training.detectors.cnn_int8 import Int8CNN
from fraudgate_training.detectors.networks import FittedNetwork, keras, seed_networks
from fraudgate_training.detectors.scaling import Scaler, most_telling

WIDTH = 30
"""What the layers need: two kernels of 8, a pool of 8 and a kernel of 2. Narrower inputs are padded, and
wider ones are cut to their most predictive columns, since the time to fit and to score grows with every column."""
_MOST_FLAGS = 4
_POOL = 8
_EPSILON = 1e-3


@dataclass(frozen=True, kw_only=True)
class CNN(Detector):
    name = "cnn"
    slow_to_fit = True

    legitimate_per_fraud: float | None = 20
    most_legitimate: int | None = 8000
    most_epochs: int = 500
    patience: int = 30
    learning_rate: float = 6e-5
    least_gain: float = 2e-4
    """Early stopping's minimum improvement. Without it, the weight penalty alone would keep the loss falling."""
    standardise: bool = True

    def _fit(self, matrix: Matrix, labels: Floats, seed: int) -> "FittedCNN":
        seed_networks(seed)
        flags = len(Scaler.fit(matrix, most_flags=_MOST_FLAGS).flagged)
        scaler = Scaler.fit(matrix, most_telling(matrix, labels, WIDTH - flags), most_flags=flags)
        if not self.standardise:
            scaler = replace(scaler, means=np.zeros_like(scaler.means), scales=np.ones_like(scaler.scales))
        fitting, stopping, fitting_labels, stopping_labels = train_test_split(
            scaler.transform(matrix), labels, test_size=0.2, stratify=labels, random_state=seed
        )
        network = _network(scaler.width)
        network.compile(keras.optimizers.Adam(self.learning_rate), keras.losses.BinaryCrossentropy(from_logits=True))
        stop = keras.callbacks.EarlyStopping(
            patience=self.patience, min_delta=self.least_gain, restore_best_weights=True
        )
        history = network.fit(
            fitting,
            fitting_labels,
            validation_data=(stopping, stopping_labels),
            batch_size=128,
            epochs=self.most_epochs,
            callbacks=[stop],
            verbose=0,
        )
        fitted = FittedCNN(network, scaler)
        fitted.learning_curves = {"training": history.history["loss"], "validation": history.history["val_loss"]}
        return fitted


class FittedCNN(FittedNetwork):
    def in_int8(self) -> Int8CNN:
        weights = self.network.get_weights()
        fitted = Int8CNN(weights, self.scaler, width=WIDTH, pool=_POOL, epsilon=_EPSILON, work=self.work())
        fitted.learning_curves = self.learning_curves
        return fitted


def _network(width: int) -> Any:
    layers, penalty = keras.layers, keras.regularizers.L2(1e-5)
    shared = {"kernel_initializer": "he_normal", "kernel_regularizer": penalty, "bias_regularizer": penalty}
    return keras.Sequential(
        [
            layers.Input((width,)),
            layers.Reshape((width, 1)),
            layers.ZeroPadding1D((0, WIDTH - width)),
            layers.Conv1D(512, 8, activation="relu", **shared),
            layers.Dropout(0.1),
            layers.BatchNormalization(epsilon=_EPSILON),
            layers.Conv1D(256, 8, activation="relu", **shared),
            layers.MaxPooling1D(_POOL),
            layers.Dropout(0.4),
            layers.Conv1D(256, 2, activation="relu", **shared),
            layers.Flatten(),
            layers.Dropout(0.5),
            layers.Dense(128, activation="relu", **shared),
            layers.Dropout(0.4),
            layers.Dense(1, **shared),
        ]
    )
