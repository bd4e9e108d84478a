"""A service on a fixed port, and the process manager that starts it again when its supervisor has gone."""

import json
import signal
import subprocess
from contextlib import suppress

import psutil

from chaos.processes import freeze_family, is_alive, kill, lasting_port, send
from harness import FRAUDGATE, environment

WORKERS = 2
_OFTEN = {"FRAUDGATE_MONITOR_SECONDS": 10, "FRAUDGATE_HISTORY_MB": 2}
"""With so little memory, workers save their states every few seconds, so that faults fall among saves."""


class Replica:
    """Unlike the harness's `Service`, it does not wait to be served, since a start may well fail here."""

    def __init__(self, folder, settings):
        self.port, self._folder, self._settings = lasting_port(), folder, settings
        self.log = folder / f"serve-{self.port}.log"
        self._process = None
        self._orphans = []
        self.expects_exit = True
        """Whether the supervisor has been given cause to exit since it last served."""

    def keep_running(self):
        """Returns the exit code if the supervisor had exited with no cause."""
        code = self._process.poll() if self._process else 0
        if code is None:
            return None
        with self.log.open("a") as log:
            self._process = subprocess.Popen(
                [*FRAUDGATE, "serve", "--port", str(self.port), "--workers", str(WORKERS)],
                cwd=self._folder,
                env=environment(FRAUDGATE_DRAIN_SECONDS=0, **_OFTEN, **self._settings),
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.supervisor = psutil.Process(self._process.pid)
        expected, self.expects_exit = self.expects_exit, True
        return None if expected else code

    def workers(self):
        """Without the monitor, which runs at a lower priority."""
        with suppress(psutil.NoSuchProcess):
            priority = self.supervisor.nice()
            return [child for child in self.supervisor.children() if is_alive(child) and child.nice() == priority]
        return []

    def is_whole(self):
        """It has all its workers, none of them is paused, and none is left of an earlier supervisor."""
        self._orphans = list(filter(is_alive, self._orphans))
        with suppress(psutil.NoSuchProcess):
            running = [worker for worker in self.workers() if worker.status() != psutil.STATUS_STOPPED]
            return len(running) == WORKERS and not self._orphans
        return False

    def end_supervisor(self, number):
        """Its children get no signal from here, and must go by themselves."""
        self.expects_exit = True
        self._orphans += freeze_family(self.supervisor)
        send(number, [self.supervisor])
        send(signal.SIGCONT, [self.supervisor])

    def kill(self):
        self.expects_exit = True
        if self._process:
            kill([*freeze_family(self.supervisor), *self._orphans])
            self._process.wait()

    def events(self):
        lines = self.log.read_text().splitlines(True)
        return [json.loads(line) for line in lines if line.startswith("{") and line.endswith("}\n")]
