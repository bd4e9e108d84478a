"""A service with something true in every panel of its console: `python -m fraudgate_training.demo`.

The story is told in simulated days that end today. A model is trained, a new kind of fraud begins, and a second
model that has seen it runs as the shadow. Payments are then replayed faster than life, and their frauds are
reported a few simulated hours later.
"""

import heapq
import http.client
import json
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

import polars as pl
import typer

from fraudgate.bundles.bundle import Bundle
from fraudgate.cli.options import Progress, working
from fraudgate.errors import FraudgateError, SettingsError, Unavailable
from fraudgate.inputs import values
from fraudgate.inputs.schema import SchemaFile
from fraudgate.jobs.backfill import backfill
from fraudgate.ledger import Ledger
from fraudgate.monitoring.shadow import ROWS_PER_STEP
from fraudgate.times import DAY, iso
from fraudgate_training.data import simulation

# Days of the story.
NEW_PATTERN, SERVICE_STARTS, LIVE, TODAY, LAST = 40, 54, 60, 84, 86
_DAYS_FITTED = 28
SETTINGS = {
    "FRAUDGATE_MODEL": "model",
    "FRAUDGATE_SHADOW": "shadow",
    "FRAUDGATE_MONITOR_SECONDS": "1",
    "C_FN": "100",
    "C_FP": "15",
    "C_REVIEW": "4",
}
Row = dict[str, Any]


