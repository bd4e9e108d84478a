"""Keyed hashes: of card numbers, which must not be stored, and of requests, to recognise a retry."""

import hashlib
from collections.abc import Callable, Sequence
from functools import lru_cache, reduce
from operator import itemgetter
from typing import Annotated, Any

import msgspec

from fraudgate.inputs import card_numbers
from fraudgate.inputs.values import HASH, is_hash

_PLAIN = frozenset([float, str, bool, type(None)])
_packed = msgspec.msgpack.Encoder(order="sorted").encode
_Value: Any = Annotated[float, msgspec.Meta(gt=-(2.0**53), lt=2.0**53)] | str | bool | None
_Nested: Any = reduce(lambda inner, _: _Value | list[inner] | dict[str, inner], range(4), _Value)  # type: ignore[valid-type]


class _Canonical(msgspec.Struct, array_like=True, gc=False):
    """Converting to this does what `_canonical` does, and several times as fast, for all but huge or deep values."""

    items: list[_Nested]


class Hasher:
    def __init__(self, key: str) -> None:
        secret = hashlib.sha256(key.encode()).digest()
        self._values, self._requests, check = (
            hashlib.blake2b(key=secret, digest_size=16, person=use) for use in (b"entity", b"request", b"check")
        )
        self.fingerprint = check.hexdigest()
        self.id_key = hashlib.blake2b(key=secret, digest_size=64, person=b"id").digest()
        self._layout = lru_cache(maxsize=32)(self._new_layout)

    def entity(self, value: str | None) -> str | None:
        """A value that is already a hash, as in an export, stays as it is."""
        if value is None or (HASH in value and is_hash(value)):
            return value
        hasher = self._values.copy()
        hasher.update(value.encode())
        return HASH + hasher.hexdigest()

    def cards_in(self, text: str) -> str:
        """The text with each card number in it replaced by the hash that it would have as an entity."""
        for start, end, digits, _ in (
            () if len(text) < card_numbers.FEWEST_DIGITS or is_hash(text) else reversed(card_numbers.find(text))
        ):
            text = f"{text[:start]}{self.entity(digits)}{text[end:]}"
        return text

    def request(self, content: dict[str, Any], without: str | None = None) -> bytes:
        """The same whatever the order of keys, the spacing, or whether 100 is written 100.0."""
        started, in_order = self._layout(tuple(content), without)
        items = in_order(content)
        if not _PLAIN.issuperset(map(type, items)):
            try:
                items = msgspec.convert((items,), _Canonical).items
            except msgspec.ValidationError:
                items = _canonical(items)
        hasher = started.copy()
        # MessagePack has one spelling for each value, and is quicker to write than JSON's decimals.
        hasher.update(_packed(items))
        return hasher.digest()

    def _new_layout(
        self, names: tuple[str, ...], without: str | None
    ) -> tuple[hashlib.blake2b, Callable[[Any], Sequence[Any]]]:
        """A digest is of the sorted names, then their values. Callers send the same names every time."""
        ordered, started = sorted(name for name in names if name != without), self._requests.copy()
        started.update(_packed(ordered))
        return started, itemgetter(*ordered) if len(ordered) > 1 else lambda content: [
            content[name] for name in ordered
        ]


def _canonical(value: Any) -> Any:
    """Every integer becomes the equal float or, if there is none, its digits."""
    if type(value) is int:
        return float(value) if abs(value) < 1e308 and float(value) == value else b"%x" % value
    if isinstance(value, dict):
        return {name: item if type(item) in _PLAIN else _canonical(item) for name, item in value.items()}
    return [
        item
        if (kind := type(item)) in _PLAIN
        else float(item)
        if kind is int and 0 <= item < 2**53
        else _canonical(item)
        for item in value
    ]
