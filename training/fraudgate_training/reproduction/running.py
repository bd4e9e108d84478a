"""Running the parts of `fraudgate reproduce`, and keeping what each one finds."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import msgspec

from fraudgate.atomic import replacing
from fraudgate.errors import DataError, SettingsError
from fraudgate_training import detectors
from fraudgate_training.reproduction.study import Finding, Study

RESULTS = "results.md"
PARTS = {
    "trees": "comparison.trees",
    "costs": "comparison.costs",
    "others": "classical.others",
    "chronological": "variants.chronological",
    "ratios": "variants.ratios",
    "cleaning": "variants.cleaning",
    "weights": "variants.weights",
    "gaussian": "anomaly.gaussian",
    "cnn": "comparison.cnn",
    "dqn": "dqn.run",
}
"""Each is imported only when it runs, since some need TensorFlow."""
_ULB_COUNTS = (284_807, 492)


class _Kept(msgspec.Struct):
    data: str
    findings: list[Finding]


def choose(names: Sequence[str], out: Path, balanced_data: Path | None) -> list[str]:
    """The parts to run. Mistakes are found here, before any long work."""
    if unknown := [name for name in names if name not in PARTS]:
        raise SettingsError(f'There is no part "{unknown[0]}". Choose from {", ".join(PARTS)}.')
    if missing := [name for name in names if name in _unavailable()]:
        raise SettingsError(f"The {missing[0]} part needs TensorFlow. Install fraudgate with the [cnn] extra.")
    if out.is_file():
        raise DataError(f"{out} is a file. Give --out a folder.")
    if balanced_data and not balanced_data.is_file():
        raise DataError(f"{balanced_data} is not a file. Correct --balanced-data, or leave it out.")
    return list(dict.fromkeys(names)) or [name for name in PARTS if name not in _unavailable()]


def _unavailable() -> Sequence[str]:
    return [name for name in detectors.NEED_TENSORFLOW if name not in detectors.installed()]


def cautions(study: Study) -> list[str]:
    found = [f"The {' and '.join(_unavailable())} parts need the [cnn] extra."] if _unavailable() else []
    if (counts := (len(study.labels), int(study.labels.sum()))) != _ULB_COUNTS:
        found.append(
            "Warning: this file has {:,} rows and {:,} frauds, and the papers' has {:,} and {:,}, so the figures "
            "cannot be compared with theirs. `fraudgate fetch ulb` gets that file.".format(*counts, *_ULB_COUNTS)
        )
    return found


def run(study: Study, name: str) -> str:
    """Run one part, keep its findings as <name>.json, and bring the page of all results up to date."""
    module, function = PARTS[name].split(".")
    findings = getattr(import_module(f"{__package__}.{module}"), function)(study)
    with replacing(study.folder / f"{name}.json") as draft:
        draft.write_bytes(msgspec.json.format(msgspec.json.encode(_Kept(study.digest, findings))))
    texts = [finding.text() for part in PARTS for finding in _kept(study, part)]
    with replacing(study.folder / RESULTS) as draft:
        draft.write_text("\n\n".join(["# The papers, reproduced", *cautions(study), *texts]) + "\n", encoding="utf-8")
    return "\n\n".join(finding.text() for finding in findings)


def _kept(study: Study, name: str) -> list[Finding]:
    try:
        kept = msgspec.json.decode((study.folder / f"{name}.json").read_bytes(), type=_Kept)
    except (FileNotFoundError, msgspec.DecodeError):
        return []
    return kept.findings if kept.data == study.digest else []
