"""`fraudgate list`: the block list, the allow list, and the lists that rules name."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fraudgate.cli.options import ModelPath, Note, read_instant, read_seconds, read_secret, working
from fraudgate.cli.records import existing_ledger, ledger_for_changes
from fraudgate.errors import DataError, PolicyError
from fraudgate.text_tables import aligned

if TYPE_CHECKING:
    from fraudgate.jobs.lists import Editor

commands = typer.Typer(help="Block, allow and other lists.", no_args_is_help=True)
Name = Annotated[str, typer.Argument(metavar="NAME", help="block, allow, or a name that a rule uses as @NAME.")]
Field = Annotated[str, typer.Argument(metavar="FIELD", help="An entity, a category, or a text field of the policy.")]
Value = Annotated[
    str,
    typer.Argument(metavar="VALUE", help="A value, a hash or a range of addresses. - reads it from standard input."),
]
Expires = Annotated[str | None, typer.Option(metavar="WHEN", help="A span such as 48h, or a time. Default: never.")]


@contextmanager
def _editor(model: Path | None) -> Iterator["Editor"]:
    from fraudgate.jobs.lists import Editor
    from fraudgate.settings import Settings
    from fraudgate.steering import load_for, pinned_policy, policy_in_force, serving

    settings = Settings.load(model=model)
    with ledger_for_changes(settings) as ledger:
        source = policy_in_force(ledger, pinned_policy(settings), as_served=True)
        loaded = load_for(ledger, serving(ledger, settings), source, settings.costs)
        yield Editor(ledger, loaded.schema, loaded.hiders)


def _expiry(text: str | None) -> float | None:
    if text is None:
        return None
    is_time = "-" in text[1:]
    return read_instant("--expires", text) if is_time else time.time() + read_seconds("--expires", text)


@commands.command()
def add(
    name: Name, field: Field, value: Value, expires: Expires = None, note: Note = None, model: ModelPath = None
) -> None:
    """Add an entry, or give one a new expiry. Every replica follows within a second."""
    from fraudgate.ledger import Actor
    from fraudgate.times import iso

    with _editor(model) as editor:
        entries = editor.entries(editor.field(field), [read_secret() if value == "-" else value], lambda _: "The value")
        editor.add(Actor.of_this_process(note), name, entries, expires_at := _expiry(expires))
    until = f", until {iso(int(expires_at))}" if expires_at else ""
    typer.echo(f"Added an entry for {entries.field} to the list {name}{until}.")
    _remind(name)


def _remind(name: str) -> None:
    if name not in ("block", "allow"):
        typer.echo(f"It acts only through a rule that names @{name}.")


@commands.command()
def remove(name: Name, field: Field, value: Value, note: Note = None, model: ModelPath = None) -> None:
    """Remove an entry, by its value or by what `list show` prints."""
    from fraudgate.ledger import Actor

    with _editor(model) as editor:
        if not editor.remove(Actor.of_this_process(note), name, field, read_secret() if value == "-" else value):
            raise PolicyError(
                f"The list {name} has no such entry, though a range may cover it. "
                f"`fraudgate list show {name}` lists them."
            )
    typer.echo(f"Removed an entry for {field} from the list {name}.")


@commands.command("import")
def import_file(
    name: Name,
    field: Field,
    file: Annotated[
        Path,
        typer.Argument(metavar="FILE", help="A data file, or a .txt with a value on each line. - is standard input."),
    ],
    column: Annotated[str | None, typer.Option(help="Of a data file. Default: the field's name, or value.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Remove the list's other entries for this field.")] = False,
    expires: Expires = None,
    note: Note = None,
    model: ModelPath = None,
) -> None:
    """Add all of a file's values, or none if one is wrong."""
    from fraudgate.inputs.files.value_lists import read_values
    from fraudgate.ledger import Actor

    with _editor(model) as editor, working(f"Importing {file}"):
        known = editor.field(field)
        found = read_values(file, [column] if column else [field, known.name, "value"], is_named=bool(column))
        entries = editor.entries(known, found.values, found.place)
        if not entries.size and not replace:
            raise DataError(f"{file} has no values.")
        editor.add(Actor.of_this_process(note), name, entries, _expiry(expires), replace=replace)
    replaced = " They replace all its earlier ones for that field." * replace
    typer.echo(f"Imported {entries.size:,} entries for {entries.field} into the list {name}.{replaced}{found.remark}")
    _remind(name)


@commands.command()
def show(
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="Default: the size of each list.")] = None,
    field: Annotated[str | None, typer.Argument(metavar="FIELD", help="With VALUE, whether it would match.")] = None,
    value: Annotated[str, typer.Argument(metavar="VALUE")] = "-",
    last: Annotated[int, typer.Option(min=1, help="How many of the newest entries to print.")] = 50,
    model: ModelPath = None,
) -> None:
    """Print the lists, one list's entries, or whether a value is on it."""
    from fraudgate.jobs.lists import listings

    if name and field:
        with _editor(model) as editor:
            found = editor.has(name, field, read_secret() if value == "-" else value)
        typer.echo(f"It is {'on' if found else 'not on'} the list {name}.")
        raise typer.Exit(0 if found else 1)
    with existing_ledger() as ledger:
        lists = listings(ledger, name, most=last if name else 0)
    for each in lists:
        fields = ", ".join(f"{size:,} for {field}" for field, size in each.fields.items() if size)
        typer.echo(f"{each.name}: {each.size:,} entries{f' ({fields})' if fields else ''}")
        if each.entries:
            rows = [
                [one.field, one.value, one.expires_at or "never", one.added_by, one.note or ""] for one in each.entries
            ]
            typer.echo("\n" + aligned([["Field", "Value", "Expires", "Added by", "Note"], *rows]))
    if not lists:
        typer.echo("The ledger has no lists.")
