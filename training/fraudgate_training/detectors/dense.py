"""A network's dense layers, and the backward pass through them that gives its reasons.

It uses DeepLIFT's rescale rule (Shrikumar, Greenside and Kundaje, 2017): backpropagation in which each ReLU's
slope is taken between the row and a typical row. Slopes times changes then add up to the change in score.
"""

from collections.abc import Sequence

import numpy as np

from fraudgate.arrays import Floats, Matrix
from fraudgate_training.export.graphs import GraphBuilder

TINY = 1e-20
"""Added to denominators, so that 0 / 0 gives 0."""


class DenseLayers:
    """Each layer has a ReLU before it, and the last layer gives the score."""

    def __init__(self, weights: Sequence[Floats | Matrix]) -> None:
        """`weights` alternates kernels and biases. A convolution as wide as its input counts as a dense layer."""
        pairs = zip(weights[::2], weights[1::2], strict=True)
        self._layers = [(kernel.reshape(-1, len(bias)), bias) for kernel, bias in pairs]

    def values(self, first: Floats) -> list[Floats]:
        """The input of each ReLU, starting with `first`, and then the score."""
        found = [first]
        for kernel, bias in self._layers:
            found.append(found[-1].clip(min=0) @ kernel + bias)
        return found

    def add_values(self, graph: GraphBuilder, first: str) -> list[str]:
        found = [first]
        for kernel, bias in self._layers:
            found.append(graph.op("Gemm", graph.op("Relu", found[-1]), graph.constant(kernel), graph.constant(bias)))
        return found

    def add_slopes(self, graph: GraphBuilder, values: list[str], typical: list[Floats]) -> str:
        """Add the slope of the score with respect to each input of the first layer."""
        slopes = graph.constant([[1]])
        for (kernel, _), value, usual in reversed(list(zip(self._layers, values, typical, strict=False))):
            slopes = through_relu(graph, graph.op("MatMul", slopes, graph.constant(kernel.T)), value, usual)
        return slopes


def through_relu(graph: GraphBuilder, slopes: str, values: str, typical: Floats) -> str:
    """A ReLU's slope from a to b is `(relu(a) + relu(b)) / (|a| + |b|)`, which also holds when a equals b."""
    rise = graph.op("Add", graph.op("Relu", values), graph.constant(typical.clip(min=0)))
    run = graph.op("Add", graph.op("Abs", values), graph.constant(np.abs(typical) + TINY))
    return graph.op("Mul", slopes, graph.op("Div", rise, run))
