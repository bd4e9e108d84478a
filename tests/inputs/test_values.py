from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from fraudgate.inputs import values

MOMENT = datetime(2025, 3, 4, 17, 5, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    "spelling",
    [
        "2025-03-04T17:05:00Z", "2025-03-04 17:05", "2025-03-04T12:05:00-05:00", "2025/03/04 17:05:00",
        "4 Mar 2025 17:05", "March 4, 2025 5:05 PM", "2025-03-04 17:05:00 UTC", MOMENT, int(MOMENT), str(int(MOMENT)),
    ],
)  # fmt: skip
def test_spellings_of_a_time_that_leave_no_doubt_agree(spelling):
    assert values.instant(spelling, zone=UTC) == MOMENT


def test_a_date_that_could_go_either_way_needs_a_format():
    with pytest.raises(ValueError, match="time_format"):
        values.instant("04/03/2025 17:05", zone=UTC)
    assert values.instant("04/03/2025 17:05", zone=UTC, time_format="%d/%m/%Y %H:%M") == MOMENT


def test_a_format_with_the_month_for_the_minute_is_explained():
    with pytest.raises(ValueError, match="%M the minute"):
        values.instant("04/03/2025 17:05", zone=UTC, time_format="%d/%m/%Y %H:%m")


def test_an_ip_address_is_not_a_number_with_thousands_marks():
    assert values.key("192.168.100.200") == "192.168.100.200"


def test_a_time_without_an_offset_needs_a_zone():
    with pytest.raises(ValueError, match="timezone"):
        values.instant("2025-03-04 18:05", zone=None)
    assert values.instant("2025-03-04 18:05", zone=ZoneInfo("Europe/Paris")) == MOMENT


@pytest.mark.parametrize(
    "value", [MOMENT * 1_000_000, "1969-12-31T00:00Z", "0001-01-01T00:00", "45720.71", "20250304", "", True]
)
def test_microseconds_spreadsheet_serials_and_nonsense_are_not_times(value):
    with pytest.raises(ValueError):
        values.instant(value, zone=UTC)


def test_a_19_digit_card_number_stays_exact_or_is_refused():
    assert values.key(4000000000000000001) == values.key("4000000000000000001.0") == "4000000000000000001"
    for rounded in (4.000000000000000001e18, "4.00E+18"):
        with pytest.raises(ValueError):
            values.key(rounded)


@pytest.mark.parametrize(
    "spellings",
    [
        ["ann.lee@example.com", "Ann.Lee@Example.COM", " ANN.LEE@EXAMPLE.COM"],
        ["zoë@example.com", "ZOË@example.com"],
        ["2001:db8::1", "2001:0DB8:0000:0000:0000:0000:0000:0001", "[2001:db8:0::1]"],
        ["fe80::a", "FE80:0:0:0:0:0:0:A"],
        ["192.0.2.1", "::ffff:192.0.2.1", "::FFFF:C000:0201", "0:0:0:0:0:ffff:c000:201"],
        ["934174******6119", "934174XXXXXX6119", "934174xxxxxx6119", "9341 74** **** 6119", "9341-74##-####-6119"],
        ["****6119", "XXXX6119", "•••• 6119"],
        ["************6119", "XXXX-XXXX-XXXX-6119", "•••• •••• •••• 6119", "xxxxxxxxxxxx6119"],
    ],
)
def test_an_address_or_a_masked_card_has_one_spelling_except_for_older_bundles(spellings):
    assert {values.key(each) for each in spellings} == {spellings[0]}
    assert [values.key(each, spelling=1) for each in spellings] == [each.strip() for each in spellings]


@pytest.mark.parametrize(
    "text", ["cus_AbC", "fpXXy", "12XX34", "@Ann", "A@B", "12:30:45", "AA:BB:CC:DD:EE:FF", "a::\0"]
)
def test_other_values_keep_their_letter_case(text):
    assert values.key(text) == text


def test_the_usual_words_for_labels():
    assert all(map(values.boolean, ["Fraud", "fraudulent", "CHARGEBACK", "1.00", "1E+00"]))
    assert not any(
        map(values.boolean, ["0,0", "legit", "Legitimate", "genuine", "not fraud", "Non-Fraud", "no_chargeback"])
    )
