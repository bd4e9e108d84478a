"""Payments for the `plain` bundle whose fraud can change, sent through a real gate."""

import numpy as np

from fraudgate.decisions.costs import Costs
from fraudgate.decisions.scorer import Scorer
from fraudgate.gate import Gate
from fraudgate.inputs.labels import NewLabel


def payments(rows, seed, *, new_pattern=False):
    """Like the bundle's training rows. With `new_pattern`, a high `noise` is fraud too."""
    random = np.random.default_rng(seed)
    old = random.random(rows) < 0.03
    a, b, c, noise = random.normal(size=(4, rows)) + np.outer([2.5, -2, 0, 0], old)
    gaps, amounts = random.random(rows) < 0.1 + 0.3 * old, random.lognormal(3, 1, rows)
    made = [
        {"transaction_id": f"{seed}-{at}", "a": a[at], "b": b[at], "c": None if gaps[at] else c[at]}
        | {"noise": noise[at], "Amount": amounts[at]}
        for at in range(rows)
    ]
    return made, old | (new_pattern & (noise > 1.6))


def decide(ledger, bundle, transactions):
    return Gate(Scorer(bundle, costs=Costs(), cold_start=True), ledger).score_batch(transactions)


def report(ledger, results, frauds, told=None):
    """File the labels of the results, or of those for which `told` is true."""
    rows = range(len(results)) if told is None else np.flatnonzero(told)
    ledger.labels.load([NewLabel(results[row].transaction_id, bool(frauds[row])) for row in rows])


def flagged(results):
    return np.array([result.decision != "approve" for result in results])
