"""What can happen to a payment after its decision. The ledger stores these codes, so they never change.

Several events of one payment are held as a bit mask, with `1 << code` for each.
"""

import numpy as np

from fraudgate.arrays import Flags, Ints
from fraudgate.inputs.values import folded

NO_EVENT, AUTHORIZED, REFUSED, REFUNDED, REVERSED, CHALLENGE_PASSED, CHALLENGE_FAILED = range(7)
EVENT_CODES = {
    "authorized": AUTHORIZED,
    "refused": REFUSED,
    "refunded": REFUNDED,
    "reversed": REVERSED,
    "challenge_passed": CHALLENGE_PASSED,
    "challenge_failed": CHALLENGE_FAILED,
}
EVENT_NAMES = {code: name for name, code in EVENT_CODES.items()}

_SPELLINGS = EVENT_CODES | {"authorised": AUTHORIZED}
_SEPARATOR = ";"


def event_type(value: object) -> int:
    """The code of a type's name, in any letter case. The ValueError completes "this value ..."."""
    if isinstance(value, str) and (code := _SPELLINGS.get(value) or _SPELLINGS.get(folded(value))):
        return code
    raise ValueError(f"must be one of {', '.join(EVENT_CODES)}")


def mask_of(cell: str) -> int:
    """The events in a file's cell.

    >>> cell_of(mask_of("Refunded; AUTHORISED"))
    'authorized;refunded'
    """
    try:
        return sum({1 << event_type(name) for name in cell.split(_SEPARATOR) if name.strip()})
    except ValueError as error:
        raise ValueError(f'{error}, or several joined by "{_SEPARATOR}". Correct it or leave the cell empty') from None


def cell_of(mask: int) -> str | None:
    return _SEPARATOR.join(name for code, name in EVENT_NAMES.items() if mask >> code & 1) or None


def fell_through(masks: Ints) -> Flags:
    """Whether each payment's events show that no money moved, so that it could never become a chargeback."""

    def has(code: int) -> Flags:
        return np.asarray(masks >> code & 1, np.bool_)

    was_stopped = has(REFUSED) | (has(CHALLENGE_FAILED) & ~has(CHALLENGE_PASSED))
    return has(REVERSED) | (was_stopped & ~has(AUTHORIZED))
