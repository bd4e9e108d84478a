"""How good the default scorer is on ULB, beside two XGBoost references fitted on the same splits.

    python benchmarks/ulb_accuracy.py data/creditcard.csv splits    # cost, average precision, calibration
    python benchmarks/ulb_accuracy.py data/creditcard.csv business  # scikit-learn's cost-sensitive example
    python benchmarks/ulb_accuracy.py data/creditcard.csv reasons   # the shipped bundle's reason codes

Training and scoring go through `fraudgate train` and `fraudgate score`, which never see the test labels.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import shap
from imblearn.under_sampling import RandomUnderSampler
from sklearn.metrics import average_precision_score, log_loss
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from fraudgate import Costs, Scorer
from fraudgate.bundles.bundle import Bundle
from fraudgate.bundles.runtime import Graph
from fraudgate_training import detectors
from fraudgate_training.detectors.xgboost import XGBoost
from fraudgate_training.export.convert import export_reasons
from harness import run

PAPER = {
    "n_estimators": 100, "max_depth": 6, "learning_rate": 0.1, "colsample_bytree": 0.5, "min_child_weight": 5,
    "reg_lambda": 0.5,
}  # fmt: skip
PLAIN = {"n_estimators": 400, "max_depth": 5, "learning_rate": 0.04, "colsample_bytree": 0.5, "subsample": 0.8}


def halves(data, test_size, seed):
    parts = train_test_split(np.arange(data.height), test_size=test_size, stratify=data["Class"], random_state=seed)
    return [data[rows] for rows in parts]


def ours(train, test, models, seed=0, **costs):
    with tempfile.TemporaryDirectory() as folder:
        train.write_parquet(f"{folder}/train.parquet")
        test.drop("Class").write_parquet(f"{folder}/test.parquet")
        run("train", "train.parquet", "--out", "bundle", "--models", models, "--seed", seed, cwd=folder)
        run("score", "test.parquet", "--model", "bundle", "--out", "scores.parquet", cwd=folder, **costs)
        return pl.read_parquet(f"{folder}/scores.parquet"), Bundle.read(Path(folder, "bundle")).manifest.default_model


def reference(train, test, parameters, *, as_in_paper):
    unused = ["Class"] if as_in_paper else ["Class", "Time"]
    rows, labels, test_rows = train.drop(unused).to_numpy(), train["Class"].to_numpy(), test.drop(unused).to_numpy()
    if as_in_paper:
        scaler = StandardScaler().fit(rows)
        rows, labels = RandomUnderSampler(sampling_strategy=1 / 20, random_state=42).fit_resample(
            scaler.transform(rows), labels
        )
        test_rows = scaler.transform(test_rows)
    return XGBoost(parameters=parameters).fit(rows, labels, 42).model.predict_proba(test_rows)[:, 1].astype(float)


def splits(data, options):
    data, figures, pooled = data.unique(maintain_order=True), [], []
    for seed in range(options.first, options.first + 10):
        train, test = halves(data, 0.2, seed)
        labels, (scores, default) = test["Class"].to_numpy(), ours(train, test, options.models)
        pooled.append(pl.DataFrame({"p": scores["fraud_probability"], "fraud": labels}))
        contenders = {
            "fraudgate": scores["fraud_probability"].to_numpy(),
            "paper's recipe": reference(train, test, PAPER, as_in_paper=True),
            "plain XGBoost": reference(train, test, PLAIN, as_in_paper=False),
        }
        for name, p in contenders.items():
            costs = {f"cost at C_FN={c}": np.where(p > 1 / (1 + c), 1 - labels, c * labels).sum() for c in (10, 100)}
            quality = {"average precision": average_precision_score(labels, p), "log loss": log_loss(labels, p)}
            figures.append({"model": name, **quality, **costs})
        print(f"split {seed}: {default}", *(f"{row['average precision']:.4f}" for row in figures[-3:]), flush=True)
    table = pl.DataFrame(figures)
    print(table.group_by("model", maintain_order=True).mean())
    gain = np.subtract(
        *(table.filter(model=name)["average precision"].to_numpy() for name in ("fraudgate", "plain XGBoost"))
    )
    print(f"Average precision over plain XGBoost: {gain.mean():+.4f}, standard error {gain.std(ddof=1) / 10**0.5:.4f}")
    for low, high in ((0.01, 0.1), (0.1, 0.5), (0.5, 1)):
        p, fraud = pl.concat(pooled).filter(pl.col("p").is_between(low, high, "right")).get_columns()
        print(
            f"Band {low}-{high}: {fraud.sum()} frauds, {p.sum():.1f} expected, standard deviation {(p * (1 - p)).sum() ** 0.5:.1f}"
        )


def business(data, options):
    train, test = halves(data, 0.5, 42)
    fraud, amount, earned = test["Class"].to_numpy() == 1, test["Amount"].to_numpy(), []
    for seed in range(5):
        scores, default = ours(train, test, options.models, seed, C_FN=50, C_FN_RATE=1, C_FP=5, C_FP_RATE=0.02)
        refused = (scores["decision"] == "decline").to_numpy()
        earned.append(np.where(refused, np.where(fraud, 50, -5), np.where(fraud, -amount, 0.02 * amount)).sum())
        print(f"seed {seed}: {default} earns {earned[-1]:,.0f}", flush=True)
    print(f"Mean {np.mean(earned):,.0f}")


def reasons(data, options):
    for name in ("xgboost", "extra_trees"):
        shared = []
        for seed in range(3):
            train, test = halves(data.drop("Time").unique(maintain_order=True), 0.2, seed)
            rows, test_rows = (part.drop("Class").to_numpy().astype(np.float32) for part in (train, test))
            fitted = detectors.create(name).fit(rows, train["Class"].to_numpy().astype(float), 0)
            flagged = test_rows[np.argsort(-fitted.scores(test_rows))[:100]]
            credits = Graph(export_reasons(name, fitted, flagged, np.median(rows, axis=0)[None]).graph).run(
                "contributions", flagged
            )
            exact = shap.TreeExplainer(fitted.model).shap_values(flagged, check_additivity=False)
            tops = [np.argsort(-each, axis=1)[:, :3] for each in (credits, exact[..., 1] if exact.ndim == 3 else exact)]
            shared.append(np.mean([len(set(one) & set(other)) / 3 for one, other in zip(*tops, strict=True)]))
        print(f"{name}: {np.mean(shared):.1%} of the top three shared with TreeSHAP; by split", np.round(shared, 3))

    manifest = Bundle.read(None).manifest
    names, typical = [each.name for each in manifest.features], np.array([each.typical for each in manifest.features])
    frauds = data.filter(Class=1).select(names)
    for name in manifest.models:
        scorer = Scorer.load(costs=Costs(), model=name)
        results = scorer.score_batch(frauds.to_dicts())
        flagged = [row for row, result in enumerate(results) if result.reason_codes]
        matrix = frauds.to_numpy()[flagged].astype(np.float32)
        named = np.array(
            [[each in {reason.feature for reason in results[row].reason_codes} for each in names] for row in flagged]
        )
        importance = np.abs(scorer.model.contributions(matrix, scorer.model.probabilities(matrix))).mean(axis=0)
        overall = np.isin(np.arange(len(names)), np.argsort(-importance)[:3])
        before, *after = (
            scorer.model.log_odds(np.where(reset, typical, matrix).astype(np.float32))
            for reset in (False, named, overall, *np.eye(len(names), dtype=bool))
        )
        falls = before - np.array(after)
        by_occlusion = np.argsort(-falls[2:].T, axis=1)[:, :3]
        print(
            f"{name}: over {len(flagged)} declined frauds, log-odds fall by {falls[0].mean():.2f} when the named inputs "
            f"are reset, and by {falls[1].mean():.2f} for the three most important overall. "
            f"{np.take_along_axis(named, by_occlusion, axis=1).mean():.0%} are among occlusion's top three."
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("part", choices=["splits", "business", "reasons"])
    parser.add_argument("--models", default="xgboost,extra_trees,gaussian,ensemble")
    parser.add_argument("--first", type=int, default=0, help="the first of the ten split seeds")
    options = parser.parse_args()
    with pl.Config(float_precision=6, tbl_hide_dataframe_shape=True, tbl_hide_column_data_types=True):
        globals()[options.part](pl.read_csv(options.data, infer_schema_length=None), options)
