"""The instant that a time's text stands for. A spelling with two meanings is refused.

Errors are ValueErrors with a phrase that completes "this value ...", as in `values`.
"""

import re
import time
from datetime import datetime, tzinfo
from functools import lru_cache

from fraudgate.inputs import zones
from fraudgate.times import DAY

LAST_EPOCH_SECOND = 99_999_999_999
"""In the year 5138. Anything later is milliseconds, or a mistake."""
YEAR_1900 = -2_208_988_800
EPOCH_SECONDS, EPOCH_MS = "%s", "epoch_ms"
"""The time formats that say what a number counts."""

_LONGEST_TIME = 100
_NUMBER = re.compile(r"(\d+)(?:\.\d+)?")
_NUMBER_OR_DATE = re.compile(r"(?:199|20\d)\d(?:0[1-9]|1[0-2])[0-3]\d|4\d{4}\.\d*[1-9]\d*|0\d{5,}")
"""Such as 20250304, 040325, or a spreadsheet's 45720.71 days."""
_DIGITS_OF = {
    "%Y": r"(?:199|20\d)\d", "%y": r"[0-3]\d", "%m": r"(?:0[1-9]|1[0-2])", "%d": r"(?:0[1-9]|[12]\d|3[01])",
    "%H": r"(?:[01]\d|2[0-3])", "%M": r"[0-5]\d", "%S": r"[0-5]\d",
}  # fmt: skip
_CODE = re.compile("|".join(_DIGITS_OF))
TEN_DIGIT_FORMATS = ("%y%m%d%H%M", "%Y%m%d%H", "%d%m%y%H%M", "%m%d%y%H%M", "%m%d%H%M%S")
"""Compact times that are as long as epoch seconds."""

_YEAR_FIRST = re.compile(r"(\d{4})[-/. ](\d\d?)[-/. ](\d\d?)(?!\d)")
_NAMED_MONTH = re.compile(r"(\d\d?)[ -]([A-Za-z]{3,9})\.?[ -](\d{4})|([A-Za-z]{3,9})\.? (\d\d?),? (\d{4})")
_CLOCK = re.compile(r"(\d\d?)(:\d\d[\d:.,]*)\s*([AaPp][Mm])?\s*(.*)")
_CLOCK_IN_PARTS = re.compile(r"(\d\d?)(?: (\d\d?)(?: (\d\d?))?)?$|-?(\d\d?)\.(\d\d)\.(\d\d)(?!\d)")
"""From columns for the hour, minute and second, or as in 15.45.30."""
_FRACTION_OF_A_SECOND = re.compile(r"(?<!\d)\d\d:?\d\d:?\d\d[.,]\d")
_ZONE_CODE = re.compile(r"\s*[(\[]?%Z(?:%z)?[)\]]?")
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]


def epoch_seconds(text: str, zone: tzinfo | None, time_format: str | None, earliest: float = 0) -> float:
    if len(text) > _LONGEST_TIME:
        raise ValueError("is too long to be a time")
    number = None if ":" in text else _NUMBER.fullmatch(text)
    if number and not _is_for(time_format, text):
        seconds = _counted(text, len(number[1]), time_format)
    else:
        moment = _moment(text, time_format, bool(number)) or _with_zone_name(text, zone, time_format)
        if moment.tzinfo is None:
            if zone is None:
                raise ValueError('has no UTC offset; add one, or set a timezone such as "UTC" in the schema')
            moment = datetime.combine(moment, moment.time(), zone)  # It is quicker than `replace`.
        seconds = moment.timestamp()
    if not earliest <= seconds <= LAST_EPOCH_SECOND:
        raise ValueError(
            "is out of range; check its year. A number that is not epoch seconds needs a time_format, "
            'such as "epoch_ms" or "%Y%m%d%H%M%S"'
        )
    return seconds


def compact_pattern(time_format: str) -> str:
    """A regular expression for the times of a format that has digits only, such as "%y%m%d"."""
    return _CODE.sub(lambda code: _DIGITS_OF[code[0]], time_format)


@lru_cache(maxsize=64)
def _compact_width(time_format: str) -> int:
    """The number of digits in a format that has nothing else, and otherwise 0."""
    return 0 if _CODE.sub("", time_format) else len(time_format) + 2 * time_format.count("%Y")


def _is_for(time_format: str | None, number: str) -> bool:
    """Whether a number is spelt in the format, and so is not a count of seconds."""
    if time_format in (None, EPOCH_SECONDS, EPOCH_MS):
        return False
    if width := _compact_width(time_format):
        # A program that took the time for a number has dropped its leading zero.
        return len(number) == width or (len(number) == width - 1 and not time_format.startswith("%Y"))
    return _by_format(number, time_format) is not None


