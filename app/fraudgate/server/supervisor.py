"""The parent process: it verifies settings and bundles, hands them to the workers, and replaces those that fail."""

import multiprocessing
import os
import selectors
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from fraudgate import logs
from fraudgate.bundles.bundle import Bundle, locate
from fraudgate.errors import FraudgateError, SettingsError, Unavailable
from fraudgate.http.access import is_loopback
from fraudgate.http.keyring import KeysRequired
from fraudgate.ledger import Ledger
from fraudgate.monitoring import Figures
from fraudgate.server import worker
from fraudgate.server.children import HEARTBEAT_SECONDS, STOP_SIGNALS, STUCK_SECONDS, Child, Parent
from fraudgate.server.listener import allow_enough_files
from fraudgate.server.metrics import Metrics
from fraudgate.server.setup import Setup
from fraudgate.settings import Settings, masked_names
from fraudgate.settings.env_file import ENV_FILE

BACKLOG = 4096
_MONITOR_NICENESS = 10
"""Not the lowest priority, since it holds a SQLite ledger's lock for a moment when it records the shadow."""
_POINTER_RETRY_SECONDS = 2
_SWAP_SECONDS = 3
_ADOPTED = "adopted"


class _Reload(NamedTuple):
    """A setup that a child is trying out, which can take as long as the ledger makes it wait."""

    setup: Setup
    child: Child
    follows_pointer: bool


