"""Finding a stretch of time in the ledger, which has no index on time, in a few dozen reads."""

from bisect import bisect_left
from statistics import median_low

from fraudgate.ledger import Ledger

_NEIGHBOURS = 9
_TIMES_UP_TO = "SELECT COALESCE(event_time, recorded_at) FROM payments WHERE seq <= ? ORDER BY seq DESC LIMIT ?"


def time_at(ledger: Ledger, seq: int) -> float:
    """Payments arrive in rough order of time. A median passes over the odd one with a wrong date."""
    times = [moment for (moment,) in ledger.connection.execute(_TIMES_UP_TO, [seq, _NEIGHBOURS])]
    return float(median_low(times)) if times else float("-inf")


def last_before(ledger: Ledger, moment: float, newest: int) -> int:
    """About the last sequence number, up to `newest`, of a payment from before `moment`; 0 if there is none."""
    found = bisect_left(range(1, newest + 1), moment, key=lambda seq: time_at(ledger, seq))
    return found if time_at(ledger, found) > float("-inf") else 0
