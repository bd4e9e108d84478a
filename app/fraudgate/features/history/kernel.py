"""The one definition of the history features, compiled by Numba. docs/history.md states its rules.

An entity's state is a bounded table of time buckets in four tiers: payments by 5 minutes, by hour and by
day, and fraud reports by the hour from which they count. Every update is a sum, a minimum or a maximum, so
the features of a later payment do not depend on the order in which events arrived.

Each event has a horizon, shortly after its arrival. A time beyond that cannot be true yet.
"""

from collections.abc import Callable
from math import floor, isnan, nan, sqrt
from typing import Any, NamedTuple, TypeVar, cast

import numba
import numpy as np

from fraudgate.arrays import Floats, Ints, Matrix
from fraudgate.features.history.recipe import MEMORY
from fraudgate.features.history.table import AMOUNT_FEATURES, COUNTERPART_FEATURES, ENTITY_FEATURES
from fraudgate.inputs.values import LARGEST_NUMBER
from fraudgate.times import DAY, HOUR

MONTH = 30 * DAY

MINUTES, HOURS, DAYS, REPORTS = range(4)
WIDTHS = (300.0, HOUR, DAY)
SPANS = (2 * HOUR, 30 * HOUR, MONTH + 2 * DAY)
"""How far back each tier keeps buckets: its longest window, and room for events that arrive late."""
ANCHOR_RANK = 3
"""A tier always keeps its span of buckets before the third newest. `_expire` says what else it keeps."""
SPARE_BUCKETS = 8
REACHES = (HOUR + WIDTHS[MINUTES], DAY + WIDTHS[HOURS])
"""In the two tiers that count counterparts, no window covers payments that are further apart than this."""

# A bucket's columns: its tier, the times of its first and last payment, their number, how many had an amount, and
# the sum, sum of squares and largest of those amounts. WRITTEN counts the entity's payments as they arrive, and is
# that of the last to fall in the bucket. From PARTNERS on, there is a column for each pair that the entity is in:
# the number of counterparts whose latest payment falls in the bucket.
TIER, FIRST, LAST, COUNT, PRICED, TOTAL, SQUARES, LARGEST, WRITTEN, PARTNERS = range(10)
# A bucket of reports has the hour from which they count in FIRST, and two sums over their payments.
FRAUD_TIMES, FRAUD_AMOUNTS = TOTAL, SQUARES

# The kernel sets each feature by its name, in records that have a field for each entry of `table`.
FEATURES, COUNTERPARTS = (
    np.dtype([(name, np.float64) for name in names])
    for names in (ENTITY_FEATURES | AMOUNT_FEATURES, COUNTERPART_FEATURES)
)

# An event's columns. PAID is 1 for a payment and 0 for a change of label alone. FRAUDS is +1 for a fraud
# report and -1 for its withdrawal. REPORTED is when that fraud was reported, or NaN if nobody said.
TIME, AMOUNT, PAID, FRAUDS, REPORTED = range(5)

NO_MOVE = -1.0
_PARTS_OF_A_UNIT = 1000.0

Function = TypeVar("Function", bound=Callable[..., object])


class Window(NamedTuple):
    payments: float
    total: float
    mean: float
    deviation: float
    largest: float


class Record(NamedTuple):
    """Room for one payment's features of one entity, and the column of the result that each goes to (-1 for none)."""

    values: Floats
    features: Any
    counterparts: Any
    """These two are the same memory as `values`: one FEATURES record, and a COUNTERPARTS record for each pair."""
    columns: Ints

    @classmethod
    def of(cls, columns: Ints) -> "Record":
        values, own = np.full(len(columns), nan), FEATURES.itemsize // 8
        return cls(values, values[:own].view(FEATURES), values[own:].view(COUNTERPARTS), columns)


def compiled(function: Function) -> Function:
    return cast(Function, numba.njit(cache=True, error_model="numpy")(function))


@compiled
def run_pairs(
    events: Floats, order: Ints, slots: Ints, states: Floats, is_new: Floats, moves: Floats, horizons: Floats
) -> None:
    """Follow each pair's latest payment time in `states`, and an earlier one in case the latest is wrong.

    A pair must count once in any window, so its count moves along with its payments. For each tier, `moves` is
    NO_MOVE, or else says to count it in this payment's bucket and no longer in that of the time given (NaN if none).
    """
    for event in order:
        slot, now, horizon = slots[event], events[event, TIME], horizons[event]
        if slot < 0 or not events[event, PAID]:
            continue
        earlier, latest = states[slot, 0], states[slot, 1]
        is_new[event] = 0.0 if 0 <= now - latest <= MEMORY or 0 <= now - earlier <= MEMORY else 1.0
        previous, following = latest, nan
        if now < latest:
            previous, following = (nan, earlier) if now < earlier else (earlier, latest)
        for tier in (MINUTES, HOURS):
            if isnan(following) or _apart(now, following, tier, horizon):
                moves[event, tier] = nan if _apart(previous, now, tier, horizon) else previous
        other, latest = (now, latest) if now < latest else (latest, now)
        states[slot, 0], states[slot, 1] = other if _replaces(other, earlier, latest, horizon) else earlier, latest


