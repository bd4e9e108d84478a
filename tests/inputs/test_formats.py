"""JSON Lines, Parquet folders and workbooks give their values exactly, or a message that names the cause."""

import gzip
import json
import zipfile
from datetime import date, datetime, time
from pathlib import Path

import duckdb
import polars as pl
import pytest
import xlsxwriter

from fraudgate.errors import DataError
from fraudgate.inputs import values
from fraudgate.inputs.files import table, text
from fraudgate.inputs.files.cells import Cells, as_text
from fraudgate.inputs.files.table import ROW, Table
from fraudgate.inputs.files.writer import check_output

CARD = 4000000000000000001
NESTED = [
    {"id": "a", "Amount": {"value": 1.5, "fx": {"rate": 2}}, "units": [{"price": {"Net": 7}}, {"price": {"Net": 8}}]},
    {"id": "b", "Amount": None, "units": []},
]


def read(path, *names):
    chunk = pl.concat(Table(Path(path)).chunks(names))
    return [as_text(chunk[name]).to_list() for name in names]


def numbers(path, name, **options):
    data = Table(Path(path))
    return Cells(data, **options).numbers(next(data.chunks([name])), [name])[0].tolist()


def cards(path):
    data = Table(Path(path))
    return Cells(data).texts(next(data.chunks(["card"])), "card", values.key, secret=True).cells()


def lines(*objects, name="data.jsonl"):
    content = "".join((each if isinstance(each, str) else json.dumps(each)) + "\n" for each in objects).encode()
    Path(name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    return name


@pytest.mark.parametrize("name", ["data.jsonl", "data.NDJSON", "data.jsonl.gz", "data.parquet", "data.parquet.gzip"])
def test_nested_values_are_columns_and_list_elements_are_found_on_demand(name):
    pl.DataFrame(NESTED).write_parquet(name) if "parquet" in name else lines(*NESTED, name=name)
    data = Table(Path(name))
    assert data.columns == ["id", "Amount.value", "Amount.fx.rate", "units"]
    assert read(name, "amount.value", "AMOUNT.FX.RATE", "units.1.price.net") == [
        ["1.5", None],
        ["2", None],
        ["8", None],
    ]
    assert not any(each in data for each in ["amount", "units.0.cost", "units.price", "id.0"])


def test_json_is_read_exactly_however_late_a_key_or_a_type_appears(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 50)
    monkeypatch.setattr(table, "CHUNK_ROWS", 7)
    late = [{"card": "0042", "late": {"flag": True}}, "", {"CARD": 10**25 + 1, "late.flag": False}, {"card": 1.5}]
    name = lines(*[{"card": CARD}] * 30, *late)
    assert read(name, "card", "late.flag") == [
        [*[str(CARD)] * 30, "0042", str(10**25 + 1), "1.5"],
        [*[None] * 30, "true", "false", None],
    ]
    assert pl.concat(Table(Path(name)).chunks(["card"]))[ROW].tail(3).to_list() == [31, 33, 34]


@pytest.mark.parametrize("name", ["a", 'a"b'])
@pytest.mark.parametrize(("usual", "late"), [(1, CARD), (1.5, CARD), (1, 1.5), (None, 1), (True, 1), ("x", CARD)])
def test_a_late_value_of_another_type_is_exact(monkeypatch, name, usual, late):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 50)
    assert read(lines(*[{"in": {name: usual}}] * 20, {"in": {name: late}}), f"in.{name}")[0][-1] == str(late)


def test_a_json_number_has_a_decimal_point_whatever_the_text_has():
    name = lines({"a": 1.234, "b": 1.234, "c": "1.234,5"}, {"a": 2, "b": "2", "c": 2})
    assert [numbers(name, each, decimal=",") for each in "abc"] == [[1.234, 2], [1.234, 2], [1234.5, 2]]


@pytest.mark.parametrize("other", [1, CARD, "x"])
def test_a_card_that_json_holds_as_a_float_is_refused(other):
    with pytest.raises(DataError, match=r"row 2.*(rounded|lost)"):
        cards(lines({"card": other}, {"card": float(CARD)}))


@pytest.mark.parametrize(
    "line",
    [f'{{"card": {CARD}', f"[{CARD}]", '{"card": 1} {"card": 2}', '{"card": NaN}', '{"card": 1, "Card": 2}', "null"],
)
def test_a_bad_line_is_refused_with_its_number(line):
    with pytest.raises(DataError, match=r"data\.jsonl, line 3") as refusal:
        read(lines({"card": 1}, " ", line, {"card": 2}), "card")
    assert "40000000" not in str(refusal.value)


@pytest.mark.parametrize("line", ['{"a":' * 40 + "1" + "}" * 40, '{"a":' * 9000 + "1" + "}" * 9000], ids=["40", "9000"])
def test_json_has_a_limit_on_depth(line):
    with pytest.raises(DataError, match=r"levels|too deeply"):
        Table(Path(lines(line)))


def part(name, **columns):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    pl.DataFrame(columns).write_parquet(name)


