"""Putting a finished training on disk, whole or not at all."""

from pathlib import Path

from fraudgate.arrays import Ints
from fraudgate.atomic import replacing
from fraudgate.bundles.bundle import MANIFEST
from fraudgate.decisions.costs import Costs
from fraudgate.errors import DataError
from fraudgate.settings import Settings
from fraudgate_training.evaluation import page
from fraudgate_training.evaluation.card import MODEL_CARD, model_card
from fraudgate_training.evaluation.operating import Limits
from fraudgate_training.evaluation.overlap import ROW_BITMAP, row_bitmap
from fraudgate_training.evaluation.report import Report, measure
from fraudgate_training.evaluation.sample import Sample
from fraudgate_training.fitting.pipeline import Training
from fraudgate_training.fitting.unlabelled import Unlabelled

_OUR_FILES = (MANIFEST, MODEL_CARD, page.PAGE, page.FIGURES, ROW_BITMAP)


def check_destination(out: Path) -> None:
    """Only an earlier bundle is ever replaced."""
    if not out.exists():
        return
    found = sorted(out.iterdir()) if out.is_dir() else [out]
    foreign = [path for path in found if path.name not in _OUR_FILES and path.suffix != ".onnx"]
    if foreign or (found and not (out / MANIFEST).is_file()):
        raise DataError(
            f"{(foreign or found)[0]} is no part of a bundle, and would be lost. Give --out a new or empty folder."
        )


def save(training: Training, out: Path, *, costs: Costs | None = None, tuned_on: Ints | None = None) -> Report:
    """The bundle with its model card and its report, which is at `costs` or else at those of the settings."""
    check_destination(out)
    manifest = training.bundle.manifest
    report = measure(
        Sample.of_training(training, tuned_on),
        costs or Settings.load().costs,
        manifest.default_model,
        limits=Limits(),
        learning_curves={name: candidate.fitted.learning_curves for name, candidate in training.candidates.items()},
        seed=manifest.training.seed,
    )
    with replacing(out) as draft:
        _write(training, draft)
        page.write(report, draft)
    return report


def save_unlabelled(training: Unlabelled, out: Path) -> None:
    check_destination(out)
    with replacing(out) as draft:
        _write(training, draft)


def _write(training: Training | Unlabelled, folder: Path) -> None:
    training.bundle.write(folder)
    (folder / MODEL_CARD).write_text(model_card(training), encoding="utf-8")
    (folder / ROW_BITMAP).write_bytes(row_bitmap(training.dataset.payments))
