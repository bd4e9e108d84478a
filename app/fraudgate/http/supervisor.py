"""The parent process: it verifies settings and bundles, hands them to the workers, and replaces dead ones."""

import multiprocessing
import os
import signal
import socket
import time
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import NamedTuple

from fraudgate import logs
from fraudgate.bundle import Bundle, locate
from fraudgate.errors import SettingsError, Unavailable
from fraudgate.http import worker
from fraudgate.http.access import is_loopback
from fraudgate.http.metrics import Metrics
from fraudgate.http.worker import Release
from fraudgate.monitoring import Figures
from fraudgate.settings import ENV_FILE, Settings, masked_names

_TICK_SECONDS = 0.5
_MONITOR = 0
"""The place of the child that measures drift and scores the shadow. Workers have the places from 1."""
_MONITOR_NICENESS = 10
"""Not the lowest priority, since it holds a SQLite ledger's lock for a moment when it records the shadow."""
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class _Worker(NamedTuple):
    process: BaseProcess
    pipe: Connection
    started: float


class Supervisor:
    def __init__(self, *, model: Path | None, host: str, port: int, workers: int) -> None:
        self._model, self._host, self._port, self._count = model, host, port, workers
        self._metrics = Metrics(rows=workers + 1)
        self._workers: dict[int, _Worker] = {}

    def run(self) -> None:
        logs.configure()
        self._signals, sender = socket.socketpair()
        sender.setblocking(False)
        signal.set_wakeup_fd(sender.fileno())
        signal.signal(signal.SIGHUP, lambda *_: None)
        settings = self._settings()
        with self._bind() as self._listener:
            self._release = self._verified(settings)
            for number in _STOP_SIGNALS:
                signal.signal(number, lambda *_: None)
            self._listener.listen(worker.BACKLOG)
            host, port = self._listener.getsockname()[:2]
            self._announce("started", f"Serving on http://{f'[{host}]' if ':' in host else host}:{port}", port=port)
            self._supervise()
        self._stop()

    def _bind(self) -> socket.socket:
        try:
            family, kind, protocol, _, address = min(
                socket.getaddrinfo(self._host, self._port, type=socket.SOCK_STREAM)
            )
            listener = socket.socket(family, kind, protocol)
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            # Accepted sockets inherit this. Without it, a reply in two writes waits 40 ms for an acknowledgement.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            listener.bind(address)
        except OSError as error:
            raise SettingsError(
                f"Cannot listen on {self._host} port {self._port}: {error.strerror}. Change --host or --port."
            ) from None
        return listener

    def _settings(self) -> Settings:
        settings = Settings.load(model=self._model)
        if not settings.has_keys and not is_loopback(self._host):
            raise SettingsError(
                f"Anyone who can reach {self._host} could score and read decisions. Set FRAUDGATE_API_KEYS and "
                "FRAUDGATE_ADMIN_KEYS, or listen on 127.0.0.1."
            )
        for name in masked_names():
            logs.warning(
                "setting_masked",
                f"{name} in {ENV_FILE} has no effect, since the environment sets it.",
                name=name,
            )
        if settings.costs.review is not None and not settings.costs.review_can_win:
            logs.warning(
                "review_never_wins",
                "A review can never win: C_REVIEW is at least C_FN * C_FP / (C_FN + C_FP).",
            )
        if settings.shadow and not _is_monitored(settings):
            logs.warning("shadow_off", "FRAUDGATE_SHADOW needs a ledger, and FRAUDGATE_MONITOR_SECONDS above 0.")
        return settings

    def _verified(self, settings: Settings) -> Release:
        self._folder = locate(settings.model)
        release = Release(settings, Bundle.read(self._folder))
        release.open()
        return release

    def _announce(self, event: str, message: str, **facts: object) -> None:
        settings, bundle = self._release
        model = settings.scorer or bundle.manifest.default_model
        costs = settings.costs.as_variables()
        logs.info(
            event,
            message,
            model=model,
            model_version=bundle.version,
            costs=costs,
            workers=self._count,
            **facts,
        )

    def _supervise(self) -> None:
        self._dismiss_monitor()
        while True:
            self._fill_places()
            self._keep_monitor()
            sentinels = [each.process.sentinel for each in self._workers.values() if each.process.is_alive()]
            received = (
                self._signals.recv(64) if self._signals in wait([self._signals, *sentinels], _TICK_SECONDS) else b""
            )
            if any(number in received for number in _STOP_SIGNALS):
                return
            if signal.SIGHUP in received:
                self._reload(None)
            with suppress(OSError, ValueError):
                if locate(self._release.settings.model) != self._folder:
                    self._reload(self._release.settings)

    def _reload(self, settings: Settings | None) -> None:
        """With `settings`, only the model store's pointer has moved."""
        try:
            self._release = self._verified(settings or self._settings())
        except Exception as error:
            logs.failure("reload_rejected", "Still serving as before.", error)
            self._metrics.reloads.add("rejected")
            # A pointer is tried again once the ledger is back. A bad bundle is not, until the pointer moves.
            with suppress(OSError, ValueError):
                self._folder = Path() if isinstance(error, Unavailable) else locate(self._release.settings.model)
            return
        self._dismiss_monitor()
        for each in self._workers.values():
            with suppress(OSError):
                each.pipe.send(self._release)
        self._metrics.reloads.add("applied")
        self._announce("reloaded", "Reloaded.")

    def _fill_places(self) -> None:
        for place in range(1, self._count + 1):
            if (current := self._workers.get(place)) is not None:
                # One that cannot start, because the ledger is down, say, is tried again once a second.
                if current.process.is_alive() or time.monotonic() < current.started + 1:
                    continue
                logs.warning("worker_died", "A worker died, and is being replaced.", exit_code=current.process.exitcode)
                self._metrics.restarts.add()
                current.pipe.close()
            self._fork(place)

    def _keep_monitor(self) -> None:
        multiprocessing.active_children()  # Reaps those that were dismissed.
        if _MONITOR in self._workers and not self._workers[_MONITOR].process.is_alive():
            logs.warning("monitor_died", "The monitor died, and is being replaced.")
            self._dismiss_monitor()
            self._monitor_due = time.monotonic() + self._release.settings.monitor_seconds
        due = _MONITOR not in self._workers and time.monotonic() >= self._monitor_due
        if due and _is_monitored(self._release.settings):
            with suppress(OSError):  # Being short of memory for a monitor is no reason to stop serving.
                self._fork(_MONITOR)

    def _dismiss_monitor(self) -> None:
        """It keeps nothing, so it is killed and never waited for. Without a shadow, the next one is in no hurry."""
        if monitor := self._workers.pop(_MONITOR, None):
            monitor.process.kill()
            monitor.pipe.close()
        self._metrics.board.post(Figures())
        settings = self._release.settings
        self._monitor_due = time.monotonic() + (0 if settings.shadow else settings.monitor_seconds)

    def _fork(self, place: int) -> None:
        theirs, ours = multiprocessing.Pipe(duplex=False)
        process = multiprocessing.get_context("fork").Process(target=self._be_worker, args=(place, theirs, ours))
        process.start()
        theirs.close()
        self._workers[place] = _Worker(process, ours, time.monotonic())

    def _be_worker(self, place: int, pipe: Connection, other_end: Connection) -> None:
        signal.set_wakeup_fd(-1)
        for number in _STOP_SIGNALS:
            signal.signal(number, lambda *_: os._exit(0))
        # Only the supervisor may hold the writing ends, or its death would go unnoticed.
        for inherited in [other_end, *(each.pipe for each in self._workers.values())]:
            inherited.close()
        if place == _MONITOR:
            self._be_monitor(pipe)
        self._metrics.write_to(place)
        try:
            worker.run(self._release, self._listener, self._metrics, pipe)
        except Exception as error:
            logs.failure("worker_failed", "A worker failed.", error)
            os._exit(1)
        os._exit(0)  # Not waiting for a thread that a hung ledger has stuck.

    def _be_monitor(self, supervisor: Connection) -> None:
        os.nice(_MONITOR_NICENESS)
        self._listener.close()
        from fraudgate.monitoring.monitor import Monitor  # Start-up does not wait for this.

        monitor = Monitor(*self._release, self._metrics.board)
        while not supervisor.poll(monitor.tick()):
            pass
        os._exit(0)

    def _stop(self) -> None:
        self._dismiss_monitor()
        logs.info("stopping", "Finishing the requests that were accepted.")
        for each in self._workers.values():
            each.process.terminate()
        deadline = time.monotonic() + self._release.settings.drain_seconds + worker.FINISH_SECONDS + 2
        for each in self._workers.values():
            each.process.join(max(deadline - time.monotonic(), 0))
            each.process.kill()
        logs.info("stopped", "Stopped.")


def _is_monitored(settings: Settings) -> bool:
    return settings.monitor_seconds > 0 and not settings.ledger_is_off
