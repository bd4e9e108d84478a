"""Random expressions, whole and damaged. Run it to fuzz the parser: python tests/expression_samples.py SECONDS"""

import random
import re
import sys
import time
from collections import Counter

import numpy as np

from fraudgate.inputs.expressions.compiling import Compiler, Name, Scope
from fraudgate.inputs.expressions.parsing import parse
from fraudgate.inputs.expressions.tree import ExpressionError
from fraudgate.inputs.schema import TIME_KEY

_chance = random.Random(0)
_WORDS = ["", "a", "Ab", "a@b.c", " a ", "é@@", "50%", "a_b", "[a]*", "it's", None]
_CELLS = {
    "number": (["a", "b"], [0.0, 1.0, -1.0, 2.5, -7.0, 100.0, np.nan]),
    "boolean": (["p", "q"], [0.0, 1.0, np.nan]),
    "text": (["s", "t"], _WORDS),
}
COLUMNS = {
    name: (list if kind == "text" else np.array)(_chance.choices(cells, k=60))
    for kind, (names, cells) in _CELLS.items()
    for name in names
} | dict.fromkeys(["paid", TIME_KEY], np.full(60, 1741082400.0))
SCOPE = Scope(
    {name: Name(name, kind) for kind, (names, _) in _CELLS.items() for name in names} | {"paid": Name(TIME_KEY, "time")}
)

# In a form, N, T and B stand for a number, a text and a boolean, and n, t and i for constants. Where a form has two
# spellings, the second is DuckDB's: there, a division by zero is infinite and not missing.
_BOTH = ["case when B then X else X end", "case when B then X when B then X end", "case T when t then X else X end"]
_FORMS = {
    "number": [
        *["N + N", "N - N", "N * N", "- N", "abs(N)", "floor(N)", "length(T)", "coalesce(N, N, N)"],
        *["N / N|N / nullif(N, 0)", "N % N|N % nullif(N, 0)", *[form.replace("X", "N") for form in _BOTH]],
    ],
    "text": [
        *["lower(T)", "upper(T)", "trim(T)", "left(T, i)", "right(T, i)", "concat(T, T, T)", "coalesce(T, T)"],
        *["split_part(T, '@', 2)", "split_part(T, 'a', -1)", "T || T", *[form.replace("X", "T") for form in _BOTH]],
    ],
    "boolean": [
        *[f"{kind} {sign} {kind}" for kind in "NT" for sign in ("=", "<>", "!=", "<", "<=", ">", ">=")],
        *["B and B", "B or B", "not B", "B and B or B", "B = B", "B is true", "B is not false", "coalesce(B, B)"],
        *["N in (n, n)", "N not in (n, null)", "N in (N, n)", "T in (t, t)", "T not in (t)", "N is null", "T = t"],
        *["N between N and N", "N not between n and n", "T is not null", "B is null", "T like t", "T <> t"],
        *[
            "T like '%a_'",
            "T not like 'a%'",
            "T ilike '%bc%' or T ilike '%A%'",
            *[form.replace("X", "B") for form in _BOTH],
        ],
    ],
}
_SCRAPS = [*"()'\",.@;-+*/%|<>=![]{}\\?:$#&^~`\n\0é٣", "--", "/*", "1e999", "0x1", "1.", ".5", "9" * 30, "null", "paid"]
_SCRAPS += ["case", "when", "end", "in", "is", "not", "like", "between", "select", "cast(", "interval", "'2025-01-01'"]


def sample(chance, kind, depth):
    """An expression in our spelling and in DuckDB's."""
    if depth == 0 or chance.random() < 0.15:
        return _leaf(chance, kind) if chance.random() < 0.3 else (chance.choice(_CELLS[kind][0]),) * 2
    spellings = re.split(r"(?<!\|)\|(?!\|)", chance.choice(_FORMS[kind]))
    parts = [_operand(chance, letter, depth - 1) for letter in re.findall(r"\b[NTBnti]\b", spellings[0])]
    return tuple(
        re.sub(r"\b[NTBnti]\b", "{}", spellings[-side]).format(*[part[side] for part in parts]) for side in (0, 1)
    )


def _operand(chance, letter, depth):
    if letter == "i":
        return (str(chance.randint(-2, 3)),) * 2
    kind = {"n": "number", "t": "text", "b": "boolean"}[letter.lower()]
    return _leaf(chance, kind) if letter.islower() else tuple(f"({each})" for each in sample(chance, kind, depth))


def _leaf(chance, kind):
    if kind == "number":
        return (number := chance.choice(["0", "1", "-1", "2.5", "1e2"])), f"({number})::DOUBLE"
    words = ["'{}'".format(word.replace("'", "''")) for word in _WORDS[:-1]]
    return (chance.choice(words if kind == "text" else ["true", "false"]),) * 2


def damaged(chance):
    parts = re.findall(r"\w+|.", sample(chance, chance.choice(list(_FORMS)), chance.randint(1, 3))[0])
    for _ in range(chance.choice([1, 1, 2, 5])):
        at, other = chance.randrange(len(parts) + 1), chance.randrange(len(parts) + 1)
        scrap = f" {chance.choice(_SCRAPS)} " if chance.random() < 0.5 else chance.choice(_SCRAPS)
        changes = [[], [scrap], [scrap] * chance.choice([2, 40]), parts[other : other + 9] * chance.choice([1, 12])]
        parts[at : at + chance.choice([0, 1, 1, 3])] = chance.choice(changes)
    return "".join(parts)


def evaluate(text, kind=None, scope=SCOPE, columns=COLUMNS):
    with np.errstate(all="ignore"):
        return Compiler(text, scope).expression(parse(text), kind).run(columns, len(next(iter(columns.values()))))


if __name__ == "__main__":
    until, outcomes, slowest = time.monotonic() + float(sys.argv[1]), Counter(), 0.0
    chance = random.Random()
    while (started := time.monotonic()) < until:
        text = damaged(chance)
        try:
            assert len(evaluate(text)) == len(COLUMNS["a"])
            outcomes["computed"] += 1
        except ExpressionError:
            outcomes["refused"] += 1
        except Exception as error:
            outcomes["crashed"] += 1
            print(repr(error), repr(text))
        slowest = max(slowest, time.monotonic() - started)
    print(dict(outcomes), f"slowest {slowest * 1000:.0f} ms")
    sys.exit(outcomes["crashed"] > 0)