class Supervisor:
    def __init__(self, *, model: Path | None, host: str, port: int, workers: int) -> None:
        self._model, self._host, self._port, self._count = model, host, port, workers
        self._metrics = Metrics(rows=workers + 1)
        self._keys_required = KeysRequired()
        self._workers: dict[int, Child] = {}
        """By their rows of the metrics, from 1."""
        self._monitor: Child | None = None
        self._reload: _Reload | None = None
        self._announce_by: float | None = None
        self._refused: tuple[Path, float] | None = None
        """A bundle that the model store's pointer names and that could not serve, and when to try it again."""

    def run(self) -> None:
        logs.configure()
        allow_enough_files()
        self._signals, sender = socket.socketpair()
        sender.setblocking(False)
        signal.set_wakeup_fd(sender.fileno())
        signal.signal(signal.SIGHUP, lambda *_: None)
        settings = self._settings()
        with self._bind() as self._listener:
            self._setup = Setup.read(settings)
            if not is_loopback(self._host):
                danger = f"Anyone who can reach {self._host} could score and read decisions."
                self._setup.require_keys(f"{danger} Without keys, listen on 127.0.0.1.")
                self._keys_required.turn_on()
            self._setup.adopt("the service started", create=True)
            for number in STOP_SIGNALS:
                signal.signal(number, lambda *_: None)
            self._listener.listen(BACKLOG)
            host, port = self._listener.getsockname()[:2]
            address = f"{'https' if settings.tls_cert else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
            self._announce("started", f"Serving on {address}", port=port)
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

    def _announce(self, event: str, message: str, **facts: object) -> None:
        settings, bundle, certificate, _ = self._setup
        model, costs = settings.scorer or bundle.manifest.default_model, settings.costs.as_variables()
        facts |= {"certificate_expires": certificate.expires.isoformat()} if certificate else {}
        logs.info(event, message, model=model, model_version=bundle.version, costs=costs, workers=self._count, **facts)

    def _supervise(self) -> None:
        self._stop_monitor()
        heartbeat_due = 0.0
        while True:
            if time.monotonic() >= heartbeat_due:
                heartbeat_due = time.monotonic() + HEARTBEAT_SECONDS
                self._kill_stuck_children()
                self._follow_pointer()
            if not self._announce_by and self._reload and not self._reload.child.process.is_alive():
                self._finish_reload()
            self._announce_reload()
            self._keep_workers()
            self._keep_monitor()
            received = self._wait(0.01 if self._announce_by else heartbeat_due - time.monotonic())
            if any(number in received for number in STOP_SIGNALS):
                return
            if signal.SIGHUP in received:
                self._begin_reload(None)

    @property
    def _children(self) -> list[Child]:
        return [*self._workers.values(), *filter(None, [self._monitor, self._reload.child if self._reload else None])]

    def _wait(self, seconds: float) -> bytes:
        """Until a child ends or can take more of its message, or a signal comes. Returns the signals."""
        with selectors.PollSelector() as selector:
            selector.register(self._signals, selectors.EVENT_READ)
            for child in self._children:
                if child.process.is_alive():
                    selector.register(child.process.sentinel, selectors.EVENT_READ)
                if child.flush():
                    selector.register(child.link, selectors.EVENT_WRITE)
            ready = [key.fileobj for key, _ in selector.select(max(seconds, 0))]
        return self._signals.recv(64) if self._signals in ready else b""

    def _kill_stuck_children(self) -> None:
        for child in self._children:
            if child.is_stuck():
                message = f"Process {child.process.pid} has not run for {STUCK_SECONDS} seconds, and is being killed."
                logs.warning("process_stuck", message)
                child.process.kill()

    def _follow_pointer(self) -> None:
        with suppress(OSError, ValueError):
            folder = locate(self._setup.settings.model)
            if self._refused and (self._refused[0] != folder or time.monotonic() >= self._refused[1]):
                self._refused = None
            if folder != self._setup.folder and not (self._refused or self._reload):
                self._begin_reload(folder)

    def _begin_reload(self, pointed_at: Path | None) -> None:
        """With `pointed_at`, only the model store's pointer has moved."""
        self._finish_reload(is_overtaken=True)
        serving = self._setup
        try:
            setup = serving._replace(bundle=Bundle.read(pointed_at)) if pointed_at else Setup.read(self._settings())
            if bool(setup.certificate) != bool(serving.certificate):
                raise SettingsError("Turning HTTPS on or off needs a restart, since every caller's address changes.")
            create = setup.settings.ledger != serving.settings.ledger
            occasion = "the model store's current bundle changed" if pointed_at else "the service reloaded"
            child = self._fork(partial(self._try_out, setup, create, occasion))
        except Exception as error:
            self._reject(error, pointed_at)
        else:
            self._reload = _Reload(setup, child, follows_pointer=pointed_at is not None)
            logs.info("reloading", "Opening the ledger with the new settings and bundle. The old ones still serve.")

    def _try_out(self, setup: Setup, create: bool, occasion: str, supervisor: Parent) -> int:
        self._listener.close()
        supervisor.heartbeat_from_a_thread()
        try:
            if self._keys_required or self._setup.settings.has_keys:
                setup.require_keys("Removing every key needs a restart, since it opens every route.")
            setup.adopt(occasion, create=create, then=partial(supervisor.send_result, _ADOPTED))
        except (FraudgateError, OSError) as error:
            supervisor.send_result(str(error))
            return os.EX_TEMPFAIL if isinstance(error, Unavailable | OSError) else os.EX_CONFIG
        except Exception as error:
            logs.failure("reload_failed", "The new setup could not be opened.", error)
            return os.EX_CONFIG
        return os.EX_OK

    def _finish_reload(self, *, is_overtaken: bool = False) -> None:
        """One that the change log already has is applied, even if a newer reload has overtaken it."""
        if not self._reload:
            return
        (setup, child, follows_pointer), self._reload = self._reload, None
        result, code = child.read_result(), child.process.exitcode
        child.kill()
        if not result.startswith(_ADOPTED):
            kind = FraudgateError if code == os.EX_CONFIG else Unavailable
            if not is_overtaken:
                self._reject(kind(result or "Its check did not finish."), setup.folder if follows_pointer else None)
            return
        if not setup.settings.has_ledger_of(self._setup.settings):
            logs.warning("ledger_changed", "FRAUDGATE_LEDGER has changed. The new one knows none of the old one's ids.")
        self._setup = setup
        self._stop_monitor()
        for each in self._workers.values():
            each.send(setup)
        self._announce_by = time.monotonic() + _SWAP_SECONDS

    def _announce_reload(self) -> None:
        """Once every worker has swapped, so that a script can wait for the line. A stuck worker is not waited for."""
        if not self._announce_by:
            return
        if time.monotonic() > self._announce_by or not any(each.is_behind for each in self._workers.values()):
            self._announce_by = None
            self._metrics.reloads.add("applied")
            self._announce("reloaded", "Reloaded.")

    def _reject(self, error: Exception, pointed_at: Path | None) -> None:
        self._metrics.reloads.add("rejected")
        logs.failure("reload_rejected", "Still serving as before.", error)
        if pointed_at:
            # A pointer is tried again once the ledger is back. A bad bundle is not, until the pointer moves.
            wait = _POINTER_RETRY_SECONDS if isinstance(error, Unavailable) else float("inf")
            self._refused = (pointed_at, time.monotonic() + wait)

    def _keep_workers(self) -> None:
        for row in range(1, self._count + 1):
            if (current := self._workers.get(row)) is not None:
                # One that cannot start, because the ledger is down, say, is tried again once a second.
                if current.process.is_alive() or time.monotonic() < current.started + 1:
                    continue
                logs.warning("worker_died", "A worker died, and is being replaced.", exit_code=current.process.exitcode)
                self._metrics.restarts.add()
                current.kill()
            self._workers[row] = self._fork(partial(self._be_worker, row))

    def _keep_monitor(self) -> None:
        multiprocessing.active_children()  # Reaps those that were killed.
        if self._monitor and not self._monitor.process.is_alive():
            logs.warning("monitor_died", "The monitor died, and is being replaced.")
            self._stop_monitor()
            self._monitor_due = time.monotonic() + self._setup.settings.monitor_seconds
        if not self._monitor and time.monotonic() >= self._monitor_due and _is_monitored(self._setup.settings):
            with suppress(OSError):  # Being short of memory for a monitor is no reason to stop serving.
                self._monitor = self._fork(self._be_monitor)

    def _stop_monitor(self) -> None:
        """It keeps nothing, so it is killed and never waited for. Without a shadow, the next one is in no hurry."""
        if self._monitor:
            self._monitor.kill()
            self._monitor = None
        self._metrics.shared_figures.post(Figures())
        settings = self._setup.settings
        self._monitor_due = time.monotonic() + (0 if settings.shadow else settings.monitor_seconds)

    def _fork(self, job: Callable[[Parent], int]) -> Child:
        return Child(job, self._children)

    def _be_worker(self, row: int, supervisor: Parent) -> int:
        self._metrics.write_to(row)
        try:
            worker.run(self._setup, self._listener, self._metrics, self._keys_required, supervisor)
        except Exception as error:
            logs.failure("worker_failed", "A worker failed.", error)
            return 1
        return 0

    def _be_monitor(self, supervisor: Parent) -> int:
        os.nice(_MONITOR_NICENESS)
        self._listener.close()
        supervisor.heartbeat_from_a_thread()
        from fraudgate.monitoring.monitor import Monitor  # Start-up does not wait for this.

        monitor = Monitor(self._setup.settings, self._setup.bundle, self._metrics.shared_figures)
        while not supervisor.has_message(monitor.tick()):
            pass
        return 0

    def _stop(self) -> None:
        self._stop_monitor()
        if self._reload:
            self._reload.child.kill()
        logs.info("stopping", "Finishing the requests that were accepted.")
        for each in self._workers.values():
            each.process.terminate()
            if each.process.pid and each.process.is_alive():
                os.kill(each.process.pid, signal.SIGCONT)
        deadline = time.monotonic() + self._setup.settings.drain_seconds + worker.FINISH_SECONDS + 2
        for each in self._workers.values():
            each.process.join(max(deadline - time.monotonic(), 0))
            each.process.kill()
        if not self._setup.settings.ledger_is_off:
            closing = self._fork(self._close_ledger)
            closing.process.join(2)
            closing.kill()
        logs.info("stopped", "Stopped.")

    def _close_ledger(self, _: Parent) -> int:
        """The last connection to close moves SQLite's log into the database, which can then be copied alone."""
        with suppress(FraudgateError):
            Ledger.open(self._setup.settings, create=False).close()
        return 0


def _is_monitored(settings: Settings) -> bool:
    return settings.monitor_seconds > 0 and not settings.ledger_is_off
