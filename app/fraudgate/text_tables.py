"""Tables of text that read well on a terminal and are also Markdown."""

import re
from collections.abc import Sequence

# Control characters, line separators, marks that hide or reorder text, and halves of surrogate pairs.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff\ud800-\udfff]")


def printable(text: str) -> str:
    r"""Text on one line, with whatever a terminal would act on spelt out.

    >>> print(printable("café\n\x1b[2J"))
    café\n\x1b[2J
    """
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the header.

    >>> print(aligned([["Model", "MCC"], ["cnn", "0.72"]]))
    | Model | MCC  |
    | ----- | ---- |
    | cnn   | 0.72 |
    """
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    ruled = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in ruled)