def _counted(text: str, digits: int, time_format: str | None) -> float:
    """Seconds or milliseconds since the epoch, or since a data set's own start."""
    count = float(text)
    if time_format == EPOCH_SECONDS:
        return count
    # These are the milliseconds of 2001 to 2033. Compact times have 12 or 14 digits, or start with the year's 2.
    if time_format == EPOCH_MS or (digits == 13 and text[0] == "1" and count.is_integer()):
        return count / 1000
    if _NUMBER_OR_DATE.fullmatch(text):
        raise ValueError(
            'could be epoch seconds or a date; save it as ISO 8601, or set time_format to "%s" or "%Y%m%d"'
        )
    if digits == 10 and count > time.time() + 366 * DAY:
        for compact in TEN_DIGIT_FORMATS:
            if re.match(compact_pattern(compact), text):
                raise ValueError(
                    "is more than a year in the future as epoch seconds, and looks like a date without separators; "
                    f'save it as ISO 8601, or set time_format to "{compact}" or whatever it is ("%s" for seconds)'
                )
    return count


def _moment(text: str, time_format: str | None, is_number: bool = False) -> datetime | None:
    if time_format is None or time_format in (EPOCH_SECONDS, EPOCH_MS):
        return _by_spelling(text)
    if is_number:
        return _by_format(text.zfill(_compact_width(time_format)), time_format)
    return _by_format(text, time_format) or _by_spelling(text)


def _with_zone_name(text: str, zone: tzinfo | None, time_format: str | None) -> datetime:
    found = zones.NAME.search(text)
    # Without this check, "13:00 AM" would be said to have an unknown zone.
    if found and found["name"].upper() not in ("AM", "PM"):
        rest = text[: found.start()].rstrip() + text[found.end() :]
        is_number = rest.isdigit()
        if (not is_number or _is_for(time_format, rest)) and (moment := _moment(rest, time_format, is_number)):
            return moment if moment.tzinfo else moment.replace(tzinfo=zones.named(found["name"], moment, zone))
    if re.search(r"[ T]\d\d?[.,]\d\d?(?![\d.])", text):
        raise ValueError(
            "could have minutes or a fraction of an hour after the hour; write a colon there, "
            'or set a time_format such as "%Y-%m-%d %H.%M"'
        )
    if time_format and time_format not in (EPOCH_SECONDS, EPOCH_MS):
        raise ValueError(f'is not an ISO 8601 time, and does not fit the time_format "{time_format}"; correct either')
    raise ValueError(
        "is not an ISO 8601 time or epoch seconds; another spelling needs a time_format "
        'in the schema, such as "%d/%m/%Y %H:%M:%S", to say which number is the day'
    )


def _by_format(text: str, time_format: str) -> datetime | None:
    # `strptime` would accept the name of the machine's own zone for %Z, and then discard it.
    if "%Z" in time_format:
        time_format = _ZONE_CODE.sub("", time_format)
    try:
        return datetime.strptime(text, time_format)  # noqa: DTZ007 - the caller adds the zone
    except ValueError:
        return None
    except re.error:
        raise ValueError(
            "cannot be read, as the time_format repeats a code; %m is the month and %M the minute"
        ) from None


def _by_spelling(text: str) -> datetime | None:
    """ISO 8601, or a spelling that leaves no doubt about which number is the day."""
    if moment := _iso(text):
        return moment
    if date := _YEAR_FIRST.match(text):
        year, month, day = map(int, date.groups())
    elif (date := _NAMED_MONTH.match(text)) and (name := (date[2] or date[4])[:3].lower()) in _MONTHS:
        year, month, day = int(date[3] or date[6]), _MONTHS.index(name) + 1, int(date[1] or date[5])
    else:
        return None
    rest = text[date.end() :].lstrip(" ,Tt")
    if parts := _CLOCK_IN_PARTS.match(rest):
        rest = ":".join(f"{int(parts[at] or parts[at + 3] or 0):02}" for at in (1, 2, 3)) + rest[parts.end() :]
    if clock := _CLOCK.fullmatch(rest):
        hour, half = int(clock[1]), (clock[3] or "").lower()
        if half and hour > (12 if half == "am" else 23):
            return None
        rest = f"{hour % 12 + 12 * (half == 'pm') if half else hour:02}{clock[2]}{clock[4].upper()}"
    return _iso(f"{year:04}-{month:02}-{day:02}T{rest or '00:00'}")


def _iso(text: str) -> datetime | None:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    # Python reads 15.45 as 15:00:00.45, and the offset in 2025-02-03-05:00 as five in the morning.
    if ("." in text or "," in text) and not _FRACTION_OF_A_SECOND.search(text):
        return None
    return None if len(text) <= 16 and text[10:11] in ("+", "-") and text[4] == "-" else moment
