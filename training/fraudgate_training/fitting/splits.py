"""Splitting rows for validation: random folds, or later blocks of time when payments have a time."""

from typing import NamedTuple

import numpy as np
from sklearn.model_selection import StratifiedKFold

from fraudgate.arrays import Ints
from fraudgate.errors import DataError
from fraudgate.times import DAY
from fraudgate_training.data.dataset import Dataset
from fraudgate_training.data.labelling import WITHOUT_LABELS

FOLDS = 5
_BLOCK_STARTS = (0.5, 2 / 3, 5 / 6)
_FEWEST_TO_FIT = 4


class Fold(NamedTuple):
    fitting: Ints
    held_out: Ints


class Split(NamedTuple):
    folds: list[Fold]
    """No row is held out twice. A model that is fitted only once uses the last."""
    description: str


def split(dataset: Dataset, seed: int) -> Split:
    made = _by_time(dataset) if dataset.schema.time else _at_random(dataset, seed)
    usable = [fold for fold in made.folds if _fewest(dataset, fold.fitting) >= _FEWEST_TO_FIT and len(fold.held_out)]
    # Frauds come in bursts, and a last block without any could not calibrate a model on its own.
    while len(usable) > 1 and _fewest(dataset, usable[-1].held_out) < 2:
        usable[-2:] = [Fold(usable[-2].fitting, np.r_[usable[-2].held_out, usable[-1].held_out])]
        if not dataset.schema.time:
            usable[-1] = Fold(np.setdiff1d(usable[-1].fitting, usable[-1].held_out), usable[-1].held_out)
    if not usable or _fewest(dataset, usable[-1].held_out) < 2 or _fewest(dataset, usable[-1].fitting) < _FEWEST_TO_FIT:
        raise DataError(
            f"There are too few frauds to fit on some rows and validate on others ({made.description}). "
            f"Use a longer period, with frauds in both its earlier and its later part. {WITHOUT_LABELS}"
        )
    return Split(usable, made.description)


def _fewest(dataset: Dataset, rows: Ints) -> int:
    frauds = int(dataset.labels[rows].sum())
    return min(frauds, len(rows) - frauds)


def _at_random(dataset: Dataset, seed: int) -> Split:
    """Duplicate rows go into the same fold, so that none is both fitted on and held out."""
    has_fraud = np.bincount(dataset.groups, dataset.labels) > 0
    fold_of_group = np.zeros(len(has_fraud), np.int64)
    if len(has_fraud) >= 2 * FOLDS and has_fraud.sum() >= FOLDS:
        strata = has_fraud if (~has_fraud).sum() >= FOLDS else np.zeros(len(has_fraud))
        splitter = StratifiedKFold(FOLDS, shuffle=True, random_state=seed)
        for number, (_, groups) in enumerate(splitter.split(strata, strata)):
            fold_of_group[groups] = number
    fold_of_row = fold_of_group[dataset.groups]
    folds = [
        Fold((fold_of_row != number).nonzero()[0], (fold_of_row == number).nonzero()[0]) for number in range(FOLDS)
    ]
    return Split(folds, f"{FOLDS} stratified folds that keep duplicates together")


def _by_time(dataset: Dataset) -> Split:
    times = dataset.payments.times
    assert times is not None
    first, *starts = np.quantile(times, [0.001, *_BLOCK_STARTS], method="lower")
    delay = dataset.schema.label_delay_seconds
    # A live model is always one label delay out of date. Leave that gap unless it costs over half the rows.
    gap = delay if delay <= (starts[0] - first) / 2 else 0.0
    folds = [
        Fold((times < start - gap).nonzero()[0], ((times >= start) & (times < end)).nonzero()[0])
        for start, end in zip(starts, [*starts[1:], np.inf], strict=True)
    ]
    wait = f"a gap of {gap / DAY:g} days for labels" if gap else "no gap for labels, as the period is short"
    return Split(folds, f"the later half in {len(folds)} blocks, each fitted on earlier rows, with {wait}")
