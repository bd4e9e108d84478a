"""The little that differs between SQLite and PostgreSQL. Everything else is written once, in common SQL."""

import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import lru_cache
from itertools import chain
from typing import Any, ClassVar, TypeVar

import msgspec

from fraudgate.errors import Unavailable

Row = tuple[Any, ...]
Answer = TypeVar("Answer")
ROWS_PER_STATEMENT = 256
ROWS_PER_APPEND = 4096


class BadStatement(Exception):
    """The store is well, and refused a statement. That is a fault in fraudgate, which a retry would meet again."""


class Conflict(BadStatement):
    """A constraint refused a row, because another writer got there first. Read again, and then write again."""


def repeating(write: Callable[[], Answer]) -> Answer:
    """Call a function that reads and then appends, until no other writer comes in between."""
    for _ in range(50):
        with suppress(Conflict):
            return write()
    raise Unavailable("Too many requests are about the same payment at once.")


class Damaged(Unavailable):
    """A table is missing, or cannot be read."""


def as_json(values: object) -> str:
    """A list goes to either database as one JSON value, so that its statement is the same at any length."""
    return msgspec.json.encode(values).decode()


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

    def find_after(
        self, sql: str, arguments: Sequence[Any], width: int, ids: Sequence[str]
    ) -> tuple[list[Row], set[str]]:
        """The rows of a query, and those of `ids` that are recorded then or a moment later.

        The query's `width` columns begin with a number that is not negative, another number and a text.
        """
        return self.execute(sql, arguments), {row[0] for row in self.find_payments("seq", ids)} if ids else set()

    def writers(self, tables: Sequence[str]) -> set[str]:
        """The open transactions that may yet commit a row below a sequence number that can already be seen."""
        return set()

    @abstractmethod
    def add_payments(self, columns: tuple[str, ...], rows: Sequence[Row]) -> dict[str, int]:
        """Insert those of up to ROWS_PER_APPEND rows whose ids are new, in order, and return their `seq` by id.

        Each row starts with its id, and no two have the same.
        """

    def append(self, target: str, rows: Sequence[Row], also: str = "", keys: Sequence[int] = ()) -> None:
        """Insert up to ROWS_PER_APPEND rows, and run `also` among `keys`: all of it or, on a Conflict, none."""
        with self.transaction():
            self.among(also, keys)
            self.insert(target, rows)

    @abstractmethod
    def delete_payments(self, seqs: Sequence[int]) -> None:
        """With their labels and events, by the end of the caller's transaction."""

    def rename_payment(self, seq: int, payment_id: str, reply: str | None) -> None:
        self.execute("UPDATE payments SET id = ?, reply = ? WHERE seq = ?", [payment_id, reply, seq])

    @abstractmethod
    def optimise(self) -> None:
        """Do now the maintenance that a bulk load has made due, which would otherwise fall among live requests."""

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """These run one at a time, on all workers and replicas. One that is begun within another is part of it.

        On PostgreSQL no request takes one, so a process that is paused in one holds up only migrations and deletions.
        """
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


class Cache(ABC):
    """A table of saved states, by 64-bit key. A statement raises Damaged if it is missing or cannot be read."""

    table: str
    among_keys: str
    """The condition that a row's key is in a JSON list."""

    @abstractmethod
    def execute(self, sql: str, arguments: Sequence[Any] = ()) -> list[Row]: ...

    @abstractmethod
    def locked(self, *, wait: bool) -> AbstractContextManager[bool]:
        """The transaction that any change needs. It gives False if another is open and `wait` is off."""

    @abstractmethod
    def discard(self) -> None:
        """Put an empty table in the place of whatever is there."""

    def commit(self) -> None:  # noqa: B027 - One that is in the ledger's own database commits with it.
        """Make the changes so far durable, and keep the lock."""

    def scrub(self) -> None:  # noqa: B027 - One that is in the ledger's own database is scrubbed with it.
        """Drop the copies of deleted rows."""

    def close(self) -> None:  # noqa: B027 - It may have no connection of its own.
        """It opens again when it is next needed."""

    def read(self, keys: Sequence[int]) -> list[Row]:
        return self.execute(f"SELECT key, state FROM {self.table} WHERE {self.among_keys}", [as_json(keys)])

    def write(self, rows: Sequence[Row]) -> None:
        """Up to ROWS_PER_STATEMENT rows, each a key, the latest time in its state, and the state."""
        ending = "ON CONFLICT (key) DO UPDATE SET last_time = excluded.last_time, state = excluded.state"
        sql = insert_sql(f"{self.table} (key, last_time, state)", 3, len(rows), ending)
        self.execute(sql, list(chain.from_iterable(rows)))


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
    rows_in_ranges: ClassVar[str]
    """A subquery for the rows of a `{table}` whose `seq` is in any of a JSON list of first and last numbers."""
    server_sql: ClassVar[str]
    """SQL for a number that changes when another server takes over."""

    def __init__(self) -> None:
        self.caches: dict[str, Cache] = {}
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

    def cache(self, name: str) -> Cache:
        return self.caches.get(name) or self.caches.setdefault(name, self._new_cache(name))

    @abstractmethod
    def _new_cache(self, name: str) -> Cache: ...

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
        for cache in list(database.caches.values()):
            cache.close()


_databases: weakref.WeakSet[Database] = weakref.WeakSet()
os.register_at_fork(before=_close_before_fork)
