"""The policy's metrics: its version, and what each of its rules and segments did."""

from collections.abc import Callable, Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from fraudgate.deciding import Tally
from fraudgate.decisions.actions import NAMES
from fraudgate.decisions.policy_file import MOST_RULES, MOST_SEGMENTS
from fraudgate.server.named_counts import NamedCounts
from fraudgate.steering import Steering


class PolicyMetrics:
    """Only the rules and segments in force have series, so the limits on a policy bound their number."""

    def __init__(self, rows: int) -> None:
        self.steering: Callable[[], Steering] | None = None
        # Twice a policy's limits leave room for the lists, the guards and the policy that is being replaced.
        self._rules = NamedCounts(rows, 2 * MOST_RULES, ("matched", "decided"), self._rule_names)
        self._segments = NamedCounts(rows, 2 * MOST_SEGMENTS, list(NAMES.values()), self._segment_names)

    def _rule_names(self) -> list[str]:
        rulebook = self.steering().scorer.policy.rulebook if self.steering else None
        return [step.name for step in rulebook.steps if step.mode != "off"] if rulebook else []

    def _segment_names(self) -> list[str]:
        return list(self.steering().scorer.policy.segments) if self.steering else []

    def write_to(self, row: int) -> None:
        self._rules.write_to(row)
        self._segments.write_to(row)

    def count(self, tally: Tally) -> None:
        for (name, kind), count in tally.rules.items():
            self._rules.add(name, kind, count)
        for (name, decision), count in tally.segments.items():
            self._segments.add(name, decision, count)

    def families(self) -> Iterator[Metric]:
        matches = CounterMetricFamily(
            "fraudgate_rule_matches", "New payments that a list, rule or guard matched.", labels=["rule"]
        )
        decisions = CounterMetricFamily("fraudgate_rule_decisions", "Those that it decided.", labels=["rule"])
        for name, counts in self._rules.totals().items():
            matches.add_metric([name], counts["matched"])
            decisions.add_metric([name], counts["decided"])
        segments = CounterMetricFamily(
            "fraudgate_segment_decisions", "New decisions in each segment.", labels=["segment", "decision"]
        )
        for name, counts in self._segments.totals().items():
            for decision, count in counts.items():
                segments.add_metric([name, decision], count)
        yield from (matches, decisions, segments)
        if self.steering:
            steering = self.steering()
            info = GaugeMetricFamily("fraudgate_policy_info", "The policy that decides.", labels=["version"])
            info.add_metric([steering.scorer.policy.version or "none"], 1)
            yield info
            meaning = "1 while the ledger's latest policy does not fit this replica's bundle."
            yield GaugeMetricFamily("fraudgate_policy_rejected", meaning, value=steering.problem is not None)
