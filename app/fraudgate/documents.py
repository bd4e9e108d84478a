"""The base of every JSON or TOML document, and how a mistake in one is put to the user."""

import re
import tomllib
from collections.abc import Collection
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fraudgate.errors import DataError

Shape = TypeVar("Shape", bound=BaseModel)

_PLAINER = {"extra_forbidden": "is not a known key; check its spelling", "missing": "is missing; add it"}


class Document(BaseModel):
    """Unknown keys are ignored, so that a replica can read what a later release has stored.

    A key that no reader may ignore needs a new format number. Readers of users' own files refuse unknown keys.
    """

    model_config = ConfigDict(frozen=True, extra="ignore", serialize_by_alias=True, validate_by_name=True)


def unless_default(default: Any) -> Any:
    """A key that is left out of the JSON while it has its default, so that adding it changes no stored hash."""
    return Field(default=default, exclude_if=lambda value: value == default)


def read_toml(text: str, shape: type[Shape], place: object) -> Shape:
    """A user's own file, in which an unknown key or an unanswered question is an error."""
    try:
        document = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise DataError(f"{place} is not TOML: {error}.") from None
    if _has_question(document):
        asked = [line.strip() for line in text.splitlines() if re.search(r"""^[^#]*(["'])\?\1""", line)]
        raise DataError("\n  ".join([f'{place} has questions that only you can answer. Replace each "?":', *asked]))
    known = [field.alias or name for name, field in shape.model_fields.items()]
    for key in sorted(document.keys() - known):
        raise DataError(f"{place}: {key} is not a known key. {did_you_mean(key, known)}Correct it or remove it.")
    try:
        return shape.model_validate(document, extra="forbid", context=document)
    except ValidationError as error:
        raise DataError(f"{place}: {explain(error).rstrip('.')}.") from None


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise DataError(f"{path} is not TOML in UTF-8. Save it as UTF-8.") from None


def _has_question(value: object) -> bool:
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return value == "?" or any(map(_has_question, parts))


def did_you_mean(name: str, known: Collection[str]) -> str:
    """A sentence and a space, or nothing. The bar is high, since names that share a prefix are all somewhat alike."""
    return "".join(f"Did you mean {near}? " for near in get_close_matches(name, known, n=1, cutoff=0.8))


def explain(error: ValidationError) -> str:
    """Pydantic's findings, by key and without the values."""
    findings = []
    for finding in error.errors(include_input=False, include_url=False):
        place = ".".join(map(str, finding["loc"]))
        message = _PLAINER.get(finding["type"]) or finding["msg"].removeprefix("Value error, ")
        findings.append(f"{place}: {message}" if place else message)
    return "; ".join(findings)
