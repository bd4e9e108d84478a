"""The comparison paper's protocol: its split, its scaling and its three recipes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import expit
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.preprocessing import StandardScaler

from fraudgate.arrays import Floats, Ints, Matrix
from fraudgate.errors import DataError
from fraudgate_training import detectors
from fraudgate_training.detectors.base import Detector
from fraudgate_training.evaluation.metrics import Confusion, Ranking
from fraudgate_training.reproduction.study import COLUMNS, Row, Study

SEED = 42
LEGITIMATE_PER_FRAUD = 20
TREES = ("xgboost", "extra_trees")
_RECIPES: dict[str, dict[str, Any]] = {
    "cnn": {"most_epochs": 500, "patience": 30, "learning_rate": 6e-5, "least_gain": 0, "standardise": False},
    "xgboost": {
        "parameters": {
            "colsample_bytree": 0.5,
            "learning_rate": 0.1,
            "gamma": 0,
            "max_depth": 6,
            "min_child_weight": 5,
            "n_estimators": 100,
            "reg_alpha": 0,
            "reg_lambda": 0.5,
        }
    },
    "extra_trees": {
        "parameters": {
            "criterion": "entropy",
            "max_depth": 20,
            "max_features": None,
            "min_samples_leaf": 3,
            "min_samples_split": 10,
            "n_estimators": 200,
        }
    },
}


def recipe(name: str) -> Detector:
    """One of our detectors with the parameters of the paper's Table 1, 3 or 4."""
    return replace(
        detectors.create(name), legitimate_per_fraud=LEGITIMATE_PER_FRAUD, most_legitimate=None, **_RECIPES[name]
    )


@dataclass(frozen=True)
class HoldOut:
    """Training and test rows, standardised by the training rows."""

    study: Study
    name: str
    training_rows: Ints
    test_rows: Ints

    @classmethod
    def stratified(cls, study: Study) -> Self:
        splitter = StratifiedShuffleSplit(1, test_size=0.2, random_state=SEED)
        return cls(study, "stratified", *next(splitter.split(study.numbers, study.labels)))

    @classmethod
    def chronological(cls, study: Study) -> Self:
        rows = np.argsort(study.numbers[:, COLUMNS.index("Time")], kind="stable")
        return cls(study, "chronological", *np.split(rows, [len(rows) * 4 // 5]))

    @cached_property
    def _scaled(self) -> Matrix:
        scaler = StandardScaler().fit(self.study.numbers[self.training_rows])
        return np.asarray(scaler.transform(self.study.numbers), np.float32)

    @property
    def training(self) -> tuple[Matrix, Floats]:
        return self._scaled[self.training_rows], self.study.labels[self.training_rows]

    @cached_property
    def undersampled(self) -> tuple[Matrix, Floats]:
        """The training rows that a recipe's detector picks for itself."""
        return recipe("xgboost").undersampled(*self.training, SEED)

    @property
    def test_matrix(self) -> Matrix:
        return self._scaled[self.test_rows]

    @property
    def test_labels(self) -> Floats:
        return self.study.labels[self.test_rows]

    def scores(self, detector: Detector, cleaner: Any = None) -> Floats:
        """Raw scores of the test rows. A `cleaner` from imbalanced-learn thins the undersampled rows further."""

        def fit() -> Floats:
            self.study.on_step(f"Fitting {detector.name} on the {self.name} split")
            training = cleaner.fit_resample(*self.undersampled) if cleaner else self.training
            return detector.fit(training[0], training[1], SEED).scores(self.test_matrix)

        return self.study.remembered(f"{self.name} {detector!r}{cleaner or ''}", fit)

    def probabilities(self, detector: Detector, cleaner: Any = None) -> Floats:
        """What the paper takes for a probability: a vote share as it is, or the sigmoid of a margin."""
        scores = self.scores(detector, cleaner)
        return scores if detector.link == "logit" else np.asarray(expit(scores))

    def measured(self, detector: Detector, cleaner: Any = None) -> Row:
        return measured(self.test_labels, self.probabilities(detector, cleaner))


def measured(labels: Floats, probabilities: Floats) -> Row:
    """The metrics at the paper's threshold of 0.5."""
    if not labels.any():
        raise DataError("The test rows hold no fraud. Use the file from `fraudgate fetch ulb`.")
    confusion = Confusion.of(labels, probabilities > 0.5)
    figures = confusion.figures()
    return {
        "TP": confusion.true_positives,
        "FP": confusion.false_positives,
        "Precision": figures["precision"],
        "Recall": figures["recall"],
        "MCC": figures["mcc"],
        "Average precision": Ranking(labels, probabilities).figures()["average_precision"],
    }
