"""What every model offers to training."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fraudgate.arrays import Floats, Ints, Matrix
from fraudgate_training.calibration import Link
from fraudgate_training.graphs import GraphBuilder


class Fitted(ABC):
    """A fitted model. Its raw score rises with the risk of fraud, and is no probability until calibrated."""

    learning_curves: Mapping[str, Sequence[float]] = {}

    @abstractmethod
    def scores(self, matrix: Matrix) -> Floats:
        """Raw scores, by the library that fitted it. The export is checked against these."""

    @abstractmethod
    def add_score(self, graph: GraphBuilder) -> str:
        """Add the same raw score to `graph`, as one float32 column."""

    @abstractmethod
    def work(self) -> float:
        """Roughly the tree nodes that one row visits, or an equal amount of arithmetic."""

    def add_contributions(self, graph: GraphBuilder, typical: Matrix) -> tuple[str, float] | None:
        """Add each feature's part of the raw score, and give the base that the parts are added to.

        `typical` is one row of legitimate medians. A model without this is explained by occlusion.
        """
        return None

    def in_int8(self) -> "Fitted | None":
        """A faster model with nearly the same scores, if there is one."""
        return None

    def boundaries(self) -> tuple[Ints, Matrix]:
        """Features and values at which the score jumps, where float32 rounding would show."""
        return np.empty(0, np.int64), np.empty(0, np.float32)


@dataclass(frozen=True, kw_only=True)
class Detector(ABC):
    """A kind of model and its parameters. A paper's recipe is the same class with other parameters."""

    name: ClassVar[str]
    link: ClassVar[Link] = "identity"
    supervised: ClassVar[bool] = True
    slow_to_fit: ClassVar[bool] = False
    """Fitted once, with one hold-out for its calibration, in place of once per fold and once on all rows."""

    legitimate_per_fraud: float | None = None
    most_legitimate: int | None = None

    def fit(self, matrix: Matrix, labels: Floats, seed: int) -> Fitted:
        return self._fit(*self.undersampled(matrix, labels, seed), seed)

    def undersampled(self, matrix: Matrix, labels: Floats, seed: int) -> tuple[Matrix, Floats]:
        """The rows that imbalanced-learn's `RandomUnderSampler` would pick, as the comparison paper did."""
        legitimate, frauds = ((labels == label).nonzero()[0] for label in (0, 1))
        wanted = min(
            self.most_legitimate or len(labels), round(len(frauds) * (self.legitimate_per_fraud or 0)) or len(labels)
        )
        if wanted >= len(legitimate):
            return matrix, labels
        rows = np.r_[np.random.RandomState(seed).choice(legitimate, wanted, replace=False), frauds]
        return matrix[rows], labels[rows]

    @abstractmethod
    def _fit(self, matrix: Matrix, labels: Floats, seed: int) -> Fitted: ...
