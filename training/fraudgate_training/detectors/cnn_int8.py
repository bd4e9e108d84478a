"""The CNN with its second convolution, which is 98% of its arithmetic, in 8-bit integers.

Each row has a scale of its own: the norm of its largest patch of inputs, with a 1 added for the bias. No filter
can output more than that norm times its own, so nothing saturates and no row depends on another.

Both convolutions sum whole numbers, exactly. The order in which a CPU adds them cannot move a value across a
rounding step, so a bundle's known answers hold on any machine.
"""

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fraudgate.arrays import Floats, Ints, Matrix
from fraudgate_training.detectors.dense import TINY, DenseLayers, through_relu
from fraudgate_training.detectors.scaling import Scaler
from fraudgate_training.export.fitted import Fitted
from fraudgate_training.export.graphs import DOUBLE, FLOAT, GraphBuilder

_NORM = 4080
"""Filters and each row's largest patch are scaled to this norm. Its square is below 2**24, so float32 is exact."""
_STEP = 2**16
"""The quantisation step of the first convolution's output, which is thus at most 254 steps and fits a byte."""
_LARGEST_WEIGHT = 63
"""AVX2 without VNNI adds two products of a byte and a weight in 16 bits, which full 8-bit weights would overflow."""
_SPEED_UP = 3

Value = TypeVar("Value")


class _Pass(NamedTuple, Generic[Value]):
    """The intermediate values of a forward pass: as arrays, or as names in a graph."""

    inputs: Value
    scales: Value
    outputs: Value
    """The first convolution's output by row, position and filter. Like `sums`, it still lacks the factor `scales`."""
    sums: Value
    """The second convolution's output by row, pool, position in the pool and filter."""
    dense: list[Value]


class Int8CNN(Fitted):
    def __init__(
        self, weights: Sequence[Matrix], scaler: Scaler, *, width: int, pool: int, epsilon: float, work: float
    ) -> None:
        """`weights` (in Keras's order), the batch norm's `epsilon` and `work` are those of the float network."""
        first, first_bias, gamma, beta, mean, variance, second, second_bias, *rest = (
            each.astype(np.float64) for each in weights
        )
        self._scaler, self._dense, self._work = scaler, DenseLayers(rest), work / _SPEED_UP
        # After a row's inputs come a 0, which pads it to `width`, and the 1 that the bias multiplies.
        patches = _windows(width, len(first)).clip(max=scaler.width)
        self._patches = np.c_[patches, np.full(len(patches), scaler.width + 1)]
        self._windows = _windows(len(patches), len(second)).reshape(-1, pool, len(second))

        filters = np.r_[first[:, 0], first_bias[None]]
        norms = np.linalg.norm(filters, axis=0) + TINY
        self._filters = np.round(filters / norms * _NORM)

        # The batch norm and each filter's quantisation step are folded into the second convolution's weights.
        steps = norms * _STEP / _NORM
        kernel = second * (gamma / np.sqrt(variance + epsilon) * steps)[:, None]
        self._units = np.abs(kernel).max(axis=(0, 1)) / _LARGEST_WEIGHT + TINY
        self._kernel = np.round(kernel / self._units)
        # Subtracting the mean through the rounded weights cancels their rounding error on an average row.
        self._bias = second_bias + beta @ second.sum(axis=0) - mean / steps @ self._kernel.sum(axis=0) * self._units

    def work(self) -> float:
        return self._work

    def scores(self, matrix: Matrix) -> Floats:
        return np.concatenate([self._pass(matrix[at : at + 64]).dense[-1][:, 0] for at in range(0, len(matrix), 64)])

    def _pass(self, matrix: Matrix) -> _Pass[Floats]:
        rows, inputs = len(matrix), self._scaler.transform(matrix).astype(np.float64)
        patches = np.c_[inputs, np.zeros(rows), np.ones(rows)][:, self._patches]
        scales = np.linalg.norm(patches, axis=2).max(axis=1)[:, None, None] / _NORM
        outputs = np.round(patches / scales) @ self._filters
        sums = np.tensordot(np.round(outputs / _STEP).clip(min=0)[:, self._windows], self._kernel)
        pooled = sums.max(axis=2) * scales * self._units + self._bias
        return _Pass(inputs, scales, outputs, sums, self._dense.values(pooled.reshape(rows, -1)))

    def add_score(self, graph: GraphBuilder) -> str:
        return self._add_pass(graph).dense[-1]

    def _add_pass(self, graph: GraphBuilder) -> _Pass[str]:
        inputs, one_more = self._scaler.add_to(graph), graph.integers([0, 0, 0, 1])
        row = graph.op("Pad", graph.op("Pad", inputs, one_more), one_more, graph.constant(1))
        patches = graph.op("Gather", graph.op("Cast", row, to=DOUBLE), graph.integers(self._patches), axis=1)
        largest = graph.op("ReduceMax", graph.op("ReduceSumSquare", patches, axes=[2]), axes=[1])
        scales = graph.op("Div", graph.op("Sqrt", largest), graph.constant(_NORM, np.float64))
        patches = graph.op("Cast", graph.op("Round", graph.op("Div", patches, scales)), to=FLOAT)
        outputs = graph.op("MatMul", patches, graph.constant(self._filters))
        # Quantising to an unsigned byte clips at 0, which does the ReLU's job.
        steps = graph.op("QuantizeLinear", outputs, graph.constant(_STEP), graph.constant(0, np.uint8))
        sums, scales = _add_convolution(graph, steps, self._windows, self._kernel), graph.op("Cast", scales, to=FLOAT)
        pooled = graph.op("Mul", graph.op("ReduceMax", sums, axes=[2], keepdims=0), scales)
        pooled = graph.op("Add", graph.op("Mul", pooled, graph.constant(self._units)), graph.constant(self._bias))
        return _Pass(inputs, scales, outputs, sums, self._dense.add_values(graph, graph.op("Flatten", pooled)))

    def add_contributions(self, graph: GraphBuilder, typical: Matrix) -> tuple[str, float]:
        """One forward and one backward pass, by DeepLIFT's rescale rule (see `dense`)."""
        row, usual = self._add_pass(graph), self._pass(typical)
        base, (pools, pool, taps) = float(usual.dense[-1][0, 0]), self._windows.shape
        slopes = self._dense.add_slopes(graph, row.dense, usual.dense)
        slopes = graph.op("Reshape", slopes, graph.integers([0, pools, 1, -1]))
        sums = graph.op("Mul", row.sums, graph.op("Unsqueeze", row.scales, graph.integers([1])))
        slopes = _through_pool(
            graph, graph.op("Mul", slopes, graph.constant(self._units)), sums, usual.sums * usual.scales
        )

        # The backward pass is a convolution with the kernel reversed. Slopes are signed, so the zero point is 128.
        slopes, zero = graph.op("Reshape", slopes, graph.integers([0, pools * pool, -1])), graph.constant(128, np.uint8)
        steepest = graph.op("Add", graph.op("ReduceMax", graph.op("Abs", slopes), axes=[1, 2]), graph.constant(TINY))
        steps = graph.op("QuantizeLinear", graph.op("Div", slopes, steepest), graph.constant(1 / 127), zero)
        steps = graph.op("Pad", steps, graph.integers([0, taps - 1, 0] * 2), zero)
        windows = _windows(len(self._patches) + taps - 1, taps)
        slopes = _add_convolution(graph, steps, windows, self._kernel[::-1].swapaxes(1, 2), zero)

        slopes = through_relu(graph, slopes, graph.op("Mul", row.outputs, row.scales), usual.outputs * usual.scales)
        slopes = graph.op("Mul", graph.op("MatMul", slopes, graph.constant(self._filters.T / _STEP / 127)), steepest)
        by_input = self._patches.reshape(-1, 1) == np.arange(self._scaler.width)
        slopes = graph.op("MatMul", graph.op("Flatten", slopes), graph.constant(by_input))
        parts = graph.op("Mul", slopes, graph.op("Sub", row.inputs, graph.constant(usual.inputs)))
        parts = _adding_up(graph, parts, graph.op("Sub", row.dense[-1], graph.constant(base)))
        return self._scaler.by_feature(graph, parts), base


