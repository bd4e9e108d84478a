import numpy as np
import pytest

from fraudgate_training.detectors.dqn import FRAUDS_PER_BATCH, replay
from fraudgate_training.detectors.dqn_paper import PaperAgent
from fraudgate_training.reproduction import dqn
from fraudgate_training.reproduction.study import Study


def test_replay_keeps_rare_frauds_and_reaches_every_fresh_row():
    rows = np.arange(100_000)
    labels, fresh = (rows % 10_000 == 0).astype(float), rows >= 95_000
    batches = replay(labels, fresh, 50, np.random.default_rng(0))
    assert (labels[batches].sum(axis=1) == FRAUDS_PER_BATCH).all()
    assert set(rows[fresh | (labels == 1)]) <= set(batches.ravel())


def test_the_papers_agent_explores_and_then_approaches_the_bellman_values():
    states = np.random.default_rng(0).choice(np.float32([-1, 1]), (30_000, 1))
    labels = (states[:, 0] > 0).astype(float)
    agent = PaperAgent(1, seed=0)
    assert agent.network.count_params() == (1 + 1) * 24 + (24 + 1) * 24 + (24 + 1) * 2
    assert abs(agent.play(states[:40], labels[:40])) < 20
    # Epsilon ends at 0.01, and half of the random actions are wrong, each at a loss of 2.
    agent.play(states, labels)
    assert agent.play(states, labels) / len(labels) == pytest.approx(0.99, abs=0.004)
    # Always being right is worth 1 / (1 - 0.95), and one mistake 2 less.
    values = np.asarray(agent.network(np.float32([[-1], [1]])))
    assert values == pytest.approx(np.array([[20, 18], [18, 20]]), abs=0.5)


def test_table_1_says_which_balanced_sample_it_used_and_our_dqn_keeps_up_with_the_best_possible(tmp_path):
    labels = (np.arange(3400) < 400).astype(float)
    numbers = np.random.default_rng(0).normal(size=(3400, 30)) + np.outer(labels, np.arange(30) % 6 == 1) * 1.8
    unbalanced, balanced = dqn.run(Study(numbers, labels, tmp_path), seeds=1, episodes=2)
    assert "--balanced-data" in balanced.note
    rows = {row["Model"]: row for row in balanced.rows}
    assert (rows["Published"]["F2"], unbalanced.rows[0]["F2"]) == (0.678, 0.536)
    assert rows["Flagging everything"]["F2"] == pytest.approx(5 / 6)
    # The classes are 1.8 * sqrt(5) deviations apart, so the best possible accuracy is 0.978.
    assert rows["Our DQN"]["Accuracy"] > 0.93
