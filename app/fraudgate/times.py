"""Units of time, and the one way in which a time is written. A time is a float of epoch seconds everywhere."""

from datetime import UTC, datetime

HOUR = 3600.0
DAY = 24 * HOUR


def iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")
