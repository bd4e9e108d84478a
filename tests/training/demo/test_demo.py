import os
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

import httpx
import psutil

from harness import environment, eventually, free_port

DEMO = [sys.executable, "-m", "fraudgate_training.demo"]


def test_the_demo_fills_every_panel_and_leaves_nothing_behind(tmp_path):
    scratch, port = tmp_path / "scratch", free_port()
    scratch.mkdir()
    # The shell's own settings must not make the demo write to a real ledger, or lock its console.
    shell = environment(TMPDIR=scratch, FRAUDGATE_LEDGER=tmp_path / "real.db", FRAUDGATE_ADMIN_KEYS="secret")
    command = [*DEMO, "--port", str(port), "--cards", "150", "--rate", "200"]
    with (
        subprocess.Popen(command, env=shell, stdout=subprocess.PIPE, text=True, start_new_session=True) as demo,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as service,
    ):
        try:
            assert any(f"http://127.0.0.1:{port}/" in line for line in demo.stdout)
            (ledger,) = scratch.glob("*/fraudgate.db")

            def labels():
                with closing(sqlite3.connect(ledger)) as database:
                    return database.execute("SELECT COUNT(*) FROM labels").fetchone()[0]

            def is_full():
                now = service.get("/admin/now").json()
                drift, shadow = now["monitoring"]["drift"], now["monitoring"]["shadow"]
                return now["traffic"]["p99_ms"] and drift and shadow and shadow["scored"] > 1000

            at_first = labels()
            eventually(lambda: is_full() and labels() > at_first, 60)
            assert service.post("/admin/whatif", json={}).json()["proposed"]["consequences"]["frauds_caught"] > 0
            assert service.get("/admin/flagged").json()["payments"]

            started = psutil.Process(demo.pid).children(recursive=True)
            demo.terminate()
            assert demo.wait(30) == 0
            assert psutil.wait_procs(started, timeout=5)[1] == []
        finally:
            if demo.poll() is None:
                os.killpg(demo.pid, signal.SIGKILL)
    assert list(tmp_path.rglob("*")) == [scratch]


def test_a_busy_port_is_refused_before_any_work():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        done = subprocess.run([*DEMO, "--port", port], capture_output=True, text=True, timeout=120)
    assert done.returncode == 1
    assert done.stderr == f"Error: Port {port} cannot be used. Choose another with --port, or 0 for any.\n"
