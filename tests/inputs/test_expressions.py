"""The expression language, against DuckDB as an independent oracle."""

import random
import re

import duckdb
import numpy as np
import pytest

from expression_samples import COLUMNS, SCOPE, damaged, evaluate, sample
from fraudgate.inputs.expressions.compiling import Name, Scope
from fraudgate.inputs.expressions.parsing import parse
from fraudgate.inputs.expressions.tree import ExpressionError


def as_cells(column):
    return column if isinstance(column, list) else [None if cell != cell else cell for cell in column.tolist()]


@pytest.fixture(scope="module")
def oracle():
    database = duckdb.connect()
    types = {"number": "DOUBLE", "text": "VARCHAR", "boolean": "BOOLEAN"}
    names = {name: types[each.type] for name, each in SCOPE.names.items() if each.type in types}
    database.execute("CREATE TABLE rows ({})".format(", ".join(f"{name} {kind}" for name, kind in names.items())))
    rows = list(zip(*[as_cells(COLUMNS[name]) for name in names], strict=True))
    database.executemany(f"INSERT INTO rows VALUES ({', '.join('?' * len(names))})", rows)
    return database


@pytest.mark.parametrize("kind", ["number", "text", "boolean"])
def test_random_expressions_give_what_duckdb_gives(oracle, kind):
    chance = random.Random(kind)
    for _ in range(300):
        ours, theirs = sample(chance, kind, depth=4)
        expected = [cell for (cell,) in oracle.execute(f"SELECT {theirs} FROM rows").fetchall()]
        assert as_cells(evaluate(ours, kind)) == (pytest.approx(expected) if kind == "number" else expected), ours


@pytest.mark.parametrize(
    "text",
    ["a + b * 2 - a", "-a - -b", "not p and q or not q", "not a > b", "a > 0 = p", "a between -1 and b + 1 and p"],
)
def test_operators_bind_as_in_sql(oracle, text):
    text = text.replace("a > 0 =", "(a > 0) =")
    assert as_cells(evaluate(text)) == [cell for (cell,) in oracle.execute(f"SELECT {text} FROM rows").fetchall()]


def test_damaged_expressions_are_computed_or_refused_and_never_crash():
    chance, outcomes = random.Random(0), set()
    for _ in range(3000):
        try:
            outcomes.add(len(evaluate(damaged(chance))))
        except ExpressionError:
            outcomes.add("refused")
    assert outcomes == {len(COLUMNS["a"]), "refused"}


def one(text, **given):
    kinds = {str: "text", float: "number"}
    names = {name: Name(name, kinds[type(value)]) for name, value in given.items()}
    columns = {name: [value] if type(value) is str else np.array([value]) for name, value in given.items()}
    return as_cells(evaluate(text, scope=Scope(names), columns=columns))[0]


def test_names_may_be_paths_keywords_of_sql_or_quoted():
    given = {"order.date": 1.0, "items.0.price": 2.0, 'Is "Odd"?': 4.0, "from": 8.0, "range.end": 16.0}
    assert one('Order.Date + items.0.price + "is ""odd""?" + from + range.end', **given) == 31


def test_times_subtract_to_seconds_and_compare_with_dates():
    assert evaluate("(paid + 60) - paid")[0] == 60
    assert evaluate("paid - '1970-01-02'")[0] == COLUMNS["paid"][0] - 86_400
    assert evaluate("paid between '2025-03-04' and '2025-03-04 12:00+01:00'")[0] == 1


def test_a_category_matches_in_any_letter_case_whatever_is_done_to_it():
    scope = Scope({"country": Name("country", "text", str.casefold, any_case=True), "other": Name("other", "text")})
    for text in [
        "country = 'US'",
        "country in ('US')",
        "country = other",
        "left(country, 1) = 'U'",
        "country like 'U%'",
    ]:
        assert evaluate(text, scope=scope, columns={"country": ["us"], "other": ["US"]}).tolist() == [1], text


def test_numbers_and_their_digits():
    assert one("concat(user, '-', card)", user=7.0, card=0.5) == "7-0.5"
    assert one("mcc in (5411, 5812) and number(mcc) between 5000 and 5999", mcc="5411") == 1
    assert one("number(mcc)", mcc="nan") is None
    assert one("a / 0", a=1.0) is None


def test_a_pattern_with_many_wildcards_does_not_hang():
    assert one("s like '" + "%a" * 200 + "%b'", s="a" * 4000) == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a > 1 and payd > 2", "`payd` at character 11 is not a known name. Did you mean paid?"),
        ("lowr(s)", "`lowr` at character 1 is not a function. Did you mean lower?"),
        ('s = "gift cards"', "put it in 'single quotes'"),
        ("1 + s", "`s` at character 5 is text, where a number is needed"),
        ("a = s", "`s` at character 5 is text"),
        ("a = '1'", "is text, where a number is needed"),
        ("p and a", "`a` at character 7 is a number, where true or false is needed"),
        ("paid + paid", "is a time, where a number"),
        ("paid > '03/04/2025'", "no ISO 8601 time"),
        ("left(s)", "is written left(text, count)"),
        ("left(s, a)", "must be a small whole number"),
        ("s in ('a' 'b')", "`'b'` at character 11 is out of place"),
        ("s in ('a',)", "`)` at character 11 is out of place"),
        ("a > 1 && p", "`&` at character 7"),
        ("a > 1; drop table payments", "`;` at character 6"),
        ("(select 1)", "`1` at character 9"),
        ("a >", "`>` at character 3 must be followed"),
        ("(a > 1", "at character 6"),
        ("a > 10m", "`10m` at character 5 is no number"),
        ("s = 'open", "never closed"),
        ("s in @block", "only a policy"),
        ("s = 4111111111111111", "the part at character 5 is too long for a number"),
        (" -- nothing", "empty"),
        ("a + " * 1000 + "a", "longer than 4,000"),
        ("(" * 17 + "a" + ")" * 17, "nested deeper"),
        ("not " * 900 + "p", "nested deeper"),
        ("a+" * 900 + "a", "nested deeper"),
        ("case when " * 15 + "a" + " between 1 and 2 then 1 end" * 15, "more than 2,000 parts"),
    ],
)
def test_an_error_points_at_the_word(text, message):
    with pytest.raises(ExpressionError, match=re.escape(message)):
        evaluate(text)


def test_a_long_chain_of_conditions_is_not_deep():
    assert len(parse(" or ".join(f"a={at}" for at in range(300))).operands) == 300
