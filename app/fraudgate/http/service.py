"""One worker's state: the settings and gate in force, its threads, and whether it is ready."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TypeVar

from fraudgate import logs
from fraudgate.deciding import Tally
from fraudgate.errors import LedgerError, Problem, Unavailable, UnknownId
from fraudgate.gate import REFRESH_SECONDS, Gate
from fraudgate.http.access import Access
from fraudgate.http.batching import Batcher, Handler, State
from fraudgate.http.feedback import label_each
from fraudgate.http.keyring import Keyring
from fraudgate.http.problems import Overloaded
from fraudgate.inputs.labels import Submission
from fraudgate.ledger import Ledger
from fraudgate.server.metrics import Metrics
from fraudgate.settings import Settings

Answer = TypeVar("Answer")

MOST_JOBS = 256
_INLINE_WORK = 3000
"""In tree nodes a row, as `ModelEntry.work` counts them."""
_WATCH_SECONDS = 0.5
_FROZEN_SECONDS = 10
"""A database server that has not answered for this long is given up, and connected to afresh."""
_QUEUE_DEADLINES = 10
"""A batch or an admin request may wait this many deadlines for a thread."""


class Service:
    """Create and use it on the event loop."""

    def __init__(
        self, settings: Settings, gate: Gate, keyring: Keyring, metrics: Metrics, is_draining: Callable[[], bool]
    ) -> None:
        self.metrics = metrics
        metrics.follow(lambda: self.gate.steering)
        scoring, labelling = _handlers(settings, gate)
        self.scoring = Batcher(scoring, self._batch_done, has_priority=True)
        self.labelling = Batcher(labelling, lambda _, failure: self._note(failure) if failure else None)
        self._is_draining = is_draining
        self._ledger_is_down = False
        self._last_write = time.monotonic()
        self._jobs = 0
        self._long, self._short, self._probing, self._following = map(ThreadPoolExecutor, (1, 2, 1, 1))
        self.access = Access(settings, keyring)
        self.use(settings, gate, keyring)

    def use(self, settings: Settings, gate: Gate, keyring: Keyring) -> None:
        """Work that has started ends with the old gate."""
        if keyring is not self.access.keyring:
            self.access.keyring.stop()
        keyring.follow()
        self.settings, self.gate, self.access = settings, gate, Access(settings, keyring)
        self.scoring.handler, self.labelling.handler = _handlers(settings, gate)
        if gate.ledger:
            self.scoring.on_thread(partial(_connect, gate.ledger))

    @property
    def ledger(self) -> Ledger:
        return _ledger_of(self.gate)

    @property
    def why_unready(self) -> str | None:
        if self._is_draining():
            return "The service is shutting down."
        if self._ledger_is_down or self.scoring.state is State.OVERDUE:
            return "The ledger is not available." if self.gate.ledger else "The service is overloaded."
        return None

    async def run(self, job: Callable[[], Answer], *, long: bool = False) -> Answer:
        """Do blocking work off the event loop. Long jobs run one at a time, on a thread of their own."""
        if self._jobs >= MOST_JOBS:
            raise Overloaded
        self._jobs += 1
        started = time.monotonic()
        work = (self._long if long else self._short).submit(job)
        waiting = asyncio.wrap_future(work)
        try:
            while not (await asyncio.wait([waiting], timeout=0.1))[0]:
                deadlines = (time.monotonic() - started) * 1000 / self.settings.deadline_ms
                if self._ledger_is_down:
                    raise _late()
                if deadlines > _QUEUE_DEADLINES and work.cancel():
                    raise Overloaded
            return waiting.result()
        except Unavailable as error:
            if not isinstance(error, Overloaded):
                self._note(error)
            raise
        finally:
            waiting.cancel()
            self._jobs -= 1

    def _batch_done(self, tally: Tally, failure: Unavailable | None) -> None:
        self.metrics.count(tally)
        if failure or tally.decisions:
            self._note(failure)

    def _note(self, failure: Unavailable | None) -> None:
        if failure is None:
            self._last_write = time.monotonic()
            if self._ledger_is_down:
                logs.info("ledger_up", "The ledger is available again.")
        elif not self._ledger_is_down:
            wait = self.gate.ledger.describe_wait() if self.gate.ledger else ""
            logs.error("ledger_down", f"{failure} {wait}".strip())
        self._ledger_is_down = failure is not None

    async def follow_changes(self) -> None:
        while True:
            await asyncio.sleep(REFRESH_SECONDS)
            if self.gate.ledger:
                await asyncio.wrap_future(self._following.submit(self._refresh))

    def _refresh(self) -> None:
        try:
            self.gate.refresh()
        except (Unavailable, LedgerError):
            pass  # `watch_ledger` reports it, and no payment is decided meanwhile.
        except Exception as error:
            logs.failure("refresh_failed", "The latest policy and lists could not be read.", error)

    async def watch_ledger(self) -> None:
        """An unready replica gets no traffic, so it must find out by itself when the ledger fails or recovers."""
        probe: asyncio.Future[Unavailable | None] | None = None
        while True:
            if probe is None:
                await asyncio.sleep(_WATCH_SECONDS)
            if self.gate.ledger is None:
                probe = None
                self._note(None)
                continue
            self.gate.ledger.abandon_statements(max(_FROZEN_SECONDS, self.settings.deadline_ms / 1000))
            if not probe and (self._ledger_is_down or time.monotonic() - self._last_write > _WATCH_SECONDS):
                probe = asyncio.wrap_future(self._probing.submit(_probe, self.gate, self._ledger_is_down))
            if probe:
                await asyncio.wait([probe], timeout=max(self.settings.deadline_ms / 1000, 1))
                self._note(probe.result() if probe.done() else _late())
                probe = None if probe.done() else probe


def _ledger_of(gate: Gate) -> Ledger:
    if gate.ledger is None:
        raise UnknownId([Problem("ledger", "is off, so nothing is recorded; set FRAUDGATE_LEDGER")])
    return gate.ledger


def _handlers(settings: Settings, gate: Gate) -> tuple[Handler[bytes], Handler[Submission]]:
    deadline, error = settings.deadline_ms / 1000, _late if gate.ledger else Overloaded
    # With no disk to wait for and a quick model, a second thread would only cost time.
    inline = gate.ledger is None and gate.scorer.model.work <= _INLINE_WORK
    labelling = Handler[Submission](lambda requests, _: label_each(_ledger_of(gate), requests), deadline, error)
    return Handler(gate.decide_each, deadline, error, inline), labelling


def _late() -> Unavailable:
    return Unavailable("The ledger did not answer in time.")


def _connect(ledger: Ledger) -> None:
    """So that the first payment does not wait for its thread's connection to open and read the latest ids."""
    with suppress(Exception):  # That payment would meet the same failure, and report it.
        ledger.payments.answers([""])


def _probe(gate: Gate, recovering: bool) -> Unavailable | None:
    assert gate.recorder
    try:
        gate.recorder.check(recovering=recovering)
    except Unavailable as error:
        return error
    except LedgerError as error:
        return Unavailable(str(error))
    except Exception as error:  # The watch must go on, or an unready worker would stay so.
        logs.error("probe_failed", "The ledger could not be checked.", error)
        return Unavailable("The ledger could not be checked.")
    return None
