"""Fill a SQLite ledger with millions of decisions, to time what must stay quick on a large one.

    python benchmarks/ledgers.py /some/folder/fraudgate.db --decisions 5000000

A few thousand decisions are made for real. The rest are copies of those under random ids, as callers send.
"""

import argparse
import sqlite3
from contextlib import closing
from pathlib import Path

from fraudgate import Gate, Scorer
from fraudgate.ledger import Ledger
from fraudgate.ledger.payments import Entry
from ledger_sql import sql
from workloads import made_up_requests

_REAL = 5000


def fill(path: Path, decisions: int) -> None:
    scorer = Scorer.load()
    with Ledger(path) as ledger:
        Gate(scorer, ledger).score_batch(made_up_requests(_REAL))
    copied = ", ".join(Entry._fields[1:])
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -1000000")
        while (missing := decisions - database.execute("SELECT MAX(seq) FROM payments").fetchone()[0]) > 0:
            database.execute(
                f"INSERT INTO payments (id, {copied}) SELECT lower(hex(randomblob(12))), {copied} FROM payments "
                "WHERE seq <= ?",
                [min(missing, 200_000)],
            )
    with Ledger(path) as ledger:
        sql(ledger).optimise()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("path", type=Path)
    parser.add_argument("--decisions", type=int, default=5_000_000)
    options = parser.parse_args()
    fill(options.path, options.decisions)
