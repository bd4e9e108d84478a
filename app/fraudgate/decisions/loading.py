"""From a policy's text to a `Policy` for one bundle, and to the text that the ledger may keep."""

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from fraudgate.bundles.manifest import Guard
from fraudgate.decisions.costs import Costs
from fraudgate.decisions.lists import Lists
from fraudgate.decisions.policy import Policy
from fraudgate.decisions.policy_file import LARGEST_POLICY, PolicyFile, version_of
from fraudgate.errors import DataError, PolicyError
from fraudgate.inputs import card_numbers
from fraudgate.inputs.payments import Hiders
from fraudgate.inputs.schema import Schema
from fraudgate.inputs.toml_files import read_text

if TYPE_CHECKING:
    from fraudgate.decisions.rulebook import Rulebook

_WORD = re.compile(r"\w[\w@.:+-]{4,}\w")
"""Long enough to be an entity's value, and not just a number or a word that happens to equal one."""


class PolicyText(NamedTuple):
    text: str = ""
    place: str = "The policy"
    """What an error calls it."""

    @classmethod
    def read(cls, path: Path) -> "PolicyText":
        return cls(read_text(path), str(path))


class LedgerSide(NamedTuple):
    """What a policy needs from the ledger."""

    lists: Lists
    hiders: Callable[[Schema], Hiders]
    hide_cards: Callable[[str], str]


class Loaded(NamedTuple):
    policy: Policy
    schema: Schema
    """With the policy's fields and rates."""
    hiders: Hiders
    text: str
    """With a ledger, entities' values in it have been replaced by their hashes."""


def load_policy(
    source: PolicyText,
    schema: Schema,
    guards: Sequence[Guard],
    costs: Costs,
    ledger: LedgerSide | None = None,
    *,
    strict: bool = False,
) -> Loaded:
    """`strict` also refuses a faulty rule that is not live."""
    text = source.text.replace("\r\n", "\n")
    if not (text or guards or (ledger and ledger.lists.entries)):
        return Loaded(Policy(costs), schema, ledger.hiders(schema) if ledger else {}, text)
    # sqlglot loads only when there is something to match.
    from fraudgate.decisions.extension import extended
    from fraudgate.decisions.rulebook import Rulebook

    if len(text) > LARGEST_POLICY:
        raise PolicyError(
            f"{source.place} is longer than {LARGEST_POLICY:,} characters. Put long lists of values in lists."
        )
    try:
        file = PolicyFile.of(text, source.place)
    except DataError as error:
        raise PolicyError(str(error)) from None
    try:
        schema = extended(schema, file)
        hiders = ledger.hiders(schema) if ledger else {}
        rulebook = Rulebook(schema, file, guards, hiders, ledger.lists if ledger else None, strict=strict)
        text = _without_secrets(text, rulebook, ledger.hide_cards) if ledger else text
        policy = Policy(costs, rulebook, version_of(text))
        if policy.segments and schema.amount is None and policy.depends_on_amount:
            raise PolicyError("a segment's C_FN_RATE or C_FP_RATE needs an amount, and the bundle's schema names none.")
    except PolicyError as error:
        raise PolicyError(f"{source.place}: {error}") from None
    return Loaded(policy, schema, hiders, text)


def _without_secrets(text: str, rulebook: "Rulebook", hide_cards: Callable[[str], str]) -> str:
    """The author's text is edited in place, so that its comments and layout are kept."""
    hidden = {}
    for when, constants in rulebook.secrets.items():
        hidden[when] = when
        for start, end, stored in sorted(constants, reverse=True):
            hidden[when] = hidden[when][:start] + "'{}'".format(stored.replace("'", "''")) + hidden[when][end:]
        for spell in (str, lambda each: json.dumps(each, ensure_ascii=False)[1:-1]):
            pattern, replacement = rf"""(?<=["'\n]){re.escape(spell(when))}(?=["'])""", spell(hidden[when])
            text = re.sub(pattern, replacement.replace("\\", "\\\\"), text)
    repeated = {
        when[start:end].strip("'"): stored for when, its in rulebook.secrets.items() for start, end, stored in its
    }

    def without_values(remark: re.Match[str]) -> str:
        return hide_cards(_WORD.sub(lambda word: repeated.get(word[0], word[0]), remark[0]))

    text = re.sub(r"#.*|(?m:^\s*reason\s*=.*)", without_values, text)
    try:
        after = PolicyFile.of(text, "").conditions
    except DataError:
        after = []
    if after != [hidden.get(when, when) for when in rulebook.file.conditions]:
        raise PolicyError(
            "an entity's value could not be replaced by its hash. Write each `when` that has one in double quotes, "
            "with no backslash at the end of a line."
        )
    for number, line in enumerate(text.splitlines(), start=1):
        if any(found.is_of_a_major_scheme for found in card_numbers.find(line)):
            raise PolicyError(
                f"line {number} has a card number that would be stored as it is. Only a field that is compared with "
                "`=` or `in` can take one, or else a list."
            )
    return text
