"""What the Keras models share: a quiet, repeatable TensorFlow, and the way into ONNX."""

# ruff: noqa: E402
import logging
from functools import cached_property
from typing import Any

from fraudgate_training.detectors.startup import load_tensorflow

load_tensorflow()

import keras
import numpy as np
import onnx
import tensorflow as tf
import tf2onnx

from fraudgate.arrays import Floats, Matrix
from fraudgate_training.detectors.scaling import Scaler
from fraudgate_training.export.fitted import Fitted
from fraudgate_training.export.graphs import OPSET, GraphBuilder

__all__ = ["FittedNetwork", "keras", "seed_networks", "tf"]

_MULTIPLICATIONS_PER_NODE = 400
"""A CPU does about this many multiplications in the time that it takes to follow one branch of a tree."""


def seed_networks(seed: int) -> None:
    for library in ("tensorflow", "tf2onnx"):
        logging.getLogger(library).setLevel(logging.ERROR)
    keras.backend.clear_session()
    keras.utils.set_random_seed(seed)
    tf.config.experimental.enable_op_determinism()


class FittedNetwork(Fitted):
    """A Keras model from scaled features to one raw score."""

    def __init__(self, network: Any, scaler: Scaler) -> None:
        self.network, self.scaler = network, scaler

    def scores(self, matrix: Matrix) -> Floats:
        scaled = self.scaler.transform(matrix)
        parts = [self.network(scaled[at : at + 512], training=False) for at in range(0, len(scaled), 512)]
        return np.concatenate(parts, dtype=np.float64)[:, 0]

    @cached_property
    def _converted(self) -> onnx.ModelProto:
        signature = [tf.TensorSpec([None, self.scaler.width], tf.float32, name="scaled")]
        function = tf.function(lambda scaled: self.network(scaled, training=False), input_signature=signature)
        return _renumbered(tf2onnx.convert.from_function(function, input_signature=signature, opset=OPSET)[0])

    def add_score(self, graph: GraphBuilder) -> str:
        return graph.embed(self._converted, self.scaler.add_to(graph))

    def work(self) -> float:
        weighted = [layer for layer in self.network.layers if hasattr(layer, "kernel")]
        multiplications = sum(np.prod(layer.kernel.shape) * np.prod(layer.output.shape[1:-1]) for layer in weighted)
        return float(multiplications / _MULTIPLICATIONS_PER_NODE)


def _renumbered(model: onnx.ModelProto) -> onnx.ModelProto:
    """tf2onnx names and orders things differently from run to run, and one seed must give one bundle."""
    graph = model.graph
    makers = {output: node for node in graph.node for output in node.output}
    constants = {constant.name: constant for constant in graph.initializer}
    names = {graph.input[0].name: "input", "": ""}
    nodes, used = [], []

    def visit(value: str) -> str:
        if value in names:
            return names[value]
        if value in constants:
            names[value] = f"n{len(names)}"
            used.append(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(constants[value]), names[value]))
            return names[value]
        maker = makers[value]
        inputs = [visit(source) for source in maker.input]
        for output in maker.output:
            names[output] = f"n{len(names)}"
        nodes.append(onnx.helper.make_node(maker.op_type, inputs, [names[output] for output in maker.output]))
        nodes[-1].attribute.extend(sorted(maker.attribute, key=lambda attribute: attribute.name))
        return names[value]

    ends = [[onnx.ValueInfoProto(name=visit(end[0].name))] for end in (graph.input, graph.output)]
    return onnx.helper.make_model(onnx.helper.make_graph(nodes, "network", ends[0], ends[1], used))
