"""The durable record of payments, decisions and labels, and the history that is built from it. All SQL is here."""

from fraudgate.ledger.changes import Actor
from fraudgate.ledger.configurations import Configuration
from fraudgate.ledger.core import Ledger
from fraudgate.ledger.payments import StoredPayment
from fraudgate.ledger.recording import ROWS_PER_LOAD, Answers, NewPayments, Recorder
from fraudgate.ledger.tables import PAUSE_BETWEEN_WRITES

__all__ = [
    "PAUSE_BETWEEN_WRITES",
    "ROWS_PER_LOAD",
    "Actor",
    "Answers",
    "Configuration",
    "Ledger",
    "NewPayments",
    "Recorder",
    "StoredPayment",
]
