"""Noticing that a file's numbers are far from those of a bundle's training data, as they are in the wrong unit."""

import numpy as np

from fraudgate.bundles.manifest import QUANTILE_LEVELS, Manifest
from fraudgate.inputs.payments import Payments

_FEWEST_ROWS = 10
_MOST_ROWS = 10_000
_AMOUNT_RATIO = 20


def unusual_amounts(manifest: Manifest, payments: Payments) -> str | None:
    """A sentence, if the usual amount is many times that of training, or a small share of it."""
    schema = manifest.input_schema
    if schema.amount_index is None or not (median := _median(payments, schema.amount_index)):
        return None
    reference = manifest.features[schema.amount_index]
    low, high = (reference.quantiles[QUANTILE_LEVELS.index(level)] for level in (0.05, 0.95))
    if low <= median <= high or reference.typical / _AMOUNT_RATIO < median < reference.typical * _AMOUNT_RATIO:
        return None
    return (
        f'The amounts are far from the training data: the median of "{schema.amount}" is {median:,.2f}, and it was '
        f"{reference.typical:,.2f}. Check that they are in the same currency, and in major or minor units alike."
    )


def warnings_about(manifest: Manifest, payments: Payments) -> list[str]:
    schema, far = manifest.input_schema, []
    for column, (name, reference) in enumerate(zip(schema.numeric, manifest.features, strict=False)):
        median = None if name == schema.amount else _median(payments, column)
        if median is not None and not reference.quantiles[0] <= median <= reference.quantiles[-1]:
            far.append(f'"{name}"')
    others = f"These inputs are far from the training data in most rows: {', '.join(far)}. Check their units."
    return [*filter(None, [unusual_amounts(manifest, payments), others if far else None])]


def _median(payments: Payments, column: int) -> float | None:
    numbers = payments.numbers[:: 1 + len(payments) // _MOST_ROWS, column]
    numbers = numbers[~np.isnan(numbers)]
    return float(np.median(numbers)) if len(numbers) >= _FEWEST_ROWS else None
