"""Keeping a card number out of the ledger when a caller has put it in a transaction id.

Such an id cannot be refused or hashed for good, since one ordinary numeric id in ten looks the same. So it is
encrypted, with a cipher that gives equal ids equal ciphertexts, and lookups work as they do for any other.
"""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import msgspec

from fraudgate.inputs import card_numbers
from fraudgate.inputs.values import ENCRYPTED_ID

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV


class IdCipher:
    def __init__(self, key: bytes, hash_card: Callable[[str], str | None]) -> None:
        self._key, self._hash_card = key, hash_card
        self._last: tuple[list[str], list[str]] = ([], [])

    @cached_property
    def _cipher(self) -> "AESSIV":
        from cryptography.hazmat.primitives.ciphers.aead import AESSIV  # Most ledgers never need it.

        return AESSIV(self._key)

    def stored(self, payment_id: str) -> str:
        """An id that is encrypted already, as in an export, stays as it is."""
        if not card_numbers.find(payment_id) or self.sent(payment_id) != payment_id:
            return payment_id
        return ENCRYPTED_ID + urlsafe_b64encode(self._cipher.encrypt(payment_id.encode(), None)).decode().rstrip("=")

    def all_stored(self, ids: list[str]) -> list[str]:
        """One look at them all is enough for most batches."""
        if not card_numbers.may_be_in("x".join(ids)):
            return ids
        if ids != (last := self._last)[0]:  # With history, a batch is looked up just before it is recorded.
            self._last = last = ids, [self.stored(each) if card_numbers.may_be_in(each) else each for each in ids]
        return last[1]

    def sent(self, stored: str) -> str:
        if not stored.startswith(ENCRYPTED_ID):
            return stored
        from cryptography.exceptions import InvalidTag

        try:
            return self._cipher.decrypt(urlsafe_b64decode(stored.removeprefix(ENCRYPTED_ID) + "=="), None).decode()
        except (InvalidTag, ValueError):  # It came from another ledger's export.
            return stored

    def shown(self, stored: str, inputs: bytes) -> str:
        """The id for exports and lists: as it was sent, unless the number in it is very probably a card's."""
        if (sent := self.sent(stored)) != stored:
            for found in card_numbers.find(sent):
                is_own_card = str(self._hash_card(found.digits)).encode() in inputs
                if is_own_card or (found.is_of_a_major_scheme and found.stands_alone and not sent.isdigit()):
                    return stored
        return sent


def with_id(reply: str, old: str, new: str) -> str:
    """A reply's JSON under another spelling of its id, which is its first value."""
    if old == new:
        return reply
    start = '{"transaction_id":'
    return reply.replace(start + msgspec.json.encode(old).decode(), start + msgspec.json.encode(new).decode(), 1)
