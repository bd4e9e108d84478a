"""The CNN in int8, which `fraudgate train` exports, beside the same weights in float32.

    python benchmarks/cnn.py speed                           # bare ONNX Runtime on one thread; needs no data
    python benchmarks/cnn.py accuracy data/creditcard.csv    # on ULB rows that training never saw

Each split of `accuracy` fits a CNN, which takes several minutes.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.metrics import average_precision_score, log_loss
from sklearn.model_selection import train_test_split

from fraudgate.bundles.runtime import Graph
from fraudgate.decisions.actions import APPROVE
from fraudgate.decisions.costs import Costs
from fraudgate.decisions.policy import Policy
from fraudgate.features.encoder import Encoder
from fraudgate.text_tables import aligned
from fraudgate_training.data import dataset
from fraudgate_training.detectors.cnn import CNN
from fraudgate_training.export.calibration import Calibration
from fraudgate_training.export.convert import export, export_reasons, exported_scores, served_form
from fraudgate_training.fitting.splits import split


def both_graphs(fitted, held_out, labels):
    """In float32 and in int8, each calibrated on its own scores."""
    forms = [fitted, fitted.in_int8()]
    calibrations = [
        Calibration.fit(exported_scores("cnn", form, CNN.link, held_out), labels, CNN.link) for form in forms
    ]
    return [
        Graph(export("cnn", form, calibration, held_out), work=form.work())
        for form, calibration in zip(forms, calibrations, strict=True)
    ]


def speed(options):
    """The weights do not change the time, so one epoch on noise will do."""
    rows = np.random.default_rng(0).normal(size=(3000, 29)).astype(np.float32)
    labels = np.arange(200) % 2.0
    fitted = CNN(most_epochs=1).fit(rows[:200], labels, 0)
    runs = [partial(graph.run, "probability") for graph in both_graphs(fitted, rows[:200], labels)]
    reasons = export_reasons("cnn", fitted.in_int8(), rows[:200], np.zeros_like(rows[:1]))
    runs.append(partial(Graph(reasons.graph, work=fitted.in_int8().work()).run, "contributions"))
    table = [["Rows in a call", "float32, µs a row", "int8, µs a row", "Speed-up", "Its reasons, µs a row"]]
    for size, calls in ((1, 400), (32, 15), (3000, 1)):
        # They take turns, so that all meet the same noise.
        rounds = [[timed(run, rows[:size], calls) for run in runs] for _ in range(7)]
        slow, fast, explaining = np.median(rounds, axis=0) * 1e6 / size
        table.append([f"{size:,}", f"{slow:.0f}", f"{fast:.0f}", f"{slow / fast:.1f}", f"{explaining:.0f}"])
    print(aligned(table))


def timed(run, rows, calls):
    started = time.perf_counter()
    for _ in range(calls):
        run(rows)
    return (time.perf_counter() - started) / calls


def top_by_occlusion(graph, rows, typical):
    occluded = np.where(np.eye(len(typical), dtype=bool), typical, rows[:, None])
    scores = graph.run("score", occluded.reshape(-1, len(typical))).reshape(rows.shape)
    return [set(each) for each in np.argsort(scores, axis=1)[:, :3]]


def accuracy(options):
    data, losses = dataset.load(options.data), []
    distinct = np.sort(np.unique(data.groups, return_index=True)[1])
    for seed in range(options.splits):
        parts = train_test_split(distinct, test_size=0.2, stratify=data.labels[distinct], random_state=seed)
        training, test = map(data.take, parts)
        rows, test_rows = (part.matrix(Encoder(data.schema, {})) for part in (training, test))
        fitting, held_out = split(training, seed).folds[-1]
        fitted, validation = (
            CNN().fit(rows[fitting], training.labels[fitting], seed),
            (rows[held_out], training.labels[held_out]),
        )
        print(f"Split {seed}:", *served_form("cnn", fitted, CNN.link, *validation).notes)

        graphs = both_graphs(fitted, *validation)
        answers = [graph.run("probability", test_rows).astype(float) for graph in graphs]
        precisions = [average_precision_score(test.labels, each) for each in answers]
        flagged = [Policy(Costs()).decide(test.payments, each).actions != APPROVE for each in answers]
        moved = np.abs(np.subtract(*(np.log(each / (1 - each)) for each in answers)))
        typical = np.median(rows[training.labels == 0], axis=0)
        reasons = [top_by_occlusion(graph, test_rows[flagged[0]], typical) for graph in graphs]
        losses.append(precisions[0] - precisions[1])
        print(
            "  On the test rows, float32 then int8: average precision {:.4f}, {:.4f};".format(*precisions),
            "log loss {:.6f}, {:.6f}".format(*(log_loss(test.labels, each) for each in answers)),
            f"\n  Log-odds move by {moved.mean():.3f} on average and {moved.max():.2f} at most.",
            f"{np.sum(flagged[0] != flagged[1])} of {len(test):,} decisions change.",
            f"{np.mean([len(one & other) / 3 for one, other in zip(*reasons, strict=True)]):.1%} of the top three inputs by occlusion stay.",
            flush=True,
        )
    print(f"Average precision lost: {np.mean(losses):+.4f} on average, {max(losses):+.4f} at most")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parts = parser.add_subparsers(required=True)
    parts.add_parser("speed").set_defaults(run=speed)
    on_ulb = parts.add_parser("accuracy")
    on_ulb.add_argument("data", type=Path)
    on_ulb.add_argument("--splits", type=int, default=3)
    on_ulb.set_defaults(run=accuracy)
    options = parser.parse_args()
    options.run(options)