def _windows(length: int, size: int) -> Ints:
    return sliding_window_view(np.arange(length), size)


def _add_convolution(graph: GraphBuilder, steps: str, windows: Ints, kernel: Floats, *zero: str) -> str:
    """Convolve by one matrix multiplication, since that is where ONNX Runtime has fast integer code."""
    patches = graph.op("Gather", steps, graph.integers(windows), axis=1)
    patches = graph.op("Reshape", patches, graph.integers([0, *windows.shape[:-1], -1]))
    weights = graph.constant(kernel.reshape(-1, kernel.shape[-1]), np.int8)
    return graph.op("Cast", graph.op("MatMulInteger", patches, weights, *zero), to=FLOAT)


def _through_pool(graph: GraphBuilder, slopes: str, sums: str, typical: Floats) -> str:
    """Backpropagate a max pool to the positions where the row or the typical row exceeds the other's maximum."""
    top, usual_top = graph.op("ReduceMax", sums, axes=[2]), graph.constant(typical.max(axis=2, keepdims=True))
    usual = graph.constant(typical)
    shares = graph.op("Relu", graph.op("Max", graph.op("Sub", sums, usual_top), graph.op("Sub", usual, top)))
    moved = graph.op("ReduceSum", graph.op("Mul", shares, graph.op("Sub", sums, usual)), graph.integers([2]))
    rate = graph.op("Div", graph.op("Sub", top, usual_top), graph.op("Add", moved, graph.constant(TINY)))
    return graph.op("Mul", shares, graph.op("Mul", slopes, rate))


def _adding_up(graph: GraphBuilder, parts: str, total: str) -> str:
    """Spread the rounding error so that the parts sum to `total`. A larger error is left for the export's check."""
    sizes = graph.op("Add", graph.op("Abs", parts), graph.constant(TINY))
    size = graph.row_sums(sizes)
    most = graph.op("Add", graph.op("Mul", size, graph.constant(0.2)), graph.constant(1))
    left = graph.op("Sub", total, graph.row_sums(parts))
    left = graph.op("Max", graph.op("Min", left, most), graph.op("Neg", most))
    return graph.op("Add", parts, graph.op("Mul", left, graph.op("Div", sizes, size)))
