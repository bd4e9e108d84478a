"""Each model's figures at the costs in force, and each pair of models on the rows that both were measured on."""

from itertools import combinations
from time import perf_counter
from typing import NamedTuple

import msgspec
import numpy as np
from scipy.special import expit
from scipy.stats import beta

from fraudgate.arrays import Flags, Floats, Ints, Matrix
from fraudgate.bundles.runtime import Model
from fraudgate.decisions.actions import APPROVE, CHALLENGE, REVIEW
from fraudgate.decisions.whatif import Scored
from fraudgate.times import DAY
from fraudgate_training.data.dataset import Dataset
from fraudgate_training.evaluation.metrics import (
    Confusion,
    Estimate,
    McNemar,
    Ranking,
    card_precision,
    holm,
    ratio_of_totals,
    total,
)
from fraudgate_training.evaluation.sample import Sample

_CURVE_POINTS = 120
_RELIABILITY_EDGES = [1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 0.6, 0.9]
_THRESHOLDS = np.r_[expit(np.linspace(-11.6, 5, 119)), 1]
_FEWEST_EXPECTED = 3
_CARD_NAMES = ("card", "customer", "account")
_TIMING_SECONDS = 0.02


class Band(msgspec.Struct, frozen=True):
    """Payments with similar probabilities, and how many of them were frauds."""

    payments: int
    frauds: int
    predicted: float
    observed: Estimate


class CardPrecision(msgspec.Struct, frozen=True):
    k: int
    value: float
    best_possible: float


class Performance(msgspec.Struct, frozen=True, omit_defaults=True):
    payments: int
    frauds: int
    expected_frauds: float
    confusion: Confusion
    """A payment is flagged if it is not approved."""
    reviews: int
    metrics: dict[str, Estimate]
    cost: float
    cost_of_approving_all: float
    saving: Estimate
    saved_share: Estimate
    card_precision: CardPrecision | None
    single_row_microseconds: float
    batch_row_microseconds: float
    curve: dict[str, list[float]]
    cost_curve: dict[str, list[float]]
    reliability: list[Band]
    challenges: int = 0


class Comparison(msgspec.Struct, frozen=True):
    first: str
    second: str
    payments: int
    only_first_right: int
    only_second_right: int
    p_value: float
    adjusted_p_value: float
    second_saves: Estimate
    """The first model's cost minus the second's."""


class Outcome(NamedTuple):
    """What one model's decisions came to, for each row of the sample."""

    measured: Flags
    decisions: Ints
    incurred: Floats
    missed: Floats
    refused: Floats
    """What missing each payment as a fraud would cost in its segment, and what declining it wrongly would."""

    @classmethod
    def of(cls, scored: Scored) -> "Outcome":
        decisions = scored.decisions_at(scored.policy.costs)
        missed, refused = (np.broadcast_to(each, len(scored)) for each in decisions.tariff.prices[:2])
        return cls(~scored.without_probability, decisions.actions, decisions.incurred(scored.labels), missed, refused)


def performance(sample: Sample, model: str, outcome: Outcome, *, cards_per_day: int, seed: int) -> Performance:
    dataset, rows = sample.dataset, outcome.measured
    labels, probabilities, scores = dataset.labels[rows], sample.probabilities[model][rows], sample.scores[model][rows]
    confusion, ranking = Confusion.of(labels, outcome.decisions[rows] != APPROVE), Ranking(labels, scores)
    missed, refused = outcome.missed[rows], outcome.refused[rows]
    saved = missed * labels - outcome.incurred[rows]
    matrix = dataset.take(rows.nonzero()[0][:1024]).matrix(sample.bundle.manifest.encoder())
    graph = Model(sample.bundle, model, explaining=False)
    single = _microseconds_per_row(graph, matrix, 1)
    return Performance(
        payments=len(labels),
        frauds=int(labels.sum()),
        expected_frauds=float(probabilities.sum()),
        confusion=confusion,
        reviews=int(np.sum(outcome.decisions[rows] == REVIEW)),
        challenges=int(np.sum(outcome.decisions[rows] == CHALLENGE)),
        metrics=confusion.estimates(seed) | ranking.estimates(seed),
        cost=float(outcome.incurred[rows].sum()),
        cost_of_approving_all=float((missed * labels).sum()),
        saving=total(saved, seed),
        saved_share=ratio_of_totals(saved, missed * labels, seed),
        card_precision=_card_precision(dataset, rows, sample.scores[model], cards_per_day),
        single_row_microseconds=single,
        batch_row_microseconds=_microseconds_per_row(graph, matrix, 8 if single > 100 else 256),
        curve={name: points.tolist() for name, points in ranking.curve(_CURVE_POINTS).items()},
        cost_curve=_cost_curve(probabilities, missed * labels, refused * (1 - labels)),
        reliability=_reliability(labels, probabilities),
    )


