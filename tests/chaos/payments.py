"""Made-up payments with the columns of `fraudgate simulate`, and two bundles that score them."""

import threading
from datetime import UTC, datetime
from random import Random

from harness import run

DAY = 86_400
START = int(datetime(2025, 3, 1, tzinfo=UTC).timestamp())
"""The time of the first live payment. It is a fixed date, so that a seed gives the same payments on any day."""
SECONDS_APART = 10
"""Fifteen minutes of traffic then span under three weeks, so the 30-day features still see all of it at the end."""
CARDS, MERCHANTS = 400, 60
BUNDLES = {"first": "3d", "second": "2d"}
"""Their label delays differ, so each has a history of its own, and a promotion has to bring one up to date."""

_CATEGORIES = ("grocery", "restaurant", "travel", "clothing", "fuel", "gift_cards", "electronics", "gaming")


def train_bundles(folder):
    run("simulate", "--out", "past.csv", "--cards", 400, "--days", 40, "--seed", 1, cwd=folder)
    schema = (folder / "past.toml").read_text()
    assert 'label_delay = "3d"' in schema
    for name, delay in BUNDLES.items():
        (folder / f"{name}.toml").write_text(schema.replace('label_delay = "3d"', f'label_delay = "{delay}"'))
        run("train", "past.csv", "--schema", f"{name}.toml", "--out", name, "--models", "xgboost", cwd=folder)


def payment(random, transaction_id, time, **given):
    return {
        "transaction_id": transaction_id,
        "time": time,
        "card": f"card{random.randrange(CARDS)}",
        "merchant": f"shop{random.randrange(MERCHANTS)}",
        "category": random.choice(_CATEGORIES),
        "channel": random.choice(("in_store", "online", "app")),
        "amount": round(random.lognormvariate(3.5, 1.2), 2),
        "abroad": random.random() < 0.05,
    } | given


def iso(time):
    return datetime.fromtimestamp(time, UTC).isoformat()


class LivePayments:
    """One sequence for all senders. A payment depends on the seed and its number alone, whoever sends it."""

    def __init__(self, seed):
        self._seed, self._taken, self._lock = seed, 0, threading.Lock()

    @property
    def clock(self):
        """A time that is later than every payment so far."""
        return START + self._taken * SECONDS_APART

    def take(self, count):
        with self._lock:
            numbers = range(self._taken, self._taken + count)
            self._taken += count
        return [payment(Random(f"{self._seed} {n}"), f"live-{n}", START + n * SECONDS_APART) for n in numbers]
