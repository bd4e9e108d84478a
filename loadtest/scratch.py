"""A service for one run, whose ledger is in a temporary folder."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil

from fraudgate.errors import SettingsError


class ScratchService(NamedTuple):
    url: str
    pid: int

    def memory(self) -> str:
        supervisor = psutil.Process(self.pid)
        # The drift monitor starts later than the workers, and at a lower priority.
        parts = [("monitor" if each.nice() > supervisor.nice() else "worker", each) for each in supervisor.children()]
        parts.append(("supervisor", supervisor))
        return ", ".join(f"{name} {each.memory_info().rss / 1e6:.1f} MB" for name, each in parts) + " (resident)"


@contextmanager
def scratch_service(*, workers: int) -> Iterator[ScratchService]:
    """It takes its settings from the environment, except that it never touches the ledger named there."""
    environment = os.environ | {"FRAUDGATE_LEDGER": "", "FRAUDGATE_API_KEYS": "", "FRAUDGATE_ADMIN_KEYS": ""}
    for name in ("FRAUDGATE_MODEL", "FRAUDGATE_SHADOW"):
        if environment.get(name):
            environment[name] = str(Path(environment[name]).absolute())
    command = [sys.executable, "-m", "fraudgate", "serve", "--port", "0", "--workers", str(workers)]
    with tempfile.TemporaryDirectory(prefix="fraudgate-loadtest-") as folder:
        log = Path(folder) / "serve.log"
        with log.open("w") as stream:
            # In a session of its own, it outlives a Ctrl-C for long enough to have its memory read.
            process = subprocess.Popen(command, cwd=folder, env=environment, stderr=stream, start_new_session=True)
        try:
            yield ScratchService(f"http://127.0.0.1:{_port(process, log)}", process.pid)
        finally:
            process.terminate()
            process.wait()


def _port(process: "subprocess.Popen[bytes]", log: Path) -> int:
    while process.poll() is None:
        for line in log.read_text().splitlines(keepends=True):
            if '"event": "started"' in line and line.endswith("\n"):
                return int(json.loads(line)["port"])
        time.sleep(0.05)
    raise SettingsError(f"The service did not start. {log.read_text().strip()}")
