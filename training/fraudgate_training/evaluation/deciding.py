"""A sample's rows under the bundle's guards and the pinned policy, as the service would decide them."""

import numpy as np

from fraudgate.decisions.costs import Costs
from fraudgate.decisions.ruling import Ruling
from fraudgate.decisions.scorer import Scorer
from fraudgate.decisions.whatif import Scored
from fraudgate.errors import DataError, PolicyError
from fraudgate.inputs.payments import Payments
from fraudgate.settings import Settings
from fraudgate.steering import pinned_policy
from fraudgate_training.evaluation.sample import Sample, chunks


def scorer_for(sample: Sample, costs: Costs, model: str) -> tuple[Scorer, list[str]]:
    """With notes for the reader. A policy that was written for another bundle must not cost a finished training."""
    scorer, notes = Scorer(sample.bundle, costs=costs, model=model), []
    if sample.is_held_out and sample.bundle.manifest.guards:
        notes.append("The guards were set from these same rows, so they may stop more good payments among later ones.")
    try:
        steered = scorer.under(pinned) if (pinned := pinned_policy(Settings.load())) else scorer
    except (PolicyError, DataError) as error:
        return scorer, [*notes, f"FRAUDGATE_POLICY is left out of these figures. {error}"]
    wanted, read = steered.schema, sample.dataset.schema
    if (wanted.extras, wanted.currency) != (read.extras, read.currency):
        left_out = (
            "FRAUDGATE_POLICY is left out of these figures, as training does not read its fields and rates. "
            "`fraudgate evaluate` does."
        )
        return scorer, [*notes, left_out]
    return steered, notes


def scored_by_model(sample: Sample, scorer: Scorer) -> dict[str, Scored]:
    """Each has all of the sample's rows. A rule may read the probability, so each model has a ruling of its own."""
    dataset, policy = sample.dataset, scorer.policy
    rulings: dict[str, list[tuple[Ruling | None, int]]] = {name: [] for name in sample.probabilities}
    for rows in chunks(dataset) if policy.rulebook else ():
        part, anomalies = dataset.take(rows), None
        if policy.rulebook and policy.rulebook.uses_anomalies:
            anomalies = scorer.anomaly_scores(part.matrix(scorer.encoder))
        for name, probabilities in sample.probabilities.items():
            rulings[name].append((policy.match(part.payments, probabilities[rows], part.history, anomalies), len(rows)))
    payments, estimated = Payments.of_amounts(dataset.payments.amounts), np.zeros(len(dataset), np.bool_)
    return {
        name: Scored(
            probabilities, payments, dataset.labels, estimated, policy=policy, ruling=Ruling.joined(rulings[name])
        )
        for name, probabilities in sample.probabilities.items()
    }
