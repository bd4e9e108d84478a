"""What the callers and the operator were told, which the ledger is held to, and what went wrong."""

import threading
from collections import Counter, defaultdict
from typing import NamedTuple


class Finding(NamedTuple):
    kind: str
    detail: str


class SetAside(NamedTuple):
    """Payments of cards and merchants that no other traffic uses."""

    payment: dict
    """The latest of them."""
    unlike_a_rebuild: str | None = None
    """The entity whose totals keep the amounts of erased payments, as they do by design."""


class Record:
    def __init__(self):
        self.payments = {}
        """By id, all that the ledger must have: as sent to the service, or as loaded by `backfill`."""
        self.replies = {}
        self.labels = defaultdict(list)
        """By id, (is_fraud, reported_at) in the order given. The trial only gives labels that replace the last."""
        self.events = defaultdict(set)
        self.deleted = set()
        self.in_doubt = set()
        """Ids whose payment or label was never answered, and which the ledger may or may not have."""
        self.set_aside = []
        self.findings = []
        self.counts = Counter()
        self.during = "the start"
        self._lock = threading.Lock()

    def count(self, name, number=1):
        with self._lock:
            self.counts[name] += number

    def find(self, kind, detail):
        self.findings.append(Finding(kind, f"{detail} (during {self.during})"))

    def acknowledge(self, payment, reply):
        given = payment["transaction_id"]
        self.payments[given] = payment
        if reply["transaction_id"] != given:
            self.find("changed", f"{given} got the answer to {reply['transaction_id']}")
        if (first := self.replies.setdefault(given, reply)) != reply:
            self.find("changed", f"{given} was first answered {first}, and then {reply}")

    def delete(self, ids):
        self.deleted.update(ids)
        for given in ids:
            for kept in (self.payments, self.replies, self.labels, self.events):
                kept.pop(given, None)
