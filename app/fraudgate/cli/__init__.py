"""The `fraudgate` command. Each command imports what it needs when it runs, so that --help is quick."""

import gc
import signal
import sys
from typing import Annotated

import typer

from fraudgate.cli import changes, evidence, keys, learning, lists, policy, records, scoring, training, whatif
from fraudgate.cli.mistakes import message_for

app = typer.Typer(
    help="Real-time card-fraud scoring: a calibrated probability, the least-cost decision and the reasons.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for group in (scoring, training, evidence, records, changes, whatif, learning):
    app.add_typer(group.commands)
app.add_typer(policy.commands, name="policy")
app.add_typer(lists.commands, name="list")
app.add_typer(keys.commands, name="keys")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"fraudgate {version('fraudgate')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Typer takes the options that belong to no command from here."""


def main() -> None:
    stopped_by: list[int] = []

    def stop(number: int, _frame: object) -> None:
        """Exit by an exception, so that half-written files are removed. `serve` later sets its own handlers."""
        stopped_by.append(number)
        sys.exit(128 + number)

    # A script's background job must go on ignoring Ctrl-C.
    caught = [number for number in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(number) is not signal.SIG_IGN]
    for number in caught:
        signal.signal(number, stop)
    # At the default threshold, garbage collection adds a second to training's imports and shows in the latency.
    gc.set_threshold(20_000, 10, 10)
    try:
        app()
    except Exception as error:
        if stopped_by:  # A library that is stopped in native code, such as DuckDB, raises an error of its own.
            sys.exit(128 + stopped_by[0])
        if message := message_for(error):
            sys.exit(f"Error: {message}")
        raise
    finally:
        for number in caught:  # An exception during Python's own shutdown would only be printed.
            signal.signal(number, signal.SIG_DFL)
        gc.freeze()  # The last collection would take a tenth of a second, over objects that are about to go anyway.
