"""The ledger in one SQLite file, which the workers of one machine share."""

import fcntl
import os
import secrets
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar

from fraudgate import logs
from fraudgate.atomic import replacing
from fraudgate.errors import LedgerError, Unavailable
from fraudgate.ledger import suspension
from fraudgate.ledger.backends.base import BadStatement, Cache, Conflict, Connection, Database, Row
from fraudgate.ledger.backends.sqlite_cache import SQLiteCache
from fraudgate.ledger.backends.sqlite_files import LedgerFiles, holder_of
from fraudgate.ledger.backends.sqlite_ids import LONGEST_TAIL, IdIndex

OLDEST_VERSION = (3, 31)
_OUTAGES = frozenset(
    getattr(sqlite3, f"SQLITE_{name}")
    for name in ("BUSY", "CANTOPEN", "CORRUPT", "FULL", "IOERR", "LOCKED", "NOTADB", "PERM", "PROTOCOL", "READONLY")
)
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
        "unique": "",  # See `sqlite_ids`.
    }
    dialect = "sqlite"
    tables_sql = "SELECT name FROM sqlite_master WHERE type = 'table'"
    find_in_inputs = "instr(inputs, ?)"
    rows_in_ranges = """(SELECT t.* FROM json_each(?) CROSS JOIN {table} t
        WHERE t.seq BETWEEN json_extract(value, '$[0]') AND json_extract(value, '$[1]'))"""
    server_sql = "0"

    def __init__(self, path: Path, *, create: bool, keeps_key: bool) -> None:
        super().__init__()
        _check_library()
        self.name = str(path)
        self.files = LedgerFiles(path)
        self.open_connections: set[int] = set()
        if not create and not path.is_file():
            raise LedgerError(
                f"There is no ledger at {path}. Run this where the service runs, or set FRAUDGATE_LEDGER."
            )
        self.files.create(keeps_key=keeps_key)

    def _connect(self) -> Connection:
        return _Connection(self)

    def _new_cache(self, name: str) -> Cache:
        return SQLiteCache(Path(f"{self.files.database.resolve()}.history-{name}"))

    def describe_wait(self) -> str:
        locks = {self.files.lock: "write lock"}
        locks |= {each.lock: "saved history's lock" for each in self.caches.values() if isinstance(each, SQLiteCache)}
        holders = [(pid, name) for lock, name in locks.items() if (pid := holder_of(lock)) not in (None, os.getpid())]
        return "Process {} holds its {}: resume it or stop it.".format(*holders[0]) if holders else ""

    def hash_key(self, *, create: bool) -> str:
        path = self.files.key
        if create and not path.exists():
            with replacing(path) as draft:
                draft.touch(0o600)
                draft.write_text(secrets.token_hex(32) + "\n", encoding="ascii")
        if not path.exists():
            raise LedgerError(f"{path} is missing. Restore it, or set FRAUDGATE_HASH_KEY to this ledger's key.")
        return path.read_text(encoding="utf-8").strip()

    def scrub(self) -> str:
        with closing(self._connect()) as own:
            # It has to wait for readers, and holds up the writers while it does.
            own.execute("PRAGMA busy_timeout = 20")
            for _ in range(300):
                if not own.value("PRAGMA wal_checkpoint(TRUNCATE)"):
                    return ""
                time.sleep(0.2)
        raise Unavailable(f"A long read keeps deleted rows in {self.name}-wal. Run this again when it has ended.")


def _check_library() -> None:
    with closing(sqlite3.connect(":memory:")) as trial, suppress(sqlite3.OperationalError):
        if sqlite3.sqlite_version_info >= OLDEST_VERSION and trial.execute("SELECT json_array()"):
            return
    raise LedgerError(
        f"The ledger needs SQLite {'.'.join(map(str, OLDEST_VERSION))} or later with its JSON functions, and this "
        f"Python has {sqlite3.sqlite_version}. Use a newer Python, or a PostgreSQL ledger."
    )


