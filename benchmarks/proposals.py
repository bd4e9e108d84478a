"""How well the schema that `fraudgate schema` proposes does, with no line edited.

python benchmarks/proposals.py ecommerce.csv --seeds 5  # the first 70% by purchase time, then the rest
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import xgboost
from sklearn.metrics import average_precision_score

from harness import run


def proposed(data, earlier, since, seed, folder):
    schema, bundle, report = folder / "schema.toml", folder / f"bundle-{seed}", folder / f"report-{seed}"
    if not schema.exists():
        run("schema", earlier, "--out", schema, cwd=folder)
    run("train", earlier, "--schema", schema, "--out", bundle, "--models", "xgboost", "--seed", seed, cwd=folder)
    run("evaluate", data, "--model", bundle, "--since", since, "--out", report, cwd=folder)
    metrics = json.loads((report / "report.json").read_text())["models"]["xgboost"]["metrics"]
    return metrics["average_precision"]["value"]


def by_hand(frame, is_earlier, device_count, seed):
    """Plain XGBoost, given the account's age and a count of the device's purchases."""
    age = (pl.col("at") - pl.col("signup_time").str.to_datetime("%m/%d/%y %H:%M")).dt.total_seconds()
    codes = pl.col("source", "browser", "sex").rank("dense")
    matrix = frame.select("purchase_value", "age", codes, account_age=age, device_count=device_count).to_numpy()
    labels = frame["class"].to_numpy()
    model = xgboost.XGBClassifier(
        n_estimators=400, max_depth=5, learning_rate=0.04, colsample_bytree=0.5, subsample=0.8, random_state=seed
    ).fit(matrix[is_earlier], labels[is_earlier])
    return average_precision_score(labels[~is_earlier], model.predict_proba(matrix[~is_earlier])[:, 1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The fraudecom set of Amazon's Fraud Dataset Benchmark.")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    frame = pl.read_csv(options.data).with_columns(at=pl.col("purchase_time").str.to_datetime("%m/%d/%y %H:%M"))
    frame = frame.sort("at", maintain_order=True)
    since = frame["at"][int(0.7 * frame.height)]
    is_earlier = (frame["at"] < since).to_numpy()
    so_far, in_all = pl.int_range(pl.len()).over("device_id"), pl.len().over("device_id")
    recent = so_far - pl.col("at").search_sorted(pl.col("at") - pl.duration(days=90)).over("device_id")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        frame.filter(is_earlier).drop("at").write_csv(earlier := folder / "earlier.csv")
        contenders = {
            "The proposed schema": lambda seed: proposed(
                options.data.resolve(), earlier, since.isoformat(), seed, folder
            ),
            "By hand, counting as far back as history does, 90 days": lambda seed: by_hand(
                frame, is_earlier, recent, seed
            ),
            "By hand, counting all the device's earlier purchases": lambda seed: by_hand(
                frame, is_earlier, so_far, seed
            ),
            "By hand, counting its later ones too": lambda seed: by_hand(frame, is_earlier, in_all, seed),
        }
        print(f"Average precision from {since} on, where {frame['class'].filter(~is_earlier).mean():.1%} is fraud:")
        for title, measure in contenders.items():
            found = [measure(seed) for seed in range(options.seeds)]
            print(f"{title}: {np.mean(found):.4f} ({', '.join(f'{each:.4f}' for each in found)})")


if __name__ == "__main__":
    main()