@compiled
def _apart(first: float, second: float, tier: int, horizon: float) -> bool:
    """Whether a pair counts at both times: no window covers the two, or only the first can be true."""
    return second - first > REACHES[tier] or first <= horizon < second


@compiled
def _replaces(other: float, earlier: float, latest: float, horizon: float) -> bool:
    """Whether `other` is a better guess than `earlier` at where the pair's true payments are, if not at `latest`."""
    if not earlier <= horizon:
        return True
    if other > horizon:
        return False
    if not _apart(other, latest, MINUTES, horizon):
        return latest - earlier > MEMORY
    return other >= earlier or (latest <= horizon and _apart(other, earlier, MINUTES, horizon))


@compiled
def run_entities(
    events: Floats,
    order: Ints,
    slots: Ints,
    moves: Floats,
    stored: Floats,
    stored_ends: Ints,
    rows: Ints,
    out: Matrix,
    record: Record,
    delay: float,
    horizons: Floats,
    clock: float,
    keep: bool,
) -> tuple[Floats, Ints]:
    """Describe each event by its entity's state, then count it. `order` visits one entity after another.

    Entity `slot` starts from `stored[stored_ends[slot]:stored_ends[slot + 1]]`, and the new states come
    back in the same form, if `keep`. Features go to `out[rows[event]]`, unless that row is negative.
    `clock` is a time that the payments of other entities show to have passed.
    """
    width = stored.shape[1]
    spans = np.array([SPANS[0], SPANS[1], SPANS[2] + delay])
    limits = np.empty(4, np.int64)
    for tier in range(3):
        limits[tier] = int(spans[tier] / WIDTHS[tier]) + SPARE_BUCKETS
    limits[REPORTS] = int((MEMORY + delay) / HOUR)
    state = np.empty((4, limits[REPORTS] + 1, width))  # The other tiers need at most three times their limits.
    sizes = np.zeros(4, np.int64)
    kept = np.empty((len(stored) + 4 * len(order) if keep else 0, width))
    kept_ends = np.zeros(len(stored_ends), np.int64)
    found, features, counterparts, columns = record
    written = 0.0

    for position in range(len(order)):
        event = order[position]
        slot = slots[event]
        if slot < 0:
            continue
        if position == 0 or slots[order[position - 1]] != slot:
            sizes[:], written = 0, 0.0
            for source in range(stored_ends[slot], stored_ends[slot + 1]):
                tier, written = int(stored[source, TIER]), max(written, stored[source, WRITTEN])
                _copy(stored, source, state[tier], sizes[tier])
                sizes[tier] += 1

        now, amount, horizon = events[event, TIME], events[event, AMOUNT], horizons[event]
        if rows[event] >= 0:
            _describe(state, sizes, now, amount, delay, features[0])
            for pair in range(len(counterparts)):
                _describe_counterparts(state, sizes, now, pair, counterparts[pair])
            for field, column in enumerate(columns):
                if column >= 0:
                    value = found[field]
                    out[rows[event], column] = np.sign(value) * LARGEST_NUMBER if abs(value) > LARGEST_NUMBER else value
        if events[event, FRAUDS]:
            _count_report(state[REPORTS], sizes, events[event], delay, limits[REPORTS], horizon)
        if events[event, PAID]:
            written += 1
            for tier in range(3):
                _count_payment(state[tier], sizes, tier, now, amount, moves[event], written)
                _expire(state, sizes, tier, spans[tier], limits[tier], min(now, clock), horizon)

        if keep and (position + 1 == len(order) or slots[order[position + 1]] != slot):
            end = kept_ends[slot]
            for tier in range(4):
                for source in range(sizes[tier]):
                    _copy(state[tier], source, kept, end)
                    end += 1
            kept_ends[slot + 1] = end
    return kept, kept_ends


@compiled
def _copy(source: Floats, source_row: int, target: Floats, target_row: int) -> None:
    for column in range(source.shape[1]):
        target[target_row, column] = source[source_row, column]


