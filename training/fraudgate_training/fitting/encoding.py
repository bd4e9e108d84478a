"""Fitting the tables that turn categories into numbers."""

import numpy as np
from scipy.special import logit

from fraudgate.arrays import Flags, Floats, Ints, Matrix
from fraudgate.features.encoder import MISSING_CATEGORY, CategoryTable, Encoder, features_of
from fraudgate.inputs.payments import Texts
from fraudgate_training.data.dataset import Dataset

MOST_CATEGORIES = 20_000
_FEWEST_ROWS = 5
"""Rarer values count as unseen. That teaches the model what unseen means, and keeps them out of the bundle."""
_PARTS = 5
_STRETCHES = 50
_MANY = 100


def fit_encoding(dataset: Dataset) -> tuple[dict[str, CategoryTable], Matrix]:
    """The tables, and the dataset's matrix to fit on.

    In that matrix a row's risk comes from other rows' labels. Otherwise a rare category would leak the row's label.
    """
    tables, risks = {}, {}
    for name in dataset.schema.names("category"):
        codes, values = dataset.payments.texts[name]
        shares = _shares(dataset.payments.texts[name])
        is_known = np.isin(np.arange(len(values)), list(shares))
        prior = float(dataset.labels.mean())
        overall = _risks(codes, dataset.labels, is_known, prior)
        entries = {
            values[code] or MISSING_CATEGORY: (round(float(overall[code]), 4), share) for code, share in shares.items()
        }
        tables[name] = CategoryTable(known=entries, unseen=(round(float(logit(prior)), 4), 0.0))
        parts, risks[f"{name}_risk"] = _parts(dataset), np.empty(len(codes))
        for part in range(_PARTS):
            others = _risks(codes[parts != part], dataset.labels[parts != part], is_known, prior)
            risks[f"{name}_risk"][parts == part] = others[codes[parts == part]].round(4)
    matrix = dataset.matrix(Encoder(dataset.schema, tables))
    for column, feature in enumerate(features_of(dataset.schema)):
        if feature.kind == "risk":
            matrix[:, column] = risks[feature.name]
            if len(tables[feature.subject].known) > _MANY:
                # Unseen values will keep arriving. Marking some rows as unseen teaches the model that this is normal.
                hidden = np.random.default_rng(column).random(len(matrix)) < 0.1
                matrix[hidden, column : column + 2] = tables[feature.subject].unseen
    return tables, matrix


def tables_without_labels(dataset: Dataset) -> dict[str, CategoryTable]:
    """They say only how common each value is. Every risk is 0, and no model may read it."""
    tables = {}
    for name in dataset.schema.names("category"):
        column = dataset.payments.texts[name]
        known = {column.values[code] or MISSING_CATEGORY: (0.0, share) for code, share in _shares(column).items()}
        tables[name] = CategoryTable(known=known, unseen=(0.0, 0.0))
    return tables


def _shares(column: Texts) -> dict[int, float]:
    """By code, the share of the rows that each value has, if it is common enough to be kept."""
    rows = np.bincount(column.codes, minlength=len(column.values))
    known = np.argsort(-rows, kind="stable")[:MOST_CATEGORIES]
    return {
        code: float(f"{rows[code] / len(column.codes):.4g}") for code in known[rows[known] >= _FEWEST_ROWS].tolist()
    }


def _parts(dataset: Dataset) -> Ints:
    """Assign each row to a part, by cycling through short periods of time.

    Frauds that are close in time give each other away, but a part that was one long stretch would see a new
    pattern's category at its old risk.
    """
    if (times := dataset.payments.times) is None:
        return dataset.groups % _PARTS
    return np.searchsorted(np.quantile(times, np.arange(1, _STRETCHES) / _STRETCHES), times) % _PARTS


def _risks(codes: Ints, labels: Floats, is_known: Flags, prior: float) -> Floats:
    """Log-odds of fraud by value, shrunk as if each also had enough average rows to expect one fraud."""
    rows, frauds = (np.bincount(codes, weights, len(is_known)) * is_known for weights in (None, labels))
    extra_rows = max(20.0, 1 / prior)
    return np.asarray(logit((frauds + extra_rows * prior) / (rows + extra_rows)))
