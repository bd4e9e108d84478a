"""What a fitted model must offer in order to be exported."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from fraudgate.arrays import Floats, Ints, Matrix
from fraudgate_training.export.graphs import GraphBuilder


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
        """The compute cost of one row, roughly in tree nodes visited or the equivalent arithmetic."""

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
