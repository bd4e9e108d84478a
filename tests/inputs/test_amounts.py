"""Amounts with currency signs, and with a minus wherever accountants put it."""

from pathlib import Path

import pytest

from fraudgate.errors import DataError
from fraudgate.inputs.files import table
from fraudgate.inputs.files.cells import Cells
from fraudgate.inputs.files.table import Table


def amounts(cells, **options):
    Path("data.csv").write_text("id,amt\n" + "".join(f'a,"{cell}"\n' for cell in cells))
    data = Table(Path("data.csv"))
    reader = Cells(data, **options)
    return [number for chunk in data.chunks(["amt"]) for number in reader.numbers(chunk, ["amt"])[0]]


@pytest.mark.parametrize(
    "cells",
    [
        ["$1,234.50", "$-77.00"], ["$ 1234.5", "-$77"], ["$1,234.50", "($77.00)"], ["$1,234.50", "$(77.00)"],
        ["1234.50", "(77.00)"], ["1234.50", "77.00-"], ["1.234,50 €", "-77,00\u00a0€"], ["1 234,50 zł", "77,00- zł"],
        ["USD 1,234.50", "USD -77"], ["1234.5 EUR", "(77 EUR)"], ["R$ 1.234,50", "\u2212R$ 77,00"],
        ["CHF 1'234.50", "CHF 77.00-"],
    ],
)  # fmt: skip
def test_signs_and_codes_are_read_past(cells):
    assert amounts(cells) == [1234.5, -77]


@pytest.mark.parametrize(
    "cell", ["(-5)", "-5-", "(5", "5)", "$", "$5 EUR", "5$5", "50¢", "5 CR", "ABC 5", "5k", "()", "-"]
)
def test_what_only_resembles_an_amount_is_refused(cell):
    with pytest.raises(DataError, match=r"row 2.* is not a number"):
        amounts(["1.50", cell])


def test_a_sign_does_not_settle_which_mark_is_the_decimal_one():
    with pytest.raises(DataError, match="thousands mark"):
        amounts(["€1.234", "€12"])
    assert amounts(["$1,234", "$12.50"]) == [1234, 12.5]


def test_two_currencies_never_share_a_column_unless_they_are_converted(monkeypatch):
    monkeypatch.setattr(table, "CHUNK_ROWS", 2)
    with pytest.raises(DataError, match=r"row 3.*another currency"):
        amounts(["$5", "6", "¥700"])
    assert amounts(["$5", "6", "¥700"], converted="amt") == [5, 6, 700]
