"""Turning the values that a person gives into a list's entries, and showing those entries."""

import ipaddress
import re
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from math import inf

import msgspec
import numpy as np

from fraudgate.decisions.lists import RANGE, Entries, Lists, checked_name, keys_of
from fraudgate.documents import did_you_mean
from fraudgate.errors import PolicyError
from fraudgate.inputs import card_numbers, values
from fraudgate.inputs.payments import Hiders
from fraudgate.inputs.readers import reader_for
from fraudgate.inputs.schema import Field, Schema
from fraudgate.ledger import Actor, Ledger
from fraudgate.ledger.lists import NewEntries, as_shown
from fraudgate.times import iso

MOST_ENTRIES = 20_000_000
"""In one import."""
_NO_ONE_VALUE = re.compile(
    rf"{values.HASH}(?![0-9a-f]{{16}}(?:[0-9a-f]{{16}})?$)|\d+\.\d+\.(?:\*|\d+\.(?:\*|\d+[^\d.]))"
)
"""A hash that is cut short, an address with a wildcard, or an address with more after it."""
_SHOWN = re.compile(values.HASH + "[0-9a-f]{16}")


class Entry(msgspec.Struct):
    """An entity's `value` is the start of its hash."""

    field: str
    value: str
    expires_at: str | None
    added_by: str
    note: str | None


class Listing(msgspec.Struct):
    """`entries` are the newest of the `size` that are in force."""

    name: str
    size: int
    fields: dict[str, int]
    entries: list[Entry]


class Editor:
    """Changes the lists for the bundle and the policy that are in force."""

    def __init__(self, ledger: Ledger, schema: Schema, hiders: Hiders) -> None:
        self._ledger, self._schema, self._hiders, self._lists = ledger, schema, hiders, ledger.lists.current()

    def field(self, given: str) -> Field:
        """By its name, or by that of the entity which it identifies."""
        schema = self._schema
        kinds = ("entity", "category", "text", "currency")
        fields = {each.name: each for each in (*schema.extras, *schema.fields) if each.kind in kinds}
        fields = {name: fields[columns[0]] for name, columns in schema.entities.items() if len(columns) == 1} | fields
        if found := {values.folded(name): each for name, each in fields.items()}.get(values.folded(given)):
            return found
        raise PolicyError(
            f"The list's field must be an entity of one column, a category, or text under the policy's [fields]. "
            f"{did_you_mean(given, fields)}There are: {', '.join(fields) or 'none'}."
        )

    def entries(self, field: Field, given: Sequence[object], place: Callable[[int], str]) -> NewEntries:
        """`place` names a value by its position, for an error."""
        if len(given) > MOST_ENTRIES:
            raise PolicyError(f"One change can have up to {MOST_ENTRIES:,} entries. Split the file.")
        read, hide = reader_for(field, self._schema), self._hiders.get(field.name, str)
        stored, ranges, is_entity = [], [], field.kind == "entity"
        for at, value in enumerate(given):
            try:
                if isinstance(value, str) and "\n" in value.strip():
                    raise ValueError("has several lines; `fraudgate list import` takes many values")
                if (text := read(value)) is None:
                    raise ValueError("is empty")
                if "/" in text and RANGE.fullmatch(text):
                    ranges.append(_network(text))
                elif not text.isalnum() and field.kind != "category" and _could_never_match(text, is_entity):
                    raise ValueError("is not one value, a whole hash, or a range such as 203.0.113.0/24")
                else:
                    stored.append(
                        text + "0" * 16 if is_entity and values.HASH in text and _SHOWN.fullmatch(text) else text
                    )
            except ValueError as error:
                raise PolicyError(f"{place(at)} {error}. The list has not changed.") from None
        hidden = [str(hide(text)) for text in dict.fromkeys(stored)]
        keys = np.array(self._lists.keys_for(hidden, are_hashed=is_entity), np.uint64)
        return NewEntries(field.name, keys, () if is_entity else hidden, list(dict.fromkeys(ranges)))

    def add(
        self, actor: Actor, name: str, entries: NewEntries, expires_at: float | None, *, replace: bool = False
    ) -> None:
        if expires_at is not None and expires_at <= time.time():
            raise PolicyError("The entry's expiry is in the past. Give a later one, or none.")
        self._ledger.lists.change(actor, _list_name(name), "replace" if replace else "add", entries, expires_at)

    def remove(self, actor: Actor, name: str, field: str, value: object) -> bool:
        """Whether the list had it. It may be under a field that the bundle and the policy no longer have."""
        fields = self._lists.entries.get(_list_name(name), {})
        if field in fields and field not in self._schema.recorded:
            text = str(value).strip()
            hashes = [
                text if _SHOWN.fullmatch(text) else self._ledger.hasher.entity(each) for each in (text, text.casefold())
            ]
            entries = NewEntries(
                field, np.unique(np.array(keys_of(hashes), np.uint64)), (), [text] * bool(RANGE.fullmatch(text))
            )
        else:
            entries = self.entries(self.field(field), [value], lambda _: "The value")
        present, now = fields.get(entries.field, Entries()), time.time()
        networks = {str(network) for network, _ in present.networks(now)} if entries.ranges else set()
        if found := bool(any(present.has_keys(entries.keys.tolist(), now)) or networks.intersection(entries.ranges)):
            self._ledger.lists.change(actor, name, "remove", entries)
        return found

    def has(self, name: str, field: str, value: object) -> bool:
        """Whether a payment with that value would match."""
        known = self.field(field)
        entries = self.entries(known, [value], lambda _: "The value")
        plain = [reader_for(known, self._schema)(value)]
        return bool(len(entries.keys)) and any(self._lists.find(name, known.name, entries.keys.tolist(), plain))


