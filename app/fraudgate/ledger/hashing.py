"""Keyed hashes: of card numbers, which must not be stored, and of requests, to know a retry."""

import hashlib
import re
from typing import Any

import msgspec

PREFIX = "fgh1_"
_HASHED = re.compile(PREFIX + "[0-9a-f]{32}")
_WHOLE_FLOAT = re.compile(rb"\.0[,}\]]")
_canonical = msgspec.json.Encoder(order="sorted").encode


class Hasher:
    def __init__(self, key: str) -> None:
        secret = hashlib.sha256(key.encode()).digest()
        self._values, self._requests, check = (
            hashlib.blake2b(key=secret, digest_size=16, person=use) for use in (b"entity", b"request", b"check")
        )
        self.fingerprint = check.hexdigest()

    def entity(self, value: str | None) -> str | None:
        """A value that is already a hash, as in an export, stays as it is."""
        if value is None or (value.startswith(PREFIX) and _HASHED.fullmatch(value)):
            return value
        hasher = self._values.copy()
        hasher.update(value.encode())
        return PREFIX + hasher.hexdigest()

    def request(self, content: dict[str, Any]) -> bytes:
        """The same whatever the order of keys, the spacing, or whether 100 is written 100.0."""
        text = _canonical(content)
        if _WHOLE_FLOAT.search(text):
            text = _canonical(_with_integers(content))
        hasher = self._requests.copy()
        hasher.update(text)
        return hasher.digest()


def _with_integers(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            name: (int(item) if item.is_integer() and abs(item) < 1e15 else item)
            if type(item) is float
            else _with_integers(item)
            for name, item in value.items()
        }
    if isinstance(value, list):
        return list(_with_integers(dict(enumerate(value))).values())
    return value
