"""When a figure is worth someone's attention. Prometheus, the console and the logs all go by this."""

import math

from fraudgate.monitoring.figures import Drift, Outcomes

ALARMS = ("inputs", "scores", "anomalies", "calibration", "cost")
PSI_LIMIT = 0.25
ANOMALY_RATE_LIMIT = 0.05
RATIO_LIMIT = 1.5
"""The limit on the ratio of actual to expected frauds, in either direction. Cost alarms only when too high."""
COST_RATIO_LIMIT = 2.5
_SIGMAS = 6
"""The margin, in standard deviations of a Poisson count. It is this wide because frauds come in bursts."""


def alarms(drift: Drift | None, outcomes: Outcomes | None) -> list[str]:
    raised = {}
    if drift:
        raised["inputs"] = any(each.psi > PSI_LIMIT and not each.from_history for each in drift.inputs)
        raised["scores"] = drift.score_psi > PSI_LIMIT
        raised["anomalies"] = drift.anomaly_rate > ANOMALY_RATE_LIMIT
    if outcomes:
        fewer, more = sorted([outcomes.frauds, outcomes.expected_frauds])
        raised["calibration"] = _far_above(more, fewer, RATIO_LIMIT)
        miss = outcomes.cost_of_a_miss
        raised["cost"] = _far_above(outcomes.cost / miss, outcomes.expected_cost / miss, COST_RATIO_LIMIT)
    return [name for name in ALARMS if raised.get(name)]


def _far_above(count: float, expected: float, ratio: float) -> bool:
    return count > ratio * expected + _SIGMAS * math.sqrt(expected + 1)
