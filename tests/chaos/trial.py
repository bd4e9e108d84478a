"""One trial: start the service and its traffic, bring about one fault after another, and check the ledger."""

import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import count
from random import Random

from chaos import commands, faults
from chaos.checks import check
from chaos.payments import BUNDLES, LivePayments
from chaos.processes import has_connection, is_alive, wait_until
from chaos.record import Record
from chaos.replicas import Replica
from chaos.stores import STORES
from chaos.traffic import Caller, Traffic
from fraudgate.bundles.bundle import Bundle

_PATIENCE_SECONDS = 90
"""A bound on every wait, and no target. A service that takes longer to recover is taken to need help."""
_CONNECTIONS = 20
"""The system picks the worker for each connection, so it can take several to reach them all."""


def kinds_for(store_name):
    return faults.OF_THE_SERVICE | faults.OF_THE_DISK | faults.OF_THE_DATABASE[store_name] | commands.OF_THE_COMMANDS


def schedule(kinds, seed):
    """Round after round, each with every kind once, in an order of its own."""
    for round_number in count():
        yield from Random(f"{seed} round {round_number}").sample(sorted(kinds), len(kinds))


@dataclass
class Outcome:
    number: int
    kind: str
    failures: int = 0
    """Attempts that got a 503 or no reply."""
    at_work: bool = False
    """For a command, whether the signal came after its first write and before its report."""
    recovery_seconds: float | None = None
    """From when the fault was over. None if the service needed help."""


