"""Putting off Ctrl-Z until a command has let go of SQLite's write lock, which the service needs for every payment."""

import signal
import threading
from contextlib import AbstractContextManager, nullcontext

_guard: AbstractContextManager[object] = nullcontext()


def deferred() -> AbstractContextManager[object]:
    return _guard


def defer_ctrl_z() -> None:
    """Call this from a command's main thread. SIGSTOP cannot be put off."""
    global _guard
    _guard = threading.RLock()

    def suspend() -> None:
        with _guard:
            signal.raise_signal(signal.SIGSTOP)

    # The handler runs on the main thread, which may be the one that has the lock.
    signal.signal(signal.SIGTSTP, lambda *_: threading.Thread(target=suspend, daemon=True).start())
