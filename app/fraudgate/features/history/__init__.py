"""Features from the earlier payments of a card, a merchant or any other entity.

`recipe` names them, `kernel` is their one definition, and `counting` runs it over a file or over stored states.
`keys` names each state, `generation` holds states in memory, and `packing` makes them small enough to save.
"""
