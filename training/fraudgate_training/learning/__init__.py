"""Learning from the ledger: each round turns the labels that have settled into a challenger."""
