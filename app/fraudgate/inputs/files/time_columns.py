"""What can be done with a whole column of times, and not with one: reading it quickly, and seeing what it is."""

import time
from collections.abc import Callable

import numpy as np
import polars as pl

from fraudgate.arrays import Floats
from fraudgate.inputs.instants import EPOCH_MS, EPOCH_SECONDS, TEN_DIGIT_FORMATS, compact_pattern

_MICROSECONDS = 1_000_000
_LAST_EXACT_SECOND = 2**53 // _MICROSECONDS
_CLOCK = r"^[^:]*[ T](?:[01]?[0-9]|2[0-3]):[0-5][0-9](?::[0-5][0-9](?:\.[0-9]{1,9})?)?(?:[ Z+AP-][ -~]*)?$"

_SERIAL_DAYS = (36_526, 54_789)
"""The years 2000 to 2049, as spreadsheets number their days."""
# Compact formats, and how many different counts of seconds are unlikely to fit one by chance.
_FEWEST_TO_TELL = {"%y%m%d": 4, "%d%m%y": 4, "%m%d%y": 4, "%d%m%Y": 2, "%m%d%Y": 2}
_FEWEST_TO_TELL |= dict.fromkeys(TEN_DIGIT_FORMATS, 12)


def in_bulk(text: pl.Series, read: Callable[[str], float], time_format: str | None) -> Floats:
    """Exactly what `read` gives for each cell, with few calls of it. NaN for the cells that it must read one by one."""
    times = np.full(len(text), np.nan)
    cells = pl.DataFrame({"text": text}).with_row_index("at")
    if (with_clock := cells.filter(pl.col("text").str.contains(_CLOCK))).height:
        times[with_clock["at"].to_numpy()] = _by_day(with_clock["text"], read)
    elif time_format in (None, EPOCH_SECONDS, EPOCH_MS):
        for digits, per_second in ((10, 1), (13, 1000)):
            counts = cells.filter(pl.col("text").str.contains(f"^1[0-9]{{{digits - 1}}}$"))
            seconds = counts["text"].cast(pl.Int64).to_numpy() / per_second
            # A number in the future may be refused as a compact time, so it is left to `read`.
            if len(seconds) and _tried(read, counts["text"][int(seconds.argmax())]) == seconds.max() <= time.time():
                times[counts["at"].to_numpy()] = seconds
    return times


def _by_day(text: pl.Series, read: Callable[[str], float]) -> Floats:
    """Cells that differ only in their clock share a midnight, unless the clocks change between them.

    So `read` sees each day's first and last cell, and the others follow by arithmetic if those two agree.
    Formats, zones and their errors thus stay in one place.
    """
    clocks = _clocks(text)
    at, since = pl.col("at"), pl.col("since_midnight")
    days = clocks.group_by("day").agg(at, first=at.get(since.arg_min()), last=at.get(since.arg_max()))
    days = days.filter(at.list.len() > 2)
    microseconds = clocks["since_midnight"].to_numpy()
    first, last = (
        np.round([_tried(read, cell) for cell in text.gather(ends)] - microseconds[ends] / _MICROSECONDS)
        for ends in (days["first"].to_numpy(), days["last"].to_numpy())
    )
    midnights = np.where((first == last) & (first < _LAST_EXACT_SECOND - 86_400), first, np.nan)
    times = np.full(len(text), np.nan)
    if days.height:
        rows = days["at"].explode().to_numpy()
        midnights = np.repeat(midnights, days["at"].list.len().to_numpy())
        times[rows] = (midnights * _MICROSECONDS + microseconds[rows]) / _MICROSECONDS
    return times


def _clocks(text: pl.Series) -> pl.DataFrame:
    """For each cell, the microseconds on its clock, and as its "day" all else about its spelling."""
    head, tail, after, rest = pl.col("field_0"), pl.col("field_1"), pl.col("after"), pl.col("rest")
    hour = pl.col("hour").cast(pl.Int64)
    is_half = after.str.contains(r"^ *[AaPp]\.?[Mm]")
    seconds = rest.str.slice(3, 2).cast(pl.Int64, strict=False).fill_null(0)
    fraction = rest.str.slice(6, 6).str.pad_end(6, "0").cast(pl.Int64)
    minutes = pl.when(is_half).then(hour % 12).otherwise(hour) * 60 + rest.str.head(2).cast(pl.Int64)
    return (
        text.str.splitn(":", 2)
        .struct.unnest()
        .lazy()
        .with_columns(before=head.str.strip_chars_end("0123456789"), after=tail.str.strip_chars_start("0123456789:."))
        .with_columns(
            hour=head.str.strip_prefix(pl.col("before")),
            rest=tail.str.strip_suffix(after),
        )
        .select(
            at=pl.int_range(pl.len()),
            since_midnight=(minutes * 60 + seconds) * _MICROSECONDS + fraction,
            day=pl.struct(
                "before",
                "after",
                hour_digits=pl.col("hour").str.len_bytes(),
                other_digits=rest.str.len_bytes(),
                # An hour that no twelve-hour clock shows must not hide among those that are valid.
                odd_hour=pl.when(is_half & ~hour.is_between(1, 12)).then(hour),
            ),
        )
        .collect()
    )


def _tried(read: Callable[[str], float], cell: str) -> float:
    try:
        return read(cell)
    except ValueError:
        return np.nan


def doubt(text: pl.Series, times: Floats, time_format: str | None) -> str | None:
    """Why numbers that were each read as seconds are, taken together, something else."""
    if time_format in (EPOCH_SECONDS, EPOCH_MS):
        return None
    if _SERIAL_DAYS[0] <= times.min() <= times.max() < _SERIAL_DAYS[1]:
        return 'looks like a count of days. Save it as ISO 8601, or set time_format to "%s" if it is seconds'
    if not (text.cast(pl.Float64, strict=False).to_numpy() == times).all():
        return None
    # Epoch seconds that follow closely on each other can all fit a format, so they count once in 100 seconds.
    different = len(np.unique(times // 100 if times.min() >= 1e9 else times))
    for compact, fewest in _FEWEST_TO_TELL.items():
        if different >= fewest and text.str.contains(f"^{compact_pattern(compact)}$").all():
            return (
                "looks like a date without separators, as all the times do. Save it as ISO 8601, "
                f'or set time_format to "{compact}" or whatever it is ("%s" for seconds)'
            )
    return None
