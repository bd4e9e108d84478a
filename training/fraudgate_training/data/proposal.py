"""A first schema file for a data file, guessed from its column names and cells, for a person to edit."""

import json
import re
from collections.abc import Callable, Iterable
from datetime import UTC
from pathlib import Path

from fraudgate.errors import DataError
from fraudgate.inputs import values
from fraudgate.inputs.files.records import EXPORT_COLUMNS, LABEL_SOURCE
from fraudgate.inputs.files.table import EVEN_ROWS, Table
from fraudgate_training.data.profiles import Profile, profiles

_LABEL = {"fraud", "isfraud", "fraudulent", "class", "label", "chargeback", "target"}
_OUTCOME = {"pattern", "scenario", "outcome", "dispute", "disputed", "refunded", "reason", "decision", "status"}
_AMOUNT = {"amount", "amt", "price", "value", "total"}
_TIME = {"time", "date", "datetime", "timestamp", "ts", "at"}
_ID = {"id", "num", "number", "no", "ref", "reference", "uuid"}
_PAYMENT = {"transaction", "trans", "tx", "txn", "payment", "order"}
_ENTITIES = {
    "card": {"card", "cc", "pan", "customer", "account", "user"},
    "merchant": {"merchant", "shop", "store", "seller"},
    "terminal": {"terminal"},
    "device": {"device"},
}
_PERSONAL = {
    "name", "first", "last", "firstname", "lastname", "surname", "email", "mail", "phone", "mobile", "address",
    "street", "city", "zip", "zipcode", "postcode", "postal", "dob", "birth", "birthday", "age", "ssn", "nid",
    "national", "passport", "gender", "sex", "job", "ip", "iban", "lat", "long", "lon", "latitude", "longitude",
    "cvv", "cvc", "expiry",
}  # fmt: skip


def _words(name: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)}


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _all_read(profile: Profile, read: Callable[[str], object]) -> bool:
    try:
        return bool([read(cell) for cell in profile.sample.head(200)])
    except ValueError:
        return False


def _is_time(profile: Profile) -> bool:
    if profile.looks == "number":
        return bool(_words(profile.name) & _TIME) and bool(profile.sample.str.contains(r"^\d{9,10}(\.\d+)?$").all())
    dated = profile.sample.str.contains(r"^\d{1,2}[/.-]\d{1,2}[/.-]\d{2,4}\b")
    return (len(dated) > 0 and dated.all()) or _all_read(profile, lambda cell: values.instant(cell, zone=UTC))


class _Columns:
    """The columns that have no role yet."""

    def __init__(self, found: Iterable[Profile]) -> None:
        self.left = list(found)

    def take(self, fits: Callable[[Profile], object], most: int | None = 1) -> list[Profile]:
        taken = [profile for profile in self.left if fits(profile)][:most]
        self.left = [profile for profile in self.left if all(profile is not other for other in taken)]
        return taken


def propose(path: Path) -> str:
    table = Table(path)
    if len(table.columns) < 2:
        raise DataError(f"{path} reads as a single column. {EVEN_ROWS}")
    names = [name for name in table.columns if LABEL_SOURCE not in table or name not in EXPORT_COLUMNS]
    columns = _Columns(profiles(table, names).values())
    lines = ["# A guess: read it and correct it. docs/schema.md describes every key.", ""]

    def key(name: str, taken: list[Profile], note: str = "") -> None:
        if taken:
            named = [profile.name for profile in taken]
            lines.append(f"{name} = {_toml(named if len(named) > 1 else named[0])}{note and '  # ' + note}")

    label = columns.take(lambda p: _words(p.name) & _LABEL and _all_read(p, values.boolean))
    label = label or columns.take(lambda p: _words(p.name) <= _LABEL | {"is"} and _words(p.name))
    key("label", label)
    if not label:
        lines.append('label = ""  # Name the column that says which payments were fraud.')
    key(
        "id", columns.take(lambda p: _words(p.name) & _ID and _words(p.name) <= _ID | _PAYMENT and _is_unique(table, p))
    )
    reported = columns.take(lambda p: _words(p.name) & (_LABEL | {"reported"}) and _is_time(p))
    time = columns.take(lambda p: not _words(p.name) & _PERSONAL and _is_time(p))
    if time and not time[0].sample.str.contains(r":|^\d{9}").any():
        time += columns.take(lambda p: len(p.sample) and p.sample.str.contains(r"^\d\d?:\d\d").all())
    key("time", time)
    if time:
        if not _all_read(time[0], lambda cell: values.instant(cell, zone=UTC)):
            lines.append('# time_format = "%d/%m/%Y %H:%M:%S"  # Needed: say which number is the day.')
        lines.append('timezone = "UTC"  # Of times that carry no offset, and of the hour of day.')
        lines.append('label_delay = "7d"  # How long until a fraud is usually reported.')
        key("label_time", reported)
        key("outcome", columns.take(lambda p: p.holds_event_types), "What happened after the decision. Never an input.")
    key("amount", columns.take(lambda p: _words(p.name) & _AMOUNT and p.looks == "number"))

    entities: dict[str, list[Profile]] = {}
    for name, words in _ENTITIES.items() if time else ():
        entities[name] = columns.take(
            lambda p, words=words: _words(p.name) & words and _words(p.name) <= words | _ID | {"hash", "token"}  # type: ignore[misc]
        ) or columns.take(lambda p, name=name: name == "card" and p.holds_card_numbers)  # type: ignore[misc]
    ignored = {
        "not known when a payment is scored": columns.take(lambda p: p.holds_event_types, None),
        "looks personal": columns.take(lambda p: _words(p.name) & _PERSONAL or p.sample.str.contains("@").any(), None),
        "may give the label away": columns.take(lambda p: _words(p.name) & (_LABEL | _OUTCOME), None)
        + ([] if time else reported),
        "looks like a clock": columns.take(
            lambda p: _is_time(p) or (p.looks == "number" and "time" in _words(p.name)), None
        ),
        "looks like an id": columns.take(
            lambda p: (
                p.long_digits or _words(p.name) & {"id", "uuid"} or (p.looks == "text" and p.distinct_share > 0.5)
            ),
            None,
        ),
    }
    categories = columns.take(lambda p: p.looks == "text" or _words(p.name) & {"mcc", "code"}, None)
    lines.append(f"categorical = {_toml([profile.name for profile in categories])}")
    lines += ["ignore = [", *(f"    {_toml(p.name)},  # {why}" for why, found in ignored.items() for p in found), "]"]
    if columns.left:
        lines.append(f"# Inputs as they stand: {_toml([profile.name for profile in columns.left])}")
    if any(entities.values()):
        lines += ["", "[entities]  # Each gets history features, and its values are stored only as keyed hashes."]
        for name, taken in entities.items():
            key(name, taken)
    return "\n".join(lines) + "\n"


def _is_unique(table: Table, profile: Profile) -> bool:
    """Reads the whole file, since a sample could miss a few repeats."""
    first, *others = (chunk[profile.name] for chunk in table.chunks([profile.name]))
    for column in others:
        first.append(column)
    return first.n_unique() == len(first)
