"""Timing a function or a command, and printing a row of a table."""

import subprocess
import time

from harness import FRAUDGATE, environment


def heading(text):
    print(f"\n{text}\n\n| {'Case':<50} | {'Figure':>24} | Beside |\n| --- | --- | --- |", flush=True)


def show(name, figure, note=""):
    print(f"| {name:<50} | {figure:>24} | {note} |", flush=True)


def best_seconds(job, repeats=3):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        job()
        times.append(time.perf_counter() - started)
    return min(times)


def command(folder, *arguments, program=FRAUDGATE, repeats=1, **settings):
    """The best of some runs' seconds, and the peak megabytes."""
    # Through a shell, since a direct child would report this process's own peak as its starting point.
    script = '"$@" >/dev/null & job=$!; while sleep 0.05 && grep VmHWM /proc/$job/status; do :; done & wait $job'
    peaks = [0]

    def once():
        with (folder / "peaks").open("w+") as output, (folder / "errors").open("w+") as errors:
            words = ["sh", "-c", script, "sh", *program, *map(str, arguments)]
            status = subprocess.call(words, cwd=folder, env=environment(**settings), stdout=output, stderr=errors)
        assert status == 0, (folder / "errors").read_text()
        peaks.extend(int(word) // 1024 for word in (folder / "peaks").read_text().split() if word.isdigit())

    return best_seconds(once, repeats), max(peaks)
