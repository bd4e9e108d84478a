"""Arguments that several commands take, and their progress display."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

Data = Annotated[Path, typer.Argument(metavar="DATA", help="A CSV (plain or .gz) or Parquet file.")]
ModelPath = Annotated[
    Path | None,
    typer.Option(
        "--model", metavar="DIR", help="A bundle or model store. Default: FRAUDGATE_MODEL, or the ULB bundle."
    ),
]
OutFile = Annotated[Path, typer.Option(metavar="FILE", help="A .csv, .csv.gz or .parquet file to write.")]
Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1, help="One seed gives one result.")]


class Progress:
    """A live line on a terminal. In a log, each step on a line, and a count every ten seconds."""

    def __init__(self, unit: str) -> None:
        from rich import progress
        from rich.console import Console

        console = Console(stderr=True)
        self.display = progress.Progress(
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description}", markup=False),
            progress.TimeElapsedColumn(),
            console=console,
            transient=True,
            disable=not console.is_terminal,
        )
        self._task = self.display.add_task("", total=None)
        self._unit, self._step, self._logged_at = unit, "", 0.0
        self.done = 0

    def step(self, text: str) -> None:
        self._step = text
        self._show(text, log=True)

    def advance(self, count: int) -> None:
        self.done += count
        elapsed = self.display.tasks[0].elapsed or 0.0
        if due := elapsed > self._logged_at + 10:
            self._logged_at = elapsed
        self._show(f"{self._step}: {self.done:,} {self._unit}", log=due)

    def _show(self, text: str, *, log: bool) -> None:
        self.display.update(self._task, description=text)
        if log and self.display.disable:
            typer.echo(text, err=True)


@contextmanager
def working(step: str, unit: str = "rows") -> Iterator[Progress]:
    progress = Progress(unit)
    if not progress.display.disable:
        progress.display.start()
    try:
        progress.step(step)
        yield progress
    finally:
        if not progress.display.disable:
            progress.display.stop()
