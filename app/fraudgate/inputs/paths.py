"""Finding a schema's fields in a request: by dotted paths into nested JSON, and in any letter case."""

from collections.abc import Collection, Mapping
from functools import lru_cache, reduce
from operator import getitem
from typing import Any, NamedTuple

from fraudgate.errors import InvalidTransaction, Problem
from fraudgate.inputs.values import folded

_MOST_KEYS_REMEMBERED = 512


class _Plan(NamedTuple):
    leaves: list[tuple[Any, str]]
    """The object's keys that are fields, each with the field's name."""
    branches: list[tuple[Any, str]]
    """Its keys that lead to fields, each with the path so far."""
    is_flat: bool


class Paths:
    def __init__(self, names: Collection[str]) -> None:
        self._names = {folded(name): name for name in names}
        self._prefixes = {path[: at + 1] for path in self._names for at, sign in enumerate(path) if sign == "."}
        # Callers send the same keys every time.
        self._plan = lru_cache(maxsize=256)(self._new_plan)
        self._steps = [(name, steps_to(name, names)) for name in names] if self._prefixes else None

    def flatten(self, request: Mapping[str, Any]) -> Mapping[str, Any]:
        """The fields under the schema's own names. That is the request itself, if it spells them so.

        >>> Paths(["amount.value", "items.0.sku"]).flatten({"Amount": {"value": 5}, "items": [{"sku": "a"}], "x": 1})
        {'amount.value': 5, 'items.0.sku': 'a'}
        """
        if self._steps:
            try:  # Most requests have every field, nested and spelt as the schema has it.
                return {name: reduce(getitem, steps, request) for name, steps in self._steps}
            except (KeyError, TypeError):
                pass
        return self._gather("", request, None)

    def _gather(self, prefix: str, part: Any, found: dict[str, Any] | None) -> Mapping[str, Any]:
        keys = tuple(range(len(part)) if type(part) is list else part)
        leaves, branches, is_flat = (self._plan if len(keys) <= _MOST_KEYS_REMEMBERED else self._new_plan)(prefix, keys)
        if found is None:
            if is_flat:
                return part  # type: ignore[no-any-return]
            found = {}
        for key, name in leaves:
            found[name] = part[key]
        for key, path in branches:
            if isinstance(child := part[key], (dict, list)):
                self._gather(path, child, found)
        return found

    def _new_plan(self, prefix: str, keys: tuple[Any, ...]) -> _Plan:
        spellings: dict[str, list[Any]] = {}
        for key in keys:
            spellings.setdefault(prefix + folded(str(key)), []).append(key)
        leaves, branches = [], []
        for path, alike in spellings.items():
            if f"{path}." in self._prefixes:
                branches += [(key, f"{path}.") for key in sorted(alike, key=str)]
            if name := self._names.get(path):
                exact = [key for key in alike if name == key or name.endswith(f".{key}")]
                if len(exact or alike) > 1:
                    raise InvalidTransaction([Problem(name, "is given twice, in two spellings")])
                leaves.append(((exact or alike)[0], name))
        return _Plan(leaves, branches, not branches and all(key == name for key, name in leaves))


def nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Dotted names as objects within objects. A name stays whole if a part of it is a name too.

    >>> nested({"card.bin": 1, "card.issuer.country": 2, "a": 3, "a.b": 4})
    {'card': {'bin': 1, 'issuer': {'country': 2}}, 'a': 3, 'a.b': 4}
    """
    tree: dict[str, Any] = {}
    for name, value in flat.items():
        *parents, last = steps_to(name, flat)
        place = tree
        for parent in parents:
            place = place.setdefault(parent, {})
        place[last] = value
    return tree


def steps_to(name: str, names: Collection[str]) -> list[str]:
    parts = name.split(".")
    is_whole = not all(parts) or any(".".join(parts[:end]) in names for end in range(1, len(parts)))
    return [name] if is_whole else parts
