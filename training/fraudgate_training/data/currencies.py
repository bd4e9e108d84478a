"""Recognising a column that names each payment's currency."""

import iso4217
import polars as pl

from fraudgate_training.data.names import vocabulary
from fraudgate_training.data.profiles import Profile

CODES = frozenset(currency.code for currency in iso4217.Currency if currency.code)
_BY_NUMBER = {f"{currency.number:03}": currency.code for currency in iso4217.Currency if currency.code}
_WORDS = vocabulary("currency ccy cur curr")
_COMMON = vocabulary("USD EUR GBP JPY CAD AUD CHF CNY INR BRL MXN SEK")


def holds_currencies(profile: Profile) -> bool:
    """Without a telling name every cell must be a code, because some countries' and airports' codes are too."""
    cells = profile.sample.str.to_uppercase()
    if profile.words & _WORDS:
        return profile.looks != "boolean" and (
            cells.is_in(list(CODES)).sum() > len(cells) / 2 or profile.mostly(r"^(\d{2,3}|\w{0,2}\p{Sc})$")
        )
    return bool(cells.is_in(list(CODES)).all() and cells.is_in(list(_COMMON)).any())


def currencies_in(cells: pl.Series) -> list[str]:
    """The distinct cells in capitals, with letters for ISO 4217's numbers. The most frequent come first."""
    codes = cells.drop_nulls().str.to_uppercase().str.replace(r"^(\d\d)$", "0$1").replace(_BY_NUMBER)
    counts = codes.alias("code").value_counts()
    return counts.sort("count", "code", descending=[True, False])["code"].to_list()
