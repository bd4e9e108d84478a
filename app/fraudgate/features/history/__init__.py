"""Features from the earlier payments of a card, a merchant or any other entity.

`recipe` names them, `kernel` is their one definition, and `counting` runs it over a file or over the
states that the ledger keeps.
"""
