"""POST /score at a fixed arrival rate, judged against budgets. docs/load-testing.md describes the options.

Locust's usual user waits for a reply before it plans its next request, so a stall shows up as one slow request
for each user. Here a clock plans every request, the users are only connections, and latency counts from the plan.
"""

import atexit
import gc
import math
import sys
from argparse import ArgumentTypeError, Namespace
from contextlib import ExitStack
from pathlib import Path
from time import perf_counter
from typing import Any

import gevent
from caller import Caller, read_transactions, with_fresh_ids
from gevent.monkey import get_original
from gevent.queue import Queue
from locust import User, events, task
from locust.argument_parser import LocustArgumentParser
from locust.env import Environment
from locust.runners import LocalRunner
from scratch import scratch_service
from verdict import GRACE_SECONDS, Run

from fraudgate.errors import FraudgateError, SettingsError

_PROGRESS_SECONDS = 10


def amount(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise ArgumentTypeError("must be a finite number, and not negative")
    return float(text)


@events.init_command_line_parser.add_listener
def add_options(parser: LocustArgumentParser) -> None:
    group = parser.add_argument_group("fraudgate")
    group.add_argument("--rate", type=amount, default=1000, help="Requests a second (1000)")
    group.add_argument("--p99-ms", type=amount, default=10, help="The latency budget (10)")
    group.add_argument("--error-percent", type=amount, default=0, help="The error budget (0)")
    group.add_argument("--bodies", default=str(Path(__file__).with_name("ulb.jsonl")), help="A JSON object a line")
    group.add_argument("--key", env_var="LOADTEST_KEY", default="", help="A scoring key for --host")
    group.add_argument("--service-workers", type=int, default=1, help="Of the service started without --host (1)")
    parser.set_defaults(
        headless=True, only_summary=True, loglevel="WARNING", run_time="30s", num_users=64, spawn_rate=100
    )


class LoadTest:
    def __init__(self, environment: Environment, options: Namespace, cleanup: ExitStack) -> None:
        if not isinstance(environment.runner, LocalRunner):
            raise SettingsError("One clock plans the whole run. For more load, start several runs side by side.")
        if not (options.rate and options.run_time and options.num_users > 0):
            raise SettingsError("--rate, --run-time and --users must be more than 0.")
        self._environment, self._options, self._cleanup = environment, options, cleanup
        self._run = Run(rate=options.rate, seconds=options.run_time)
        options.run_time = None  # Locust's own limit would start too soon, and drop the last replies.
        transactions = read_transactions(Path(options.bodies))
        self._service = None
        if not options.host:
            self._service = cleanup.enter_context(scratch_service(workers=options.service_workers))
        self._url = self._service.url if self._service else options.host
        self.callers = [Caller(self._url, options.key) for _ in range(options.num_users)]
        self._model = self.callers[0].must_answer("/model")
        self._bodies = with_fresh_ids(transactions, self._model["schema"]["id"])
        self.callers[0].must_answer("/score", next(self._bodies))
        for caller in self.callers:
            caller.must_answer("/readyz")  # This opens its connection.
        self._due: Queue[float] = Queue()
        self._report: list[str] = []

    def start(self, **_: Any) -> None:
        run, model = self._run, self._model
        print(f"{run.rate:,g} requests a second for {run.seconds:g} s to {self._url}", end=", ")
        print(f"which serves {model['model']} {model['model_version']}", flush=True)
        self._note_memory("at start")
        gc.freeze()  # A full collection of Locust's own objects would be charged to the service.
        started = perf_counter() + 0.05
        self._closes = started + run.seconds + GRACE_SECONDS
        get_original("_thread", "start_new_thread")(self._keep_time, (started, gevent.get_hub().loop))
        gevent.spawn(self._show_progress)

    def _keep_time(self, started: float, loop: Any) -> None:
        """On a real thread, because gevent's timers round up to a whole millisecond."""
        sleep = get_original("time", "sleep")
        for number in range(self._run.planned):
            planned = started + number / self._run.rate
            if (wait := planned - perf_counter()) > 0:
                sleep(wait)
            loop.run_callback_threadsafe(self._due.put_nowait, planned)

    def _show_progress(self) -> None:
        while True:
            gevent.sleep(_PROGRESS_SECONDS)
            run, memory = self._run, f"; {self._service.memory()}" if self._service else ""
            print(f"  {len(run.latencies_ms):,} of {run.planned:,}, {run.errors:,} errors{memory}", flush=True)

    def send_next(self, caller: Caller) -> None:
        run, planned = self._run, self._due.get()
        sent = perf_counter()
        outcome, decided = caller.score(next(self._bodies)) if sent < self._closes else ("never sent", False)
        ended = perf_counter()
        latency_ms = (ended - planned) * 1000
        run.latencies_ms.append(latency_ms)
        run.send_delays_ms.append((sent - planned) * 1000)
        run.outcomes[outcome] += 1
        run.errors += not decided
        run.answered_in_time += ended < self._closes and (decided or outcome.startswith("HTTP"))
        self._environment.events.request.fire(
            request_type="POST",
            name="/score",
            response_time=latency_ms,
            response_length=0,
            exception=None if decided else outcome,
        )
        if len(run.latencies_ms) == run.planned:
            gevent.spawn(self._environment.runner.quit)

    def _note_memory(self, when: str) -> None:
        if self._service:
            self._report.append(f"Memory      {when}: {self._service.memory()}")

    def judge(self, **_: Any) -> None:
        self._note_memory("at end")
        self._cleanup.close()  # Waiting for it at exit would wake Locust's CSV writer after its files are closed.
        missed = self._run.misses(p99_ms=self._options.p99_ms, error_percent=self._options.error_percent)
        self._report = [*self._run.summary(), *self._report, f"FAILED: {'; '.join(missed)}." if missed else "PASSED"]
        self._environment.process_exit_code = 1 if missed else 0

    def report(self, **_: Any) -> None:
        print("\n".join(self._report))


class Connection(User):
    test: LoadTest

    def on_start(self) -> None:
        self._caller = self.test.callers.pop()

    @task
    def score(self) -> None:
        while True:
            self.test.send_next(self._caller)


@events.init.add_listener
def prepare(environment: Environment, **_: Any) -> None:
    cleanup = ExitStack()
    atexit.register(cleanup.close)
    try:
        Connection.test = test = LoadTest(environment, environment.parsed_options, cleanup)
    except FraudgateError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
    events.spawning_complete.add_listener(test.start)
    events.quitting.add_listener(test.judge)
    events.quit.add_listener(test.report)
