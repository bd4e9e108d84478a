"""Checking a tree's names and types, and turning it into a function of whole columns."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from difflib import get_close_matches
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from fraudgate.inputs import values
from fraudgate.inputs.expressions import operations
from fraudgate.inputs.expressions.tree import Constant, ExpressionError, Node, Type

Columns = Mapping[str, Any]
"""Each name's column, in the form that `operations` describes."""
Run = Callable[[Columns, int], Any]
"""From the columns and their length to a column."""

COMPARISONS = {
    "=": operator.eq, "<>": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
}  # fmt: skip
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": operations.divide,
    "%": np.fmod,
}
_WITH_TIMES: dict[tuple[str, str | None, str | None], Type] = {
    ("-", "time", "time"): "number",
    ("-", "time", "number"): "time",
    ("+", "time", "number"): "time",
    ("+", "number", "time"): "time",
}
_DESCRIBED = {"number": "a number", "boolean": "true or false", "time": "a time", "text": "text"}


class Signature(NamedTuple):
    """`count` and `separator` are constants. A last parameter of `...` repeats the one before it."""

    parameters: tuple[str, ...]
    result: Type
    compute: Callable[..., Any]


FUNCTIONS = {
    "abs": Signature(("number",), "number", np.abs),
    "floor": Signature(("number",), "number", np.floor),
    "distance_km": Signature(("number",) * 4, "number", operations.distance_km),
    "length": Signature(("text",), "number", operations.lengths),
    "number": Signature(("text",), "number", operations.as_numbers),
    "lower": Signature(("text",), "text", partial(operations.each_word, str.lower)),
    "upper": Signature(("text",), "text", partial(operations.each_word, str.upper)),
    "trim": Signature(("text",), "text", partial(operations.each_word, str.strip)),
    "left": Signature(("text", "count"), "text", operations.left),
    "right": Signature(("text", "count"), "text", operations.right),
    "split_part": Signature(("text", "separator", "count"), "text", operations.split_part),
    "concat": Signature(("text", "..."), "text", operations.concat),
}


class Name(NamedTuple):
    """A name that an expression may use."""

    key: str
    """Its column's."""
    type: Type
    spell: Callable[[str], str | None] | None = None
    """Gives a constant the form that this column's own values have."""
    any_case: bool = False
    is_hashed: bool = False


@dataclass(frozen=True)
class Scope:
    names: Mapping[str, Name]
    zone: tzinfo = UTC
    """Of a constant time that has no offset."""
    lists: Callable[[Name, str], Run] | None = None
    """From a field and a list's name to the test of whether its values are in that list."""
    barred: Mapping[str, str] = field(default_factory=dict)
    """Names that exist and cannot be used here, each with the reason."""

    @cached_property
    def _folded(self) -> dict[str, Name]:
        return {values.folded(name): each for name, each in self.names.items()}

    def find(self, name: str) -> Name | None:
        return self._folded.get(values.folded(name))


class Compiled(NamedTuple):
    type: Type | None
    """None for `null`, which is of whatever type is wanted."""
    run: Run
    node: Node
    any_case: bool = False
    name: Name | None = None
    """If it is a name alone."""


