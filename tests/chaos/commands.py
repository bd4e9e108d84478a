"""Faults of the commands: each is killed, terminated or paused at work, and is then run again if it did not finish.

A command's progress is watched from outside, and the signal goes when a seeded share of its work is done.
"""

import csv
import re
import signal
import subprocess
import time
from contextlib import closing, contextmanager
from functools import partial

import psutil

from chaos.payments import BUNDLES, DAY, START, iso, payment
from chaos.processes import paused, wait_until
from chaos.record import SetAside
from chaos.traffic import Caller
from fraudgate.bundles.store import Store
from harness import FRAUDGATE, environment

PAST_PAYMENTS = 4000
_ROWS_BACKFILLED, _ROWS_LOADED, _ROWS_DELETED = 5000, 2000, 1500
"""Enough for several transactions."""
_SECONDS = 120
_PRUNED_BEFORE = START - 200 * DAY
_SIGNALS = {"killed": signal.SIGKILL, "terminated": signal.SIGTERM, "paused": signal.SIGSTOP}


class _Command:
    def __init__(self, trial, *arguments):
        self._trial, self._arguments = trial, [str(each) for each in arguments]
        self._log = trial.folder / "command.log"
        self.code = None

    @property
    def output(self):
        return self._log.read_text()

    @contextmanager
    def _running(self, *allowed_codes):
        with self._log.open("w") as log:
            process = subprocess.Popen(
                [*FRAUDGATE, *self._arguments],
                cwd=self._trial.folder,
                env=environment(**self._trial.settings),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            yield process
            wait_until(lambda: process.poll() is not None, _SECONDS)
        finally:
            self.code = process.poll()
            process.kill()
            process.wait()
        if self.code not in allowed_codes or "Traceback" in self.output:
            ending = "never ended" if self.code is None else f"exited with {self.code}"
            self._trial.record.find("command failed", f"{self._arguments[0]} {ending}: {self.output[-2000:]}")

    def run(self):
        with self._running(0):
            pass

    def disturb(self, number, random, is_far_enough, *, longest_delay=0.008):
        delay = random.uniform(0, longest_delay)
        # PostgreSQL ends the session of a command that is paused in a transaction, which then fails with 1.
        codes = (0, 1) if number == signal.SIGSTOP else (0, -number, 128 + number)
        with self._running(*codes) as process:
            wait_until(lambda: process.poll() is not None or is_far_enough(), _SECONDS, every=longest_delay / 4)
            # Progress shows at a commit, and the signal should fall anywhere in the next transaction.
            time.sleep(delay)
            if process.poll() is not None:
                return
            # A command's last act is to print a sentence about what it did.
            if number == signal.SIGSTOP:
                with paused([psutil.Process(process.pid)]):
                    self._trial.linger(random)
                    self._trial.outcome.at_work = not self.output.endswith(".\n")
            else:
                process.send_signal(number)
                wait_until(lambda: process.poll() is not None, _SECONDS)
                self._trial.outcome.at_work = not self.output.endswith(".\n")

    def see_through(self, number, random, left):
        """Disturb it, and run it again. `left` counts the rows that it has yet to do, which it must then report."""
        due = left()
        threshold = random.randrange(due) if due else 0
        self.disturb(number, random, lambda: left() <= threshold)
        yield
        if self.code != 0:
            # Payments have been acknowledged since, so the command's last commit cannot still be under way.
            due = left()
            self.run()
        reported = re.search(r"(?:Loaded|Recorded|Removed|Erased) ([\d,]+)", self.output)
        if not reported or int(reported[1].replace(",", "")) != due or left():
            detail = f"{self._arguments[0]} had {due} rows to do, left {left()}, and said: {self.output[-500:]}"
            self._trial.record.find("wrong report", detail)


def _write(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


def _backfill_command(trial, random, prefix, count, fraud_rate):
    """The payments are of the live cards and merchants, from the ten days before the live ones."""
    rows = []
    for number in range(count):
        made = payment(random, f"{prefix}{number}", START - random.randrange(1, 10 * DAY))
        trial.record.payments[made["transaction_id"]] = made
        if is_fraud := random.random() < fraud_rate:
            trial.record.labels[made["transaction_id"]].append((True, None))
        rows.append(made | {"time": iso(made["time"]), "is_fraud": int(is_fraud)})
    return _Command(trial, "backfill", _write(trial.folder / "backfill.csv", rows))


def set_up(trial, random):
    """Make the model store, and load the past payments that a history bundle needs."""
    _Command(trial, "promote", trial.bundles[0].origin).run()
    _backfill_command(trial, random, "past-", PAST_PAYMENTS, fraud_rate=0).run()


def backfill(number, trial, random):
    prefix = f"gap{trial.outcome.number}-"
    loaded = trial.store.payment_counter(prefix)
    command = _backfill_command(trial, random, prefix, _ROWS_BACKFILLED, fraud_rate=0.02)
    yield from command.see_through(number, random, lambda: _ROWS_BACKFILLED - loaded())


def labels(number, trial, random):
    # Each file is dated after the last, so that it corrects the labels that they share.
    reported_at, rows = START + trial.outcome.number, []
    for past in random.sample(range(PAST_PAYMENTS), _ROWS_LOADED):
        is_fraud = random.random() < 0.1
        trial.record.labels[f"past-{past}"].append((is_fraud, reported_at))
        rows.append({"transaction_id": f"past-{past}", "is_fraud": int(is_fraud), "reported_at": iso(reported_at)})
    filed = trial.store.label_counter("past-")
    command = _Command(trial, "labels", _write(trial.folder / "chargebacks.csv", rows))
    yield from command.see_through(number, random, lambda: _ROWS_LOADED - filed())


def _set_aside(trial, random, prefix, count, first_time, entities):
    """Have payments decided, and some labelled, on the cards and merchants that `entities` gives for each number."""
    made = [payment(random, f"{prefix}{n}", first_time + 60 * n, **entities(n)) for n in range(count)]
    with closing(Caller(trial.traffic.ports, trial.record, timeout=60)) as caller:
        for start in range(0, count, 250):
            caller.score(made[start : start + 250])
        caller.label([(each["transaction_id"], True, each["time"] + 60) for each in made[::10]])
    return made


def _delete(number, trial, random, command, doomed, left):
    # `prune` tells the time by the latest payments, which must be live ones again.
    trial.wait_for_traffic()
    yield from command.see_through(number, random, left)
    trial.record.delete([each["transaction_id"] for each in doomed])


def prune(number, trial, random):
    name = f"old{trial.outcome.number}-"

    def entities(n):
        return {"card": f"{name}card{n % 50}", "merchant": f"{name}shop{n % 7}"}

    # These are too old for any history, and are kept only because they are on the near side of the limit.
    near = {"card": f"near{name}card", "merchant": f"near{name}shop"}
    kept = _set_aside(trial, random, f"near{name}", 20, _PRUNED_BEFORE + 2 * DAY, lambda n: near)
    left = trial.store.payment_counter(name)
    doomed = _set_aside(trial, random, name, _ROWS_DELETED, _PRUNED_BEFORE - 30 * DAY, entities)
    trial.record.set_aside += [SetAside(each) for each in (kept[-1], *doomed[-7:])]
    command = _Command(trial, "prune", "--older-than", f"{int(time.time() - _PRUNED_BEFORE) // DAY}d")
    yield from _delete(number, trial, random, command, doomed, left)


def erase(number, trial, random):
    name = f"erased{trial.outcome.number}-"
    entity, other = random.sample(("card", "merchant"), 2)

    def entities(value):
        return lambda n: {entity: f"{name}{value}", other: f"{name}other{n % 7}"}

    # These share their counterparts with the erased payments, and must stay.
    kept = _set_aside(trial, random, f"near{name}", 20, START, entities("neighbour"))
    left = trial.store.payment_counter(name)
    doomed = _set_aside(trial, random, name, _ROWS_DELETED, START - DAY, entities("subject"))
    trial.record.set_aside += [SetAside(each, unlike_a_rebuild=other) for each in (kept[-1], *doomed[-7:])]
    yield from _delete(number, trial, random, _Command(trial, "erase", entity, f"{name}subject"), doomed, left)


def promote(number, trial, random):
    """Its work is in the model store, and the replicas then bring the new bundle's history up to date."""
    store = Store(trial.folder / "models")
    before, moves = trial.bundle, len(store.moves())
    after = trial.bundles[(trial.bundles.index(before) + 1) % len(BUNDLES)]

    def changed_at():
        return [folder.stat().st_mtime_ns for folder in (store.path, store.path / "bundles")]

    untouched = changed_at()
    command = _Command(trial, "promote", after.origin, "--force")
    command.disturb(number, random, lambda: changed_at() != untouched, longest_delay=0.001)
    trial.bundle = after if store.current.name == after.version else before
    yield
    if trial.bundle is before:
        command.run()
        trial.bundle = after
    if (logged := [(move.before, move.after) for move in store.moves()[moves:]]) != [(before.version, after.version)]:
        trial.record.find("wrong report", f"the store logged one promotion as {logged}")


OF_THE_COMMANDS = {
    f"{command.__name__} {how}": partial(command, number)
    for command in (backfill, labels, prune, erase, promote)
    for how, number in _SIGNALS.items()
}
