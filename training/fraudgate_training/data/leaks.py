"""Refusing columns that would look good in training and be useless, or harmful, on live payments."""

from pathlib import Path

import numpy as np

from fraudgate.arrays import Floats, Ints
from fraudgate.errors import DataError
from fraudgate.inputs.payments import Payments
from fraudgate.inputs.schema import Schema
from fraudgate.inputs.values import folded

_MOST_ROWS = 200_000


def refuse_leaks(path: Path, schema: Schema, payments: Payments, labels: Floats | None) -> None:
    findings = []
    for name in schema.names("number", "boolean", "category"):
        if folded(name) in map(folded, schema.trusted):
            continue
        if name in schema.numeric:
            column = payments.numbers[:, schema.numeric.index(name)]
            finding = leak_in_numbers(column, labels, is_amount=name == schema.amount)
        else:
            finding = leak_in_category(payments.texts[name].codes, labels)
        if finding:
            findings.append(f'"{name}" {finding}')
    if findings:
        raise DataError(
            f"{path}: {'; '.join(findings)}. A model would learn this file and not fraud. List such a column under "
            "`ignore` in the schema (or as its `id` or `time`), or under `trusted` if it is an honest input that "
            "is known before the payment is decided."
        )


def leak_in_numbers(column: Floats, labels: Floats | None, *, is_amount: bool = False) -> str | None:
    """Why the column cannot be an input, as a phrase that follows its name."""
    finding = None if is_amount else _numbers_the_rows(column)
    if finding or labels is None:
        return finding
    return _gives_label_away(np.unique(column, return_inverse=True)[1], labels, column)


def leak_in_category(codes: Ints, labels: Floats | None) -> str | None:
    if len(codes) >= 100 and len(np.unique(codes)) > 0.95 * len(codes):
        return "identifies the row"
    return None if labels is None else _gives_label_away(codes, labels, None)


def _numbers_the_rows(column: Floats) -> str | None:
    column = column[~np.isnan(column)]
    distinct = len(np.unique(column))
    if distinct < 20:
        return None
    steps = np.diff(column)
    if (steps >= 0).all() or (steps <= 0).all():
        return "only rises or falls down the file, so it identifies the row or its time"
    if column.min() > 6e8 and column.max() < 2.2e9 and np.ptp(column) < 4e8:
        return "looks like epoch seconds, which identify the row's time"
    if (column == np.round(column)).all() and distinct == len(column) >= 100 and np.ptp(column) < 10 * distinct:
        return "is a different whole number in every row, so it identifies the row"
    if (column == np.round(column)).all() and distinct > 0.999 * len(column) >= 1000:
        return "is a different whole number in almost every row, so it identifies the row"
    return None


def _gives_label_away(codes: Ints, labels: Floats, numbers: Floats | None) -> str | None:
    from sklearn.metrics import average_precision_score  # Slow to load, and `evaluate` never gets here.

    rows, frauds = np.bincount(codes), np.bincount(codes, labels)
    usual = (rows - frauds).argmax()
    # A column that is filled in only after a fraud is reported has one value for all other payments.
    other_frauds, other_rows = frauds.sum() - frauds[usual], rows.sum() - rows[usual]
    if other_frauds >= max(0.5 * frauds.sum(), 0.98 * other_rows):
        return "gives the label away: almost every row that differs from its usual value is a fraud"
    # Each row is ranked by the other rows that share its value, so that a rare value proves nothing.
    rankings = [(frauds[codes] - labels) / rows[codes]] if len(rows) <= len(codes) / 5 else []
    if numbers is not None:
        rankings += [codes.astype(np.float64), -codes.astype(np.float64)]
    chosen = (labels == 1) | (np.arange(len(labels)) % (1 + len(labels) // _MOST_ROWS) == 0)
    weights = np.where(labels[chosen] == 1, 1, 1 + len(labels) // _MOST_ROWS)
    # Among a few rows, an honest input can separate the classes by chance.
    for ranking in rankings if len(labels) >= 100 else ():
        if average_precision_score(labels[chosen], ranking[chosen], sample_weight=weights) >= 0.995:
            return "gives the label away: alone, it tells frauds from other payments almost perfectly"
    return None
