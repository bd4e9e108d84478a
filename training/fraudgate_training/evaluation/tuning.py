"""A cross-validated search for better parameters, within a time budget."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import ParameterSampler

from fraudgate.arrays import Floats, Ints, Matrix
from fraudgate.errors import DataError
from fraudgate.features.encoder import Encoder
from fraudgate_training.data.dataset import Dataset
from fraudgate_training.detectors.base import Detector
from fraudgate_training.evaluation.metrics import Ranking
from fraudgate_training.fitting.encoding import fit_encoding
from fraudgate_training.fitting.pipeline import FAST_WORK
from fraudgate_training.fitting.splits import Fold, split

SPACES: dict[str, dict[str, list[Any]]] = {
    "gaussian": {"most_features": [4, 6, 9, 14, 20], "full_covariance": [False, True]},
    "xgboost": {
        "n_estimators": [100, 150, 200],
        "learning_rate": [0.04, 0.06, 0.08, 0.12],
        "max_depth": [3, 4, 5, 6, 7],
        "min_child_weight": [0.5, 1, 2, 5],
        "colsample_bynode": [0.1, 0.2, 0.4, 0.7],
        "subsample": [0.6, 0.8, 1.0],
        "reg_lambda": [0.5, 1, 3, 10],
        "legitimate_per_fraud": [None, None, 200, 50],
    },
    "extra_trees": {
        "criterion": ["entropy", "gini"],
        "max_features": [0.2, 0.35, 0.6, 1.0],
        "min_samples_leaf": [1, 2, 3, 5, 10],
        "max_leaf_nodes": [125, 250, 500],
        "legitimate_per_fraud": [None, 200, 50],
    },
}
"""The quickest model is first, so that its unused time goes to the next. Networks are too slow to tune."""
_HOPELESS = 0.03


class Tuned(NamedTuple):
    detectors: list[Detector]
    rows: Ints
    """The rows that the search saw."""
    notes: tuple[str, ...]


class _Matrices(NamedTuple):
    fitting: Matrix
    fitting_labels: Floats
    held_out: Matrix
    held_out_labels: Floats


def tune(
    dataset: Dataset,
    chosen: Sequence[Detector],
    *,
    seconds: float,
    most_trials: int,
    seed: int = 0,
    on_step: Callable[[str], None] = lambda step: None,
) -> Tuned:
    """The search never sees the last of training's folds or, with a time column, any row that is held out."""
    deadline = monotonic() + seconds
    rows = split(dataset, seed).folds[0 if dataset.schema.time else -1].fitting
    training = dataset.take(rows)
    try:
        inner = split(training, seed)
    except DataError:
        raise DataError("There are too few frauds to tune on. Leave out --tune, or use a longer period.") from None
    folds = [_matrices(training, fold) for fold in inner.folds if training.labels[fold.held_out].any()]
    detectors = {detector.name: detector for detector in chosen}
    due = [name for name in SPACES if name in detectors]
    notes = [
        f"Tuned on {len(rows):,} rows, by average precision over {inner.description}. The report leaves those rows out."
    ]
    for done, name in enumerate(due):
        until = monotonic() + (deadline - monotonic()) / (len(due) - done)
        detectors[name], note = _search(detectors[name], folds, until, most_trials, seed, on_step)
        notes.append(f"{name}: {note}")
    return Tuned(list(detectors.values()), rows, tuple(notes))


def _matrices(dataset: Dataset, fold: Fold) -> _Matrices:
    fitting, held_out = dataset.take(fold.fitting), dataset.take(fold.held_out)
    categories, matrix = fit_encoding(fitting)
    return _Matrices(matrix, fitting.labels, held_out.matrix(Encoder(dataset.schema, categories)), held_out.labels)


def varied(detector: Detector, changes: dict[str, Any]) -> Detector:
    """Copy the detector with `changes`. A name that is not one of its fields is passed on to its library."""
    own = {name: value for name, value in changes.items() if hasattr(detector, name)}
    if library := {name: value for name, value in changes.items() if name not in own}:
        own["parameters"] = {**vars(detector)["parameters"], **library}
    return replace(detector, **own)


def _trials(name: str, most: int, seed: int) -> Iterator[dict[str, Any]]:
    yield {}
    size = int(np.prod([len(values) for values in SPACES[name].values()]))
    yield from ParameterSampler(SPACES[name], min(most, size), random_state=seed)


def _search(
    default: Detector, folds: list[_Matrices], until: float, most: int, seed: int, on_step: Callable[[str], None]
) -> tuple[Detector, str]:
    results: list[tuple[Floats, dict[str, Any]]] = []
    tried, most_work, last_fit = -1, np.inf, 0.0
    for changes in _trials(default.name, most, seed):
        if monotonic() + last_fit > until:
            break
        on_step(f"Tuning {default.name}: {f'trial {tried + 1} of at most {most}' if changes else 'the defaults'}")
        best = max((each for each, _ in results), key=np.mean, default=np.zeros(len(folds)))
        found: list[float] = []
        for fold in folds:
            if (started := monotonic()) + last_fit > until:
                break
            # `fit` does any undersampling, so the rows that score a trial keep the real fraud rate.
            fitted = varied(default, changes).fit(fold.fitting, fold.fitting_labels, seed)
            found.append(Ranking(fold.held_out_labels, fitted.scores(fold.held_out)).figures()["average_precision"])
            last_fit = monotonic() - started
            if not changes and fitted.work() <= FAST_WORK:
                most_work = FAST_WORK  # Tuning must not cost a model its place as the default scorer.
            behind = len(found) > 1 and np.mean(best[: len(found)] - found) > _HOPELESS
            if changes and (behind or fitted.work() > most_work):
                tried += 1
                break
        else:
            results.append((np.array(found), changes))
            tried += 1
    if tried < 1:
        return default, "the time ran out before a trial ended, so the defaults stay. Raise --tune-seconds."
    usual, (best, changes) = results[0][0], max(results, key=lambda result: result[0].mean())
    gains = best - usual
    figures = f"{best.mean():.3f} against the defaults' {usual.mean():.3f}"
    # The best of many trials leads by luck too, so a lead within its own standard error counts for nothing.
    if len(gains) < 2 or gains.mean() <= gains.std(ddof=1) / np.sqrt(len(gains)):
        return default, f"none of {tried} trials clearly beat the defaults, which stay (at best {figures})."
    listed = ", ".join(f"{name}={value}" for name, value in sorted(changes.items()))
    return varied(default, changes), f"the best of {tried} trials scored {figures}, with {listed}."