class Story:
    def __init__(self, cards: int) -> None:
        self._began = (time.time() // DAY - TODAY) * DAY
        made = simulation.simulate(days=LAST, cards=cards, start=self._time_of(0), new_pattern_day=NEW_PATTERN, seed=1)
        # The console's examples use this card and the last day of training, so a console trial finds history.
        is_example = (pl.col("card") == made["card"][0]) & (pl.col("time") < self._time_of(NEW_PATTERN))
        self._payments = made.with_columns(card=pl.when(is_example).then(pl.lit("example-card")).otherwise("card"))

    def _time_of(self, day: int) -> str:
        return iso(self._began + day * DAY)

    def between(self, first_day: int, last_day: int) -> pl.DataFrame:
        first, last = (pl.lit(self._time_of(day)) for day in (first_day, last_day))
        return self._payments.filter(pl.col("time").is_between(first, last, closed="left"))

    def prepare(self, folder: Path, progress: Progress) -> None:
        """Leave what an operator would have: two bundles, a ledger with the past in it, and a `.env`."""
        from fraudgate_training.data import dataset  # These take seconds to load, and progress shows by now.
        from fraudgate_training.fitting import pipeline

        data, schema = folder / "payments.csv", folder / "payments.toml"
        for name, last_day in (("model", NEW_PATTERN), ("shadow", SERVICE_STARTS)):
            progress.step(f"Training the {name}")
            simulation.write(self.between(0, last_day), data, schema)
            rows = dataset.load(data, SchemaFile.read(schema), since=self._time_of(last_day - _DAYS_FITTED))
            pipeline.train(rows, pipeline.choose(["xgboost"])[0]).bundle.write(folder / name)
        progress.step("Loading the cards' past payments")
        with Ledger(folder / "fraudgate.db") as ledger:
            backfill(ledger, Bundle.read(folder / "model"), data)
        (folder / ".env").write_text("".join(f"{name}={value}\n" for name, value in SETTINGS.items()))


class Acquirer:
    """Plays the payment system: it sends payments, and reports their frauds when the story's clock gets there."""

    def __init__(self, port: int) -> None:
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        self._random = random.Random(0)
        self._unreported: list[tuple[float, str]] = []

    def close(self) -> None:
        self._connection.close()

    def _call(self, path: str, body: object = None) -> Any:
        # These routes are safe to repeat, which is what a real caller does on a 503 or a dropped connection.
        for _ in range(10):
            with suppress(OSError, http.client.HTTPException):
                self._connection.request(*(("POST", path, json.dumps(body).encode()) if body else ("GET", path)))
                reply = self._connection.getresponse()
                content = json.loads(reply.read())
                if reply.status == 200:
                    return content
                if reply.status != 503:
                    raise Unavailable(f"The service refused the demo's {path}: {content['message']}")
            self.close()
            time.sleep(0.5)
        raise Unavailable("The service has stopped answering. Run the demo with --folder to keep its log.")

    def send(self, rows: list[Row]) -> None:
        payments = [{name: row[name] for name in row.keys() - {"is_fraud", "pattern", "outcome"}} for row in rows]
        if len(rows) == 1:
            self._call("/score", payments[0])
        else:
            self._call("/score/batch", {"transactions": payments})
        self._call("/events", [{"transaction_id": row["transaction_id"], "type": row["outcome"]} for row in rows])
        for row in rows:
            if row["is_fraud"]:
                # By the real clock a replayed approval is already mature, and so legitimate until it is reported.
                delay = self._random.uniform(1, 4) * 3600
                heapq.heappush(self._unreported, (_seconds(row) + delay, row["transaction_id"]))
        labels = []
        while self._unreported and self._unreported[0][0] <= _seconds(rows[-1]):
            reported_at, transaction_id = heapq.heappop(self._unreported)
            labels.append({"transaction_id": transaction_id, "is_fraud": True, "reported_at": iso(reported_at)})
        if labels:
            self._call("/feedback", labels)

    def catch_up(self, payments: pl.DataFrame) -> None:
        """Send in batches and wait for the shadow, which would skip a backlog and have nothing to compare."""
        for at, batch in enumerate(payments.iter_slices(ROWS_PER_STEP)):
            self._await_shadow(at * ROWS_PER_STEP)
            self.send(batch.to_dicts())
        self._await_shadow(payments.height)

    def _await_shadow(self, payments: int) -> None:
        for _ in range(100):
            shadow = self._call("/admin/now")["monitoring"]["shadow"]
            if shadow and shadow["scored"] + shadow["skipped"] >= payments:
                return
            time.sleep(0.05)

    def keep_sending(self, payments: pl.DataFrame, rate: float) -> None:
        """Send `rate` payments a second on average, at random intervals, and none before its own time."""
        due = time.time()
        for row in payments.iter_rows(named=True):
            due = max(max(due, time.time() - 1) + self._random.expovariate(rate), _seconds(row))
            time.sleep(max(due - time.time(), 0))
            self.send([row])


def _seconds(row: Row) -> float:
    return values.instant(row["time"], zone=None)


def _usable_port(port: int) -> int:
    """Check the port before training, so that a busy one is reported at once and not a minute later."""
    try:
        with socket.create_server(("127.0.0.1", port)) as probe:
            return int(probe.getsockname()[1])
    except OSError:
        raise SettingsError(f"Port {port} cannot be used. Choose another with --port, or 0 for any.") from None


@contextmanager
def _serving(folder: Path, port: int) -> Iterator[int]:
    """The service's process id, once it listens. The shell's settings, such as a real ledger, never reach it."""
    environment = {
        name: value for name, value in os.environ.items() if not name.upper().startswith(("FRAUDGATE_", "C_F", "C_REV"))
    }
    command, log = [sys.executable, "-m", "fraudgate", "serve", "--port", str(port)], folder / "service.log"
    with (
        log.open("w") as out,
        subprocess.Popen(command, cwd=folder, env=environment, stdout=out, stderr=out) as service,
    ):
        try:
            while '"started"' not in log.read_text():
                if service.poll() is not None:
                    raise Unavailable(f"The service did not start.\n{log.read_text().strip()}")
                time.sleep(0.1)
            yield service.pid
        finally:
            service.terminate()


def demo(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any that is free.")] = 8000,
    rate: Annotated[float, typer.Option(min=0.1, max=1000, help="Payments a second.")] = 12,
    cards: Annotated[int, typer.Option(min=150, max=20_000, help="More make better models, and a slower start.")] = 800,
    folder: Annotated[Path | None, typer.Option(metavar="DIR", help="A new folder, which is kept.")] = None,
) -> None:
    """Serve simulated cards and merchants, with live traffic and arriving labels, until Ctrl-C."""
    port = _usable_port(port)
    if folder and folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise SettingsError(f"{folder} is not an empty folder. Give --folder a new one.")
    with ExitStack() as running:
        folder = folder or Path(running.enter_context(tempfile.TemporaryDirectory(prefix="fraudgate-demo-")))
        folder.mkdir(parents=True, exist_ok=True)
        with working("Simulating cards and merchants", "payments") as progress:
            story = Story(cards)
            story.prepare(folder, progress)
            progress.step("Starting the service")
            pid = running.enter_context(_serving(folder, port))
            acquirer = running.enter_context(closing(Acquirer(port)))
            progress.step(f"Scoring {LIVE - SERVICE_STARTS} days of payments")
            acquirer.catch_up(story.between(SERVICE_STARTS, LIVE))
        typer.echo(
            f"\nThe console is at http://127.0.0.1:{port}/\n\n"
            f"To apply other costs, edit {folder / '.env'} and run: kill -HUP {pid}\nPress Ctrl-C to stop."
        )
        with suppress(KeyboardInterrupt):
            acquirer.keep_sending(story.between(LIVE, LAST), rate)


def main() -> None:
    # These signals then exit as Ctrl-C does, which stops the service and removes the folder.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(0))
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.command()(demo)
    try:
        app()
    except (FraudgateError, OSError) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
