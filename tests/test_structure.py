"""Rules about the source that import-linter cannot state."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCE = {
    str(path.relative_to(ROOT)): ast.parse(path.read_text())
    for package in ("app", "training")
    for path in (ROOT / package).rglob("*.py")
}
SQL = re.compile(r"\b(SELECT|INSERT|UPDATE|DELETE|PRAGMA|VACUUM|CREATE TABLE) ")


def files_with(matches):
    return {name for name, tree in SOURCE.items() if any(map(matches, ast.walk(tree)))}


def test_sql_is_only_in_the_ledger():
    found = files_with(lambda node: isinstance(node, ast.Constant) and SQL.search(str(node.value)))
    # DuckDB is told in SQL to read a Parquet file.
    assert {name for name in found if "/ledger/" not in name} == {"app/fraudgate/inputs/files/parquet.py"}


def test_nothing_outside_the_ledger_holds_its_connection():
    found = files_with(lambda node: isinstance(node, ast.Attribute) and node.attr in ("_tables", "_sql"))
    assert {Path(name).parts[2] for name in found} == {"ledger"}


def test_the_cost_rule_has_one_caller():
    found = files_with(lambda node: isinstance(node, ast.Attribute) and node.attr == "cheapest")
    assert found == {"app/fraudgate/decisions/policy.py"}
