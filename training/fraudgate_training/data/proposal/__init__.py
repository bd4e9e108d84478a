"""A first schema file for a data file, judged from its cells and its columns' names.

Each step takes the columns that it has a role for, so the order of the steps matters.
"""

from pathlib import Path

from fraudgate.inputs.files.table import Table
from fraudgate_training.data.proposal import derived, entities, inputs, labels, money, times
from fraudgate_training.data.proposal.draft import Draft
from fraudgate_training.data.proposal.survey import Survey


def propose(path: Path) -> str:
    survey, draft = Survey(Table(path)), Draft()
    frauds = labels.propose_label(survey, draft)
    entities.propose_id(survey, draft)
    timing = times.propose_time(survey, draft)
    money.propose_amount(survey, draft)
    if timing:
        labels.propose_reports(survey, draft, timing, frauds)
        labels.propose_outcome(survey, draft)
        entities.propose_entities(survey, draft)
        inputs.ignore_what_time_gives(survey, draft)
    derived.propose_derived(survey, draft, timing)
    inputs.propose_inputs(survey, draft, frauds)
    return draft.text()
