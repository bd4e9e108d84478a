"""The test that a challenger must pass: it costs less than the current bundle, on payments that neither saw.

Both decide the same payments. An unreported decline counts at its recorded probability, so a challenger that
would have approved it is charged for the fraud that it probably was, and gains nothing from the missing label.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fraudgate.arrays import Floats
from fraudgate.bundles.bundle import MANIFEST, Bundle
from fraudgate.bundles.store import Store, StoreError
from fraudgate.decisions.scorer import Scorer
from fraudgate.jobs.window import Window, read_window, settled
from fraudgate.ledger import Ledger
from fraudgate.settings import Settings
from fraudgate.steering import pinned_policy, policy_in_force, steered

FEWEST_PAYMENTS, FEWEST_FRAUDS = 300, 10
_BLOCKS = 30
"""Frauds come in bursts, so the test pairs stretches of time. One lucky burst is then one observation."""
_STUDENT_T = 2.045
"""For a 95% interval with 29 degrees of freedom."""


class PairedTest(NamedTuple):
    payments: int
    frauds: float
    current_cost: float
    challenger_cost: float
    least_saving: float
    most_saving: float

    @classmethod
    def of(cls, current: Floats, challenger: Floats, labels: Floats) -> "PairedTest":
        """From what each payment cost under each bundle, in order of time."""
        savings = np.array([block.sum() for block in np.array_split(current - challenger, _BLOCKS)])
        margin = _STUDENT_T * savings.std(ddof=1) * np.sqrt(_BLOCKS)
        totals = (labels.sum(), current.sum(), challenger.sum(), savings.sum() - margin, savings.sum() + margin)
        return cls(len(labels), *(round(float(total), 6) for total in totals))

    @property
    def is_enough(self) -> bool:
        return self.payments >= FEWEST_PAYMENTS and self.frauds >= FEWEST_FRAUDS

    @property
    def passed(self) -> bool:
        return self.is_enough and self.least_saving > 0

    def __str__(self) -> str:
        seen = f"{self.payments:,} later payments with {self.frauds:,.0f} frauds"
        if not self.is_enough:
            return (
                f"Only {seen} have settled labels, and the test needs {FEWEST_PAYMENTS} with {FEWEST_FRAUDS}. "
                "Try again when more labels have arrived."
            )
        return (
            f"On {seen}, the challenger costs {self.challenger_cost:,.1f} and the current bundle "
            f"{self.current_cost:,.1f}. The saving's 95% interval is {self.least_saving:,.1f} to "
            f"{self.most_saving:,.1f}, {'all' if self.passed else 'which is not all'} above zero."
        )


def servable(bundle: Bundle, settings: Settings, ledger: Ledger | None) -> Scorer:
    """Raises whatever would make the service refuse the bundle under these settings, and the policy in force."""
    source = policy_in_force(ledger, pinned_policy(settings))
    scorer = Scorer(bundle, costs=settings.costs, model=settings.scorer)
    return steered(scorer, ledger, source) if ledger or settings.policy else scorer


def promote_if_better(
    store: Store,
    challenger: Bundle,
    ledger: Ledger,
    settings: Settings,
    *,
    now: float,
    advance: Callable[[int], None] = lambda rows: None,
) -> PairedTest:
    serving = store.current
    current = Bundle.read(serving)
    if challenger.digest == current.digest:
        raise StoreError(f"Bundle {challenger.version} is already the current one.")
    if cause := current.schema.lacks_for(challenger.schema):
        raise StoreError(f"Bundle {challenger.version} cannot be tested: {cause}. --force promotes it untested.")
    scorers = [servable(bundle, settings, ledger) for bundle in (current, challenger)]
    # If the current bundle's period is unknown, any rows that it saw can only count against the challenger.
    since = max(_trained_until(challenger), (current.manifest.training.period or (0, 0))[1])
    chosen = settled(ledger, through=ledger.payments.newest(), now=now, since=since)
    needed = {*current.manifest.feature_names, *challenger.manifest.feature_names}
    windows = [read_window(ledger, scorers[0].schema, chosen, advance, needed)] * 2
    if challenger.schema != current.schema:
        windows[1] = read_window(ledger, scorers[1].schema, chosen, advance, needed)
        shared = np.intersect1d(windows[0].seqs, windows[1].seqs)
        windows = [window.take(np.isin(window.seqs, shared).nonzero()[0]) for window in windows]
    test = PairedTest.of(_costs(scorers[0], windows[0]), _costs(scorers[1], windows[1]), windows[0].labels)
    if test.passed:
        store.promote(challenger, over=serving, evidence=test._asdict())
    return test


def _trained_until(bundle: Bundle) -> float:
    """Without times in its training data, all that is sure is that it saw nothing from after it was written."""
    if period := bundle.manifest.training.period:
        return period[1]
    return (Path(bundle.origin) / MANIFEST).stat().st_mtime


def _costs(scorer: Scorer, window: Window) -> Floats:
    if not len(window):
        return np.empty(0)
    return scorer.decide(window.payments, window.history)[1].incurred(window.labels)
