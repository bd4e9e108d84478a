"""Scoring payments with a second bundle after they have been answered, so that it cannot affect a decision."""

from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from fraudgate.bundles.bundle import Bundle
from fraudgate.decisions.actions import strictness
from fraudgate.decisions.loading import PolicyText
from fraudgate.decisions.scorer import Scorer
from fraudgate.errors import BundleError
from fraudgate.features.history.recipe import Recipe
from fraudgate.inputs.schema import Schema
from fraudgate.ledger import Configuration, Ledger
from fraudgate.ledger.rebuilding import UNDECIDED
from fraudgate.monitoring.figures import Shadow
from fraudgate.settings import Settings
from fraudgate.steering import Steering

if TYPE_CHECKING:
    import polars as pl

ROWS_PER_STEP = 1000


def shadow_scorer(folder: Path, live: Schema, settings: Settings) -> Scorer:
    bundle = Bundle.read(folder)
    if not bundle.manifest.gives_probabilities:
        raise BundleError(f"{folder} was trained without labels, and has no probability to compare. Name another.")
    cause = live.lacks_for(bundle.schema)
    if Recipe.of(bundle.schema) not in (None, Recipe.of(live)):
        cause = cause or "its history features are for other entities, or another label_delay"
    if cause:
        raise BundleError(f"{folder} cannot shadow the live bundle: {cause}. Train it with the live bundle's schema.")
    model = settings.scorer if settings.scorer in bundle.manifest.models else None
    return Scorer(bundle, costs=settings.costs, model=model)


class Follower:
    """Scores the ledger's payments with the shadow, starting after sequence number `after`."""

    def __init__(self, ledger: Ledger, scorer: Scorer, after: int, pinned: PolicyText | None = None) -> None:
        self._ledger, self._steering, self.after = ledger, Steering(scorer, ledger, pinned), after
        self._configuration = Configuration.of(scorer.bundle, scorer.model.name, scorer.policy)
        ledger.configurations.register(self._configuration)
        self.figures = Shadow(scorer.model.name, scorer.bundle.version)

    def step(self, newest: int) -> None:
        """Score the newest payments. Any backlog is skipped for good."""
        if newest <= self.after:
            return
        start = max(self.after, newest - ROWS_PER_STEP)
        self.figures = replace(self.figures, skipped=self.figures.skipped + start - self.after)
        self.after = newest
        self._steering.refresh()
        scorer = self._steering.scorer
        needed = scorer.bundle.manifest.feature_names
        found = self._ledger.rebuilding.payments(range(start + 1, newest + 1), scorer.schema, needed)
        if not len(rows := ((found.actions != UNDECIDED) & ~found.lacks_history).nonzero()[0]):
            return
        payments = found.payments.take(rows)
        probabilities, decisions = scorer.decide(payments, None if found.history is None else found.history[rows])
        actions = decisions.actions
        scores = zip(found.seqs[rows].tolist(), probabilities.tolist(), actions.tolist(), strict=True)
        self._ledger.shadow_scores.add(self._configuration, scores)
        difference = strictness(actions) - strictness(found.actions[rows])
        self.figures = replace(
            self.figures,
            scored=self.figures.scored + len(rows),
            stricter=self.figures.stricter + int((difference > 0).sum()),
            milder=self.figures.milder + int((difference < 0).sum()),
        )

    def compare(self, settled: "pl.DataFrame") -> None:
        """Price the shadow's decisions and the live ones alike, on the settled payments that both scored."""
        import polars as pl  # Not loaded until there are labels.

        from fraudgate.monitoring.results import recorded_tariff

        seqs = settled["seq"].to_list()
        recorded = list(self._ledger.shadow_scores.actions(self._configuration, min(seqs), max(seqs)).items())
        both = settled.join(pl.DataFrame(recorded, {"seq": pl.Int64, "shadow": pl.Int64}, orient="row"), on="seq")
        cost = live_cost = 0.0
        if both.height:
            tariff, labels = recorded_tariff(self._ledger, both), both["label"].to_numpy()
            cost, live_cost = (
                float(tariff.incurred(both[side].to_numpy(), labels).sum()) for side in ("shadow", "decision")
            )
        self.figures = replace(self.figures, labelled=both.height, cost=cost, live_cost=live_cost)
