"""The batcher by itself, with a handler that the test holds up and lets go."""

import asyncio
import functools
import threading

import pytest

from fraudgate.errors import Unavailable
from fraudgate.http.batching import QUEUE_LENGTHS, Batcher, Handler, State
from fraudgate.http.problems import Overloaded


def on_a_loop(test):
    return functools.wraps(test)(lambda *given, **named: asyncio.run(asyncio.wait_for(test(*given, **named), 60)))


class Echo:
    """Answers each item with itself, and remembers its batches."""

    def __init__(self, deadline_seconds=60, *, inline=False):
        self.batches, self.threads, self.failures, self.may_finish = [], set(), [], threading.Event()
        self.may_finish.set()
        handler = Handler(self.handle, deadline_seconds, lambda: Unavailable("late"), inline)
        self.batcher = Batcher(handler, lambda _, failure: self.failures.append(failure))

    def handle(self, items, _):
        self.batches.append(list(items))
        self.threads.add(threading.current_thread())
        self.may_finish.wait(60)
        if b"poison" in items:
            raise ValueError
        if b"outage" in items:
            raise Unavailable("down")
        return items

    def submit(self, *items):
        return asyncio.gather(*map(self.batcher.submit, items))

    async def reach(self, state):
        while self.batcher.state is not state:
            await asyncio.sleep(0.001)


@on_a_loop
async def test_requests_that_arrive_while_a_batch_runs_make_the_next_one():
    echo = Echo()
    echo.may_finish.clear()
    assert echo.batcher.state is State.IDLE
    first = echo.submit(b"a", b"b")
    assert echo.batcher.state is State.GATHERING
    await echo.reach(State.RUNNING)
    second = echo.submit(b"c", b"d", b"e")
    assert echo.batcher.state is State.RUNNING
    echo.may_finish.set()
    assert await first + await second == [b"a", b"b", b"c", b"d", b"e"]
    assert (echo.batches, echo.batcher.state) == ([[b"a", b"b"], [b"c", b"d", b"e"]], State.IDLE)


@on_a_loop
async def test_past_the_deadline_all_who_wait_are_told_and_newcomers_refused_until_the_batch_ends():
    echo = Echo(deadline_seconds=0.5)
    echo.may_finish.clear()
    running = echo.submit(b"a")
    await asyncio.sleep(0)
    waiting = echo.submit(b"b")
    assert [str(each) for each in await running + await waiting] == ["late", "late"]
    assert echo.batcher.state is State.OVERDUE
    with pytest.raises(Unavailable, match="late"):
        echo.submit(b"c")
    echo.may_finish.set()
    await echo.reach(State.IDLE)
    echo.batcher.handler = echo.batcher.handler._replace(deadline_seconds=60)
    assert await echo.submit(b"d") == [b"d"]
    assert echo.batches == [[b"a"], [b"d"]]


@on_a_loop
async def test_a_full_queue_refuses_more_and_answers_all_that_it_took():
    echo, items = Echo(), [b"%d" % number for number in range(QUEUE_LENGTHS[1])]
    taken = echo.submit(*items)
    with pytest.raises(Overloaded):
        echo.submit(b"one more")
    assert await taken == items
    assert await echo.submit(b"later") == [b"later"]


@on_a_loop
async def test_one_request_that_fails_spares_its_batch_but_an_outage_is_not_tried_for_each():
    echo = Echo()
    good, bad, also_good = await echo.submit(b"a", b"poison", b"b")
    assert (good, type(bad), also_good) == (b"a", ValueError, b"b")
    echo.batches.clear()
    assert [str(each) for each in await echo.submit(b"a", b"outage")] == ["down", "down"]
    await asyncio.sleep(0)
    assert (len(echo.batches), list(map(str, echo.failures))) == (1, ["None", "down"])


@on_a_loop
async def test_a_caller_that_has_gone_away_disturbs_no_other():
    echo = Echo()
    gone, staying = echo.batcher.submit(b"a"), echo.batcher.submit(b"b")
    gone.cancel()
    assert await staying == b"b"


@pytest.mark.parametrize("inline", [False, True])
@on_a_loop
async def test_only_an_inline_handler_runs_on_the_event_loop(inline):
    echo = Echo(inline=inline)
    assert await echo.submit(b"a") == [b"a"]
    assert (echo.threads == {threading.current_thread()}) == inline
