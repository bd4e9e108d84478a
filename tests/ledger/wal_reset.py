"""Force SQLite's WAL-reset bug on a ledger in this folder, and print what became of it.

    python wal_reset.py [--unguarded]

The ledger's second checkpoint is paused just after it has read the log's header, another process commits a payment,
and the checkpoint goes on. The pause is made from a hook in SQLite's file methods, as a debugger would make it.
`--unguarded` checkpoints with no open read, to show that the steps do corrupt a SQLite that has the bug.
"""

import _sqlite3
import ctypes
import os
import sqlite3
import subprocess
import sys
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int64, c_void_p

from fraudgate.ledger import Ledger
from fraudgate.ledger.backends import sqlite
from fraudgate.ledger.payments import Entry

OPEN = CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p, c_int, c_void_p)
SHM_LOCK = CFUNCTYPE(c_int, c_void_p, c_int, c_int, c_int)
UNFETCH = CFUNCTYPE(c_int, c_void_p, c_int64, c_void_p)
# Positions in sqlite3_vfs and sqlite3_io_methods, counted in pointers, and values from sqlite3.h.
OPEN_AT, SHM_LOCK_AT, UNFETCH_AT, METHODS = 5, 14, 18, 19
MAIN_DATABASE, CHECKPOINT_LOCK, TAKE_EXCLUSIVE = 0x100, 1, 2 | 8


def add(ledger, count):
    for _ in range(count):
        ledger.payments.add([Entry(os.urandom(8).hex(), 1.0, None, None, "policy", os.urandom(3000))])


def hook(after_header):
    """Call `after_header(n)` when the nth checkpoint from now on has read a changed header. Keep what this returns."""
    find = ctypes.CDLL(getattr(_sqlite3, "__file__", None)).sqlite3_vfs_find
    find.argtypes, find.restype = [c_char_p], POINTER(c_void_p)
    vfs, table, state = find(None), (c_void_p * METHODS)(), {"checkpoints": 0, "inside": False}
    real_open, real = OPEN(vfs[OPEN_AT]), {}

    @SHM_LOCK
    def shm_lock(file, offset, count, flags):
        if offset == CHECKPOINT_LOCK and count == 1:
            state["inside"] = flags == TAKE_EXCLUSIVE
            state["checkpoints"] += state["inside"]
        return real["lock"](file, offset, count, flags)

    @UNFETCH
    def unfetch(file, offset, page):
        if state["inside"]:
            state["inside"] = False
            after_header(state["checkpoints"])
        return real["unfetch"](file, offset, page)

    @OPEN
    def open_file(system, name, file, flags, flags_out):
        if not (failed := real_open(system, name, file, flags, flags_out)) and flags & MAIN_DATABASE:
            methods = ctypes.cast(file, POINTER(c_void_p))
            ctypes.memmove(table, methods[0], ctypes.sizeof(table))
            real.update(lock=SHM_LOCK(table[SHM_LOCK_AT]), unfetch=UNFETCH(table[UNFETCH_AT]))
            table[SHM_LOCK_AT], table[UNFETCH_AT] = (ctypes.cast(each, c_void_p) for each in (shm_lock, unfetch))
            methods[0] = ctypes.addressof(table)
        return failed

    vfs[OPEN_AT] = ctypes.cast(open_file, c_void_p)
    return open_file, shm_lock, unfetch, table


def unguarded(connection):
    for _ in range(2):
        connection._sqlite.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()


def force(checkpoint):
    ledger, pauses = Ledger("fraudgate.db"), []
    add(ledger, 50)
    other = subprocess.Popen([sys.executable, __file__, "--writer"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def write_elsewhere(count):
        other.stdin.write(b"%d\n" % count)
        other.stdin.flush()
        other.stdout.readline()

    def after_header(number):
        if number == 2:
            pauses.append(write_elsewhere(1))

    def amid_traffic(connection):
        write_elsewhere(1)
        checkpoint(connection)

    sqlite._Connection._checkpoint = amid_traffic
    kept = hook(after_header)
    try:
        ledger._tables.database.connection._maintain(shortest_tail=0, pause=0)
        write_elsewhere(100)
        database = sqlite3.connect("fraudgate.db")
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        verdict = database.execute("PRAGMA integrity_check").fetchone()[0].splitlines()[-1]
        verdict += f", {database.execute('SELECT COUNT(*) FROM payments').fetchone()[0]} of 152 payments"
    except (sqlite3.DatabaseError, BrokenPipeError) as error:
        verdict = str(error)
    print(f"SQLite {sqlite3.sqlite_version}, {len(pauses)} pause: {verdict}", flush=True)
    other.kill()
    os._exit(not kept)  # The hooks must outlive every connection.


if __name__ == "__main__":
    if "--writer" in sys.argv:
        writer = Ledger("fraudgate.db")
        for line in sys.stdin:
            add(writer, int(line))
            print(flush=True)
    else:
        force(unguarded if "--unguarded" in sys.argv else sqlite._Connection._checkpoint)
