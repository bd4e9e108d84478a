"""Whether the first rule that `fraudgate policy suggest` proposes saves money on the following week.

    python benchmarks/suggestions.py /some/folder --seeds 6 7 8 9 10 --patterns new own none
    python benchmarks/suggestions.py /some/folder --seeds 101 --patterns new --time 1000000

A bundle is trained on 40 simulated days, and a ledger records the later ones. A pattern begins on day 55. Every fraud
is reported three days after it was paid, and the command runs when the pattern's 30th report arrives. The folder keeps
the bundles and ledgers for the next run. Costs come from the environment.
"""

import argparse
import json
import os
import resource
import shutil
import sqlite3
import subprocess
import sys
import time
import tomllib
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl

from fraudgate import Gate, Scorer
from fraudgate.bundles.bundle import Bundle
from fraudgate.decisions.backtest import backtest
from fraudgate.decisions.loading import PolicyText
from fraudgate.inputs.labels import read_events
from fraudgate.jobs import cases
from fraudgate.ledger import Ledger
from fraudgate.ledger.payments import Entry
from fraudgate.settings import Settings
from fraudgate.times import DAY
from fraudgate_training.data import simulation

TRAINING_DAYS, PATTERN_DAY, DAYS, REPORTS, REPORT_DAYS = 40, 55, 72, 30, 3
FIELDS = ("transaction_id", "time", "card", "merchant", "category", "channel", "amount", "abroad")


def command(*arguments, cwd, **settings):
    line, given = [sys.executable, "-m", "fraudgate", *map(str, arguments)], os.environ | settings
    return subprocess.run(line, cwd=cwd, env=given, capture_output=True, text=True, check=True).stdout


def night_fuel(payments, seed):
    """Copied cards each buy fuel two to four times in one night, for the amounts that are usual there."""
    random, count = np.random.default_rng([seed, 2]), 4 * (DAYS - PATTERN_DAY)
    burst = np.repeat(np.arange(count), random.integers(2, 5, count))
    start = payments["time"].dt.truncate("1d").min()
    seconds = random.integers(PATTERN_DAY, DAYS, count)[burst] * DAY + random.uniform(1, 5, len(burst)) * 3600
    fuel = payments.filter(category="fuel", channel="in_store", is_fraud=0)
    cards = payments["card"].unique().sort()
    return fuel[random.integers(fuel.height, size=len(burst))].with_columns(
        transaction_id=pl.format("own{}", pl.int_range(pl.len())),
        time=pl.Series([start + timedelta(seconds=int(each)) for each in seconds]),
        card=cards.gather(random.integers(len(cards), size=count)[burst]),
        is_fraud=pl.lit(1, pl.Int8),
        pattern=pl.lit("new_pattern"),
    )


def simulated(pattern, seed):
    """The payments, and when the command runs."""
    made = simulation.simulate(days=DAYS, seed=seed, new_pattern_day=PATTERN_DAY if pattern == "new" else None)
    made = made.with_columns(pl.col("time").str.to_datetime(time_zone="UTC"))
    if pattern == "own":
        made = pl.concat([made, night_fuel(made, seed)]).sort("time", maintain_order=True)
    if pattern == "none":
        return made, made["time"].min() + timedelta(days=PATTERN_DAY + 6)
    return made, made.filter(pattern="new_pattern")["time"][REPORTS - 1] + timedelta(days=REPORT_DAYS)


