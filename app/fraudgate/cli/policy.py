"""`fraudgate policy`: check, try and apply rules and segments."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated

import typer

from fraudgate.cli import backtest, suggest
from fraudgate.cli.options import ModelPath, Note, PolicyPath, warn
from fraudgate.cli.records import ledger_for_changes, ledger_if_any, opened
from fraudgate.errors import PolicyError

if TYPE_CHECKING:
    from fraudgate.decisions.policy import Policy

commands = typer.Typer(help="Check, try and apply rules and segments.", no_args_is_help=True)
commands.add_typer(backtest.commands)
commands.add_typer(suggest.commands)


@commands.command()
def check(file: PolicyPath, model: ModelPath = None) -> None:
    """Check a policy against the bundle in use. Nothing changes."""
    from fraudgate.bundles.bundle import Bundle
    from fraudgate.decisions.lists import Lists
    from fraudgate.decisions.loading import LedgerSide, PolicyText, load_policy
    from fraudgate.jobs.policies import warnings_about
    from fraudgate.settings import Settings
    from fraudgate.steering import load_for, serving

    settings, source = Settings.load(model=model), PolicyText.read(file)
    with ledger_if_any(settings) as ledger:
        if ledger:
            loaded = load_for(ledger, serving(ledger, settings), source, settings.costs, strict=True)
        else:
            manifest = Bundle.read(settings.model).manifest
            # Where there is no ledger yet, as in a build, lists are taken to be empty.
            side = (
                None
                if settings.ledger_is_off
                else LedgerSide(Lists(str), lambda schema: dict.fromkeys(schema.secret, str), str)
            )
            loaded = load_policy(source, manifest.input_schema, manifest.guards, settings.costs, side, strict=True)
    warn(warnings_about(loaded.policy, loaded.schema))
    typer.echo(f"{file} is valid: {_summary(loaded.policy)}.")


@commands.command()
def apply(file: PolicyPath, note: Note = None, model: ModelPath = None) -> None:
    """Make a policy the ledger's. Every replica follows it within a second."""
    from fraudgate.decisions.loading import PolicyText
    from fraudgate.jobs import policies
    from fraudgate.ledger import Actor
    from fraudgate.settings import Settings
    from fraudgate.steering import load_for, serving

    settings, source = Settings.load(model=model), PolicyText.read(file)
    if settings.policy:
        raise policies.Pinned
    with ledger_for_changes(settings) as ledger:
        if ledger.changes.latest("pinned_policy"):
            warn(["The service last started with FRAUDGATE_POLICY, and ignores the ledger's policy while that is set."])
        loaded = load_for(ledger, serving(ledger, settings), source, settings.costs, strict=True)
        applied = policies.apply(ledger, loaded, Actor.of_this_process(note))
    warn(applied.warnings)
    state = "is now" if applied.changed else "was already"
    typer.echo(f"Policy {applied.version or '(empty)'} {state} in force in {ledger.name}: {_summary(loaded.policy)}.")


@commands.command()
def show(
    version: Annotated[str | None, typer.Argument(help="An earlier one, from `fraudgate changes`.")] = None,
    model: ModelPath = None,
) -> None:
    """Print the policy in force. Its version and the bundle's guards go to standard error."""
    from fraudgate.decisions.policy_file import version_of
    from fraudgate.settings import Settings
    from fraudgate.steering import pinned_policy, policy_in_force, serving

    settings = Settings.load(model=model)
    if (pinned := pinned_policy(settings)) and not version:
        typer.echo(f"# FRAUDGATE_POLICY pins {pinned.place}.", err=True)
        typer.echo(pinned.text, nl=False)
        return
    with opened(settings, create=False) as ledger:
        text, guards = policy_in_force(ledger, None, as_served=True).text, serving(ledger, settings).guards
        if version and not (
            text := ledger.changes.latest("policy", version) or ledger.changes.latest("pinned_policy", version)
        ):
            raise PolicyError("The ledger has no policy of that version. `fraudgate changes` lists them.")
    typer.echo(f"# Policy {version_of(text)}." if text else "# The ledger has no policy.", err=True)
    for guard in () if version else guards:
        typer.echo(f"# Guard {guard.name}: {guard.when}", err=True)
    typer.echo(text, nl=False)


def _summary(policy: "Policy") -> str:
    modes = Counter(rule.mode for rule in policy.rulebook.file.rules) if policy.rulebook else Counter[str]()
    return (
        f"{modes['live']} rules live, {modes['shadow']} in shadow, {modes['off']} off, {len(policy.segments)} segments"
    )
