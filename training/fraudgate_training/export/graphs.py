"""Assembling ONNX graphs from converted models and a few operators of our own."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import TensorProto, compose, helper, numpy_helper

OPSET = 17
ML_OPSET = 3
IR_VERSION = 9
FLOAT, DOUBLE = TensorProto.FLOAT, TensorProto.DOUBLE


class GraphBuilder:
    """A graph with one input, `features`. Each method returns the name of the value that it adds."""

    features = "features"

    def __init__(self, width: int) -> None:
        self.width = width
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def constant(self, value: ArrayLike, dtype: DTypeLike = np.float32) -> str:
        name = f"c{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def integers(self, value: ArrayLike) -> str:
        return self.constant(value, np.int64)

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"v{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def row_sums(self, matrix: str) -> str:
        return self.op("ReduceSum", matrix, self.integers([1]), keepdims=1)

    def embed(self, model: onnx.ModelProto, source: str) -> str:
        """Feed `source` to another model, and return its first output."""
        graph = compose.add_prefix(model, f"m{len(self._nodes)}_").graph
        self._nodes += [helper.make_node("Identity", [source], [graph.input[0].name]), *graph.node]
        self._constants += graph.initializer
        return str(graph.output[0].name)

    def finish(self, **outputs: str) -> bytes:
        def declared(name: str) -> onnx.ValueInfoProto:
            shape: list[str | int] = ["rows", self.width] if name in (self.features, "contributions") else ["rows"]
            return helper.make_tensor_value_info(name, FLOAT, shape)

        nodes = [*self._nodes, *(helper.make_node("Identity", [value], [name]) for name, value in outputs.items())]
        results = [declared(name) for name in outputs]
        graph = helper.make_graph(nodes, "fraudgate", [declared(self.features)], results, self._constants)
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid("ai.onnx.ml", ML_OPSET)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="fraudgate")
        return bytes(model.SerializeToString(deterministic=True))
