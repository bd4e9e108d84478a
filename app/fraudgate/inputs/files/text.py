"""Opening a text file, which may be compressed."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from fraudgate.errors import DataError

BLOCK_CHARACTERS = 2**20
_BYTE_ORDER_MARK = "\ufeff"


@contextmanager
def opened(path: Path) -> Iterator[TextIO]:
    """Every line ends with a line feed, however it was saved. A gzip file's checksum is tested at its end."""
    try:
        with (gzip.open if path.suffix.lower() in (".gz", ".gzip") else open)(path, "rt", encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        cause = "it is damaged, or not UTF-8 text" if path.suffix.lower() == ".gz" else "it is not UTF-8 text"
        raise DataError(f"{path} cannot be read: {cause}. Save it as UTF-8 (in a spreadsheet, CSV UTF-8).") from None
    except (gzip.BadGzipFile, zlib.error, EOFError):
        raise DataError(f"{path} is damaged, cut short or not a gzip file. Copy or export it again.") from None
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}. Check the file and its permissions.") from None


def lines(file: TextIO) -> Iterator[str]:
    """The rest of a file, without the byte-order marks that joining files leaves within it."""
    return (line.replace(_BYTE_ORDER_MARK, "") for line in iter(file.readline, ""))


def blocks(file: TextIO) -> Iterator[str]:
    """The same, in pieces of many whole lines."""
    while block := file.read(BLOCK_CHARACTERS):
        yield (block if block.endswith("\n") else block + file.readline()).replace(_BYTE_ORDER_MARK, "")
