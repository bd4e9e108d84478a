"""An expression after parsing, and the error that points into its text."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

Type = Literal["number", "boolean", "time", "text"]
Constant = float | bool | str | None


@dataclass(frozen=True, slots=True)
class Node:
    operation: str
    """`name`, `constant`, `list`, an operator such as `<=` or `is null`, or a function's name."""
    start: int
    end: int
    """Where its word stands in the text. For an operator, that is the whole of its operands."""
    operands: tuple["Node", ...] = ()
    value: Constant = None
    """A constant's value, or the name of a field or a list."""
    size: int = 1
    """How many nodes it has, itself included."""

    def walk(self) -> Iterator["Node"]:
        yield self
        for operand in self.operands:
            yield from operand.walk()

    def values_of(self, operation: str) -> list[str]:
        """The names of the fields or of the lists that it uses, each once."""
        return list(dict.fromkeys(str(node.value) for node in self.walk() if node.operation == operation))


class ExpressionError(ValueError):
    """Its message is whole sentences, and never repeats a long number, which could be a card's."""

    @classmethod
    def at(cls, text: str, start: int, end: int, complaint: str) -> "ExpressionError":
        word = " ".join(text[start:end].split())
        if sum(map(str.isdigit, word)) > 10:
            word = "the part"
        else:
            word = f"`{word}`" if len(word) <= 40 else f"`{word[:37]}...`"
        return cls(f"{word} at character {start + 1} {complaint}".strip())
