"""The ledger in PostgreSQL, which any number of replicas share."""

import os
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import lru_cache
from itertools import chain
from typing import Any, ClassVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from fraudgate.errors import LedgerError, Unavailable
from fraudgate.ledger.backends.base import (
    BadStatement,
    Cache,
    Conflict,
    Connection,
    Damaged,
    Database,
    Row,
    as_json,
    insert_sql,
)

_WRITE_LOCK = int.from_bytes(b"fraudgat")
_NETWORK = {
    "connect_timeout": "2",
    "keepalives_idle": "2",
    "keepalives_interval": "1",
    "keepalives_count": "3",
    "tcp_user_timeout": "5000",
    "application_name": "fraudgate",
    # Of several hosts, or of one name's addresses, only the primary will do.
    "target_session_attrs": "read-write",
}
_OUTAGES = ("08", "25", "28", "3D", "40", "42501", "42P01", "53", "55", "57", "58", "72", "F0", "XX")
"""The SQLSTATE codes that tell of the connection, the server or a lost table, and not of the statement."""
_NO_CONNECTION = (psycopg.OperationalError, psycopg.InterfaceError)
_ENCODINGS = ("UTF8", "SQL_ASCII")
"""Those that hold any text. SQL_ASCII keeps whatever bytes it is given."""
_DAMAGE = ("42P01", "XX001", "XX002")
REWRITE = "VACUUM (FULL, ANALYZE) {}; VACUUM FULL pg_statistic"
_IDS = "id = ANY(ARRAY(SELECT jsonb_array_elements_text(?::text::jsonb)))"
_SESSION = (
    # A reply promises that its decision is on disk, whatever the server's default.
    "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'",
    # A process that freezes in a transaction must not keep its locks for long.
    "SET idle_in_transaction_session_timeout = '5s'",
    "SET default_transaction_isolation = 'read committed'",
    # Every query goes by an index. A plan that is cached while a table is still small would scan it for good.
    "SET enable_seqscan = off",
    "SET enable_hashjoin = off",
    "SET enable_mergejoin = off",
    "SET plan_cache_mode = force_generic_plan",
    "SET jit = off",
)


class PostgreSQL(Database):
    types: ClassVar[dict[str, str]] = {
        "serial": "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
        "bytes": "BYTEA",
        "text": 'TEXT COLLATE "C"',
        "unique": "UNIQUE",
    }
    dialect = "postgres"
    tables_sql = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
    find_in_inputs = "position(? IN inputs)"
    rows_in_ranges = """(SELECT t.* FROM jsonb_array_elements(?::text::jsonb) r,
        LATERAL (SELECT * FROM {table} WHERE seq BETWEEN (r ->> 0)::bigint AND (r ->> 1)::bigint OFFSET 0) t)"""
    server_sql = "date_part('epoch', pg_postmaster_start_time())"

    def __init__(self, url: str) -> None:
        super().__init__()
        try:
            self._options: dict[str, Any] = _NETWORK | conninfo_to_dict(url) | {"client_encoding": "UTF8"}
        except psycopg.Error:
            raise LedgerError("FRAUDGATE_LEDGER is not a valid postgresql:// URL.") from None
        self.name = "in PostgreSQL"

    def _connect(self) -> Connection:
        return _Connection(self._options)

    def _new_cache(self, name: str) -> Cache:
        return _Cache(self, name)

    def check_new(self) -> None:
        if (encoding := self.connection.value("SHOW server_encoding")) not in _ENCODINGS:
            raise LedgerError(
                f"The PostgreSQL database has the encoding {encoding}, which cannot hold every id and category. "
                "Make one with `createdb --encoding UTF8 --template template0`."
            )

    def abandon_statements(self, longer_than: float) -> None:
        for (pid, _), connection in list(self._connections.items()):
            if pid == os.getpid() and isinstance(connection, _Connection):
                connection.abandon(longer_than)

    def hash_key(self, *, create: bool) -> str:
        raise LedgerError(
            "A PostgreSQL ledger needs FRAUDGATE_HASH_KEY, the same on every replica. "
            "Make one with `openssl rand -hex 32`, and keep it outside the database."
        )

    def scrub(self) -> str:
        tables = ", ".join(["payments, labels, events, shadow_scores", *(each.table for each in self.caches.values())])
        self.connection.execute(f"VACUUM {tables}")
        return (
            "PostgreSQL's files keep the bytes of deleted rows until it reuses their space. To remove them now, "
            f"run this in psql. All scoring stops while it runs.\n{REWRITE.format(tables)};"
        )


