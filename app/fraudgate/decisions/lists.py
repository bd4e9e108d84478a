"""The lists in a worker's memory. An entry is the first 64 bits of its value's keyed hash, or a range of addresses."""

import ipaddress
import re
import socket
import time
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import or_
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fraudgate.arrays import Floats
from fraudgate.inputs import card_numbers
from fraudgate.inputs.values import HASH

BLOCK, ALLOW = "block", "allow"
MOST_ADDRESSES_HASHED = 2**20
"""A recorded address is a hash, so it is found in a range only by hashing each of the range's addresses."""

Keys = NDArray[np.uint64]
Network = ipaddress.IPv4Network | ipaddress.IPv6Network
Hash = Callable[[str], str | None]

RANGE = re.compile(r"(?:\d+(?:\.\d+){3}|[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]*)/\d+")
_NAME = re.compile(r"[A-Za-z0-9_]+(?:-[A-Za-z0-9_]+)*")
_KEY_DIGITS = slice(len(HASH), len(HASH) + 16)


def checked_name(name: str) -> str:
    """Of a list, a rule or a segment."""
    if len(name) > 64 or not _NAME.fullmatch(name):
        raise ValueError("must be up to 64 letters, digits, _ and -")
    if any(found.is_of_a_major_scheme for found in card_numbers.find(name)):
        raise ValueError("must not hold a card number")
    if name.lower() in (BLOCK, ALLOW) and not name.islower():
        raise ValueError(f"is written {name.lower()}")
    return name


def keys_of(hashes: Iterable[str | None]) -> list[int]:
    """A missing value gets the key 0, which no list has."""
    return [int(each[_KEY_DIGITS], 16) if each else 0 for each in hashes]


class ListChange(NamedTuple):
    name: str
    field: str
    operation: Literal["add", "remove", "clear"]
    expires_at: float
    """Infinite for never."""
    keys: Keys
    ranges: Sequence[str]


Ranges = Mapping[tuple[int, int], Mapping[int, float]]
"""By the address's length in bytes and the bits that do not count: each network's leading bits, and its expiry."""


