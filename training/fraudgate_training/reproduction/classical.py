"""The comparison paper's other models. None is served, so they are plain scikit-learn."""

import warnings
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, ParameterGrid
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from fraudgate.arrays import Floats
from fraudgate_training.reproduction.protocol import SEED, HoldOut, measured
from fraudgate_training.reproduction.study import Finding, Row, Study

MODELS: dict[str, tuple[Any, dict[str, list[Any]]]] = {
    "logistic regression": (LogisticRegression(max_iter=1000), {"C": [0.001, 0.01, 0.1, 1, 10]}),
    "kNN": (KNeighborsClassifier(), {"n_neighbors": [3, 5, 11, 25], "weights": ["uniform", "distance"]}),
    "SVM": (SVC(), {"C": [0.3, 1, 10], "gamma": [0.001, 0.01]}),
    "naive Bayes": (GaussianNB(), {"var_smoothing": [1e-9, 1e-3, 1e-2, 1e-1]}),
    "decision tree": (
        DecisionTreeClassifier(criterion="entropy", random_state=SEED),
        {"max_depth": [3, 5, 8], "min_samples_leaf": [3, 10]},
    ),
    "random forest": (RandomForestClassifier(criterion="entropy", random_state=SEED), {"min_samples_leaf": [1, 3]}),
    "MLP": (MLPClassifier((64, 32), max_iter=60, random_state=SEED), {"alpha": [0.01, 0.1, 1]}),
}
_PUBLISHED = {"kNN": "MCC about 0.739", "random forest": "precision 0.5959, recall 0.8878, MCC 0.7268"}


def others(study: Study) -> list[Finding]:
    hold_out, rows = HoldOut.stratified(study), []
    for name, (model, grid) in MODELS.items():
        found = study.remembered(f"{model!r} {grid}", partial(_searched, hold_out, name))
        chosen = ", ".join(f"{key}={value}" for key, value in sorted(ParameterGrid(grid)[int(found[0])].items()))
        row: Row = {"Model": name, "Chosen": chosen}
        rows.append(row | measured(hold_out.test_labels, found[1:]) | {"Published": _PUBLISHED.get(name)})
    note = (
        "The paper's grids and chosen values are in appendices that we did not have. These come from small grids "
        "of our own, searched as in the paper: five folds of the undersampled training rows, by average precision."
    )
    return [Finding("The other models", rows, note)]


def _searched(hold_out: HoldOut, name: str) -> Floats:
    """The best candidate's index in its grid, followed by its probabilities for the test rows."""
    hold_out.study.on_step(f"Tuning {name}")
    # The MLP's epochs are capped on purpose.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        search = GridSearchCV(*MODELS[name], scoring="average_precision", cv=5).fit(*hold_out.undersampled)
    if hasattr(search, "predict_proba"):
        return np.asarray(np.r_[search.best_index_, search.predict_proba(hold_out.test_matrix)[:, 1]])
    return np.asarray(np.r_[search.best_index_, expit(search.decision_function(hold_out.test_matrix))])