class _Cache(Cache):
    among_keys = "key = ANY(ARRAY(SELECT jsonb_array_elements(?::text::jsonb)::bigint))"

    def __init__(self, database: PostgreSQL, name: str) -> None:
        self._database, self._lock, self.table = database, int(name, 16), f"history_{name}"

    def execute(self, sql: str, arguments: Sequence[Any] = ()) -> list[Row]:
        return self._database.connection.execute(sql, arguments)

    def locked(self, *, wait: bool) -> AbstractContextManager[bool]:
        connection = self._database.connection
        assert isinstance(connection, _Connection)
        return connection.locked(self._lock, wait=wait)

    def discard(self) -> None:
        # States are rewritten often, which is quicker if they are not compressed and have room beside them.
        self.execute(
            f"DROP TABLE IF EXISTS {self.table}; CREATE TABLE {self.table} (key BIGINT PRIMARY KEY, last_time "
            "DOUBLE PRECISION NOT NULL, state BYTEA NOT NULL) WITH (toast_tuple_target = 8160, fillfactor = 70)"
        )


@lru_cache(maxsize=1024)
def _numbered(sql: str) -> bytes:
    first, *others = sql.split("?")
    return (first + "".join(f"${number}{part}" for number, part in enumerate(others, start=1))).encode()


@lru_cache(maxsize=1024)
def _payments_sql(columns: tuple[str, ...], height: int) -> str:
    """Rows are numbered in the order given, and added in the order of their ids.

    Two replicas that added the same ids in different orders would each wait for the other.
    """
    types, row = ", ".join(f"(NULL::payments).{name}" for name in columns), f",(?{',?' * (len(columns) - 1)})"
    return f"""INSERT INTO payments (seq, {", ".join(columns)}) OVERRIDING SYSTEM VALUE SELECT * FROM (
        SELECT nextval((SELECT pg_get_serial_sequence('payments', 'seq')::regclass)), *
        FROM (VALUES ({types}){row * height} OFFSET 1) given) numbered
        ORDER BY 2 ON CONFLICT (id) DO NOTHING RETURNING id, seq"""


