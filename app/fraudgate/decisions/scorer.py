"""The one scorer behind HTTP, batches, files and the Python API."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple, Self

import numpy as np

from fraudgate.arrays import Floats, Matrix
from fraudgate.bundles.bundle import Bundle
from fraudgate.bundles.manifest import ANOMALY_MODEL
from fraudgate.bundles.runtime import Model
from fraudgate.decisions.actions import APPROVE, NAMES
from fraudgate.decisions.costs import Costs
from fraudgate.decisions.policy import Decisions, Policy
from fraudgate.decisions.reasons import Explainer
from fraudgate.decisions.result import Reason, Result
from fraudgate.errors import InvalidTransaction, SettingsError
from fraudgate.features.history.recipe import Recipe
from fraudgate.inputs.payments import Payments
from fraudgate.inputs.requests import Inputs, Validator, new_id, refusal
from fraudgate.settings import Settings


class Assessment(NamedTuple):
    """The answers for a batch, in columns."""

    matrix: Matrix
    probabilities: Floats
    decisions: Decisions
    reasons: dict[int, list[Reason]]
    """Keyed by row. Only reviews and declines have reasons."""
    seconds: dict[str, float]
    """The time that each stage took."""


class Scorer:
    """A bundle, which of its models decides, and the costs in force."""

    def __init__(self, bundle: Bundle, *, costs: Costs, model: str | None = None, cold_start: bool = False) -> None:
        if costs.depend_on_amount and bundle.schema.amount is None:
            raise SettingsError(
                "C_FN_RATE and C_FP_RATE need an amount, and this bundle's schema names none. "
                'Unset them, or train with amount = "<column>" in the schema.'
            )
        self.bundle = bundle
        self.schema = bundle.schema
        self.costs, self.policy = costs, Policy(costs)
        self.cold_start = cold_start
        self.recipe = Recipe.of(bundle.schema)
        self.model = Model(bundle, model or bundle.manifest.default_model)
        self.validator = Validator(bundle.schema, bundle.manifest.training.period)
        self.encoder = bundle.manifest.encoder()
        self.explainer = Explainer(bundle.manifest)
        self._gaussian = Model(bundle, ANOMALY_MODEL, explaining=False)
        self._anomaly_table = (np.array(bundle.manifest.anomaly_scores), np.array(bundle.manifest.anomaly_shares))

    @classmethod
    def load(
        cls,
        path: str | Path | None = None,
        *,
        costs: Costs | None = None,
        model: str | None = None,
        cold_start: bool = False,
    ) -> Self:
        """Open a bundle or a model store. What is not given comes from the settings, as for the service."""
        settings = Settings.load(model=Path(path) if path else None)
        return cls(
            Bundle.read(settings.model),
            costs=costs or settings.costs,
            model=model or settings.scorer,
            cold_start=cold_start or settings.cold_start,
        )

    def score(self, transaction: Mapping[str, Any]) -> Result:
        return self._score([self._check(transaction)])[0]

    def score_batch(self, transactions: Iterable[Mapping[str, Any]]) -> list[Result]:
        """Score every payment, or raise an error that gives the position of the first invalid one."""
        checked = []
        for position, transaction in enumerate(transactions):
            try:
                checked.append(self._check(transaction))
            except InvalidTransaction as error:
                raise error.within(f"transactions.{position}") from None
        return self._score(checked) if checked else []

    def _check(self, transaction: Mapping[str, Any]) -> tuple[str, Inputs, float | None]:
        if not isinstance(transaction, Mapping):
            raise refusal("body", "must be a mapping of field names to values")
        given, inputs, moment = self.validator.read(transaction)
        return given or new_id(), inputs, moment

    def _score(self, checked: list[tuple[str, Inputs, float | None]]) -> list[Result]:
        ids, inputs, times = zip(*checked, strict=True)
        payments = self.validator.payments(inputs, times)
        return self.results(ids, self.assess(payments, self.cold_history(payments)))

    def cold_history(self, payments: Payments) -> Matrix | None:
        """History features as if there were no earlier payments. This is allowed only with `cold_start`."""
        if self.recipe is None:
            return None
        if not self.cold_start:
            raise SettingsError(
                "This bundle scores a payment by its history, which a Scorer alone does not keep. Use "
                "fraudgate.Gate or `fraudgate score`, or pass cold_start=True to score without history."
            )
        from fraudgate.features.history import counting  # Numba loads only for bundles that need it.

        return counting.without_history(self.recipe, counting.Updates.of(payments))

    def probabilities(self, payments: Payments, history: Matrix | None) -> Floats:
        return self.model.probabilities(self.encoder.matrix(payments, history))

    def assess(self, payments: Payments, history: Matrix | None) -> Assessment:
        started = perf_counter()
        matrix = self.encoder.matrix(payments, history)
        encoded = perf_counter()
        probabilities = self.model.probabilities(matrix)
        decisions = self.policy.decide(payments, probabilities)
        decided = perf_counter()
        seconds = {"features": encoded - started, "model": decided - encoded}
        reasons = {}
        if len(flagged := (decisions.actions != APPROVE).nonzero()[0]):
            contributions = self.model.contributions(matrix[flagged], probabilities[flagged])
            found = self.explainer.reasons(contributions, payments, matrix, flagged)
            reasons = dict(zip(flagged.tolist(), found, strict=True))
            seconds["reasons"] = perf_counter() - decided
        return Assessment(matrix, probabilities, decisions, reasons, seconds)

    def anomaly_scores(self, matrix: Matrix) -> Floats:
        return np.asarray(np.interp(self._gaussian.raw_scores(matrix), *self._anomaly_table))

    def results(self, ids: Sequence[str], assessment: Assessment) -> list[Result]:
        name, version, reasons = self.model.name, self.bundle.version, assessment.reasons
        columns = (assessment.probabilities, *assessment.decisions, self.anomaly_scores(assessment.matrix))
        rows = zip(ids, *[column.tolist() for column in columns], strict=True)
        results = []
        for row, (id_, probability, action, threshold, review, anomaly) in enumerate(rows):
            review = review if review == review else None  # NaN means that there is no review band.
            found = reasons.get(row) or []
            results.append(Result(id_, probability, NAMES[action], threshold, review, found, anomaly, name, version))
        return results
