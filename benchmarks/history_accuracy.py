"""How good history bundles are, through `fraudgate train` and `fraudgate score` with their defaults.

python benchmarks/history_accuracy.py handbook handbook.parquet  # the Handbook's four folds
python benchmarks/history_accuracy.py sparkov sparkov.csv.gz     # the first 70% by time, then the rest
python benchmarks/history_accuracy.py features handbook.parquet --copies 10  # time and memory
"""

import argparse
import resource
import tempfile
import time
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import average_precision_score, roc_auc_score

from harness import run

HANDBOOK = """
label = "TX_FRAUD"
id = "TRANSACTION_ID"
time = "TX_DATETIME"
timezone = "UTC"
amount = "TX_AMOUNT"
label_delay = "7d"
ignore = ["TX_FRAUD_SCENARIO", "TX_TIME_SECONDS", "TX_TIME_DAYS"]

[entities]
card = "CUSTOMER_ID"
terminal = "TERMINAL_ID"
"""
SPARKOV = """
label = "is_fraud"
time = "trans_date_trans_time"
timezone = "UTC"
amount = "amt"
label_delay = "7d"
categorical = ["category"]
ignore = ["trans_num", "state", "zip", "lat", "long", "city_pop", "merch_lat", "merch_long"]

[entities]
card = "cc_num"
merchant = "merchant"
"""


def scores(schema, train, replayed, models, *options):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "schema.toml").write_text(schema)
        train.write_parquet(f"{folder}/train.parquet")
        replayed.write_parquet(f"{folder}/all.parquet")
        summary = run(
            "train", "train.parquet", "--schema", "schema.toml", "--out", "b", "--models", models, *options, cwd=folder
        )
        run("score", "all.parquet", "--model", "b", "--out", "scores.parquet", cwd=folder)
        default = summary.partition(" (default)")[0].split()[-1]
        return replayed.with_columns(p=pl.read_parquet(f"{folder}/scores.parquet")["fraud_probability"]), default


def card_precision(test, top=100):
    """Each day's precision among the cards that score highest, leaving out those caught on earlier days."""
    caught, daily = [], []
    for day in sorted(test["TX_TIME_DAYS"].unique()):
        cards = test.filter(pl.col("TX_TIME_DAYS") == day, ~pl.col("CUSTOMER_ID").is_in(caught))
        cards = (
            cards.group_by("CUSTOMER_ID")
            .agg(pl.max("p", "TX_FRAUD"))
            .sort("p", "CUSTOMER_ID", descending=True)
            .head(top)
        )
        caught += cards.filter(TX_FRAUD=1)["CUSTOMER_ID"].to_list()
        daily.append(cards["TX_FRAUD"].sum() / top)
    return np.mean(daily)


def handbook_test_rows(scored, start):
    day, days = pl.col("TX_TIME_DAYS"), []
    for today in range(start + 14, start + 21):
        known = scored.filter(day.is_between(start, today - 8), TX_FRAUD=1)["CUSTOMER_ID"].to_list()
        days.append(scored.filter(day == today, ~pl.col("CUSTOMER_ID").is_in(known)))
    return pl.concat(days)


def handbook(options):
    data, day, figures = pl.read_parquet(options.data), pl.col("TX_TIME_DAYS"), []
    for start in options.starts:
        since = date(2018, 4, 1) + timedelta(start)
        scored, default = scores(
            HANDBOOK, data.filter(day < start + 7), data.filter(day < start + 21), options.models, "--since", since
        )
        test = handbook_test_rows(scored, start)
        figures.append(
            [
                roc_auc_score(test["TX_FRAUD"], test["p"]),
                average_precision_score(test["TX_FRAUD"], test["p"]),
                card_precision(test),
            ]
        )
        print(
            f"day {start}, {default}, {test.height:,} rows, {test['TX_FRAUD'].sum()} frauds:",
            np.round(figures[-1], 4),
            flush=True,
        )
    print("ROC AUC {:.4f}, average precision {:.4f}, card precision@100 {:.4f}".format(*np.mean(figures, axis=0)))


def sparkov(options):
    data = pl.read_csv(options.data, infer_schema=False).sort("trans_date_trans_time", maintain_order=True)
    cut = int(0.7 * data.height)
    scored, default = scores(SPARKOV, data[:cut], data, options.models)
    print(
        f"{default}: average precision {average_precision_score(scored[cut:]['is_fraud'].cast(int), scored[cut:]['p']):.4f}"
    )


def features(options):
    """Each copy of the data follows the last in time, with the same cards and terminals."""
    from fraudgate.inputs.files.records import read_all
    from fraudgate.inputs.files.table import Table
    from fraudgate.inputs.schema import SchemaFile
    from fraudgate.jobs.scoring import history_of
    from fraudgate_training.data.columns import resolve

    with tempfile.TemporaryDirectory() as folder:
        data, path = pl.scan_parquet(options.data), Path(folder, "copies.parquet")
        Path(folder, "schema.toml").write_text(HANDBOOK)
        pl.concat(
            data.with_columns(pl.col("TX_DATETIME") + timedelta(183 * copy), pl.col("TRANSACTION_ID") + copy * 10**7)
            for copy in range(options.copies)
        ).sink_parquet(path)
        started, table = time.perf_counter(), Table(path)
        schema = resolve(table, SchemaFile.read(Path(folder, "schema.toml")))
        matrix = history_of(read_all(table, schema), table, schema)
        seconds, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(
        f"{len(matrix):,} rows read and given {matrix.shape[1]} features in {seconds:.1f} s, with a peak of {peak:.2f} GB"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["handbook", "sparkov", "features"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--models", default="xgboost,extra_trees,gaussian,ensemble")
    parser.add_argument("--starts", type=int, nargs="+", default=[115, 122, 129, 136], help="each fold's first day")
    parser.add_argument("--copies", type=int, default=1)
    options = parser.parse_args()
    globals()[options.part](options)
