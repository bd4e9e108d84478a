"""The comparison paper's Tables 2 to 4 and its McNemar tests, and its cost rule put to the test."""

import numpy as np
from sklearn.model_selection import StratifiedKFold

from fraudgate.arrays import Floats
from fraudgate.decisions.costs import Costs
from fraudgate.decisions.whatif import Scored, consequences
from fraudgate.inputs.payments import Payments
from fraudgate_training.detectors.base import Detector
from fraudgate_training.evaluation.metrics import Confusion, Estimate, McNemar
from fraudgate_training.export.calibration import Calibration
from fraudgate_training.reproduction.protocol import LEGITIMATE_PER_FRAUD, SEED, TREES, HoldOut, recipe
from fraudgate_training.reproduction.study import Finding, Row, Study

_TABLES = {"cnn": 2, "xgboost": 3, "extra_trees": 4}
_RECALL = Estimate(0.877551, 0.810522, 0.939759)
PUBLISHED = {
    "cnn": {
        "accuracy": Estimate(0.998771, 0.998490, 0.999052),
        "precision": Estimate(0.597222, 0.517236, 0.679249),
        "recall": _RECALL,
        "f1": Estimate(0.710744, 0.642527, 0.773336),
        "mcc": Estimate(0.723394, 0.659450, 0.783312),
    },
    "xgboost": {
        "accuracy": Estimate(0.998982, 0.998718, 0.999228),
        "precision": Estimate(0.651515, 0.571402, 0.731891),
        "recall": _RECALL,
        "f1": Estimate(0.747826, 0.682708, 0.807344),
        "mcc": Estimate(0.755662, 0.693632, 0.812002),
    },
    "extra_trees": {
        "accuracy": Estimate(0.999017, 0.998754, 0.999263),
        "precision": Estimate(0.661538, 0.580625, 0.742337),
        "recall": _RECALL,
        "f1": Estimate(0.754386, 0.689641, 0.813300),
        "mcc": Estimate(0.761470, 0.699392, 0.817667),
    },
}
PUBLISHED_COUNTS = {"cnn": (86, 58), "xgboost": (86, 46), "extra_trees": (86, 44)}
"""True and false positives, which follow from precision and recall on 98 frauds."""
_PUBLISHED_TESTS = {("cnn", "xgboost"): McNemar(30, 14), ("cnn", "extra_trees"): McNemar(30, 16)}


def trees(study: Study) -> list[Finding]:
    hold_out = HoldOut.stratified(study)
    return [*(_table(hold_out, name) for name in TREES), _mcnemar(hold_out, [TREES])]


def cnn(study: Study) -> list[Finding]:
    hold_out, detector = HoldOut.stratified(study), recipe("cnn")
    return [
        _table(hold_out, "cnn"),
        _mcnemar(hold_out, list(_PUBLISHED_TESTS)),
        Finding("The cost rule on the CNN", _cost_rows(hold_out, detector, _raw_and_corrected(hold_out, detector))),
    ]


def costs(study: Study) -> list[Finding]:
    hold_out, rows = HoldOut.stratified(study), []
    for detector in map(recipe, TREES):
        calibrated = _calibration(hold_out, detector).probabilities(hold_out.scores(detector))
        rows += _cost_rows(hold_out, detector, _raw_and_corrected(hold_out, detector) | {"calibrated": calibrated})
    note = (
        f"The test rows hold {hold_out.test_labels.sum():.0f} frauds. Cost is false positives plus C_FN times false "
        "negatives, declining above 1 / (1 + C_FN). Corrected odds undo the undersampling by formula. Calibration is "
        "that of `train`, fitted on five-fold predictions for the training rows. The paper has no such table."
    )
    return [Finding("The cost rule on raw and on calibrated scores", rows, note)]


def _table(hold_out: HoldOut, name: str) -> Finding:
    confusion = Confusion.of(hold_out.test_labels, hold_out.probabilities(recipe(name)) > 0.5)
    ours, (caught, wrong) = confusion.estimates(SEED), PUBLISHED_COUNTS[name]
    rows: list[Row] = [
        {"Metric": "true positives", "Ours": confusion.true_positives, "Published": caught},
        {"Metric": "false positives", "Ours": confusion.false_positives, "Published": wrong},
    ]
    rows += [
        {
            "Metric": metric,
            "Ours": ours[metric].value,
            "Published": published.value,
            "Our interval": f"{ours[metric].low:.4f} to {ours[metric].high:.4f}",
            "Published interval": f"{published.low:.4f} to {published.high:.4f}",
            "Ours inside theirs": "yes" if published.low <= ours[metric].value <= published.high else "no",
        }
        for metric, published in PUBLISHED[name].items()
    ]
    return Finding(f"Table {_TABLES[name]}: {name}", rows)


def _mcnemar(hold_out: HoldOut, pairs: list[tuple[str, str]]) -> Finding:
    rows: list[Row] = []
    for first, second in pairs:
        flagged = (hold_out.probabilities(recipe(name)) > 0.5 for name in (first, second))
        tests = {"ours": McNemar.of(hold_out.test_labels, *flagged), "published": _PUBLISHED_TESTS.get((first, second))}
        rows += [
            {"A": first, "B": second, "Source": source}
            | {"Only A right": test.only_first, "Only B right": test.only_second, "p": test.p_value}
            for source, test in tests.items()
            if test is not None
        ]
    return Finding("McNemar's exact test", rows)


def _raw_and_corrected(hold_out: HoldOut, detector: Detector) -> dict[str, Floats]:
    raw, labels = hold_out.probabilities(detector), hold_out.study.labels[hold_out.training_rows]
    # Keeping a share of the legitimate rows divides the odds of fraud by that share.
    kept = min(1.0, LEGITIMATE_PER_FRAUD * labels.sum() / (1 - labels).sum())
    return {"raw": raw, "odds corrected": kept * raw / (kept * raw + 1 - raw)}


def _calibration(hold_out: HoldOut, detector: Detector) -> Calibration:
    matrix, labels = hold_out.training

    def cross_validated() -> Floats:
        hold_out.study.on_step(f"Calibrating {detector.name}")
        scores = np.empty(len(labels))
        for fitting, held_out in StratifiedKFold(5, shuffle=True, random_state=SEED).split(matrix, labels):
            scores[held_out] = detector.fit(matrix[fitting], labels[fitting], SEED).scores(matrix[held_out])
        return scores

    scores = hold_out.study.remembered(f"{hold_out.name} folds {detector!r}", cross_validated)
    return Calibration.fit(scores, labels, detector.link)


def cost_cells(labels: Floats, probabilities: Floats, false_negative: int) -> Row:
    scored = Scored(probabilities, Payments.of_amounts(np.zeros(len(labels))), labels, np.zeros(len(labels), np.bool_))
    result = consequences(scored, Costs(false_negative=false_negative, false_positive=1))
    return {
        f"TP, FP at C_FN={false_negative}": f"{result.frauds_caught:,.0f}, {result.good_declined:,.0f}",
        f"Cost at C_FN={false_negative}": round(result.cost),
    }


def _cost_rows(hold_out: HoldOut, detector: Detector, versions: dict[str, Floats]) -> list[Row]:
    return [
        {
            "Model": detector.name,
            "Scores": version,
            "Frauds expected": round(float(probabilities.sum())),
            **cost_cells(hold_out.test_labels, probabilities, 10),
            **cost_cells(hold_out.test_labels, probabilities, 100),
        }
        for version, probabilities in versions.items()
    ]
