"""The DQN rows of the second paper's Table 1, beside our DQN and logistic regression on the same samples."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

from fraudgate.arrays import Floats, Matrix
from fraudgate_training.detectors.dqn import DQN
from fraudgate_training.detectors.dqn_paper import EPISODES, PaperAgent
from fraudgate_training.detectors.scaling import Scaler
from fraudgate_training.evaluation.metrics import Confusion
from fraudgate_training.export.calibration import Calibration
from fraudgate_training.export.convert import exported_scores
from fraudgate_training.reproduction.study import BALANCED_SIZE, Finding, Row, Study

SEEDS = 5
_MEASURES = {"accuracy": "Accuracy", "precision": "Precision", "recall": "Recall", "f1": "F1", "f2": "F2", "mcc": "MCC"}
_PUBLISHED = {"unbalanced": (0.686, 0.268, 0.635, 0.377, 0.536), "balanced": (0.690, 0.689, 0.675, 0.682, 0.678)}

Model = Callable[[Matrix, Floats, Matrix, int], Floats]
"""Takes training rows, their labels, test rows and a seed. Returns scores that are above 0.5 for a fraud."""


def run(study: Study, *, seeds: int = SEEDS, episodes: int = EPISODES) -> list[Finding]:
    ulb = study.numbers[study.distinct_rows, 1:], study.labels[study.distinct_rows]
    frauds = int(ulb[1].sum())
    balanced, size = ulb, min(frauds, BALANCED_SIZE, len(ulb[1]) - frauds)
    source = "The paper's 2023 file was not given (--balanced-data), so this is a balanced sample of the same file."
    if study.balanced:
        balanced, size, source = study.balanced, BALANCED_SIZE, "From the file given."
    models: dict[str, Model] = {
        "The paper's DQN": partial(_paper, episodes=episodes, length=None),
        "The paper's DQN, 100 steps an episode": partial(_paper, episodes=episodes, length=100),
        "Our DQN": _ours,
        "Logistic regression": _logistic,
    }
    samples = [
        ("unbalanced", ulb, min(3000, len(ulb[1]) - frauds), frauds, ""),
        ("balanced", balanced, size, size, f" {source}"),
    ]
    findings = []
    for kind, (numbers, labels), legitimate, fraudulent, remark in samples:
        found: dict[str, list[dict[str, float]]] = {name: [] for name in [*models, "Flagging everything"]}
        for seed in range(seeds):
            fitting, testing, known, truth = _sample(numbers, labels, legitimate, fraudulent, seed)
            for name, model in models.items():
                study.on_step(f"{name}, {kind} sample {seed + 1} of {seeds}")
                recipe = f"{name} {DQN()} {episodes} {seed} {fitting.tobytes().hex()}"
                scores = study.remembered(recipe, partial(model, fitting, known, testing, seed))
                found[name].append(Confusion.of(truth, scores > 0.5).figures())
            found["Flagging everything"].append(Confusion.of(truth, truth >= 0).figures())
        rows: list[Row] = [{"Model": "Published", **dict(zip(_MEASURES.values(), _PUBLISHED[kind], strict=False))}]
        for name, runs in found.items():
            means = {title: float(np.mean([each[key] for each in runs])) for key, title in _MEASURES.items()}
            rows.append({"Model": name, **means})
        note = (
            f"{legitimate:,} legitimate payments and {fraudulent:,} frauds, split 80/20; means of {seeds} seeds, each "
            f"with its own sample. Probabilities are cut at 0.5, as the paper prices both mistakes alike.{remark}"
        )
        findings.append(Finding(f"Deep Q-Networks on the {kind} sample", rows, note))
    return findings


def _sample(
    numbers: Floats, labels: Floats, legitimate: int, fraudulent: int, seed: int
) -> tuple[Matrix, Matrix, Floats, Floats]:
    random = np.random.default_rng(seed)
    wanted = enumerate((legitimate, fraudulent))
    rows = np.concatenate([random.permutation((labels == label).nonzero()[0])[:count] for label, count in wanted])
    fitting, testing = train_test_split(rows, test_size=0.2, stratify=labels[rows], random_state=seed)
    return numbers[fitting].astype(np.float32), numbers[testing].astype(np.float32), labels[fitting], labels[testing]


def _paper(fitting: Matrix, labels: Floats, testing: Matrix, seed: int, *, episodes: int, length: int | None) -> Floats:
    def states(matrix: Matrix) -> Matrix:
        """The paper standardises the amount alone."""
        return np.hstack([matrix[:, :-1], Scaler.fit(fitting[:, -1:]).transform(matrix[:, -1:])])

    agent = PaperAgent(fitting.shape[1], seed)
    agent.train(states(fitting), labels, episodes=episodes, length=length)
    return agent.flags(states(testing)).astype(np.float64)


def _ours(fitting: Matrix, labels: Floats, testing: Matrix, seed: int) -> Floats:
    """Our DQN as it is served: calibrated on a held-out fifth of the rows, and scored through ONNX."""
    rows, held_out = train_test_split(np.arange(len(labels)), test_size=0.2, stratify=labels, random_state=seed)
    fitted = DQN().fit(fitting[rows], labels[rows], seed)
    scores = exported_scores(DQN.name, fitted, DQN.link, np.r_[fitting[held_out], testing])
    return Calibration.fit(scores[: len(held_out)], labels[held_out], DQN.link).probabilities(scores[len(held_out) :])


def _logistic(fitting: Matrix, labels: Floats, testing: Matrix, seed: int) -> Floats:
    scaler = Scaler.fit(fitting)
    model = LogisticRegression(max_iter=1000).fit(scaler.transform(fitting), labels)
    return np.asarray(expit(model.decision_function(scaler.transform(testing))), np.float64)
