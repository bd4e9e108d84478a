"""Checking a policy, making it the ledger's, and trying it on past payments."""

import time
import tomllib
from collections import Counter
from functools import lru_cache

import msgspec

from fraudgate.decisions.backtest import Backtest, backtest
from fraudgate.decisions.lists import MOST_ADDRESSES_HASHED
from fraudgate.decisions.loading import Loaded
from fraudgate.decisions.policy import Policy
from fraudgate.decisions.policy_file import version_of
from fraudgate.decisions.whatif import Scored
from fraudgate.errors import PolicyError
from fraudgate.inputs.schema import Schema
from fraudgate.ledger import Actor, Ledger


class Pinned(PolicyError):
    """The ledger's policy is not the one in use."""

    def __init__(self) -> None:
        super().__init__(
            "FRAUDGATE_POLICY pins a policy file. Change that file and send SIGHUP, or unset the variable."
        )


class Applied(msgspec.Struct):
    """`version` is null for an empty policy. `changed` is false if it was in force already."""

    version: str | None
    changed: bool
    warnings: list[str]


def apply(ledger: Ledger, loaded: Loaded, actor: Actor) -> Applied:
    before, warnings = ledger.changes.latest("policy"), warnings_about(loaded.policy, loaded.schema)
    changed = ledger.changes.set(actor, "policy", loaded.policy.version, loaded.text)
    if removed := [name for name in _rule_names(before) if name not in _rule_names(loaded.text)]:
        way_back = f"`fraudgate policy show {version_of(before)}` prints the policy that had them"
        warnings.append(f"These rules are gone: {', '.join(removed)}. {way_back}.")
    return Applied(loaded.policy.version, changed, warnings)


@lru_cache(maxsize=2)
def _rule_names(text: str) -> list[str]:
    return [rule["name"] for rule in tomllib.loads(text).get("rule", ())]


def warnings_about(policy: Policy, schema: Schema) -> list[str]:
    """What is allowed, and may not be meant."""
    if (rulebook := policy.rulebook) is None:
        return []
    found, entries = [], rulebook.lists.entries if rulebook.lists else {}
    found += [f'The rule "{rule.name}" has expired.' for rule in rulebook.file.rules if rule.has_expired(time.time())]
    found += [f"The list @{name} has no entries." for name in sorted(rulebook.lists_used) if not entries.get(name)]
    found += [
        f'The block or allow list has entries for "{field}", which is no field under this policy.'
        for field in sorted(rulebook.listed_fields - schema.recorded.keys())
    ]
    guards = [step.name for step in rulebook.steps if step.kind == "guard"]
    for step in rulebook.steps:
        found += [f'The guard "{step.name}" is replaced or turned off.'] * (step.kind == "guard" and step.mode == "off")
    for rule in rulebook.file.rules:
        if "when" not in rule.model_fields_set and rule.name not in guards:
            found.append(f'"{rule.name}" is off, and is none of the guards, which are: {", ".join(guards) or "none"}.')
    return found


def backtest_of(scored: Scored, gaps: Counter[str]) -> Backtest:
    """`gaps` are those that `decided_in_ledger` counted."""
    policy, notes = scored.policy, []
    words = {
        "inputs": "lack inputs of this bundle, and are left out",
        "history": "have no recorded history for this bundle's entities, so conditions on it do not match them",
    }
    for name, count in (+gaps).items():
        lack = words.get(name, f'were recorded without "{name}", which is missing in them')
        notes.append(f"{count:,} payments {lack}.")
    rulebook = policy.rulebook
    for name in sorted(rulebook.lists.unsearched) if rulebook and rulebook.lists else ():
        notes.append(
            f"The list {name} has ranges of over {MOST_ADDRESSES_HASHED:,} addresses. Recorded addresses are hashes, "
            "so the largest ranges match none here, though they do on live payments."
        )
    actions = {rule.then for rule in rulebook.file.rules if rule.mode != "off"} if rulebook else set()
    for action, variable, cost in (
        ("review", "C_REVIEW", policy.costs.review),
        ("challenge", "C_CHALLENGE", policy.costs.challenge),
    ):
        if action in actions and cost is None:
            notes.append(
                f"{variable} is unset, so a {action} counts as free and as stopping every fraud. Set it to price that."
            )
    return backtest(scored, notes)
