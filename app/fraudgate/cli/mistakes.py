"""Putting a user's mistake into one message, with its cause and the way out."""

import errno
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from fraudgate.errors import DataError, FraudgateError

if TYPE_CHECKING:
    from fraudgate.bundles.bundle import Bundle

_EXTRAS = {
    "train": ("imblearn", "jinja2", "matplotlib", "onnx", "onnxmltools", "scipy", "skl2onnx", "sklearn", "xgboost"),
    "cnn": ("keras", "tensorflow", "tf2onnx"),
    "postgres": ("psycopg",),
}
_ADVICE = {
    errno.ENOENT: "Check the name, and the folder that you are in.",
    errno.EACCES: "Change its permissions, or work in a folder that this user may write to.",
    errno.EROFS: "Work in a folder that can be written to.",
    errno.EISDIR: "Name a file.",
    errno.ENOSPC: "Free some space, and run this again.",
}


def message_for(error: Exception) -> str | None:
    """The message to show the user, or None if the error is our bug and needs its traceback."""
    if isinstance(error, FraudgateError):
        return str(error)
    if isinstance(error, OSError):
        place = f"{error.filename}: " if error.filename else ""
        return f"{place}{error.strerror or error}. {_ADVICE.get(error.errno or 0, '')}".rstrip()
    if isinstance(error, ModuleNotFoundError):
        for extra, modules in _EXTRAS.items():
            if (error.name or "").partition(".")[0] in modules:
                # This interpreter's pip resolves the name to the installed copy, be it a clone, a wheel or git.
                command = shlex.join([sys.executable, "-m", "pip", "install", f"fraudgate[{extra}]"])
                return f"This needs the [{extra}] extra. Add it with: {command}"
    return None


@contextmanager
def reading_for(bundle: "Bundle", data: Path) -> Iterator[None]:
    """If a user's own file fails against the shipped bundle, blame the forgotten --model and not the columns."""
    try:
        yield
    except DataError:
        from fraudgate.bundles.bundle import shipped
        from fraudgate.inputs.files.table import Table

        if Path(bundle.origin) == shipped():
            table, names = Table(data), bundle.schema.numeric
            if len(table.columns) > 1 and 2 * sum(name in table for name in names) < len(names):
                raise DataError(
                    f"{data} has no column {next(name for name in names if name not in table)}, nor most other inputs "
                    "of the shipped bundle, which is for the ULB data. Name your own with --model or FRAUDGATE_MODEL."
                ) from None
        raise
