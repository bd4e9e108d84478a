"""Signals and waits. A psutil.Process never signals another process that has since been given its id."""

import signal
import socket
import time
from contextlib import contextmanager, suppress
from random import SystemRandom

import psutil


def wait_until(condition, seconds, *, every=0.02):
    """What the condition last gave, which is false if the time ran out."""
    deadline = time.monotonic() + seconds
    while not (found := condition()) and time.monotonic() < deadline:
        time.sleep(every)
    return found


def send(number, processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def has_connection(process, peer):
    try:
        return any(connection.raddr == peer for connection in process.net_connections("tcp4"))
    except psutil.NoSuchProcess:
        return False


def kill(processes):
    send(signal.SIGKILL, processes)
    wait_until(lambda: not any(map(is_alive, processes)), 10)


def freeze_family(parent):
    """Pause a process, so that it forks no more, and return it with its children."""
    try:
        parent.suspend()
        return [parent, *parent.children()]
    except psutil.NoSuchProcess:
        return []


@contextmanager
def paused(processes):
    try:
        send(signal.SIGSTOP, processes)
        yield
    finally:
        send(signal.SIGCONT, processes)


def lasting_port():
    """A free port below those that the system hands out, so that nothing is given it while its server is down."""
    for port in SystemRandom().sample(range(20_000, 32_000), 100):
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise AssertionError("No port is free.")