class _Connection(Connection):
    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options
        self._session: psycopg.Connection[Row] | None = None
        self._waiting_since: float | None = None
        self._doomed: list[int] = []

    def _open(self) -> None:
        self._session = psycopg.connect(**self._options, autocommit=True, cursor_factory=psycopg.RawCursor)
        try:
            self._run(self._session, "; ".join(_SESSION), ())
        except BaseException:
            self.close()
            raise

    def execute(self, sql: str, arguments: Sequence[Any] = ()) -> list[Row]:
        return self._execute(sql, arguments, may_connect=not self.in_transaction)

    def _execute(self, sql: str, arguments: Sequence[Any], *, may_connect: bool) -> list[Row]:
        try:
            if self._session is not None and may_connect:
                try:
                    return self._run(self._session, sql, arguments)
                except psycopg.OperationalError:
                    # The server may have restarted since this was last used. Lone statements are all safe to repeat.
                    if not self._session.closed:
                        raise
                    self.close()
            if self._session is None and may_connect:
                self._open()
            if self._session is None:
                raise Unavailable("The ledger in PostgreSQL cannot be used: the connection was lost.")
            return self._run(self._session, sql, arguments)
        except psycopg.Error as error:
            # A server's message can quote values from the statement, and libpq's can quote parts of the URL.
            cause = type(error).__name__
            if not (error.sqlstate.startswith(_OUTAGES) if error.sqlstate else isinstance(error, _NO_CONNECTION)):
                kind = Conflict if isinstance(error, psycopg.IntegrityError) else BadStatement
                raise kind(f"PostgreSQL refused a statement: {cause}.") from None
            # A session keeps its server and its settings, so after a failover only a new one can write again.
            self.close()
            cause = cause if error.sqlstate else _network_cause(str(error))
            failure = Damaged if error.sqlstate in _DAMAGE else Unavailable
            raise failure(f"The ledger in PostgreSQL cannot be used: {cause}.") from None

    def _run(self, session: psycopg.Connection[Row], sql: str, arguments: Sequence[Any]) -> list[Row]:
        self._waiting_since = time.monotonic()
        try:
            cursor = session.execute(
                _numbered(sql) if arguments else sql.encode(), arguments or None, binary=bool(arguments)
            )
        finally:
            self._waiting_since = None
        return cursor.fetchall() if cursor.rownumber is not None else []

    def abandon(self, longer_than: float) -> None:
        """From another thread. TCP's own timeouts never end a wait on a frozen server, whose kernel still answers."""
        session, since = self._session, self._waiting_since
        if session and since and time.monotonic() - since > longer_than:
            with suppress(OSError, psycopg.Error), socket.socket(fileno=os.dup(session.fileno())) as link:
                link.shutdown(socket.SHUT_RDWR)

    def find_payments(self, columns: str, ids: Sequence[str]) -> list[Row]:
        return self.execute(f"SELECT id, {columns} FROM payments WHERE {_IDS}", [as_json(ids)]) if ids else []

    def find_after(
        self, sql: str, arguments: Sequence[Any], width: int, ids: Sequence[str]
    ) -> tuple[list[Row], set[str]]:
        """In one round trip."""
        sql = f"{sql} UNION ALL SELECT -1, seq, id{', NULL' * (width - 3)} FROM payments WHERE {_IDS}"
        rows = self.execute(sql, [*arguments, as_json(ids)])
        return [row for row in rows if row[0] >= 0], {row[2] for row in rows if row[0] < 0}

    def writers(self, tables: Sequence[str]) -> set[str]:
        """A transaction locks a table before it takes a sequence number, and keeps the lock until it has ended."""
        names = ", ".join(f"'{table}'::regclass" for table in tables)
        sql = f"""SELECT virtualtransaction FROM pg_locks WHERE mode = 'RowExclusiveLock' AND relation IN ({names})
            AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""
        return {name for (name,) in self.execute(sql)}

    def add_payments(self, columns: tuple[str, ...], rows: Sequence[Row]) -> dict[str, int]:
        return dict(self.execute(_payments_sql(columns, len(rows)), list(chain.from_iterable(rows))))

    def append(self, target: str, rows: Sequence[Row], also: str = "", keys: Sequence[int] = ()) -> None:
        """One statement, so that a client which is paused holds no lock."""
        if rows:
            sql, arguments = insert_sql(target, len(rows[0]), len(rows), ""), list(chain.from_iterable(rows))
            if keys:
                sql, arguments = f"WITH also AS ({also.replace('IN (*)', '= ANY(?)')}) {sql}", [list(keys), *arguments]
            self.execute(sql, arguments)

    def delete_payments(self, seqs: Sequence[int]) -> None:
        """It is sent with the commit, so that a client which is paused holds no row that a request may need."""
        self._doomed += seqs

    def optimise(self) -> None:
        self.execute("ANALYZE payments, labels, events")

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self.locked(_WRITE_LOCK, wait=True):
            yield

    @contextmanager
    def locked(self, lock: int, *, wait: bool) -> Iterator[bool]:
        """A transaction, or a part of the current one, with an advisory lock. It gives whether it got that."""
        take = f"SELECT pg_{'' if wait else 'try_'}advisory_xact_lock({lock})"
        if self.in_transaction:
            yield bool(self.value(take)) or wait
            return
        try:
            self.execute("BEGIN")
            self.in_transaction, self._doomed = True, []
            try:
                yield bool(self.value(take)) or wait
            finally:
                self.in_transaction = False
            delete = f"DELETE FROM payments WHERE seq IN ({', '.join(map(str, self._doomed))}); "
            self._execute(f"{delete if self._doomed else ''}COMMIT", (), may_connect=False)
        except BaseException:
            self.close()  # The server rolls back a session that ends.
            raise

    def close(self) -> None:
        if self._session is not None:
            self._session.close()
            self._session = None


def _network_cause(message: str) -> str:
    for known in (
        "authentication failed",
        "does not exist",
        "read-only",
        "refused",
        "timeout",
        "starting up",
        "shutting down",
    ):
        if known in message:
            return f"the connection failed ({known}); check FRAUDGATE_LEDGER and the server"
    return "the connection failed; check FRAUDGATE_LEDGER and the server"
