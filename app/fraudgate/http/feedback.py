"""The replies of POST /feedback."""

from collections.abc import Sequence

import msgspec

from fraudgate.errors import Refusal
from fraudgate.inputs.labels import Submission
from fraudgate.ledger import Ledger


class Labelled(msgspec.Struct):
    """`repeated` counts the labels that the ledger already had."""

    recorded: int
    repeated: int


def label_each(ledger: Ledger, submissions: Sequence[Submission]) -> list[bytes | Refusal]:
    """The reply to each of some unrelated requests. One that is refused does not touch the others."""
    return [
        each if isinstance(each, Refusal) else msgspec.json.encode(Labelled(each.recorded, each.repeated))
        for each in ledger.labels.submit(submissions)
    ]
