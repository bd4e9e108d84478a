"""Saved history beside a SQLite ledger, in a file of its own. Writing it holds up no payment, and it can be deleted."""

import fcntl
import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from fraudgate.errors import Unavailable
from fraudgate.ledger import suspension
from fraudgate.ledger.backends.base import Cache, Damaged, Row

_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
"""The last is what a lost table gives."""
_PRAGMAS = ("synchronous = NORMAL", "secure_delete = ON", "cache_size = -16000", "wal_autocheckpoint = 0")


class SQLiteCache(Cache):
    table, among_keys = "states", "key IN (SELECT value FROM json_each(?))"

    def __init__(self, path: Path) -> None:
        self._path, self.lock = path, Path(f"{path}.lock")
        self._reader: sqlite3.Connection | None = None
        self._reading = threading.Lock()
        self._writers: dict[int, sqlite3.Connection | None] = {}
        """For the thread that has the lock. Its connection is opened by the first statement."""

    def execute(self, sql: str, arguments: Sequence[Any] = ()) -> list[Row]:
        try:
            if (thread := threading.get_ident()) in self._writers:
                if (writer := self._writers[thread]) is None:
                    writer = self._writers[thread] = self._open()
                    writer.execute("BEGIN IMMEDIATE")
                return writer.execute(sql, arguments).fetchall()
            with self._reading:
                self._reader = self._reader or self._open()
                return self._reader.execute(sql, arguments).fetchall()
        except sqlite3.Error as error:
            raise self._failure(error) from None

    def _failure(self, error: Exception) -> Exception:
        # An error without a code is the sqlite3 module's own, about a value that it cannot convert.
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
        if isinstance(error, sqlite3.Error) and (code in _DAMAGE or not self._path.exists()):
            return Damaged(f"{self._path.name} {f'cannot be read: {error}' if self._path.exists() else 'is missing'}.")
        return Unavailable(f"The ledger's history in {self._path} cannot be used: {error}.")

    def _open(self) -> sqlite3.Connection:
        uri = f"{self._path.as_uri()}?mode=rw"
        connection = sqlite3.connect(uri, uri=True, timeout=30, isolation_level=None, check_same_thread=False)
        try:
            for pragma in _PRAGMAS:
                connection.execute(f"PRAGMA {pragma}")
        except BaseException:
            connection.close()
            raise
        return connection

    @contextmanager
    def locked(self, *, wait: bool) -> Iterator[bool]:
        try:
            with suspension.deferred(), os.fdopen(os.open(self.lock, os.O_CREAT | os.O_RDWR, 0o600)) as lock:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                except BlockingIOError:
                    yield False
                    return
                self._writers[thread := threading.get_ident()] = None
                try:
                    yield True
                    self.commit()
                finally:
                    if writer := self._writers.pop(thread):
                        writer.close()
                    fcntl.flock(lock, fcntl.LOCK_UN)  # A child that was forked meanwhile has this file open too.
        except (sqlite3.Error, OSError) as error:
            raise self._failure(error) from None

    def commit(self) -> None:
        if writer := self._writers[thread := threading.get_ident()]:
            self._writers[thread] = None
            try:
                with closing(writer):
                    writer.execute("COMMIT")
                    # Only the lock's holder copies the log, so no commit can meet that (the "WAL-reset bug").
                    _copy_log(writer, "RESTART")
            except sqlite3.Error as error:
                raise self._failure(error) from None

    def discard(self) -> None:
        self.close()
        if writer := self._writers[thread := threading.get_ident()]:
            writer.close()
            self._writers[thread] = None
        for suffix in ("-wal", "-shm", ""):
            Path(f"{self._path}{suffix}").unlink(missing_ok=True)
        self._path.touch(0o600)
        with closing(self._open()) as connection:
            connection.execute("PRAGMA journal_mode = WAL")
        self.execute("CREATE TABLE states (key INTEGER PRIMARY KEY, last_time REAL NOT NULL, state BLOB NOT NULL)")

    def scrub(self) -> None:
        for _ in range(300):
            with self.locked(wait=True), suppress(sqlite3.OperationalError), closing(self._open()) as connection:
                if _copy_log(connection, "TRUNCATE"):
                    return
            time.sleep(0.2)
        raise Unavailable(f"A long read keeps deleted history in {self._path}-wal. Run this again when it has ended.")

    def close(self) -> None:
        with self._reading:
            if self._reader:
                self._reader.close()
                self._reader = None


def _copy_log(connection: sqlite3.Connection, mode: str) -> bool:
    """It waits only a moment for readers, since one may be paused."""
    connection.execute("PRAGMA busy_timeout = 200")
    return not connection.execute(f"PRAGMA wal_checkpoint({mode})").fetchone()[0]
