"""The schema's `currency`, and how amounts in other currencies or in minor units become amounts in it."""

from functools import cache, cached_property
from typing import Annotated, Any, Self

import numpy as np
import pydantic
from pydantic import AfterValidator, model_validator

from fraudgate.arrays import Floats
from fraudgate.documents import Document, unless_default
from fraudgate.inputs import values

Rates = Annotated[
    dict[str, Annotated[float, pydantic.Field(gt=0, le=1e9, strict=True)]],
    AfterValidator(lambda rates: {code.upper(): rate for code, rate in rates.items()}),
]


@cache
def _iso_4217() -> dict[str, Any]:
    """Each currency by its letters and by its number."""
    from iso4217 import Currency  # It reads the standard's XML file, which a bundle without currencies need not.

    return {key: each for each in Currency if each.code for key in (each.code, f"{each.number:03}")}


class Currency(Document):
    column: str | None = None
    """Without it, every amount is in `code`."""
    code: str
    minor_units: bool = unless_default(False)
    rates: Rates = unless_default({})
    """What one major unit of each other currency is worth in `code`."""

    @model_validator(mode="after")
    def _check_codes(self) -> Self:
        if self.rates and not self.column:
            raise ValueError("rates need the column that names each payment's currency")
        if self.rates.get(self.code.upper(), 1) != 1:
            raise ValueError(f"the rate of {self.code} itself can only be 1")
        for code in self._worths if self.minor_units else ():
            if getattr(_iso_4217().get(code), "exponent", None) is None:
                raise ValueError(f"ISO 4217 gives {code} no minor unit; check its spelling")
        return self

    @property
    def converts(self) -> bool:
        return self.minor_units or bool(self.rates)

    @cached_property
    def _worths(self) -> dict[str, float]:
        return {self.code.upper(): 1.0} | self.rates

    def _minor_units_in(self, code: str) -> float:
        return 10.0 ** _iso_4217()[code].exponent if self.minor_units else 1.0

    def read(self, value: object) -> str | None:
        """A currency's letters in any case, or its ISO 4217 number."""
        if type(value) is str and (code := value.upper()) in self._worths:
            return code
        code = (values.key(value) or "").upper()
        if code.isdigit() and code not in self._worths:
            code = getattr(_iso_4217().get(code.zfill(3)), "code", code)
        if code and code not in self._worths:
            raise ValueError(
                f"must be {self.code}, the currency of this model and its costs, or one that has a rate"
                + (f": {', '.join(self.rates)}" if self.rates else "")
            )
        return code or None

    @cached_property
    def _factors(self) -> dict[str | None, tuple[float, float]]:
        home = self.code.upper()
        return {
            code: (self._minor_units_in(code or home), self._worths[code or home]) for code in (None, *self._worths)
        }

    def converted(self, amounts: Floats, codes: Any, currencies: Any) -> Floats:
        """Amount `i` is in `currencies[codes[i]]`. It is divided first, so that 1855 cents is exactly 18.55."""
        table = np.array(list(map(self._factors.__getitem__, currencies))).reshape(-1, 2).take(codes, axis=0)
        converted: Floats = amounts / table[:, 0] * table[:, 1]
        return converted.clip(-values.LARGEST_NUMBER, values.LARGEST_NUMBER) if self._can_grow else converted

    @cached_property
    def _can_grow(self) -> bool:
        return any(worth > units for units, worth in self._factors.values())

    def as_sent(self, amount: float) -> float:
        """What a request in `code` would carry."""
        return float(round(amount * self._minor_units_in(self.code.upper()))) if self.minor_units else amount
