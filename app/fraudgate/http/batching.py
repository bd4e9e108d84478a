"""A queue of small requests. Those that wait together are handled together, and so share a model call and a commit.

There is no timer: a group is whatever arrived while the last one was being handled.
"""

import asyncio
import queue
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from fraudgate.errors import Refusal, Unavailable
from fraudgate.gate import ROWS_PER_STEP, Tally
from fraudgate.http.problems import Overloaded

Item = TypeVar("Item")
Outcome = bytes | Exception

QUEUE_LENGTHS = (64, 512)
"""The queue holds what can be handled in QUEUE_SECONDS of processor time, within these bounds."""
QUEUE_SECONDS = 0.02
_ENOUGH_TO_START = 64
_QUIET_TURNS = 3
"""A reply takes this many turns of the loop to come back as a request, from a client that is close by."""


class Work(NamedTuple, Generic[Item]):
    """What a lane does with a group."""

    handle: Callable[[Sequence[Item], Tally], Sequence[Outcome]]
    deadline_seconds: float
    lateness: Callable[[], Unavailable]
    inline: bool = False
    """On the event loop, where it has no deadline."""


@dataclass(slots=True)
class _Group(Generic[Item]):
    items: list[Item] = field(default_factory=list)
    futures: "list[asyncio.Future[Outcome]]" = field(default_factory=list)
    opened: float = 0.0
    overflowed: bool = False
    tally: Tally = field(default_factory=Tally)
    timer: asyncio.TimerHandle | None = None


class Lane(Generic[Item]):
    work: Work[Item]
    """Set it before the first request, and again at a reload."""

    def __init__(self, on_done: Callable[[Tally, Unavailable | None], None], *, goes_first: bool = False) -> None:
        """`goes_first` lets an overflowing group hold up the event loop, whose refusals could take the whole core."""
        self._goes_first = goes_first
        self.stalled = False
        """A group is past its deadline. Until it ends, new requests are refused at once."""
        self._loop = asyncio.get_running_loop()
        self._on_done = on_done
        self._waiting: _Group[Item] = _Group()
        self._busy = self._crowded = False
        self._seconds_per_row = 0.0
        self._limit = QUEUE_LENGTHS[1]
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._handled: queue.SimpleQueue[tuple[_Group[Item], list[Outcome], float]] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None

    def turns_away(self) -> bool:
        """Ask before `submit`. Under overload most requests are refused, and an exception each would be too slow."""
        group = self._waiting
        group.overflowed = group.overflowed or len(group.items) >= self._limit
        return group.overflowed

    def submit(self, item: Item) -> "asyncio.Future[Outcome]":
        group = self._waiting
        if self.stalled:
            raise self.work.lateness()
        if self.turns_away():
            raise Overloaded
        if not group.items:
            group.opened = time.monotonic()
        future = self._loop.create_future()
        group.items.append(item)
        group.futures.append(future)
        if not self._busy:
            self._busy = True
            self._loop.call_soon(self._gather)
        return future

    def _gather(self, before: int = 0, quiet_turns: int = 0) -> None:
        """Go round the event loop again for as long as that brings in more requests. An idle turn is microseconds."""
        waiting = len(self._waiting.items)
        quiet_turns = quiet_turns + 1 if waiting == before else 0
        if self._crowded and quiet_turns < _QUIET_TURNS and waiting < _ENOUGH_TO_START:
            self._loop.call_soon(self._gather, waiting, quiet_turns)
        else:
            self._start()

    def _start(self) -> None:
        work, group, self._waiting = self.work, self._waiting, _Group()
        waited = group.tally.seconds["queue"] = time.monotonic() - group.opened
        if work.inline:
            self._finish(group, *_handle(work, group))
            return
        group.timer = self._loop.call_later(work.deadline_seconds - waited, self._expire, group)
        self.on_thread(partial(self._hand_back, work, group))
        if group.overflowed and self._goes_first:
            self._collect(2 * QUEUE_SECONDS)

    def on_thread(self, job: Callable[[], None]) -> None:
        """Run a job that cannot raise on the lane's thread, which starts with the first."""
        self._jobs.put(job)
        if self._thread is None:
            self._thread = threading.Thread(target=self._run, name="lane", daemon=True)
            self._thread.start()

    def _run(self) -> None:
        while True:
            self._jobs.get()()

    def _hand_back(self, work: Work[Item], group: _Group[Item]) -> None:
        self._handled.put((group, *_handle(work, group)))
        self._loop.call_soon_threadsafe(self._collect, 0)

    def _collect(self, patience_seconds: float) -> None:
        try:
            handled = self._handled.get(timeout=patience_seconds)
        except queue.Empty:
            return
        self._finish(*handled)

    def _finish(self, group: _Group[Item], outcomes: list[Outcome], seconds: float) -> None:
        if group.timer:
            group.timer.cancel()
        self.stalled = False
        # Each group has a fixed cost too, which a small one would wrongly charge to its few rows.
        if len(outcomes) >= 16:
            self._seconds_per_row += 0.2 * (seconds / len(outcomes) - self._seconds_per_row)
            # Under overload the queue is always full, and a shorter one answers as many, sooner.
            fitting = int(QUEUE_SECONDS / (self._seconds_per_row + 1e-9) / (2 if group.overflowed else 1))
            self._limit = min(max(fitting, QUEUE_LENGTHS[0]), QUEUE_LENGTHS[1])
        waiting = len(self._waiting.items)
        self._busy, self._crowded = waiting > 0, len(outcomes) + waiting > 1
        if self._busy:
            self._loop.call_soon(self._gather)
        for future, outcome in zip(group.futures, outcomes, strict=True):
            if not future.done():
                future.set_result(outcome)
        # After the replies, which need not wait for the counting.
        failure = outcomes[-1] if isinstance(outcomes[-1], Unavailable) else None
        self._loop.call_soon(self._on_done, group.tally, failure)

    def _expire(self, group: _Group[Item]) -> None:
        self.stalled = True
        for future in group.futures + self._waiting.futures:
            if not future.done():
                future.set_result(self.work.lateness())
        self._waiting = _Group()


def _handle(work: Work[Item], group: _Group[Item]) -> tuple[list[Outcome], float]:
    """The outcomes, and the processor time that they took."""
    started = time.thread_time()
    outcomes: list[Outcome] = []
    for start in range(0, len(group.items), ROWS_PER_STEP):
        outcomes += _handle_apart(work, group.items[start : start + ROWS_PER_STEP], group.tally)
    return outcomes, time.thread_time() - started


def _handle_apart(work: Work[Item], items: list[Item], tally: Tally) -> Sequence[Outcome]:
    try:
        return work.handle(items, tally)
    except Exception as error:
        if len(items) == 1 or isinstance(error, Unavailable | Refusal):
            return [error] * len(items)
    # Whatever one request did to the model, it must not do to those that arrived with it.
    return [outcome for item in items for outcome in _handle_apart(work, [item], tally)]
