"""The ledger in one SQLite file, which the workers of one machine share."""

import fcntl
import os
import secrets
import sqlite3
import threading
import time
import weakref
from collections.abc import Sequence
from contextlib import closing, nullcontext, suppress
from pathlib import Path
from typing import Any, ClassVar

from fraudgate.atomic import replacing
from fraudgate.errors import LedgerError, Unavailable
from fraudgate.ledger.database import Connection, Database, Row
from fraudgate.ledger.id_index import LONGEST_TAIL, IdIndex

_PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = FULL",
    "fullfsync = ON",
    "secure_delete = FAST",
    "cache_size = -4000",
    "temp_store = MEMORY",
    "wal_autocheckpoint = 30000",
    "journal_size_limit = 134217728",
)
_PAGES_PER_CHECKPOINT = 12_000
"""Counted roughly, as one for each statement and one for each row that it changes."""


class SQLite(Database):
    types: ClassVar[dict[str, str]] = {
        "serial": "INTEGER PRIMARY KEY AUTOINCREMENT",
        "bytes": "BLOB",
        "text": "TEXT",
        "unique": "",  # See `id_index`.
    }
    dialect = "sqlite"
    tables_sql = "SELECT name FROM sqlite_master WHERE type = 'table'"
    find_in_inputs = "instr(inputs, ?)"

    def __init__(self, path: Path, *, create: bool) -> None:
        super().__init__()
        self.path = path.absolute()
        self.name = str(path)
        if not create and not path.is_file():
            raise LedgerError(
                f"There is no ledger at {path}. Run this where the service runs, or set FRAUDGATE_LEDGER."
            )
        if not path.is_file():
            # SQLite gives its log files the mode of this one.
            path.parent.mkdir(parents=True, exist_ok=True)
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))

    def _beside(self, suffix: str) -> Path:
        return self.path.with_name(self.path.name + suffix)

    def _connect(self) -> Connection:
        return _Connection(self.path, self._beside(".lock"))

    def hash_key(self, *, create: bool) -> str:
        path = self._beside(".key")
        if create and not path.exists():
            with replacing(path) as draft:
                draft.touch(0o600)
                draft.write_text(secrets.token_hex(32) + "\n", encoding="ascii")
        if not path.exists():
            raise LedgerError(f"{path} is missing. Restore it, or set FRAUDGATE_HASH_KEY to this ledger's key.")
        return path.read_text(encoding="utf-8").strip()

    def scrub(self) -> None:
        with closing(self._connect()) as own:
            # It has to wait for readers, and holds up the writers while it does.
            own.execute("PRAGMA busy_timeout = 20")
            for _ in range(300):
                if not own.value("PRAGMA wal_checkpoint(TRUNCATE)"):
                    return
                time.sleep(0.2)
        raise Unavailable(f"A long read keeps deleted rows in {self.name}-wal. Run this again when it has ended.")


