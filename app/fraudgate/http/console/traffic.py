"""Request rates, latency and the decision mix, from the differences between samples of the metrics."""

import asyncio
import time
from collections import deque
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import msgspec
import numpy as np

from fraudgate.arrays import Floats
from fraudgate.decisions.actions import NAMES
from fraudgate.server.metrics import Metrics

SAMPLE_SECONDS = 2
SAMPLES = 31
_FAILURES = ("overloaded", "unavailable", "model_failed", "internal")


class Traffic(msgspec.Struct):
    """Of all workers over the last `seconds`, which is about a minute. Latency is that of POST /score."""

    seconds: float
    requests_per_second: float
    rates: list[float]
    p50_ms: float | None
    p99_ms: float | None
    failures: int
    decisions: dict[str, int]
    decisions_since_start: dict[str, int]


class _Sample(NamedTuple):
    at: float
    totals: Floats


def quantile(edges: Sequence[float], counts: Sequence[float], level: float) -> float | None:
    """Linear within a bucket, as Prometheus has it. The last count is of values past the last edge.

    >>> quantile([1, 2], [10, 10, 0], 0.75), quantile([1, 2], [0, 0, 5], 0.5), quantile([1, 2], [0, 0, 0], 0.5)
    (1.5, 2, None)
    """
    if not (rank := level * sum(counts)):
        return None
    for (low, high), count in zip(pairwise([0, *edges]), counts, strict=False):
        if rank <= count:
            return low + (high - low) * rank / count
        rank -= count
    return edges[-1]


class Meter:
    """Create it on the event loop. It samples whether or not a console is open, so that one opens full."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._samples: deque[_Sample] = deque(maxlen=SAMPLES)
        self._keep_sampling()

    def _sample(self) -> _Sample:
        return _Sample(time.monotonic(), self._metrics.totals())

    def _keep_sampling(self) -> None:
        self._samples.append(self._sample())
        asyncio.get_running_loop().call_later(SAMPLE_SECONDS, self._keep_sampling)

    def _rate(self, earlier: _Sample, later: _Sample) -> float:
        gained = later.totals - earlier.totals
        requests = sum(sum(self._metrics.requests.read(gained, route)[:-1]) for route in ("/score", "/score/batch"))
        return requests / max(later.at - earlier.at, 1e-3)

    def _mix(self, totals: Floats) -> dict[str, int]:
        counts = {decision: int(self._metrics.decisions.read(totals, decision)[0]) for decision in NAMES.values()}
        return {decision: count for decision, count in counts.items() if count or decision != "challenge"}

    def read(self) -> Traffic:
        metrics, first, last = self._metrics, self._samples[0], self._sample()
        gained = last.totals - first.totals
        edges_ms = (np.array(metrics.requests.edges) * 1000).tolist()
        durations = metrics.requests.read(gained, "/score")[:-1]
        return Traffic(
            seconds=last.at - first.at,
            requests_per_second=self._rate(first, last),
            rates=[self._rate(*pair) for pair in pairwise(self._samples)],
            p50_ms=quantile(edges_ms, durations, 0.5),
            p99_ms=quantile(edges_ms, durations, 0.99),
            failures=int(sum(metrics.errors.read(gained, kind)[0] for kind in _FAILURES)),
            decisions=self._mix(gained),
            decisions_since_start=self._mix(last.totals),
        )
