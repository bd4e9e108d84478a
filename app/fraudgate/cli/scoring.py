"""Commands that answer with a bundle."""

import os
import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fraudgate.cli.mistakes import reading_for
from fraudgate.cli.options import Data, ModelPath, OutFile, check_writable, warn, working
from fraudgate.cli.records import opened

if TYPE_CHECKING:
    from fraudgate.decisions.scorer import Scorer

commands = typer.Typer()


@commands.command()
def serve(
    model: ModelPath = None,
    host: Annotated[str, typer.Option(help="Any address but loopback needs keys.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any that is free.")] = 8000,
    workers: Annotated[int, typer.Option(min=1, max=256, help="Processes; one for each core.")] = 1,
) -> None:
    """Answer POST /score. SIGHUP reloads .env and the bundle."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # Nothing has been read yet, so there is nothing to reload.
    # NumPy's linear algebra is never used here, and would start a thread for each of the host's cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from fraudgate.server.supervisor import Supervisor

    Supervisor(model=model, host=host, port=port, workers=workers).run()


@commands.command()
def score(
    data: Data,
    out: OutFile,
    model: ModelPath = None,
    with_ledger: Annotated[bool, typer.Option("--with-ledger", help="Apply the ledger's policy and lists.")] = False,
) -> None:
    """Score a file: one row out for each row in. History comes from the file, and nothing is recorded."""
    from fraudgate.decisions.scorer import Scorer
    from fraudgate.jobs.scoring import score_file

    check_writable(out.parent)
    scorer = _under_the_ledgers_policy(model) if with_ledger else Scorer.load(model)
    with reading_for(scorer.bundle, data), working(f"Scoring {data}") as progress:
        warnings = score_file(scorer, data, out, progress.advance)
    warn(f"{data}: {warning}" for warning in warnings)
    policy = f" and policy {scorer.policy.version}" if scorer.policy.version else ""
    typer.echo(f"Scored {progress.done:,} rows with {scorer.model.name} {scorer.bundle.version}{policy} into {out}.")


def _under_the_ledgers_policy(model: Path | None) -> "Scorer":
    from fraudgate.bundles.bundle import Bundle
    from fraudgate.jobs.promotion import servable
    from fraudgate.settings import Settings

    settings = Settings.load(model=model)
    with opened(settings, create=False) as ledger:
        return servable(Bundle.read(settings.model), settings, ledger)
