"""The words in a column's name, and the groups of them that several judgements share."""

import re
from functools import lru_cache


def vocabulary(text: str) -> frozenset[str]:
    return frozenset(text.split())


PAYMENT = vocabulary("transaction trans tx txn trx payment order purchase charge sale psp auth authorization")
CARD = vocabulary("card cc pan creditcard instrument")
CUSTOMER = vocabulary("customer cust user account acct client shopper buyer payer member cardholder holder sender orig")
MERCHANT = vocabulary("merchant merch shop store seller vendor retailer mid")
TOKEN = vocabulary("fingerprint fp token hash hashed alias par")
ID = TOKEN | vocabulary("id num number no nr nbr ref reference uuid guid key identifier unique index masked")
TIME = vocabulary("time date datetime timestamp ts dt at created creation epoch unix when")
FRAUD = vocabulary("fraud frauds fraudulent")
DISPUTE = vocabulary("chargeback chargebacks cbk cb charged dispute disputed disputes")
BIRTH = vocabulary("birth birthday dob born")
EXPIRY = vocabulary("exp expiry expiration expires")
PAST = vocabulary("previous prev prior past historical lifetime avg average mean median count since")
"""These mark a summary of earlier payments."""
MEASURES = PAST | vocabulary("is has n new same per from distance days age total amount balance score risk match")
"""These mark a fact about something, and not its id."""

ENTITY_KINDS = {
    "card": CARD,
    "customer": CUSTOMER,
    "device": vocabulary("device visitor"),
    "email": vocabulary("email mail"),
    "ip": vocabulary("ip"),
    "merchant": MERCHANT,
    "terminal": vocabulary("terminal tid atm"),
    "recipient": vocabulary("recipient payee beneficiary receiver dest destination"),
}
"""In the order of [entities], where those with the most counterparts should come last."""
BUSINESS = MERCHANT | ENTITY_KINDS["terminal"] | ENTITY_KINDS["recipient"]

_PARTS = (PAYMENT | CARD | CUSTOMER | MERCHANT | ID | TIME | FRAUD | BIRTH | EXPIRY) - {"at", "no", "par", "mid"}
_PARTS |= vocabulary(
    "is has amount amt value total currency code device terminal email ip address domain name first last zone "
    "signup country old new balance status type zip post phone chargeback refund fee"
)


@lru_cache(maxsize=4096)
def words_of(name: str) -> tuple[str, ...]:
    """
    >>> words_of("Is Fraud?"), words_of("card.last4"), words_of("CUSTOMERID"), words_of("billingE-mail")
    (('is', 'fraud'), ('card', 'last', '4'), ('customer', 'id'), ('billing', 'email'))
    """
    found = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+", re.sub(r"(?<=[Ee])-(?=[Mm]ail)", "", name))
    return tuple(part for word in found for part in _split(word.lower()) or [word.lower()])


def _split(word: str) -> list[str]:
    """The known words that were run together to make `word`, or nothing."""
    if word in _PARTS:
        return [word]
    for end in range(len(word) - 2, 1, -1) if len(word) <= 30 else ():
        if word[:end] in _PARTS and (rest := _split(word[end:])):
            return [word[:end], *rest]
    return []


def subject_of(name: str) -> str:
    """What a column would identify: the last word that does not merely say "id".

    >>> subject_of("customer.device.id"), subject_of("Card Number"), subject_of("merchant_category")
    ('device', 'card', 'category')
    """
    return next((word for word in reversed(words_of(name)) if word not in ID), "")