class _Connection(Connection):
    _rows_per_insert = 48
    """Each number of rows makes another prepared statement, and long ones take megabytes of the cache."""

    def __init__(self, database: SQLite) -> None:
        self._database, self._files = database, database.files
        self._displaced, self._pages = False, 0
        self._ids = IdIndex(weakref.proxy(self))  # A cycle would keep its megabytes until a full collection.
        self._maintenance: threading.Thread | None = None
        try:
            with suspension.deferred(), ExitStack() as on_failure:
                descriptor = os.open(self._files.lock, os.O_CREAT | os.O_RDWR, 0o600)
                self._lock_file = on_failure.enter_context(os.fdopen(descriptor))
                fcntl.flock(self._lock_file, fcntl.LOCK_EX)
                if database.open_connections:
                    self._files.check_in_place()
                else:
                    self._files.check_before_opening()
                self._sqlite = on_failure.enter_context(closing(self._open()))
                for pragma in (*_PRAGMAS, "schema_version"):  # The last is a read, which opens the log.
                    self._run(f"PRAGMA {pragma}")
                if not database.open_connections:
                    self._files.note_opened()
                database.open_connections.add(id(self))
                fcntl.flock(self._lock_file, fcntl.LOCK_UN)
                on_failure.pop_all()
        except (sqlite3.Error, OSError) as error:
            raise Unavailable(f"The ledger {self._files.database} cannot be opened: {error}.") from None

    def _open(self) -> sqlite3.Connection:
        uri = f"{self._files.database.as_uri()}?mode=rw"
        return sqlite3.connect(uri, uri=True, timeout=30, isolation_level=None, cached_statements=96)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        # SQLite's own lock makes a waiting writer sleep and retry, and so starve. This one wakes it at once.
        with suspension.deferred():
            fcntl.flock(self._lock_file, fcntl.LOCK_EX)
            try:
                if self._displaced:
                    self._check_files(has_lock=True)
                yield
                # After the commit and before its reply, so that no decision is acknowledged that went to a lost file.
                self._check_files(has_lock=True)
            finally:
                fcntl.flock(self._lock_file, fcntl.LOCK_UN)
        self._maintain_if_due()

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._writing(), self._ids.following_rollback():
            self._run("BEGIN IMMEDIATE")
            try:
                yield
                self._run("COMMIT", writes=True)
            except BaseException:
                with suppress(sqlite3.Error):
                    self._sqlite.rollback()
                raise

    def execute(self, sql: str, arguments: Sequence[Any] = ()) -> list[Row]:
        writes = not sql.startswith("SELECT")
        if self.in_transaction:
            return self._run(sql, arguments, writes)
        if writes:
            with self._writing():
                return self._run(sql, arguments, writes)
        self._check_files(has_lock=False)
        return self._run(sql, arguments)

    def _run(self, sql: str, arguments: Sequence[Any] = (), writes: bool = False) -> list[Row]:
        try:
            cursor = self._sqlite.execute(sql, arguments)
            self._pages += writes + max(cursor.rowcount, 0)
            self._last_row = cursor.lastrowid or 0
            return cursor.fetchall()
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in _OUTAGES:
                raise Unavailable(f"The ledger {self._files.database} cannot be used: {error}.") from None
            kind = Conflict if isinstance(error, sqlite3.IntegrityError) else BadStatement
            raise kind(f"SQLite refused a statement: {error}.") from None

    def _check_files(self, *, has_lock: bool) -> None:
        size_before = self._files.size
        try:
            size = self._files.check_in_place()
        except Unavailable:
            if not self._displaced and has_lock and not self._files.log_is_unusable():
                # The log may be what was removed, and its decisions are then safe only in the database.
                with suppress(Unavailable):
                    self._run("PRAGMA wal_checkpoint(FULL)")
            self._displaced = self._displaced or has_lock
            raise
        # The file shrinks only if someone vacuums it, or copies another over it.
        if size < size_before and size < self._run("PRAGMA page_count")[0][0] * self._run("PRAGMA page_size")[0][0]:
            self._displaced = True
            raise Unavailable(f"{self._files.database} has been overwritten. Stop the service and restore a backup.")
        self._files.size, self._displaced = size, False

    def find_payments(self, columns: str, ids: Sequence[str]) -> list[Row]:
        found = self.among(f"SELECT id, {columns} FROM payments WHERE seq IN (*)", self._ids.candidates(ids))
        wanted = set(ids) if found else ()
        return [row for row in found if row[0] in wanted]

    def find_after(
        self, sql: str, arguments: Sequence[Any], width: int, ids: Sequence[str]
    ) -> tuple[list[Row], set[str]]:
        """Without the check of the files, which the write or the read that follows will make."""
        was_in_transaction, self.in_transaction = self.in_transaction, True
        try:
            return super().find_after(sql, arguments, width, ids)
        finally:
            self.in_transaction = was_in_transaction

    def add_payments(self, columns: tuple[str, ...], rows: Sequence[Row]) -> dict[str, int]:
        # No constraint keeps ids unique, so the lookup and the insert must be in one transaction.
        with self.transaction():
            ids = [row[0] for row in rows]
            if repeated := {row[0] for row in self.find_payments("seq", ids)}:
                rows, ids = (
                    [row for row in rows if row[0] not in repeated],
                    [each for each in ids if each not in repeated],
                )
            if not rows:
                return {}
            self.insert(f"payments ({', '.join(columns)})", rows)
            self._ids.note_added(ids, last := self._last_row)
        return dict(zip(ids, range(last - len(ids) + 1, last + 1), strict=True))

    def delete_payments(self, seqs: Sequence[int]) -> None:
        self.execute("PRAGMA secure_delete = ON")  # FAST leaves the content of pages that become wholly free.
        self._ids.remove(seqs)
        for rows in ("labels WHERE payment", "events WHERE payment", "payments WHERE seq"):
            self.among(f"DELETE FROM {rows} IN (*)", seqs)

    def rename_payment(self, seq: int, payment_id: str, reply: str | None) -> None:
        self.execute("PRAGMA secure_delete = ON")
        self._ids.remove([seq])
        super().rename_payment(seq, payment_id, reply)
        self._ids.add(payment_id, seq)

    def optimise(self) -> None:
        if self._maintenance:
            self._maintenance.join()
        self._maintain(shortest_tail=1, pause=0.0005)

    def _maintain_if_due(self) -> None:
        """SQLite's own checkpoint would run inside some payment's commit, and hold it up."""
        if self._pages > _PAGES_PER_CHECKPOINT and not (self._maintenance and self._maintenance.is_alive()):
            self._pages = 0
            self._maintenance = threading.Thread(
                target=self._maintain_in_background,
                args=[LONGEST_TAIL * self._ids.is_due],
                name="maintenance",
                daemon=True,
            )
            self._maintenance.start()

    def _maintain_in_background(self, shortest_tail: int) -> None:
        try:
            self._maintain(shortest_tail, pause=0.005)
        except Exception as error:  # Nothing is lost, but the ledger gets slower for as long as this fails.
            logs.failure("upkeep_failed", "The ledger's checkpoint or indexing failed, and will be tried again.", error)

    def _maintain(self, shortest_tail: int, pause: float) -> None:
        with closing(_Connection(self._database)) as own:
            own._maintenance = threading.current_thread()
            own._checkpoint()
            if shortest_tail:
                # The index is a cache, whose last writes a power cut may undo without harm.
                own.execute("PRAGMA synchronous = NORMAL")
                for slices, _ in enumerate(own._ids.merge(shortest_tail), start=1):
                    time.sleep(pause)
                    if slices % 8 == 0:
                        own._checkpoint()

    def _checkpoint(self) -> None:
        # Most of the log is copied while writers carry on. They wait only for the last part, after which the
        # whole log has been copied, and SQLite can start it again from the top.
        with closing(_Connection(self._database)) as reader:
            for _ in range(2):
                # Up to SQLite 3.51.2, a writer that restarts the log just as a checkpoint begins corrupts the
                # database (the "WAL-reset bug"). An open read prevents that: either it is using the log, which
                # then cannot be restarted, or it is not, and the checkpoint may copy nothing.
                reader._run("BEGIN")
                reader._run("PRAGMA schema_version")
                self._run("PRAGMA wal_checkpoint(PASSIVE)")
                reader._run("ROLLBACK")
        self.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def close(self) -> None:
        if self._maintenance and self._maintenance is not threading.current_thread():
            self._maintenance.join()
        self._database.open_connections.discard(id(self))
        self._sqlite.close()
        self._lock_file.close()
