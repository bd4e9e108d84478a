"""What a worker serves from: settings, bundle, certificate and pinned policy, all in memory and ready for a fork."""

from pathlib import Path
from typing import NamedTuple, Self

from fraudgate.bundles.bundle import Bundle, locate
from fraudgate.decisions.loading import PolicyText
from fraudgate.gate import Gate
from fraudgate.ledger import Ledger
from fraudgate.server.tls import Certificate
from fraudgate.settings import Settings
from fraudgate.steering import pinned_policy


class Setup(NamedTuple):
    settings: Settings
    bundle: Bundle
    certificate: Certificate | None
    pinned: PolicyText | None

    @classmethod
    def read(cls, settings: Settings) -> Self:
        return cls(settings, Bundle.read(locate(settings.model)), Certificate.read(settings), pinned_policy(settings))

    @property
    def folder(self) -> Path:
        return Path(self.bundle.origin)

    def open(self, ledger: Ledger | None = None, *, create: bool = False, to_serve: bool = False) -> Gate:
        """Only the supervisor may `create` a ledger. A worker that did would hide the loss of the old one."""
        gate = Gate.open(self.settings, self.bundle, ledger, create=create, pinned=self.pinned)
        try:
            if not to_serve:
                gate.announce("the service started or reloaded")
            if gate.ledger and gate.recorder and to_serve:
                gate.ledger.histories.megabytes = self.settings.history_mb
                gate.recorder.catch_up(load=True)
        finally:
            if gate.ledger:  # The threads that use the gate each open a connection of their own.
                gate.ledger.disconnect() if to_serve else gate.close()
        return gate