def test_the_parts_of_a_folder_are_matched_by_name_and_read_in_order():
    part("env=x/data/dt=2025-01-02/part-10.parquet", ID=["c"], fee=[0.5], card=["0042"])
    part("env=x/data/dt=2025-01-02/part-2.parquet", card=[CARD], id=["b"])
    part("env=x/data/dt=it's%20old/0000_part_00", id=["d"], card=[1.0])
    part("env=x/data/dt=2025-01-01/part-0.snappy.parquet", id=["a"], card=[7])
    part("env=x/data/_temporary/part-0.parquet", id=["unfinished"])
    for marker in ("_SUCCESS", ".part-0.crc"):
        Path("env=x/data", marker).touch()
    assert Table(Path("env=x/data")).columns == ["id", "card", "dt", "fee"]
    assert read("env=x/data", "id", "card", "fee", "dt") == [
        ["a", "b", "c", "d"],
        ["7", str(CARD), "0042", "1.0"],
        [None, None, "0.5", None],
        ["2025-01-01", "2025-01-02", "2025-01-02", "it's old"],
    ]
    assert Table(Path("env=x/data/dt=2025-01-02/part-2.parquet")).columns == ["card", "id"]
    with pytest.raises(DataError, match="input folder"):
        check_output(Path("env=x/data/scores.parquet"), Path("env=x/data"))


@pytest.mark.parametrize(("stray", "message"), [("more.csv", r"more\.csv cannot"), ("_delta_log/0.json", "versioned")])
def test_a_folder_with_more_than_parts_is_refused(stray, message):
    part("data/0.parquet", id=["a"])
    Path("data", stray).parent.mkdir(exist_ok=True)
    Path("data", stray).write_text("id\nb\n")
    with pytest.raises(DataError, match=message):
        Table(Path("data"))


def test_parquet_uuids_decimals_and_offsets():
    uuid = "0a1b2c3d-0000-4000-8000-000000000001"
    duckdb.sql(
        f"SELECT '{uuid}'::UUID id, 0::DECIMAL(38,9) fraud, 100::DECIMAL(9,3) a, 1.234::DECIMAL(9,3) b, "
        f"{CARD}::DECIMAL(19,0) card, '2025-03-04 19:05:00+02'::TIMESTAMPTZ paid"
    ).write_parquet("data.parquet")
    *cells, (paid,) = read("data.parquet", "id", "fraud", "a", "card", "paid")
    assert cells == [[uuid], ["0"], ["100"], [str(CARD)]]
    assert values.instant(paid, zone=None) == 1741107900
    assert numbers("data.parquet", "b", decimal=",") == [1.234]


def book(**sheets):
    with xlsxwriter.Workbook("data.xlsx", {"default_date_format": "yyyy-mm-dd hh:mm:ss"}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for at, row in enumerate(rows):
                sheet.write_row(at, 0, row)
    return "data.xlsx"


def test_a_workbooks_cells_keep_their_digits_dates_and_rows():
    header = ["card", "paid", "day", "clock", "amt", "flag"]
    paid = datetime(2025, 3, 4, 17, 5, 9)  # noqa: DTZ001 - a workbook has no zones
    name = book(
        Notes=[["Exported for the auditors"]],
        March=[["Payments"], [], header, [str(CARD), paid, date(2025, 3, 4), time(17, 5), 1.234, True], ["Total", 1.2]],
        Empty=[],
        April=[header[::-1], [False, 1e-12, None, None, None, "0042"], [None, "7", None, None, None, 4111111111111111]],
    )
    assert read(name, "card", "paid", "day", "clock", "flag") == [
        [str(CARD), "0042", "4111111111111111"],
        ["2025-03-04 17:05:09", None, None],
        ["2025-03-04", None, None],
        ["17:05:00", None, None],
        ["true", "false", None],
    ]
    assert numbers(name, "amt", decimal=",") == [1.234, 1e-12, 7]


def test_a_workbook_with_a_wrong_checksum_is_refused():
    with zipfile.ZipFile(book(Sheet=[["amt"], [12345]])) as whole, zipfile.ZipFile("stored.xlsx", "w") as stored:
        for name in whole.namelist():
            stored.writestr(name, whole.read(name))
    assert read("stored.xlsx", "amt") == [["12345"]]
    Path("stored.xlsx").write_bytes(Path("stored.xlsx").read_bytes().replace(b"12345", b"92345"))
    with pytest.raises(DataError, match="whole xlsx"):
        Table(Path("stored.xlsx"))


@pytest.mark.parametrize("card", [4111111111111110, CARD])
def test_a_card_that_a_workbook_has_rounded_is_refused(card):
    with pytest.raises(DataError, match="rounded"):
        cards(book(Sheet=[["card"], [card]]))


@pytest.mark.parametrize("other", [[["ref", "sum"], ["b", 2]], [["b", 2, "x"]], [["id"], ["b"]]])
def test_a_sheet_that_may_hold_other_rows_is_never_passed_over(other):
    with pytest.raises(DataError, match='different columns: "One", "Two"'):
        Table(Path(book(One=[["id", "amt", "shop"], ["a", 1, "x"]], Two=other)))


@pytest.mark.parametrize(("name", "message"), [("a.xlsx", "whole xlsx"), ("a.zip", "Unpack"), ("a.csv.gz", "gzip")])
def test_a_file_that_is_not_what_its_name_says_is_refused(name, message):
    Path(name).write_text("id\na\n")
    with pytest.raises(DataError, match=message):
        Table(Path(name))
