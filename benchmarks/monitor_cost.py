"""The share of a core that the monitor takes: idle, under traffic, and with a shadow. It lasts about five minutes.

python benchmarks/monitor_cost.py
"""

import tempfile
import time

import psutil

from fraudgate.bundles.bundle import Bundle, shipped
from harness import Service, eventually

SECONDS = 60


def share(monitor, work):
    started, before = time.monotonic(), sum(monitor.cpu_times()[:2])
    while time.monotonic() < started + SECONDS:
        work()
        time.sleep(1)
    return f"{(sum(monitor.cpu_times()[:2]) - before) / (time.monotonic() - started):.2%} of a core"


def measure(name, **settings):
    batch = {"transactions": [Bundle.read(None).manifest.examples["legitimate"]] * 500}
    with tempfile.TemporaryDirectory() as folder, Service(folder, **settings) as service:
        eventually(lambda: time.sleep(1) or service.metric("fraudgate_monitor_timestamp_seconds"), 90)
        (monitor,) = set(psutil.Process(service.process.pid).children()) - set(service.workers())
        print(f"{name}, to start: {sum(monitor.cpu_times()[:2]):.2f} s of CPU")
        busy = share(monitor, lambda: service.post("/score/batch", json=batch).raise_for_status())
        print(f"{name}, about 500 payments a second: {busy}")
        print(f"{name}, idle: {share(monitor, lambda: None)}", flush=True)


if __name__ == "__main__":
    measure("Drift alone")
    measure("With a shadow", FRAUDGATE_SHADOW=shipped())