def record(folder, bundle, payments, now):
    """The times are moved up to the present, so that the last days' approvals are pending."""
    shift = timedelta(days=(time.time() - now.timestamp()) // DAY)
    payments, now = payments.with_columns(pl.col("time") + shift), now + shift
    live = pl.col("time") >= payments["time"].min() + timedelta(days=TRAINING_DAYS)
    payments.filter(~live).write_parquet(folder / "backfill.parquet")
    command("backfill", "backfill.parquet", "--model", bundle, cwd=folder)
    waiting = payments.filter(live, is_fraud=1).select("transaction_id", due=pl.col("time") + timedelta(REPORT_DAYS))
    with Ledger(folder / "fraudgate.db") as ledger:
        gate = Gate(Scorer(Bundle.read(bundle), costs=Settings.load().costs), ledger)
        gate.announce("benchmark")
        for _, batch in payments.filter(live).group_by_dynamic("time", every="2h"):
            gate.score_batch(batch.select(FIELDS).to_dicts())
            events = json.dumps(batch.select("transaction_id", type="outcome").to_dicts()).encode()
            ledger.events.submit([read_events(events, gate.scorer.schema)])
            is_due = pl.col("due") <= (now if batch["time"].max() == payments["time"].max() else batch["time"].max())
            for name, due in waiting.filter(is_due).iter_rows():
                gate.feedback(name, is_fraud=True, reported_at=due.timestamp())
            waiting = waiting.filter(~is_due)


def prepare(root, pattern, seed):
    folder, bundle = root / f"{pattern}-{seed}", root / f"bundle-{seed}"
    payments, now = simulated(pattern, seed)
    if not bundle.exists():
        early = payments.filter(pl.col("time") < payments["time"].min() + timedelta(days=TRAINING_DAYS))
        early.write_parquet(data := root / f"training-{seed}.parquet")
        (root / "schema.toml").write_text('label_maturity = "7d"\n' + simulation.SCHEMA)
        command("train", data, "--schema", "schema.toml", "--out", bundle, "--models", "xgboost", cwd=root)
    if not (folder / "truth.parquet").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        record(folder, bundle, so_far := payments.filter(pl.col("time") <= now), now)
        # In the file, as in a table of chargebacks, a fraud that is not yet reported is marked as legitimate.
        is_reported = pl.col("time") <= now - timedelta(days=REPORT_DAYS)
        so_far.with_columns(pl.col("is_fraud") * is_reported).write_parquet(folder / "labelled.parquet")
        payments.filter(pl.col("time") <= now + timedelta(days=7)).write_parquet(folder / "truth.parquet")
    return folder, bundle, now


def next_week(folder, bundle, now, policy):
    """The backtest of the first rule alone, on the true labels."""
    first = "[[rule]]" + policy.split("[[rule]]")[1]
    scorer = Scorer(Bundle.read(bundle), costs=Settings.load().costs).under(PolicyText(first), None)
    found = list(cases.cases_in_file(scorer, folder / "truth.parquet"))
    is_later = np.concatenate([each.times for each in found]) > now.timestamp()
    result = backtest(cases.scored(found, scorer.policy).take(is_later), [])
    step = next(each for each in result.steps if each.kind == "rule")
    return f"{step.adds.measured:+,.0f} of {result.model_alone.cost.measured:,.0f} ({step.frauds} frauds, {step.good} good)"


def time_on_copies(folder, size):
    """Each decision is copied, with its label, until the ledger has that many."""
    large = folder.with_name(f"{folder.name}-{size}")
    if not large.exists():
        shutil.copytree(folder, large)
        with closing(sqlite3.connect(large / "fraudgate.db")) as database, database:
            query = "SELECT MIN(seq), MAX(seq) FROM payments WHERE decision IS NOT NULL"
            first, last = database.execute(query).fetchone()
            copied, step = ", ".join(Entry._fields[1:]), last - first + 1
            named = [row[1] for row in database.execute("PRAGMA table_info(labels)")]
            kept = ", ".join(name for name in named if name not in ("seq", "payment"))
            for offset in range(step, size + step, step):
                database.execute(
                    f"INSERT INTO payments (seq, id, {copied}) SELECT seq + ?1, id || '-' || ?1, {copied} FROM payments WHERE seq BETWEEN ?2 AND ?3",
                    [offset, first, last],
                )
                database.execute(
                    f"INSERT INTO labels (payment, {kept}) SELECT payment + ?, {kept} FROM labels WHERE payment BETWEEN ? AND ?",
                    [offset, first, last],
                )
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    rules = command("policy", "suggest", "--last", size, cwd=large).count("[[rule]]")
    seconds, after = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    busy = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(
        f"{size:,} payments: {rules} rules in {seconds:.1f} s ({busy:.1f} s of CPU), at most {after.ru_maxrss / 1024:.0f} MB"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[6, 7, 8, 9, 10])
    parser.add_argument("--patterns", nargs="+", choices=["new", "own", "none"], default=["new", "own", "none"])
    parser.add_argument("--sources", nargs="*", choices=["ledger", "file"], default=["ledger", "file"])
    parser.add_argument("--time", type=int, metavar="PAYMENTS", help="Time the command on a ledger of this size.")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for pattern in options.patterns:
        for seed in options.seeds:
            folder, bundle, now = prepare(options.folder.resolve(), pattern, seed)
            if options.time:
                time_on_copies(folder, options.time)
                continue
            for source in options.sources:
                if source == "file":
                    policy = command(
                        "policy", "suggest", "labelled.parquet", "--model", bundle, cwd=folder, FRAUDGATE_LEDGER="off"
                    )
                else:
                    policy = command("policy", "suggest", cwd=folder)
                rules = tomllib.loads(policy).get("rule", [])
                outcome = f"{next_week(folder, bundle, now, policy)}: {rules[0]['when']}" if rules else ""
                print(f"{pattern}, seed {seed}, {source}: {len(rules)} rules. {outcome}", flush=True)


if __name__ == "__main__":
    main()
