"""The ledger's tables, as the migrations from each format to the next. docs/architecture.md describes them.

A released migration is never edited: a change is a new one. All the missing ones run in one transaction.
"""

import re
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from fraudgate import logs
from fraudgate.errors import LedgerError
from fraudgate.inputs import values
from fraudgate.ledger.backends.base import Connection, Database
from fraudgate.ledger.ids import IdCipher, with_id


class Only(NamedTuple):
    """A statement for one kind of database."""

    dialect: Literal["sqlite", "postgres"]
    sql: str


Step = str | Only | Callable[[Connection, IdCipher], None]
"""SQL, in which a name from `Database.types` stands in braces, or a function for what SQL cannot do."""


def _respell_ids(connection: Connection, ids: IdCipher) -> None:
    """Trim ids, and encrypt those that may hold a card number. One whose trimmed id is taken stays as it is."""
    after = 0
    while rows := connection.execute("SELECT seq, id FROM payments WHERE seq > ? ORDER BY seq LIMIT 10000", [after]):
        after = rows[-1][0]
        changed = [(new, seq, old) for seq, old in rows if (new := ids.stored(values.trimmed_id(old) or old)) != old]
        taken = {row[0] for row in connection.find_payments("seq", [new for new, _, _ in changed])} if changed else ()
        if taken:
            message = f"{len(taken):,} ids differ from others only in the space around them, and now name those others."
            logs.warning("ids_merged", message, seqs=[seq for new, seq, _ in changed if new in taken])
        changes = {new: (seq, old) for new, seq, old in reversed(changed) if new not in taken}
        for new, (seq, old) in changes.items():
            reply = connection.value("SELECT reply FROM payments WHERE seq = ?", [seq])
            # A retry still gets the first answer, with the id as it was spelt then.
            is_encrypted = new != values.trimmed_id(old)
            connection.rename_payment(seq, new, with_id(reply, old, new) if reply and is_encrypted else reply)


def _needs_its_payment(table: str) -> list[Only]:
    """Refuse a row whose payment has just been deleted. SQLite cannot add a foreign key to a table."""
    key = f"ALTER TABLE {table} ADD FOREIGN KEY (payment) REFERENCES payments ON DELETE CASCADE NOT VALID"
    trigger = f"""CREATE TRIGGER {table}_need_payments BEFORE INSERT ON {table}
        WHEN NOT EXISTS (SELECT 1 FROM payments WHERE seq = NEW.payment) BEGIN SELECT RAISE(ABORT, 'deleted'); END"""
    return [Only("postgres", key), Only("sqlite", trigger)]


