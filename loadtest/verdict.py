"""What a run measured, and which budgets it missed."""

from array import array
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

GRACE_SECONDS = 0.5
"""How long after the end of the run a reply still counts towards the rate."""
LEAST_SHARE_OF_RATE = 0.99


@dataclass(kw_only=True)
class Run:
    rate: float
    seconds: float
    latencies_ms: "array[float]" = field(default_factory=lambda: array("d"))
    send_delays_ms: "array[float]" = field(default_factory=lambda: array("d"))
    outcomes: Counter[str] = field(default_factory=Counter)
    """Decisions and errors, by name."""
    errors: int = 0
    answered_in_time: int = 0

    @property
    def planned(self) -> int:
        return max(round(self.rate * self.seconds), 1)

    def misses(self, *, p99_ms: float, error_percent: float) -> list[str]:
        missed = []
        if len(self.latencies_ms) < self.planned:
            missed.append(f"the run was stopped after {len(self.latencies_ms):,} of {self.planned:,} requests")
        if self.answered_in_time < LEAST_SHARE_OF_RATE * self.planned:
            missed.append(f"the rate was {self.answered_in_time / self.seconds:,.1f} a second, not {self.rate:,g}")
        if (p99 := _percentile(self.latencies_ms, 99)) > p99_ms:
            missed.append(f"p99 was {p99:,.2f} ms, over the budget of {p99_ms:g} ms")
        if (percent := 100 * self.errors / self.planned) > error_percent:
            missed.append(f"errors were {percent:.3g}%, over the budget of {error_percent:g}%")
        return missed

    def summary(self) -> list[str]:
        outcomes = ", ".join(f"{count:,} {name}" for name, count in self.outcomes.most_common())
        return [
            f"Requests    {self.planned:,} planned over {self.seconds:g} s: {outcomes or 'none sent'}",
            f"Rate        {self.answered_in_time / self.seconds:,.1f} answered a second",
            f"Latency     {_spread(self.latencies_ms)} (from the planned send time)",
            f"Send delay  {_spread(self.send_delays_ms)} (the part of it before sending)",
        ]


def _percentile(values: "array[float]", percent: float) -> float:
    return float(np.percentile(values, percent, method="inverted_cdf")) if values else float("nan")


def _spread(values: "array[float]") -> str:
    names = {"p50": 50, "p90": 90, "p99": 99, "p99.9": 99.9, "max": 100}
    return "  ".join(f"{name} {_percentile(values, percent):.2f}" for name, percent in names.items()) + " ms"
