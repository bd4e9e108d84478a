"""What one value means, the same in a request and in a file.

Each function raises ValueError with a phrase that completes "this value ...", and never repeats the value.
"""

import re
import unicodedata
from datetime import datetime, timedelta, tzinfo
from functools import lru_cache
from typing import Final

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
LAST_EPOCH_SECOND = 99_999_999_999
"""In the year 5138. Anything later is milliseconds, or a mistake."""

BOOLEAN_WORDS = {
    **dict.fromkeys(["true", "t", "yes", "y", "1", "1.0"], True),
    **dict.fromkeys(["false", "f", "no", "n", "0", "0.0"], False),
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
_HASHED = re.compile(HASH + "[0-9a-f]{32}")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_EPOCH = re.compile(r"\d+(?:\.\d+)?")
_NUMBER_OR_DATE = re.compile(r"(?:199|20\d)\d(?:0[1-9]|1[0-2])[0-3]\d|4\d{4}\.\d*[1-9]\d*")
"""Such as 20250304, or a spreadsheet's 45720.71 days."""
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)")
_NAMED_MONTH = re.compile(r"(\d\d?)[ -]([A-Za-z]{3,9})\.?[ -](\d{4})|([A-Za-z]{3,9})\.? (\d\d?),? (\d{4})")
_CLOCK = re.compile(r"(\d\d?)(:\d\d[\d:.,]*)\s*([AaPp][Mm])?\s*(.*)")
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]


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
    """An entity's value. Leading zeros, letter case and punctuation count, except within a card number.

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
    if text.isalnum() and text.isascii():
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
    return tidy or None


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
        raise ValueError("must be true or false (or yes, no, 1 or 0)")
    return BOOLEAN_WORDS[word]


def duration(text: str) -> float:
    """Seconds in a span such as "7d" or "90m"."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([dhms])", text.strip().lower())
    if not match:
        raise ValueError('must be a number and a unit (d, h, m or s), such as "7d"')
    return float(match[1]) * SECONDS_IN[match[2]]


def instant(value: object, *, zone: tzinfo | None, time_format: str | None = None) -> float:
    """Epoch seconds. A local time that happens twice, when the clocks go back, is the earlier one.

    >>> instant("2025-11-02T01:30-05:00", zone=None) - instant("2 Nov 2025 1:30 AM -04:00", zone=None)
    3600.0
    """
    text = (value if type(value) is str else _as_text(value)).strip()
    moment = _by_format(text, time_format) if time_format else None
    if moment is None and ":" not in text and _EPOCH.fullmatch(text):
        if time_format != "%s" and _NUMBER_OR_DATE.fullmatch(text):
            raise ValueError(
                'could be epoch seconds or a date; save it as ISO 8601, or set time_format to "%s" or "%Y%m%d"'
            )
        seconds = float(text)
    else:
        moment = moment or _by_spelling(text)
        if moment.tzinfo is None:
            if zone is None:
                raise ValueError('has no UTC offset; add one, or set a timezone such as "UTC" in the schema')
            moment = datetime.combine(moment, moment.time(), zone)  # It is quicker than `replace`.
        seconds = moment.timestamp()
    if not 0 <= seconds <= LAST_EPOCH_SECOND:
        raise ValueError("is out of range; check its year, and that a number is in epoch seconds")
    return seconds


def _by_format(text: str, time_format: str) -> datetime | None:
    try:
        return datetime.strptime(text, time_format)  # noqa: DTZ007 - the caller adds the zone
    except ValueError:
        return None
    except re.error:
        raise ValueError(
            "cannot be read, as the time_format repeats a code; %m is the month and %M the minute"
        ) from None


def _by_spelling(text: str) -> datetime:
    """ISO 8601, or a spelling that leaves no doubt about which number is the day."""
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        pass
    try:
        if date := _YEAR_FIRST.match(text):
            year, month, day = map(int, date.groups())
        elif date := _NAMED_MONTH.match(text):
            year, day = int(date[3] or date[6]), int(date[1] or date[5])
            month = _MONTHS.index((date[2] or date[4])[:3].lower()) + 1
        else:
            raise ValueError
        rest = text[date.end() :].lstrip(" ,Tt")
        if clock := _CLOCK.fullmatch(rest):
            hour = int(clock[1]) % 12 + 12 * (clock[3].lower() == "pm") if clock[3] else int(clock[1])
            rest = f"{hour:02}{clock[2]}{clock[4].upper().replace('UTC', 'Z')}"
        return datetime.fromisoformat(f"{year:04}-{month:02}-{day:02}T{rest or '00:00'}")
    except ValueError:
        raise ValueError(
            "is not an ISO 8601 time or epoch seconds; another spelling needs a time_format "
            'in the schema, such as "%d/%m/%Y %H:%M:%S", to say which number is the day'
        ) from None


@lru_cache(maxsize=4096)
def utc_offset(zone: tzinfo, quarter_hour: int) -> float:
    """Seconds that `zone` is ahead of UTC, in the given quarter of an hour since the epoch."""
    return (datetime.fromtimestamp(quarter_hour * 900, zone).utcoffset() or timedelta()).total_seconds()
