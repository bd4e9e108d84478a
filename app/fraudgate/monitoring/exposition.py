"""The monitor's figures as Prometheus metrics. A figure that is not measured yet has no sample."""

from collections.abc import Iterator, Mapping, Sequence

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from fraudgate.monitoring.alarms import ALARMS
from fraudgate.monitoring.figures import Figures

Samples = Mapping[tuple[str, ...], float]


def families_of(figures: Figures) -> Iterator[Metric]:
    drift, outcomes, shadow = figures.drift, figures.outcomes, figures.shadow
    measured_at: Samples = {(): figures.measured_at} if figures.measured_at else {}
    yield _gauge("monitor_timestamp_seconds", "When drift was last measured.", measured_at)
    raised: Samples = {(name,): name in figures.alarms for name in ALARMS}
    yield _gauge("drift_alarm", "1 while the alarm is raised.", raised, ["alarm"])
    inputs = drift.inputs if drift else []
    yield _gauge(
        "input_psi",
        "Population stability index of each feature, against the bundle's training data.",
        {(each.feature, "history" if each.from_history else "request"): each.psi for each in inputs},
        ["feature", "source"],
    )
    yield _gauge("score_psi", "The same, of the fraud probability.", {(): drift.score_psi} if drift else {})
    yield _gauge("anomaly_rate", "Share with an anomaly score above 0.99.", {(): drift.anomaly_rate} if drift else {})
    yield _gauge("settled_payments", "The latest decisions with labels.", {(): outcomes.payments} if outcomes else {})
    yield _gauge(
        "settled_frauds",
        "Frauds among them, and what their probabilities add up to.",
        {("realised",): outcomes.frauds, ("expected",): outcomes.expected_frauds} if outcomes else {},
        ["basis"],
    )
    yield _gauge(
        "settled_cost",
        "What they cost, and what their probabilities foretold.",
        {("realised",): outcomes.cost, ("expected",): outcomes.expected_cost} if outcomes else {},
        ["basis"],
    )
    yield _gauge(
        "shadow_up",
        "1 while the shadow is scoring.",
        {(shadow.model, shadow.model_version): shadow.problem is None} if shadow else {},
        ["model", "version"],
    )
    yield _gauge(
        "shadow_settled_cost",
        "The cost of each side's decisions, on the settled payments that the shadow scored.",
        {("shadow",): shadow.cost, ("live",): shadow.live_cost} if shadow and shadow.labelled else {},
        ["side"],
    )
    counts = CounterMetricFamily("fraudgate_shadow_payments", "How the shadow's decision compared.", labels=["outcome"])
    if shadow:
        counts.add_metric(["same"], shadow.scored - shadow.stricter - shadow.milder)
        for outcome in ("stricter", "milder", "skipped"):
            counts.add_metric([outcome], getattr(shadow, outcome))
    yield counts


def _gauge(name: str, meaning: str, samples: Samples, labels: Sequence[str] = ()) -> Metric:
    family = GaugeMetricFamily(f"fraudgate_{name}", meaning, labels=labels)
    for values, number in samples.items():
        family.add_metric(values, number)
    return family
