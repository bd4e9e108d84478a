"""Checking a schema's [derived] expressions against a data file, and finding the kinds of what they read and give."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from graphlib import CycleError, TopologicalSorter

from fraudgate.errors import DataError
from fraudgate.inputs.derivation import compile_field, names_of
from fraudgate.inputs.expressions.compiling import Compiler, Name, Scope
from fraudgate.inputs.expressions.parsing import parse
from fraudgate.inputs.expressions.tree import ExpressionError, Node, Type
from fraudgate.inputs.expressions.usage import types_by_use
from fraudgate.inputs.files.records import LABEL_SOURCE
from fraudgate.inputs.files.table import Table
from fraudgate.inputs.schema import PAYMENT_TIME, Field, Kind, Schema, SchemaFile
from fraudgate.inputs.values import folded
from fraudgate_training.data.profiles import Profile

_PLAUSIBLE_EPOCH = (631_152_000, 4_102_444_800)
"""From 1990 to 2100."""
_PLAIN_NUMBER = re.compile(r"-?\d+(\.\d*)?")


@contextmanager
def _about(name: str) -> Iterator[None]:
    try:
        yield
    except ExpressionError as error:
        raise DataError(f"The schema's [derived] {name}: {error}") from None


def names_read(file: SchemaFile) -> list[str]:
    """Every name in the expressions, as it is written there."""
    names = []
    for name, text in file.derived.items():
        with _about(name):
            names += parse(text).values_of("name")
    return names


def needed_by(schema: Schema, fields: Iterable[str]) -> set[str]:
    """The folded names that derived fields rest on, less those that their expressions expect to be missing."""
    needed = set(map(folded, fields))
    for name in reversed(schema.reads):
        if folded(name) in needed:
            needed.update(_unguarded(parse(schema.derived[name])))
    return needed


def _unguarded(tree: Node) -> set[str]:
    guards = [node for node in tree.walk() if node.operation == "is null" or _calls(node, "coalesce")]
    guarded = {folded(name) for node in guards for name in node.values_of("name")}
    return set(map(folded, tree.values_of("name"))) - guarded


def _calls(node: Node, function: str) -> bool:
    return node.operation == "call" and node.value == function


def dependencies(table: Table, file: SchemaFile, spelling: Mapping[str, str]) -> dict[str, tuple[str, ...]]:
    """`Schema.reads`. `spelling` has the schema's own name for each column and derived field, by its folded one."""
    known = [*table.columns, *table.paths_among(names_read(file)), *file.derived]
    known += [PAYMENT_TIME] if file.time else []
    scope = Scope({name: Name(spelling.get(folded(name), name), "text") for name in known})
    reads = {}
    for name, text in file.derived.items():
        with _about(name):
            found = []
            for node in (node for node in parse(text).walk() if node.operation == "name"):
                # An export lacks the text that its fields were derived from.
                is_lost = LABEL_SOURCE in table and name in table and not scope.find(str(node.value))
                found.append(str(node.value) if is_lost else Compiler(text, scope).name(node).key)
        if name in found and name not in table:
            raise DataError(f"The schema's [derived] {name} reads itself, and {table.path} has no such column.")
        reads[name] = tuple(dict.fromkeys(found))
    graph = {name: [each for each in found if each in reads and each != name] for name, found in reads.items()}
    try:
        return {name: reads[name] for name in TopologicalSorter(graph).static_order()}
    except CycleError as error:
        raise DataError(f"The schema's [derived] fields read each other: {', '.join(error.args[1][1:])}.") from None


def source_kinds(file: SchemaFile, names: list[str], found: Mapping[str, Profile]) -> dict[str, Kind]:
    """The kinds of columns that expressions read, by how they are used and by their cells."""
    uses = {folded(name): kind for field in file.derived for name, kind in _uses(file, field).items()}
    kinds = {name: _kind(file, uses.get(folded(name)), found.get(name)) for name in names}
    times = {PAYMENT_TIME, *map(folded, file.time if len(file.time) == 1 else ())}
    times |= {folded(name) for name, kind in kinds.items() if kind == "date"}
    beside = [each for text in file.derived.values() for each in _beside_times(parse(text), times)]
    for name in (name for name in names if name in found and uses.get(folded(name)) is None):
        # Whatever its cells are, reading it as a time gives an error that names a row and the cause.
        if any(each == folded(name) and (is_sure or found[name].looks == "text") for each, is_sure in beside):
            kinds[name] = "date"
    return kinds


def _uses(file: SchemaFile, field: str) -> dict[str, Type]:
    """A name alone is no condition here: it renames a column, which is text if the field's role is."""
    tree = parse(file.derived[field])
    if tree.operation != "name":
        return types_by_use(tree)
    return {str(tree.value): "text"} if field in (*file.categorical, *file.entity_columns) else {}


def _beside_times(node: Node, times: set[str], *, is_scaled: bool = False) -> Iterator[tuple[str, bool]]:
    """Each name in a subtraction with a time, and whether even numbers must be times there.

    A time less some seconds is a time, which cannot be multiplied or divided.
    """
    if node.operation == "-":
        left, right = (folded(str(each.value)) if each.operation == "name" else None for each in node.operands)
        if right and left in times:
            yield right, is_scaled
        if left and right in times:
            yield left, True
    for operand in node.operands:
        yield from _beside_times(operand, times, is_scaled=node.operation in ("*", "/", "%"))


def _kind(file: SchemaFile, use: Type | None, profile: Profile | None) -> Kind:
    if profile is None or use == "text":
        return "text"
    if use == "time" or (use is None and _holds_times(file, profile)):
        return "date"
    if profile.long_digits or profile.looks == "text":
        return "text"
    return "boolean" if "boolean" in (use, profile.looks) else "number"


def _holds_times(file: SchemaFile, profile: Profile) -> bool:
    """A few bad cells are allowed, so that reading the column gives an error that names one."""
    cells, count = profile.sample.head(100), 0
    for cell in cells:
        try:
            moment = file.date(cell)
        except ValueError:
            count += profile.looks == "text" and len(cell) > 5 and cell[0].isdigit() and cell.count("/") == 2
        else:
            count += _PLAUSIBLE_EPOCH[0] < moment < _PLAUSIBLE_EPOCH[1] or not _PLAIN_NUMBER.fullmatch(cell)
    return count > 0.9 * len(cells)


def with_derived_fields(schema: Schema, kinds: Mapping[str, Kind], unused: list[str]) -> Schema:
    """`kinds` are those that the schema's keys give. Any other number or boolean is an input, unless it is `unused`."""
    names, fields = names_of([*schema.fields, *schema.sources], schema), []
    for name in schema.reads:
        kind = kinds.get(name)
        with _about(name):
            compiled = compile_field(name, schema, names, kind and ("number" if kind == "number" else "text"))
        if kind is None and folded(name) not in map(folded, unused):
            if compiled.type in ("number", "boolean"):
                kind = compiled.type
            elif not any(name in reads and other != name for other, reads in schema.reads.items()):
                advice = (
                    "Subtract another time from it"
                    if compiled.type == "time"
                    else "Name it under `categorical` or [entities]"
                )
                raise DataError(
                    f"The schema's [derived] {name} is {compiled.type}, and nothing uses it. {advice}, or `ignore` it."
                )
        names[name] = Name(name, compiled.type or "number")
        if kind:
            fields.append(Field(name=name, kind=kind, required=False))
            names |= names_of(fields[-1:], schema) if kind != "number" else {}
    return schema.having(fields=(*schema.fields, *fields))
