"""The base of every JSON or TOML document, and how a mistake in one is put to the user."""

from collections.abc import Collection
from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

_PLAINER = {"extra_forbidden": "is not a known key; check its spelling", "missing": "is missing; add it"}


class Document(BaseModel):
    """Unknown keys are ignored, so that a replica can read what a later release has stored.

    A key that no reader may ignore needs a new format number. Readers of users' own files refuse unknown keys.
    """

    model_config = ConfigDict(frozen=True, extra="ignore", serialize_by_alias=True, validate_by_name=True)


def unless_default(default: Any) -> Any:
    """A key that is left out of the JSON while it has its default, so that adding it changes no stored hash."""
    return Field(default=default, exclude_if=lambda value: value == default)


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
