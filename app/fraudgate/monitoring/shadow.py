"""Scoring a second bundle on decisions that are already recorded and answered, so that it cannot touch one."""

from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from fraudgate.bundles.bundle import Bundle
from fraudgate.decisions.scorer import Scorer
from fraudgate.errors import BundleError
from fraudgate.features.history.recipe import Recipe
from fraudgate.inputs.schema import Schema
from fraudgate.ledger import Ledger
from fraudgate.ledger.configurations import Policy
from fraudgate.ledger.rebuilding import Recorded, missing_input, rebuild
from fraudgate.monitoring.figures import Shadow
from fraudgate.settings import Settings

if TYPE_CHECKING:
    import polars as pl

ROWS_PER_STEP = 1000
_LATEST = """SELECT seq, decision, policy, event_time, inputs, features FROM payments
    WHERE seq > ? AND seq <= ? AND decision IS NOT NULL"""
_RECORDED = "SELECT payment, decision FROM shadow_scores WHERE payment >= ? AND payment <= ? AND policy = ?"


def shadow_scorer(folder: Path, live: Schema, settings: Settings) -> Scorer:
    bundle = Bundle.read(folder)
    cause = missing_input(live, bundle.schema)
    if Recipe.of(bundle.schema) not in (None, Recipe.of(live)):
        cause = cause or "its history features are for other entities, or another label_delay"
    if cause:
        raise BundleError(f"{folder} cannot shadow the live bundle: {cause}. Train it with the live bundle's schema.")
    model = settings.scorer if settings.scorer in bundle.manifest.models else None
    return Scorer(bundle, costs=settings.costs, model=model)


class Follower:
    """Follows the ledger from payment `after` on."""

    def __init__(self, ledger: Ledger, scorer: Scorer, after: int) -> None:
        self._ledger, self._scorer, self.after = ledger, scorer, after
        self._policy = Policy.of(scorer.bundle, scorer.model.name, scorer.costs)
        ledger.register(self._policy)
        self.figures = Shadow(scorer.model.name, scorer.bundle.version)

    def step(self, newest: int) -> None:
        """Score the newest payments. A backlog is skipped, and never worked off."""
        if newest <= self.after:
            return
        start = max(self.after, newest - ROWS_PER_STEP)
        self.figures = replace(self.figures, skipped=self.figures.skipped + start - self.after)
        self.after = newest
        found = self._ledger.connection.execute(_LATEST, [start, newest])
        scorer = self._scorer
        rows, payments, history, undescribed = rebuild(
            self._ledger, scorer.schema, [Recorded(*row[2:]) for row in found]
        )
        if undescribed.all():
            return
        probabilities = scorer.model.probabilities(scorer.encoder.matrix(payments, history)[~undescribed])
        decisions = scorer.costs.decide(probabilities, payments.amounts[~undescribed]).decisions
        seqs, live = zip(*[found[row][:2] for row in rows[~undescribed].tolist()], strict=True)
        scores = zip(seqs, [self._policy.id] * len(seqs), probabilities.tolist(), decisions.tolist(), strict=True)
        # Replicas all follow the same ledger, so another may have been first.
        self._ledger.connection.insert("shadow_scores", list(scores), "ON CONFLICT DO NOTHING")
        self.figures = replace(
            self.figures,
            scored=self.figures.scored + len(seqs),
            stricter=self.figures.stricter + int((decisions > live).sum()),
            milder=self.figures.milder + int((decisions < live).sum()),
        )

    def compare(self, settled: "pl.DataFrame") -> None:
        """Price its decisions and the live ones, on those of the settled payments that it scored."""
        import polars as pl  # Not loaded until there are labels.

        from fraudgate.monitoring.results import cost_of

        span = [settled["seq"].min(), settled["seq"].max(), self._policy.id]
        recorded = self._ledger.connection.execute(_RECORDED, span)
        both = settled.join(pl.DataFrame(recorded, {"seq": pl.Int64, "shadow": pl.Int64}, orient="row"), on="seq")
        costs = self._scorer.costs
        self.figures = replace(
            self.figures,
            labelled=both.height,
            cost=cost_of(both, costs, decision="shadow"),
            live_cost=cost_of(both, costs),
        )
