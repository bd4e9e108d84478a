"""Turning a fitted model into ONNX, and proving that nothing changed on the way."""

from typing import NamedTuple

import numpy as np
from sklearn.metrics import average_precision_score

from fraudgate.arrays import Floats, Matrix
from fraudgate.bundles.runtime import Graph
from fraudgate.errors import ModelError
from fraudgate_training.export.calibration import Calibration, Link
from fraudgate_training.export.fitted import Fitted
from fraudgate_training.export.graphs import GraphBuilder

PARITY_TOLERANCE = 2e-3
"""In log-odds, where an error in a tiny probability shows as clearly as any other."""
_PARITY_ROWS = 2000
INT8_TOLERANCE = 0.005
"""A model that would lose this much average precision in int8 stays in float32."""


class Served(NamedTuple):
    fitted: Fitted
    scores: Floats
    notes: tuple[str, ...] = ()


class Reasons(NamedTuple):
    graph: bytes
    base_score: float


def export(name: str, fitted: Fitted, calibration: Calibration, rows: Matrix, *, probe: bool = True) -> bytes:
    """Build one graph of the scaling, model and calibration, and check it against the model on and near `rows`."""
    builder = GraphBuilder(rows.shape[1])
    graph = calibration.finish(builder, fitted.add_score(builder))
    probes = _probes(fitted, rows) if probe else rows
    expected = calibration.log_odds(fitted.scores(probes))
    errors = np.abs(Graph(graph, work=fitted.work()).run("log_odds", probes) - expected)
    if not errors.max() <= PARITY_TOLERANCE:
        raise ModelError(
            f"The ONNX export of {name} differs from the trained model by up to {errors.max():.3g} in log-odds, so "
            "no bundle was written. Install the library versions in constraints.txt and train again."
        )
    return graph


def exported_scores(name: str, fitted: Fitted, link: Link, held_out: Matrix) -> Floats:
    """Raw scores of held-out rows as ONNX gives them, so that what is measured is what would be served."""
    graph = export(name, fitted, Calibration(link, 0.0, np.empty(0), np.ones(1)), held_out)
    return np.asarray(Graph(graph, work=fitted.work()).run("score", held_out), np.float64)


def served_form(name: str, fitted: Fitted, link: Link, held_out: Matrix, labels: Floats) -> Served:
    """Choose int8 if it ranks the held-out rows nearly as well as float32. Their scores are returned too."""
    scores = exported_scores(name, fitted, link, held_out)
    if (fast := fitted.in_int8()) is None:
        return Served(fitted, scores)
    fast_scores = exported_scores(name, fast, link, held_out)
    before, after = (average_precision_score(labels, each) for each in (scores, fast_scores))
    figures = f"its held-out average precision is {after:.4f} in int8 and {before:.4f} in float32"
    if before - after < INT8_TOLERANCE:
        return Served(fast, fast_scores, (f"{name} runs in int8, which is faster: {figures}.",))
    return Served(fitted, scores, (f"{name} stays in float32, which is slower: {figures}.",))


def export_reasons(name: str, fitted: Fitted, rows: Matrix, typical: Matrix) -> Reasons | None:
    builder = GraphBuilder(rows.shape[1])
    if (added := fitted.add_contributions(builder, typical)) is None:
        return None
    reasons = Reasons(builder.finish(contributions=added[0]), added[1])
    probes = _probes(fitted, rows)
    totals = Graph(reasons.graph, work=fitted.work()).run("contributions", probes).sum(axis=1) + reasons.base_score
    if not np.allclose(totals, fitted.scores(probes), rtol=1e-4, atol=PARITY_TOLERANCE):
        raise ModelError(f"The reasons of {name} do not add up to its score, so no bundle was written.")
    return reasons


def _probes(fitted: Fitted, rows: Matrix) -> Matrix:
    """Test rows: a sample of `rows`, copies with missing values, and copies at and one float32 step from splits."""
    random = np.random.default_rng(0)
    sample = rows[random.permutation(len(rows))[:_PARITY_ROWS]]
    few = sample[: _PARITY_ROWS // 10]
    probes = [sample, np.where(random.random(few.shape) < 0.1, np.float32(np.nan), few)]
    features, values = fitted.boundaries()
    chosen = random.permutation(len(features))[:_PARITY_ROWS]
    for towards in (np.float32(-np.inf), values[chosen], np.float32(np.inf)):
        moved = sample[np.arange(len(chosen)) % len(sample)]
        moved[np.arange(len(chosen)), features[chosen]] = np.nextafter(values[chosen], towards)
        probes.append(moved)
    return np.concatenate(probes)
