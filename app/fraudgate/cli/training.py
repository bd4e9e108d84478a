"""Commands that make data and bundles. Their work is done by `fraudgate_training`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from fraudgate.cli.options import Data, OutFile, Seed, Since, check_writable, read_names, working
from fraudgate.errors import DataError, SettingsError

commands = typer.Typer()


@commands.command()
def train(
    data: Data,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The bundle to write.")],
    schema: Annotated[Path | None, typer.Option(metavar="FILE", help="What the columns mean.")] = None,
    label: Annotated[str | None, typer.Option(metavar="COLUMN", help="Default: the schema's, or Class.")] = None,
    models: Annotated[
        str | None, typer.Option(metavar="LIST", help="Comma-separated. Default: all that are installed.")
    ] = None,
    seed: Seed = 0,
    since: Since = None,
    tune: Annotated[bool, typer.Option("--tune", help="First search for better parameters.")] = False,
    tune_seconds: Annotated[int | None, typer.Option(min=1, help="The search's time budget. Default: 600.")] = None,
    tune_trials: Annotated[int | None, typer.Option(min=1, help="The most trials for each model. Default: 40.")] = None,
    without_labels: Annotated[
        bool, typer.Option("--without-labels", help="Only history, guards and an anomaly score, until labels come.")
    ] = False,
) -> None:
    """Fit and calibrate models, and write a bundle. It holds a report on them."""
    from fraudgate.inputs.schema import SchemaFile
    from fraudgate.settings import Settings
    from fraudgate_training.data import dataset
    from fraudgate_training.evaluation import card, page, saving, tuning, wording
    from fraudgate_training.fitting import pipeline, unlabelled

    if (tune_seconds or tune_trials) and not tune:
        raise SettingsError("--tune-seconds and --tune-trials limit a search. Add --tune, or leave them out.")
    if without_labels and tune:
        raise SettingsError("--tune needs labels. Leave out either it or --without-labels.")
    costs, tuned_on = Settings.load().costs, None
    saving.check_destination(out)
    check_writable(out.resolve().parent)
    schema_file = SchemaFile.read(schema) if schema else None
    serve_it = f"Serve it with: fraudgate serve --model {out}"
    if without_labels:
        with working(f"Reading {data}") as progress:
            rows = dataset.load(data, schema_file, label=label, since=since, needs_labels=False)
            progress.step("Setting the guards and the anomaly score")
            saving.save_unlabelled(first := unlabelled.train(rows, seed=seed), out)
        if models:
            typer.echo("--models is not used: without labels, only the Gaussian detector can be fitted.", err=True)
        typer.echo(f"{card.unlabelled_summary(first)}\n\n{serve_it}")
        return
    chosen, ensemble = pipeline.choose(read_names(models))
    with working(f"Reading {data}") as progress:
        rows = dataset.load(data, schema_file, label=label, since=since, seed=seed)
        if tune:
            chosen, tuned_on, notes = tuning.tune(
                rows,
                chosen,
                seconds=tune_seconds or 600,
                most_trials=tune_trials or 40,
                seed=seed,
                on_step=progress.step,
            )
            rows = replace(rows, notes=rows.notes + notes)
        training = pipeline.train(rows, chosen, ensemble=ensemble, seed=seed, on_step=progress.step)
        progress.step("Writing the report")
        report = saving.save(training, out, costs=costs, tuned_on=tuned_on)
    typer.echo(f"{card.summary(training)}\n\n{wording.summary(report)}\n")
    typer.echo(f"The full report is {out / page.PAGE}\n{serve_it}")


@commands.command("schema")
def propose_schema(
    data: Data,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="A new file. Default: standard output.")] = None,
) -> None:
    """Propose a schema file to edit."""
    from fraudgate.atomic import replacing
    from fraudgate_training.data.proposal import propose

    if out is None:
        typer.echo(propose(data), nl=False)
        return
    if out.exists():
        raise DataError(f"{out} exists and would be lost. Give --out another name.")
    check_writable(out.parent)
    with replacing(out) as draft:
        draft.write_text(propose(data), encoding="utf-8")
    typer.echo(f"Wrote {out}. Read it and correct it before you train.")


@commands.command()
def fetch(
    name: Annotated[Literal["ulb"], typer.Argument(help="The data set.")],
    out: Annotated[Path, typer.Option(metavar="FILE")] = Path("data/creditcard.csv"),
    url: Annotated[str | None, typer.Option(help="A mirror of the same file.")] = None,
) -> None:
    """Download the public ULB file and check its SHA-256."""
    from fraudgate_training.data import ulb

    if out.suffix.lower() != ".csv" or out.is_dir():
        raise DataError("--out must be a file name that ends in .csv.")
    check_writable(out.parent)
    with working(f"Fetching {name}", "bytes") as progress:
        ulb.fetch(out, url or ulb.URL, progress.advance)
    typer.echo(f"Wrote {out}.\n{ulb.CREDIT}")


@commands.command()
def simulate(
    out: OutFile,
    schema: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Its schema. Default: beside it, ending in .toml.")
    ] = None,
    days: Annotated[int, typer.Option(min=1, max=3650)] = 60,
    cards: Annotated[int, typer.Option(min=10, max=10_000_000)] = 1000,
    merchants: Annotated[int | None, typer.Option(min=5, help="Default: a third as many as cards.")] = None,
    start: Annotated[str, typer.Option(metavar="DATE", help="The first day.")] = "2025-01-01",
    new_pattern_day: Annotated[
        int | None, typer.Option(min=0, help="The day, from 0, on which a new kind of fraud starts.")
    ] = None,
    seed: Seed = 0,
) -> None:
    """Write made-up payments, and their schema. They hold several kinds of fraud."""
    from fraudgate_training.data import simulation

    schema = schema or out.with_name(out.name.partition(".")[0] + ".toml")
    check_writable(out.parent)
    with working("Simulating"):
        payments = simulation.simulate(
            days=days, cards=cards, merchants=merchants, start=start, new_pattern_day=new_pattern_day, seed=seed
        )
        simulation.write(payments, out, schema)
    typer.echo(f"Wrote {payments.height:,} payments, {payments['is_fraud'].sum():,} of them frauds, to {out}.")
    typer.echo(f"Wrote their schema to {schema}.")
