"""Commands that measure models. Their work is done by `fraudgate_training`."""

import math
from pathlib import Path
from typing import Annotated

import typer

from fraudgate.cli.mistakes import reading_for
from fraudgate.cli.options import Data, ModelPath, Seed, Since, check_writable, read_names, read_share, working
from fraudgate.errors import SettingsError

commands = typer.Typer()


@commands.command()
def evaluate(
    data: Data,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write report.html and report.json.")],
    model: ModelPath = None,
    models: Annotated[
        str | None, typer.Option(metavar="LIST", help="To measure beside the one that decides. Default: all.")
    ] = None,
    since: Since = None,
    max_false_positive_rate: Annotated[str, typer.Option(metavar="SHARE", help="For an operating point.")] = "0.1%",
    max_alerts_per_day: Annotated[
        int, typer.Option(min=1, max=10**9, help="For an operating point, and the k of card precision.")
    ] = 100,
    days: Annotated[float | None, typer.Option(help="The period that DATA spans, if it has no times.")] = None,
    seed: Seed = 0,
) -> None:
    """Measure a bundle on labelled payments, at the costs in force."""
    from fraudgate.decisions.scorer import Scorer
    from fraudgate_training.evaluation import page, wording
    from fraudgate_training.evaluation.operating import Limits
    from fraudgate_training.evaluation.report import measure
    from fraudgate_training.evaluation.sample import Sample

    page.check_destination(out)
    check_writable(out)
    scorer = Scorer.load(model)
    if not scorer.bundle.manifest.gives_probabilities:
        raise SettingsError(
            f"{scorer.bundle.origin} was trained without labels, and has no fraud probability to measure. Train on "
            f"{data} instead, or measure its guards with `fraudgate policy backtest`."
        )
    if days is not None and (scorer.schema.time or not 0 < days < math.inf):
        raise SettingsError("--days must be a positive number, and is only for payments that have no time column.")
    rate = read_share("--max-false-positive-rate", max_false_positive_rate) or 0.0
    limits = Limits(false_positive_rate=rate, alerts_per_day=max_alerts_per_day, days=days)
    bundle, deciding = scorer.bundle, scorer.model.name
    with reading_for(bundle, data), working(f"Scoring {data}") as progress:
        names = [deciding, *read_names(models)] if models else []
        sample = Sample.of_file(bundle, data, models=names, since=since, seed=seed, advance=progress.advance)
        progress.step("Writing the report")
        curves = page.learning_curves(bundle)
        report = measure(sample, scorer.costs, deciding, limits=limits, learning_curves=curves, seed=seed)
        page.write(report, out)
    typer.echo("\n\n".join([wording.summary(report), *report.notes, f"The full report is {out / page.PAGE}"]))


@commands.command()
def reproduce(
    data: Data,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Keeps the results, and the scores of fitted models.")],
    parts: Annotated[
        str | None,
        typer.Option(
            metavar="LIST",
            help="Some of trees, costs, others, chronological, ratios, cleaning, weights, gaussian, cnn and dqn. "
            "Default: all.",
        ),
    ] = None,
    balanced_data: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The 2023 data set, for the balanced DQN.")
    ] = None,
) -> None:
    """Run two papers' experiments on the ULB file. Our figures are printed beside theirs."""
    from fraudgate_training.reproduction import running
    from fraudgate_training.reproduction.study import Study

    chosen = running.choose(read_names(parts), out, balanced_data)
    check_writable(out)
    with working(f"Reading {data}") as progress:
        study = Study.read(data, out, progress.step, balanced_data)
        texts = [running.run(study, name) for name in chosen]
    typer.echo("\n\n".join([*running.cautions(study), *texts, f"All results so far are in {out / running.RESULTS}"]))
