"""One round of learning: read the settled window, refit the trees, update the DQN and write a challenger."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fraudgate.arrays import Flags
from fraudgate.bundles.bundle import Bundle
from fraudgate.bundles.manifest import Manifest
from fraudgate.bundles.store import Store
from fraudgate.features.encoder import features_of
from fraudgate.inputs.schema import Schema
from fraudgate.jobs.promotion import PairedTest, promote_if_better
from fraudgate.jobs.window import Window, read_window, settled, unit_hashes
from fraudgate.ledger import Ledger
from fraudgate.settings import Settings
from fraudgate.times import DAY
from fraudgate_training import detectors
from fraudgate_training.data.dataset import FEWEST_OF_A_CLASS, Dataset, drawn_labels
from fraudgate_training.detectors.xgboost import XGBoost
from fraudgate_training.evaluation.card import MODEL_CARD, model_card
from fraudgate_training.fitting import pipeline
from fraudgate_training.fitting.guards import Precedent
from fraudgate_training.fitting.splits import Fold, Split
from fraudgate_training.learning.bookmark import Bookmark, read_knowledge, write_knowledge

DEFAULT_MODELS = ("xgboost", "dqn")
_HELD_OUT = 0.25
_MOST_FOR_TEST = 0.25


class Round(NamedTuple):
    challenger: Bundle | None
    new_labels: int
    account: str


@dataclass(frozen=True, kw_only=True)
class Learner:
    store: Store
    ledger: Ledger
    settings: Settings
    models: Sequence[str] = ()
    trees: XGBoost = field(default_factory=XGBoost)
    window_seconds: float = 60 * DAY
    test_seconds: float = 3 * DAY
    """The newest settled payments are kept back for this long, so that a challenger can be tested at once."""
    seed: int = 0
    on_step: Callable[[str], None] = lambda step: None
    advance: Callable[[int], None] = lambda rows: None

    def __post_init__(self) -> None:
        if self.models:
            pipeline.choose(self.models)  # A misspelt name must not wait weeks for labels before it shows.

    def learn(self, now: float, *, afresh: bool = False) -> Round:
        """Nothing changes on disk until the challenger is whole, so a round that is cut short is simply run again."""
        manifest, previous = Bundle.read(self.store.current).manifest, self.store.challenger
        names = [feature.name for feature in features_of(manifest.input_schema)]
        blank = Bookmark(self.ledger.hasher.fingerprint, names)
        before = blank if afresh else blank.read(previous)
        window, after = self._read(manifest, before, now)
        fresh = before.unread(self.ledger, window)
        if len(window) and not fresh.any():
            return Round(None, 0, "No label has settled or changed since the last challenger.")
        labels = drawn_labels(window.labels, self.seed)
        dataset = Dataset(manifest.input_schema, window.payments, window.history, labels)
        folds = _split(dataset.schema, window)
        if min(np.sum(labels[rows] == label) for rows in folds.folds[0] for label in (0, 1)) < FEWEST_OF_A_CLASS:
            account = (
                f"Too few to learn from: {len(window):,} payments with {window.labels.sum():,.0f} frauds have settled "
                f"labels. An unreported approval settles after {dataset.schema.label_maturity_seconds / DAY:g} days."
            )
            return Round(None, 0, account)
        precedent = Precedent(manifest, window.reported, self.ledger.text_fields.hiders({}, dataset.schema))
        training = self._train(dataset, folds, precedent, fresh, None if before is blank else previous)
        # A schema without a time has no period of its own, and promotion needs one to tell which payments are later.
        manifest = training.bundle.manifest
        about = manifest.training.model_copy(update={"period": (float(window.times[0]), after.until)})
        bundle = Bundle.of(manifest.model_copy(update={"training": about}), training.bundle.files)

        def fill(folder: Path) -> None:
            bundle.write(folder)
            (folder / MODEL_CARD).write_text(model_card(replace(training, bundle=bundle)), encoding="utf-8")
            after.write(folder)
            if "dqn" in training.candidates:
                write_knowledge(folder, training.candidates["dqn"].fitted.knowledge)  # type: ignore[attr-defined]

        self.store.propose(bundle.version, fill)
        account = (
            f"Wrote challenger {bundle.version} ({bundle.manifest.default_model}) from {len(window):,} payments with "
            f"{about.frauds:,} frauds; {fresh.sum():,} labels were new."
        )
        return Round(bundle, int(fresh.sum()), account)

    def promote(self, now: float) -> PairedTest | None:
        """Test the store's challenger, unless it has served before: a rollback must not be undone by a timer."""
        folder = self.store.challenger
        if folder is None or folder.name in {move.after for move in self.store.moves()}:
            return None
        self.on_step("Testing the challenger")
        return promote_if_better(self.store, Bundle.read(folder), self.ledger, self.settings, now=now)

    def _read(self, serving: Manifest, before: Bookmark, now: float) -> tuple[Window, Bookmark]:
        self.on_step("Reading the ledger")
        payment, label = self.ledger.payments.newest(), self.ledger.labels.newest()
        chosen = settled(self.ledger, through=payment, now=now, span=self.window_seconds + self.test_seconds)
        window = read_window(self.ledger, serving.input_schema, chosen, self.advance)
        since = before.since
        if not serving.gives_probabilities and window.reported.any():
            since = float(window.times[window.reported].min())
        if since:
            window = window.take((window.times >= since).nonzero()[0])
        until = before.until
        if len(window):
            until = max(until, window.times[-1] - self.test_seconds, np.quantile(window.times, 1 - _MOST_FOR_TEST))
        after = Bookmark(before.ledger, before.features, payment, label, float(until), since)
        # A label that came in during the read belongs to the next round.
        return window.take(((window.times <= until) & ~after.relabelled(self.ledger, window)).nonzero()[0]), after

    def _train(
        self, dataset: Dataset, folds: Split, precedent: Precedent, fresh: Flags, previous: Path | None
    ) -> pipeline.Training:
        names = [*(self.models or [name for name in DEFAULT_MODELS if name in detectors.installed()])]
        if (scorer := self.settings.scorer) and scorer not in names:
            names += ["xgboost", "extra_trees", scorer] if scorer == detectors.ENSEMBLE else [scorer]
        chosen, ensemble = pipeline.choose(names)
        for at, detector in enumerate(chosen):
            if detector.name == self.trees.name:
                chosen[at] = self.trees
            elif detector.name == "dqn":
                from fraudgate_training.detectors.dqn import DQN  # TensorFlow is an extra.

                start = read_knowledge(previous) if previous else None
                unlearnt = fresh[folds.folds[0].fitting] if start else None
                chosen[at] = DQN(costs=self.settings.costs, start=start, fresh=unlearnt)
        return pipeline.train(
            dataset, chosen, ensemble=ensemble, seed=self.seed, on_step=self.on_step, folds=folds, precedent=precedent
        )


def _split(schema: Schema, window: Window) -> Split:
    """The same payments are held out in every round, or the DQN would be calibrated on rows that it remembers.

    They span the window, so that calibration sees the newest fraud too. One card's payments stay together.
    """
    numbers, description = window.seqs, "a fixed quarter of the payments"
    if schema.entities:
        name, columns = next(iter(schema.entities.items()))
        codes, found = window.payments.texts[columns[0]]
        owners = np.array([zlib.crc32(value.encode()) if value else -1 for value in found], np.int64)[codes]
        numbers = np.where(owners < 0, window.seqs, owners)
        description += f", keeping each {name}'s together"
    # A large window is sampled by the leading digits of the same hash, so the later digits are used here.
    held_out = unit_hashes(numbers) * 4096 % 1 < _HELD_OUT
    fold = Fold((~held_out).nonzero()[0], held_out.nonzero()[0])
    return Split([fold], description)