class Compiler:
    """For one expression's text, which its errors point into."""

    def __init__(self, text: str, scope: Scope) -> None:
        self._text, self._scope = text, scope

    def expression(self, tree: Node, wanted: Type | None = None) -> Compiled:
        """Its `run` must be called with NumPy's floating-point warnings off, and always gives a whole column."""
        found = self.compile(tree)
        if found.type is None and wanted is None:
            raise self.error(tree, "is always missing.")
        found = self._as(wanted or found.type or "number", found)
        run = found.run
        if found.type == "text" or any(node.operation == "name" for node in tree.walk()):
            return found
        return found._replace(run=lambda columns, size: operations.spread(np.asarray(run(columns, size)), size))

    def error(self, node: Node, complaint: str) -> ExpressionError:
        start, end = (node.start, node.end) if node.end else (0, len(self._text))
        return ExpressionError.at(self._text, start, end, complaint)

    def compile(self, node: Node) -> Compiled:
        operation = node.operation
        if operation == "name":
            name = self.name(node)
            key = name.key
            return Compiled(name.type, lambda columns, _: columns[key], node, name.any_case, name)
        if operation == "constant":
            return _constant(node, node.value)
        if operation == "list":
            raise self.error(node, "is a list, which can only follow `in`.")
        if operation == "in list":
            return self._in_list(node, *node.operands)
        parts = [self.compile(operand) for operand in node.operands]
        if operation in COMPARISONS:
            return self._comparison(node, *parts)
        if operation in _ARITHMETIC:
            kind = _WITH_TIMES.get((operation, *[part.type or "number" for part in parts]))  # type: ignore[arg-type]
            if operation == "-" and {part.type for part in parts} == {"time", "text"}:
                kind, parts = "number", [self._as("time", part) for part in parts]
            parts = [self._as(part.type if kind and part.type else "number", part) for part in parts]
            is_safe = operation == "/" and parts[1].node.operation == "constant" and parts[1].node.value
            return _applied(node, kind or "number", np.divide if is_safe else _ARITHMETIC[operation], parts)
        return self._other(node, parts)

    def _other(self, node: Node, parts: list[Compiled]) -> Compiled:
        match node.operation:
            case "and" | "or":
                combine = operations.all_of if node.operation == "and" else operations.any_of
                return _applied(node, "boolean", combine, [self._as("boolean", part) for part in parts])
            case "not":
                return _applied(node, "boolean", partial(np.subtract, 1.0), [self._as("boolean", parts[0])])
            case "negative":
                return _applied(node, "number", np.negative, [self._as("number", parts[0])])
            case "is null" if parts[0].type == "text":
                return _applied(node, "boolean", lambda words: np.array([word is None for word in words], float), parts)
            case "is null":
                return _applied(node, "boolean", lambda numbers: np.isnan(numbers).astype(np.float64), parts)
            case "in":
                return self._in(node, *parts)
            case "like" | "ilike":
                words, pattern = self._as("text", parts[0]), self._setting("pattern", parts[1].node)
                matches = operations.like(pattern, any_case=words.any_case or node.operation == "ilike")
                return _applied(node, "boolean", partial(operations.test_words, matches), [words])
            case "||":
                return _applied(node, "text", operations.joined, [self._as("text", part) for part in parts])
            case "case":
                kind, results = self._alike([*parts[1::2], parts[-1]])
                parts[:-1:2] = [self._as("boolean", part) for part in parts[:-1:2]]
                parts[1::2], parts[-1] = results[:-1], results[-1]
                return _applied(
                    node, kind, operations.choose_word if kind == "text" else operations.choose_number, parts
                )
        return self._call(node, parts)

    def name(self, node: Node) -> Name:
        given, scope = str(node.value), self._scope
        if found := scope.find(given):
            return found
        for name, reason in scope.barred.items():
            if values.folded(name) == values.folded(given):
                raise self.error(node, reason)
        advice = _nearest(given, list(scope.names)) or "If it is text, put it in 'single quotes'."
        raise self.error(node, f"is not a known name. {advice}")

    def _as(self, wanted: Type, part: Compiled) -> Compiled:
        """The operand as that type. A constant is read as it, and a number may stand for its digits."""
        if part.name and part.name.is_hashed:
            raise self.error(
                part.node, "is an entity, which is kept as a hash. It allows only `=`, `in` and `is null`."
            )
        if part.type == wanted:
            return part
        if part.type is None or part.node.operation == "constant":
            return _constant(part.node, self.constant(wanted, part.node), wanted)
        if (part.type, wanted) == ("number", "text"):
            run = part.run
            return Compiled(
                "text",
                lambda columns, size: list(
                    map(operations.as_word, operations.spread(run(columns, size), size).tolist())
                ),
                part.node,
            )
        raise self._mismatch(part.node, part.type, wanted)

    def _mismatch(self, node: Node, found: Type, wanted: Type) -> ExpressionError:
        advice = {("text", "number"): " number(...) reads text as one.", ("number", "boolean"): " Compare it."}
        complaint = f"is {_DESCRIBED[found]}, where {_DESCRIBED[wanted]} is needed."
        return self.error(node, complaint + advice.get((found, wanted), ""))

    def constant(self, wanted: Type, node: Node, like: Name | None = None) -> Any:
        """A constant's value as that type, and in the form that the values of `like` have."""
        value = node.value if node.operation == "constant" else None
        try:
            if value is None or (wanted == "number" and type(value) is not str):
                return value if value is None else float(value)
            if wanted == "boolean":
                return float(values.boolean(value))
            if wanted == "time" and isinstance(value, str):
                return values.instant(value, zone=self._scope.zone)
            if wanted == "text" and type(value) is not bool:
                word = value if isinstance(value, str) else str(operations.as_word(value))
                return (like.spell(word) or "") if like and like.spell else word
        except ValueError as error:
            complaint = "is no ISO 8601 time, such as '2025-03-04 17:05'." if wanted == "time" else f"{error}."
            raise self.error(node, complaint) from None
        raise self._mismatch(node, _type_of(value) or wanted, wanted)

    def _alike(self, parts: Sequence[Compiled]) -> tuple[Type, list[Compiled]]:
        """All as one type. Constants give way to the others, and a number does not turn into text."""
        typed = sorted((part for part in parts if part.type), key=lambda part: part.node.operation == "constant")
        kind = (typed[0].type if typed else None) or "number"
        for part in typed:
            if part.type != kind and (part.node.operation != "constant" or typed[0].node.operation == "constant"):
                raise self._mismatch(part.node, part.type or kind, kind)
        return kind, [self._as(kind, part) for part in parts]

    def _comparison(self, node: Node, left: Compiled, right: Compiled) -> Compiled:
        test, parts = COMPARISONS[node.operation], [left, right]
        if node.operation in ("=", "<>"):
            for subject, other in (parts, parts[::-1]):
                if subject.type == "text" and other.node.operation == "constant" and other.type and subject.name:
                    found = self._in(node, subject, other)
                    return found if node.operation == "=" else _applied(node, "boolean", lambda ones: 1 - ones, [found])
            if all(part.name and part.name.is_hashed for part in parts):
                return _applied(node, "boolean", partial(operations.compare_words, test), parts)
        kind, parts = self._alike(parts)
        if kind != "text":
            return _applied(node, "boolean", partial(operations.compare, test), parts)
        if left.any_case or right.any_case:
            parts = [_folded(part) for part in parts]
        return _applied(node, "boolean", partial(operations.compare_words, test), parts)

    def _in(self, node: Node, subject: Compiled, *choices: Compiled) -> Compiled:
        kind = subject.type or choices[0].type or "number"
        found = {self.constant(kind, choice.node, subject.name) for choice in choices}
        if kind != "text":
            return _applied(node, "boolean", partial(operations.among, found), [self._as(kind, subject)])
        if subject.any_case:
            subject, found = _folded(subject), {word.casefold() for word in found}
        subject = subject if subject.type else self._as(kind, subject)
        return _applied(node, "boolean", partial(operations.test_words, found.__contains__), [subject])

    def _in_list(self, node: Node, subject: Node, listed: Node) -> Compiled:
        if self._scope.lists is None:
            raise self.error(listed, "is a list, and only a policy can use lists.")
        if subject.operation != "name" or (name := self.name(subject)).type != "text":
            raise self.error(subject, "must be a text field's name, to be looked up in a list.")
        return Compiled("boolean", self._scope.lists(name, str(listed.value)), node)

    def _call(self, node: Node, parts: list[Compiled]) -> Compiled:
        called = str(node.value)
        if called == "coalesce":
            kind, parts = self._alike(parts)
            return _applied(node, kind, operations.first_word if kind == "text" else operations.first_number, parts)
        if called not in FUNCTIONS:
            known = ["coalesce", *FUNCTIONS]
            raise self.error(
                node, f"is not a function. {_nearest(called, known) or 'They are: ' + ', '.join(known) + '.'}"
            )
        parameters, result, compute = FUNCTIONS[called]
        if parameters[-1] == "...":
            parameters = parameters[:1] * len(parts)
        if len(parts) != len(parameters):
            raise self.error(node, f"is written {called}({', '.join(parameters)}).")
        pairs: list[tuple[Any, Compiled]] = list(zip(parameters, parts, strict=True))
        settings = [self._setting(kind, part.node) for kind, part in pairs if kind not in _DESCRIBED]
        if called == "split_part" and not all(settings):
            raise self.error(node, "needs a separator, and a position that counts from 1, or from -1 at the end.")
        columns = [self._as(kind, part) for kind, part in pairs if kind in _DESCRIBED]
        return _applied(node, result, (lambda words: compute(words, *settings)) if settings else compute, columns)

    def _setting(self, kind: str, node: Node) -> Any:
        value = node.value if node.operation == "constant" else None
        if kind == "count" and type(value) is float and value.is_integer() and abs(value) <= operations.LONGEST_WORD:
            return int(value)
        if kind == "count" or not isinstance(value, str):
            raise self.error(
                node, "must be a small whole number." if kind == "count" else f"must be a '{kind}' in quotes."
            )
        return value


