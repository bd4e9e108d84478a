"""Turning a model's per-feature contributions into codes and sentences for an analyst."""

import math
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np

from fraudgate.arrays import Floats, Ints, Matrix
from fraudgate.bundles.manifest import QUANTILE_LEVELS, FeatureReference, Manifest
from fraudgate.decisions.result import Reason, Value
from fraudgate.decisions.ruling import Step
from fraudgate.features.encoder import MISSING_CATEGORY, CategoryTable, Feature, features_of
from fraudgate.features.history.recipe import HistoryFeature, Recipe
from fraudgate.inputs.payments import Payments

MOST_REASONS = 3
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


def _number(value: float) -> str:
    return f"{value:.3g}" if abs(value) < 10 else f"{value:,.2f}".removesuffix(".00")


def _span(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} seconds"


def _stem(name: str) -> str:
    return re.sub(r"\W+", "_", name).strip("_").upper()


@lru_cache(maxsize=1024)
def reason_of(step: Step) -> Reason:
    """A list, a rule or a guard changes the decision and not the score, so it contributes nothing."""
    return Reason(f"RULE_{_stem(step.name)}", step.name, None, 0.0, step.reason)


class _Wording:
    """The reason codes and sentences of one subject, which is the input that one or more features describe."""

    def __init__(self, feature: Feature) -> None:
        self.subject = feature.subject
        self.stem = _stem(feature.subject)

    def catalogue(self) -> dict[str, str]:
        raise NotImplementedError

    def word(self, value: Value) -> tuple[str, Value, str]:
        """The reason code's suffix, the value to show and the sentence."""
        raise NotImplementedError


class _NumberWording(_Wording):
    def __init__(self, feature: Feature, reference: FeatureReference) -> None:
        super().__init__(feature)
        middle = QUANTILE_LEVELS.index(0.5)
        levels = list(zip(QUANTILE_LEVELS, reference.quantiles, strict=True))
        self._lows, self._highs = reference.quantiles[: middle + 1], reference.quantiles[middle:]
        share = "{:.3g}% of legitimate payments are at or {} {}".format
        self._low_texts = [share(100 - 100 * level, "above", _number(at)) for level, at in levels[: middle + 1]]
        self._high_texts = [share(100 * level, "below", _number(at)) for level, at in levels[middle:]]

    def catalogue(self) -> dict[str, str]:
        return {
            "HIGH": f"{self.subject} is higher than is typical",
            "LOW": f"{self.subject} is lower than is typical",
            "IN_CONTEXT": f"{self.subject} is typical, but raised the risk together with other inputs",
            "MISSING": f"{self.subject} is missing",
        }

    def _compare(self, value: float) -> tuple[str, str]:
        if passed := bisect_left(self._highs, value):
            return "HIGH", self._high_texts[passed - 1]
        if (passed := bisect_right(self._lows, value)) < len(self._lows):
            return "LOW", self._low_texts[passed]
        return "IN_CONTEXT", "that is typical, but raised the risk together with other inputs"

    def word(self, value: Value) -> tuple[str, Value, str]:
        if not isinstance(value, float):
            return "MISSING", None, f"{self.subject} is missing"
        suffix, comparison = self._compare(value)
        return suffix, value, f"{self.subject} is {_number(value)}; {comparison}"


class _HistoryWording(_NumberWording):
    def __init__(self, feature: Feature, reference: FeatureReference, history: HistoryFeature) -> None:
        super().__init__(feature, reference)
        self._history = history

    def word(self, value: Value) -> tuple[str, Value, str]:
        _, sentences, entity, other = self._history
        if not isinstance(value, float):
            return "MISSING", None, f"this {entity} has no history that gives {self.subject}"
        sentence = sentences[int(value) if len(sentences) > 1 else 0]
        sentence = sentence.replace("(s)", "" if value == 1 else "s")
        sentence = sentence.format(entity=entity, other=other, value=value, span="{span}" in sentence and _span(value))
        return self._compare(value)[0], round(value, 4), sentence


class _BooleanWording(_Wording):
    def catalogue(self) -> dict[str, str]:
        return {suffix: f"{self.subject} is {suffix.lower()}" for suffix in ("TRUE", "FALSE", "MISSING")}

    def word(self, value: Value) -> tuple[str, Value, str]:
        flag = None if value is None else bool(value)
        suffix = "MISSING" if flag is None else str(flag).upper()
        return suffix, flag, f"{self.subject} is {suffix.lower()}"


