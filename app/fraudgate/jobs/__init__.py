"""The long work behind the commands, on files and on the ledger."""