def _type_of(value: Constant) -> Type | None:
    return None if value is None else "text" if type(value) is str else "boolean" if type(value) is bool else "number"


def _constant(node: Node, value: Constant, kind: Type | None = None) -> Compiled:
    if (kind := kind or _type_of(value)) == "text":
        return Compiled(kind, lambda _, size: [value] * size, node)
    number = np.array(np.nan if value is None else value, np.float64)  # NumPy takes this quicker than a scalar.
    return Compiled(kind, lambda _, __: number, node)


def _applied(node: Node, kind: Type, compute: Callable[..., Any], parts: Sequence[Compiled]) -> Compiled:
    runs, any_case = [part.run for part in parts], kind == "text" and any(part.any_case for part in parts)
    first, last = runs[0], runs[-1]
    # A small batch spends its time in Python's calls, so the usual numbers of operands avoid a loop.
    if len(runs) == 1:
        return Compiled(kind, lambda columns, size: compute(first(columns, size)), node, any_case)
    if len(runs) == 2:
        return Compiled(kind, lambda columns, size: compute(first(columns, size), last(columns, size)), node, any_case)
    return Compiled(kind, lambda columns, size: compute(*[run(columns, size) for run in runs]), node, any_case)


def _folded(part: Compiled) -> Compiled:
    return _applied(part.node, "text", partial(operations.each_word, str.casefold), [part])


def _nearest(given: str, known: Sequence[str]) -> str:
    spelt = {values.folded(name): name if name.replace(".", "_").isidentifier() else f'"{name}"' for name in known}
    given = values.folded(given)
    near = [name for name in spelt if name.endswith(f".{given}")] or get_close_matches(given, spelt, n=1, cutoff=0.6)
    return f"Did you mean {spelt[near[0]]}?" if near else ""
