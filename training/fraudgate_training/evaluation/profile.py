"""The report's data page: what the rows look like, and why they get flagged."""

from collections import Counter

import msgspec
import numpy as np

from fraudgate.arrays import Floats, Ints
from fraudgate.decisions.reasons import reason_of
from fraudgate.decisions.scorer import Scorer
from fraudgate.times import iso
from fraudgate_training.evaluation.sample import Sample, chunks

_AMOUNT_LEVELS = {"10%": 0.1, "25%": 0.25, "median": 0.5, "75%": 0.75, "90%": 0.9, "99%": 0.99}
_AMOUNT_BINS = 30
_MOST_CODES = 12
_MOST_EXPLAINED = 1000
_EXPLAINING_WORK = 5_000_000


class Amounts(msgspec.Struct, frozen=True):
    total: float
    mean: float
    quantiles: dict[str, float]
    shares: list[float]
    """The share of payments in each bin of `amount_edges`. The outer bins include everything beyond them."""


class Profile(msgspec.Struct, frozen=True):
    payments: int
    frauds: int
    duplicates: int
    """Rows whose inputs repeat an earlier row's."""
    duplicate_frauds: int
    period: list[str]
    amount_edges: list[float]
    amounts: dict[str, Amounts]
    correlations: dict[str, float]
    """Pearson's r of each feature with the label, strongest first."""


class ReasonCount(msgspec.Struct, frozen=True):
    code: str
    meaning: str
    alerts: int
    frauds: int


class ReasonCounts(msgspec.Struct, frozen=True):
    alerts_explained: int
    codes: list[ReasonCount]


def profile(sample: Sample) -> Profile:
    dataset, times = sample.dataset, sample.dataset.payments.times
    labels, amounts = dataset.labels, dataset.payments.amounts
    sizes = np.abs(amounts[np.abs(amounts) > 0])
    edges, by_class = np.empty(0), {}
    if len(sizes):
        edges = np.geomspace(np.quantile(sizes, 0.001) / 1.5, np.quantile(sizes, 0.9999) * 1.5, _AMOUNT_BINS + 1)
        classes = {"legitimate": amounts[labels == 0], "fraudulent": amounts[labels == 1]}
        by_class = {name: _amounts(each, edges) for name, each in classes.items() if not np.isnan(each).all()}
    return Profile(
        payments=len(dataset),
        frauds=int(labels.sum()),
        duplicates=len(dataset) - int(dataset.groups.max()) - 1,
        duplicate_frauds=int(labels.sum()) - len(np.unique(dataset.groups[labels == 1])),
        period=[] if times is None else [iso(times.min()), iso(times.max())],
        amount_edges=edges.tolist(),
        amounts=by_class,
        correlations=_correlations(sample),
    )


def _amounts(amounts: Floats, edges: Floats) -> Amounts:
    amounts = amounts[~np.isnan(amounts)]
    quantiles = np.quantile(amounts, list(_AMOUNT_LEVELS.values())).tolist()
    shares = np.histogram(np.clip(np.abs(amounts), edges[0], edges[-1]), edges)[0] / len(amounts)
    named = dict(zip(_AMOUNT_LEVELS, quantiles, strict=True))
    return Amounts(float(amounts.sum()), float(amounts.mean()), named, shares.tolist())


def _correlations(sample: Sample) -> dict[str, float]:
    """Each feature is correlated over the rows that have it. Sums are taken in chunks, to bound memory."""
    manifest = sample.bundle.manifest
    encoder, typical = manifest.encoder(), np.array([feature.typical for feature in manifest.features])
    sums = np.zeros((5, len(typical)))
    for rows in chunks(sample.dataset):
        part = sample.dataset.take(rows)
        centred, frauds = part.matrix(encoder) - typical, part.labels == 1
        missing = np.isnan(centred)
        centred[missing] = 0
        counts = [len(each) - each.sum(axis=0) for each in (missing, missing[frauds])]
        sums += [*counts, centred.sum(axis=0), centred[frauds].sum(axis=0), np.einsum("ij,ij->j", centred, centred)]
    count, fraud_count, total, fraud_total, squares = sums
    spread = np.sqrt(np.fmax(count * squares - total**2, 0) * fraud_count * (count - fraud_count))
    found = np.clip((count * fraud_total - fraud_count * total) / np.where(spread > 0, spread, np.inf), -1, 1)
    return {manifest.features[at].name: float(found[at]) for at in np.argsort(-np.abs(found), kind="stable")}


def reason_counts(sample: Sample, scorer: Scorer, flagged: Ints, seed: int) -> ReasonCounts:
    """Count reason codes, on a random sample if there are many alerts. Codes name features, never their values."""
    most = int(np.clip(_EXPLAINING_WORK / (scorer.model.work + 1), 50, _MOST_EXPLAINED))
    part = sample.dataset.take(np.random.default_rng(seed).permutation(flagged)[:most])
    reasons = scorer.assess(part.payments, part.history).reasons if len(part) else {}
    alerts = Counter(reason.code for each in reasons.values() for reason in each)
    frauds = Counter(reason.code for row, each in reasons.items() if part.labels[row] for reason in each)
    steps = scorer.policy.rulebook.steps if scorer.policy.rulebook else ()
    meanings = {
        reason_of(step).code: step.reason for step in steps if step.mode == "live"
    } | scorer.explainer.catalogue()
    codes = [ReasonCount(code, meanings[code], count, frauds[code]) for code, count in alerts.most_common(_MOST_CODES)]
    return ReasonCounts(len(reasons), codes)
