"""From a dataset to a bundle: split, fit, calibrate, export and check."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit
from sklearn.metrics import average_precision_score, roc_auc_score

from fraudgate.arrays import Flags, Floats, Matrix
from fraudgate.bundles.bundle import Bundle
from fraudgate.bundles.manifest import ANOMALY_MODEL, Distribution, ModelEntry
from fraudgate.bundles.runtime import Graph
from fraudgate.errors import SettingsError
from fraudgate.features.encoder import Encoder
from fraudgate_training import detectors
from fraudgate_training.data.dataset import Dataset
from fraudgate_training.detectors import ENSEMBLE
from fraudgate_training.detectors.base import Detector
from fraudgate_training.detectors.ensemble import Mean
from fraudgate_training.export.calibration import Calibration, Link
from fraudgate_training.export.convert import export, export_reasons, served_form
from fraudgate_training.export.fitted import Fitted
from fraudgate_training.fitting import reference
from fraudgate_training.fitting.assembly import Exported, assemble
from fraudgate_training.fitting.encoding import fit_encoding
from fraudgate_training.fitting.guards import Guarding, Precedent, fit_guards
from fraudgate_training.fitting.splits import Split, split

FAST_WORK = 1400
"""The most work per row that leaves /score three times as fast as a plain FastAPI route. It is counted and
not timed, so that the default scorer does not depend on the machine or its load."""


@dataclass
class Candidate:
    """One model on its way into the bundle. Arrays have a value for each row, NaN unless it was held out."""

    link: Link
    scores: Floats
    fitted: Fitted = field(init=False)
    calibration: Calibration = field(init=False)
    log_odds: Floats = field(init=False)
    """Calibrated without the row's own label, so that metrics computed from them are not optimistic."""
    members: list[str] = field(default_factory=list)
    work: float = 0.0
    notes: tuple[str, ...] = ()

    @property
    def held_out(self) -> Flags:
        return ~np.isnan(self.scores)

    @property
    def probabilities(self) -> Floats:
        return np.asarray(expit(self.log_odds))


@dataclass(frozen=True)
class Training:
    bundle: Bundle
    dataset: Dataset
    split: Split
    candidates: dict[str, Candidate]
    clearly_better: list[str]
    """Models that beat the default scorer on validation, but are too slow to be the default."""
    guarding: Guarding


def choose(names: Sequence[str] | None) -> tuple[list[Detector], bool]:
    """The detectors behind a list of model names, and whether to add their ensemble."""
    names = list(dict.fromkeys(names or detectors.installed()))
    if names == [ENSEMBLE]:
        names = detectors.installed()
    # Every reply has an anomaly score, so every bundle has the Gaussian.
    chosen = [detectors.create(name) for name in dict.fromkeys([*names, ANOMALY_MODEL]) if name != ENSEMBLE]
    if ENSEMBLE in names and sum(detector.supervised for detector in chosen) < 2:
        raise SettingsError("An ensemble needs two supervised models. Add xgboost and extra_trees to --models.")
    return chosen, ENSEMBLE in names


def train(
    dataset: Dataset,
    chosen: Sequence[Detector],
    *,
    ensemble: bool = False,
    seed: int = 0,
    folds: Split | None = None,
    precedent: Precedent | None = None,
    on_step: Callable[[str], None] = lambda step: None,
) -> Training:
    folds = folds or split(dataset, seed)
    candidates = {detector.name: Candidate(detector.link, np.full(len(dataset), np.nan)) for detector in chosen}
    for number, fold in enumerate(folds.folds, start=1):
        due = [detector for detector in chosen if not detector.slow_to_fit or number == len(folds.folds)]
        fitting = dataset.take(fold.fitting)
        categories, matrix = fit_encoding(fitting)
        held_out = dataset.take(fold.held_out).matrix(Encoder(dataset.schema, categories))
        for detector in due:
            on_step(f"Fitting {detector.name}, fold {number} of {len(folds.folds)}")
            candidate = candidates[detector.name]
            fitted = detector.fit(matrix, fitting.labels, seed)
            candidate.fitted, candidate.scores[fold.held_out], candidate.notes = served_form(
                detector.name, fitted, detector.link, held_out, dataset.labels[fold.held_out]
            )

    categories, matrix = fit_encoding(dataset)
    for detector in chosen:
        candidate = candidates[detector.name]
        if not detector.slow_to_fit:
            on_step(f"Fitting {detector.name} on all rows")
            candidate.fitted = detector.fit(matrix, dataset.labels, seed)
        candidate.work = candidate.fitted.work()
        _calibrate(candidate, dataset)
    if ensemble:
        members = [detector.name for detector in chosen if detector.supervised]
        mean = Candidate("identity", np.mean([candidates[name].log_odds for name in members], axis=0), members=members)
        mean.fitted, mean.work = Mean(), sum(candidates[name].work for name in members)
        _calibrate(mean, dataset)
        candidates[ENSEMBLE] = mean

    on_step("Setting the guards")
    guarding = fit_guards(dataset, precedent)
    on_step("Exporting and checking")
    served = dataset.matrix(Encoder(dataset.schema, categories)) if categories else matrix
    default, clearly_better = _default(candidates, dataset.labels)
    known = reference.known_inputs(served, dataset.labels == 1)
    # Parity is hardest to keep on frauds, which a plain sample would hardly include.
    probes = served[np.r_[folds.folds[-1].held_out[:1500], dataset.labels.nonzero()[0][:500]]]
    features = reference.feature_references(dataset, served)
    files, entries = _export(candidates, dataset.labels, probes, known, reference.typical_row(features))
    models = Exported(categories, features, known, files, entries, default, dataset.labels == 1)
    bundle = assemble(dataset, served, models, guarding, seed=seed, validation=folds.description)
    return Training(bundle, dataset, folds, candidates, clearly_better, guarding)


