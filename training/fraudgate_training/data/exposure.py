"""Refusing derived fields that would carry a card number, or another entity's value, past its hashing."""

from collections.abc import Collection
from enum import IntEnum

import polars as pl

from fraudgate.errors import DataError
from fraudgate.inputs.expressions.parsing import parse
from fraudgate.inputs.expressions.tree import Node
from fraudgate.inputs.payments import Payments
from fraudgate.inputs.schema import Schema
from fraudgate.inputs.values import folded
from fraudgate_training.data.profiles import EMAIL_ADDRESS

LONGEST_BIN = 8
_MOST_WHOLE_SHARE = 0.05
"""A cut leaves a few malformed values whole, such as an address with no @."""
_IN_PLACE = ("lower", "upper", "trim", "coalesce", "case")
_CUTS = ("left", "right", "split_part")
_HIDING = ("length", "=", "<>", "<", "<=", ">", ">=", "in", "like", "ilike", "is null", "and", "or", "not")


class _Shown(IntEnum):
    """How much of a column a value shows. Any part of a card number but its BIN counts as the whole."""

    PART = 1
    WHOLE_IN_PLACE = 2
    WHOLE_MOVED = 3


def refuse_exposure(schema: Schema, cards: Collection[str]) -> None:
    """`cards` are the columns that hold card numbers. Of those only a BIN may pass, and of other entities a part."""
    given = {*cards, *(name for name in schema.secret if name not in schema.derived)}
    shown = {folded(name): {name: _Shown.WHOLE_IN_PLACE} for name in given}
    for name in schema.reads:
        found = _shown_by(parse(schema.derived[name]), shown, cards)
        if name in schema.secret:
            found[name] = max(found.get(name, _Shown.WHOLE_IN_PLACE), _Shown.WHOLE_IN_PLACE)
        elif name in schema.kinds:
            for column in (column for column, how in found.items() if how > _Shown.PART):
                allowed = f"its BIN, as left(..., {LONGEST_BIN}) or fewer" if column in cards else "a part of it"
                raise DataError(
                    f'The schema\'s [derived] {name} would put "{column}" into the bundle and the ledger unhashed. '
                    f"Make it an entity, or take only {allowed}."
                )
        shown[folded(name)] = found


def refuse_whole_values(schema: Schema, payments: Payments) -> None:
    """A cut may cut nothing off, as left(email, 64) does, and only the data shows that."""

    def cells(name: str) -> pl.Series:
        return pl.Series(payments.texts[name].cells(), dtype=pl.String).str.to_lowercase()

    def origins(name: str) -> set[str]:
        return {field.name for field in schema.plan([name]).given}

    for name in (name for name in schema.names("category") if name in schema.derived):
        kept = cells(name)
        related = [entity for entity in schema.secret if origins(entity) & origins(name)]
        findings = {f'the whole of "{entity}"': kept == cells(entity) for entity in related}
        findings["an e-mail address"] = kept.str.contains(EMAIL_ADDRESS)
        for what, rows in findings.items():
            if rows.sum() > _MOST_WHOLE_SHARE * kept.count():
                raise DataError(
                    f"The schema's [derived] {name} is {what} in {rows.sum():,} rows, and a category's values are "
                    "kept unhashed in the bundle and the ledger. Make it an entity, or take a smaller part, such as "
                    "an address's domain."
                )


def _shown_by(node: Node, named: dict[str, dict[str, _Shown]], cards: Collection[str]) -> dict[str, _Shown]:
    operation = node.value if node.operation == "call" else node.operation
    if operation == "name":
        return dict(named.get(folded(str(node.value)), {}))
    found: dict[str, _Shown] = {}
    for operand in () if operation in _HIDING else node.operands:
        for column, how in _shown_by(operand, named, cards).items():
            count = node.operands[-1].value
            if operation == "left" and how == _Shown.WHOLE_IN_PLACE and 0 <= float(count or 0) <= LONGEST_BIN:
                continue
            if operation in _CUTS and column not in cards:
                how = _Shown.PART
            elif operation not in _IN_PLACE and how > _Shown.PART:
                how = _Shown.WHOLE_MOVED
            found[column] = max(how, found.get(column, how))
    return found
