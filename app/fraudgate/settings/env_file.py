"""Reading `.env`, with references to other variables expanded as Docker Compose expands them."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from dotenv.parser import parse_stream

from fraudgate.errors import SettingsError

ENV_FILE = Path(".env")
_SINGLE_QUOTED = re.compile(r"[^=]*=\s*'")
_REFERENCE = re.compile(
    r"\\\$|\$(?:\$|(?P<bare>[A-Za-z_]\w*)|\{(?P<name>[A-Za-z_]\w*)(?:(?P<sign>:?[-+?])|(?=\}))|\{)", re.ASCII
)
_COMMAND = re.compile(r"(?<!\$)\$\(|`.*`")
_UNSET = (
    "refers to a variable that is not set. Set it or, if the $ is part of the value, put the value in single quotes"
)


def read_env_file(prefixes: tuple[str, ...]) -> dict[str, str]:
    """Every variable in the file. A line that cannot be read is refused if its name has one of the prefixes."""
    if not ENV_FILE.is_file():
        return {}
    try:
        with ENV_FILE.open(encoding="utf-8-sig") as stream:
            lines = list(parse_stream(stream))
    except (OSError, UnicodeDecodeError):
        raise SettingsError(f"{ENV_FILE} cannot be read. Save it as UTF-8, readable by this user.") from None
    # The name alone is shown, since what follows it on a malformed line may be a key.
    our_name = re.compile(rf"(?:^|[\s:])((?:{'|'.join(prefixes)})\w*)")
    found: dict[str, str] = {}
    for line in lines:
        malformed = line.error or (line.key and (line.value is None or not line.key.isidentifier()))
        if malformed and (name := our_name.search(line.original.string.upper())):
            raise SettingsError(f"{ENV_FILE}: the line for {name[1]} is malformed. Write it as NAME=value.")
        if not line.key or line.value is None:
            continue
        try:
            is_literal = _SINGLE_QUOTED.match(line.original.string)
            if not is_literal and _COMMAND.search(line.value):
                raise ValueError("holds a command, which no shell runs here. Write its result, or use single quotes")
            found[line.key] = line.value if is_literal else _expanded(line.value, found | dict(os.environ))
        except ValueError as error:
            # A line that the environment overrides has no effect.
            if line.key.upper().startswith(prefixes) and not os.environ.get(line.key):
                raise SettingsError(f"{ENV_FILE}: {line.key} {error}.") from None
    return found


def _expanded(text: str, variables: Mapping[str, str]) -> str:
    """Where Compose would put nothing for a variable that is not set, this refuses: no keys would mean no check.

    >>> _expanded("${A}/$B/$$/${C:-${A}}", {"A": "a", "B": "b"})
    'a/b/$/a'
    """
    if not (reference := _REFERENCE.search(text)):
        return text
    before, after = text[: reference.start()], text[reference.end() :]
    if reference[0] in ("$$", "\\$"):
        return f"{before}${_expanded(after, variables)}"
    if not (name := reference["bare"] or reference["name"]):
        raise ValueError(
            "has a ${ that is not followed by a name and a }. Correct it, or put the value in single quotes"
        )
    other, after = ("", after) if reference["bare"] else _split_at_closing_brace(after)
    sign, value = reference["sign"] or ":?", variables.get(name)
    is_set = bool(value) if sign.startswith(":") else value is not None
    if sign.endswith("+"):
        value = _expanded(other, variables) if is_set else ""
    elif sign.endswith("-") and not is_set:
        value = _expanded(other, variables)
    elif not is_set and reference["bare"] and before[-1:].isalnum() and not name.isupper():
        value = reference[0]  # In the middle of a word, this is part of a password.
    elif not is_set:
        raise ValueError(_UNSET)
    return f"{before}{value}{_expanded(after, variables)}"


def _split_at_closing_brace(text: str) -> tuple[str, str]:
    depth = 1
    for at, character in enumerate(text):
        depth += (character == "{") - (character == "}")
        if not depth:
            return text[:at], text[at + 1 :]
    raise ValueError("has a ${ without its }. Correct it, or put the value in single quotes")
