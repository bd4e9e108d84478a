"""What every model offers to training."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fraudgate.arrays import Floats, Matrix
from fraudgate_training.export.calibration import Link
from fraudgate_training.export.fitted import Fitted


@dataclass(frozen=True, kw_only=True)
class Detector(ABC):
    """A kind of model and its parameters. A paper's recipe is the same class with other parameters."""

    name: ClassVar[str]
    link: ClassVar[Link] = "identity"
    supervised: ClassVar[bool] = True
    slow_to_fit: ClassVar[bool] = False
    """If true, the model is fitted once and calibrated on one hold-out, and not once per fold and on all rows."""

    legitimate_per_fraud: float | None = None
    most_legitimate: int | None = None

    def fit(self, matrix: Matrix, labels: Floats, seed: int) -> Fitted:
        return self._fit(*self.undersampled(matrix, labels, seed), seed)

    def undersampled(self, matrix: Matrix, labels: Floats, seed: int) -> tuple[Matrix, Floats]:
        """The rows that imbalanced-learn's `RandomUnderSampler` would pick, as the comparison paper did."""
        legitimate, frauds = ((labels == label).nonzero()[0] for label in (0, 1))
        by_ratio = round(len(frauds) * (self.legitimate_per_fraud or 0))
        wanted = min(self.most_legitimate or len(labels), by_ratio or len(labels))
        if wanted >= len(legitimate):
            return matrix, labels
        rows = np.r_[np.random.RandomState(seed).choice(legitimate, wanted, replace=False), frauds]
        return matrix[rows], labels[rows]

    @abstractmethod
    def _fit(self, matrix: Matrix, labels: Floats, seed: int) -> Fitted: ...