def _calibrate(candidate: Candidate, dataset: Dataset) -> None:
    rows = candidate.held_out.nonzero()[0]
    scores, labels, parts = candidate.scores[rows], dataset.labels[rows], dataset.groups[rows] % 5
    candidate.calibration = Calibration.fit(scores, labels, candidate.link)
    candidate.log_odds = np.full(len(dataset), np.nan)
    for part in range(5):
        others = (parts != part) if 0 < labels[parts != part].sum() < np.sum(parts != part) else parts >= 0
        without = Calibration.fit(scores[others], labels[others], candidate.link)
        candidate.log_odds[rows[parts == part]] = without.log_odds(scores[parts == part])


def _export(
    candidates: dict[str, Candidate], labels: Floats, probes: Matrix, known: Matrix, typical: Matrix
) -> tuple[dict[str, bytes], dict[str, ModelEntry]]:
    files: dict[str, bytes] = {}
    opened: dict[str, Graph] = {}
    entries = {}

    def inputs_of(candidate: Candidate, rows: Matrix) -> Matrix:
        members = [opened[member].run("log_odds", rows) for member in candidate.members]
        return np.stack(members, axis=1) if members else rows

    for name, candidate in candidates.items():
        rows = inputs_of(candidate, probes)
        files[f"{name}.onnx"] = export(name, candidate.fitted, candidate.calibration, rows, probe=not candidate.members)
        opened[name] = Graph(files[f"{name}.onnx"], work=candidate.work)
        base_score = base_log_odds = None
        if reasons := export_reasons(name, candidate.fitted, rows, typical):
            files[f"{name}.reasons.onnx"], base_score = reasons
            base_log_odds = float(candidate.calibration.log_odds(np.array([base_score]))[0])
        truth, scores = labels[candidate.held_out], candidate.scores[candidate.held_out]
        metrics = {
            "rows": len(truth),
            "frauds": truth.sum(),
            "expected_frauds": np.nansum(candidate.probabilities),
            "average_precision": average_precision_score(truth, scores),
            "roc_auc": roc_auc_score(truth, scores),
            "log_loss": np.nanmean(_log_losses(candidate, labels)),
        }
        entries[name] = ModelEntry(
            members=tuple(candidate.members),
            base_score=base_score,
            base_log_odds=base_log_odds,
            work=round(candidate.work, 1),
            metrics={metric: float(f"{value:.7g}") for metric, value in metrics.items()},
            scores=Distribution.of(candidate.calibration.probabilities(scores), reference.SCORE_EDGES),
            known_log_odds=opened[name].run("log_odds", inputs_of(candidate, known)).tolist(),
        )
    return files, entries


def _log_losses(candidate: Candidate, labels: Floats) -> Floats:
    with np.errstate(invalid="ignore"):
        return np.asarray(np.logaddexp(0, candidate.log_odds * (1 - 2 * labels)))


def _default(candidates: dict[str, Candidate], labels: Floats) -> tuple[str, list[str]]:
    """Log loss decides, as it is the cost of the decisions averaged over every ratio of costs."""
    losses = {name: _log_losses(candidate, labels) for name, candidate in candidates.items()}
    # The Gaussian is in every bundle, so it must not win just by being the only fast one.
    rivals = [name for name in candidates if name != ANOMALY_MODEL]
    fast = [name for name in rivals if candidates[name].work <= FAST_WORK]
    eligible = [*(fast or sorted(rivals, key=lambda name: candidates[name].work)[:1]), ANOMALY_MODEL]

    def gain(name: str, over: str, standard_errors: float) -> bool:
        gains = (losses[over] - losses[name])[candidates[name].held_out & candidates[over].held_out]
        return bool(gains.mean() > standard_errors * gains.std() / np.sqrt(len(gains)))

    default, *others = sorted(eligible, key=lambda name: (name == ANOMALY_MODEL, -candidates[name].held_out.sum()))
    for name in others:
        # A model with one hold-out was measured on few frauds, so it needs a margin to rule out luck.
        if gain(name, default, 2 * (candidates[name].held_out.sum() < candidates[default].held_out.sum())):
            default = name
    return default, [name for name in candidates if name not in eligible and gain(name, default, 2)]
