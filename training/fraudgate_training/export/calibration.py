"""From a model's raw score to the probability of fraud at the real fraud rate."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from fraudgate.arrays import Floats
from fraudgate_training.export.graphs import DOUBLE, FLOAT, GraphBuilder

Link = Literal["identity", "logit", "log"]
"""The transform that makes a raw score resemble log-odds: logit for a vote share, and log for a distance."""

LOG_ODDS_RANGE = (-25.0, 15.0)
"""Keeps a float32 probability strictly between 0 and 1."""
_VOTE_FLOOR = 1e-3
_FRAUDS_PER_SEGMENT = 60
_MOST_SEGMENTS = 4
_LEAST_SLOPE = 1e-3
_STIFFNESS = 2.0


def linked(scores: Floats, link: Link) -> Floats:
    if link == "logit":
        return np.log((scores + _VOTE_FLOOR) / (1 + _VOTE_FLOOR - scores))
    return np.log(scores + 1) if link == "log" else scores


@dataclass(frozen=True)
class Calibration:
    """Log-odds as a rising, piecewise-linear function of the linked score.

    With one segment this is Platt scaling. More frauds buy more segments, and a penalty on each change of
    slope keeps the line straight unless the data insist. It never reorders two scores.
    """

    link: Link
    intercept: float
    knots: Floats
    slopes: Floats

    @classmethod
    def fit(cls, scores: Floats, labels: Floats, link: Link) -> Self:
        """`scores` must be for rows that the model was not fitted on, at the real fraud rate."""
        values = linked(scores, link)
        frauds, legitimate = labels.sum(), (1 - labels).sum()
        segments = int(np.clip(frauds // _FRAUDS_PER_SEGMENT, 1, _MOST_SEGMENTS))
        # Most frauds score high, but thresholds lie among the low ones, so the knots crowd there.
        knots = np.unique(np.quantile(values[labels == 1], [0.15, 0.3, 0.6][: segments - 1]))
        centre, spread = values.mean(), max(float(np.ptp(values)) / 16, 1e-6)
        points, where = np.unique(np.round((values - centre) / spread, 3), return_inverse=True)
        # Platt's softened targets keep the fit finite when the classes separate.
        targets = np.where(labels == 1, (frauds + 1) / (frauds + 2), 1 / (legitimate + 2))
        counts, positives = np.bincount(where), np.bincount(where, targets)
        basis = np.c_[np.ones(len(points)), _segments(points, (knots - centre) / spread)]

        def loss(weights: Floats) -> tuple[float, Floats]:
            log_odds, bends = basis @ weights, np.diff(weights[1:])
            gradient = basis.T @ (counts * expit(log_odds) - positives)
            gradient[1:] -= 2 * _STIFFNESS * np.diff(np.r_[0, bends, 0])
            return counts @ np.logaddexp(0, log_odds) - positives @ log_odds + _STIFFNESS * bends @ bends, gradient

        start = np.r_[logit(targets.mean()), np.full(len(knots) + 1, 0.5)]
        bounds = [(None, None), *[(_LEAST_SLOPE, None)] * (len(knots) + 1)]
        weights = minimize(loss, start, jac=True, bounds=bounds, method="L-BFGS-B", options={"ftol": 1e-13}).x
        return cls(link, float(weights[0] - weights[1:].sum() * centre / spread), knots, weights[1:] / spread)

    def log_odds(self, scores: Floats) -> Floats:
        line = self.intercept + _segments(linked(scores, self.link), self.knots) @ self.slopes
        return np.asarray(np.clip(line, *LOG_ODDS_RANGE))

    def probabilities(self, scores: Floats) -> Floats:
        return np.asarray(expit(self.log_odds(scores)))

    def finish(self, graph: GraphBuilder, score: str) -> bytes:
        """End a graph whose raw `score` has one column. Doubles keep a row's answer the same in any batch."""

        def double(value: Floats | float) -> str:
            return graph.constant(value, np.float64)

        value = graph.op("Cast", score, to=DOUBLE)
        if self.link == "logit":
            against = graph.op("Sub", double(1 + _VOTE_FLOOR), value)
            value = graph.op("Log", graph.op("Div", graph.op("Add", value, double(_VOTE_FLOOR)), against))
        elif self.link == "log":
            value = graph.op("Log", graph.op("Add", value, double(1.0)))
        if len(self.knots):
            value = graph.op("Max", value, double(np.r_[-np.inf, self.knots]))
            value = graph.op("Min", value, double(np.r_[self.knots, np.inf]))
        line = graph.op("Add", graph.op("MatMul", value, double(self.slopes)), double(self.intercept))
        log_odds = graph.op("Clip", line, *map(double, LOG_ODDS_RANGE))
        return graph.finish(
            probability=graph.op("Cast", graph.op("Sigmoid", log_odds), to=FLOAT),
            log_odds=graph.op("Cast", log_odds, to=FLOAT),
            score=graph.op("Reshape", score, graph.integers([-1])),
        )


def _segments(values: Floats, knots: Floats) -> Floats:
    return np.clip(values[:, None], np.r_[-np.inf, knots], np.r_[knots, np.inf])
