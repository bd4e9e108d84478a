"""The schema file that is being proposed, and its spelling in TOML."""

import json
import re
from collections.abc import Iterable, Mapping

from fraudgate.inputs.values import folded
from fraudgate_training.data.profiles import Profile
from fraudgate_training.data.proposal.survey import Survey

QUESTION = "?"
Value = str | bool | list[str] | Mapping[str, "Value"]


def toml(value: Value) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(_line(key, each) for key, each in value.items()) + "}"
    if isinstance(value, str) and '"' in value and "'" not in value and value.isprintable():
        return f"'{value}'"
    # JSON's escapes are TOML's, but for the delete character.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _line(key: str, value: Value, note: str = "") -> str:
    return f"{key if re.fullmatch('[A-Za-z0-9_]+', key) else toml(key)} = {toml(value)}{note and '  # ' + note}"


def names_of(profiles: Iterable[Profile]) -> str | list[str]:
    names = [profile.name for profile in profiles]
    return names[0] if len(names) == 1 else names


def either(profiles: Iterable[Profile]) -> str:
    return " or ".join(toml(profile.name) for profile in profiles)


def quoted(profile: Profile) -> str:
    """A column in an expression. It is always in quotes, as even a plain name may be a word of SQL."""
    return '"' + profile.name.replace('"', '""') + '"'


class Draft:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._derived: dict[str, tuple[str, str]] = {}
        self.has_questions = False
        self.entities: dict[str, list[Profile]] = {}
        self.categorical: list[str] = []
        self.ignored: dict[str, str] = {}
        """The reason for each column, as a phrase that follows its name."""
        self.inputs: list[str] = []

    def set(self, key: str, value: Value, note: str = "") -> None:
        self._lines.append(_line(key, value, note))

    def ask(self, key: str, question: str, value: Value = QUESTION) -> None:
        self.has_questions = True
        self.set(key, value, question)

    def derive(self, survey: Survey, name: str, expression: str, note: str = "") -> str:
        """Add a derived field, and return the name that it got, which no column has."""
        while name in survey.table or folded(name) in self._derived:
            name += "_derived"
        self._derived[name] = expression, note
        return name

    def text(self) -> str:
        lines = ["# Proposed from the file's cells and names: read it and correct it. See docs/proposal.md."]
        if self.has_questions:
            lines.append("# Training refuses this file until each question mark in quotes is replaced by an answer.")
        lines += ["", *self._lines, _line("categorical", self.categorical)]
        if self.ignored:
            lines += ["ignore = [", *(f"    {toml(name)},  # {why}" for name, why in self.ignored.items()), "]"]
        if self.inputs:
            lines.append(f"# Inputs as they stand: {toml(self.inputs)}")
        if self._derived:
            lines += ["", "[derived]  # Worked out from each payment's own fields, in training and in requests."]
            lines += [_line(name, *entry) for name, entry in self._derived.items()]
        if self.entities:
            lines += ["", "[entities]  # Each gets history features, and its values are stored only as keyed hashes."]
            lines += [_line(name, names_of(columns)) for name, columns in self.entities.items()]
        return "\n".join(lines) + "\n"
