"""Choosing a file's rows with an expression over its columns, as `labels --where` does."""

from collections.abc import Callable
from datetime import tzinfo
from typing import Any

import numpy as np
import polars as pl

from fraudgate.errors import DataError
from fraudgate.inputs.expressions.compiling import Compiler, Name, Scope
from fraudgate.inputs.expressions.parsing import parse
from fraudgate.inputs.expressions.tree import ExpressionError
from fraudgate.inputs.expressions.usage import types_by_use
from fraudgate.inputs.files.cells import Cells, as_text
from fraudgate.inputs.files.table import Table
from fraudgate.inputs.values import folded


class Filter:
    """A column has the type that the expression uses it as, or else is text, in which letter case does not count."""

    def __init__(self, text: str, table: Table, cells: Cells, zone: tzinfo, instant: Callable[[str], float]) -> None:
        self._cells, self._instant = cells, instant
        try:
            tree = parse(text)
            types = {folded(name): kind for name, kind in types_by_use(tree).items()}
            names = {name: Name(name, types.get(folded(name), "text"), any_case=True) for name in table.columns}
            compiler = Compiler(text, Scope(names, zone))
            self._run = compiler.expression(tree, "boolean").run
        except ExpressionError as error:
            raise DataError(f"--where: {error}") from None
        self._names = {compiler.name(node) for node in tree.walk() if node.operation == "name"}
        self.columns = [name.key for name in self._names]

    def rows_of(self, chunk: pl.DataFrame) -> pl.DataFrame:
        columns = {name.key: self._column(chunk, name) for name in self._names}
        with np.errstate(all="ignore"):
            return chunk.filter(self._run(columns, chunk.height) == 1)

    def _column(self, chunk: pl.DataFrame, name: Name) -> Any:
        match name.type:
            case "number":
                return self._cells.numbers(chunk, [name.key])[0]
            case "boolean":
                return self._cells.booleans(chunk, name.key)
            case "time":
                return self._cells.times(chunk, [name.key], self._instant)
        return as_text(chunk[name.key]).to_list()
