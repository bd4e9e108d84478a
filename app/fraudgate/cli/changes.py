"""`fraudgate changes`: the change log, for a person to read."""

import difflib
import json
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fraudgate.cli.records import existing_ledger
from fraudgate.errors import SettingsError
from fraudgate.text_tables import printable

if TYPE_CHECKING:
    from fraudgate.ledger.changes import Change

commands = typer.Typer()
_LONGEST_DIFF = 20


@commands.command()
def changes(
    kind: Annotated[
        str | None,
        typer.Option("--kind", metavar="KIND", help="policy, pinned_policy, list, key, costs, model or promotion."),
    ] = None,
    last: Annotated[int, typer.Option(min=1, max=1_000_000, metavar="N", help="How many to print.")] = 50,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list, with every value in full.")] = False,
) -> None:
    """Print who changed what, when, from what, and why. The newest change comes first."""
    import msgspec

    from fraudgate.documents import did_you_mean
    from fraudgate.ledger.changes import KINDS

    if kind is not None and kind not in KINDS:
        raise SettingsError(f"--kind must be one of {', '.join(KINDS)}. {did_you_mean(kind, KINDS)}".rstrip())
    with existing_ledger() as ledger:
        found = ledger.changes.read(kind=kind, most=last + 1)
    if as_json:
        # Unlike msgspec, the standard encoder escapes every character that a terminal could act on.
        typer.echo(json.dumps(msgspec.to_builtins(found[:last]), indent=2))
        return
    typer.echo("\n\n".join(map(describe, found[:last])) or f"{ledger.name} has no such changes.")
    if len(found) > last:
        typer.echo("\nThere are older changes. Raise --last to see them.", err=True)


def describe(change: "Change") -> str:
    head = f"#{change.seq}  {change.at}  {change.kind} {change.subject or ''}".rstrip() + f"  by {change.actor}"
    details = [*_difference(change), *([f"reason: {change.reason}"] if change.reason else [])]
    return "\n    ".join(map(printable, [head, *details]))


def _difference(change: "Change") -> list[str]:
    old, new = change.old or "", change.new or ""
    if change.kind in ("policy", "pinned_policy"):
        return _diff(old, new)
    if change.kind == "key":
        return [f"added, with the role {new}" if new else f"revoked; its role was {old}"]
    before, after = _fields(old), _fields(new)
    if before is None or after is None:
        return [f"{old or '(none)'} -> {new or '(none)'}"]
    return [
        f"{name}: {_shown(before[name])} -> {_shown(after.get(name))}" if name in before else f"{name}: {_shown(value)}"
        for name, value in (before | after).items()
        if before.get(name) != after.get(name)
    ]


def _diff(old: str, new: str) -> list[str]:
    # Four lines of context reach from a rule's last key to its name.
    lines = list(difflib.unified_diff(old.splitlines(), new.splitlines(), n=4, lineterm=""))[3:]
    lines = ["..." if line.startswith("@@") else f"{line[0]} {line[1:]}".expandtabs(4) for line in lines if line[1:]]
    if (more := len(lines) - _LONGEST_DIFF) > 1:
        return [*lines[:_LONGEST_DIFF], f"... and {more:,} more lines. --json has both policies in full."]
    return lines


def _fields(value: str) -> dict[str, Any] | None:
    """None if the value is not a JSON object."""
    with suppress(ValueError):
        if isinstance(found := json.loads(value or "{}"), dict):
            return found
    return None


def _shown(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_shown(each)}" for name, each in value.items())
    return "(none)" if value is None else f"{value:.15g}" if isinstance(value, float) else str(value)
