"""Testing all of a policy's conditions together, in a number of NumPy calls that hardly grows with them.

Each condition is rewritten as alternatives, any of which may hold, and each of those as tests that must all hold.
A comparison with a missing value passes neither a test nor its opposite, so `not` can be moved onto the tests.
There are three kinds of test:

- Comparisons of a number with a constant, or with a multiple of another, are made all at once on a matrix.
- Tests of one text field alone are made once for each value, and remembered.
- Anything else runs as a compiled expression, and only when the rest of its alternative holds for some payment.
"""

from collections.abc import Hashable, Sequence
from itertools import product
from math import inf, nextafter, prod
from typing import NamedTuple

import numpy as np

from fraudgate.arrays import Flags, Floats, Ints
from fraudgate.decisions.facts import Facts, Layout
from fraudgate.inputs.expressions.compiling import COMPARISONS, Compiler, Run
from fraudgate.inputs.expressions.tree import Node

_MOST_ALTERNATIVES = 16
_MOST_VALUES_REMEMBERED = 10_000
_OPPOSITE = {"=": "<>", "<>": "=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_MIRRORED = {"=": "=", "<>": "<>", "<": ">", "<=": ">=", ">": "<", ">=": "<="}


class _Range(NamedTuple):
    """low <= column - factor * other <= high"""

    column: str
    low: float
    high: float
    other: str | None = None
    factor: float = 0.0


class _Compiled(NamedTuple):
    run: Run
    wanted: float
    text_field: str | None
    """Set if that is all that it reads."""


Test = _Range | _Compiled
Alternatives = list[list[Test]]


class Conditions:
    def __init__(self, conditions: Sequence[tuple[Compiler, Node]], layout: Layout) -> None:
        """Each has been compiled whole already, so its names and types are known to be right."""
        self._compiled: dict[Hashable, _Compiled] = {}
        each = [self._alternatives(compiler, tree, True) for compiler, tree in conditions]
        alternatives = [tests for its in each for tests in its]
        tests = list(dict.fromkeys(test for its in alternatives for test in its))
        ranges = [test for test in tests if isinstance(test, _Range)]
        self._by_field: dict[str, list[_Compiled]] = {}
        for test in tests:
            if isinstance(test, _Compiled) and test.text_field:
                self._by_field.setdefault(test.text_field, []).append(test)
        self._remembered: dict[str, dict[str | None, bytes]] = {field: {} for field in self._by_field}
        quick: list[Test] = [*ranges, *(test for its in self._by_field.values() for test in its)]
        rows = {test: row for row, test in enumerate(quick)}
        self._height, self._ranges = len(quick), _Ranges(ranges, layout) if ranges else None
        # The row after the quick tests always holds, and pads the shorter alternatives.
        self._all_of = _padded([[rows[test] for test in its if test in rows] for its in alternatives], len(quick))
        self._slow = {at: slow for at, its in enumerate(alternatives) if (slow := [x for x in its if x not in rows])}
        self._with_slow = np.array(list(self._slow), np.int64)
        ends = np.cumsum([len(its) for its in each])
        groups = [list(range(end - len(its), end)) for end, its in zip(ends, each, strict=True)]
        self._any_of = _padded(groups, None) if len(alternatives) > len(each) else None

    def matches(self, facts: Facts) -> Flags:
        """A row for each condition, and a column for each payment."""
        passed, row = np.ones((self._height + 1, facts.size), np.bool_), 0
        with np.errstate(all="ignore"):
            if self._ranges:
                self._ranges.test(facts, passed[: (row := self._ranges.count)])
            for field, tests in self._by_field.items():
                passed[row : (row := row + len(tests))] = self._text_tests(facts, field)
            holds: Flags = np.logical_and.reduce(passed.take(self._all_of, axis=0))
            if self._slow:
                self._run_slow_tests(facts, holds)
        return holds if self._any_of is None else np.logical_or.reduce(holds.take(self._any_of, axis=0))

    def _text_tests(self, facts: Facts, field: str) -> Flags:
        (codes, values), tests, known = facts.texts(field), self._by_field[field], self._remembered[field]
        if new := [value for value in values if value not in known]:
            if len(known) > _MOST_VALUES_REMEMBERED:  # Replaced and not emptied, since other threads may be reading it.
                known, new = {}, list(values)
                self._remembered[field] = known
            found = np.array([test.run({field: new}, len(new)) == test.wanted for test in tests]).T.copy()
            known.update(zip(new, found.view(f"V{len(tests)}").ravel().tolist(), strict=True))
        table = np.frombuffer(b"".join([known[value] for value in values]), np.bool_).reshape(-1, len(tests))
        return table.take(codes, axis=0).T

    def _run_slow_tests(self, facts: Facts, holds: Flags) -> None:
        done: dict[Test, Flags] = {}
        for at in self._with_slow[np.logical_or.reduce(holds.take(self._with_slow, axis=0), axis=1)].tolist():
            for test in self._slow[at]:
                assert isinstance(test, _Compiled)
                if test not in done:
                    done[test] = test.run(facts, facts.size) == test.wanted
                holds[at] &= done[test]

    def _alternatives(self, compiler: Compiler, node: Node, wanted: bool) -> Alternatives:
        """Those under which the node is true or, if that is not `wanted`, false."""
        if node.operation == "not":
            return self._alternatives(compiler, node.operands[0], not wanted)
        if node.operation in ("and", "or"):
            parts = [self._alternatives(compiler, operand, wanted) for operand in node.operands]
            if (node.operation == "or") == wanted:
                if sum(map(len, parts)) <= _MOST_ALTERNATIVES:
                    return [tests for part in parts for tests in part]
            elif prod(map(len, parts)) <= _MOST_ALTERNATIVES:
                return [[test for tests in chosen for test in tests] for chosen in product(*parts)]
        elif ranges := _as_ranges(compiler, node, wanted):
            return [[each] for each in ranges]
        names = {compiler.name(each) for each in node.walk() if each.operation == "name"}
        is_one_text = [name.type for name in names] == ["text"] and not node.values_of("list")
        test = _Compiled(
            compiler.expression(node, "boolean").run, float(wanted), names.pop().key if is_one_text else None
        )
        spelling = tuple((each.operation, repr(each.value), len(each.operands)) for each in node.walk())
        return [[self._compiled.setdefault((spelling, wanted), test)]]


def _as_ranges(compiler: Compiler, node: Node, wanted: bool) -> list[_Range] | None:
    """Ranges, of which any may hold, if the node is that simple."""
    if node.operation == "name":
        return [_Range(compiler.name(node).key, float(wanted), float(wanted))]
    if node.operation not in COMPARISONS:
        return None
    (left, right), sign = node.operands, node.operation if wanted else _OPPOSITE[node.operation]
    if left.operation != "name":
        left, right, sign = right, left, _MIRRORED[sign]
    if left.operation != "name" or (name := compiler.name(left)).type == "text":
        return None
    bound, other, factor = 0.0, None, 0.0
    parts = {part.operation: part for part in right.operands} if right.operation == "*" else {}
    if right.operation == "constant" and right.value is not None:
        bound = compiler.constant(name.type, right)
    elif right.operation == "name":
        other, factor = compiler.name(right).key, 1.0
    elif parts.keys() == {"name", "constant"} and type(parts["constant"].value) is float:
        other, factor = compiler.name(parts["name"]).key, parts["constant"].value
    else:
        return None
    below, above = (-inf, nextafter(bound, -inf)), (nextafter(bound, inf), inf)
    spans = {"=": [(bound, bound)], "<>": [below, above], "<": [below], ">": [above], "<=": [(-inf, bound)]}
    return [_Range(name.key, low, high, other, factor) for low, high in spans.get(sign, [(bound, inf)])]


def _padded(groups: list[list[int]], filler: int | None) -> Ints:
    """A column for each group. Without a filler, a short group repeats its first member."""
    height = max(1, *map(len, groups))
    return np.array([its + [its[0] if filler is None else filler] * (height - len(its)) for its in groups]).T.copy()


class _Ranges:
    def __init__(self, ranges: Sequence[_Range], layout: Layout) -> None:
        keys = list(dict.fromkeys(key for each in ranges for key in (each.column, each.other) if key))
        inputs, history = ([key for key in keys if key in places] for places in (layout.numbers, layout.history))
        self._loose = [key for key in keys if key not in (*inputs, *history)]
        self._inputs = np.array([layout.numbers[key] for key in inputs], np.int64)
        self._history = np.array([layout.history[key] for key in history], np.int64)
        rows: dict[str | None, int] = {key: row for row, key in enumerate([None, *inputs, *history, *self._loose])}
        self.count, self._height = len(ranges), len(rows)
        self._columns, self._others = np.array([(rows[each.column], rows[each.other]) for each in ranges]).T.copy()
        self._low, self._high, self._factors = np.array([[[x.low], [x.high], [x.factor]] for x in ranges]).transpose(
            1, 0, 2
        )
        self._has_others = bool(self._others.any())

    def test(self, facts: Facts, out: Flags) -> None:
        """The first row of the matrix is zeros, for the ranges that have no other column."""
        matrix: Floats = np.zeros((self._height, facts.size))
        row = 1 + len(self._inputs)
        if row > 1:
            matrix[1:row] = facts.payments.numbers.take(self._inputs, axis=1).T
        if len(self._history) and facts.history is not None:
            matrix[row : (row := row + len(self._history))] = facts.history.take(self._history, axis=1).T
        for at, key in enumerate(self._loose, start=row):
            matrix[at] = facts[key]
        values = matrix.take(self._columns, axis=0)
        if self._has_others:
            values -= self._factors * matrix.take(self._others, axis=0)
        np.logical_and(values >= self._low, values <= self._high, out=out)
