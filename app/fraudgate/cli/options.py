"""Arguments that several commands take, how their text is read, and the progress display."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC
from pathlib import Path
from typing import Annotated

import typer

from fraudgate.errors import SettingsError
from fraudgate.inputs import values

Data = Annotated[
    Path, typer.Argument(metavar="DATA", help="A CSV, JSON Lines, Parquet or xlsx file, or a folder of Parquet parts.")
]
ModelPath = Annotated[
    Path | None,
    typer.Option(
        "--model", metavar="DIR", help="A bundle or model store. Default: FRAUDGATE_MODEL, or the ULB bundle."
    ),
]
OutFile = Annotated[Path, typer.Option(metavar="FILE", help="A .csv, .csv.gz or .parquet file to write.")]
PolicyPath = Annotated[Path, typer.Argument(metavar="FILE", help="A policy, in TOML.")]
Note = Annotated[str | None, typer.Option(metavar="TEXT", help="Why. It goes into the change log.")]
Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1, help="One seed gives one result.")]
Since = Annotated[str | None, typer.Option(metavar="TIME", help="Earlier rows only warm up history.")]

_LONGEST_DAYS = 36_500


def check_writable(folder: Path) -> None:
    """Fail now, and not after an hour's work. For a new folder, its nearest existing parent is checked."""
    from tempfile import TemporaryFile

    nearest = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    try:
        TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise SettingsError(f"Cannot write in {nearest.absolute()}: {error.strerror}. Choose another place.") from None


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        typer.echo(f"Warning: {warning}", err=True)


def read_secret() -> str:
    """From standard input, which keeps it out of the shell's history."""
    return str(typer.prompt("Value", hide_input=True)) if sys.stdin.isatty() else sys.stdin.read()


def read_names(text: str | None) -> list[str]:
    return (text or "").lower().replace(",", " ").split()


def read_share(option: str, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = -1.0
    if not 0 <= share <= 1:
        raise SettingsError(f"{option} must be a share from 0 to 1, or a percentage such as 0.1%.")
    return share


def read_seconds(option: str, text: str, *, may_be_zero: bool = False) -> float:
    try:
        seconds = values.duration(text)
    except ValueError as error:
        raise SettingsError(f"{option} {error}.") from None
    if not (seconds or may_be_zero):
        raise SettingsError(f"{option} must be above zero.")
    if seconds > _LONGEST_DAYS * values.SECONDS_IN["d"]:
        raise SettingsError(f"{option} must be at most {_LONGEST_DAYS}d.")
    return seconds


def read_instant(option: str, text: str) -> float:
    try:
        return values.instant(text, zone=UTC)
    except ValueError:
        raise SettingsError(f"{option} must be an ISO 8601 date or time, such as 2025-03-04.") from None


class Progress:
    """Shows a live line on a terminal. In a log, it prints each step, and a count every ten seconds."""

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
