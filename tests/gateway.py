"""The simulated payments as a gateway would send them: nested, and in the minor units of three currencies."""

import json
from datetime import datetime

RATES = {"EUR": 1.0, "JPY": 2**-7, "KWD": 4.0}
"""Powers of two, so that the amounts in euros are exact."""
EXPONENTS = {"EUR": 2, "JPY": 0, "KWD": 3}
SCHEMA = """
label = "is_fraud"
id = "data.id"
time = "created"
time_format = "epoch_ms"
timezone = "UTC"
amount = "amount.value"
currency = {column = "amount.currency", code = "EUR", minor_units = true, rates = {JPY = 0.0078125, KWD = 4}}
label_delay = "7d"
categorical = ["merchant.mcc", "bin", "domain"]

[derived]
is_fraud = "coalesce(dispute.reason = 'fraud', false)"
account_age = "created - customer.signed_up"
bin = "left(card.number, 2)"
domain = "split_part(customer.email, '@', 2)"
payer = "concat('card:', card.number)"
is_young = "account_age < 30 * 86400"

[entities]
card = "payer"
merchant = "merchant.id"
"""
FLAT_SCHEMA = """
label = "is_fraud"
time = "time"
timezone = "UTC"
amount = "amount"
label_delay = "7d"
categorical = ["mcc", "bin", "domain"]

[entities]
card = "card"
merchant = "merchant"
"""
SIGNED_UP = 1_734_000_000


def both_ways(row, at):
    """One simulated row as a nested request, and as the flat one that a person would work out from it."""
    code = list(RATES)[at % 3]
    minor = round(row["amount"] / RATES[code] * 10 ** EXPONENTS[code])
    moment, card = datetime.fromisoformat(row["time"]).timestamp(), str(row["card"])
    mcc, signed_up, domain = 700 + len(row["category"]) ** 3, SIGNED_UP - int(card[-2:]) * 50_000, f"{card[-1]}.example"
    nested = {
        "data": {"id": row["transaction_id"]},
        "created": int(moment * 1000),
        "amount": {"value": minor, "currency": code.lower()},
        "merchant": {"mcc": f"{mcc:04}", "id": row["merchant"]},
        "card": {"number": card},
        "customer": {"email": f"Holder{card[-5:]}@{domain.upper()}", "signed_up": signed_up * 1000},
        "dispute": {"reason": "fraud"} if row["is_fraud"] else None,
    }
    flat = {
        "transaction_id": row["transaction_id"],
        "time": row["time"],
        "amount": minor / 10 ** EXPONENTS[code] * RATES[code],
        "mcc": f"{mcc:04}",
        "account_age": moment - signed_up,
        "bin": card[:2],
        "domain": domain,
        "is_young": moment - signed_up < 30 * 86400,
        "card": card,
        "merchant": row["merchant"],
        "is_fraud": row["is_fraud"],
    }
    return nested, flat


def write_lines(path, objects):
    path.write_text("".join(json.dumps(each) + "\n" for each in objects))