BREAKING = {1, 2, 3, 4}
"""The formats that the release before cannot use. Any other must only add to the tables, with defaults for new
columns, so that older replicas go on serving during a rolling upgrade."""
MIGRATIONS: Sequence[Sequence[Step]] = [
    [
        "CREATE TABLE meta (name {text} PRIMARY KEY, value TEXT NOT NULL)",
        """CREATE TABLE policies (
            id {text} PRIMARY KEY, created_at DOUBLE PRECISION NOT NULL, document TEXT NOT NULL)""",
        """CREATE TABLE payments (
            seq {serial}, id {text} NOT NULL {unique}, recorded_at DOUBLE PRECISION NOT NULL,
            event_time DOUBLE PRECISION, amount DOUBLE PRECISION, policy TEXT NOT NULL,
            probability DOUBLE PRECISION, decision SMALLINT, digest {bytes},
            inputs {bytes} NOT NULL, features {bytes}, reply TEXT)""",
        Only("sqlite", "CREATE INDEX payments_in_order ON payments (seq, id)"),
        Only("sqlite", "CREATE TABLE payment_ids (hash INTEGER, seq INTEGER, PRIMARY KEY (hash, seq)) WITHOUT ROWID"),
        Only("sqlite", "CREATE TABLE id_progress AS SELECT 0 AS through, 0.0 AS claimed_at"),
        "CREATE INDEX payments_flagged ON payments (seq) WHERE decision > 0",
        """CREATE TABLE labels (
            seq {serial}, payment BIGINT NOT NULL, is_fraud SMALLINT NOT NULL, reported_at DOUBLE PRECISION,
            recorded_at DOUBLE PRECISION NOT NULL, won SMALLINT NOT NULL, replaces BIGINT,
            in_force SMALLINT NOT NULL, dated DOUBLE PRECISION)""",
        "CREATE INDEX labels_by_payment ON labels (payment)",
        """CREATE TABLE recipes (
            fingerprint {bytes} PRIMARY KEY, document TEXT NOT NULL,
            last_payment BIGINT NOT NULL, last_label BIGINT NOT NULL)""",
        """CREATE TABLE history (
            owner {bytes} PRIMARY KEY, last_time DOUBLE PRECISION NOT NULL, state {bytes} NOT NULL)""",
        # Every payment rewrites its states. Uncompressed, and with room beside them, that takes a third of the time.
        Only("postgres", "ALTER TABLE history SET (toast_tuple_target = 8160, fillfactor = 50)"),
        """CREATE TABLE shadow_scores (
            payment BIGINT NOT NULL, policy {text} NOT NULL, probability DOUBLE PRECISION NOT NULL,
            decision SMALLINT NOT NULL, PRIMARY KEY (payment, policy))""",
    ],
    [
        _respell_ids,
        # A report time that is no date at all, such as one in milliseconds, gives way to the report's arrival.
        """UPDATE labels SET reported_at = NULL, dated = recorded_at
            WHERE reported_at < 0 OR reported_at > 99999999999""",
        # States have a new layout, and the old ones may lack payments that wrong times had pushed out.
        "DELETE FROM history",
        "DELETE FROM recipes",
    ],
    [
        """CREATE TABLE events (
            seq {serial}, payment BIGINT NOT NULL, type SMALLINT NOT NULL, code TEXT, happened_at DOUBLE PRECISION,
            recorded_at DOUBLE PRECISION NOT NULL, UNIQUE (payment, type))""",
        # Labels are written without a lock. Of two writers that saw the same earlier labels, the second is refused.
        "ALTER TABLE labels ADD COLUMN ordinal INTEGER",
        "CREATE UNIQUE INDEX labels_in_turn ON labels (payment, ordinal)",
        "DROP INDEX labels_by_payment",
        *_needs_its_payment("labels"),
        *_needs_its_payment("events"),
        # States now live in memory, and each recipe's are saved in a table or a file of their own.
        Only("sqlite", "PRAGMA secure_delete = ON"),
        "DROP TABLE history",
        "DROP TABLE recipes",
        """CREATE TABLE recipes (
            fingerprint {bytes} PRIMARY KEY, document TEXT NOT NULL,
            epoch BIGINT NOT NULL, checkpoints TEXT NOT NULL)""",
    ],
    [
        """CREATE TABLE changes (
            seq {serial}, recorded_at DOUBLE PRECISION NOT NULL, actor TEXT NOT NULL, kind {text} NOT NULL,
            subject {text}, old TEXT, new TEXT, reason TEXT)""",
        "CREATE INDEX changes_by_kind ON changes (kind, seq)",
        """CREATE TABLE list_changes (
            seq {serial}, change BIGINT NOT NULL, name {text} NOT NULL, field TEXT NOT NULL, operation TEXT NOT NULL,
            expires_at DOUBLE PRECISION, entry_keys {bytes} NOT NULL, shown TEXT NOT NULL, ranges TEXT NOT NULL)""",
        "CREATE INDEX list_changes_by_name ON list_changes (name, seq)",
        """CREATE TABLE access_keys (
            seq {serial}, name {text} NOT NULL, role TEXT NOT NULL, digest {bytes} NOT NULL,
            created_at DOUBLE PRECISION NOT NULL, revoked_at DOUBLE PRECISION)""",
        *[f"ALTER TABLE payments ADD COLUMN {column} TEXT" for column in ("rule", "matched", "segment")],
        *[f"ALTER TABLE labels ADD COLUMN {column} TEXT" for column in ("author", "source", "note")],
    ],
]


def format_of(database: Database) -> int:
    """0 for an empty database. It refuses a format that this release cannot use."""
    connection = database.connection
    tables = {name for (name,) in connection.execute(database.tables_sql)}
    if "meta" not in tables:
        if tables & {
            "policies",
            "payments",
            "labels",
            "recipes",
            "history",
            "events",
            "changes",
            "list_changes",
            "access_keys",
        }:
            raise LedgerError(
                f"The database {database.name} has another program's tables. Give FRAUDGATE_LEDGER one of its own."
            )
        return 0
    found = int(connection.meta("format") or 0)
    if found > len(MIGRATIONS) and int(connection.meta(f"format {found} needs") or found) > len(MIGRATIONS):
        raise LedgerError(
            f"The ledger {database.name} has format {found}, and this release reads up to format "
            f"{len(MIGRATIONS)}. Upgrade fraudgate."
        )
    return found


def is_outdated(database: Database) -> bool:
    return format_of(database) < len(MIGRATIONS)


def migrate(database: Database, ids: IdCipher) -> None:
    """Bring the tables up to this release's format. The caller holds a transaction."""
    found = format_of(database)
    for migration in MIGRATIONS[found:]:
        for step in migration:
            if callable(step):
                step(database.connection, ids)
            elif isinstance(step, str) or step.dialect == database.dialect:
                sql = step if isinstance(step, str) else step.sql
                database.connection.execute(re.sub(r"{(\w+)}", lambda name: database.types.get(name[1], name[0]), sql))
    if found < len(MIGRATIONS):
        latest = len(MIGRATIONS)
        database.connection.set_meta("format", str(latest))
        database.connection.set_meta(f"format {latest} needs", str(max(each for each in BREAKING if each <= latest)))
