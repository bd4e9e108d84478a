"""POST /feedback: reading labels from requests, and answering each request with what became of its own."""

from collections.abc import Sequence

import msgspec

from fraudgate.errors import InvalidTransaction, Refusal, TooLarge
from fraudgate.gate import LONGEST_BATCH
from fraudgate.inputs.labels import read_report
from fraudgate.inputs.requests import check_nesting, parse_json
from fraudgate.inputs.schema import Schema
from fraudgate.ledger import Ledger
from fraudgate.ledger.labels import Submission, file_feedback


class Labelled(msgspec.Struct):
    """`repeated` counts the labels that the ledger already had."""

    recorded: int
    repeated: int


def label_each(ledger: Ledger, submissions: Sequence[Submission]) -> list[bytes | Refusal]:
    """The reply to each of some unrelated requests. One that is refused does not touch the others."""
    return [
        each if isinstance(each, Refusal) else msgspec.json.encode(Labelled(each.recorded, each.repeated))
        for each in file_feedback(ledger, submissions)
    ]


def read_labels(body: bytes, schema: Schema) -> Submission:
    document = parse_json(body)
    items = document if (listed := isinstance(document, list)) else [document]
    if len(items) > LONGEST_BATCH:
        raise TooLarge.past("body", LONGEST_BATCH, "labels")
    check_nesting(items, depth=int(listed))
    reports = []
    for position, item in enumerate(items):
        try:
            reports.append(read_report(item, schema))
        except InvalidTransaction as error:
            raise error.within(str(position)) if listed else error from None
    return Submission(reports, listed)
