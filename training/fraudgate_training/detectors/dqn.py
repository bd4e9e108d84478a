"""A Deep Q-Network that is fit to serve. `dqn_paper` has the published one.

The actions are approve and decline, and the reward is minus what the action cost. Three things follow from
the problem. A decision does not change the next payment, so the discount is 0. A label gives the reward of
both actions, so nothing needs exploring. And each reward is one of two values, so the network learns its
distribution, `Q(s, a) = -cost(a) * sigmoid(z(s, a))`, which resolves rare frauds where squared error cannot.

The raw score is the advantage of declining in those logits, `(z(s, approve) - z(s, decline)) / 2`.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fraudgate.arrays import Flags, Floats, Ints, Matrix
from fraudgate.decisions.costs import Costs
from fraudgate_training.detectors.base import Detector
from fraudgate_training.detectors.dense import DenseLayers
from fraudgate_training.detectors.networks import FittedNetwork, keras, seed_networks, tf
from fraudgate_training.detectors.scaling import Scaler
from fraudgate_training.export.graphs import GraphBuilder

FRAUDS_PER_BATCH, OTHERS_PER_BATCH = 32, 224
_MOST_FLAGS = 8
_LEAST_STAKE = 1e-3
"""However lopsided the costs, the value of the cheaper action must still be learnt."""


class Knowledge(NamedTuple):
    """The scaler and weights from which a later round of learning continues."""

    scaler: Scaler
    weights: list[Matrix]


@dataclass(frozen=True, kw_only=True)
class DQN(Detector):
    name = "dqn"
    slow_to_fit = True

    costs: Costs = field(default_factory=Costs)
    layers: tuple[int, ...] = (64, 32)
    dropout: float = 0.2
    learning_rate: float = 4e-3
    replays_per_fraud: int = 150
    steps: tuple[int, int] = (300, 4000)
    """The fewest and the most gradient steps."""
    start: Knowledge | None = None
    fresh: Flags | None = None
    """Marks the rows that `start` has not learnt from yet. The others are only replayed."""

    def _fit(self, matrix: Matrix, labels: Floats, seed: int) -> "FittedDQN":
        seed_networks(seed)
        scaler = self.start.scaler if self.start else Scaler.fit(matrix, most_flags=_MOST_FLAGS)
        values = self._network(scaler.width)
        if self.start:
            values.set_weights(self.start.weights)
        fresh = np.ones(len(labels), np.bool_) if self.fresh is None else self.fresh
        steps = int(np.clip(labels[fresh].sum() * self.replays_per_fraud / FRAUDS_PER_BATCH, *self.steps))
        batches = replay(labels, fresh, steps, np.random.default_rng(seed))
        self._learn(values, scaler.transform(matrix), labels, batches)
        return FittedDQN(values, scaler)

    def _network(self, width: int) -> Any:
        # Counts and waiting times have long tails, which would otherwise drown every other input.
        stack = [keras.layers.Input((width,)), keras.layers.Activation(keras.ops.arcsinh)]
        for units in self.layers:
            stack += [keras.layers.Dense(units, activation="relu"), keras.layers.Dropout(self.dropout)]
        return keras.Sequential([*stack, keras.layers.Dense(2)])

    def _learn(self, values: Any, states: Matrix, labels: Floats, batches: Ints) -> None:
        stakes = np.array([self.costs.false_negative, self.costs.false_positive])
        stakes = np.maximum(stakes / stakes.sum(), _LEAST_STAKE).astype(np.float32)
        rewards = -stakes * np.c_[labels, 1 - labels].astype(np.float32)
        schedule = keras.optimizers.schedules.CosineDecay(self.learning_rate, len(batches))
        optimizer = keras.optimizers.AdamW(schedule, weight_decay=0.05)
        optimizer.build(values.trainable_variables)

        def run(states: Any, rewards: Any, batches: Any) -> None:
            def step(at: Any) -> tuple[Any]:
                with tf.GradientTape() as tape:
                    logits = values(tf.gather(states, batches[at]), training=True)
                    lost = tf.gather(rewards, batches[at]) / -stakes
                    loss = tf.reduce_mean(stakes * tf.nn.sigmoid_cross_entropy_with_logits(lost, logits))
                optimizer.apply(tape.gradient(loss, values.trainable_variables))
                return (at + 1,)

            tf.while_loop(lambda at: at < batches.shape[0], step, (0,), parallel_iterations=1)

        tf.function(run, autograph=False)(states, rewards, batches)


def replay(labels: Floats, fresh: Flags, steps: int, random: np.random.Generator) -> Ints:
    """The rows of each batch. Frauds have reserved slots, so other payments can never crowd them out.

    Half of each class's slots cycle through its fresh rows, and half through all its rows.
    """
    parts = []
    for label, slots in ((1, FRAUDS_PER_BATCH), (0, OTHERS_PER_BATCH)):
        known = labels == label
        for pool in (known, known & fresh if (known & fresh).any() else known):
            rows, wanted = pool.nonzero()[0], steps * slots // 2
            passes = random.permuted(np.tile(rows, (-(-wanted // len(rows)), 1)), axis=1)
            parts.append(passes.ravel()[:wanted].reshape(steps, -1))
    return np.hstack(parts)


class FittedDQN(FittedNetwork):
    def __init__(self, values: Any, scaler: Scaler) -> None:
        advantage = keras.layers.Dense(1, use_bias=False, trainable=False)
        super().__init__(keras.Sequential([keras.layers.Input((scaler.width,)), *values.layers, advantage]), scaler)
        advantage.set_weights([np.array([[0.5], [-0.5]], np.float32)])
        self.knowledge = Knowledge(scaler, values.get_weights())

    def add_contributions(self, graph: GraphBuilder, typical: Matrix) -> tuple[str, float]:
        """One forward and one backward pass, by DeepLIFT's rescale rule (see `dense`)."""
        first, bias, *hidden, last, last_bias, advantage = self.network.get_weights()
        layers = DenseLayers([*hidden, last @ advantage, last_bias @ advantage])
        inputs, usual_inputs = graph.op("Asinh", self.scaler.add_to(graph)), np.arcsinh(self.scaler.transform(typical))
        values = layers.add_values(graph, graph.op("Gemm", inputs, graph.constant(first), graph.constant(bias)))
        usual = layers.values(usual_inputs @ first + bias)
        slopes = graph.op("MatMul", layers.add_slopes(graph, values, usual), graph.constant(first.T))
        parts = graph.op("Mul", slopes, graph.op("Sub", inputs, graph.constant(usual_inputs)))
        return self.scaler.by_feature(graph, parts), float(usual[-1][0, 0])
