"""The SQL connection behind a ledger, for tests and benchmarks that inspect or damage its tables."""


def database(ledger):
    return ledger._tables.database


def sql(ledger):
    return database(ledger).connection


def saved_states(ledger):
    """How many there are under the ledger's one recipe, once all have been saved."""
    ((recipe, _),) = ledger.histories.recipes()
    history = ledger.histories.of(recipe)
    history.save()
    return history.saved.cache.execute(f"SELECT COUNT(*) - 1 FROM {history.saved.cache.table}")[0][0]