class _Connection(Connection):
    _rows_per_insert = 48
    """Each length is a statement of its own in the cache, and long ones take megabytes."""

    def __init__(self, path: Path, lock: Path) -> None:
        self._path = path
        self._lock = lock
        self._in_turn = False
        self._pages = self._seen_at_begin = 0
        self._ids = IdIndex(weakref.proxy(self))  # A cycle would keep its megabytes until a full collection.
        self._tidying: threading.Thread | None = None
        try:
            self._sqlite = sqlite3.connect(
                f"{path.as_uri()}?mode=rw", uri=True, timeout=30, isolation_level=None, cached_statements=96
            )
            self._turn = os.fdopen(os.open(lock, os.O_CREAT | os.O_RDWR, 0o600))
        except (sqlite3.Error, OSError) as error:
            raise Unavailable(f"The ledger {path} cannot be opened: {error}.") from None
        self._take_turn()
        try:
            for pragma in _PRAGMAS:
                self.execute(f"PRAGMA {pragma}")
        except BaseException:
            self.close()
            raise
        self._give_turn()

    # SQLite's own lock makes a waiting writer sleep and retry, and so starve. This one wakes it at once.
    def _take_turn(self) -> None:
        fcntl.flock(self._turn, fcntl.LOCK_EX)
        self._in_turn = True

    def _give_turn(self) -> None:
        self._in_turn = False
        fcntl.flock(self._turn, fcntl.LOCK_UN)

    def execute(self, sql: str, arguments: Sequence[Any] = ()) -> list[Row]:
        writes = not sql.startswith("SELECT")
        if alone := writes and not self._in_turn:
            self._take_turn()
        try:
            cursor = self._sqlite.execute(sql, arguments)
            self._pages += writes + max(cursor.rowcount, 0)
            return cursor.fetchall()
        except sqlite3.Error as error:
            raise Unavailable(f"The ledger {self._path} cannot be used: {error}.") from None
        finally:
            if alone:
                self._give_turn()
                self._tidy_if_due()

    def begin(self) -> None:
        self._take_turn()
        self._seen_at_begin = self._ids.seen
        try:
            self.execute("BEGIN IMMEDIATE")
        except BaseException:
            self._give_turn()
            raise

    def end(self, *, commit: bool) -> None:
        committed = False
        try:
            if commit:
                self.execute("COMMIT")
                committed = True
        finally:
            if not committed:
                self._ids.seen = self._seen_at_begin
                with suppress(sqlite3.Error):
                    self._sqlite.rollback()
            self._give_turn()
        self._tidy_if_due()

    def find_payments(self, columns: str, ids: Sequence[str]) -> list[Row]:
        found = self.among(f"SELECT id, {columns} FROM payments WHERE seq IN (*)", self._ids.candidates(ids))
        wanted = set(ids) if found else ()
        return [row for row in found if row[0] in wanted]

    def add_payments(self, target: str, rows: Sequence[Row]) -> set[str]:
        # No constraint keeps ids unique, so the lookup and the insert must be in one transaction.
        with nullcontext() if self._in_turn else self.transaction():
            repeated = {row[0] for row in self.find_payments("seq", [row[0] for row in rows])}
            self.insert(target, [row for row in rows if row[0] not in repeated] if repeated else rows)
        return repeated

    def delete_payments(self, seqs: Sequence[int]) -> None:
        self.execute("PRAGMA secure_delete = ON")  # FAST leaves the content of pages that become wholly free.
        self._ids.remove(seqs)
        super().delete_payments(seqs)

    def finish_loading(self) -> None:
        if self._tidying:
            self._tidying.join()
        self._tidy(shortest_tail=1)

    def _tidy_if_due(self) -> None:
        """SQLite's own checkpoint would run inside some payment's commit, and hold it up."""
        if self._pages > _PAGES_PER_CHECKPOINT and not (self._tidying and self._tidying.is_alive()):
            self._pages = 0
            self._tidying = threading.Thread(
                target=self._tidy, args=[LONGEST_TAIL * self._ids.is_due], name="tidy", daemon=True
            )
            self._tidying.start()

    def _tidy(self, shortest_tail: int) -> None:
        # A failure here loses nothing, and whatever caused it will stop the next commit too.
        with suppress(Unavailable, sqlite3.Error), closing(_Connection(self._path, self._lock)) as own:
            own._tidying = threading.current_thread()
            own._checkpoint()
            if shortest_tail:
                # The index is a cache, whose last writes a power cut may undo without harm.
                own.execute("PRAGMA synchronous = NORMAL")
                for slices, _ in enumerate(own._ids.merge(shortest_tail), start=1):
                    time.sleep(0.005)
                    if slices % 8 == 0:
                        own._checkpoint()

    def _checkpoint(self) -> None:
        # The bulk is copied beside the writers. They wait only for what they added meanwhile, and then find
        # the log wholly copied, and start it again from the top.
        for _ in range(2):
            self._sqlite.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
        self.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def close(self) -> None:
        if self._tidying and self._tidying is not threading.current_thread():
            self._tidying.join()
        self._sqlite.close()
        self._turn.close()
