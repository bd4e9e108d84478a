"""Tables of text that read well on a terminal and are also Markdown."""

from collections.abc import Sequence


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the header.

    >>> print(aligned([["Model", "MCC"], ["cnn", "0.72"]]))
    | Model | MCC  |
    | ----- | ---- |
    | cnn   | 0.72 |
    """
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    ruled = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in ruled)
