"""Which times are plausible for a payment or a label. Everything that writes to the ledger checks here.

Each check raises ValueError with a phrase that completes "this value ...".
"""

import time

from fraudgate.times import DAY

_YEAR_1990 = 631_152_000.0
"""An earlier time is a placeholder, such as 0, or comes from a clock that was never set."""

Period = tuple[float, float] | None
"""The times of the first and last payment that a bundle was trained on."""


def check_payment(moment: float, trained_on: Period) -> None:
    """Refuse only impossible times. History copes with one that is off by a time zone or some months."""
    last_trained = trained_on[1] if trained_on else _YEAR_1990
    # Some data sets count seconds from their own start, and a bundle trained on one gets such times too.
    if moment < _YEAR_1990 <= last_trained:
        raise ValueError("is before 1990, so it is a placeholder and not the payment's time")
    if moment - 366 * DAY > last_trained and moment - 366 * DAY > time.time():
        raise ValueError("is more than a year in the future")


def is_in_the_future(reported_at: float, now: float) -> bool:
    """A day's grace allows for a label whose time is in the wrong time zone."""
    return not reported_at <= now + DAY


def check_report(reported_at: float, paid_at: float | None, now: float) -> None:
    if is_in_the_future(reported_at, now):
        raise ValueError("is in the future; a number is read as epoch seconds")
    if paid_at is None and reported_at < _YEAR_1990:
        raise ValueError("is before 1990, so it is a placeholder and not the report's time")
    # A label with a date and no hour, from another time zone, can seem more than a day early.
    if paid_at is not None and reported_at < max(min(paid_at, now) - 2 * DAY, 0):
        raise ValueError("is before its payment")
