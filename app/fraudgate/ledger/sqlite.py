"""The ledger in one SQLite file, which the workers of one machine share."""

import fcntl
import os
import secrets
import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from fraudgate.atomic import replacing
from fraudgate.errors import LedgerError, Unavailable
from fraudgate.ledger.database import Connection, Database, Row

_PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = FULL",
    "fullfsync = ON",
    "secure_delete = FAST",
    "cache_size = -16000",
    "temp_store = MEMORY",
    "wal_autocheckpoint = 2000",
    "journal_size_limit = 67108864",
)


class SQLite(Database):
    types: ClassVar[dict[str, str]] = {
        "serial": "INTEGER PRIMARY KEY AUTOINCREMENT",
        "bytes": "BLOB",
        "text": "TEXT",
    }
    tables_sql = "SELECT name FROM sqlite_master WHERE type = 'table'"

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
        self.connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")


class _Connection(Connection):
    def __init__(self, path: Path, lock: Path) -> None:
        self._path = path
        self._in_turn = False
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
        finally:
            self._give_turn()

    # SQLite's own lock makes a waiting writer sleep and retry, and so starve. This one wakes it at once.
    def _take_turn(self) -> None:
        fcntl.flock(self._turn, fcntl.LOCK_EX)
        self._in_turn = True

    def _give_turn(self) -> None:
        self._in_turn = False
        fcntl.flock(self._turn, fcntl.LOCK_UN)

    def execute(self, sql: str, arguments: Sequence[Any] = ()) -> list[Row]:
        if alone := not self._in_turn and not sql.startswith("SELECT"):
            self._take_turn()
        try:
            return self._sqlite.execute(sql, arguments).fetchall()
        except sqlite3.Error as error:
            raise Unavailable(f"The ledger {self._path} cannot be used: {error}.") from None
        finally:
            if alone:
                self._give_turn()

    def begin(self) -> None:
        self._take_turn()
        try:
            self.execute("BEGIN IMMEDIATE")
        except BaseException:
            self._give_turn()
            raise

    def end(self, *, commit: bool) -> None:
        try:
            if commit:
                self.execute("COMMIT")
        finally:
            with suppress(sqlite3.Error):
                self._sqlite.rollback()
            self._give_turn()

    def close(self) -> None:
        self._sqlite.close()
        self._turn.close()
