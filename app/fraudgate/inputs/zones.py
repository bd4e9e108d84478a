"""The time zone that a name after a time stands for. The machine's own zone never has a say."""

import re
from datetime import datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

_OFFSET = r"([+-])(\d\d?)(?::?([0-5]\d))?"
NAME = re.compile(
    r"(?:(?<=\d)|(?<=\dZ)(?=\[)| )[(\[]?"
    rf"(?P<name>(?:UTC|GMT|(?<= )){_OFFSET}|[A-Za-z]+(?:/[A-Za-z][\w+-]*){{1,2}}|[A-Za-z]{{1,5}})"
    r"[)\]]?(?=(?: \d{4})?$)"
)
"""A zone at the end of a time or, as `date` prints it, before the year."""

_HOURS_AHEAD = {
    "Z": 0, "UT": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2, "EET": 2,
    "EEST": 3, "EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "AKST": -9, "AKDT": -8, "HST": -10,
    "BRT": -3, "WAT": 1, "SAST": 2, "EAT": 3, "HKT": 8, "SGT": 8, "JST": 9, "KST": 9, "AWST": 8, "ACST": 9.5,
    "ACDT": 10.5, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13,
}  # fmt: skip
"""Abbreviations with one meaning in practice. CST, IST, BST and AST each have several."""


def named(name: str, local: datetime, home: tzinfo | None) -> tzinfo:
    """The zone of a `local` time that is followed by `name`. An abbreviation is first sought in the `home` zone.

    >>> named("CST", datetime(2025, 1, 1), ZoneInfo("Asia/Shanghai")).utcoffset(None).seconds // 3600
    8
    """
    if "/" in name:
        try:
            return ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            raise ValueError('has an unknown time zone; use a UTC offset, or a name such as "Europe/Paris"') from None
    if (offset := re.search(_OFFSET, name)) and int(offset[2]) < 24:
        return timezone(int(offset[1] + "1") * timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0)))
    name = name.upper()
    if home is not None:
        # Some exports write the winter's abbreviation all year, and it then still means the winter's offset.
        for moment in (local, local.replace(fold=1), local.replace(month=1, day=15), local.replace(month=7, day=15)):
            if home.tzname(moment) == name:
                return timezone(home.utcoffset(moment) or timedelta())
    if name not in _HOURS_AHEAD:
        raise ValueError(
            "has a time zone abbreviation that is ambiguous or unknown; write a UTC offset in its place, "
            'or set the schema\'s timezone to a zone that uses it, such as "America/Chicago" for CST'
        )
    return timezone(timedelta(hours=_HOURS_AHEAD[name]))
