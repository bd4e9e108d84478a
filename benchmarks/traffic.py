"""Steady requests from threads, for tests and benchmarks that disturb a service while it works."""

import http.client
import json
import threading
import uuid
from collections import Counter
from functools import partial


class Traffic:
    def __init__(self, ports, payment, threads=4, tls=None):
        self.acknowledged, self.unanswered, self.failures = {}, [], Counter()
        self._payment, self._tls, self._stop = payment, tls, threading.Event()
        self._threads = [threading.Thread(target=self._send, args=[ports[at % len(ports)]]) for at in range(threads)]

    def _send(self, port):
        kind = partial(http.client.HTTPSConnection, context=self._tls) if self._tls else http.client.HTTPConnection
        connection = kind("127.0.0.1", port, timeout=30)
        while not self._stop.is_set():
            given = uuid.uuid4().hex
            try:
                connection.request("POST", "/score", json.dumps(self.body(given)).encode())
                reply = connection.getresponse()
                outcome, content = reply.status, reply.read()
            except (OSError, http.client.HTTPException) as error:
                outcome = type(error).__name__
                connection.close()
            if outcome == 200:
                self.acknowledged[given] = json.loads(content)
            else:
                self.unanswered.append(given)
                self.failures[outcome] += 1
                self._stop.wait(0.01)
        connection.close()

    def body(self, given):
        return self._payment | {"transaction_id": given}

    def wait_for(self, more):
        """Until that many more requests have been answered."""
        goal = len(self.acknowledged) + more
        for _ in range(6000):
            if len(self.acknowledged) >= goal:
                return
            self._stop.wait(0.01)
        raise AssertionError(f"The service stopped answering: {self.failures}")

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join()
