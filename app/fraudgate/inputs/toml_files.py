"""Reading a TOML file that a user wrote, such as a schema."""

import re
import tomllib
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from fraudgate.documents import did_you_mean, explain
from fraudgate.errors import DataError

Shape = TypeVar("Shape", bound=BaseModel)


def read_toml(text: str, shape: type[Shape], place: object) -> Shape:
    """An unknown key or an unanswered question is an error."""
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
