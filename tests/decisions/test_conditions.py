"""Conditions that are tested together give what each gives alone, which in turn agrees with DuckDB."""

import random

import numpy as np
import pytest

from expression_samples import COLUMNS, SCOPE, evaluate, sample
from fraudgate.decisions.conditions import Conditions
from fraudgate.decisions.facts import Facts, Layout
from fraudgate.inputs.expressions.compiling import Compiler
from fraudgate.inputs.expressions.parsing import parse
from fraudgate.inputs.payments import Payments, Texts
from fraudgate.inputs.schema import Field, Schema

KINDS = {"a": "number", "b": "number", "p": "boolean", "q": "boolean", "s": "category", "t": "category"}
SCHEMA = Schema(label="fraud", fields=[Field(name=name, kind=kind) for name, kind in KINDS.items()])
PAYMENTS = Payments.of(
    SCHEMA,
    np.array([COLUMNS[name] for name in SCHEMA.numeric]).T,
    {name: Texts.of(COLUMNS[name]) for name in SCHEMA.textual},
    COLUMNS["paid"],
)
SIMPLE = [
    *[
        f"{left} {sign} {right}"
        for sign in ("=", "<>", "<", "<=", ">", ">=")
        for left, right in (("a", "1"), ("0", "b"))
    ],
    *["a > b", "a <> b", "a <= 2.5 * b", "b * -1 = a", "p", "q = true", "p <> q", "a = null", "paid > '2025-01-01'"],
    *["s = 'a'", "t like 'a%'", "s is null", "s = t", "a in (1, 2.5)", "a between -1 and 1", "true"],
]


def combined(chance, depth):
    if depth == 0:
        return chance.choice(SIMPLE) if chance.random() < 0.8 else sample(chance, "boolean", 2)[0]
    parts = [f"({combined(chance, chance.randrange(depth))})" for _ in range(chance.randint(1, 4))]
    return chance.choice(["", "not "]) + f"({chance.choice([' and ', ' or ']).join(parts)})"


@pytest.mark.parametrize("count", [1, 3, 60])
def test_together_they_match_what_each_matches_alone(count):
    chance, layout = random.Random(count), Layout(SCHEMA, are_hashed=False)
    for _ in range(180 // count):
        texts = [combined(chance, chance.randint(0, 3)) for _ in range(count)]
        conditions = Conditions([(Compiler(text, SCOPE), parse(text)) for text in texts])
        expected = np.array([evaluate(text, "boolean") == 1 for text in texts])
        for rows in (slice(7, 8), slice(None), slice(20, 23)):
            part = PAYMENTS.take(rows)
            masks = conditions.masks(Facts(layout, part, None, np.zeros(len(part)), None))
            found = [set(conditions.holding(mask)) for mask in masks]
            assert found == [set(each.nonzero()[0].tolist()) for each in expected[:, rows].T], texts
