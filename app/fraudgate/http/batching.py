"""Batching single requests: those that wait together are handled together, and share a model call and a commit.

There is no timer. A batch is whatever arrived while the last one was being handled.
"""

import asyncio
import queue
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from fraudgate.deciding import ROWS_PER_STEP, Tally
from fraudgate.errors import Refusal, Unavailable
from fraudgate.http.problems import Overloaded

Item = TypeVar("Item")
Outcome = bytes | Exception

QUEUE_LENGTHS = (64, 512)
"""The queue holds what can be handled in QUEUE_SECONDS of processor time, within these bounds."""
QUEUE_SECONDS = 0.02
_ENOUGH_TO_START = 64
_QUIET_ITERATIONS = 3
"""A nearby client's next request arrives within this many iterations of the event loop after its reply."""


class State(Enum):
    IDLE = auto()
    """Nothing is waiting. The next request begins a batch."""
    GATHERING = auto()
    """A batch has begun, and takes in the requests that the event loop has yet to read."""
    RUNNING = auto()
    """A batch is being handled, and new requests wait for the next one."""
    OVERDUE = auto()
    """The running batch has passed its deadline. Until it ends, new requests are refused at once."""


_IDLE, _OVERDUE = State.IDLE, State.OVERDUE
"""Each request asks for these, and Python 3.11 is slow to look up a member of an Enum."""


class Handler(NamedTuple, Generic[Item]):
    handle: Callable[[Sequence[Item], Tally], Sequence[Outcome]]
    deadline_seconds: float
    timeout_error: Callable[[], Unavailable]
    inline: bool = False
    """Run on the event loop, where there is no deadline, and not on the batcher's thread."""


@dataclass(slots=True)
class _Batch(Generic[Item]):
    items: list[Item] = field(default_factory=list)
    callbacks: list[Callable[[Outcome], None]] = field(default_factory=list)
    """Emptied if they are called early, at the deadline."""
    opened: float = 0.0
    overflowed: bool = False
    tally: Tally = field(default_factory=Tally)
    timer: asyncio.TimerHandle | None = None


