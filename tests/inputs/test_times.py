"""A time is read as the right instant, or refused, and a column of them is read exactly as its cells are."""

import time
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from fraudgate.errors import DataError
from fraudgate.inputs.files import time_columns
from fraudgate.inputs.files.cells import Cells
from fraudgate.inputs.files.table import Table
from fraudgate.inputs.values import instant

MOMENT = datetime(2025, 3, 4, 17, 5, tzinfo=UTC).timestamp()
US = "%m/%d/%Y %H:%M:%S"


@pytest.mark.parametrize(
    ("text", "time_format"),
    [
        ("2025 3 4 17:05", None),
        ("2025 3 4 17 5", None),
        ("2025-03-04-17.05.00.000000", None),
        ("2025-03-04 17.05", "%Y-%m-%d %H.%M"),
        ("2503041705", "%y%m%d%H%M"),
        ("403251705", "%d%m%y%H%M"),
        ("1741107900", "%Y%m%d%H%M%S"),
        ("1741107900000", None),
        ("1741107900000", "epoch_ms"),
        ("2025-03-04T17:05:00Z", "epoch_ms"),
        ("03/04/2025 09:05:00 PST", US + " %Z"),
        ("03/04/2025 09:05:00 PST", US),
        ("03/04/2025 17:05:00", US + " %Z"),
        ("03/04/2025 18:05:00 Europe/Paris", US + " %Z"),
        ("03/04/2025 22:35:00 GMT+05:30", US + " %Z"),
        ("03/04/2025 14:05:00 -03", US + " %Z"),
        ("Tue Mar 4 12:05:00 EST 2025", "%a %b %d %H:%M:%S %Z %Y"),
        ("2025-03-04T09:05:00 PST", None),
        ("4 Mar 2025 9:05 AM (PST)", None),
        ("2025-03-04 18:05:00 UTC+1", None),
        ("2025-03-04 18:05:00 +0100 CET", None),
        ("2025-03-04 11:05:00 -0600 CST", None),
        ("2025-03-04T18:05+01:00[Europe/Paris]", None),
        ("2025-03-04T17:05Z[UTC]", None),
    ],
)
def test_spellings_of_one_instant(text, time_format):
    assert instant(text, zone=UTC, time_format=time_format) == MOMENT


def test_an_abbreviation_is_sought_in_the_schemas_zone_and_never_in_the_machines(monkeypatch):
    chicago = ZoneInfo("America/Chicago")
    assert instant("2025-03-04 11:05 CST", zone=chicago) == MOMENT
    assert instant("2025-03-05 01:05 CST", zone=ZoneInfo("Asia/Shanghai")) == MOMENT
    assert instant("2025-03-04 17:05 GMT", zone=chicago) == instant("2025-03-04 09:05 PST", zone=None) == MOMENT
    assert instant("2025-11-02 01:30 CST", zone=chicago) - instant("2025-11-02 01:30 CDT", zone=chicago) == 3600
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CST6CDT")
        time.tzset()
        with pytest.raises(ValueError, match="ambiguous"):
            instant("03/04/2025 11:05:00 CST", zone=UTC, time_format=US + " %Z")
    time.tzset()


@pytest.mark.parametrize(
    ("text", "time_format", "message"),
    [
        ("2025-03-04 17:05 IST", None, "timezone"),
        ("2025-03-04 17:05 Mars/Olympus", None, "unknown time zone"),
        ("2025-02-03 15.45", None, "%H.%M"),
        ("2025-02-03T15,00", None, "%H.%M"),
        ("2025-02-03 15:45.5", None, "ISO 8601"),
        ("2025-02-03-05:00", None, "ISO 8601"),
        ("2025-02-03 13:00 AM", None, "ISO 8601"),
        ("3501081545", None, "%y%m%d%H%M"),
        ("2501081545", None, "%y%m%d%H%M"),
        ("2513081545", "%y%m%d%H%M", "does not fit"),
        ("202501081545", None, "time_format"),
        ("20250108154518", None, "time_format"),
        ("030225", None, "or a date"),
        ("1741107900000", "%s", "out of range"),
    ],
)
def test_a_time_with_two_meanings_or_none_is_refused(text, time_format, message):
    with pytest.raises(ValueError, match=message):
        instant(text, zone=UTC, time_format=time_format)


