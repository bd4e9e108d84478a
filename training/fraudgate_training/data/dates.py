"""Recognising columns of dates, and finding the formats that read them."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, tzinfo

import polars as pl

from fraudgate.inputs import values
from fraudgate.inputs.instants import EPOCH_MS, LAST_EPOCH_SECOND, TEN_DIGIT_FORMATS, compact_pattern
from fraudgate_training.data.names import BIRTH, EXPIRY, PAST, TIME, vocabulary
from fraudgate_training.data.profiles import Profile

CLOCK = r"\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[AaPp][Mm])?"

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    r"(?i)^(?:[a-z]{3,9},? )?(?:"
    r"(?:19|20)\d\d[-/. ]\d\d?[-/. ]\d\d?|\d\d?[-/]\d\d?[-/](?:\d\d|\d{4})|\d\d?\.\d\d?\.(?:19|20)\d\d"
    r"|[0-3]\d\.[01]\d\.\d\d|(?:19|20)\d{6}T\d{4,6}"
    rf"|\d\d?[-/. ]*{_MONTH}[-/., ]*\d{{2,4}}|{_MONTH}[-/. ]+\d\d?(?:st|nd|rd|th)?[-/, ]+\d{{2,4}}"
    r")(?:$|[ ,T:_Z+])"
)
_EPOCH = r"^(?:9\d{8}|1\d{9}|2[01]\d{8})(?:\d{3}){0,3}(?:\.\d+)?$"
"""From 1998 to 2039, in seconds or in any thousandth of them."""
_MONTH_DAY = r"(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])"
_COMPACT = rf"^(?:(?:19|20)\d\d{_MONTH_DAY}(?:\d{{4}}|\d{{6}})?|\d\d{_MONTH_DAY}(?:[0-2]\d(?:[0-5]\d){{1,2}})?)$"
_COMPACT_FORMATS = {
    6: ["%y%m%d", "%d%m%y", "%m%d%y"],
    8: ["%Y%m%d", "%d%m%Y", "%m%d%Y"],
    10: list(TEN_DIGIT_FORMATS),
    12: ["%Y%m%d%H%M", "%y%m%d%H%M%S"],
    14: ["%Y%m%d%H%M%S"],
}
_SERIAL_DAY = r"^(?:3[6-9]|4\d|5[0-4])\d{3}(?:[.,]\d+)?$"
_PARTS = {
    "%Y": (vocabulary("year yr yyyy"), r"^(?:19|20)\d\d$"),
    "%m": (vocabulary("month mon mm"), rf"(?i)^(?:0?[1-9]|1[0-2]|{_MONTH})$"),
    "%d": (vocabulary("day dd dom"), r"^(?:0?[1-9]|[12]\d|3[01])$"),
    "%H": (vocabulary("hour hr hh"), r"^(?:[01]?\d|2[0-3])$"),
    "%M": (vocabulary("minute min"), r"^[0-5]?\d$"),
    "%S": (vocabulary("second sec"), r"^[0-5]?\d$"),
}


def holds_dates(profile: Profile) -> bool:
    """Text shows that by itself. A number could be anything, so its name must say so too."""
    if profile.mostly(_DATE, 0.6):
        return True
    if not profile.words & TIME:
        return False
    return profile.mostly(_EPOCH) or profile.mostly(_COMPACT) or profile.mostly(_SERIAL_DAY, 1)


def holds_epoch_times(profile: Profile) -> bool:
    return profile.mostly(_EPOCH, 1)


def date_parts(found: Sequence[Profile]) -> dict[str, Profile]:
    """The columns of a date that is split into year, month, day and so on, by their `strptime` codes."""
    parts = {}
    for code, (words, cells) in _PARTS.items():
        fitting = [
            profile
            for profile in found
            if profile.words & words
            and not profile.words & (BIRTH | EXPIRY | PAST | {"week"})
            and profile.mostly(cells)
        ]
        if not fitting:
            break
        parts[code] = min(fitting, key=lambda profile: len(profile.words))
    return parts if len(parts) >= 3 else {}


def examples_of(cells: pl.Series) -> list[str]:
    """A cell for each day and each spelling in a column, which is enough to test a format on all of it."""
    cell = pl.col("cell")
    # A number's last digits show whether it counts seconds or spells a time.
    of_number = cell.str.head(6) + cell.str.tail(2).str.head(1)
    day = pl.when(cell.str.contains(r"^[\d.]{9,}$")).then(of_number).otherwise(cell.str.replace(CLOCK, ""))
    frame = cells.drop_nulls().to_frame("cell").with_columns(day=day, length=cell.str.len_bytes())
    return frame.unique(["day", "length"], keep="first", maintain_order=True)["cell"].head(50_000).to_list()


def share_read(examples: Sequence[str], time_format: str | None, zone: tzinfo | None = UTC) -> float:
    read = 0
    for cell in examples:
        try:
            values.instant(cell, zone=zone, time_format=time_format)
        except ValueError:
            continue
        read += 1
    return read / max(len(examples), 1)


def formats_of(examples: Sequence[str], zone: tzinfo = UTC) -> list[str | None]:
    """The formats that fit. None stands for a spelling that needs no format.

    A few cells that no format reads are allowed, since training then names their rows.

    >>> formats_of(["3/4/25 9:05", "3/14/25 9:05"]), formats_of(["03.04.2025"]), formats_of(["2025-03-04"])
    (['%m/%d/%y %H:%M'], ['%d.%m.%Y', '%m.%d.%Y'], [None])
    """
    if not examples:
        return []
    usual = examples[len(examples) // 2]
    if re.fullmatch(r"\d+(\.\d+)?", usual):
        compact: list[str | None] = [
            each
            for each in _COMPACT_FORMATS.get(len(usual), [])
            if all(re.fullmatch(compact_pattern(each), cell) for cell in examples)
        ]
        if compact or not re.match(_EPOCH, usual):
            return compact
        guesses: list[str | None] = [None if float(usual) < LAST_EPOCH_SECOND else EPOCH_MS]
    else:
        spread = examples[:: len(examples) // 5 + 1]
        guesses = [None, *dict.fromkeys(guess for cell in spread for guess in _guesses(cell, examples))]
    shares = {guess: share_read(examples, guess, zone) for guess in guesses}
    best = max(shares.values())
    fitting = [guess for guess, share in shares.items() if share == best >= 0.9]
    return [None] if None in fitting else fitting


def _guesses(cell: str, examples: Sequence[str]) -> Iterator[str]:
    date, ending = cell, ""
    if clock := re.search(rf"(?<!\d){CLOCK}", cell):
        date, zone = cell[: clock.start()], cell[clock.end() :]
        seconds = ":%S" + (f"{clock[2][0]}%f" if clock[2] else "") if clock[1] else ""
        ending = f"%I:%M{seconds}{clock[3][:-2]}%p" if clock[3] else f"%H:%M{seconds}"
        if zone:
            ending += " " * zone.startswith(" ") + ("%z" if re.fullmatch(r" ?([+-][\d:]+|Z)", zone) else "%Z")
    elif dotted := re.search(r"(?<= )\d\d?\.\d\d(\.\d\d)?$", cell):
        date, ending = cell[: dotted.start()], "%H.%M.%S" if dotted[1] else "%H.%M"
    numbers = re.findall(r"\d+", date)
    if "%" in cell:
        return
    date = re.sub(rf"(?i)\b{_MONTH}|(?<=\d){_MONTH}", lambda name: "%b" if len(name[0]) == 3 else "%B", date)
    date = re.sub(r"(?i)^(?:mon|tue|wed|thu|fri|sat|sun)([a-z]*)", lambda name: "%A" if name[1] else "%a", date)
    if len(numbers) == 1:
        yield from (date.replace(numbers[0], each) + ending for each in _COMPACT_FORMATS.get(len(numbers[0]), []))
        return
    orders = {2: ["dy"], 3: ["dmy", "mdy"]}.get(len(numbers), [])
    if orders and len(numbers[0]) == 4:
        orders = ["ymd" if len(numbers) == 3 else "yd"]
    elif len(numbers) == 3 and len(numbers[2]) == 2 and _starts_with_year(examples):
        orders.append("ymd")
    between = re.split(r"\d+", date)
    for order in orders:
        codes = ["%Y" if len(number) == 4 else f"%{code}" for code, number in zip(order, numbers, strict=True)]
        yield "".join(text + code for text, code in zip(between, [*codes, ending], strict=True))


def _starts_with_year(examples: Sequence[str]) -> bool:
    """A file has fewer years than days of the month."""
    dates = [numbers for cell in examples if len(numbers := re.findall(r"\d+", cell)) >= 3]
    return len({date[0] for date in dates}) < len({date[2] for date in dates})