class Batcher(Generic[Item]):
    def __init__(
        self,
        handler: Handler[Item],
        on_done: Callable[[Tally, Unavailable | None], None],
        *,
        has_priority: bool = False,
    ) -> None:
        """With `has_priority`, the event loop waits for an overflowed batch, or refusals could take the whole core."""
        self.handler = handler
        """A new one takes over from the next batch."""
        self.state = State.IDLE
        self._on_done, self._has_priority = on_done, has_priority
        self._loop = asyncio.get_running_loop()
        self._next: _Batch[Item] = _Batch()
        self._seconds_per_item, self._limit, self._clients = 0.0, QUEUE_LENGTHS[1], 0
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._handled: queue.SimpleQueue[tuple[_Batch[Item], list[Outcome], float]] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None

    def submit(self, item: Item) -> "asyncio.Future[Outcome]":
        future: asyncio.Future[Outcome] = self._loop.create_future()
        self.add(item, lambda outcome: None if future.done() else future.set_result(outcome))
        return future

    def add(self, item: Item, callback: Callable[[Outcome], None]) -> None:
        """Unless this raises, `callback` is called once, later, on the event loop. It must not raise."""
        if self.state is _OVERDUE:
            raise self.handler.timeout_error()
        batch = self._next
        if len(batch.items) >= self._limit:
            batch.overflowed = True
            raise Overloaded
        if not batch.items:
            batch.opened = time.monotonic()
        batch.items.append(item)
        batch.callbacks.append(callback)
        if self.state is _IDLE:
            self.state = State.GATHERING
            self._loop.call_soon(self._gather)

    def on_thread(self, job: Callable[[], None]) -> None:
        """Run a job that cannot raise on the batcher's thread, which is started for the first."""
        self._jobs.put(job)
        if self._thread is None:
            self._thread = threading.Thread(target=self._run_jobs, name="batcher", daemon=True)
            self._thread.start()

    def _run_jobs(self) -> None:
        while True:
            self._jobs.get()()

    def _gather(self, before: int = 0, quiet: int = 0) -> None:
        """Let the event loop run for as long as that brings in more requests, unless there is only one client."""
        waiting = len(self._next.items)
        quiet = quiet + 1 if waiting == before else 0
        if self._clients > 1 and quiet < _QUIET_ITERATIONS and waiting < _ENOUGH_TO_START:
            self._loop.call_soon(self._gather, waiting, quiet)
        else:
            self._start()

    def _start(self) -> None:
        self.state, handler, batch, self._next = State.RUNNING, self.handler, self._next, _Batch()
        waited = batch.tally.seconds["queue"] = time.monotonic() - batch.opened
        if handler.inline:
            self._finish(batch, *_handle(handler, batch))
            return
        batch.timer = self._loop.call_later(handler.deadline_seconds - waited, self._expire, batch)
        self.on_thread(partial(self._handle_on_thread, handler, batch))
        if batch.overflowed and self._has_priority:
            self._collect(2 * QUEUE_SECONDS)

    def _handle_on_thread(self, handler: Handler[Item], batch: _Batch[Item]) -> None:
        self._handled.put((batch, *_handle(handler, batch)))
        self._loop.call_soon_threadsafe(self._collect, 0)

    def _collect(self, timeout_seconds: float) -> None:
        try:
            handled = self._handled.get(timeout=timeout_seconds)
        except queue.Empty:
            return
        self._finish(*handled)

    def _finish(self, batch: _Batch[Item], outcomes: list[Outcome], seconds: float) -> None:
        if batch.timer:
            batch.timer.cancel()
        # Each batch has a fixed cost too, which a small one would wrongly charge to its few items.
        if len(outcomes) >= 16:
            self._seconds_per_item += 0.2 * (seconds / len(outcomes) - self._seconds_per_item)
            # Under overload the queue is always full, and a shorter one answers as many, sooner.
            fitting = int(QUEUE_SECONDS / (self._seconds_per_item + 1e-9) / (2 if batch.overflowed else 1))
            self._limit = min(max(fitting, QUEUE_LENGTHS[0]), QUEUE_LENGTHS[1])
        self._clients = len(outcomes) + len(self._next.items)
        self.state = State.GATHERING if self._next.items else State.IDLE
        if self.state is State.GATHERING:
            self._loop.call_soon(self._gather)
        for callback, outcome in zip(batch.callbacks, outcomes, strict=False):
            callback(outcome)
        # This comes after the replies, which need not wait for the metrics.
        failure = outcomes[-1] if isinstance(outcomes[-1], Unavailable) else None
        self._loop.call_soon(self._on_done, batch.tally, failure)

    def _expire(self, batch: _Batch[Item]) -> None:
        self.state = State.OVERDUE
        callbacks, batch.callbacks, self._next = batch.callbacks + self._next.callbacks, [], _Batch()
        for callback in callbacks:
            callback(self.handler.timeout_error())


def _handle(handler: Handler[Item], batch: _Batch[Item]) -> tuple[list[Outcome], float]:
    """The outcomes, and the processor time that they took."""
    started = time.thread_time()
    outcomes: list[Outcome] = []
    for start in range(0, len(batch.items), ROWS_PER_STEP):
        outcomes += _handle_or_split(handler, batch.items[start : start + ROWS_PER_STEP], batch.tally)
    return outcomes, time.thread_time() - started


def _handle_or_split(handler: Handler[Item], items: list[Item], tally: Tally) -> Sequence[Outcome]:
    try:
        return handler.handle(items, tally)
    except Exception as error:
        if len(items) == 1 or isinstance(error, Unavailable | Refusal):
            return [error] * len(items)
    # A request that makes the model fail must not take the rest of its batch with it.
    return [outcome for item in items for outcome in _handle_or_split(handler, [item], tally)]
