"""The report's figures, which are also the contents of report.json."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from fraudgate.decisions.actions import APPROVE
from fraudgate.decisions.backtest import StepResult, backtest
from fraudgate.decisions.costs import Costs
from fraudgate.decisions.whatif import Consequences, by_segment, consequences, described
from fraudgate_training.data import ulb
from fraudgate_training.evaluation.deciding import scored_by_model, scorer_for
from fraudgate_training.evaluation.metrics import RESAMPLES
from fraudgate_training.evaluation.operating import Limits, OperatingPoints, operating_points, typical_threshold
from fraudgate_training.evaluation.performance import Comparison, Outcome, Performance, comparisons, performance
from fraudgate_training.evaluation.profile import Profile, ReasonCounts, profile, reason_counts
from fraudgate_training.evaluation.sample import Sample

FEW_FRAUDS = 50
Curves = Mapping[str, Mapping[str, Sequence[float]]]


class Report(msgspec.Struct, frozen=True):
    bundle: str
    source: str
    deciding_model: str
    costs: dict[str, float | None]
    threshold: float
    """The probability above which a payment of the median amount, in no segment, is declined."""
    policy: str | None
    """What decides beside the base costs, in words."""
    policy_version: str | None
    totals: Consequences
    segments: dict[str, Consequences]
    rules: list[StepResult]
    """These three are with the deciding model. Guards are among the rules."""
    resamples: int
    seed: int
    trained_on_share: float
    warnings: list[str]
    notes: list[str]
    models: dict[str, Performance]
    """The deciding model comes first."""
    comparisons: list[Comparison]
    operating_points: OperatingPoints
    learning_curves: dict[str, dict[str, list[float]]]
    data: Profile
    reasons: ReasonCounts
    credit: str

    @property
    def deciding(self) -> Performance:
        return self.models[self.deciding_model]


def measure(
    sample: Sample, costs: Costs, model: str, *, limits: Limits, learning_curves: Curves, seed: int = 0
) -> Report:
    """`model` is the one that decides."""
    notes = list(sample.dataset.notes)
    if costs.depend_on_amount and sample.bundle.schema.amount is None:
        costs = replace(costs, false_negative_rate=0, false_positive_rate=0)
        notes.append("C_FN_RATE and C_FP_RATE are left out, as the schema names no amount.")
    scorer, about_policy = scorer_for(sample, costs, model)
    scored = scored_by_model(sample, scorer)
    outcomes = {name: Outcome.of(scored[name]) for name in dict.fromkeys([model, *scored])}
    models = {
        name: performance(sample, name, outcome, cards_per_day=limits.alerts_per_day, seed=seed)
        for name, outcome in outcomes.items()
    }
    measured = scored[model].take(outcomes[model].measured)
    flagged = (outcomes[model].measured & (outcomes[model].decisions != APPROVE)).nonzero()[0]
    return Report(
        bundle=sample.bundle.version,
        source=sample.source,
        deciding_model=model,
        costs=costs.as_variables(),
        threshold=typical_threshold(sample, costs),
        policy=described(scorer.policy),
        policy_version=scorer.policy.version,
        totals=consequences(measured, costs),
        segments=by_segment(measured, costs),
        rules=backtest(measured, []).steps,
        resamples=RESAMPLES,
        seed=seed,
        trained_on_share=sample.trained_on_share,
        warnings=_warnings(sample, model, models[model]),
        notes=notes + about_policy,
        models=models,
        comparisons=comparisons(sample.dataset.labels, outcomes, seed),
        operating_points=operating_points(sample, scored[model], limits),
        learning_curves={
            name: {part: list(map(float, losses)) for part, losses in curves.items()}
            for name, curves in learning_curves.items()
            if curves and name in models
        },
        data=profile(sample),
        reasons=reason_counts(sample, scorer, flagged, seed),
        credit=ulb.CREDIT if ulb.is_source_of(sample.dataset) else "",
    )


def _warnings(sample: Sample, model: str, figures: Performance) -> list[str]:
    found = []
    if share := sample.trained_on_share:
        part = "All or nearly all" if share > 0.95 else f"About {share:.0%}" if share >= 0.01 else "A few"
        found.append(
            f"{part} of these rows were among those the bundle was trained on, which flatters every figure here. "
            "Measure on later payments, or read the report.html in the bundle's folder."
        )
    if sample.estimated_labels:
        found.append(
            f"{sample.estimated_labels:,} payments were stopped and never reported on. Their labels are drawn from "
            "their recorded probability, which favours the model that stopped them."
        )
    if figures.frauds < FEW_FRAUDS:
        frauds = f"{figures.frauds} fraud{'s' * (figures.frauds > 1)}"
        found.append(f"These figures rest on {frauds}. Go by the intervals, and measure again on more.")
    seen, expected = figures.frauds, figures.expected_frauds
    if abs(seen - expected) > max(4 * np.sqrt(expected + 1), expected / 3):
        trained = sample.bundle.manifest.training
        found.append(
            f"{model} expects {expected:,.0f} frauds in these rows, and there are {seen:,} "
            f"({seen / figures.payments:.3%} of them, against {trained.frauds / trained.rows:.3%} in training). "
            "If the file is a selection, precision and costs will not carry over; if fraud has changed, train again."
        )
    return found
