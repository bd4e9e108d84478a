"""The files of a SQLite ledger, and the checks that they are still where they belong.

SQLite goes on writing to a file that has been deleted or replaced, and reports success. It also applies whatever
log it finds beside a database, even one that was written for another.
"""

import os
import time
from contextlib import suppress
from pathlib import Path

from fraudgate.errors import LedgerError, Unavailable

_BLANK = "{} was emptied while in use, and its decisions are lost. Stop the service, and restore a backup."


def _status(path: Path | str) -> os.stat_result | None:
    try:
        return os.stat(path)  # noqa: PTH116 - This runs for every commit, and making a Path would double its cost.
    except OSError:
        return None


def _inode(path: Path) -> int:
    return found.st_ino if (found := _status(path)) else 0


def _has_content(path: Path) -> bool:
    return bool((found := _status(path)) and found.st_size)


def _is_blank(log: Path | str) -> bool:
    """SQLite goes on at its old place in a log that has been emptied, which leaves zeros where the header was."""
    with suppress(OSError):
        file = os.open(log, os.O_RDONLY)  # SQLite has no lock on this file that closing it would drop.
        try:
            return os.read(file, 4) == bytes(4)
        finally:
            os.close(file)
    return False


class LedgerFiles:
    def __init__(self, path: Path) -> None:
        self.database = path.absolute()
        self.key, self.lock = (Path(f"{self.database}{suffix}") for suffix in (".key", ".lock"))
        # SQLite keeps these beside the file that a symbolic link leads to.
        self.log, self.log_index = (Path(f"{self.database.resolve()}{suffix}") for suffix in ("-wal", "-shm"))
        self._in_use: list[tuple[str, int]] = []
        self._noted, self._folder, self._folder_time = "", str(self.log.parent), 0
        self.size = 0
        """The database's, when a connection last found it sound."""

    def create(self, *, keeps_key: bool) -> None:
        """Make an empty database if there is none, unless other files show that there has been one."""
        if _has_content(self.database):
            return
        traces = [path for path in (self.key, self.log) if _has_content(path)]
        if not keeps_key and self.lock.exists() and not self.database.exists():
            traces.append(self.lock)
        # Another process may have made it since the first look.
        if traces and not _has_content(self.database):
            raise LedgerError(
                f"The ledger {self.database} is missing or empty, but {traces[0].name} shows that there was one. "
                f"Put it back or restore a backup. To start a new, empty ledger, remove {self.database}*."
            )
        try:
            self.database.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):  # Closing a file that SQLite has open would drop its locks.
                # SQLite gives its log files the mode of this one.
                os.close(os.open(self.database.resolve(), os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        except OSError as error:
            raise LedgerError(f"{self.database} cannot be made: {error.strerror}. Change FRAUDGATE_LEDGER.") from None

    def check_before_opening(self) -> None:
        """Refuse a database and a log that do not belong together. The caller holds the write lock."""
        if not self.log.exists() and self.log_index.exists() and not self.log.exists():
            raise LedgerError(
                f"{self.log} is missing. It held the latest decisions, unless the service was running and saved them. "
                f"Stop the service and put it back or, "
                f"to go on without it, remove {self.log_index.name}."
            )
        if _is_blank(self.log):
            raise LedgerError(_BLANK.format(self.log))
        was, now = self.lock.read_text(encoding="latin-1").split(), self._inodes().split()
        # When the whole folder has been copied, the log and the lock are new files too.
        if was[1:] == now[1:] and was[0] != now[0] and _has_content(self.log):
            raise LedgerError(
                f"{self.database} has been replaced, and {self.log.name} would corrupt it, since it belongs to the "
                f"old file. Stop the service, then put the old file back or move {self.log.name} and "
                f"{self.log_index.name} away."
            )

    def note_opened(self) -> None:
        """Remember the files that the first connection of this process has open. The caller holds the write lock."""
        self.size = 0
        self._in_use = [(str(path), _inode(path)) for path in (self.log, self.log_index, self.database)]
        self._noted = self._inodes()
        if self.lock.read_text(encoding="latin-1") != self._noted:
            with suppress(OSError):  # A full disk must not stop a command that only reads.
                self.lock.write_text(self._noted, encoding="latin-1")

    def _inodes(self) -> str:
        return " ".join(str(_inode(path)) for path in (self.database, self.log, self.lock))

    def check_in_place(self) -> int:
        """Raise Unavailable unless each name still leads to the file that is open. Returns the database's size."""
        # Asking for the log's status makes Linux flush its times at every commit, which adds a third to the commit.
        # So it is asked for only if the folder has changed, or so lately that another change might not show.
        folder = _status(self._folder)
        is_unchanged = folder is not None and folder.st_mtime_ns == self._folder_time
        for name, inode in self._in_use[-1:] if is_unchanged else self._in_use:
            if (found := _status(name)) is None or found.st_ino != inode:
                raise Unavailable(
                    f"{name} has been removed, moved or replaced, so a decision written to it would be lost. "
                    "Move it back, or stop the service and restore a backup."
                )
        if folder and not is_unchanged and time.time() > folder.st_mtime + (0.1 if folder.st_mtime % 1 else 2):
            self._folder_time = folder.st_mtime_ns
        if _is_blank(self._in_use[0][0]):
            raise Unavailable(_BLANK.format(self.log))
        return found.st_size if found else 0

    def log_is_unusable(self) -> bool:
        """Whether the log that is open here was emptied, or another process has begun one in its place."""
        if _is_blank(self.log):
            return True
        with suppress(OSError):
            return self.lock.read_text(encoding="latin-1") != self._noted
        return self.log.exists() and _inode(self.log) != self._in_use[0][1]


def holder_of(lock: Path) -> int | None:
    """The process that has locked a file, where the system tells."""
    with suppress(OSError):
        found = lock.stat()
        file = f"{os.major(found.st_dev):02x}:{os.minor(found.st_dev):02x}:{found.st_ino}"
        for line in Path("/proc/locks").read_text(encoding="ascii").splitlines():
            match line.split():
                case [_, "FLOCK", _, _, pid, locked, *_] if locked == file:
                    return int(pid) or None
    return None