class Entries:
    """One list's, for one field. They are never changed, so that a lookup needs no lock."""

    def __init__(self, keys: Keys | None = None, expiries: Floats | None = None, ranges: Ranges | None = None) -> None:
        """The keys are sorted."""
        self.keys = np.empty(0, np.uint64) if keys is None else keys
        self.expiries = np.empty(0) if expiries is None else expiries
        self.ranges = ranges or {}
        # Hashes are evenly spread, so a key's first bits say where it is to within a few places.
        bits = max(len(self.keys).bit_length() - 2, 1)
        counts = np.bincount((self.keys >> np.uint64(64 - bits)).astype(np.int64), minlength=1 << bits)
        self._shift, self._starts = 64 - bits, np.r_[0, counts.cumsum()].astype(np.uint32).data
        self._sorted = self.keys.data

    def after(self, changes: Sequence[ListChange]) -> "Entries":
        """The latest change of a key wins. One that was removed counts as having expired."""
        keys, expiries, ranges = [self.keys], [self.expiries], dict(self.ranges)
        if any(change.ranges for change in changes):
            ranges = {shape: dict(networks) for shape, networks in ranges.items()}
        for change in changes:
            if change.operation == "clear":
                keys, expiries, ranges = [self.keys[:0]], [self.expiries[:0]], {}
            expiry = change.expires_at if change.operation == "add" else -np.inf
            keys.append(change.keys)
            expiries.append(np.full(len(change.keys), expiry))
            for network in map(ipaddress.ip_network, change.ranges):
                spare = network.max_prefixlen - network.prefixlen
                networks = ranges.setdefault((network.max_prefixlen // 8, spare), {})
                networks[int(network.network_address) >> spare] = expiry  # type: ignore[index]
        every = np.concatenate(keys)
        order = np.argsort(every, kind="stable")
        every, until = every[order], np.concatenate(expiries)[order]
        kept = (until > time.time()) & np.r_[every[1:] != every[:-1], True][: len(every)]
        return Entries(every[kept], until[kept], ranges)

    def has_keys(self, keys: Iterable[int], now: float) -> list[bool]:
        known, starts, shift, found = self._sorted, self._starts, self._shift, []
        for key in keys:
            end = starts[(key >> shift) + 1]
            at = bisect_left(known, key, starts[key >> shift], end)
            found.append(at < end and known[at] == key and bool(self.expiries[at] > now))
        return found

    def has_address(self, text: str | None, now: float) -> bool:
        try:
            packed = socket.inet_pton(socket.AF_INET6 if ":" in (text or "") else socket.AF_INET, text or "")
        except (OSError, ValueError):
            return False
        address, size = int.from_bytes(packed), len(packed)
        return any(
            length == size and networks.get(address >> spare, 0) > now
            for (length, spare), networks in self.ranges.items()
        )

    def networks(self, now: float) -> list[tuple[Network, float]]:
        """Each range that is in force, with its expiry."""
        return [
            (ipaddress.ip_network(((leading << spare).to_bytes(length), 8 * length - spare)), expiry)
            for (length, spare), networks in self.ranges.items()
            for leading, expiry in networks.items()
            if expiry > now
        ]


class Lists:
    def __init__(self, hash_value: Hash) -> None:
        self._hash = hash_value
        self.entries: Mapping[str, Mapping[str, Entries]] = {}
        """By the list's name, and then by the field's."""
        self._enumerated: dict[tuple[str, str], tuple[object, Entries]] = {}
        self.unsearched: set[str] = set()
        """The lists whose ranges were too large to be searched for addresses that are hashed."""

    def apply(self, changes: Sequence[ListChange]) -> None:
        entries = {name: dict(fields) for name, fields in self.entries.items()}
        groups: dict[tuple[str, str], list[ListChange]] = {}
        for change in changes:
            groups.setdefault((change.name, change.field), []).append(change)
        for (name, field), its in groups.items():
            fields = entries.setdefault(name, {})
            fields[field] = found = fields.get(field, Entries()).after(its)
            if not len(found.keys) and not found.networks(time.time()):
                del fields[field]
        self.entries = entries

    def has_ranges(self, name: str) -> bool:
        return any(entries.ranges for entries in self.entries.get(name, {}).values())

    def keys_for(self, values: Sequence[str | None], *, are_hashed: bool) -> list[int]:
        """Letter case counts only in entities."""
        return keys_of(values if are_hashed else [value and self._hash(value.casefold()) for value in values])

    def find(self, name: str, field: str, keys: Sequence[int], plain: Sequence[str | None] | None) -> list[bool]:
        """`plain` are the same values unhashed, if they are still known."""
        entries, now = self.entries.get(name, {}).get(field) or Entries(), time.time()
        found = entries.has_keys(keys, now)
        if not entries.ranges:
            return found
        if plain is None:
            return list(map(or_, found, self._addresses(name, field, entries).has_keys(keys, now)))
        return [listed or entries.has_address(text, now) for listed, text in zip(found, plain, strict=True)]

    def _addresses(self, name: str, field: str, entries: Entries) -> Entries:
        """The hashes of the addresses in a list's ranges, from the smallest range up."""
        known = self._enumerated.get((name, field))
        if known is None or known[0] is not entries.ranges:
            changes, room = [], MOST_ADDRESSES_HASHED
            for network, expiry in sorted(entries.networks(time.time()), key=lambda each: each[0].num_addresses):
                if (room := room - network.num_addresses) < 0:
                    self.unsearched.add(name)
                    break
                keys = np.array(keys_of(map(self._hash, map(str, network))), np.uint64)
                changes.append(ListChange(name, field, "add", expiry, keys, ()))
            changes.sort(key=lambda change: change.expires_at)
            known = self._enumerated[name, field] = entries.ranges, Entries().after(changes)
        return known[1]