@compiled
def _find(buckets: Floats, size: int, width: float, moment: float) -> tuple[int, bool]:
    """Where the bucket of `moment` is or belongs, and whether it is there."""
    start = floor(moment / width) * width
    at = size
    while at > 0 and buckets[at - 1, FIRST] >= start:
        at -= 1
    return at, at < size and buckets[at, FIRST] < start + width


@compiled
def _open(buckets: Floats, sizes: Ints, tier: int, at: int, moment: float) -> None:
    for row in range(sizes[tier], at, -1):
        _copy(buckets, row - 1, buckets, row)
    sizes[tier] += 1
    buckets[at] = 0.0
    buckets[at, TIER], buckets[at, FIRST], buckets[at, LAST] = tier, moment, moment


@compiled
def _close(buckets: Floats, sizes: Ints, tier: int, at: int, count: int) -> None:
    if count:
        sizes[tier] -= count
        for row in range(at, sizes[tier]):
            _copy(buckets, row + count, buckets, row)


@compiled
def _count_payment(
    buckets: Floats, sizes: Ints, tier: int, now: float, amount: float, moves: Floats, written: float
) -> None:
    at, exists = _find(buckets, sizes[tier], WIDTHS[tier], now)
    if not exists:
        _open(buckets, sizes, tier, at, now)
    bucket = buckets[at]
    bucket[FIRST], bucket[LAST] = min(bucket[FIRST], now), max(bucket[LAST], now)
    bucket[COUNT] += 1
    bucket[WRITTEN] = written
    if not isnan(amount):
        bucket[LARGEST] = max(bucket[LARGEST], amount) if bucket[PRICED] else amount
        bucket[PRICED] += 1
        bucket[TOTAL] += amount
        bucket[SQUARES] += amount * amount
    for pair in range(len(moves) if tier != DAYS else 0):
        if moves[pair, tier] != NO_MOVE:
            bucket[PARTNERS + pair] += 1
            if not isnan(moves[pair, tier]):
                at, exists = _find(buckets, sizes[tier], WIDTHS[tier], moves[pair, tier])
                if exists and buckets[at, PARTNERS + pair] > 0:
                    buckets[at, PARTNERS + pair] -= 1


@compiled
def _count_report(reports: Floats, sizes: Ints, event: Floats, delay: float, limit: int, horizon: float) -> None:
    known = event[TIME] + delay
    if event[REPORTED] > known:
        known = event[REPORTED]
    counts_from = (floor(known / HOUR) + 1) * HOUR
    at, exists = _find(reports, sizes[REPORTS], HOUR, counts_from)
    if not exists:
        _open(reports, sizes, REPORTS, at, counts_from)
    reports[at, COUNT] += event[FRAUDS]
    # Whole numbers add up exactly in any order, so that a withdrawal leaves no trace.
    reports[at, FRAUD_TIMES] += event[FRAUDS] * floor(event[TIME])
    if not isnan(event[AMOUNT]):
        reports[at, PRICED] += event[FRAUDS]
        reports[at, FRAUD_AMOUNTS] += event[FRAUDS] * np.rint(event[AMOUNT] * _PARTS_OF_A_UNIT)
    if reports[at, COUNT] <= 0:
        _close(reports, sizes, REPORTS, at, 1)
    if sizes[REPORTS] > limit:
        # The oldest gives way, unless the newest can only be that of a payment in the future.
        is_impossible = reports[limit, FIRST] > horizon + delay + DAY >= reports[0, FIRST]
        _close(reports, sizes, REPORTS, limit if is_impossible else 0, 1)


@compiled
def _expire(state: Floats, sizes: Ints, tier: int, span: float, limit: int, passed: float, horizon: float) -> None:
    """Bound a tier in such a way that wrongly dated payments cannot push out the others.

    Buckets past the horizon expire nothing, and have room for `limit`. The anchor may be a wrong time even so,
    in a replay of past payments. So the buckets before its span are dropped only once `passed` shows that time
    has really moved on, and until then they have room for `limit` too.
    """
    buckets = state[tier]
    believable = _count_until(buckets, sizes[tier], horizon)
    _keep_latest_written(buckets, sizes, tier, believable, sizes[tier], limit)
    anchor = _anchor(buckets, believable, tier)
    _close(buckets, sizes, tier, 0, _count_before(buckets, sizes[tier], min(anchor, passed) - span))
    _keep_latest_written(buckets, sizes, tier, 0, _count_before(buckets, sizes[tier], anchor - span), limit)
    if tier == DAYS:
        reports = state[REPORTS]
        _close(reports, sizes, REPORTS, 0, _count_before(reports, sizes[REPORTS], min(anchor, passed) - SPANS[DAYS]))


