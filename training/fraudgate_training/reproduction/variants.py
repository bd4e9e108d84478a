"""The comparison paper's side experiments: a split by time, other ratios, cleaned samples and class weights."""

from dataclasses import replace

from imblearn.under_sampling import EditedNearestNeighbours, TomekLinks

from fraudgate_training.evaluation.tuning import varied
from fraudgate_training.reproduction.comparison import cost_cells
from fraudgate_training.reproduction.protocol import TREES, HoldOut, measured, recipe
from fraudgate_training.reproduction.study import Finding, Row, Study

RATIOS = (1, 5, 10, 20, 50, 100)
_NO_FIGURES = "The paper's figures for this are in an appendix that we did not have."


def chronological(study: Study) -> list[Finding]:
    rows: list[Row] = [
        {
            "Model": name,
            "Split": hold_out.name,
            "Test frauds": int(hold_out.test_labels.sum()),
            **hold_out.measured(recipe(name)),
        }
        for hold_out in (HoldOut.stratified(study), HoldOut.chronological(study))
        for name in TREES
    ]
    return [Finding("The first 80% by time against the last 20%", rows, _NO_FIGURES)]


def ratios(study: Study) -> list[Finding]:
    hold_out = HoldOut.stratified(study)
    rows: list[Row] = [
        {"Model": name, "Ratio": f"1:{ratio}"} | hold_out.measured(replace(recipe(name), legitimate_per_fraud=ratio))
        for name in TREES
        for ratio in RATIOS
    ]
    return [Finding("Undersampling ratios", rows, f"The paper settles on 1:20. {_NO_FIGURES}")]


def cleaning(study: Study) -> list[Finding]:
    hold_out = HoldOut.stratified(study)
    cleaners = {"none": None, "Tomek links": TomekLinks(), "ENN": EditedNearestNeighbours()}
    sizes = {
        method: len((cleaner.fit_resample(*hold_out.undersampled) if cleaner else hold_out.undersampled)[1])
        for method, cleaner in cleaners.items()
    }
    rows: list[Row] = [
        {"Model": name, "Cleaning": method, "Rows fitted": sizes[method], **hold_out.measured(recipe(name), cleaner)}
        for name in TREES
        for method, cleaner in cleaners.items()
    ]
    note = f"Each is applied to the 1:20 sample. The paper finds that they have no effect. {_NO_FIGURES}"
    return [Finding("Tomek links and edited nearest neighbours", rows, note)]


def weights(study: Study) -> list[Finding]:
    hold_out, rows = HoldOut.stratified(study), []
    labels, plain = hold_out.test_labels, varied(recipe("xgboost"), {"legitimate_per_fraud": None})
    for weight in (10, 100):
        weighted = hold_out.probabilities(varied(plain, {"scale_pos_weight": weight}))
        # Weighting multiplies the odds. With the weight divided out, the cost rule declines the rows above 0.5.
        versions = {
            f"frauds weigh {weight}, declined above 0.5": weighted / (weighted + weight * (1 - weighted)),
            "unweighted, by the cost rule": hold_out.probabilities(plain),
        }
        for training, probabilities in versions.items():
            counts, cost = cost_cells(labels, probabilities, weight).values()
            precision = measured(labels, probabilities)["Average precision"]
            row: Row = {"C_FN": weight, "Training": training, "TP, FP": counts, "Cost": cost}
            rows.append(row | {"Average precision": precision})
    note = (
        "XGBoost with the paper's parameters on all training rows. The paper suggests weights and does not test them."
    )
    return [Finding("Cost-weighted training", rows, note)]
