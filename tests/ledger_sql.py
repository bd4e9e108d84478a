"""The SQL connection behind a ledger, for tests and benchmarks that inspect or damage its tables."""


def database(ledger):
    return ledger._tables.database


def sql(ledger):
    return database(ledger).connection
