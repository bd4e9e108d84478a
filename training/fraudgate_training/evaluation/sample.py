"""The labelled rows that a report is about, with each model's answers for them."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy.special import expit

from fraudgate.arrays import Floats, Ints
from fraudgate.bundles.bundle import Bundle
from fraudgate.bundles.runtime import Graph, Model
from fraudgate.decisions.loading import PolicyText, load_policy
from fraudgate.errors import DataError, SettingsError
from fraudgate.inputs.files.records import read_all, require_label
from fraudgate.inputs.files.table import Table
from fraudgate.jobs.plausibility import warnings_about
from fraudgate.jobs.scoring import history_of
from fraudgate.settings import Settings
from fraudgate.steering import pinned_policy
from fraudgate_training.data.dataset import Dataset, drawn_labels, rows_to_fit
from fraudgate_training.evaluation.overlap import trained_on_share

if TYPE_CHECKING:
    from fraudgate_training.fitting.pipeline import Training  # It loads libraries that `evaluate` has no use for.

_CHUNK_ROWS = 8192


@dataclass(frozen=True)
class Sample:
    """Arrays have a value for each row of the dataset, and NaN where a model is not measured on it."""

    bundle: Bundle
    dataset: Dataset
    probabilities: Mapping[str, Floats]
    scores: Mapping[str, Floats]
    """Used to rank the rows. Held-out probabilities come from several calibrations, which would change the order."""
    source: str
    trained_on_share: float = 0.0
    estimated_labels: int = 0
    is_held_out: bool = False
    """Whether these are the bundle's own training rows."""

    @classmethod
    def of_training(cls, training: "Training", tuned_on: Ints | None = None) -> Self:
        """Held-out rows, less any that helped to choose parameters."""
        probabilities = {name: candidate.probabilities for name, candidate in training.candidates.items()}
        source = f"Held-out predictions from training, by {training.split.description}."
        if tuned_on is not None:
            source += " Rows that tuning saw are left out."
            for each in probabilities.values():
                each[tuned_on] = np.nan
        scores = {name: candidate.scores for name, candidate in training.candidates.items()}
        return cls(training.bundle, training.dataset, probabilities, scores, source, is_held_out=True)

    @classmethod
    def of_file(
        cls,
        bundle: Bundle,
        path: Path,
        *,
        models: Sequence[str] = (),
        since: str | None = None,
        seed: int = 0,
        advance: Callable[[int], None] = lambda rows: None,
    ) -> Self:
        """Score a file as `fraudgate score` would, with the named models or all."""
        known = bundle.manifest.models
        if unknown := [name for name in models if name not in known]:
            raise SettingsError(
                f'{bundle.origin} has no model "{unknown[0]}". Give --models some of: {", ".join(known)}.'
            )
        # The policy may read fields that no model does.
        settings = Settings.load()
        table = Table(path)
        schema = load_policy(pinned_policy(settings) or PolicyText(), bundle.schema, (), settings.costs).schema
        require_label(table, schema)
        records = read_all(table, schema)
        rows, notes = rows_to_fit(records, table, schema, since)
        labels = drawn_labels(records.labels[rows], seed)
        if labels.min() == labels.max():
            raise DataError(
                f'{path}: "{schema.label}" marks {"every" if labels[0] else "no"} payment as a fraud, and a model is '
                "measured by how it tells the two kinds apart. Use a longer period."
            )
        if schema.entities and since is None:
            notes.append(
                "History starts empty at this file's first payment. To measure what a running service would do, "
                "put earlier payments in the file and give --since."
            )
        notes += warnings_about(bundle.manifest, records.payments)
        history = history_of(records, table, schema, rows)
        dataset = Dataset(schema, records.payments.take(rows), history, labels, tuple(notes))
        probabilities = _probabilities(bundle, dataset, [name for name in known if name in (models or known)], advance)
        source = f"The payments in {path.name}{f' from {since} on' if since else ''}, scored by the bundle's models."
        overlap = trained_on_share(bundle, dataset.payments)
        return cls(bundle, dataset, probabilities, probabilities, source, overlap, int(records.estimated[rows].sum()))


def chunks(dataset: Dataset) -> Iterator[Ints]:
    return (np.arange(at, min(at + _CHUNK_ROWS, len(dataset))) for at in range(0, len(dataset), _CHUNK_ROWS))


def _probabilities(
    bundle: Bundle, dataset: Dataset, names: Sequence[str], advance: Callable[[int], None]
) -> dict[str, Floats]:
    """An ensemble is fed its members' answers, so that a slow member runs once."""
    entries, encoder = bundle.manifest.models, bundle.manifest.encoder()
    singles = {member for name in names for member in entries[name].members or [name]}
    models = {name: Model(bundle, name, explaining=False) for name in {*singles, *names}}
    ensembles = {name: Graph(bundle.files[f"{name}.onnx"]) for name in names if entries[name].members}

    def score(rows: Ints) -> Floats:
        matrix = dataset.take(rows).matrix(encoder)
        log_odds = {name: models[name].log_odds(matrix) for name in singles}
        for name, graph in ensembles.items():
            members = np.stack([log_odds[member] for member in entries[name].members], axis=1, dtype=np.float32)
            log_odds[name] = graph.run("log_odds", members)
        return np.asarray(expit(np.array([log_odds[name] for name in names], np.float64)))

    parts = []
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        for part in pool.map(score, chunks(dataset)):
            parts.append(part)
            advance(part.shape[1])
    return dict(zip(names, np.concatenate(parts, axis=1), strict=True))
