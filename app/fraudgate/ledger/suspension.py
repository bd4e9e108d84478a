"""Putting off Ctrl-Z until a command has let go of SQLite's locks, which the service needs too."""

import signal
import threading
from contextlib import AbstractContextManager, nullcontext


class _Holders:
    """Counts the blocks that are running, on any thread."""

    def __init__(self) -> None:
        self._count, self._changed = 0, threading.Condition()

    def __enter__(self) -> None:
        with self._changed:
            self._count += 1

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._count -= 1
            self._changed.notify_all()

    def suspend_when_none(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._count)
            signal.raise_signal(signal.SIGSTOP)


_guard: AbstractContextManager[None] = nullcontext()


def deferred() -> AbstractContextManager[None]:
    return _guard


def defer_ctrl_z() -> None:
    """Call this from a command's main thread. SIGSTOP cannot be put off."""
    global _guard
    _guard = holders = _Holders()
    # The handler runs on the main thread, which may be the one that has a lock.
    signal.signal(signal.SIGTSTP, lambda *_: threading.Thread(target=holders.suspend_when_none, daemon=True).start())
