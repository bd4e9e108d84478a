"""The queue in front of the gate. Requests that wait together share one model call and one commit.

There is no timer: a group is whatever arrived while the last one was being decided.
"""

import asyncio
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from fraudgate.errors import Refusal, Unavailable
from fraudgate.gate import ROWS_PER_STEP, Gate, Tally
from fraudgate.http.problems import Overloaded

Outcome = bytes | Exception

QUEUE_LENGTHS = (64, 512)
"""The queue holds what can be decided in QUEUE_SECONDS of processor time, within these bounds."""
QUEUE_SECONDS = 0.02
_QUICK_ROW_SECONDS = 1e-4
"""With rows slower than this, overload comes at a rate that is easy to refuse."""
_INLINE_WORK = 3000
_ENOUGH_TO_START = 64
_QUIET_TURNS = 3
"""A reply takes this many turns of the loop to come back as a request, from a client that is close by."""


class Lane:
    def __init__(self, gate: Gate, deadline_ms: float, on_done: Callable[[Tally, Unavailable | None], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._on_done = on_done
        self._bodies: list[bytes] = []
        self._futures: list[asyncio.Future[Outcome]] = []
        self._oldest = 0.0
        self._busy = self._crowded = False
        self._turn: asyncio.Handle | None = None
        self._in_flight = self._shedding = False
        self._finished: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._seconds_per_row = 0.0
        self._limit = QUEUE_LENGTHS[1]
        self._jobs: queue.SimpleQueue[Callable[[], Callable[[], None]]] = queue.SimpleQueue()
        self.stalled = False
        """A group is past its deadline. Until it ends, new requests are refused at once."""
        self.use(gate, deadline_ms)
        threading.Thread(target=self._work, name="lane", daemon=True).start()

    def use(self, gate: Gate, deadline_ms: float) -> None:
        self._gate, self._deadline = gate, deadline_ms / 1000
        # With no disk to wait for and a quick model, a second thread would only cost time.
        self._inline = gate.ledger is None and gate.scorer.model.work <= _INLINE_WORK

    def is_full(self) -> bool:
        """Ask before `submit`. Under overload most requests are refused, and an exception each would be too slow."""
        if self._shedding or len(self._bodies) < self._limit:
            return self._shedding
        # Those that the event loop has already read would wait too long as well.
        self._shedding = True
        self._loop.call_soon(self._stop_shedding)
        # Refusing can take the whole processor, so those that were accepted go first. The wait is bounded.
        if self._turn:
            self._turn.cancel()
            self._start()
        if self._in_flight and self._seconds_per_row < _QUICK_ROW_SECONDS:
            self._in_flight = False
            with suppress(queue.Empty):
                self._finished.get(timeout=2 * QUEUE_SECONDS)()
        return True

    def _stop_shedding(self) -> None:
        self._shedding = False

    def submit(self, body: bytes) -> "asyncio.Future[Outcome]":
        if self.stalled:
            raise self._lateness()
        if len(self._bodies) >= self._limit:
            raise Overloaded
        if not self._bodies:
            self._oldest = time.monotonic()
        future = self._loop.create_future()
        self._bodies.append(body)
        self._futures.append(future)
        if not self._busy:
            self._busy = True
            self._turn = self._loop.call_soon(self._gather, 0)
        return future

    def _gather(self, waiting: int, quiet_turns: int = 0) -> None:
        """Go round the event loop again for as long as that brings in more requests. An idle turn is microseconds."""
        quiet_turns = quiet_turns + 1 if waiting == len(self._bodies) else 0
        if self._crowded and quiet_turns < _QUIET_TURNS and len(self._bodies) < _ENOUGH_TO_START:
            self._turn = self._loop.call_soon(self._gather, len(self._bodies), quiet_turns)
        else:
            self._start()

    def _start(self) -> None:
        bodies, futures = self._bodies, self._futures
        self._bodies, self._futures, self._turn = [], [], None
        gate, waited = self._gate, time.monotonic() - self._oldest
        tally = Tally(seconds={"queue": waited})
        if self._inline:
            self._finish(futures, tally, None, *self._decide(gate, bodies, tally))
            return
        timer = self._loop.call_later(self._deadline - waited, self._expire, futures)
        self._in_flight = True
        self._jobs.put(lambda: partial(self._finish, futures, tally, timer, *self._decide(gate, bodies, tally)))

    def _work(self) -> None:
        while True:
            self._finished.put(self._jobs.get()())
            self._loop.call_soon_threadsafe(self._collect)

    def _collect(self) -> None:
        if not self._finished.empty():
            self._in_flight = False
            self._finished.get()()

    def _decide(self, gate: Gate, bodies: list[bytes], tally: Tally) -> tuple[list[Outcome], float]:
        started = time.thread_time()
        outcomes: list[Outcome] = []
        for start in range(0, len(bodies), ROWS_PER_STEP):
            outcomes += self._decide_apart(gate, bodies[start : start + ROWS_PER_STEP], tally)
        return outcomes, time.thread_time() - started

    def _decide_apart(self, gate: Gate, bodies: list[bytes], tally: Tally) -> list[Outcome]:
        try:
            return list(gate.decide_each(bodies, tally))
        except Exception as error:
            if len(bodies) == 1 or isinstance(error, Unavailable | Refusal):
                return [error] * len(bodies)
        # Whatever one request did to the model, it must not do to those that arrived with it.
        return [outcome for body in bodies for outcome in self._decide_apart(gate, [body], tally)]

    def _finish(
        self,
        futures: "list[asyncio.Future[Outcome]]",
        tally: Tally,
        timer: asyncio.TimerHandle | None,
        outcomes: list[Outcome],
        seconds: float,
    ) -> None:
        if timer:
            timer.cancel()
        self.stalled = False
        # Each group has a fixed cost too, which a small one would wrongly charge to its few rows.
        if len(futures) >= 16:
            self._seconds_per_row += 0.2 * (seconds / len(futures) - self._seconds_per_row)
            self._limit = int(
                min(max(QUEUE_SECONDS / (self._seconds_per_row + 1e-9), QUEUE_LENGTHS[0]), QUEUE_LENGTHS[1])
            )
        self._busy, self._crowded = bool(self._bodies), len(futures) + len(self._bodies) > 1
        if self._busy:
            self._turn = self._loop.call_soon(self._gather, 0)
        for future, outcome in zip(futures, outcomes, strict=True):
            if not future.done():
                future.set_result(outcome)
        # After the replies, which need not wait for the counting.
        self._loop.call_soon(self._on_done, tally, outcomes[-1] if isinstance(outcomes[-1], Unavailable) else None)

    def _expire(self, futures: "list[asyncio.Future[Outcome]]") -> None:
        self.stalled = True
        for future in futures + self._futures:
            if not future.done():
                future.set_result(self._lateness())
        self._bodies, self._futures = [], []

    def _lateness(self) -> Unavailable:
        return Unavailable("The ledger did not answer in time.") if self._gate.ledger else Overloaded()
