"""What each operation does to whole columns.

Numbers, times and booleans are floats, with 1 for true, 0 for false and NaN for missing. A constant one is a scalar,
which NumPy spreads over the rows. Text is a list, with None for missing.
"""

import fnmatch
import math
import re
from collections.abc import Callable, Container, Sequence
from functools import reduce
from typing import Any

import numpy as np

from fraudgate.arrays import Floats

Words = Sequence[str | None]

LONGEST_WORD = 4096
"""Joined text is cut here, so that fields which join each other cannot grow without end."""
EARTH_RADIUS_KM = 6371.0088

_MISSING = np.array(np.nan)
_LIKE_AS_GLOB = str.maketrans({"%": "*", "_": "?", "*": "[*]", "?": "[?]", "[": "[[]"})
_DECIMAL = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)")


def spread(numbers: Any, size: int) -> Floats:
    return numbers if numbers.ndim else np.full(size, numbers)


def compare(test: Callable[[Any, Any], Any], left: Floats, right: Floats) -> Floats:
    return np.where(np.isnan(np.minimum(left, right)), _MISSING, test(left, right))


def compare_words(test: Callable[[Any, Any], Any], left: Words, right: Words) -> Floats:
    pairs = zip(left, right, strict=True)
    return np.array([math.nan if one is None or other is None else test(one, other) for one, other in pairs], float)


def test_words(test: Callable[[str], object], words: Words) -> Floats:
    return np.array([math.nan if word is None else 1.0 if test(word) else 0.0 for word in words])


def among(choices: Container[float], numbers: Floats) -> Floats:
    found = [number if number != number else number in choices for number in np.ravel(numbers).tolist()]
    return np.array(found, float).reshape(np.shape(numbers))


def like(pattern: str, *, any_case: bool) -> Callable[[str], object]:
    """`fnmatch` writes a regular expression that takes no longer for each further wildcard."""
    return re.compile(fnmatch.translate(pattern.translate(_LIKE_AS_GLOB)), re.IGNORECASE if any_case else 0).match


def all_of(*conditions: Floats) -> Floats:
    """False if any is false, and otherwise missing if any is missing."""
    return np.where(reduce(np.fmin, conditions) == 0, 0.0, reduce(np.minimum, conditions))


def any_of(*conditions: Floats) -> Floats:
    return np.where(reduce(np.fmax, conditions) == 1, 1.0, reduce(np.maximum, conditions))


def divide(dividend: Floats, divisor: Floats) -> Floats:
    return np.where(divisor == 0, np.nan, dividend / divisor)


def first_number(*columns: Floats) -> Floats:
    return reduce(lambda one, other: np.where(np.isnan(one), other, one), columns)


def first_word(*columns: Words) -> Words:
    return reduce(lambda one, other: [b if a is None else a for a, b in zip(one, other, strict=True)], columns)


def choose_number(*parts: Floats) -> Floats:
    """Conditions and their results by turns, and last the result if none holds."""
    chosen = parts[-1]
    for at in range(len(parts) - 3, -1, -2):
        chosen = np.where(parts[at] == 1, parts[at + 1], chosen)
    return chosen


def choose_word(*parts: Any) -> Words:
    chosen: Words = parts[-1]
    for at in range(len(parts) - 3, -1, -2):
        rows = zip(spread(parts[at], len(chosen)).tolist(), parts[at + 1], chosen, strict=True)
        chosen = [word if holds == 1 else otherwise for holds, word, otherwise in rows]
    return chosen


def each_word(change: Callable[[str], str], words: Words) -> Words:
    return [None if word is None else change(word) for word in words]


def concat(*columns: Words) -> Words:
    """Missing parts are left out."""
    return ["".join(filter(None, parts))[:LONGEST_WORD] for parts in zip(*columns, strict=True)]


def joined(left: Words, right: Words) -> Words:
    return [None if a is None or b is None else (a + b)[:LONGEST_WORD] for a, b in zip(left, right, strict=True)]


def left(words: Words, count: int) -> Words:
    return [word and word[:count] for word in words]


def right(words: Words, count: int) -> Words:
    return [word and (word[-count:] if count else "") for word in words]


def split_part(words: Words, separator: str, position: int) -> Words:
    """Positions count from 1, or from -1 at the end. A part that is not there is empty."""
    at, fewest = position - (position > 0), abs(position)
    return [word and (parts[at] if len(parts := word.split(separator)) >= fewest else "") for word in words]


def lengths(words: Words) -> Floats:
    return np.array([math.nan if word is None else len(word) for word in words], float)


def as_numbers(words: Words) -> Floats:
    return np.array([float(word) if word and _DECIMAL.fullmatch(word) else math.nan for word in words])


def as_word(number: float) -> str | None:
    return None if number != number else str(int(number)) if number.is_integer() else repr(number)


def distance_km(*degrees: Floats) -> Floats:
    """Along a great circle, between two pairs of latitude and longitude.

    >>> round(float(distance_km(*np.array([48.8566, 2.3522, 51.5074, -0.1278]))))  # From Paris to London.
    344
    """
    north, east, other_north, other_east = map(np.radians, degrees)
    haversine = np.sin((other_north - north) / 2) ** 2
    haversine = haversine + np.cos(north) * np.cos(other_north) * np.sin((other_east - east) / 2) ** 2
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.sqrt(np.minimum(np.abs(haversine), 1.0)))  # type: ignore[no-any-return]
