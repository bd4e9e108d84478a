"""From checked payments to the matrix that every model reads. Training and serving both use this."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from fraudgate.arrays import Floats, Matrix
from fraudgate.documents import Document
from fraudgate.features.history.recipe import Recipe
from fraudgate.inputs.payments import Payments
from fraudgate.inputs.schema import Schema
from fraudgate.inputs.values import utc_offset
from fraudgate.times import DAY

FeatureKind = Literal["number", "boolean", "risk", "share", "hour", "weekday", "history"]
MISSING_CATEGORY = ""


class CategoryTable(Document):
    """Each value's smoothed log-odds of fraud and its share of the training rows."""

    known: dict[str, tuple[float, float]]
    unseen: tuple[float, float]


class Feature(NamedTuple):
    name: str
    kind: FeatureKind
    subject: str
    """What a reason calls it. A category's two features have one subject."""


def features_of(schema: Schema, trained_on: Sequence[str] | None = None) -> list[Feature]:
    """Those of the request, and then those of history: all that there are, or the ones among a bundle's own."""
    found = _request_features(schema)
    recipe = Recipe.of(schema)
    known = list(recipe.positions)[: recipe.width_for(schema)] if recipe else []
    names = known if trained_on is None else [name for name in trained_on[len(found) :] if name in known]
    return found + [Feature(name, "history", name) for name in names]


def history_columns(schema: Schema, trained_on: Sequence[str]) -> dict[str, int]:
    """Where each history feature stands among a bundle's features."""
    first = len(_request_features(schema))
    return {name: column for column, name in enumerate(trained_on[first:], start=first)}


def recorded_features(schema: Schema) -> list[str]:
    """The ledger keeps all of a payment's history features, since a rule may use any."""
    recipe = Recipe.of(schema)
    return [*(feature.name for feature in _request_features(schema)), *(recipe.positions if recipe else ())]


def _request_features(schema: Schema) -> list[Feature]:
    kinds = schema.kinds
    found = [Feature(name, "boolean" if kinds[name] == "boolean" else "number", name) for name in schema.numeric]
    for name in schema.names("category"):
        found += [Feature(f"{name}_risk", "risk", name), Feature(f"{name}_share", "share", name)]
    if schema.time:
        found += [
            Feature("hour_of_day", "hour", "hour_of_day"),
            Feature("day_of_week", "weekday", "day_of_week"),
        ]
    return found


class Encoder:
    def __init__(
        self,
        schema: Schema,
        categories: Mapping[str, CategoryTable],
        stand_ins: Sequence[float] = (),
        trained_on: Sequence[str] | None = None,
    ) -> None:
        """`stand_ins` take the place of missing values, feature by feature; NaN leaves one missing."""
        self._schema = schema
        can_be_missing = schema.entities or not all(field.required for field in schema.fields)
        self._stand_ins = np.array(stand_ins, np.float32) if stand_ins and can_be_missing else None
        self._categories = {name: categories[name] for name in schema.names("category")}
        features, recipe = features_of(schema, trained_on), Recipe.of(schema)
        self._width, self._from_requests = len(features), len(_request_features(schema))
        taken = [recipe.positions[each.name] for each in features if each.kind == "history"] if recipe else []
        # A slice saves a copy, which for a whole file is large.
        self._history = slice(len(taken)) if taken == list(range(len(taken))) else taken

    def recorded(self, matrix: Matrix, history: Matrix | None) -> Matrix:
        """The values of `recorded_features`. In those of history, nothing stands in for a missing one."""
        return matrix if history is None else np.concatenate([matrix[:, : self._from_requests], history], axis=1)

    def matrix(self, payments: Payments, history: Matrix | None) -> Matrix:
        out = np.empty((len(payments), self._width), np.float32)
        at = payments.numbers.shape[1]
        out[:, :at] = payments.numbers
        for name, table in self._categories.items():
            codes, values = payments.texts[name].compact()
            encoded = [table.known.get(value or MISSING_CATEGORY, table.unseen) for value in values]
            out[:, at : at + 2] = np.array(encoded).reshape(-1, 2).take(codes, axis=0)
            at += 2
        if payments.times is not None:
            out[:, at], out[:, at + 1] = hours_and_weekdays(payments.times, self._schema.zone)
            at += 2
        if history is not None:
            out[:, at:] = history[:, self._history]
        if self._stand_ins is not None:
            np.copyto(out, self._stand_ins, where=np.isnan(out))
        return out


def hours_and_weekdays(times: Floats, zone: ZoneInfo | None) -> tuple[Floats, Floats]:
    """Local ones. Monday is 0."""
    if zone is not None and zone.key != "UTC":
        quarters, where = np.unique((times // 900).astype(np.int64), return_inverse=True)
        times = times + np.array([utc_offset(zone, quarter) for quarter in quarters.tolist()])[where]
    days, seconds = np.divmod(times, DAY)
    return seconds / 3600, (days + 3) % 7  # 1970-01-01 was a Thursday.
