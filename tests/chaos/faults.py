"""What happens to the service, the database and the disk.

A fault is a generator. It does its harm, undoes only what the environment would, and yields. The trial then waits
for the service to recover, and for any processes that were yielded to end. What follows the `yield` is the
operator's part, once it has.
"""

import signal
import time

from chaos.processes import kill, paused, send, wait_until
from chaos.replicas import WORKERS

_SECONDS_TO_FEEL_A_FULL_DISK = 30


def _a_worker(trial, random):
    """As a list, which is empty if the supervisor is just replacing it."""
    replica, place = random.choice(trial.replicas), random.randrange(WORKERS)
    return replica.workers()[place : place + 1]


def worker_killed(trial, random):
    kill(_a_worker(trial, random))
    yield


def worker_terminated(trial, random):
    send(signal.SIGTERM, worker := _a_worker(trial, random))
    yield worker


def worker_paused(trial, random):
    with paused(_a_worker(trial, random)):
        trial.linger(random)
    yield


def worker_never_resumed(trial, random):
    send(signal.SIGSTOP, worker := _a_worker(trial, random))
    yield worker


def supervisor_killed(trial, random):
    random.choice(trial.replicas).end_supervisor(signal.SIGKILL)
    yield


def supervisor_terminated(trial, random):
    random.choice(trial.replicas).end_supervisor(signal.SIGTERM)
    yield


def supervisor_paused(trial, random):
    with paused([random.choice(trial.replicas).supervisor]):
        trial.linger(random)
    yield


def replica_paused(trial, random):
    supervisor = random.choice(trial.replicas).supervisor
    with paused([supervisor]), paused(supervisor.children()):
        trial.linger(random)
    yield


def replicas_killed(trial, random):
    for replica in trial.replicas:
        replica.kill()
    yield


def reloaded(trial, random):
    """With a new cost, so that a retry that was decided afresh would get another answer."""
    trial.cost = random.choice([cost for cost in range(5, 200) if cost != trial.cost])
    (trial.folder / ".env").write_text(f"C_FN={trial.cost}\n")
    send(signal.SIGHUP, [replica.supervisor for replica in trial.replicas])
    yield


def saved_history_lost(trial, random):
    trial.store.lose_saved_history()
    yield


def disk_full(trial, random, meanwhile=lambda: None):
    failed = trial.failures()
    with trial.store.disk.full() as fill:
        # Both stores write over their old logs for a while before they need more space.
        trial.traffic.surging = True
        wait_until(lambda: fill() or trial.failures() > failed, _SECONDS_TO_FEEL_A_FULL_DISK)
        trial.traffic.surging = False
        meanwhile()
        trial.linger(random)
    yield


def worker_killed_on_full_disk(trial, random):
    yield from disk_full(trial, random, lambda: kill(_a_worker(trial, random)))


def database_locked(trial, random):
    with trial.store.locked():
        trial.linger(random)
    yield


def database_killed(trial, random):
    trial.store.server.kill()
    trial.linger(random)
    yield


def database_restarted(trial, random):
    trial.store.server.stop("fast")
    yield


def database_paused(trial, random):
    with trial.store.server.paused():
        trial.linger(random)
    yield


def database_read_only(trial, random):
    with trial.store.read_only():
        trial.linger(random)
    yield


def session_killed(trial, random):
    trial.store.kill_a_session(random)
    time.sleep(0.1)  # The server must have noticed, or the service would seem to have recovered already.
    yield


def sessions_ended(trial, random):
    trial.store.end_sessions()
    yield


def _by_name(*faults):
    return {fault.__name__.replace("_", " "): fault for fault in faults}


OF_THE_SERVICE = _by_name(
    worker_killed,
    worker_terminated,
    worker_paused,
    worker_never_resumed,
    supervisor_killed,
    supervisor_terminated,
    supervisor_paused,
    replica_paused,
    replicas_killed,
    reloaded,
    saved_history_lost,
)
OF_THE_DISK = _by_name(disk_full, worker_killed_on_full_disk)
OF_THE_DATABASE = {
    "sqlite": _by_name(database_locked),
    "postgres": _by_name(
        database_killed, database_restarted, database_paused, database_read_only, session_killed, sessions_ended
    ),
}
