"""Commands that keep a model up to date."""

import json
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fraudgate.cli.options import Note, Seed, read_names, read_seconds, warn, working
from fraudgate.cli.records import ledger_if_any
from fraudgate.errors import LedgerError, SettingsError, Unavailable

if TYPE_CHECKING:
    from fraudgate.bundles.store import Move, Store
    from fraudgate.ledger import Actor, Ledger
    from fraudgate.settings import Settings

commands = typer.Typer()
StorePath = Annotated[
    Path | None, typer.Option("--model", metavar="STORE", help="A model store. Default: FRAUDGATE_MODEL.")
]


@commands.command()
def learn(
    model: StorePath = None,
    every: Annotated[str | None, typer.Option(metavar="SPAN", help="Go on for good, such as every 6h.")] = None,
    promote: Annotated[bool, typer.Option("--promote", help="Promote each challenger that passes the test.")] = False,
    models: Annotated[str | None, typer.Option(metavar="LIST", help="Default: xgboost, and dqn if installed.")] = None,
    window: Annotated[str, typer.Option(metavar="SPAN", help="How far back to learn from.")] = "60d",
    trial: Annotated[str, typer.Option(metavar="SPAN", help="The newest labels, kept back for the test.")] = "3d",
    afresh: Annotated[bool, typer.Option("--afresh", help="Start the DQN anew, and take every label as new.")] = False,
    seed: Seed = 0,
    note: Note = None,
) -> None:
    """Learn a challenger from the ledger's new labels. It goes into the model store."""
    from fraudgate.bundles.store import Overtaken, Store
    from fraudgate.ledger import Actor, Ledger
    from fraudgate.settings import Settings

    if note and not promote:
        raise SettingsError("--note gives the reason for a promotion. Add --promote, or leave it out.")
    actor = Actor.of_this_process(note or "learn --promote")
    pause = None if every is None else read_seconds("--every", every)
    window_seconds, test_seconds = read_seconds("--window", window), read_seconds("--trial", trial)
    settings = Settings.load(model=model)
    store = Store.open(settings.model)
    with store.learning(), Ledger.open(settings, create=False) as ledger:
        from fraudgate_training.learning.learner import Learner

        while True:
            started = time.time()
            try:
                with working("Learning") as progress:
                    learner = Learner(
                        store=store,
                        ledger=ledger,
                        # Costs may have changed since the last round, and the service with them.
                        settings=Settings.load(model=model),
                        models=read_names(models),
                        window_seconds=window_seconds,
                        test_seconds=test_seconds,
                        seed=seed,
                        on_step=progress.step,
                        advance=progress.advance,
                    )
                    typer.echo(learner.learn(started, afresh=afresh).account)
                    afresh = False
                    if promote and (tested := learner.promote(started)):
                        typer.echo(f"{tested} {'Promoted' if tested.passed else 'Not promoted'}.")
                        if tested.passed:
                            _record(_tested_move(store, tested._asdict()), store, actor, ledger, settings)
            except (Unavailable, Overtaken) as error:
                if pause is None:
                    raise
                typer.echo(f"{error} The next round will try again.", err=True)
            if pause is None:
                return
            time.sleep(max(started + pause - time.time(), 0))


@commands.command()
def promote(
    bundle: Annotated[Path | None, typer.Argument(metavar="BUNDLE", help="Default: the store's challenger.")] = None,
    model: StorePath = None,
    force: Annotated[bool, typer.Option("--force", help="Without the test. The record says so.")] = False,
    note: Note = None,
) -> None:
    """Make a challenger current, if it costs less. It is tested on later payments. A new folder becomes a store."""
    from fraudgate.bundles.bundle import Bundle
    from fraudgate.bundles.store import Store, StoreError
    from fraudgate.jobs.promotion import promote_if_better, servable
    from fraudgate.ledger import Actor, Ledger
    from fraudgate.settings import Settings

    settings, actor = Settings.load(model=model), Actor.of_this_process(note)
    store = Store.open(settings.model, create=bundle is not None)
    if (folder := bundle or store.challenger) is None:
        raise StoreError(f"{store.path} has no challenger. Run `fraudgate learn`, or name a bundle.")
    challenger, current = Bundle.read(folder), store.current
    if force or current is None:
        with ledger_if_any(settings) as ledger:
            servable(challenger, settings, ledger)
            _record(store.promote(challenger, over=current), store, actor, ledger, settings)
    else:
        with Ledger.open(settings, create=False) as ledger, working("Testing the challenger") as progress:
            tested = promote_if_better(store, challenger, ledger, settings, now=time.time(), advance=progress.advance)
            if tested.passed:
                _record(_tested_move(store, tested._asdict()), store, actor, ledger, settings)
        if not tested.passed:
            raise StoreError(f"Bundle {challenger.version} was not promoted. {tested}")
        typer.echo(tested)
    place = store.path if current else f"a new model store, {store.path}"
    typer.echo(f"Bundle {challenger.version} is now the current one of {place}.")


@commands.command()
def rollback(model: StorePath = None, note: Note = None) -> None:
    """Go back to the bundle from before the latest promotion. Repeat it to go further back."""
    from fraudgate.bundles.store import Store
    from fraudgate.jobs.promotion import servable
    from fraudgate.ledger import Actor
    from fraudgate.settings import Settings

    settings, actor = Settings.load(model=model), Actor.of_this_process(note)
    store = Store.open(settings.model)
    with ledger_if_any(settings) as ledger:
        move = store.rollback(lambda bundle: servable(bundle, settings, ledger))
        _record(move, store, actor, ledger, settings)
    typer.echo(f"Bundle {move.after} is the current one of {store.path} again, in place of {move.before}.")


def _tested_move(store: "Store", evidence: dict[str, float]) -> "Move":
    """It is found by its evidence, since someone else may have moved the pointer again already."""
    return next(move for move in reversed(store.moves()) if move.evidence == evidence)


def _record(move: "Move", store: "Store", actor: "Actor", ledger: "Ledger | None", settings: "Settings") -> None:
    """The move stands even if it cannot be logged, since a rollback must be possible while the ledger is down."""
    old = json.dumps({"bundle": move.before}) if move.before else None
    evidence = move.evidence or ("untested" if move.action == "promote" else None)
    new = {"bundle": move.after, "action": move.action, "store": str(store.path.absolute()), "evidence": evidence}
    cause = "There is no ledger yet, or it cannot be reached."
    try:
        if ledger:
            ledger.changes.add(actor, "promotion", move.after, old, json.dumps(new))
            return
    except (LedgerError, Unavailable) as error:
        cause = str(error)
    if not settings.ledger_is_off:
        warn([f"This move is in the model store's log.jsonl, but not in the ledger's change log. {cause}"])
