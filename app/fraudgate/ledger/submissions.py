"""Why a request's labels or events are refused, given what the ledger knows of their payments."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from fraudgate.errors import InvalidTransaction, Problem, Refusal, TooLarge, UnknownId
from fraudgate.inputs import possible_times
from fraudgate.inputs.labels import Submission

_MOST_FOR_ONE_ID = 20
_UNKNOWN = "matches no recorded payment"


def refusal_of(request: Submission, paid_at: Mapping[str, float | None]) -> Refusal | None:
    """`paid_at` has the time of each payment that is recorded, by its id."""
    if request.events:
        unit, time_field, reports = "events", "at", [(each.transaction_id, each.at) for each in request.events]
    else:
        unit, time_field = "labels", "reported_at"
        reports = [(each.transaction_id, each.reported_at) for each in request.labels]
    if len(reports) > _MOST_FOR_ONE_ID and max(Counter(each for each, _ in reports).values()) > _MOST_FOR_ONE_ID:
        return TooLarge.past("body", _MOST_FOR_ONE_ID, f"{unit} for one id")
    kind: type[Refusal] = UnknownId
    if not (found := [(at, "transaction_id", _UNKNOWN) for at, (each, _) in enumerate(reports) if each not in paid_at]):
        kind = InvalidTransaction
        found = [(at, time_field, why) for at, why in impossible_times(reports, paid_at, time.time())]
    problems = [Problem(f"{at}.{field}" if request.listed else field, why) for at, field, why in found[:100]]
    return kind(problems) if problems else None


def impossible_times(
    reports: Iterable[tuple[str, float | None]], paid_at: Mapping[str, float | None], now: float
) -> Iterator[tuple[int, str]]:
    """Each report is a payment's id and a time. Gives the position of each time that cannot be true, and why."""
    for at, (transaction_id, moment) in enumerate(reports):
        if moment is not None and transaction_id in paid_at:
            try:
                possible_times.check_report(moment, paid_at[transaction_id], now)
            except ValueError as error:
                yield at, str(error)
