"""The durable record of payments, decisions and labels, and the history cache that is built from it."""

from fraudgate.ledger.core import Ledger

__all__ = ["Ledger"]
