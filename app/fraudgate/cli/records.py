"""Commands that read or change the ledger. All of them can run beside the service."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fraudgate.cli.mistakes import reading_for
from fraudgate.cli.options import (
    Data,
    ModelPath,
    OutFile,
    check_writable,
    read_instant,
    read_seconds,
    read_secret,
    working,
)
from fraudgate.errors import DataError, LedgerError, Refusal, SettingsError, Unavailable
from fraudgate.text_tables import printable
from fraudgate.times import iso

if TYPE_CHECKING:
    from fraudgate.ledger import Ledger
    from fraudgate.settings import Settings

commands = typer.Typer()
DryRun = Annotated[bool, typer.Option("--dry-run", help="Count, and delete nothing.")]


def existing_ledger() -> "Ledger":
    from fraudgate.settings import Settings

    return opened(Settings.load(), create=False)


@contextmanager
def ledger_if_any(settings: "Settings") -> Iterator["Ledger | None"]:
    """For a command that also works before there is a ledger, or while that cannot be reached."""
    try:
        ledger = opened(settings, create=False)
    except (LedgerError, Unavailable):
        ledger = None
    with ledger or nullcontext():
        yield ledger


def ledger_for_changes(settings: "Settings") -> "Ledger":
    """A policy, a list or a key may come before the service's first start."""
    with suppress(LedgerError):
        return opened(settings, create=False)
    ledger = opened(settings, create=True)
    typer.echo(f"Warning: {ledger.name} is a new ledger, which no service uses yet.", err=True)
    return ledger


def opened(settings: "Settings", *, create: bool) -> "Ledger":
    from fraudgate.ledger import Ledger, suspension

    suspension.defer_ctrl_z()
    return Ledger.open(settings, create=create)


@commands.command()
def backfill(
    data: Data,
    model: ModelPath = None,
    skip_conflicts: Annotated[
        bool, typer.Option("--skip-conflicts", help="Leave out rows whose ids are recorded with other content.")
    ] = False,
    any_amounts: Annotated[
        bool, typer.Option("--any-amounts", help="Load amounts that are far from those of training.")
    ] = False,
) -> None:
    """Load past payments into the ledger, for history. Their labels come too, and it is safe to repeat."""
    from fraudgate.bundles.bundle import Bundle
    from fraudgate.jobs import backfill as job
    from fraudgate.settings import Settings

    settings = Settings.load(model=model)
    bundle = Bundle.read(settings.model)
    with opened(settings, create=True) as ledger, reading_for(bundle, data), working(f"Loading {data}") as progress:
        loaded = job.backfill(
            ledger, bundle, data, progress.advance, skip_conflicts=skip_conflicts, any_amounts=any_amounts
        )
    typer.echo(
        f"Loaded {loaded.payments:,} payments and {loaded.labels:,} labels into the ledger {ledger.name}. "
        f"{loaded.known:,} were already there."
        + (f" Recorded {loaded.events:,} events." if loaded.events else "")
        + (f" Left out {loaded.conflicts:,} whose ids are recorded with other content." if loaded.conflicts else "")
    )


