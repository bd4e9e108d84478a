"""How one field's value is read, from JSON or from a cell. A ValueError completes "this value ..."."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from fraudgate.inputs import values
from fraudgate.inputs.schema import Field, Schema

LONGEST_SOURCE = 4096
"""Of text that only an expression reads, such as a browser's description."""
NOT_WHOLE = "must be a whole number of minor units, such as 1855 for 18.55"
DECIMAL = re.compile(r"\s*[+-]?[0-9]+(?:\.[0-9]+)?\s*")


def reader_for(field: Field, schema: Schema) -> Callable[[object], Any]:
    spelling = schema.spelling
    match field.kind:
        case "number":
            return partial(_number, lowest(field), may_be_text(field, schema), is_in_minor_units(field, schema))
        case "boolean":
            return values.boolean
        case "category":
            return partial(_category, spelling, field.digits)
        case "entity":
            return values.key if spelling == values.SPELLING else lambda value: values.key(value, spelling)
        case "currency" if schema.currency:
            return schema.currency.read
        case "date":
            return lambda value: None if (text := _time_text(value)) is None else schema.date(text)
        case "time":
            return _time_text
    # A card number that a spreadsheet has rounded must not become an entity by way of an expression.
    return values.key if field in schema.plan(schema.secret).given else _source_text


def lowest(field: Field) -> float:
    return -values.LARGEST_NUMBER if field.signed else 0


def may_be_text(field: Field, schema: Schema) -> bool:
    """Gateways send money as text, such as "10.00", to keep it exact."""
    return (schema.spelling > 1 and field.name == schema.amount) or field in (*schema.sources, *schema.extras)


def is_in_minor_units(field: Field, schema: Schema) -> bool:
    is_given_amount = field.name == schema.amount and field.name not in schema.derived
    return is_given_amount and schema.currency is not None and schema.currency.minor_units


def _number(least: float, may_be_text: bool, is_whole: bool, value: Any) -> float:
    try:
        is_decimal = may_be_text and isinstance(value, str) and DECIMAL.fullmatch(value)
        if not is_decimal and (isinstance(value, bool | str | bytes) or not hasattr(value, "__float__")):
            raise TypeError
        number = float(value)
    except OverflowError:
        number = float("inf")
    except (TypeError, ValueError):
        raise ValueError("must be a number") from None
    if not abs(number) <= values.LARGEST_NUMBER:
        raise ValueError(f"must be a finite number within ±{values.LARGEST_NUMBER:g}")
    if number < least:
        raise ValueError("must not be negative: the training data had no negative amounts")
    if is_whole and not number.is_integer():
        raise ValueError(NOT_WHOLE)
    return number


def _category(spelling: int, digits: int | None, value: object) -> str | None:
    """
    >>> _category(2, 4, 742), _category(2, 4, "00742"), _category(2, 1, "05"), _category(2, None, "05")
    ('0742', '0742', '5', '05')
    """
    text = values.category(value, spelling)
    return text.lstrip("0").zfill(digits) if digits and text and text.isdigit() else text


def _time_text(value: object) -> str | None:
    if type(value) is not str and isinstance(value, (bool, dict, list)):
        raise ValueError("must be an ISO 8601 time or epoch seconds")
    return str(value).strip() or None


def _source_text(value: object) -> str | None:
    """It is spelt as an entity would be, but text that could be no entity is kept too."""
    if type(value) is str and len(value) > LONGEST_SOURCE:
        raise ValueError(f"is longer than {LONGEST_SOURCE:,} characters")
    try:
        return values.key(str(value).lower() if type(value) is bool else value)
    except ValueError:
        if type(value) is not str:
            raise
        return value.strip()