@compiled
def _anchor(buckets: Floats, size: int, tier: int) -> float:
    if size < ANCHOR_RANK:
        return -np.inf
    return float(floor(buckets[size - ANCHOR_RANK, FIRST] / WIDTHS[tier]) * WIDTHS[tier])


@compiled
def _count_until(buckets: Floats, size: int, moment: float) -> int:
    """How many buckets begin at or before a moment that is near the end."""
    while size and buckets[size - 1, FIRST] > moment:
        size -= 1
    return size


@compiled
def _count_before(buckets: Floats, size: int, moment: float) -> int:
    """How many buckets begin before a moment that is near the start."""
    count = 0
    while count < size and buckets[count, FIRST] < moment:
        count += 1
    return count


@compiled
def _keep_latest_written(buckets: Floats, sizes: Ints, tier: int, start: int, end: int, limit: int) -> None:
    for last in range(end, start + limit, -1):
        _close(buckets, sizes, tier, start + int(np.argmin(buckets[start:last, WRITTEN])), 1)


@compiled
def _window(buckets: Floats, size: int, start: float, end: float) -> Window:
    """Of the buckets whose payments overlap (start, end]."""
    count = priced = total = squares = 0.0
    largest = nan
    for at in range(size - 1, -1, -1):
        if buckets[at, LAST] <= start:
            break
        if buckets[at, FIRST] <= end:
            count += buckets[at, COUNT]
            priced += buckets[at, PRICED]
            total += buckets[at, TOTAL]
            squares += buckets[at, SQUARES]
            if buckets[at, PRICED] and not buckets[at, LARGEST] <= largest:
                largest = buckets[at, LARGEST]
    mean = total / priced
    variance = squares / priced - mean * mean
    # Equal amounts leave a variance of rounding error, which would differ with the order of the sums.
    return Window(count, total, mean, sqrt(variance) if variance > 1e-9 * mean * mean else nan, largest)


@compiled
def _ratio(amount: float, usual: float) -> float:
    return amount / usual if usual > 1e-6 else nan


@compiled
def _describe(state: Floats, sizes: Ints, now: float, amount: float, delay: float, found: Any) -> None:
    """Set each field of `found`, which is a FEATURES record."""
    minutes, hours, days = state[MINUTES], state[HOURS], state[DAYS]
    found.count_10m = _window(minutes, sizes[MINUTES], now - 600.0, now).payments
    last_hour = _window(minutes, sizes[MINUTES], now - HOUR, now)
    found.count_1h, found.amount_1h = last_hour.payments, last_hour.total
    six_hours = _window(hours, sizes[HOURS], now - 6 * HOUR, now)
    found.count_6h, found.mean_6h = six_hours.payments, six_hours.mean
    day = _window(hours, sizes[HOURS], now - DAY, now)
    found.count_24h, found.amount_24h, found.mean_24h, found.largest_24h = (
        day.payments,
        day.total,
        day.mean,
        day.largest,
    )
    two_days = _window(days, sizes[DAYS], now - 2 * DAY, now)
    week = _window(days, sizes[DAYS], now - 7 * DAY, now)
    month = _window(days, sizes[DAYS], now - MONTH, now)
    found.mean_2d, found.count_7d, found.count_30d, found.mean_30d = (
        two_days.mean,
        week.payments,
        month.payments,
        month.mean,
    )
    found.amount_ratio, found.amount_z = _ratio(amount, month.mean), (amount - month.mean) / month.deviation
    found.habit_ratio = _ratio(amount, _window(days, sizes[DAYS], now - MONTH, now - 14 * DAY).mean)
    found.mean_ratio_24h, found.mean_ratio_7d = _ratio(day.mean, month.mean), _ratio(week.mean, month.mean)
    found.peak_ratio_2d, found.peak_ratio_7d = _ratio(two_days.largest, month.mean), _ratio(week.largest, month.mean)
    found.idle_seconds = _idle(state, sizes, now)
    _describe_frauds(state, sizes, now, delay, found)


@compiled
def _describe_counterparts(state: Floats, sizes: Ints, now: float, pair: int, found: Any) -> None:
    """Set each field of `found`, which is a COUNTERPARTS record."""
    found["1h"] = _counterparts(state[MINUTES], sizes[MINUTES], pair, now - HOUR, now)
    # A pair whose latest time is a few hours too late is missing from the hours, but not from the minutes.
    found["24h"] = max(_counterparts(state[HOURS], sizes[HOURS], pair, now - DAY, now), found["1h"])


