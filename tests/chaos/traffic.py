"""Callers that send payments, labels and events, and retry each until it is answered."""

import http.client
import json
import threading
import time
import traceback
from random import Random

from fraudgate.inputs.event_types import EVENT_CODES

SENDERS = 4
REQUESTS_PER_SECOND = 80
_RETRY_SECONDS = 0.05
_PATIENCE_SECONDS = 180


class Caller:
    """One connection. After a failure it moves to the next replica, as a load balancer would."""

    def __init__(self, ports, record, *, first=0, timeout=3):
        self._ports, self._record, self._at, self._timeout = ports, record, first, timeout
        self._connection, self._refused = None, False
        self.deadline = float("inf")
        self.attempts = 0
        """How many the latest request took."""

    @property
    def address(self):
        """Of this end of the connection."""
        return self._connection.sock and self._connection.sock.getsockname()

    def attempt(self, path, body=None):
        """The reply, or None if there was no 200. Without a body, it is a GET."""
        port = self._ports[self._at % len(self._ports)]
        self._connection = self._connection or http.client.HTTPConnection("127.0.0.1", port, timeout=self._timeout)
        try:
            self._connection.request("POST" if body else "GET", path, json.dumps(body).encode() if body else None)
            response = self._connection.getresponse()
            status, content = response.status, response.read()
        except (OSError, http.client.HTTPException):
            status = "dropped"
        self._refused = status != "dropped" and 400 <= status < 500
        if status == 200:
            return json.loads(content)
        if status not in (503, "dropped"):
            self._record.find("bad status", f"{path} got {status}: {content[:300]}")
        if body:
            self._record.count(str(status))
        self.move_on()
        return None

    def _until_answered(self, path, body, ids):
        self.attempts, patience = 1, time.monotonic() + _PATIENCE_SECONDS
        while (reply := self.attempt(path, body)) is None:
            if self._refused or time.monotonic() > min(patience, self.deadline):
                self._record.in_doubt.update(ids)
                return None
            self.attempts += 1
            time.sleep(_RETRY_SECONDS)
        self._record.count("requests")
        return reply

    def score(self, payments):
        """Whether they were acknowledged."""
        ids = [payment["transaction_id"] for payment in payments]
        if len(payments) == 1:
            reply = self._until_answered("/score", payments[0], ids)
        else:
            reply = self._until_answered("/score/batch", {"transactions": payments}, ids)
        if reply is not None:
            for payment, result in zip(payments, reply.get("results", [reply]), strict=True):
                self._record.acknowledge(payment, result)
        return reply is not None

    def label(self, labels):
        """Each is (id, is_fraud, reported_at). Returns whether they were acknowledged."""
        items = [
            {"transaction_id": given, "is_fraud": is_fraud} | ({"reported_at": reported_at} if reported_at else {})
            for given, is_fraud, reported_at in labels
        ]
        reply = self._until_answered("/feedback", items if len(items) > 1 else items[0], [each[0] for each in labels])
        if reply is not None:
            for given, is_fraud, reported_at in labels:
                self._record.count("corrections" if self._record.labels[given] else "labels")
                self._record.labels[given].append((is_fraud, reported_at))
        return reply is not None

    def event(self, given, kind):
        if self._until_answered("/events", {"transaction_id": given, "type": kind}, [given]) is not None:
            self._record.count("events")
            self._record.events[given].add(EVENT_CODES[kind])

    def move_on(self):
        self.close()
        self._at += 1

    def close(self):
        if self._connection:
            self._connection.close()
        self._connection = None


class _Sender(threading.Thread):
    """It labels only its own payments, so the order of each payment's labels is known."""

    def __init__(self, traffic, number, seed):
        super().__init__(daemon=True)
        self._traffic, self._record, self._random = traffic, traffic.record, Random(f"{seed} sender {number}")
        self.caller = Caller(traffic.ports, traffic.record, first=number)
        self._sent, self._unlabelled, self._correctable = [], [], []
        self.answered = 0

    def run(self):
        actions = (self._single, self._batch, self._retry, self._label, self._correct, self._event, self.caller.move_on)
        try:
            while not self._traffic.stopping.wait(0 if self._traffic.surging else SENDERS / REQUESTS_PER_SECOND):
                self._random.choices(actions, (64, 6, 12, 10, 5, 15, 3))[0]()
        except Exception:
            self._record.find("sender failed", traceback.format_exc())
        finally:
            self.caller.close()

    def _single(self, count=1):
        if self.caller.score(payments := self._traffic.payments.take(count)):
            self.answered += 1
            self._sent += payments
            self._unlabelled += [payment["transaction_id"] for payment in payments]

    def _batch(self):
        self._single(self._random.randint(2, 16))

    def _retry(self):
        # The latest answers are the ones that a crash would lose, and the others come from before a change of model.
        among = self._sent[-10:] if self._random.random() < 0.5 else self._sent
        if among and self.caller.score([self._random.choice(among)]):
            self._record.count("retries")

    def _event(self):
        if self._sent:
            self.caller.event(
                self._random.choice(self._sent[-10:])["transaction_id"], self._random.choice([*EVENT_CODES])
            )

    def _label(self):
        ids = [self._draw(self._unlabelled) for _ in range(min(self._random.choice((1, 1, 3)), len(self._unlabelled)))]
        clock = self._traffic.payments.clock
        self._report([(given, self._random.random() < 0.6, self._random.choice((clock, None))) for given in ids])

    def _correct(self):
        if self._correctable:
            given = self._draw(self._correctable)
            was_fraud, reported_at = self._record.labels[given][-1]
            # A label without a time is known from today, so only another like it is sure to replace it.
            later = reported_at and self._random.choice((max(self._traffic.payments.clock, reported_at + 1), None))
            self._report([(given, not was_fraud, later)])

    def _report(self, labels):
        if labels and self.caller.label(labels):
            # A failed attempt may still wait in a paused worker. If it has no report time and lands after a
            # correction, the service cannot tell it from a second correction.
            settled = self.caller.attempts == 1
            self._correctable += [given for given, _, reported_at in labels if reported_at or settled]

    def _draw(self, ids):
        return ids.pop(self._random.randrange(len(ids)))


class Traffic:
    def __init__(self, ports, payments, record, seed):
        self.ports, self.payments, self.record = ports, payments, record
        self.stopping, self.surging = threading.Event(), False
        self._senders = [_Sender(self, number, seed) for number in range(SENDERS)]

    def answered(self):
        """For each sender, how many of its requests with new payments have been acknowledged."""
        return [sender.answered for sender in self._senders]

    def __enter__(self):
        for sender in self._senders:
            sender.start()
        return self

    def __exit__(self, *_):
        self.stopping.set()
        for sender in self._senders:
            sender.caller.deadline = time.monotonic() + 5
        for sender in self._senders:
            sender.join()
