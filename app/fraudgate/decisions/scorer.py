"""The one scorer behind HTTP, batches, files and the Python API."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from itertools import repeat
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
from fraudgate.decisions.loading import LedgerSide, PolicyText, load_policy
from fraudgate.decisions.policy import Decisions
from fraudgate.decisions.reasons import MOST_REASONS, Explainer, reason_of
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
    """NaN if the bundle gives none."""
    decisions: Decisions
    reasons: dict[int, list[Reason]]
    """Keyed by row. Approvals have none."""
    rules: dict[int, str]
    """Keyed by row: the list, rule or guard that decided."""
    segments: list[str | None]
    anomalies: Floats | None
    """If the policy needed them."""
    seconds: dict[str, float]
    """The time that each stage took."""


class Scorer:
    """A bundle, which of its models decides, and the costs and the policy in force."""

    def __init__(self, bundle: Bundle, *, costs: Costs, model: str | None = None, cold_start: bool = False) -> None:
        if costs.depend_on_amount and bundle.schema.amount is None:
            raise SettingsError(
                "C_FN_RATE and C_FP_RATE need an amount, and this bundle's schema names none. "
                'Unset them, or train with amount = "<column>" in the schema.'
            )
        self.bundle = bundle
        self.costs = costs
        self.cold_start = cold_start
        self.recipe = Recipe.of(bundle.schema)
        self.model = Model(bundle, model or bundle.manifest.default_model)
        self.encoder = bundle.manifest.encoder()
        self.explainer = Explainer(bundle.manifest)
        self._gaussian = Model(bundle, ANOMALY_MODEL, explaining=False)
        self._anomaly_table = (np.array(bundle.manifest.anomaly_scores), np.array(bundle.manifest.anomaly_shares))
        self._gives_probabilities = bundle.manifest.gives_probabilities
        self._use(PolicyText(), None)

    def _use(self, source: PolicyText, ledger: LedgerSide | None, *, strict: bool = False) -> None:
        manifest = self.bundle.manifest
        loaded = load_policy(source, manifest.input_schema, manifest.guards, self.costs, ledger, strict=strict)
        self.policy, self.schema, self.hiders, self.policy_text = loaded
        self.validator = Validator(self.schema, manifest.training.period)
        self._needs_anomalies = bool(self.policy.rulebook and self.policy.rulebook.uses_anomalies)

    def under(self, source: PolicyText, ledger: LedgerSide | None = None, *, strict: bool = False) -> Self:
        """A scorer with the same models and another policy. With a ledger, it hashes entities as that does."""
        other = copy(self)
        other._use(source, ledger, strict=strict)
        return other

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
        scorer = cls(
            Bundle.read(settings.model),
            costs=costs or settings.costs,
            model=model or settings.scorer,
            cold_start=cold_start or settings.cold_start,
        )
        return scorer.under(PolicyText.read(settings.policy)) if settings.policy else scorer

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
        payments = self.payments(inputs, times)
        return self.results(ids, self.assess(payments, self.cold_history(payments)))

    def payments(self, checked: Sequence[Inputs], times: Sequence[float | None]) -> Payments:
        """With a ledger, card numbers are replaced here, once fields have been derived from them."""
        return self.validator.payments(checked, times).hidden(self.hiders)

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
        return self._probabilities(self.encoder.matrix(payments, history))

    def _probabilities(self, matrix: Matrix) -> Floats:
        return self.model.probabilities(matrix) if self._gives_probabilities else np.full(len(matrix), np.nan)

    def scores(self, payments: Payments, history: Matrix | None) -> tuple[Floats, Floats | None]:
        """The probabilities and, if the policy needs them, the anomaly scores."""
        return self._scores(self.encoder.matrix(payments, history))

    def _scores(self, matrix: Matrix) -> tuple[Floats, Floats | None]:
        return self._probabilities(matrix), self.anomaly_scores(matrix) if self._needs_anomalies else None

    def decide(self, payments: Payments, history: Matrix | None) -> tuple[Floats, Decisions]:
        """The probabilities and the decisions, without reasons."""
        probabilities, anomalies = self.scores(payments, history)
        return probabilities, self.policy.decide(payments, probabilities, history, anomalies)

    def assess(self, payments: Payments, history: Matrix | None) -> Assessment:
        started = perf_counter()
        matrix = self.encoder.matrix(payments, history)
        encoded = perf_counter()
        probabilities, anomalies = self._scores(matrix)
        decisions = self.policy.decide(payments, probabilities, history, anomalies)
        decided = perf_counter()
        seconds = {"features": encoded - started, "model": decided - encoded}
        reasons, deciders = {}, decisions.deciders
        # The model's reasons are given only where it, too, is against the payment.
        flagged = (decisions.by_costs != APPROVE).nonzero()[0]
        if len(flagged := flagged[decisions.actions[flagged] != APPROVE] if deciders else flagged):
            contributions = self.model.contributions(matrix[flagged], probabilities[flagged])
            found = self.explainer.reasons(contributions, payments, matrix, flagged)
            reasons = dict(zip(flagged.tolist(), found, strict=True))
            seconds["reasons"] = perf_counter() - decided
        for row, step in deciders.items():
            if step.action != APPROVE:
                reasons[row] = [reason_of(step), *reasons.get(row, ())][:MOST_REASONS]
        rules, segments = {row: step.name for row, step in deciders.items()}, self.policy.segment_names(decisions)
        return Assessment(matrix, probabilities, decisions, reasons, rules, segments, anomalies, seconds)

    def anomaly_scores(self, matrix: Matrix) -> Floats:
        return np.asarray(np.interp(self._gaussian.raw_scores(matrix), *self._anomaly_table))

    def results(self, ids: Sequence[str], assessment: Assessment) -> list[Result]:
        matrix, probabilities, decisions, reasons, rules, segments, anomalies, _ = assessment
        declined, reviewed, challenged = [_listed(each) for each in decisions.thresholds]
        rows = range(len(ids))
        return list(
            map(
                Result,
                ids,
                _listed(probabilities),
                map(NAMES.__getitem__, decisions.actions.tolist()),
                declined,
                reviewed,
                [reasons.get(row) or [] for row in rows],
                (self.anomaly_scores(matrix) if anomalies is None else anomalies).tolist(),
                repeat(self.model.name),
                repeat(self.bundle.version),
                map(rules.get, rows),
                segments,
                challenged,
            )
        )


def _listed(numbers: Floats) -> list[Any]:
    return [number if number == number else None for number in numbers.tolist()]
