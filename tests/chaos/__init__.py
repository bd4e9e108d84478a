"""A seeded chaos trial: faults under steady traffic, and then checks that the ledger lost nothing.

`trial` runs it. `payments` and `traffic` make the load, and `record` keeps what was acknowledged. `faults` and
`commands` disturb the `replicas`, the `stores` and their `disk`. `checks` compares the ledger with the record.
"""
