"""How many legitimate payments the guards stop, and how much of an attack. No model is fitted.

python benchmarks/guards.py legitimate FOLDER            # limits from the first 70% by time, measured on the rest
python benchmarks/guards.py legitimate FOLDER --earlier  # the same within that first 70%, for choosing margins
python benchmarks/guards.py reports FOLDER               # the cost of frauds that are reported a day after they are paid
python benchmarks/guards.py attacks FOLDER

FOLDER holds handbook.parquet, sparkov.csv.gz, ecommerce.csv and creditcard.csv.gz.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from fraudgate.inputs.schema import SchemaFile
from fraudgate.times import DAY, iso
from fraudgate_training.data import dataset, simulation
from fraudgate_training.data.proposal import propose
from fraudgate_training.fitting.guards import fit_guards, stopped_by
from history_accuracy import HANDBOOK, SPARKOV

WITH_DEVICES = simulation.SCHEMA.replace('merchant = "merchant"', 'device = "device"\nmerchant = "merchant"')


def load(data, schema):
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(data, pl.DataFrame):
            data.write_parquet(Path(folder, "payments.parquet"))
            data = Path(folder, "payments.parquet")
        Path(folder, "schema.toml").write_text(schema or "")
        return dataset.load(data, SchemaFile.read(Path(folder, "schema.toml")) if schema else None)


def simulated(seed, **size):
    """Each card has a device, and some share theirs with another card. No device has seen card testing."""
    made = simulation.simulate(seed=seed, **size).filter(pl.col("pattern").ne_missing("card_testing"))
    return made.with_columns(device=pl.format("d{}", pl.col("card").rank("dense") * 4 // 5))


def in_order(rows):
    return rows if rows.payments.times is None else rows.take(np.argsort(rows.payments.times, kind="stable"))


def held_out(title, rows):
    """The payers are inferred without the later rows too."""
    cut = round(0.7 * len(rows))
    guarding = fit_guards(rows.take(np.arange(cut)))
    later = cut + (rows.labels[cut:] == 0).nonzero()[0]
    stopped, by_any = stopped_by(guarding.guards, rows, later, {})
    print(f"{title}: {by_any:,} of {len(later):,} stopped, {by_any / len(later) * 1e4:.2f} in 10,000.")
    print("   ", guarding.payers, {name: count for name, count in stopped.items() if count})
    print("   ", guarding.limits, flush=True)


def legitimate(options):
    folder = options.folder
    sources = {
        "Sparkov": lambda: load(folder / "sparkov.csv.gz", SPARKOV),
        "ecommerce.csv": lambda: load(folder / "ecommerce.csv", propose(folder / "ecommerce.csv")),
        "ULB": lambda: load(folder / "creditcard.csv.gz", None),
        "Handbook": lambda: load(folder / "handbook.parquet", HANDBOOK),
    }
    for seed in range(100, 103) if options.earlier else range(5):
        sources[f"simulate, seed {seed}"] = lambda seed=seed: load(simulation.simulate(seed=seed), simulation.SCHEMA)
    for title, read in sources.items():
        rows = in_order(read())
        held_out(title, rows.take(np.arange(round(0.7 * len(rows)))) if options.earlier else rows)
        if title in ("Sparkov", "ULB") or title.endswith("0"):
            small = fit_guards(rows.take(np.arange(1000)))
            later = 1000 + (rows.labels[1000 : round(len(rows) * (0.7 if options.earlier else 1))] == 0).nonzero()[0]
            print(f"    From its first 1,000 rows: {stopped_by(small.guards, rows, later, {})[1]} of {len(later):,}.")


def reports(options):
    sources = {
        "simulate, seed 0": (simulation.simulate(), simulation.SCHEMA, "time"),
        "Sparkov": (
            pl.read_csv(options.folder / "sparkov.csv.gz", infer_schema=False),
            SPARKOV,
            "trans_date_trans_time",
        ),
    }
    for title, (frame, schema, time) in sources.items():
        day_after = pl.col(time).str.to_datetime(time_zone="UTC").dt.epoch("s") + int(DAY)
        frame = frame.with_columns(reported=pl.when(pl.col("is_fraud").cast(pl.Int8) == 1).then(day_after))
        held_out(title, in_order(load(frame, f'label_time = "reported"\n{schema}')))


def burst(start, seconds, size, **cells):
    moments = [iso(int(start + seconds * at / size)) for at in range(size)]
    return pl.DataFrame({"time": moments}).with_columns(**cells)


def attacks(options):
    number = pl.int_range(pl.len())
    for seed in range(2):
        usual = simulated(seed)
        guards = fit_guards(before := load(usual, WITH_DEVICES)).guards
        start, last = before.payments.times.max() + 1, usual.row(-1, named=True)
        stolen = {"card": pl.format("stolen-{}", number), "device": pl.lit("attacker")}
        busiest = usual.filter(pl.col("merchant") == pl.col("merchant").mode().first())
        size = 20 * busiest.height // 60
        buyers = usual.unique("card").sort("card").sample(size, with_replacement=True, seed=seed)
        cases = {
            "300 cards on one device in 10 minutes": burst(start, 600, 300, **stolen),
            "300 cards on one device in 24 hours": burst(start, DAY, 300, **stolen),
            "one card 300 times in 10 minutes": burst(start, 600, 300),
            "one card 300 times in 24 hours": burst(start, DAY, 300),
            "a sale at 20 times the busiest merchant's day": burst(
                start, DAY, size, card=buyers["card"], device=buyers["device"], merchant=pl.lit(busiest["merchant"][0])
            ),
        }
        for title, added in cases.items():
            rest = {name: pl.lit(last[name], kind) for name, kind in usual.schema.items() if name not in added.columns}
            added = added.with_columns(
                **rest | {"transaction_id": pl.format("a{}", number), "is_fraud": pl.lit(0, pl.Int8)}
            )
            rows = load(pl.concat([usual, added.select(usual.columns)]), WITH_DEVICES)
            stopped = stopped_by(guards, rows, np.arange(usual.height, len(rows)), {})[1]
            print(f"Seed {seed}, {title}: {stopped} of {added.height} stopped.", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = {part.__name__: part for part in (legitimate, reports, attacks)}
    parser.add_argument("part", choices=parts)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--earlier", action="store_true")
    options = parser.parse_args()
    parts[options.part](options)


if __name__ == "__main__":
    main()
