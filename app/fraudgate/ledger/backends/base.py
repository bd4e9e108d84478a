"""The little that differs between SQLite and PostgreSQL. Everything else is written once, in common SQL."""

import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from itertools import chain
from typing import Any, ClassVar

Row = tuple[Any, ...]
ROWS_PER_STATEMENT = 256
ROWS_PER_APPEND = 4096


class BadStatement(Exception):
    """The store is well, and refused a statement. That is a fault in fraudgate, which a retry would meet again."""


class Conflict(BadStatement):
    """A constraint refused a row, because another writer got there first. Read again, and then write again."""


class Connection(ABC):
    """Outside `transaction`, each statement is its own durable transaction."""

    in_transaction = False
    _rows_per_insert = ROWS_PER_STATEMENT

    @abstractmethod
    def execute(self, sql: str, arguments: Sequence[Any] = ()) -> list[Row]:
        """Run SQL with `?` placeholders. A failure of the store is raised as Unavailable, any other as BadStatement."""

    @abstractmethod
    def _transaction(self) -> AbstractContextManager[None]:
        """Wait for the write lock, and commit unless the block raises."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def find_payments(self, columns: str, ids: Sequence[str]) -> list[Row]:
        """The id and then `columns`, of each of `ids` that is recorded."""

    @abstractmethod
    def add_payments(self, target: str, rows: Sequence[Row]) -> set[str]:
        """Insert rows that start with distinct ids, and return the ids that were there already."""

    def append(self, target: str, rows: Sequence[Row], also: str = "", keys: Sequence[int] = ()) -> None:
        """Insert up to ROWS_PER_APPEND rows, and run `also` among `keys`: all of it or, on a Conflict, none."""
        with self.transaction():
            self.among(also, keys)
            self.insert(target, rows)

    def delete_payments(self, seqs: Sequence[int]) -> None:
        self.among("DELETE FROM payments WHERE seq IN (*)", seqs)

    def rename_payment(self, seq: int, payment_id: str, reply: str | None) -> None:
        self.execute("UPDATE payments SET id = ?, reply = ? WHERE seq = ?", [payment_id, reply, seq])

    @abstractmethod
    def optimise(self) -> None:
        """Do now the maintenance that a bulk load has made due, which would otherwise fall among live requests."""

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """These run one at a time, on all workers and replicas. One that is begun within another is part of it."""
        if self.in_transaction:
            yield
            return
        with self._transaction():
            self.in_transaction = True
            try:
                yield
            finally:
                self.in_transaction = False

    def meta(self, name: str) -> str | None:
        value: str | None = self.value("SELECT value FROM meta WHERE name = ?", [name])
        return value

    def set_meta(self, name: str, value: str) -> None:
        self.insert("meta (name, value)", [(name, value)], "ON CONFLICT (name) DO UPDATE SET value = excluded.value")

    def value(self, sql: str, arguments: Sequence[Any] = ()) -> Any:
        rows = self.execute(sql, arguments)
        return rows[0][0] if rows else None

    def insert(self, target: str, rows: Sequence[Row], ending: str = "") -> list[Row]:
        """Many rows to a statement, which makes one round trip and one commit."""
        returned = []
        for start in range(0, len(rows), self._rows_per_insert):
            part = rows[start : start + self._rows_per_insert]
            sql = insert_sql(target, len(part[0]), len(part), ending)
            returned += self.execute(sql, list(chain.from_iterable(part)))
        return returned

    def among(self, sql: str, keys: Sequence[Any]) -> list[Row]:
        """Run SQL that has `IN (*)` for a list of any length."""
        found = []
        for start in range(0, len(keys), ROWS_PER_STATEMENT):
            part = keys[start : start + ROWS_PER_STATEMENT]
            found += self.execute(sql.replace("IN (*)", f"IN (?{',?' * (len(part) - 1)})"), part)
        return found


@lru_cache(maxsize=1024)
def insert_sql(target: str, width: int, height: int, ending: str) -> str:
    return f"INSERT INTO {target} VALUES {','.join(['(?' + ',?' * (width - 1) + ')'] * height)} {ending}"


class Database(ABC):
    """Gives each thread of each process its own connection."""

    name: str
    """For messages. It never holds a password."""
    types: ClassVar[dict[str, str]]
    """How to spell the column types and table options that the migrations use."""
    dialect: ClassVar[str]
    tables_sql: ClassVar[str]
    find_in_inputs: ClassVar[str]
    """SQL for where some bytes first occur in a payment's inputs, or 0."""

    def __init__(self) -> None:
        self._connections: dict[tuple[int, int], Connection] = {}
        _databases.add(self)

    @property
    def connection(self) -> Connection:
        owner = (os.getpid(), threading.get_ident())
        if owner not in self._connections:
            self._connections[owner] = self._connect()
        return self._connections[owner]

    def close(self) -> None:
        if connection := self._connections.pop((os.getpid(), threading.get_ident()), None):
            connection.close()

    @abstractmethod
    def _connect(self) -> Connection: ...

    def check_new(self) -> None:  # noqa: B027 - Only some stores have anything to check.
        """Refuse to start a ledger in a database that could not hold every payment."""

    def describe_wait(self) -> str:
        return ""

    def abandon_statements(self, longer_than: float) -> None:  # noqa: B027 - A local file has no connection to lose.
        pass

    @abstractmethod
    def hash_key(self, *, create: bool) -> str:
        """The key to use when FRAUDGATE_HASH_KEY is unset."""

    @abstractmethod
    def scrub(self) -> str:
        """Drop the copies of deleted rows that the store keeps. Returns advice about any that it cannot drop."""


def _close_before_fork() -> None:
    """A child that inherits a SQLite connection believes that it holds its parent's locks, and can lose commits."""
    for database in list(_databases):
        connection = database._connections.get((os.getpid(), threading.get_ident()))
        if connection and not connection.in_transaction:
            database.close()


_databases: weakref.WeakSet[Database] = weakref.WeakSet()
os.register_at_fork(before=_close_before_fork)