@commands.command()
def labels(
    data: Data,
    id_column: Annotated[str | None, typer.Option("--id", metavar="COLUMN", help="Default: transaction_id.")] = None,
    label: Annotated[str | None, typer.Option(metavar="COLUMN", help="Default: is_fraud.")] = None,
    reported_at: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Repeat it for a date, a time and a zone. Default: reported_at, if there."),
    ] = None,
    where: Annotated[str | None, typer.Option(metavar="EXPRESSION", help="Take only the rows that match.")] = None,
    time_format: Annotated[str | None, typer.Option(help='Of the report times, such as "%d/%m/%Y".')] = None,
    all_fraud: Annotated[bool, typer.Option("--all-fraud", help="Every row is a fraud.")] = False,
    unmatched: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the unmatched ids here.")] = None,
    source: Annotated[str | None, typer.Option(help="Where they come from, such as chargeback.")] = None,
    note: Annotated[str | None, typer.Option(help="It is kept with each label.")] = None,
) -> None:
    """Import a chargeback file. Ids that match no payment are listed, and the rest are kept."""
    import polars as pl

    from fraudgate.inputs.files import chargebacks
    from fraudgate.inputs.files.writer import check_output, writing
    from fraudgate.inputs.labels import Remarks
    from fraudgate.inputs.requests import checked
    from fraudgate.inputs.schema import SchemaFile

    try:
        remarks = checked(Remarks, {"source": source, "note": note}).model_dump(exclude_none=True)
    except Refusal as error:
        raise SettingsError(" ".join(f"--{option}: {message}." for option, message in error.problems)) from None
    if unmatched:
        check_output(unmatched, data)
        check_writable(unmatched.parent)
    with existing_ledger() as ledger, working(f"Importing {data}"):
        schemas = [each.input_schema for each in ledger.configurations.all().values()]
        named = chargebacks.LabelColumns(id_column, label, reported_at or (), time_format, all_fraud, where)
        try:
            found, place, left_out = chargebacks.read_label_file(
                data, schemas[-1] if schemas else SchemaFile(label="is_fraud"), named
            )
        except DataError as error:
            if "time_format" in str(error):  # The reader's advice is for a schema file, and here there is none.
                raise DataError(f"{error} For this command, the format goes in --time-format.") from None
            raise
        summary = ledger.labels.load([each._replace(**remarks) for each in found] if remarks else found, place=place)
    typer.echo(
        f"Recorded {summary.recorded:,} labels; {summary.repeated:,} were already there; "
        f"{len(summary.unmatched):,} match no payment."
        + (f" --where left out {left_out:,} rows." if where is not None else "")
    )
    if unmatched:
        ids = pl.DataFrame({"transaction_id": summary.unmatched}, {"transaction_id": pl.String})
        with writing(unmatched, ids.schema) as append:
            append(ids)
    else:
        for transaction_id in summary.unmatched:
            typer.echo(f"unmatched: {printable(transaction_id)}")


@commands.command()
def export(
    out: OutFile,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="Leave out earlier payments.")] = None,
) -> None:
    """Write payments with their decisions, labels and events. The file is ready for `fraudgate train`."""
    from fraudgate.jobs import export as job

    start = read_instant("--since", since) if since else 0.0
    check_writable(out.parent)
    with existing_ledger() as ledger, working("Exporting") as progress:
        sources = job.export(ledger, out, since=start, advance=progress.advance)
    typer.echo(
        f"Wrote {sources.total() - sources['pending']:,} payments to {out}: {sources['reported']:,} reported, "
        f"{sources['matured']:,} legitimate by age, {sources['estimated']:,} estimated, "
        f"{sources['unknown']:,} unlabelled as they fell through or a rule stopped them. "
        f"Left out {sources['pending']:,} approvals that may yet be reported."
    )


@commands.command()
def prune(
    older_than: Annotated[str, typer.Option(metavar="SPAN", help="Such as 400d.")],
    dry_run: DryRun = False,
) -> None:
    """Delete old payments, with their labels and events. Those that history still needs are kept."""

    before = time.time() - read_seconds("--older-than", older_than, may_be_zero=True)
    with existing_ledger() as ledger, working("Pruning"):
        pruned = ledger.deletion.prune(before=before, dry_run=dry_run)
    typer.echo(
        f"{'Would remove' if dry_run else 'Removed'} {pruned.removed:,} payments "
        f"from before {iso(int(before))}; "
        f"{pruned.kept_for_history:,} more are kept, as history needs them."
    )


@commands.command()
def erase(
    entity: Annotated[str, typer.Argument(help="An entity of the schema, such as card, or its column.")],
    value: Annotated[
        str | None,
        typer.Argument(help="Leave it out to give it on standard input, and keep it out of shell history."),
    ] = None,
    dry_run: DryRun = False,
) -> None:
    """Delete one cardholder's payments, labels, events and history."""

    with existing_ledger() as ledger:
        if value is None:
            value = read_secret()
        with working("Erasing"):
            erased = ledger.deletion.erase(entity, value or "", dry_run=dry_run)
    typer.echo(f"{'Would erase' if dry_run else 'Erased'} {erased.payments:,} payments.")
    if erased.advice:
        typer.echo(erased.advice)
