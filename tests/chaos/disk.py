"""A file system of the trial's own, which it can fill without harm to anything else."""

import errno
import shutil
import subprocess
from contextlib import contextmanager

_MEGABYTES = 8192
"""Only a limit, since a tmpfs takes memory for what it holds."""
_MARGIN_MEGABYTES = 48


class Disk:
    """A tmpfs or, for a user who may not mount one, an ordinary folder that cannot be filled."""

    def __init__(self, path):
        self.path = path
        path.mkdir()
        command = ["mount", "-t", "tmpfs", "-o", f"size={_MEGABYTES}m,mode=755", "fraudgate-chaos", path]
        self.can_fill = bool(shutil.which("mount")) and subprocess.run(command, capture_output=True).returncode == 0

    def _resize(self, megabytes):
        subprocess.run(["mount", "-o", f"remount,size={megabytes}m", self.path], check=True)

    @contextmanager
    def full(self):
        """Yield a function that takes whatever space has come free since."""
        assert self.can_fill
        # Shrinking it first keeps the filler small.
        megabytes = (shutil.disk_usage(self.path).used >> 20) + _MARGIN_MEGABYTES
        self._resize(megabytes)
        try:
            with (self.path / "filler").open("wb", buffering=0) as filler:

                def fill():
                    try:
                        for _ in range(megabytes + 1):
                            filler.write(bytes(1 << 20))
                    except OSError as error:
                        if error.errno != errno.ENOSPC:
                            raise

                fill()
                yield fill
        finally:
            (self.path / "filler").unlink()
            self._resize(_MEGABYTES)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.can_fill:
            # A lazy unmount cannot fail because a dying process still has a file open.
            subprocess.run(["umount", "--lazy", self.path], check=True)
