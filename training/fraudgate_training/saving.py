"""Putting a finished training on disk, whole or not at all."""

from pathlib import Path

from fraudgate.atomic import replacing
from fraudgate.bundle import MANIFEST
from fraudgate.errors import DataError
from fraudgate_training.card import MODEL_CARD, model_card
from fraudgate_training.pipeline import Training

_OUR_FILES = (MANIFEST, MODEL_CARD)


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


def save(training: Training, out: Path) -> None:
    check_destination(out)
    with replacing(out) as draft:
        training.bundle.write(draft)
        (draft / MODEL_CARD).write_text(model_card(training), encoding="utf-8")