@compiled
def _counterparts(buckets: Floats, size: int, pair: int, start: float, end: float) -> float:
    count = 0.0
    for at in range(size):
        if buckets[at, LAST] > start and buckets[at, FIRST] <= end:
            count += buckets[at, PARTNERS + pair]
    return count


@compiled
def _idle(state: Floats, sizes: Ints, now: float) -> float:
    idle = np.inf
    for tier in range(3):
        for at in range(sizes[tier] - 1, -1, -1):
            first, last = state[tier, at, FIRST], state[tier, at, LAST]
            if first <= now:
                idle = min(idle, now - (last if last <= now else first))
                break
    return idle if idle <= MEMORY else nan


@compiled
def _describe_frauds(state: Floats, sizes: Ints, now: float, delay: float, found: Any) -> None:
    reports, days = state[REPORTS], state[DAYS]
    hour = floor(now / HOUR) * HOUR
    settled_before = hour - delay
    frauds_24h = frauds_7d = frauds_30d = 0.0
    last_fraud, amount = -np.inf, nan
    for at in range(sizes[REPORTS]):
        age, count = hour - reports[at, FIRST], reports[at, COUNT]
        if 0 <= age < MONTH:
            frauds_30d += count
            frauds_7d += count * (age < 7 * DAY)
            frauds_24h += count * (age < DAY)
            last_fraud = max(last_fraud, reports[at, FRAUD_TIMES] / count)
            amount = reports[at, FRAUD_AMOUNTS] / reports[at, PRICED] / _PARTS_OF_A_UNIT
    found.frauds_30d, found.last_fraud_amount = frauds_30d, amount
    found.fraud_rate_24h = _fraud_rate(frauds_24h, days, sizes[DAYS], settled_before - DAY, settled_before)
    found.fraud_rate_7d = _fraud_rate(frauds_7d, days, sizes[DAYS], settled_before - 7 * DAY, settled_before)
    found.fraud_rate_30d = _fraud_rate(frauds_30d, days, sizes[DAYS], settled_before - MONTH, settled_before)
    found.fraud_run, found.fraud_run_seconds, found.last_fraud_seconds = 0.0, nan, nan
    if frauds_30d:
        # Older days may or may not have expired yet, and must make no difference.
        oldest = _anchor(days, _count_until(days, sizes[DAYS], now), DAYS) - SPANS[DAYS] - delay
        run, began = _run_of_frauds(state, sizes, hour, oldest, settled_before)
        found.fraud_run, found.fraud_run_seconds, found.last_fraud_seconds = run, now - began, now - last_fraud


@compiled
def _fraud_rate(frauds: float, days: Floats, size: int, start: float, end: float) -> float:
    return frauds and frauds / max(_paid_before(days, size, start, end), frauds, 1.0)


@compiled
def _paid_before(days: Floats, size: int, start: float, end: float) -> float:
    """Payments in [start, end), taking those of a day to be evenly spaced from its first to its last."""
    paid = 0.0
    for at in range(size):
        first, last, count = days[at, FIRST], days[at, LAST], days[at, COUNT]
        for edge, sign in ((end, 1.0), (start, -1.0)):
            if last < edge:
                paid += sign * count
            elif first < edge:
                paid += sign * np.ceil((count - 1) * (edge - first) / (last - first))
    return paid


@compiled
def _run_of_frauds(
    state: Floats, sizes: Ints, hour: float, oldest: float, settled_before: float
) -> tuple[float, float]:
    """Reported frauds since the last settled day that had a legitimate payment, and when they began."""
    reports, days = state[REPORTS], state[DAYS]
    run, began = 0.0, nan
    for day in range(sizes[DAYS] - 1, _count_before(days, sizes[DAYS], oldest) - 1, -1):
        first, last = floor(days[day, FIRST]), floor(days[day, LAST])
        if days[day, FIRST] >= settled_before:
            continue
        frauds, earliest, latest = 0.0, np.inf, -np.inf
        for at in range(sizes[REPORTS]):
            paid_at = reports[at, FRAUD_TIMES] / reports[at, COUNT]
            if 0 <= hour - reports[at, FIRST] < MONTH and first <= paid_at <= last:
                frauds += reports[at, COUNT]
                earliest, latest = min(earliest, paid_at), max(latest, paid_at)
        if frauds < _paid_before(days[day : day + 1], 1, -np.inf, settled_before):
            if latest == last:
                return run + 1, latest
            # On a day that is still settling, the count of settled payments is only an estimate.
            if last < settled_before or earliest != first:
                break
        run, began = run + frauds, earliest
    return run, began
