"""What an expression's own words show about the columns that it reads, whose types a file does not declare."""

import re

from fraudgate.inputs.expressions.compiling import COMPARISONS, FUNCTIONS
from fraudgate.inputs.expressions.tree import Node, Type

_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def types_by_use(tree: Node) -> dict[str, Type]:
    """
    >>> from fraudgate.inputs.expressions.parsing import parse
    >>> types_by_use(parse("left(zip, 3) = '100' and total > 5 and paid < '2025-03-04' and abroad and a = b"))
    {'abroad': 'boolean', 'zip': 'text', 'total': 'number', 'paid': 'time'}
    """
    found: dict[str, Type] = {str(tree.value): "boolean"} if tree.operation == "name" else {}
    for node in tree.walk():
        if kind := _wanted(node):
            found |= {str(each.value): kind for each in node.operands if each.operation == "name"}
    return found


def _wanted(node: Node) -> Type | None:
    if node.operation in ("and", "or", "not"):
        return "boolean"
    if node.operation in ("like", "ilike", "||"):
        return "text"
    if node.operation in ("*", "/", "%", "negative"):
        return "number"
    if node.operation == "call" and node.value in FUNCTIONS:
        return "text" if FUNCTIONS[node.value].parameters[0] == "text" else "number"
    if node.operation == "in" or node.operation in COMPARISONS:
        for value in (each.value for each in node.operands if each.operation == "constant"):
            if isinstance(value, str):
                return "time" if _DATE.match(value) else "text"
            return None if value is None else "boolean" if isinstance(value, bool) else "number"
    return None
