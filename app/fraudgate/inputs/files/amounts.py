"""Numbers as people write them: with thousands marks, a currency, and a minus in any of its usual places."""

from functools import cache

import polars as pl

AMBIGUOUS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
"""A number whose one mark could be the decimal mark or a thousands mark."""

_GROUPING = {".": "[,' \u00a0\u202f\u2019]", ",": "[.' \u00a0\u202f\u2019]"}
_SPELLING = {
    mark: rf"^[+-]?([1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}}|\d*)([{mark}]\d*)?([eE][+-]?\d+)?$"
    for mark, group in _GROUPING.items()
}
# The cent sign is left out, since 50 cents are not 50.
_SIGNS = r"[A-Z]{0,3}[\p{Sc}--[¢￠]]|(?i:usd|eur|gbp)|kr\.?|Fr\.|Rs\.?|Rp|RM|zł|Kč|Ft|lei|円|元"
_ONLY_A_NUMBER = r"^[+-]?[0-9.,]*([eE][+-]?[0-9]+)?$"


@cache
def _currency() -> str:
    from iso4217 import Currency  # It parses its table on import, and most files have no need of it.

    return "|".join([_SIGNS, *sorted(each.code for each in Currency if each.code)])


def _are_plain(text: pl.Series) -> bool:
    return text.str.contains(_ONLY_A_NUMBER).all()


def without_currency(text: pl.Series) -> pl.Series:
    """Each number without its currency, and with any minus in front. A cell with two minuses stays no number.

    >>> without_currency(pl.Series(["$-77.00", "($1,200.50)", "12,00- EUR", "-5-"])).to_list()
    ['-77.00', '-1,200.50', '-12,00', '-5-']
    """
    if _are_plain(text):
        return text
    currency = _currency()
    before, after = rf"^([(+-]?)\s*(?:{currency})\s*([(+-]?[\d.,])", rf"(\d[)-]?)\s*(?:{currency})([)-]?)$"
    return (
        text.str.replace_all("[\u2212\u2013]", "-")
        .str.replace(f"{before}|{after}", "${1}${2}${3}${4}")  # Only the first goes, so "$5 EUR" stays no number.
        .str.replace(r"^\(\s*([\d.,][^()]*?)\s*\)$|^([\d.,].*?)\s?-$", "-${1}${2}")
    )


def currency_signs(text: pl.Series) -> pl.Series:
    """The currency's sign or code in each cell that is a number; null where there is none."""
    return text.clear(len(text)) if _are_plain(text) else text.str.extract(f"({_currency()})").str.to_uppercase()


def spelt_as(text: pl.Series, mark: str) -> pl.Series:
    """The numbers that `text` holds if `mark` is the decimal mark; null where it holds none."""
    text = without_currency(text)
    plain = text.str.replace_all(_GROUPING[mark], "").str.replace(mark, ".", literal=True)
    return plain.cast(pl.Float64, strict=False).set(~text.str.contains(_SPELLING[mark]), None)