class _CategoryWording(_Wording):
    def __init__(self, feature: Feature, table: CategoryTable) -> None:
        super().__init__(feature)
        self._table = table

    def catalogue(self) -> dict[str, str]:
        return {
            "VALUE": f"this value of {self.subject} raised the risk",
            "UNSEEN": f"this value of {self.subject} was rare or absent in training",
            "MISSING": f"{self.subject} is missing",
        }

    def word(self, value: Value) -> tuple[str, Value, str]:
        if value is None:
            return "MISSING", None, f"{self.subject} is missing"
        if (known := self._table.known.get(str(value) or MISSING_CATEGORY)) is None:
            return "UNSEEN", value, f'{self.subject} is "{value}", which was rare or absent in training'
        rate, usual = (100 / (1 + math.exp(-log_odds)) for log_odds in (known[0], self._table.unseen[0]))
        rates = f"about {_number(rate)}% of payments are fraud, against {_number(usual)}% overall"
        return "VALUE", value, f'{self.subject} is "{value}", where {rates}'


class _ClockWording(_Wording):
    def catalogue(self) -> dict[str, str]:
        return {"VALUE": f"the {self.subject.replace('_', ' ')} raised the risk"}

    def word(self, value: Value) -> tuple[str, Value, str]:
        number = float(value or 0)
        if self.subject == "day_of_week":
            return "VALUE", WEEKDAYS[int(number)], f"the payment was made on a {WEEKDAYS[int(number)]}"
        hour, minute = divmod(min(int(number * 60 + 1e-3), 1439), 60)
        return "VALUE", round(number, 2), f"the payment was made at {hour:02}:{minute:02}"


def _wordings(manifest: Manifest) -> Iterator[tuple[int, _Wording]]:
    """Each subject's wording, with the position of its first feature."""
    recipe = Recipe.of(manifest.input_schema)
    history = {feature.name: feature for feature in recipe.features} if recipe else {}
    features = features_of(manifest.input_schema, manifest.feature_names)
    for column, (feature, reference) in enumerate(zip(features, manifest.features, strict=True)):
        match feature.kind:
            case "number":
                yield column, _NumberWording(feature, reference)
            case "boolean":
                yield column, _BooleanWording(feature)
            case "risk":
                yield column, _CategoryWording(feature, manifest.categories[feature.subject])
            case "hour" | "weekday":
                yield column, _ClockWording(feature)
            case "history":
                yield column, _HistoryWording(feature, reference, history[feature.name])


class Explainer:
    def __init__(self, manifest: Manifest) -> None:
        self._columns, self._wordings = map(list, zip(*_wordings(manifest), strict=True))

    def catalogue(self) -> dict[str, str]:
        """Every code that this bundle can give, and what it means."""
        return {
            f"{wording.stem}_{suffix}": meaning
            for wording in self._wordings
            for suffix, meaning in wording.catalogue().items()
        }

    def reasons(self, contributions: Floats, payments: Payments, matrix: Matrix, rows: Ints) -> Iterator[list[Reason]]:
        """For each of `rows`, the subjects that raised its score most."""
        if len(self._columns) < contributions.shape[1]:
            contributions = np.add.reduceat(contributions, self._columns, axis=1)
        top = np.argsort(-contributions, axis=1, kind="stable")[:, :MOST_REASONS]
        sizes = np.take_along_axis(contributions, top, axis=1).round(4)
        value_of = self._reader(payments, matrix)
        for row, subjects, row_sizes in zip(rows.tolist(), top.tolist(), sizes.tolist(), strict=True):
            found = []
            for subject, size in zip(subjects, row_sizes, strict=True):
                if size > 0:
                    wording = self._wordings[subject]
                    suffix, value, message = wording.word(value_of(row, subject))
                    found.append(Reason(f"{wording.stem}_{suffix}", wording.subject, value, size, message))
            yield found

    def _reader(self, payments: Payments, matrix: Matrix) -> Callable[[int, int], Value]:
        given = payments.numbers.shape[1]

        def value_of(row: int, subject: int) -> Value:
            column, wording = self._columns[subject], self._wordings[subject]
            if isinstance(wording, _CategoryWording):
                texts = payments.texts[wording.subject]
                return texts.values[int(texts.codes[row])]
            # An input is shown as it was sent, not as the model rounded it.
            number: float = (payments.numbers if column < given else matrix).item(row, column)
            return None if number != number else number

        return value_of
