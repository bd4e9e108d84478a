"""The two stores as an operator sees them. All of the trial's SQL is here."""

import shutil
import signal
import sqlite3
import subprocess
import uuid
from contextlib import ExitStack, closing, contextmanager, suppress

import psutil
import psycopg

from chaos.disk import Disk
from chaos.processes import freeze_family, is_alive, kill, lasting_port, paused, send
from fraudgate.ledger import Ledger
from harness import PostgreSQL


class _Store:
    """Each statement has a connection of its own, since one that stayed open could spare SQLite its recovery."""

    def open_ledger(self):
        return Ledger(self.settings["FRAUDGATE_LEDGER"], hash_key=self.settings.get("FRAUDGATE_HASH_KEY"))

    def payments(self):
        return self.run("SELECT id, event_time, amount, reply FROM payments")

    def labels(self):
        """In the order recorded. The id is None if the payment is gone."""
        return self.run(
            "SELECT p.id, l.is_fraud, l.reported_at, l.in_force "
            "FROM labels l LEFT JOIN payments p ON p.seq = l.payment ORDER BY l.seq"
        )

    def events(self):
        return self.run("SELECT p.id, e.type FROM events e LEFT JOIN payments p ON p.seq = e.payment")

    def payment_counter(self, prefix):
        """A function that counts the payments from now on whose ids start so, and is quick however many came before."""
        after = self._newest("payments")
        return lambda: self.run(f"SELECT COUNT(*) FROM payments WHERE seq > {after} AND id LIKE '{prefix}%'")[0][0]

    def label_counter(self, prefix):
        """The same for labels."""
        sql = "SELECT COUNT(*) FROM labels l JOIN payments p ON p.seq = l.payment WHERE l.seq > {} AND p.id LIKE '{}%'"
        after = self._newest("labels")
        return lambda: self.run(sql.format(after, prefix))[0][0]

    def _newest(self, table):
        return self.run(f"SELECT COALESCE(MAX(seq), 0) FROM {table}")[0][0]

    def forget_history(self):
        self.run("DELETE FROM recipes")


class SQLiteStore(_Store):
    replicas = 1

    def __init__(self, path, disk=None):
        self.path, self.disk, self.settings = path, disk, {"FRAUDGATE_LEDGER": str(path)}

    @classmethod
    @contextmanager
    def made_in(cls, folder):
        with Disk(folder / "disk") as disk:
            yield cls(disk.path / "fraudgate.db", disk)

    def _connect(self):
        return closing(sqlite3.connect(self.path, timeout=30, isolation_level=None))

    def run(self, sql):
        with self._connect() as connection:
            return connection.execute(sql).fetchall()

    def keep_running(self):
        """There is no server to start again."""

    @contextmanager
    def locked(self):
        """As by someone who has left a transaction open in SQLite's shell."""
        with self._connect() as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield

    def lose_saved_history(self):
        for file in self.path.parent.glob(f"{self.path.name}.history-????????????"):
            file.unlink(missing_ok=True)

    def damage(self):
        try:
            return [line for (line,) in self.run("PRAGMA integrity_check") if line != "ok"]
        except sqlite3.DatabaseError as error:
            return [str(error)]

    @contextmanager
    def copy(self):
        """Nothing may be using the ledger."""
        folder = self.path.parent / uuid.uuid4().hex
        folder.mkdir()
        try:
            for file in self.path.parent.glob(f"{self.path.name}*"):
                shutil.copy(file, folder)
            yield SQLiteStore(folder / self.path.name)
        finally:
            shutil.rmtree(folder)


