"""Every decision is made here: in the service, file scoring, console trials, what-if, the shadow and reports."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fraudgate.arrays import Floats, Ints, Matrix
from fraudgate.decisions.costs import Costs, Tariff
from fraudgate.decisions.ruling import Ruling, Step
from fraudgate.errors import PolicyError, SettingsError
from fraudgate.inputs.payments import Payments

if TYPE_CHECKING:
    from fraudgate.decisions.rulebook import Rulebook


class Decisions(NamedTuple):
    actions: Ints
    """Codes from `actions`."""
    by_costs: Ints
    """What the cost rule alone would have done."""
    tariff: Tariff
    ruling: Ruling | None
    deciders: dict[int, Step]
    """By row, the step that decided each payment that the cost rule did not."""

    @property
    def thresholds(self) -> tuple[Floats, Floats, Floats]:
        return self.tariff.thresholds(len(self.actions))

    def incurred(self, frauds: Floats) -> Floats:
        return self.tariff.incurred(self.actions, frauds)


@dataclass(frozen=True)
class Policy:
    costs: Costs
    rulebook: "Rulebook | None" = None
    version: str | None = None
    """Of the policy file, if there is one."""

    @cached_property
    def segments(self) -> dict[str, Costs]:
        found = {}
        for segment in self.rulebook.file.segments if self.rulebook else ():
            try:
                found[segment.name] = self.costs.having(segment.costs)
            except SettingsError as error:
                raise PolicyError(f'segment "{segment.name}": {error}') from None
        return found

    @cached_property
    def _all_costs(self) -> list[Costs]:
        return [self.costs, *self.segments.values()]

    @cached_property
    def _cost_columns(self) -> Floats:
        return np.hstack([costs.as_column for costs in self._all_costs])

    @cached_property
    def depends_on_amount(self) -> bool:
        return any(costs.depend_on_amount for costs in self._all_costs)

    def at(self, costs: Costs) -> "Policy":
        """With other base costs. A segment keeps those that it names."""
        return self if costs == self.costs else replace(self, costs=costs)

    def decide(
        self, payments: Payments, probabilities: Floats, history: Matrix | None = None, anomalies: Floats | None = None
    ) -> Decisions:
        """`history` has all of the recipe's features. `anomalies` are needed if the rulebook `uses_anomalies`."""
        return self.settle(self.match(payments, probabilities, history, anomalies), probabilities, payments.amounts)

    def match(
        self, payments: Payments, probabilities: Floats, history: Matrix | None, anomalies: Floats | None
    ) -> Ruling | None:
        """The first half of `decide`, which can be kept while other costs are tried."""
        return self.rulebook.match(payments, history, probabilities, anomalies) if self.rulebook else None

    def settle(self, ruling: Ruling | None, probabilities: Floats, amounts: Floats) -> Decisions:
        tariff = self.tariff(ruling, amounts)
        actions = by_costs = tariff.cheapest(probabilities)
        deciders = {}
        if ruling and ruling.rows:
            actions = by_costs.copy()
            for row in ruling.rows:
                if (verdict := ruling.verdicts[row]).overrules(by_costs.item(row)) and verdict.step:
                    deciders[row], actions[row] = verdict.step, verdict.step.action
        return Decisions(actions, by_costs, tariff, ruling, deciders)

    def tariff(self, ruling: Ruling | None, amounts: Floats) -> Tariff:
        if ruling is None or ruling.segments is None:
            return self.costs.tariff(amounts)
        if len(amounts) == 1:
            return self._all_costs[ruling.verdicts[0].segment].tariff(amounts)
        if self.depends_on_amount:
            return Tariff(self._cost_columns.take(ruling.segments, axis=1), amounts)
        return self._flat_tariffs.take(ruling.segments)

    @cached_property
    def _flat_tariffs(self) -> Tariff:
        return Tariff(self._cost_columns, np.zeros(len(self._all_costs)))

    def segment_names(self, decisions: Decisions) -> list[str | None]:
        if decisions.ruling is None or decisions.ruling.segments is None:
            return [None] * len(decisions.actions)
        names = [None, *self.segments]
        return [names[verdict.segment] for verdict in decisions.ruling.verdicts]