def comparisons(labels: Floats, outcomes: dict[str, Outcome], seed: int) -> list[Comparison]:
    found = []
    for (first, one), (second, other) in combinations(outcomes.items(), 2):
        rows = one.measured & other.measured
        test = McNemar.of(labels[rows], one.decisions[rows] != APPROVE, other.decisions[rows] != APPROVE)
        saves = total(one.incurred[rows] - other.incurred[rows], seed)
        found.append(Comparison(first, second, int(rows.sum()), *test, test.p_value, test.p_value, saves))
    adjusted = holm([pair.p_value for pair in found])
    return [msgspec.structs.replace(pair, adjusted_p_value=p) for pair, p in zip(found, adjusted, strict=True)]


def _cost_curve(probabilities: Floats, if_approved: Floats, if_declined: Floats) -> dict[str, list[float]]:
    """The cost of declining above one threshold, with no other action and no rule."""
    first_approving = np.searchsorted(_THRESHOLDS, probabilities)
    change = np.bincount(first_approving, if_approved - if_declined, len(_THRESHOLDS))
    return {"threshold": _THRESHOLDS.tolist(), "cost": (if_declined.sum() + change.cumsum()).tolist()}


def _reliability(labels: Floats, probabilities: Floats) -> list[Band]:
    """Bands widen by steps of three, since even ones would put nearly every payment in the first.

    A band with too few expected frauds is merged with the next. The intervals are Clopper and Pearson's.
    """
    narrow = np.searchsorted(_RELIABILITY_EDGES, probabilities)
    joined, band, gathered = [], 0, 0.0
    for each in np.bincount(narrow, probabilities):
        joined.append(band)
        gathered += each
        if gathered >= _FEWEST_EXPECTED:
            band, gathered = band + 1, 0.0
    bands = np.minimum(joined, max(band - 1, 0))[narrow]
    counts, frauds, expected = (np.bincount(bands, weights) for weights in (None, labels, probabilities))
    lows = np.nan_to_num(beta.ppf(0.025, frauds, counts - frauds + 1), nan=0)
    highs = np.nan_to_num(beta.ppf(0.975, frauds + 1, counts - frauds), nan=1)
    columns = (column.tolist() for column in (counts, frauds, expected, lows, highs))
    return [
        Band(count, int(seen), predicted / count, Estimate(seen / count, low, high))
        for count, seen, predicted, low, high in zip(*columns, strict=True)
        if count
    ]


def _card_precision(dataset: Dataset, rows: Flags, scores: Floats, k: int) -> CardPrecision | None:
    entities, payments = dataset.schema.entities, dataset.payments
    named = [columns for word in _CARD_NAMES for name, columns in entities.items() if word in name.lower()]
    if not named or payments.times is None:
        return None
    cards = np.zeros(len(dataset), np.int64)
    for codes, values in (payments.texts[column] for column in named[0]):
        rows = rows & np.array([value is not None for value in values])[codes]
        cards = np.unique(cards * len(values) + codes, return_inverse=True)[1] if cards.any() else codes
    if not rows.any():
        return None
    labels, days = dataset.labels[rows], (payments.times[rows] // DAY).astype(np.int64)
    found = card_precision(labels, {"model": scores[rows], "perfect": labels}, cards[rows], days, k)
    return CardPrecision(k, found["model"], max(found.values()))


def _microseconds_per_row(model: Model, matrix: Matrix, batch: int) -> float:
    """Time several calls and take the lower quartile, which a busy machine disturbs least."""
    times: list[float] = []
    until = perf_counter() + _TIMING_SECONDS
    while len(times) < 5 or perf_counter() < until:
        rows = matrix[len(times) * batch % len(matrix) :][:batch]
        started = perf_counter()
        model.probabilities(rows)
        times.append((perf_counter() - started) / len(rows))
    return float(np.quantile(times, 0.25)) * 1e6