class Server(PostgreSQL):
    def move_to(self, disk):
        """The log stays where it is, so that it can still be written when the disk is full."""
        self.stop("fast")
        # With checksums, a damaged page cannot be read as a sound one. Newer versions have them on already.
        self._run("pg_checksums", "--enable", "--no-sync", "-D", "data", check=False)
        with (self.folder / "data/postgresql.conf").open("a") as settings:
            # A short log brings frequent checkpoints, so that some faults land in one.
            settings.write("max_wal_size = 128MB\n")
        subprocess.run(["mv", self.folder / "data", disk.path], check=True)  # Unlike shutil, it keeps the owner.
        (self.folder / "data").symlink_to(disk.path / "data")
        self.port = lasting_port()
        self.start()

    def start(self):
        super().start()
        self._main = self.processes()[0]

    def stop(self, mode="immediate"):
        if (self.folder / "data/postmaster.pid").exists():
            super().stop(mode)

    def keep_running(self):
        if not is_alive(self._main):
            # It refuses to start while a process of the last server is left, and the next call then tries again.
            with suppress(subprocess.CalledProcessError, FileNotFoundError, psutil.NoSuchProcess):
                self.start()

    def kill(self):
        kill(freeze_family(self._main))
        # The next server would take a zombie for a live one, and in a container nothing may ever reap it.
        for lock in (self.folder / "data/postmaster.pid", *self.folder.glob(".s.PGSQL.*.lock")):
            lock.unlink(missing_ok=True)

    @contextmanager
    def paused(self):
        with paused([self._main]), paused(self._main.children()):
            yield


class PostgresStore(_Store):
    replicas = 2

    def __init__(self, server, settings, disk=None):
        self.server, self.settings, self.disk = server, settings, disk
        self._address, _, self._name = settings["FRAUDGATE_LEDGER"].rpartition("/")

    @classmethod
    @contextmanager
    def made_in(cls, folder):
        with ExitStack() as stack:
            server = stack.enter_context(Server())
            stack.callback(lambda: shutil.copy(server.folder / "log", folder / "postgres.log"))
            disk = stack.enter_context(Disk(server.folder / "disk"))
            stack.callback(server.stop)
            server.move_to(disk)
            yield cls(server, server.new_ledger(), disk)

    def run(self, sql, database=None):
        with psycopg.connect(f"{self._address}/{database or self._name}", autocommit=True, connect_timeout=30) as own:
            cursor = own.execute(sql)
            return cursor.fetchall() if cursor.description else []

    def keep_running(self):
        self.server.keep_running()

    def _sessions(self, column):
        sql = f"SELECT {column} FROM pg_stat_activity WHERE datname = '{self._name}' AND usename IS NOT NULL"
        return [value for (value,) in self.run(sql, "postgres")]

    def lose_saved_history(self):
        for (table,) in self.run("SELECT tablename FROM pg_tables WHERE tablename LIKE 'history%'"):
            self.run(f"DROP TABLE IF EXISTS {table}")

    def end_sessions(self):
        self._sessions("pg_terminate_backend(pid)")

    def kill_a_session(self, random):
        """The server answers that by ending all the others and recovering from its log."""
        sessions = self._sessions("pid")
        ours = [process for process in self.server.processes() if process.pid in sessions]
        send(signal.SIGKILL, random.sample(ours, min(len(ours), 1)))

    @contextmanager
    def read_only(self):
        """Sessions keep the setting that they began with, so those from the spell are still read-only after it."""
        self.run(f"ALTER DATABASE {self._name} SET default_transaction_read_only = on", "postgres")
        try:
            self.end_sessions()
            yield
        finally:
            self.run(f"ALTER DATABASE {self._name} RESET default_transaction_read_only", "postgres")

    def damage(self):
        ours = "FROM pg_class c WHERE relnamespace = 'public'::regnamespace AND relkind"
        try:
            self.run("CREATE EXTENSION IF NOT EXISTS amcheck")
            self.run(f"SELECT bt_index_parent_check(c.oid, heapallindexed => true) {ours} = 'i'")
            tables = self.run(f"SELECT relname, verify_heapam(c.oid, check_toast => true)::text {ours} = 'r'")
        except (psycopg.InternalError, psycopg.DataError) as error:
            return [str(error)]
        return [f"{table}: {problem}" for table, problem in tables]

    @contextmanager
    def copy(self):
        """Nothing may be using the ledger."""
        name = f"copy_{uuid.uuid4().hex}"
        self.end_sessions()
        self.run(f"CREATE DATABASE {name} TEMPLATE {self._name}", "postgres")
        try:
            yield PostgresStore(self.server, self.settings | {"FRAUDGATE_LEDGER": f"{self._address}/{name}"})
        finally:
            self.run(f"DROP DATABASE {name} WITH (FORCE)", "postgres")


STORES = {"sqlite": SQLiteStore, "postgres": PostgresStore}
