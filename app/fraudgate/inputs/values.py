"""What one value means, the same in a request and in a file.

Each function raises ValueError with a phrase that completes "this value ...", and never repeats the value.
"""

import re
import unicodedata
from datetime import datetime, timedelta, tzinfo
from functools import lru_cache
from typing import Final

from fraudgate.inputs import identities, instants
from fraudgate.inputs.card_numbers import is_card_number

LARGEST_NUMBER = 3.4e38
"""Models compute in float32."""
LONGEST_TEXT = 256
LONGEST_ID = 128
LONGEST_CODE = 64
HASH, ENCRYPTED_ID = "fgh1_", "fgi1_"
"""The prefixes of a hashed card number, and of an id that was encrypted because it may hold one."""
LONGEST_ENCRYPTED_ID = 720
NO_TEXT = ("", "NULL", "null", "\\N", "#N/A")
"""How exports write a missing value."""
SPELLING: Final = 2
"""The version of the rules by which `key` normalises values. A bundle keeps the version it was trained with."""

_FRAUD_WORDS = ("fraud", "fraudulent", "chargeback")
BOOLEAN_WORDS = {
    **dict.fromkeys(["true", "t", "yes", "y", "1", "1.0"], True),
    **dict.fromkeys(["false", "f", "no", "n", "0", "0.0"], False),
    **dict.fromkeys(_FRAUD_WORDS, True),
    **dict.fromkeys(["legit", "legitimate", "genuine", "valid", "good", "normal", "benign"], False),
    **{no + gap + word: False for no in ("no", "non", "not") for gap in ("", " ", "_", "-") for word in _FRAUD_WORDS},
}
SECONDS_IN = {"d": 86_400, "h": 3600, "m": 60, "s": 1}

_LONGEST_PLAIN_NUMBER = 10**LONGEST_TEXT
_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0+")
ROUNDED_NUMBER = r"\d(?:[.,]\d+)?[eE]\+\d\d"
_ROUNDED_NUMBER = re.compile(ROUNDED_NUMBER)
_ROUNDED = "is a long number that has been rounded, as spreadsheets do; it is needed as text"
IN_THOUSANDS = r"\d{1,3}(?:(?:,\d{3}){4,6}|(?:\.\d{3}){4,6}|(?:['\s]\d{3}){4,6})"
"""A card number with thousands marks. An IP address has fewer groups."""
_IN_GROUPS = re.compile(r"\d{4}(?:[ -]\d{1,6}){2,4}|" + IN_THOUSANDS)
_AS_ON_A_CARD = re.compile(r"\d{4}(?:[ -]\d{4}){2,3}(?:[ -]\d{1,3})?|\d{4}[ -]\d{6}[ -]\d{4,5}|" + IN_THOUSANDS)
_WHOLE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[.,]000")
_ONE_OR_ZERO = re.compile(r"([01])(?:[.,]0+)?(?:e[+-]?0+)?")
_HASHED = re.compile(HASH + "[0-9a-f]{32}")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_NEEDS_NO_CHANGE = re.compile(
    r"[\d.eE-]*+[A-WYZa-wyz_][!-9;-?A-~]*|\d{1,3}\.\d{1,3}\.\d{1,3}\.\d{1,3}",
    re.ASCII,
)
"""Such as cus_123, a UUID or an IPv4 address. An E may be a number's exponent, and an X a card's mask."""


def _as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError("must be text or a number")
    if isinstance(value, int):
        return str(value)
    if not abs(value) < 2**53:
        raise ValueError("is a number too long to be exact; send it as text")
    return str(int(value)) if value.is_integer() else repr(value)


def trimmed_id(text: str) -> str:
    """Normalise an id, in the same way for requests, files and the ledger."""
    return text.strip() if text.isascii() else unicodedata.normalize("NFC", text).strip()


def identifier(value: object) -> str:
    """A payment's id. The number 7 and the texts "7" and " 7 " are the same id."""
    if type(value) is str and value.isalnum() and value.isascii() and 4 < len(value) <= LONGEST_ID:
        return value
    text = trimmed_id(value if type(value) is str else _as_text(value))
    fits = len(text) <= LONGEST_ID or (text.startswith(ENCRYPTED_ID) and len(text) <= LONGEST_ENCRYPTED_ID)
    if not (text and fits) or (not text.isprintable() and _CONTROL.search(text)):
        raise ValueError(f"must have 1 to {LONGEST_ID} characters, and no control characters")
    if text in NO_TEXT:
        raise ValueError("is a word for a missing value, and not an id")
    if "+" in text and _ROUNDED_NUMBER.fullmatch(text):
        raise ValueError(_ROUNDED)
    return text