def _could_never_match(text: str, is_entity: bool) -> bool:
    """An entity's entry is shown only as a hash, so nobody would see such a slip afterwards."""
    has_more_than_a_card = is_entity and re.search("[,;\t]", text) and card_numbers.find(text)
    return bool(has_more_than_a_card or (_NO_ONE_VALUE.match(text) and "@" not in text))


def _list_name(name: str) -> str:
    try:
        return checked_name(name)
    except ValueError as error:
        raise PolicyError(f"A list's name {error}.") from None


def _network(text: str) -> str:
    try:
        return str(ipaddress.ip_network(text, strict=False))
    except ValueError:
        raise ValueError("is no range of addresses, such as 203.0.113.0/24") from None


def listings(ledger: Ledger, name: str | None = None, *, most: int = 0) -> list[Listing]:
    """Of one list, or of all."""
    lists, now, found = ledger.lists.current(), time.time(), []
    for each in [_list_name(name)] if name else sorted(lists.entries):
        fields = lists.entries.get(each, {})
        sizes = {field: int((its.expiries > now).sum()) + len(its.networks(now)) for field, its in fields.items()}
        newest = list(islice(_in_force(ledger, lists, each, now), most))
        if name or any(sizes.values()):
            found.append(Listing(each, sum(sizes.values()), sizes, newest))
    return found


def _in_force(ledger: Ledger, lists: Lists, name: str, now: float) -> Iterator[Entry]:
    seen, fields = set(), lists.entries.get(name, {})
    networks = {(field, str(network)) for field, its in fields.items() for network, _ in its.networks(now)}
    for (field, keys, shown, ranges), expires_at, actor, reason in ledger.lists.additions(name):
        kept = np.flatnonzero(fields.get(field, Entries()).has_keys(keys.tolist(), now)).tolist()
        texts = ((int(keys[at]), shown[at] if shown else as_shown(int(keys[at]))) for at in kept)
        for key, text in (*[(each, each) for each in ranges if (field, each) in networks], *texts):
            if (field, key) not in seen:
                seen.add((field, key))
                yield Entry(field, text, None if expires_at == inf else iso(int(expires_at)), actor, reason)
