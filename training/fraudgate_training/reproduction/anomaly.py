"""The other paper's Gaussian detector: flag a payment whose density is below epsilon = alpha ** d."""

import numpy as np

from fraudgate.arrays import Flags, Floats
from fraudgate_training.detectors.gaussian import FittedGaussian, Gaussian
from fraudgate_training.evaluation.metrics import Confusion
from fraudgate_training.reproduction.study import COLUMNS, Finding, Row, Study

FEATURES = ("V4", "V11", "V12", "V14", "V16", "V17", "V18", "V19", "Time")
ALPHAS = np.linspace(0.001, 0.05, 50)
SPLITS = 20
PUBLISHED: Row = {"Accuracy": 0.996, "Precision": 0.749, "Recall": 0.831, "F1": 0.788, "F2": 0.813}


def gaussian(study: Study) -> list[Finding]:
    rows = study.distinct_rows
    numbers, labels = study.numbers[rows][:, [COLUMNS.index(name) for name in FEATURES]], study.labels[rows]
    found: list[Row] = [{"Covariance": "published"} | PUBLISHED]
    for covariance in ("independent", "full"):
        study.on_step(f"Fitting the Gaussian with {covariance} covariance on {SPLITS} splits")
        detector = Gaussian(most_features=len(FEATURES), full_covariance=covariance == "full")
        results = [_one_split(detector, numbers, labels, seed) for seed in range(SPLITS)]
        row: Row = {"Covariance": covariance}
        row |= {name: float(np.mean([result[name] for result in results])) for name in results[0]}
        scores = [result["F2"] for result in results]
        found.append(row | {"Range of F2": f"{min(scores):.3f} to {max(scores):.3f}"})
    note = (
        f"Means over {SPLITS} splits of the rows without duplicates. The paper does not give its split: we fit on 80% "
        "of the legitimate rows, and halve the rest and the frauds into validation, which chooses alpha by F2, and "
        "test. That leaves five times the real share of frauds in the test rows. The real-rate columns weigh the "
        "same decisions back to the file's fraud rate."
    )
    return [Finding("The Gaussian anomaly detector", found, note)]


def _one_split(detector: Gaussian, numbers: Floats, labels: Floats, seed: int) -> dict[str, float]:
    random = np.random.default_rng(seed)
    legitimate, frauds = (random.permutation((labels == label).nonzero()[0]) for label in (0, 1))
    fitting, rest = np.split(legitimate, [len(legitimate) * 4 // 5])
    validation, test = map(np.concatenate, zip(np.array_split(rest, 2), np.array_split(frauds, 2), strict=True))
    fitted = detector.fit(numbers[fitting].astype(np.float32), labels[fitting], seed)
    assert isinstance(fitted, FittedGaussian)
    # The paper's density is of the features in their own units, and the detector's of their z-scores.
    units = np.log(numbers[fitting].std(axis=0)).sum()
    known, unseen = (fitted.log_density(numbers[rows].astype(np.float32)) - units for rows in (validation, test))

    def flagged(log_densities: Floats, alpha: float) -> Flags:
        return np.asarray(log_densities < len(FEATURES) * np.log(alpha))

    alpha = max(ALPHAS, key=lambda alpha: Confusion.of(labels[validation], flagged(known, alpha)).figures()["f2"])
    confusion = Confusion.of(labels[test], flagged(unseen, alpha))
    figures = confusion.figures()
    wrong = confusion.false_positives / (confusion.false_positives + confusion.true_negatives) * len(legitimate)
    caught = figures["recall"] * len(frauds)
    real = Confusion(*map(round, (caught, wrong, len(frauds) - caught, len(legitimate) - wrong))).figures()
    return {name: figures[name.lower()] for name in PUBLISHED} | {
        "Real-rate precision": real["precision"],
        "Real-rate F2": real["f2"],
        "Alpha": float(alpha),
    }
