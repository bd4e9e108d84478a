"""The ledger's interface. Each method is whole by itself: it opens and ends any transaction that it needs."""

from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

from fraudgate.decisions.loading import LedgerSide
from fraudgate.errors import LedgerError
from fraudgate.ledger.changes import Changes
from fraudgate.ledger.configurations import Configuration, Configurations
from fraudgate.ledger.deletion import Deletion
from fraudgate.ledger.events import Events
from fraudgate.ledger.history import Histories
from fraudgate.ledger.keys import Keys
from fraudgate.ledger.labels import Labels
from fraudgate.ledger.lists import StoredLists
from fraudgate.ledger.lookup import Lookup
from fraudgate.ledger.payments import PaymentLog
from fraudgate.ledger.rebuilding import Rebuilding
from fraudgate.ledger.recording import Recorder
from fraudgate.ledger.shadow_scores import ShadowScores
from fraudgate.ledger.tables import Tables
from fraudgate.ledger.text_fields import TextFields
from fraudgate.settings import Settings

if TYPE_CHECKING:
    from fraudgate.ledger.outcomes import OutcomeReader


class Ledger:
    """Any thread may use it, and so may a forked child."""

    def __init__(self, location: str | Path, *, hash_key: str | None = None, create: bool = True) -> None:
        """`location` is a SQLite path or a postgresql:// URL."""
        self._tables = tables = Tables(str(location), hash_key, create=create)
        self.name, self.hasher = tables.database.name, tables.hasher
        self.configurations = Configurations(self, tables)
        self.payments = PaymentLog(self, tables)
        self.labels = Labels(self, tables)
        self.events = Events(self, tables)
        self.lookup = Lookup(self, tables)
        self.text_fields = TextFields(self, tables)
        self.rebuilding = Rebuilding(self, tables)
        self.shadow_scores = ShadowScores(self, tables)
        self.histories = Histories(self, tables)
        self.changes = Changes(self, tables)
        self.keys = Keys(self, tables)
        self.lists = StoredLists(self, tables)
        self.deletion = Deletion(self, tables)

    @classmethod
    def open(cls, settings: Settings, *, create: bool = True) -> Self:
        if settings.ledger_is_off:
            raise LedgerError("FRAUDGATE_LEDGER is off, and this needs a ledger. Set it to a path or a URL.")
        key = settings.hash_key.get_secret_value() if settings.hash_key else None
        ledger = cls(settings.ledger.get_secret_value(), hash_key=key, create=create)
        ledger.histories.megabytes = settings.history_mb
        return ledger

    @cached_property
    def outcomes(self) -> "OutcomeReader":
        from fraudgate.ledger.outcomes import OutcomeReader  # Scoring does not wait for Polars to load.

        return OutcomeReader(self, self._tables)

    def side_for(self, configuration: Configuration) -> LedgerSide:
        """What a policy needs from this ledger, when it is used with that bundle."""
        hiders = partial(
            self.text_fields.hiders, {name: set(each) for name, each in configuration.kept_in_clear.items()}
        )
        return LedgerSide(self.lists.current(), hiders, self.hasher.cards_in)

    def recorder(self, configuration: Configuration) -> Recorder:
        """For writing payments, and counting them into the bundle's history if it has any."""
        return Recorder(self, self._tables, configuration)

    def describe_wait(self) -> str:
        """A sentence about what keeps writers waiting, if that is known. It does not block."""
        return self._tables.database.describe_wait()

    def abandon_statements(self, longer_than: float) -> None:
        """Make the statements of other threads fail, if they have waited that many seconds for the server."""
        self._tables.database.abandon_statements(longer_than)

    def disconnect(self) -> None:
        """Close this thread's connection. It opens again when it is next needed."""
        self._tables.database.close()

    def close(self) -> None:
        """Wait for any saving in the background, and disconnect."""
        self.histories.close()
        self.disconnect()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
