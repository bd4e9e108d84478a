"""Rules for the frauds that were lately missed. docs/suggestions.md describes the method.

The payments are read twice, so that they need not all be in memory. The first reading takes a `sample`, which is
divided into `periods`, and in which `search` combines `conditions` into rules. The second reading is the `check`, a
backtest of those rules on all the payments. `wording` writes the result as a policy.
"""
