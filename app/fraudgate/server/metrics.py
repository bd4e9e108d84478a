"""Counters in memory that all workers share, exposed through prometheus-client.

Each worker adds to its own row, from its event loop alone, so no lock is needed and any worker's scrape
sums them all. A worker that replaces a dead one carries on in the same row.
"""

import mmap
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate

import numpy as np
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from fraudgate.arrays import Floats
from fraudgate.deciding import Tally
from fraudgate.decisions.actions import NAMES
from fraudgate.decisions.scorer import Scorer
from fraudgate.monitoring import SharedFigures
from fraudgate.monitoring.exposition import families_of
from fraudgate.server.policy_metrics import PolicyMetrics
from fraudgate.steering import Steering

ROUTES = (
    "/score",
    "/score/batch",
    "/feedback",
    "/events",
    "/decisions/{id}",
    "/model",
    "/healthz",
    "/readyz",
    "/metrics",
    "other",
)
STAGES = ("queue", "validate", "history", "features", "model", "reasons", "ledger")
ERRORS = (
    "unauthorized", "forbidden", "not_found", "method_not_allowed", "id_conflict", "too_large",
    "unsupported_encoding", "invalid_request", "invalid_policy", "policy_pinned",
    "overloaded", "unavailable", "model_failed", "internal",
)  # fmt: skip
SECONDS = (
    0.0001, 0.0002, 0.0003, 0.0005, 0.00075, 0.001, 0.0015, 0.002, 0.003, 0.005, 0.0075, 0.01, 0.025, 0.05,
    0.1, 0.25, 0.5, 1.0, 2.5, 10.0,
)  # fmt: skip
PROBABILITIES = (0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99)


class Counter:
    def __init__(self, name: str, meaning: str, label: str | None = None, values: Sequence[str] = ("",)) -> None:
        self._name, self._meaning, self._labels, self._values = (
            name,
            meaning,
            [label] if label else [],
            values,
        )
        self.step = 1

    def allocate(self, start: int) -> int:
        """Reserve this family's cells from `start` on, and return the next free one."""
        self._starts = {value: start + self.step * at for at, value in enumerate(self._values)}
        return start + self.step * len(self._values)

    def bind(self, cells: "memoryview[float]") -> None:
        self._cells = cells

    def add(self, value: str = "", amount: float = 1.0) -> None:
        self._cells[self._starts[value]] += amount

    def read(self, totals: Floats, value: str = "") -> list[float]:
        """One series: a count or, of a histogram, each bucket's own count and then the sum."""
        cells: list[float] = totals[self._starts[value] :][: self.step].tolist()
        return cells

    def family(self, totals: Floats) -> Metric:
        family = CounterMetricFamily(self._name, self._meaning, labels=self._labels)
        for value in self._values:
            family.add_metric([value] * len(self._labels), self.read(totals, value)[0])
        return family


class Histogram(Counter):
    def __init__(
        self,
        name: str,
        meaning: str,
        edges: Sequence[float],
        label: str | None = None,
        values: Sequence[str] = ("",),
    ) -> None:
        super().__init__(name, meaning, label, values)
        self.edges, self.step = edges, len(edges) + 2

    def observe(self, value: str, amount: float) -> None:
        cells, start = self._cells, self._starts[value]
        cells[start + bisect_left(self.edges, amount)] += 1
        cells[start + self.step - 1] += amount

    def observe_all(self, amounts: list[float]) -> None:
        """For a histogram without labels."""
        cells, start, amounts = self._cells, self._starts[""], sorted(amounts)
        counted = 0
        while counted < len(amounts):
            bucket = bisect_left(self.edges, amounts[counted])
            end = bisect_right(amounts, self.edges[bucket]) if bucket < len(self.edges) else len(amounts)
            cells[start + bucket] += end - counted
            counted = end
        cells[start + self.step - 1] += sum(amounts)

    def family(self, totals: Floats) -> Metric:
        family = HistogramMetricFamily(self._name, self._meaning, labels=self._labels)
        for value in self._values:
            *counts, total = self.read(totals, value)
            buckets = list(zip([*map(str, self.edges), "+Inf"], accumulate(counts), strict=True))
            family.add_metric([value] * len(self._labels), buckets, total)
        return family


class Metrics:
    def __init__(self, rows: int) -> None:
        """Make this before forking. `rows` is the number of processes that will write."""
        self.requests = Histogram(
            "fraudgate_request_duration_seconds",
            "From a request's headers to its reply.",
            SECONDS,
            "route",
            ROUTES,
        )
        self.stages = Histogram(
            "fraudgate_stage_duration_seconds",
            "Of each stage, per batch of requests.",
            SECONDS,
            "stage",
            STAGES,
        )
        self.probabilities = Histogram("fraudgate_fraud_probability", "Of new decisions.", PROBABILITIES)
        self.decisions = Counter(
            "fraudgate_decisions", "New decisions, without retries.", "decision", [*NAMES.values()]
        )
        self.retries = Counter("fraudgate_retries", "Requests that got a recorded answer.")
        self.errors = Counter("fraudgate_errors", "Error replies.", "error", ERRORS)
        self.reloads = Counter("fraudgate_reloads", "Reloads.", "outcome", ("applied", "rejected"))
        self.restarts = Counter("fraudgate_worker_restarts", "Workers that died and were replaced.")
        self.shared_figures = SharedFigures()
        self._policy = PolicyMetrics(rows)
        self._families = [family for family in vars(self).values() if isinstance(family, Counter)]
        self._width = 0
        for family in self._families:
            self._width = family.allocate(self._width)
        self._memory = mmap.mmap(-1, rows * self._width * 8)
        self.write_to(0)

    def write_to(self, row: int) -> None:
        cells = memoryview(self._memory).cast("d")[row * self._width :]
        for family in self._families:
            family.bind(cells)
        self._policy.write_to(row)

    def follow(self, steering: Callable[[], Steering]) -> None:
        """A worker says where to find its policy in force, which names the rules and segments that have series."""
        self._policy.steering = steering

    def count(self, tally: Tally) -> None:
        for stage, seconds in tally.seconds.items():
            self.stages.observe(stage, seconds)
        for probabilities, decisions in zip(tally.probabilities, tally.decisions, strict=True):
            self.probabilities.observe_all([each for each in probabilities.tolist() if each == each])
            made = decisions.tolist()
            for code, name in NAMES.items():
                self.decisions.add(name, made.count(code))
        self.retries.add("", tally.retries)
        self._policy.count(tally)

    def totals(self) -> Floats:
        return np.asarray(np.frombuffer(self._memory).reshape(-1, self._width).sum(axis=0))

    def exposition(self, gauges: Iterable[Metric]) -> bytes:
        totals = self.totals()
        counted = [family.family(totals) for family in self._families]
        counted += self._policy.families()
        return generate_latest(_Snapshot([*counted, *gauges, *families_of(self.shared_figures.latest())]))


class _Snapshot(Collector):
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> list[Metric]:
        return self._families


def in_force(scorer: Scorer, *, ready: bool) -> Iterator[Metric]:
    model = GaugeMetricFamily("fraudgate_model_info", "The model that decides.", labels=["model", "version"])
    model.add_metric([scorer.model.name, scorer.bundle.version], 1)
    costs = GaugeMetricFamily("fraudgate_cost", "The costs in force. C_REVIEW is 0 when unset.", labels=["name"])
    for name, value in scorer.costs.as_variables().items():
        costs.add_metric([name], value or 0)
    yield from (model, costs, GaugeMetricFamily("fraudgate_ready", "1 if /readyz passes.", value=ready))
