"""The replies of POST /feedback and POST /events."""

from collections.abc import Sequence

import msgspec

from fraudgate.errors import Refusal
from fraudgate.inputs.labels import Submission
from fraudgate.ledger import Ledger


class Labelled(msgspec.Struct):
    """`repeated` counts the labels or events that the ledger already had."""

    recorded: int
    repeated: int


def label_each(ledger: Ledger, submissions: Sequence[Submission]) -> list[bytes | Refusal]:
    """The reply to each of some unrelated requests. One that is refused does not touch the others."""
    with_events = [each for each in submissions if each.events]
    with_labels = [each for each in submissions if not each.events]
    events = iter(ledger.events.submit(with_events) if with_events else ())
    labels = iter(ledger.labels.submit(with_labels) if with_labels else ())
    return [
        each if isinstance(each, Refusal) else msgspec.json.encode(Labelled(each.recorded, each.repeated))
        for each in [next(events if submission.events else labels) for submission in submissions]
    ]
