"""The one language of derived fields, rules, segments and filters. docs/expressions.md describes it.

`parsing` makes a `tree` of the text, `compiling` checks its names and types, and `operations` compute whole columns.
"""
