"""The monitor: one low-priority process beside the workers, which reads the ledger and posts figures."""

import time
from pathlib import Path

from msgspec.structs import replace

from fraudgate import logs
from fraudgate.bundles.bundle import Bundle
from fraudgate.bundles.store import locate_challenger
from fraudgate.errors import FraudgateError, Unavailable
from fraudgate.ledger import Ledger
from fraudgate.monitoring.alarms import alarms
from fraudgate.monitoring.drift import measure_drift
from fraudgate.monitoring.figures import Figures, Shadow, SharedFigures
from fraudgate.monitoring.shadow import Follower, shadow_scorer
from fraudgate.settings import Settings
from fraudgate.steering import pinned_policy

SHADOW_SECONDS = 1.0
_SHADOW_SHARE = 0.05
"""The share of wall time that the shadow may use. On a busy machine steps take longer, and so run less often."""
_INTERVALS_PER_OUTCOMES = 10


class Monitor:
    """Watches one bundle under one set of settings. After a reload, the supervisor starts a new monitor."""

    def __init__(self, settings: Settings, bundle: Bundle, shared_figures: SharedFigures) -> None:
        self._settings, self._bundle, self._shared_figures, self._figures = settings, bundle, shared_figures, Figures()
        self._ledger: Ledger | None = None
        self._follower: Follower | None = None
        self._shadow_folder: Path | None = None
        self._shadow_problem: str | None = None
        self._drift_due = self._outcomes_due = 0.0
        self._drift_through = 0

    def tick(self) -> float:
        """Do what is due, and return the seconds until the next call."""
        pause = self._settings.monitor_seconds
        try:
            ledger = self._ledger = self._ledger or Ledger.open(self._settings, create=False)
            newest = ledger.payments.newest()
            if self._settings.shadow:
                started = time.monotonic()
                self._follow(ledger, self._settings.shadow, newest)
                pause = max(min(pause, SHADOW_SECONDS), (time.monotonic() - started) / _SHADOW_SHARE)
            if time.monotonic() >= self._drift_due:
                self._drift_due = time.monotonic() + self._settings.monitor_seconds
                self._measure(ledger, newest)
            self._post()
        except Unavailable:
            pass  # The workers report the ledger's state, and `measured_at` shows that the figures are old.
        except Exception as error:
            logs.failure("monitor_failed", "The monitor failed.", error)
        return min(pause, max(self._settings.monitor_seconds, SHADOW_SECONDS))

    def close(self) -> None:
        if self._ledger:
            self._ledger.close()

    def _measure(self, ledger: Ledger, newest: int) -> None:
        settings, bundle, now = self._settings, self._bundle, time.time()
        if newest != self._drift_through:
            drift = measure_drift(ledger, bundle, settings.scorer or bundle.manifest.default_model, newest)
            self._figures, self._drift_through = replace(self._figures, drift=drift), newest
        maturity = bundle.schema.label_maturity_seconds
        has_outcomes = ledger.labels.newest() or ledger.payments.time_at(ledger.payments.oldest()) < now - maturity
        if time.monotonic() >= self._outcomes_due and newest and has_outcomes:
            from fraudgate.monitoring.results import settled_decisions, summarise  # Polars loads only when needed.

            self._outcomes_due = time.monotonic() + _INTERVALS_PER_OUTCOMES * settings.monitor_seconds
            settled = settled_decisions(ledger, newest, maturity=maturity, now=now)
            outcomes = None if settled is None else summarise(ledger, settled)
            self._figures = replace(self._figures, outcomes=outcomes)
            if settled is not None and settled.height and self._follower:
                self._follower.compare(settled)
        self._figures = replace(self._figures, measured_at=now)

    def _follow(self, ledger: Ledger, path: Path, newest: int) -> None:
        """Run one step of the shadow. A failure is logged, and does not stop the rest of the monitor."""
        try:
            if (folder := locate_challenger(path)) != self._shadow_folder:
                after = self._follower.after if self._follower else newest
                self._follower = self._shadow_folder = None
                if folder:
                    scorer = shadow_scorer(folder, self._bundle.schema, self._settings)
                    self._follower = Follower(ledger, scorer, after, pinned_policy(self._settings))
                    logs.info("shadow_loaded", "Scoring a shadow.", shadow_version=scorer.bundle.version)
                self._shadow_folder = folder
            if self._follower:
                self._follower.step(newest)
            self._shadow_problem = None if folder else f"{path} has no challenger yet."
        except Unavailable:
            raise
        except Exception as error:
            problem = str(error) if isinstance(error, FraudgateError | OSError) else f"{type(error).__name__}."
            if problem != self._shadow_problem:
                logs.failure("shadow_failed", "The shadow is not scoring.", error)
            self._shadow_problem = problem

    def _post(self) -> None:
        figures, shadow = self._figures, None
        if self._settings.shadow:
            shadow = replace(self._follower.figures if self._follower else Shadow(), problem=self._shadow_problem)
        raised = alarms(figures.drift, figures.outcomes)
        if new := [name for name in raised if name not in figures.alarms]:
            logs.warning("drift_alarm", f"Drift alarm: {', '.join(new)}.", alarms=raised)
        self._figures = replace(figures, shadow=shadow, alarms=raised)
        self._shared_figures.post(self._figures)
