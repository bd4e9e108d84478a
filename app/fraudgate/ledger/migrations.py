"""The ledger's tables, as the steps from each format to the next. docs/ledger.md describes them.

A released step is never edited: a change is a new step. All the missing ones run in one transaction.
"""

from collections.abc import Sequence

from fraudgate.errors import LedgerError
from fraudgate.ledger.database import Database

MIGRATIONS: Sequence[Sequence[str]] = [
    [
        "CREATE TABLE meta (name {text} PRIMARY KEY, value TEXT NOT NULL)",
        """CREATE TABLE policies (
            id {text} PRIMARY KEY, created_at DOUBLE PRECISION NOT NULL, document TEXT NOT NULL)""",
        """CREATE TABLE payments (
            seq {serial}, id {text} NOT NULL {unique}, recorded_at DOUBLE PRECISION NOT NULL,
            event_time DOUBLE PRECISION, amount DOUBLE PRECISION, policy TEXT NOT NULL,
            probability DOUBLE PRECISION, decision SMALLINT, digest {bytes},
            inputs {bytes} NOT NULL, features {bytes}, reply TEXT)""",
        "sqlite: CREATE INDEX payments_in_order ON payments (seq, id)",
        "sqlite: CREATE TABLE payment_ids (hash INTEGER, seq INTEGER, PRIMARY KEY (hash, seq)) WITHOUT ROWID",
        "sqlite: CREATE TABLE id_progress AS SELECT 0 AS through, 0.0 AS claimed_at",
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
        "postgres: ALTER TABLE history SET (toast_tuple_target = 8160, fillfactor = 50)",
        """CREATE TABLE shadow_scores (
            payment BIGINT NOT NULL, policy {text} NOT NULL, probability DOUBLE PRECISION NOT NULL,
            decision SMALLINT NOT NULL, PRIMARY KEY (payment, policy))""",
    ],
]


def format_of(database: Database) -> int:
    connection = database.connection
    tables = {name for (name,) in connection.execute(database.tables_sql)}
    if "meta" not in tables:
        if tables & {"policies", "payments", "labels", "recipes", "history"}:
            raise LedgerError(
                f"The database {database.name} has another program's tables. Give FRAUDGATE_LEDGER one of its own."
            )
        return 0
    found = int(connection.value("SELECT value FROM meta WHERE name = 'format'") or 0)
    if found > len(MIGRATIONS):
        raise LedgerError(
            f"The ledger {database.name} has format {found}, and this release reads up to format "
            f"{len(MIGRATIONS)}. Upgrade fraudgate."
        )
    return found


def migrate(database: Database) -> None:
    """Bring the tables up to this release's format. The caller holds a transaction."""
    found = format_of(database)
    for step in MIGRATIONS[found:]:
        for statement in step:
            only_for, _, sql = statement.rpartition(": ")
            if only_for in ("", database.dialect):
                database.connection.execute(sql.format(**database.types))
    if found < len(MIGRATIONS):
        row = ("format", str(len(MIGRATIONS)))
        database.connection.insert("meta", [row], "ON CONFLICT (name) DO UPDATE SET value = excluded.value")