@pytest.mark.parametrize("seconds", [0, 86_400, 250_203, 15_811_131, 1_701_081_545, 1_801_011_200])
def test_seconds_that_fit_a_date_by_chance_are_still_seconds(seconds):
    assert instant(seconds, zone=None) == seconds


def column(cells, time_format=None):
    Path("times.csv").write_text("when\n" + "\n".join(map(str, cells)))
    table = Table(Path("times.csv"))
    read = partial(instant, zone=UTC, time_format=time_format)
    return Cells(table, time_format=time_format).times(next(table.chunks(["when"])), ["when"], read).tolist()


@pytest.mark.parametrize("time_format", ["%y%m%d%H%M", "%y%m%d", "%d%m%Y"])
def test_a_column_in_which_every_number_is_a_date_needs_a_format(time_format):
    days = [datetime(2017, 1, 10, tzinfo=UTC) + timedelta(days=day) for day in range(15)]
    cells = [day.strftime(time_format) for day in days]
    with pytest.raises(DataError, match=r"row 1.*without separators"):
        column(cells)
    assert column(cells, time_format) == [day.timestamp() for day in days]
    assert column(cells, "%s") == list(map(int, cells))


def test_a_column_of_seconds_in_a_row_is_not_taken_for_dates():
    assert column(range(1_701_081_500, 1_701_081_560)) == list(range(1_701_081_500, 1_701_081_560))


def test_the_first_bad_time_in_a_column_is_the_one_named():
    cells = [f"2025-{day} 10:0{minute}:00" for day in ("02-28", "02-30", "02-31") for minute in range(5)]
    with pytest.raises(DataError, match=r'row 6: "when" \("2025-02-30 10:00:00"\) is not an ISO'):
        column(cells)


SPELLINGS = [
    "%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S.%f", "%Y-%m-%d %H:%M:%S.%f999-03:30", "%Y %m %d %H:%M", US, US + " EST",
    "%d %b %Y %I:%M %p", "%d %b %Y %H:%M AM", "%d %b %Y %I:%M:%S", "%Y%m%dT%H:%M", "%Y-%m-%d %H:%M Europe/London",
]  # fmt: skip
CLOCK_CHANGES = [datetime(*day) for day in [(2025, 3, 9), (2025, 11, 2), (2025, 3, 30), (1970, 1, 1), (2400, 1, 1)]]  # noqa: DTZ001


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    start=st.sampled_from(CLOCK_CHANGES),
    seed=st.integers(0, 1000),
    spelling=st.sampled_from(SPELLINGS),
    has_format=st.booleans(),
    zone=st.sampled_from([None, UTC, ZoneInfo("America/New_York"), ZoneInfo("Europe/London")]),
)
@example(CLOCK_CHANGES[1], 0, US, True, ZoneInfo("America/New_York"))
def test_a_column_in_bulk_equals_its_cells_one_by_one(start, seed, spelling, has_format, zone):
    random = np.random.default_rng(seed)
    cells = [(start + timedelta(hours=hours)).strftime(spelling) for hours in random.uniform(-24, 48, 60)]
    cells = [cell.replace(" 0", " ") if random.random() < 0.2 else cell for cell in cells]
    time_format = spelling if has_format else None
    read = partial(instant, zone=zone, time_format=time_format)
    times = time_columns.in_bulk(pl.Series(cells), read, time_format)
    settled = np.flatnonzero(~np.isnan(times))
    assert [read(cells[at]) for at in settled] == times[settled].tolist()


@pytest.mark.parametrize("spelling", ["%Y-%m-%dT%H:%M:%SZ", US, "%d %b %Y %I:%M %p", "%s", "%s123"])
def test_a_column_in_bulk_takes_few_calls(spelling):
    cells = [(datetime(2025, 3, 4) + timedelta(minutes=minute)).strftime(spelling) for minute in range(2880)]  # noqa: DTZ001
    time_format, calls = US if spelling == US else None, []

    def read(cell):
        calls.append(cell)
        return instant(cell, zone=UTC, time_format=time_format)

    times = time_columns.in_bulk(pl.Series(cells), read, time_format)
    assert len(calls) <= 8
    assert times.tolist() == list(map(read, cells))