def short_code(value: object) -> str | None:
    """An issuer's code for an event, such as "cvv" or 51."""
    text = "" if value is None else _as_text(value).strip()
    if len(text) > LONGEST_CODE or _CONTROL.search(text):
        raise ValueError(f"must have at most {LONGEST_CODE} characters, and no control characters")
    return text or None


def is_hash(value: object) -> bool:
    return isinstance(value, str) and value.startswith(HASH) and _HASHED.fullmatch(value) is not None


def key(value: object, spelling: int = SPELLING) -> str | None:
    """An entity's value. Leading zeros, letter case and punctuation count, except in a card number or an address.

    >>> {key(123), key(123.0), key("123"), key(" 123.0 ")}, key("01234"), key("4111 1111 1111 1111")
    ({'123'}, '01234', '4111111111111111')
    >>> key("1234-5-67"), key("10,000"), key("1234-5-67", spelling=1), key("10,000", spelling=1)
    ('1234-5-67', '10,000', '1234567', '10')
    """
    if type(value) is int and 0 <= value < _LONGEST_PLAIN_NUMBER:
        return str(value)
    text = (value if type(value) is str else _as_text(value)).strip()
    if len(text) > LONGEST_TEXT:
        raise ValueError(f"is longer than {LONGEST_TEXT} characters")
    if text.isascii():
        if text.isalnum():
            is_plain = spelling == 1 or not ("XX" in text or "xx" in text)
            return text if is_plain else identities.masked_card(text) or text
        if "@" in text:
            if spelling > 1 and text.isprintable() and (address := identities.email(text)):
                return address
        elif _NEEDS_NO_CHANGE.fullmatch(text):
            return text
    if (whole := _WHOLE_NUMBER.fullmatch(text)) and (spelling == 1 or not _WHOLE_THOUSANDS.fullmatch(text)):
        return whole[1]
    if _ROUNDED_NUMBER.fullmatch(text):
        raise ValueError(_ROUNDED)
    tidy = " ".join(unicodedata.normalize("NFC", text).split())
    if _IN_GROUPS.fullmatch(text if spelling == 1 else tidy):
        digits = re.sub(r"\D", "", text)
        if spelling == 1 or _AS_ON_A_CARD.fullmatch(tidy) or is_card_number(digits):
            return digits
    if spelling == 1 or not tidy:
        return tidy or None
    return (":" in tidy and identities.ipv6(tidy)) or identities.email(tidy) or identities.masked_card(tidy) or tidy


def category(value: object, spelling: int = SPELLING) -> str | None:
    """A category's value, in which letter case does not count."""
    text = key(str(value) if isinstance(value, bool) else value, spelling)
    return text and text.casefold()


def folded(name: str) -> str:
    """Column names match whatever their letter case and surrounding space, and "Is Fraud" is "is_fraud"."""
    return "_".join(unicodedata.normalize("NFC", name).split()).casefold()


def boolean(value: object) -> bool:
    word = str(value).strip().lower() if isinstance(value, str | int | float) else ""
    if word not in BOOLEAN_WORDS:
        if digit := _ONE_OR_ZERO.fullmatch(word):
            return digit[1] == "1"
        raise ValueError("must be true or false (or yes, no, 1, 0, fraud or legit)")
    return BOOLEAN_WORDS[word]


def duration(text: str) -> float:
    """Seconds in a span such as "7d" or "90m"."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([dhms])", text.strip().lower())
    if not match:
        raise ValueError('must be a number and a unit (d, h, m or s), such as "7d"')
    return float(match[1]) * SECONDS_IN[match[2]]


def instant(value: object, *, zone: tzinfo | None, time_format: str | None = None, earliest: float = 0) -> float:
    """Epoch seconds. A local time that happens twice, when the clocks go back, is the earlier one.

    >>> instant("2025-11-02T01:30-05:00", zone=None) - instant("2 Nov 2025 1:30 AM -04:00", zone=None)
    3600.0
    """
    text = (value if type(value) is str else _as_text(value)).strip()
    return instants.epoch_seconds(text, zone, time_format or None, earliest)


@lru_cache(maxsize=4096)
def utc_offset(zone: tzinfo, quarter_hour: int) -> float:
    """Seconds that `zone` is ahead of UTC, in the given quarter of an hour since the epoch."""
    return (datetime.fromtimestamp(quarter_hour * 900, zone).utcoffset() or timedelta()).total_seconds()
