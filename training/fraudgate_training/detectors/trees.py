"""What tree models share: their ONNX node, and reasons that are worked out in advance for every leaf."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper

from fraudgate.arrays import Floats, Ints, Matrix
from fraudgate_training.export.fitted import Fitted
from fraudgate_training.export.graphs import GraphBuilder

NodeId = tuple[int, int]
"""A tree's index, and a node's index in that tree."""

_POINTS, _WEIGHTS = (each / 2 for each in np.polynomial.legendre.leggauss(16))
_POINTS += 0.5


class Forest(NamedTuple):
    roots: list[NodeId]
    splits: dict[NodeId, tuple[int, list[NodeId]]]
    """Each split's feature and its two children."""
    covers: dict[NodeId, float]
    values: dict[NodeId, float]
    """A leaf's value or, for a split, the average over the training rows below it."""

    def credits(self, node: NodeId, shares: Floats, through: Floats, so_far: Floats) -> Iterator[tuple[NodeId, Floats]]:
        """For each leaf below `node`, how far each feature on its path moved the tree's value.

        Crediting each split with the change that it makes would favour the deep ones, which come last. These are
        those credits averaged over every order of the path's features, with each branch not taken at its average.
        `shares` is, by feature, the share of rows that its splits have let through so far.
        """
        if node not in self.splits:
            yield node, so_far + through * self.values[node]
            return
        feature, children = self.splits[node]
        for child, other in (children, children[::-1]):
            narrower = shares.copy()
            narrower[feature] *= self.covers[child] / self.covers[node]
            # Each feature's Shapley share of the probability of reaching the child, by Gauss-Legendre quadrature.
            chances = _POINTS[:, None] + np.outer(1 - _POINTS, narrower)
            onward = (1 - narrower) * ((_WEIGHTS * chances.prod(axis=1)) @ (1 / chances))
            yield from self.credits(child, narrower, onward, so_far + (through - onward) * self.values[other])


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
        signed = graph.op("Concat", graph.features, graph.op("Neg", graph.features), axis=1)
        return graph.op("TreeEnsembleRegressor", signed, domain="ai.onnx.ml", n_targets=1, **self._nan_to_false())

    def _nan_to_false(self) -> dict[str, Any]:
        """The same trees, rewritten so that a missing value always takes the false branch.

        A split that sent it to the true branch now tests the negated feature, with its children swapped. ONNX Runtime
        then skips its check for NaN. It also stores each false child next to its parent, which is usually the common
        path: a feature that was never missing in training sends NaN the way that most rows go.
        """
        nodes = {name: list(values) for name, values in self._ensemble.items()}
        yes, no, values = nodes["nodes_truenodeids"], nodes["nodes_falsenodeids"], nodes["nodes_values"]
        for at, mode in enumerate(nodes["nodes_modes"]):
            # Infinity has no next float, and the one next to 0 is subnormal, which a CPU may flush to zero.
            if mode != b"LEAF" and nodes["nodes_missing_value_tracks_true"][at] and 1e-30 < abs(values[at]) < 1e30:
                towards = {b"BRANCH_LT": np.inf, b"BRANCH_LEQ": -np.inf}[mode]
                values[at] = float(np.nextafter(np.float32(-values[at]), np.float32(towards)))
                yes[at], no[at] = no[at], yes[at]
                nodes["nodes_featureids"][at] += self.width
                nodes["nodes_missing_value_tracks_true"][at] = 0
        return nodes

    def add_contributions(self, graph: GraphBuilder, typical: Matrix) -> tuple[str, float]:
        """The same trees with one output per feature, so that reasons cost only one more traversal."""
        forest, nothing = self._forest, np.zeros(self.width)
        entries = [
            (*leaf, feature, float(credits[feature]))
            for root in forest.roots
            for leaf, credits in forest.credits(root, nothing + 1, nothing, nothing)
            for feature in credits.nonzero()[0].tolist() or [0]
        ]
        base = sum(self._ensemble.get("base_values", [0.0])[:1]) + sum(forest.values[root] for root in forest.roots)
        names = ("target_treeids", "target_nodeids", "target_ids", "target_weights")
        attributes = {name: value for name, value in self._ensemble.items() if name.startswith("nodes_")}
        attributes |= dict(zip(names, zip(*entries, strict=True), strict=True))
        node = graph.op(
            "TreeEnsembleRegressor", graph.features, domain="ai.onnx.ml", n_targets=self.width, **attributes
        )
        return node, base

    def work(self) -> float:
        covers = self._forest.covers
        return sum(covers[node] / covers[node[0], 0] for node in self._forest.splits)

    def boundaries(self) -> tuple[Ints, Matrix]:
        values = np.array(self._ensemble["nodes_values"], np.float32)
        splits = (np.array(self._ensemble["nodes_modes"]) != b"LEAF") & np.isfinite(values)
        return np.array(self._ensemble["nodes_featureids"])[splits], values[splits]

    @cached_property
    def _forest(self) -> Forest:
        ensemble, covers = self._ensemble, self._leaf_covers()
        leaves = zip(ensemble["target_treeids"], ensemble["target_nodeids"], strict=True)
        values = dict(zip(leaves, ensemble["target_weights"], strict=True))
        columns = ("treeids", "nodeids", "modes", "featureids", "truenodeids", "falsenodeids")
        splits = {
            (tree, node): (feature, [(tree, yes), (tree, no)])
            for tree, node, mode, feature, yes, no in zip(*[ensemble[f"nodes_{name}"] for name in columns], strict=True)
            if mode != b"LEAF"
        }
        cover: dict[NodeId, float] = {}

        def average(node: NodeId) -> None:
            if node not in splits:
                cover[node] = max(next(covers), 1e-12)
                return
            children = splits[node][1]
            for child in children:
                average(child)
            cover[node] = sum(cover[child] for child in children)
            values[node] = sum(cover[child] * values[child] for child in children) / cover[node]

        roots = [(tree, 0) for tree in dict.fromkeys(ensemble["nodes_treeids"])]
        for root in roots:
            average(root)
        return Forest(roots, splits, cover, values)
