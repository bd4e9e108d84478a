"""The supervisor's child processes. Nothing here waits for one, so a stuck child cannot hold up the rest."""

import mmap
import multiprocessing
import os
import pickle
import select
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

HEARTBEAT_SECONDS = 0.5
STUCK_SECONDS = 10
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_LENGTH_BYTES = 8


def _framed(message: object) -> bytes:
    content = pickle.dumps(message)
    return len(content).to_bytes(_LENGTH_BYTES) + content


class Parent:
    """A child's link to the supervisor."""

    def __init__(self, link: socket.socket, heartbeat: mmap.mmap) -> None:
        self._link, self._heartbeat = link, heartbeat

    def heartbeat(self) -> None:
        """Call this every HEARTBEAT_SECONDS, or be taken for stuck."""
        self._heartbeat[0] = 1

    def confirm(self) -> None:
        """Say that the latest message has been acted on."""
        self._heartbeat[1] = 0

    def heartbeat_from_a_thread(self) -> None:
        """For a child whose work takes any length of time. It is then found stuck only if it is paused."""

        def for_ever() -> None:
            while True:
                self.heartbeat()
                time.sleep(HEARTBEAT_SECONDS)

        threading.Thread(target=for_ever, name="heartbeat", daemon=True).start()

    def has_message(self, within_seconds: float) -> bool:
        """Whether the supervisor has sent a message, or is gone."""
        poll = select.poll()
        poll.register(self._link, select.POLLIN)
        return bool(poll.poll(within_seconds * 1000))

    def receive(self) -> Any:
        """Raises EOFError when the supervisor is gone."""
        return pickle.loads(self._read(int.from_bytes(self._read(_LENGTH_BYTES))))

    def _read(self, size: int) -> bytearray:
        content = bytearray()
        while len(content) < size:
            if not (part := self._link.recv(min(size - len(content), 1 << 20))):
                raise EOFError
            content += part
        return content

    def send_result(self, text: str) -> None:
        """For the supervisor to read once this process has ended."""
        self._link.sendall(text.encode()[:4096])


class Child:
    def __init__(self, job: Callable[[Parent], int], siblings: Iterable["Child"]) -> None:
        """Fork, and run `job`, which returns the exit code."""
        self.link, theirs = socket.socketpair()
        self._heartbeat, self._silent_seconds = mmap.mmap(-1, 2), 0.0
        self._unsent = memoryview(b"")
        self._next: object | None = None

        def run() -> None:
            signal.set_wakeup_fd(-1)
            for number in STOP_SIGNALS:
                signal.signal(number, lambda *_: os._exit(0))
            # Only the supervisor may hold these, or its death would go unnoticed.
            for child in (self, *siblings):
                child.link.close()
            os._exit(job(Parent(theirs, self._heartbeat)))  # Not waiting for a thread that a hung ledger has stuck.

        with theirs:
            self.process = multiprocessing.get_context("fork").Process(target=run)
            self.process.start()
        self.link.setblocking(False)
        self.started = time.monotonic()

    def is_stuck(self) -> bool:
        """Call this every HEARTBEAT_SECONDS. It counts calls, not time, so pausing the whole service kills no child."""
        self._silent_seconds = 0.0 if self._heartbeat[0] else self._silent_seconds + HEARTBEAT_SECONDS
        self._heartbeat[0] = 0
        return self._silent_seconds >= STUCK_SECONDS and self.process.is_alive()

    def send(self, message: object) -> None:
        """It replaces any message that has not begun to go. `flush` does the sending."""
        self._next, self._heartbeat[1] = message, 1

    @property
    def is_behind(self) -> bool:
        return bool(self._heartbeat[1]) and self.process.is_alive()

    def flush(self) -> bool:
        """Send what the link takes at once, and return whether more is left."""
        try:
            while self._unsent or self._next is not None:
                if not self._unsent:
                    self._unsent, self._next = memoryview(_framed(self._next)), None
                self._unsent = self._unsent[self.link.send(self._unsent) :]
        except BlockingIOError:
            return True
        except OSError:  # It has died, and its replacement starts from the latest setup.
            pass
        self._unsent = memoryview(b"")
        return False

    def read_result(self) -> str:
        with suppress(OSError):
            return self.link.recv(4096).decode(errors="replace")
        return ""

    def kill(self) -> None:
        self.process.kill()
        self.link.close()
