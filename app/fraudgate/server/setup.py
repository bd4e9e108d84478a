"""What a worker serves from: settings, bundle, certificate and pinned policy, all in memory and ready for a fork."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple, Self

from fraudgate.bundles.bundle import Bundle, locate
from fraudgate.decisions.loading import PolicyText
from fraudgate.errors import LedgerError, SettingsError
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

    def require_keys(self, danger: str) -> None:
        """Refuse a setup that would check no keys. A ledger whose keys are all revoked still has them checked."""
        if self.settings.has_keys:
            return
        cause = ""
        if not self.settings.ledger_is_off:
            try:
                with Ledger.open(self.settings, create=False) as ledger:
                    if ledger.keys.all():
                        return
            except LedgerError as error:
                cause = f" No named key could be read: {error}"
        raise SettingsError(
            f"{danger} For keys, run `fraudgate keys add`, or set FRAUDGATE_API_KEYS and FRAUDGATE_ADMIN_KEYS.{cause}"
        )

    def adopt(self, occasion: str, *, create: bool, then: Callable[[], None] = lambda: None) -> None:
        """Check that it can serve, and log what it changes. `then` is called as soon as the log has that.

        Only the supervisor may `create` a ledger. A worker that did would hide the loss of the old one.
        """
        with closing(Gate.open(self.settings, self.bundle, create=create, pinned=self.pinned)) as gate:
            gate.announce(occasion)
            then()

    def open(self, ledger: Ledger | None = None) -> Gate:
        """For a worker to serve with."""
        gate = Gate.open(self.settings, self.bundle, ledger, create=False, pinned=self.pinned)
        try:
            if gate.ledger and gate.recorder:
                gate.ledger.histories.megabytes = self.settings.history_mb
                gate.recorder.catch_up(load=True)
        finally:
            if gate.ledger:  # The threads that use the gate each open a connection of their own.
                gate.ledger.disconnect()
        return gate
