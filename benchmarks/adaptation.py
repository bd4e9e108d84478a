"""Does learning keep up with fraud? Five detectors on streams with late labels, over five seeds.

    python benchmarks/adaptation.py --out adaptation [--handbook handbook.parquet]

Each run replays a stream through a real ledger and model store, on the stream's own clock, and calls the code
behind `fraudgate learn --promote` and the drift alarms. Finished runs are kept in --out, and not made again.
"""

import argparse
import json
import os
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

# One thread to a run: it is the cheapest, and --jobs fills the cores.
for variable in ("OMP_NUM_THREADS", "POLARS_MAX_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"):
    os.environ.setdefault(variable, "1")

import numpy as np  # noqa: E402

from fraudgate.atomic import replacing  # noqa: E402
from fraudgate.text_tables import aligned  # noqa: E402
from replays import NEW_PATTERN_DAY, SIMULATED, replay  # noqa: E402

TITLES = {
    "drift": "Simulated, with a new pattern",
    "steady": "Simulated, without drift",
    "blind": "New pattern, declines never labelled",
    "handbook": "The Handbook's six months",
}


def run(scenario, seed, out, handbook):
    path = out / f"{scenario}-{seed}.json"
    if not path.exists():
        started = time.process_time()
        found = replay(scenario, seed, handbook)
        with replacing(path) as draft:
            draft.write_text(json.dumps(found))
        print(f"{scenario}, seed {seed}: {time.process_time() - started:.0f} s of CPU", flush=True)
    return json.loads(path.read_text())


def costs_table(scenario, runs):
    """With a new pattern, costs count from the day on which its first labels arrive."""
    first = NEW_PATTERN_DAY + SIMULATED.delay if scenario in ("drift", "blind") else 0
    totals = {arm: np.array([sum(each["costs"][arm][first:]) for each in runs]) for arm in runs[0]["costs"]}
    rows = [["Detector", "Mean cost", "Against frozen", "Range over seeds"]]
    for arm, costs in totals.items():
        ratios = costs / totals["Frozen"]
        overall = costs.sum() / totals["Frozen"].sum()
        rows.append([arm, f"{costs.mean():,.0f}", f"{overall:.3f}", f"{ratios.min():.2f} to {ratios.max():.2f}"])
    return aligned(rows)


def report(scenario, runs):
    checks = [check for each in runs for check in each["checks"]]
    raised = [name for check in checks for name in check["alarms"]]
    firsts = [next((check["day"] for check in each["checks"] if check["alarms"]), None) for each in runs]
    lines = [
        f"## {TITLES[scenario]}\n\n{costs_table(scenario, runs)}\n",
        f"Promotions by seed, as day and model: {[each['promotions'] for each in runs]}",
        f"Alarms in {len(checks)} checks: { {name: raised.count(name) for name in sorted(set(raised))} }",
        f"Day of the first alarm, by seed: {firsts}",
    ]
    if scenario == "steady":
        lines += [f"With 20% of labels flipped, promoted: {each['flipped'][0]}. {each['flipped'][1]}" for each in runs]
    if scenario == "blind":
        rows = [["Caught after the last promotion", "Frauds", *runs[0]["caught"]]]
        for pattern in sorted({name for each in runs for name in each["caught"]["Frozen"]}):
            sums = [np.sum([each["caught"][arm].get(pattern, [0, 0]) for each in runs], axis=0) for arm in rows[0][2:]]
            rows.append([pattern, str(sums[0][1]), *(f"{caught / frauds:.1%}" for caught, frauds in sums)])
        lines.append("\n" + aligned(rows))
    return "\n".join(lines) + "\n"


def plot(results, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 7), layout="constrained")
    colours = {}
    for place, (scenario, runs) in enumerate(results.items(), start=1):
        axes = figure.add_subplot(2, 2, place, title=TITLES[scenario], xlabel="Days live", ylabel="Cumulative cost")
        for arm in runs[0]["costs"]:
            curves = np.cumsum([each["costs"][arm] for each in runs], axis=1)
            days, colour = np.arange(1, curves.shape[1] + 1), colours.setdefault(arm, f"C{len(colours)}")
            axes.plot(days, curves.mean(axis=0), color=colour, label=arm if place == 1 else None)
            axes.fill_between(days, curves.min(axis=0), curves.max(axis=0), color=colour, alpha=0.1, linewidth=0)
        if scenario in ("drift", "blind"):
            axes.axvline(NEW_PATTERN_DAY, color="grey", linestyle=":", label="New pattern" if place == 1 else None)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--handbook", type=Path, help="The Fraud Detection Handbook's payments, as one file.")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    parser.add_argument("--scenarios", nargs="+", choices=TITLES, default=list(TITLES))
    parser.add_argument("--jobs", type=int, default=2)
    given = parser.parse_args()
    scenarios = [name for name in given.scenarios if name != "handbook" or given.handbook]
    with ProcessPoolExecutor(given.jobs, get_context("spawn")) as pool:
        jobs = {
            (name, seed): pool.submit(run, name, seed, given.out, given.handbook)
            for seed in given.seeds
            for name in scenarios
        }
        results = {name: [jobs[name, seed].result() for seed in given.seeds] for name in scenarios}
    print("\n".join(report(name, runs) for name, runs in results.items()))
    plot(results, given.out / "adaptation.png")


if __name__ == "__main__":
    main()
