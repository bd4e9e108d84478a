"""What tree models share: their ONNX node, and reasons that are worked out in advance for every leaf."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper

from fraudgate.arrays import Ints, Matrix
from fraudgate_training.detectors.base import Fitted
from fraudgate_training.graphs import GraphBuilder


class Leaf(NamedTuple):
    tree: int
    node: int
    weight: float
    """Its share of its tree's training rows."""
    depth: int
    credits: dict[int, float]
    """By feature: how far the splits on the way here moved the tree's expected value."""


def ensemble_of(model: onnx.ModelProto) -> dict[str, Any]:
    """A converter's tree ensemble, as the attributes of a regressor that stops at the raw sum.

    The sigmoid and the labels of a classifier node would only cost time and round small scores to zero.
    """
    (node,) = [node for node in model.graph.node if node.op_type.startswith("TreeEnsemble")]
    found = {
        attribute.name.replace("class_", "target_"): helper.get_attribute_value(attribute)
        for attribute in node.attribute
    }
    kept = {name: value for name, value in found.items() if name.startswith(("nodes_", "target_", "base_"))}
    kept.pop("nodes_hitrates", None)
    return kept


class FittedTrees(Fitted):
    width: int

    @abstractmethod
    def _convert(self) -> dict[str, Any]:
        """See `ensemble_of`."""

    @abstractmethod
    def _leaf_covers(self) -> Iterator[float]:
        """How much training data reached each leaf: tree by tree, depth first, true branch first."""

    @cached_property
    def _ensemble(self) -> dict[str, Any]:
        return self._convert()

    def add_score(self, graph: GraphBuilder) -> str:
        return graph.op("TreeEnsembleRegressor", graph.features, domain="ai.onnx.ml", n_targets=1, **self._ensemble)

    def add_contributions(self, graph: GraphBuilder) -> tuple[str, float]:
        """The same trees with one output per feature, so that reasons cost one more walk and no more."""
        leaves, base = self._leaves
        entries = [
            (leaf.tree, leaf.node, feature, credit)
            for leaf in leaves
            for feature, credit in (leaf.credits or {0: 0.0}).items()
        ]
        names = ("target_treeids", "target_nodeids", "target_ids", "target_weights")
        attributes = {name: value for name, value in self._ensemble.items() if name.startswith("nodes_")}
        attributes |= dict(zip(names, zip(*entries, strict=True), strict=True))
        node = graph.op(
            "TreeEnsembleRegressor", graph.features, domain="ai.onnx.ml", n_targets=self.width, **attributes
        )
        return node, base

    def work(self) -> float:
        return sum(leaf.weight * leaf.depth for leaf in self._leaves[0])

    def boundaries(self) -> tuple[Ints, Matrix]:
        values = np.array(self._ensemble["nodes_values"], np.float32)
        splits = (np.array(self._ensemble["nodes_modes"]) != b"LEAF") & np.isfinite(values)
        return np.array(self._ensemble["nodes_featureids"])[splits], values[splits]

    @cached_property
    def _leaves(self) -> tuple[list[Leaf], float]:
        """Every leaf with its credits, and the expected raw score that credits are counted from."""
        ensemble, covers = self._ensemble, self._leaf_covers()
        values = dict(
            zip(
                zip(ensemble["target_treeids"], ensemble["target_nodeids"], strict=True),
                ensemble["target_weights"],
                strict=True,
            )
        )
        columns = ("treeids", "nodeids", "modes", "featureids", "truenodeids", "falsenodeids")
        splits = {
            (tree, node): (feature, [(tree, yes), (tree, no)])
            for tree, node, mode, feature, yes, no in zip(*[ensemble[f"nodes_{name}"] for name in columns], strict=True)
            if mode != b"LEAF"
        }
        cover: dict[tuple[int, int], float] = {}

        def average(place: tuple[int, int]) -> None:
            if place not in splits:
                cover[place] = max(next(covers), 1e-12)
                return
            children = splits[place][1]
            for child in children:
                average(child)
            cover[place] = sum(cover[child] for child in children)
            values[place] = sum(cover[child] * values[child] for child in children) / cover[place]

        def descend(place: tuple[int, int], depth: int, credits: dict[int, float]) -> Iterator[Leaf]:
            if place not in splits:
                yield Leaf(*place, cover[place] / cover[place[0], 0], depth, credits)
                return
            feature, children = splits[place]
            for child in children:
                credit = credits.get(feature, 0.0) + values[child] - values[place]
                yield from descend(child, depth + 1, credits | {feature: credit})

        roots = [(tree, 0) for tree in dict.fromkeys(ensemble["nodes_treeids"])]
        for root in roots:
            average(root)
        base = sum(ensemble.get("base_values", [0.0])[:1]) + sum(values[root] for root in roots)
        return [leaf for root in roots for leaf in descend(root, 0, {})], base
