"""The keys that one worker accepts: those of the environment, and the ledger's named keys, which it follows."""

import mmap
import threading
import time
from typing import NamedTuple

from fraudgate import logs
from fraudgate.errors import LedgerError, Unavailable
from fraudgate.gate import REFRESH_SECONDS
from fraudgate.ledger import Ledger
from fraudgate.ledger.changes import ANONYMOUS
from fraudgate.ledger.keys import Role, digest_of, roles_in_environment
from fraudgate.settings import Settings

TRUSTED_SECONDS = 5
"""How long a named key is accepted after the ledger last showed that it had not been revoked."""


class KeysRequired:
    """Whether this service has ever needed keys. All of its processes share it, and nothing turns it off."""

    def __init__(self) -> None:
        self._shared = mmap.mmap(-1, 1)

    def turn_on(self) -> None:
        self._shared[0] = 1

    def __bool__(self) -> bool:
        return self._shared[0] == 1


class Caller(NamedTuple):
    name: str
    roles: frozenset[Role]
    is_revocable: bool


class Keyring:
    def __init__(self, settings: Settings, ledger: Ledger | None, required: KeysRequired) -> None:
        """It reads the ledger, so create it off the event loop."""
        self._ledger, self._required, self._stopped = ledger, required, threading.Event()
        self._callers = self._environment = _in_environment(settings, ledger)
        self._version: object = None
        self._trusted_until = 0.0
        if settings.has_keys:
            required.turn_on()
        self.is_required = bool(required)
        if ledger:
            try:
                self._read(ledger)
            finally:
                ledger.disconnect()

    def caller(self, key: bytes) -> Caller | None:
        # The time that the look-up takes depends only on hashes, which say nothing about any key.
        caller = self._callers.get(digest_of(key))
        if caller and caller.is_revocable and time.monotonic() > self._trusted_until:
            raise Unavailable("The ledger cannot be asked whether this key has been revoked.")
        return caller

    def follow(self) -> None:
        """On a thread of its own, so that no revocation waits while a long list loads."""
        if self._ledger:
            threading.Thread(target=self._follow, args=[self._ledger], name="keys", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _follow(self, ledger: Ledger) -> None:
        is_reported = False
        while not self._stopped.is_set():
            try:
                self._read(ledger)
                is_reported = False
            except Exception as error:
                # The service's watch of the ledger reports an outage.
                if not is_reported and not isinstance(error, Unavailable | LedgerError):
                    logs.failure("keys_unread", "The named keys could not be read.", error)
                    is_reported = True
            self._stopped.wait(REFRESH_SECONDS)
        ledger.disconnect()

    def _read(self, ledger: Ledger) -> None:
        asked_at = time.monotonic()
        if (version := ledger.keys.version()) != self._version:
            keys = ledger.keys.all()
            named = {key.digest: Caller(key.name, frozenset([key.role]), True) for key in keys if not key.revoked_at}
            # A revoked key stays revoked even if someone has also put it in the environment.
            revoked = {key.digest for key in keys if key.revoked_at}
            others = {digest: caller for digest, caller in self._environment.items() if digest not in revoked}
            self._callers, self._version = others | named, version
            if keys:
                self._required.turn_on()
        self._trusted_until, self.is_required = asked_at + TRUSTED_SECONDS, bool(self._required)


def _in_environment(settings: Settings, ledger: Ledger | None) -> dict[bytes, Caller]:
    return {
        digest_of(key.encode()): Caller(ledger.keys.name_in_environment(key) if ledger else ANONYMOUS, roles, False)
        for key, roles in roles_in_environment(settings).items()
    }
