"""Real parts for tests and benchmarks: the command line, a running service and a PostgreSQL server."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

FRAUDGATE = [sys.executable, "-m", "fraudgate"]


def environment(**settings):
    """This process's environment without any of the service's settings, plus the ones given."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("FRAUDGATE_", "C_F", "C_REV"))}
    return kept | {name: str(value) for name, value in settings.items()}


def run(*arguments, cwd, fails=False, stdin=None, **settings):
    """Run a command, and return its output or, if it is meant to fail, its message."""
    command = [*FRAUDGATE, *map(str, arguments)]
    done = subprocess.run(
        command, cwd=cwd, env=environment(**settings), input=stdin or "", capture_output=True, text=True, timeout=3000
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert (done.returncode != 0) == fails, done.stdout + done.stderr
    return done.stderr if fails else done.stdout


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def answers(port, path):
    try:
        return httpx.get(f"http://127.0.0.1:{port}{path}", verify=False, trust_env=False).is_success
    except httpx.TransportError:
        return False


class Service(httpx.Client):
    """`fraudgate serve` in a folder of its own, and a client for it."""

    def __init__(self, folder, *arguments, prefix=(), **settings):
        self.folder = Path(folder)
        self.log = self.folder / f"serve-{uuid.uuid4().hex[:8]}.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*prefix, *FRAUDGATE, "serve", "--port", "0", *map(str, arguments)],
                cwd=folder,
                env=environment(**{"FRAUDGATE_DRAIN_SECONDS": 0} | settings),
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        eventually(lambda: self.events("started") or self.process.poll() is not None, 180)
        assert self.process.poll() is None, self.log.read_text()
        (started,) = self.events("started")
        self.port, scheme = started["port"], "https" if "https://" in started["message"] else "http"
        super().__init__(base_url=f"{scheme}://127.0.0.1:{self.port}", timeout=60, trust_env=False, verify=False)
        self.get("/healthz")

    def events(self, name):
        lines = [json.loads(line) for line in self.log.read_text().splitlines(True) if line.endswith("}\n")]
        return [line for line in lines if line.get("event") == name]

    def workers(self):
        """Without the monitor, which runs at a lower priority."""
        supervisor = psutil.Process(self.process.pid)
        return [
            child for child in supervisor.children() if child.status() != "zombie" and child.nice() == supervisor.nice()
        ]

    def metric(self, name, /, **labels):
        families = text_string_to_metric_families(self.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def reload(self):
        """Send SIGHUP, and return the supervisor's verdict."""
        before = {name: len(self.events(name)) for name in ("reloaded", "reload_rejected")}
        self.process.send_signal(signal.SIGHUP)
        return eventually(lambda: [line for name in before for line in self.events(name)[before[name] :]])[0]

    def kill(self):
        self.close()
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


class PostgreSQL:
    """A private server in a temporary folder."""

    def __init__(self, standby_of=None):
        found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
        assert found, "The tests need PostgreSQL's server programs. On Debian: apt-get install postgresql"
        self._programs = Path(found).resolve().parent
        self._user = "postgres" if os.geteuid() == 0 else None  # The server refuses to run as root.
        self.folder = Path(tempfile.mkdtemp(prefix="fraudgate-postgres-"))
        if self._user:
            shutil.chown(self.folder, self._user)
        self.port = free_port()
        if standby_of:
            source = ["-h", "127.0.0.1", "-p", str(standby_of.port), "-U", "fraudgate"]
            self._run("pg_basebackup", "-D", "data", *source, "--write-recovery-conf", "-c", "fast", "--no-sync")
        else:
            self._run("initdb", "-D", "data", "-U", "fraudgate", "-A", "trust", "-E", "UTF8", "--no-sync")
        self.start()

    def _run(self, program, *arguments, check=True):
        command = [self._programs / program, *arguments]
        subprocess.run(command, cwd=self.folder, user=self._user, check=check, stdout=subprocess.DEVNULL)

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -k {self.folder}"
        self._run("pg_ctl", "-D", "data", "-l", "log", "-o", options, "-w", "start")

    def stop(self, mode="immediate"):
        self._run("pg_ctl", "-D", "data", "-m", mode, "-w", "stop", check=False)

    def promote(self):
        self._run("pg_ctl", "-D", "data", "-w", "promote")

    def processes(self):
        main = psutil.Process(int((self.folder / "data/postmaster.pid").read_text().split()[0]))
        return [main, *main.children()]

    def new_ledger(self, *options):
        """The settings for an empty ledger. The options are those of `createdb`."""
        name = f"ledger_{uuid.uuid4().hex}"
        self._run("createdb", "-h", "127.0.0.1", "-p", str(self.port), "-U", "fraudgate", *options, name)
        url = f"postgresql://fraudgate@127.0.0.1:{self.port}/{name}"
        return {"FRAUDGATE_LEDGER": url, "FRAUDGATE_HASH_KEY": "a key for tests"}

    def psql(self, store, script):
        """Run a script in the database of a ledger's settings, and return what it printed."""
        # Older versions of psql do not know the guard that newer ones put around a dump.
        script = re.sub(r"(?m)^\\(un)?restrict .*$", "", script)
        command = [self._programs / "psql", "-qAtX", "-v", "ON_ERROR_STOP=1", store["FRAUDGATE_LEDGER"]]
        return subprocess.run(command, input=script, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)
