"""Testing all of a policy's conditions together, in a time that grows with their columns and not with their number.

Each condition is rewritten as alternatives, any of which may hold, and each of those as tests that must all hold. A
comparison with a missing value passes neither a test nor its opposite, so `not` can be moved onto the tests. Each
alternative has one bit in a mask, and each of a payment's values clears the bits of the alternatives that it fails:

- A number's constants cut it into intervals, and each interval's mask is worked out in advance.
- A text's mask is worked out when its value is first seen, and remembered.
- A test of several columns, or of a list, runs last, and only if some payment has passed the rest of its alternative.

Masks are Python's integers, since a NumPy call for each test would cost a small batch more than its model does.
"""

from bisect import bisect_right
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import product, repeat
from math import inf, nan, nextafter, prod
from operator import and_, or_
from typing import Any, NamedTuple

import numpy as np

from fraudgate.decisions.facts import Facts
from fraudgate.inputs.expressions.compiling import COMPARISONS, Compiler, Name, Run
from fraudgate.inputs.expressions.tree import Node

_MOST_ALTERNATIVES = 16
_MOST_VALUES_REMEMBERED = 10_000
_LEAVES = ("name", "constant")


class _Test(NamedTuple):
    run: Run
    wanted: float
    column: Name | None
    """Set if its masks can be tabulated by that column's value."""
    cuts: frozenset[float]
    """For a number, the values at which the result may change."""


class Conditions:
    def __init__(self, conditions: Sequence[tuple[Compiler, Node]]) -> None:
        """Each has been compiled whole already, so its names and types are known to be right."""
        self._tests: dict[Hashable, _Test] = {}
        self._owners: list[int] = []
        bits: dict[_Test, int] = {}
        for owner, (compiler, tree) in enumerate(conditions):
            for tests in self._alternatives(compiler, tree, True):
                bits |= {test: bits.get(test, 0) | 1 << len(self._owners) for test in tests}
                self._owners.append(owner)
        self.width = len(self._owners)
        self._all = (1 << self.width) - 1
        by_column: dict[tuple[str, bool], dict[_Test, int]] = {}
        for test in (test for test in bits if test.column):
            assert test.column
            by_column.setdefault((test.column.key, test.column.type == "text"), {})[test] = bits[test]
        self._texts = {key: tests for (key, is_text), tests in by_column.items() if is_text}
        self._remembered: dict[str, dict[str | None, int]] = {key: {} for key in self._texts}
        self._numbers = {key: self._table(key, tests) for (key, is_text), tests in by_column.items() if not is_text}
        self._last = [(test.run, test.wanted, its) for test, its in bits.items() if not test.column]

    def masks(self, facts: Facts) -> list[int]:
        """For each payment, the alternatives that hold."""
        found: Iterable[int] = repeat(self._all, facts.size)
        for key, (cuts, table) in self._numbers.items():
            found = map(and_, found, map(table.__getitem__, map(bisect_right, repeat(cuts), facts.listed(key))))
        for key in self._texts:
            found = map(and_, found, self._text_masks(key, facts[key]))
        masks = list(found)
        possible = reduce(or_, masks, 0) if self._last else 0
        if due := [each for each in self._last if each[2] & possible] if possible else ():
            with np.errstate(all="ignore"):
                for run, wanted, bits in due:
                    masks = _cleared(masks, run(facts, facts.size), wanted, bits)
        return masks

    def holding(self, mask: int) -> Iterator[int]:
        """The conditions that a mask's alternatives belong to."""
        while mask:
            yield self._owners[(at := mask.bit_length() - 1)]
            mask ^= 1 << at

    def _masks_of(self, key: str, column: Any, tests: dict[_Test, int]) -> list[int]:
        masks = [self._all] * len(column)
        with np.errstate(all="ignore"):
            for test, bits in tests.items():
                masks = _cleared(masks, test.run({key: column}, len(column)), test.wanted, bits)
        return masks

    def _table(self, key: str, tests: dict[_Test, int]) -> tuple[list[float], list[int]]:
        """Where each interval starts, and their masks. A missing value is less than nothing, and so finds the last."""
        cuts = sorted({start for test in tests for cut in test.cuts for start in (cut, nextafter(cut, inf))} - {inf})
        return [*cuts, inf], self._masks_of(key, np.array([-inf, *cuts, nan]), tests)

    def _text_masks(self, key: str, words: Sequence[str | None]) -> list[int]:
        known = self._remembered[key]
        try:
            return list(map(known.__getitem__, words))
        except KeyError:
            if len(known) > _MOST_VALUES_REMEMBERED:  # Replaced and not emptied, since other threads may be reading it.
                known = self._remembered[key] = {}
        new = [word for word in set(words) if word not in known]
        known.update(zip(new, self._masks_of(key, new, self._texts[key]), strict=True))
        return list(map(known.__getitem__, words))

    def _alternatives(self, compiler: Compiler, node: Node, wanted: bool) -> list[list[_Test]]:
        """Those under which the node is true or, if that is not `wanted`, false."""
        column = _only_column(compiler, node)
        if node.operation == "not":
            return self._alternatives(compiler, node.operands[0], not wanted)
        if node.operation in ("and", "or") and not column:
            parts = [self._alternatives(compiler, operand, wanted) for operand in node.operands]
            if (node.operation == "or") == wanted:
                return [tests for part in parts for tests in part]
            if prod(map(len, parts)) <= _MOST_ALTERNATIVES:
                return [[test for tests in chosen for test in tests] for chosen in product(*parts)]
        spelling = tuple((each.operation, repr(each.value), len(each.operands)) for each in node.walk()), wanted
        if spelling not in self._tests:
            cuts = _cuts(compiler, node, column) if column and column.type != "text" else frozenset()
            self._tests[spelling] = _Test(compiler.expression(node, "boolean").run, float(wanted), column, cuts)
        return [[self._tests[spelling]]]


def _cleared(masks: list[int], results: Any, wanted: float, bits: int) -> list[int]:
    others = ~bits
    return [mask if result == wanted else mask & others for mask, result in zip(masks, results.tolist(), strict=True)]


def _only_column(compiler: Compiler, node: Node) -> Name | None:
    """The one text that the node reads, or the one number if it is only compared with constants."""
    names = {compiler.name(each) for each in node.walk() if each.operation == "name"}
    if len(names) != 1 or node.values_of("list"):
        return None
    name = names.pop()
    return name if name.type == "text" or _only_compares(node) else None


def _only_compares(node: Node) -> bool:
    if node.operation in ("and", "or", "not"):
        return all(map(_only_compares, node.operands))
    is_test = node.operation in (*COMPARISONS, "in", "is null") and node.values_of("name")
    return node.operation == "name" or bool(is_test and all(each.operation in _LEAVES for each in node.operands))


def _cuts(compiler: Compiler, node: Node, column: Name) -> frozenset[float]:
    constants = [each for each in node.walk() if each.operation == "constant" and each.value is not None]
    return frozenset([0.0, 1.0] if column.type == "boolean" else [compiler.constant(column.type, x) for x in constants])
