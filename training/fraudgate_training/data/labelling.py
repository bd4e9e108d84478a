"""Telling a file that has no label from one whose label is misnamed."""

from fraudgate.documents import did_you_mean
from fraudgate.errors import DataError
from fraudgate.inputs.files.records import LABEL_SOURCE
from fraudgate.inputs.files.table import Table
from fraudgate.inputs.schema import SchemaFile
from fraudgate.inputs.values import folded
from fraudgate_training.data.names import DISPUTE, FRAUD, PAST, vocabulary, words_of

WITHOUT_LABELS = (
    "If you have no labels yet, or too few frauds, --without-labels makes a bundle of history, guards and an anomaly "
    "score, which gives no fraud probability."
)
LABEL = FRAUD | DISPUTE | vocabulary("class label target")
_OPINION = vocabulary(
    "flagged predicted prediction pred suspected suspicious score risk rule alert model check checked probability"
)
_NEGATION = vocabulary("not non no")


def label_rank(name: str) -> float:
    """How much a column's name suggests the label. 0 is not at all."""
    words = set(words_of(name))
    if words & (_OPINION | PAST | _NEGATION):
        return 0
    others = words - LABEL - {"is", "has", "was", "flag", "back"}
    if words & FRAUD or words & DISPUTE:
        return (3 if words & FRAUD else 2) - min(len(others), 9) / 10
    # A "class" or a "target" with other words is as likely to be a ticket's class or a target account.
    return 1 if (words & LABEL and others <= {"tx", "transaction", "payment"}) or words == {"y"} else 0


def advice_if_derived(table: Table, file: SchemaFile) -> str:
    """What to do about an empty label, if an expression gave it. An export's labels are taken as they stand."""
    if file.label not in file.derived or LABEL_SOURCE in table:
        return ""
    return (
        "A derived label is missing where a column that it reads is. If such a payment is legitimate, write its "
        "expression as coalesce(..., false)."
    )


def refuse_absent_label(table: Table, file: SchemaFile, *, needs_label: bool) -> None:
    """The file lacks the schema's label. That passes only if none is needed, and no other column may be it."""
    placed = {*map(folded, filter(None, [*file.ignore, *file.trusted, file.label_time, file.outcome]))}
    free = [name for name in table.columns if folded(name) not in placed]
    likely = [name for name in free if label_rank(name) or did_you_mean(folded(file.label), [folded(name)])]
    if needs_label:
        try:
            table.require([file.label])
        except DataError as error:
            raise DataError(f"{error} {f'Did you mean {likely[0]}?' if likely else WITHOUT_LABELS}") from None
    if likely:
        raise DataError(
            f'{table.path} has no column "{file.label}", and "{likely[0]}" looks like a label. Name it as the label '
            "or, if it is not one, list it under `ignore` or `trusted` in a schema file."
        )