class Trial:
    """Leaving its `with` block stops and unmounts everything. The logs stay in `folder`."""

    def __init__(self, folder, trained, store_name, *, seed, longest_pause=12, recovery_seconds=_PATIENCE_SECONDS):
        """`trained` is a folder that `train_bundles` has filled. By default, pauses outlast the service's timeouts."""
        self.folder, self._store_name, self._seed, self._longest_pause = folder, store_name, seed, longest_pause
        self.bundles = [Bundle.read(trained / name) for name in BUNDLES]
        self.bundle, self.cost = self.bundles[0], 10
        """What the service should be deciding by."""
        self._recovery_seconds = recovery_seconds
        self.record, self.outcomes = Record(), []

    def __enter__(self):
        self._stack = ExitStack()
        self.store = self._stack.enter_context(STORES[self._store_name].made_in(self.folder))
        self.settings = self.store.settings | {"FRAUDGATE_MODEL": self.folder / "models"}
        self.left_out = [] if self.store.disk.can_fill else list(faults.OF_THE_DISK)
        return self

    def __exit__(self, *_):
        self._stack.close()

    def run(self, *, kinds=None, seconds=None, on_outcome=lambda outcome: None):
        """Go on for that long or, without `seconds`, for one round."""
        known = kinds_for(self._store_name)
        kinds = [kind for kind in (known if kinds is None else kinds) if kind not in self.left_out]
        commands.set_up(self, Random(f"{self._seed} past"))
        with ExitStack() as running:
            self.replicas = [Replica(self.folder, self.settings) for _ in range(self.store.replicas)]
            for replica in self.replicas:
                running.callback(replica.kill)
            self.traffic = Traffic(
                [each.port for each in self.replicas], LivePayments(self._seed), self.record, self._seed
            )
            assert wait_until(self._is_serving, _PATIENCE_SECONDS), [
                self.record.findings,
                self.replicas[0].log.read_text(),
            ]
            running.enter_context(self.traffic)
            self.wait_for_traffic()
            started, order = time.monotonic(), schedule(kinds, self._seed)
            while kinds and (time.monotonic() - started < seconds if seconds else len(self.outcomes) < len(kinds)):
                kind = next(order)
                self._bring_about(kind, known[kind])
                on_outcome(self.outcome)
            self.record.during = "the end"
            # However short the trial, its checks then have some of everything to look at.
            wait_until(
                lambda: all(self.record.counts[name] >= 10 for name in ("retries", "corrections")), _PATIENCE_SECONDS
            )
        self._read_logs()

    def check(self):
        """All findings: those made on the way, and those in the ledger."""
        return self.record.findings + check(self.store, self.record, self.bundles)

    def _bring_about(self, kind, fault):
        self.outcome = outcome = Outcome(len(self.outcomes) + 1, kind)
        self.outcomes.append(outcome)
        self.record.during = f"fault {outcome.number}, {kind}"
        random, failed = Random(f"{self._seed} fault {outcome.number}"), self.failures()
        time.sleep(random.uniform(0, self._longest_pause / 10))
        with closing(fault(self, random)) as steps:
            outcome.recovery_seconds = self._recover(next(steps) or [])
            next(steps, None)
        # What the operator did may have disturbed the service again.
        if not self._is_serving() and self._recover([]) is None:
            outcome.recovery_seconds = None
        outcome.failures = self.failures() - failed

    def linger(self, random):
        """Let a fault last. Most are short, so that more of them fit."""
        time.sleep(0.3 + (self._longest_pause - 0.3) * random.random() ** 3)

    def failures(self):
        return self.record.counts["503"] + self.record.counts["dropped"]

    def wait_for_traffic(self):
        """Until every sender has had a request acknowledged that it began after now, which is its second."""
        before = self.traffic.answered()

        def all_answered():
            return all(now > then + 1 for now, then in zip(self.traffic.answered(), before, strict=True))

        return wait_until(all_answered, _PATIENCE_SECONDS)

    def _recover(self, doomed):
        started, self._trouble = time.monotonic(), "a worker that was stopped had not gone"
        if wait_until(
            lambda: not any(map(is_alive, doomed)) and self._is_serving(), self._recovery_seconds, every=0.05
        ):
            seconds = time.monotonic() - started
            if self.wait_for_traffic():
                return seconds
        trouble = self._trouble or "a sender was still failing"
        self.record.find("no recovery", f"after {time.monotonic() - started:.0f} s, {trouble}")
        # The trial has failed, but a restart lets it go on to find what else is wrong.
        for replica in self.replicas:
            replica.kill()
        assert wait_until(self._is_serving, _PATIENCE_SECONDS), f"Even after a restart, {self._trouble}."
        return None

    def _is_serving(self):
        """Whether every worker is ready and decides a new payment."""
        # Like a process manager, this starts whatever has exited, and touches nothing that is running.
        self.store.keep_running()
        for replica in self.replicas:
            if (code := replica.keep_running()) is not None:
                self.record.find("crash", f"a supervisor exited by itself, with {code}")
        self._trouble = next(filter(None, map(self._trouble_with, self.replicas)), None)
        return self._trouble is None

    def _trouble_with(self, replica):
        if not replica.is_whole():
            return "a worker was missing, paused or orphaned"
        unheard = replica.workers()
        for _ in range(_CONNECTIONS):
            with closing(Caller([replica.port], self.record)) as caller:
                if caller.attempt("/readyz") is None:
                    return "/readyz failed"
                if worker := next((each for each in unheard if has_connection(each, caller.address)), None):
                    if trouble := self._trouble_deciding(caller):
                        return trouble
                    unheard.remove(worker)
            if not unheard:
                replica.expects_exit = False
                return None
        return "a worker took no connection"

    def _trouble_deciding(self, caller):
        caller.deadline = 0  # A second attempt could reach another worker.
        if not caller.score(made := self.traffic.payments.take(1)):
            return "a new payment failed"
        reply = self.record.replies[made[0]["transaction_id"]]
        if reply["model_version"] != self.bundle.version or abs(reply["threshold"] - 1 / (1 + self.cost)) > 1e-6:
            return "an earlier bundle or cost was still deciding"
        return None

    def _read_logs(self):
        for replica in self.replicas:
            if "Traceback" in (log := replica.log.read_text()):
                self.record.find("crash", f"{replica.log.name} has: {log[log.index('Traceback') :][:2000]}")
            for event in replica.events():
                # The service logs frames only for errors that it did not foresee.
                if "frames" in event and event["error"] != "Unavailable":
                    self.record.find("crash", f"{replica.log.name} has: {event}")
