"""Every error that a user can cause or mend. A message names the place, the cause and the way out."""

from collections.abc import Sequence
from typing import NamedTuple


class FraudgateError(Exception):
    """The root of the tree."""


class SettingsError(FraudgateError):
    """An environment variable, option or cost is malformed."""


class DataError(FraudgateError):
    """A data file or schema file cannot be used as it is."""


class PolicyError(FraudgateError):
    """A policy or a list's entry is malformed, or does not fit the bundle."""


class BundleError(FraudgateError):
    """A bundle is missing, damaged or of a newer format."""


class ModelError(FraudgateError):
    """A model failed to score. There is no probability to give."""


class LedgerError(FraudgateError):
    """The ledger cannot be used with these settings."""


class Unavailable(FraudgateError):
    """The work could not be finished now. Its outcome is unknown, and it is safe to try again."""


class Problem(NamedTuple):
    field: str
    message: str


class Refusal(FraudgateError):
    """A request that was not acted on. It names fields and never repeats their values."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        super().__init__(list(problems))
        self.problems = list(problems)

    def __str__(self) -> str:
        return "; ".join(f"{field}: {message}" for field, message in self.problems)

    def within(self, place: str) -> "Refusal":
        """The same refusal, for an item of a list."""
        return type(self)(
            [Problem(place if field == "body" else f"{place}.{field}", text) for field, text in self.problems]
        )


class InvalidTransaction(Refusal):
    """The request does not fit the bundle's schema."""


class TooLarge(Refusal):
    """The request is past a stated limit."""

    @classmethod
    def past(cls, field: str, limit: int, unit: str) -> "TooLarge":
        return cls([Problem(field, f"must have at most {limit:,} {unit}")])


class IdConflict(Refusal):
    """The id is already recorded with other content."""


class UnknownId(Refusal):
    """No payment has this id."""
