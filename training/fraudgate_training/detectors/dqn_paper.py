"""The Deep Q-Network as published: 24-24 ReLU, rewards of +1 and -1, and a step of learning per payment.

It is here to be measured, and is never served. The paper does not give the rate at which epsilon decays, or
the length of an episode; we take 0.995 a step, and one shuffled pass over the rows.
"""

from typing import Any

import numpy as np

from fraudgate.arrays import Flags, Floats, Matrix
from fraudgate_training.detectors.networks import keras, seed_networks, tf

MEMORY = 2000
BATCH = 32
DISCOUNT = 0.95
EPISODES = 100
LEAST_EPSILON, EPSILON_DECAY = 0.01, 0.995
_STEPS_PER_CALL = 1024
"""Calls are padded to one shape, so that the loop is compiled once."""


class PaperAgent:
    """Action 1 calls a payment fraud. States must already be scaled."""

    def __init__(self, width: int, seed: int) -> None:
        seed_networks(seed)
        hidden = [keras.layers.Dense(24, activation="relu") for _ in range(2)]
        self.network = keras.Sequential([keras.layers.Input((width,)), *hidden, keras.layers.Dense(2)])
        self._optimizer = keras.optimizers.Adam(0.001)
        self._optimizer.build(self.network.trainable_variables)
        self._random = np.random.default_rng(seed)
        self._compiled = tf.function(self._steps, jit_compile=True, autograph=False)
        self.steps = 0
        # A row holds the state, the next state, the label and whether the episode goes on.
        self._memory = np.zeros((MEMORY, 2 * width + 2), np.float32)
        self._actions = np.zeros(MEMORY, np.int32)

    def train(self, states: Matrix, labels: Floats, *, episodes: int = EPISODES, length: int | None = None) -> None:
        for _ in range(episodes):
            rows = self._random.permutation(len(labels))[:length]
            self.play(states[rows], labels[rows])

    def play(self, states: Matrix, labels: Floats) -> float:
        """One episode, in the order given. Returns its total reward."""
        goes_on = np.arange(1, len(labels) + 1) < len(labels)
        transitions = np.c_[states, np.roll(states, -1, axis=0), labels, goes_on].astype(np.float32)
        starts = range(0, len(labels), _STEPS_PER_CALL)
        return sum(self._play(transitions[start : start + _STEPS_PER_CALL]) for start in starts)

    def flags(self, states: Matrix) -> Flags:
        return np.asarray(np.argmax(self.network(states), axis=1) == 1)

    def _play(self, transitions: Matrix) -> float:
        count, random, ahead = len(transitions), self._random, np.arange(_STEPS_PER_CALL)
        table = np.r_[self._memory, np.pad(transitions, ((0, _STEPS_PER_CALL - count), (0, 0)))]
        explores = random.random(_STEPS_PER_CALL) < np.maximum(EPSILON_DECAY ** (self.steps + ahead), LEAST_EPSILON)
        # -1 leaves the choice to the network.
        actions = np.r_[self._actions, np.where(explores, random.integers(2, size=_STEPS_PER_CALL), -1)]
        remembered = np.minimum(self.steps + ahead + 1, MEMORY)[:, None]
        batches = MEMORY + ahead[:, None] - random.integers(remembered, size=(_STEPS_PER_CALL, BATCH))
        taken = self._compiled(table, actions.astype(np.int32), batches.astype(np.int32), tf.constant(count)).numpy()
        self.steps += count
        self._memory, self._actions = table[count : count + MEMORY], taken[count : count + MEMORY]
        return float(np.where(taken[MEMORY : MEMORY + count] == transitions[:, -2], 1, -1).sum())

    def _steps(self, table: Any, actions: Any, batches: Any, count: Any) -> Any:
        network, width = self.network, table.shape[1] // 2 - 1

        def step(at: Any, actions: Any) -> tuple[Any, Any]:
            row = MEMORY + at
            greedy = tf.argmax(network(tf.gather(table, [row])[:, :width])[0], output_type=tf.int32)
            action = tf.where(actions[row] < 0, greedy, actions[row])
            actions = tf.tensor_scatter_nd_update(actions, [[row]], [action])
            batch, taken = tf.gather(table, batches[at]), tf.gather(actions, batches[at])
            rewards = tf.where(tf.cast(taken, tf.float32) == batch[:, -2], 1.0, -1.0)
            targets = rewards + DISCOUNT * batch[:, -1] * tf.reduce_max(network(batch[:, width:-2]), axis=1)
            with tf.GradientTape() as tape:
                values = tf.reduce_sum(network(batch[:, :width]) * tf.one_hot(taken, 2), axis=1)
                loss = tf.reduce_mean(tf.square(targets - values))
            self._optimizer.apply(tape.gradient(loss, network.trainable_variables))
            return at + 1, actions

        return tf.while_loop(lambda at, _: at < count, step, (0, actions))[1]
