"""A bundle's schema with a policy's own fields and rates."""

from pydantic import ValidationError

from fraudgate.decisions.facts import computed_names
from fraudgate.decisions.policy_file import FIELD_KINDS, PolicyFile
from fraudgate.documents import explain
from fraudgate.errors import PolicyError
from fraudgate.inputs.currencies import Currency
from fraudgate.inputs.schema import PAYMENT_TIME, Field, Kind, Schema
from fraudgate.inputs.values import folded

_AS_DECLARED: dict[Kind, Kind] = {"category": "text", "entity": "text", "currency": "text", "time": "date"}
_LARGEST_CHANGE_OF_RATE = 50


def extended(schema: Schema, file: PolicyFile) -> Schema:
    if not (file.fields or file.rates):
        return schema
    return schema.having(extras=tuple(_extras(schema, file)), currency=_currency(schema, file))


def _extras(schema: Schema, file: PolicyFile) -> list[Field]:
    """A field that the bundle records already may be declared, so that a policy outlasts a model that takes it up."""
    known = {folded(field.name): field for field in (*schema.sources, *schema.fields)}
    others = [schema.id, schema.label, schema.outcome, *schema.derived, *schema.entities, *computed_names(schema)]
    taken = {folded(name) for name in (*others, PAYMENT_TIME, schema.amount and "amount") if name}
    extras = []
    for name, declared in file.fields.items():
        kind, field = FIELD_KINDS[declared], known.get(folded(name))
        if field and _AS_DECLARED.get(field.kind, field.kind) != kind:
            raise PolicyError(f'[fields] "{name}" is {declared} here, and {field.kind} in the bundle. Remove it.')
        if field is None or field.name not in schema.recorded:
            if folded(name) in taken:
                raise PolicyError(
                    f'[fields] "{name}" already names the id, the label, another field or something that fraudgate '
                    "computes. Remove it."
                )
            taken.add(folded(name))
            extras.append(Field(name=field.name if field else name, kind=kind, required=False))
    return extras


def _currency(schema: Schema, file: PolicyFile) -> Currency | None:
    currency = schema.currency
    if not file.rates:
        return currency
    if not (currency and currency.column and schema.amount):
        raise PolicyError("[rates] needs a bundle whose schema has an amount and a currency column.")
    for code in file.rates.keys() & currency.rates.keys():
        if not 1 / _LARGEST_CHANGE_OF_RATE < file.rates[code] / currency.rates[code] < _LARGEST_CHANGE_OF_RATE:
            raise PolicyError(
                f"[rates] {code} is far from the bundle's {currency.rates[code]:g}. "
                f"A rate is what one {code} is worth in {currency.code}, and not the other way round."
            )
    try:
        return Currency.model_validate(currency.model_dump() | {"rates": currency.rates | file.rates})
    except ValidationError as error:
        raise PolicyError(f"[rates]: {explain(error)}.") from None
