"""`fraudgate keys`: add, list and revoke named keys."""

from typing import Annotated

import typer

from fraudgate.cli.options import Note, warn
from fraudgate.cli.records import existing_ledger, ledger_for_changes, opened
from fraudgate.text_tables import aligned
from fraudgate.times import iso

commands = typer.Typer(help="Add, list and revoke named keys.", no_args_is_help=True)
Name = Annotated[str, typer.Argument(metavar="NAME", help="The person or system. Labels and changes are under it.")]


@commands.command()
def add(
    name: Name,
    role: Annotated[str, typer.Option("--role", metavar="ROLE", help="scoring, reporting, analyst or admin.")],
    note: Note = None,
) -> None:
    """Make a key, and print it once. Every replica accepts it within a second."""
    from fraudgate.ledger import Actor
    from fraudgate.ledger.keys import check_new_key
    from fraudgate.settings import Settings

    check_new_key(name, role)
    actor = Actor.of_this_process(note)
    with ledger_for_changes(Settings.load()) as ledger:
        is_first = not ledger.keys.all()
        typer.echo(ledger.keys.add(actor, name, role))
    typer.echo(f"Added the {role} key {name} to {ledger.name}. It cannot be shown again.", err=True)
    if is_first:
        consequence = "Key checks are now on for good in every service that uses it, also in one that is running"
        warn([f"This is the ledger's first key. {consequence}. Callers without a key get 401, on /score too."])


@commands.command("list")
def list_keys() -> None:
    """Print each key's name and role, with those of this environment. No key is printed."""
    from fraudgate.ledger.keys import roles_in_environment
    from fraudgate.settings import Settings

    settings = Settings.load()
    with opened(settings, create=False) as ledger:
        rows = [
            [key.name, key.role, iso(int(key.created_at)), iso(int(key.revoked_at)) if key.revoked_at else ""]
            for key in ledger.keys.all()
        ]
        rows += [
            [ledger.keys.name_in_environment(key), ", ".join(sorted(roles)), "in the environment", ""]
            for key, roles in roles_in_environment(settings).items()
        ]
    typer.echo(aligned([["Name", "Role", "Added", "Revoked"], *rows]) if rows else f"{ledger.name} has no keys.")


@commands.command()
def revoke(name: Name, note: Note = None) -> None:
    """Stop a key from working. Every replica refuses it within a second."""
    from fraudgate.errors import SettingsError
    from fraudgate.ledger import Actor

    if name.startswith("env:"):
        raise SettingsError("That key is in FRAUDGATE_API_KEYS or FRAUDGATE_ADMIN_KEYS. Remove it there, and reload.")
    with existing_ledger() as ledger:
        key = ledger.keys.revoke(Actor.of_this_process(note), name)
        was_last = all(each.revoked_at for each in ledger.keys.all())
    typer.echo(f"Revoked the {key.role} key {key.name}.")
    if was_last:
        warn(["No named key is left. Key checks stay on, so only keys in the environment work until you add one."])
