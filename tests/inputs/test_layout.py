"""Every data row of a CSV file is read, or the file is refused."""

import csv
import gzip
import io
from pathlib import Path

import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fraudgate.errors import DataError
from fraudgate.inputs.files import text
from fraudgate.inputs.files.table import ROW, Table

HEADER = "id,shop,amt,note\n"
# There are more rows than are searched for a header, and they fill many blocks.
ROWS = [(f"t{at}", "Total", f"{at}.5") for at in range(120)]
FIRST, SECOND = ("".join(",".join(row) + ",\n" for row in half) for half in (ROWS[:90], ROWS[90:]))


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 150)


def read(content, names=("id", "shop", "amt"), name="data.csv"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return pl.concat(Table(Path(name)).chunks(names)).drop(ROW).rows()


SAVED = {
    "repeated header": HEADER + FIRST + HEADER + SECOND,
    "repeated header with a mark": HEADER + FIRST + "\ufeff" + HEADER.upper() + SECOND,
    "added column": HEADER + FIRST + "id,shop,amt,note,fee\n" + SECOND.replace("\n", ",1\n"),
    "dropped column": HEADER + FIRST + "id,shop,amt\n" + SECOND.replace(",\n", "\n"),
    "other order": HEADER + FIRST + "amt,note,shop,id\n" + "".join(f"{c},,{b},{a}\n" for a, b, c in ROWS[90:]),
    "titles and footers": f"March\n{HEADER}{FIRST}Total records: 90\n\nApril 2025\n{HEADER}{SECOND}End of report\n",
    "titles with values": f"Account:,12345\nPeriod:,March\n\n{HEADER}{FIRST}{SECOND}",
    "row of totals": HEADER + FIRST + SECOND + "Total,,7200.0,\n",
    "comma after the header": HEADER.replace("\n", ",\n") + FIRST + SECOND,
    "comma after each row": HEADER + (FIRST + SECOND).replace("\n", ",\n"),
    "lines of spaces": " \n" + HEADER + FIRST + "   \n,,,\n" + SECOND + "\t\n",
    "mixed line ends": HEADER + FIRST.replace("\n", "\r\n") + SECOND.replace("\n", "\r", 5),
    "inch marks": HEADER + FIRST.replace(",\n", ',5" nails\n') + SECOND,
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_all_rows_are_read(content):
    assert read(content) == ROWS


def test_a_narrow_export_is_no_title_and_a_later_ones_columns_are_known():
    content = "id\nt1\nt2\nid,is_fraud,reported_at,reason\nt3,0,2025-03-04,won\nt4,1,2025-03-04,stolen\n"
    assert read(content, ["id", "is_fraud"]) == [("t1", None), ("t2", None), ("t3", "0"), ("t4", "1")]


def test_a_row_that_resembles_a_footer_is_data_if_the_table_goes_on():
    assert read(HEADER + "Total,,5,\n" + FIRST) == [("Total", None, "5"), *ROWS[:90]]


def test_a_sparse_last_row_that_starts_like_a_footer_is_data():
    assert read(HEADER + FIRST + "End of season sale,,5,\n")[-1] == ("End of season sale", None, "5")


def test_a_row_whose_values_are_also_names_is_data():
    assert read("id,kind,card,fraud,chargeback\nt1,card,card,fraud,chargeback\n", ["id"]) == [("t1",)]


def test_rows_have_the_same_numbers_however_their_block_is_read():
    Path("data.csv").write_text(HEADER + FIRST.replace("\n", "\n\n") + ",,,\n" + SECOND.replace("Total", '"a"'))
    assert pl.concat(Table(Path("data.csv")).chunks(["id"]))[ROW].to_list() == [*range(1, 91), *range(92, 122)]


REFUSED = {
    "short row": (HEADER + FIRST + "t,x,1\n" + SECOND, "row 91: it has 3 cells where the others have 4"),
    "long row": (HEADER + FIRST + "t,x,1,234.5,\n" + SECOND, "row 91: it has 5 cells"),
    "one short and one long": (HEADER + FIRST + "t,x,1\nt,x,1,2,\n" + SECOND, "row 91"),
    "short row with a quoted comma": (HEADER + FIRST + 't,"x,y",1\n' + SECOND, "row 91"),
    "cut short": (HEADER + FIRST + "t90,Tot", "row 91"),
    "cut to one cell": (HEADER + FIRST + "Ann Le", "row 91"),
    "cut before another export": (HEADER + FIRST + "t90\n" + HEADER + SECOND, "row 91"),
    "footer in the middle": (HEADER + FIRST + "Total records: 90\n" + SECOND, "row 91"),
    "open quote": (HEADER + FIRST + 't,x,1,"oh\n' + SECOND, "row 91: a quotation mark"),
    "open quote in the header": ('id,shop,amt,"note\n' + FIRST + 't,x,1,"a"\n' + SECOND, "quotation mark"),
    "narrow export with other names": ("ref,sum\nt1,1\nt2,2\n" + HEADER + FIRST, "no column"),
    "rows above the header": ("t1,x,1,\nt2,x,2,\n" + HEADER + FIRST, "no column"),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_a_row_that_may_be_data_is_never_left_out(content, message):
    with pytest.raises(DataError, match=message):
        read(content)


def test_a_damaged_gzip_file_is_refused_before_any_row_is_given():
    whole = gzip.compress((HEADER + FIRST + SECOND).encode(), mtime=0)
    assert read(whole, name="data.csv.gz") == ROWS
    flipped = [whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :] for at in range(10, len(whole), 23)]
    for damaged in [*flipped, whole[:-1], whole[:-8], whole[:200]]:
        Path("data.csv.gz").write_bytes(damaged)
        with pytest.raises(DataError, match="damaged"):
            Table(Path("data.csv.gz"))


@settings(max_examples=40, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text('a,;"\né', max_size=6), min_size=40, max_size=40), st.sampled_from(",;\t|"))
def test_quoted_cells_come_back_whole_wherever_a_block_ends(cells, separator):
    rows = [*ROWS[:60], *((cell, f"t{at}", cell) for at, cell in enumerate(cells)), *ROWS[60:]]
    content = io.StringIO()
    csv.writer(content, delimiter=separator).writerows([("id", "shop", "amt"), *rows])
    assert [tuple(cell or "" for cell in row) for row in read(content.getvalue())] == rows
