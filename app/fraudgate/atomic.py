"""Writing files and folders so that a failure or a crash leaves the old one, or none."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path to build a file or folder at. It takes the place of `target` if the block succeeds."""
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=f".{target.name}.", dir=target.parent))
    draft, previous = scratch / target.name, scratch / f"{target.name}.previous"
    try:
        yield draft
        for path in [*draft.rglob("*"), draft]:
            sync(path)
        if draft.is_dir() and target.is_dir():
            # A rename cannot replace a folder that has files in it.
            target.rename(previous)
        draft.replace(target)
        sync(target.parent)
    finally:
        if previous.exists() and not target.exists():
            previous.rename(target)
        shutil.rmtree(scratch)
