"""The one definition of the history features, compiled by Numba. docs/history.md states its rules.

An entity's state is a bounded table of time buckets in four tiers: payments by 5 minutes, by hour and by
day, and fraud reports by the hour from which they count. Every update is a sum, a minimum or a maximum, so
the features of a later payment do not depend on the order in which events arrived.

Each event has a horizon, shortly after its arrival. A time beyond that cannot be true yet.
"""

from collections.abc import Callable
from math import floor, isnan, nan, sqrt
from typing import TypeVar, cast

import numba
import numpy as np

from fraudgate.arrays import Floats, Ints, Matrix
from fraudgate.features.history.recipe import DAY, MEMORY
from fraudgate.inputs.values import LARGEST_NUMBER

HOUR = 3600.0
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

# A bucket's columns. From PARTNERS on, there is one for each pair that the entity belongs to: the number of
# counterparts whose latest payment falls in the bucket. A report bucket has the hour from which it counts in
# FIRST, the sum of its frauds' payment times in TOTAL, and that of their amounts in SQUARES. WRITTEN numbers the
# entity's payments in order of arrival, and is that of the last to fall in the bucket.
TIER, FIRST, LAST, COUNT, PRICED, TOTAL, SQUARES, LARGEST, WRITTEN, PARTNERS = range(10)

# An event's columns. PAID is 1 for a payment and 0 for a change of label alone. FRAUDS is +1 for a fraud
# report and -1 for its withdrawal. REPORTED is when that fraud was reported, or NaN if nobody said.
TIME, AMOUNT, PAID, FRAUDS, REPORTED = range(5)

NO_MOVE = -1.0
_PARTS_OF_A_UNIT = 1000.0

Function = TypeVar("Function", bound=Callable[..., object])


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
    first_column: int,
    delay: float,
    has_amount: bool,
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
    found = np.empty(out.shape[1])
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
            for column in range(_describe(state, sizes, now, amount, delay, has_amount, found)):
                value = found[column]
                out[rows[event], first_column + column] = (
                    np.sign(value) * LARGEST_NUMBER if abs(value) > LARGEST_NUMBER else value
                )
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
    reports[at, TOTAL] += event[FRAUDS] * floor(event[TIME])
    if not isnan(event[AMOUNT]):
        reports[at, PRICED] += event[FRAUDS]
        reports[at, SQUARES] += event[FRAUDS] * np.rint(event[AMOUNT] * _PARTS_OF_A_UNIT)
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
def _window(buckets: Floats, size: int, start: float, end: float) -> tuple[float, float, float, float, float]:
    """Count, total, mean, deviation and largest amount of the buckets whose payments overlap (start, end]."""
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
    return count, total, mean, sqrt(variance) if variance > 1e-9 * mean * mean else nan, largest


@compiled
def _ratio(amount: float, usual: float) -> float:
    return amount / usual if usual > 1e-6 else nan


@compiled
def _describe(
    state: Floats, sizes: Ints, now: float, amount: float, delay: float, has_amount: bool, found: Floats
) -> int:
    """Write the features in the order of `recipe.py`, and return how many there are."""
    minutes, hours, days = state[MINUTES], state[HOURS], state[DAYS]
    count_1h, total_1h, _, _, _ = _window(minutes, sizes[MINUTES], now - HOUR, now)
    count_6h, _, mean_6h, _, _ = _window(hours, sizes[HOURS], now - 6 * HOUR, now)
    count_24h, total_24h, mean_24h, _, largest_24h = _window(hours, sizes[HOURS], now - DAY, now)
    count_7d, _, mean_7d, _, largest_7d = _window(days, sizes[DAYS], now - 7 * DAY, now)
    count_30d, _, mean_30d, deviation, _ = _window(days, sizes[DAYS], now - MONTH, now)
    found[0] = _window(minutes, sizes[MINUTES], now - 600.0, now)[0]
    found[1], found[2], found[3], found[4], found[5] = count_1h, count_6h, count_24h, count_7d, count_30d
    found[6] = _idle(state, sizes, now)
    fraud_amount = _describe_frauds(state, sizes, now, delay, found[7:])
    at = 14
    if has_amount:
        _, _, mean_2d, _, largest_2d = _window(days, sizes[DAYS], now - 2 * DAY, now)
        habit = _window(days, sizes[DAYS], now - MONTH, now - 14 * DAY)[2]
        for value in (
            total_1h, total_24h, mean_6h, mean_24h, mean_2d, mean_30d, largest_24h,
            _ratio(amount, mean_30d), (amount - mean_30d) / deviation, _ratio(amount, habit),
            _ratio(mean_24h, mean_30d), _ratio(mean_7d, mean_30d),
            _ratio(largest_2d, mean_30d), _ratio(largest_7d, mean_30d), fraud_amount,
        ):  # fmt: skip
            found[at] = value
            at += 1
    for column in range(PARTNERS, state.shape[2]):
        for tier, span in ((MINUTES, HOUR), (HOURS, DAY)):
            found[at] = 0.0
            for row in range(sizes[tier]):
                if state[tier, row, LAST] > now - span and state[tier, row, FIRST] <= now:
                    found[at] += state[tier, row, column]
            at += 1
        # A pair whose latest time is some hours too late counts there by the hour, but here by the minute.
        found[at - 1] = max(found[at - 1], found[at - 2])
    return at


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
def _describe_frauds(state: Floats, sizes: Ints, now: float, delay: float, found: Floats) -> float:
    """Also returns the mean amount of the frauds that were reported last."""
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
            last_fraud = max(last_fraud, reports[at, TOTAL] / count)
            amount = reports[at, SQUARES] / reports[at, PRICED] / _PARTS_OF_A_UNIT
    found[0] = frauds_30d
    found[1:5] = 0.0
    found[5:7] = nan
    if not frauds_30d:
        return nan
    for at, frauds, span in ((1, frauds_24h, DAY), (2, frauds_7d, 7 * DAY), (3, frauds_30d, MONTH)):
        paid = _paid_before(days, sizes[DAYS], settled_before - span, settled_before)
        found[at] = frauds / max(paid, frauds, 1.0)
    # Older days may or may not have expired yet, and must make no difference.
    oldest = _anchor(days, _count_until(days, sizes[DAYS], now), DAYS) - SPANS[DAYS] - delay
    run, began = _run_of_frauds(state, sizes, hour, oldest, settled_before)
    found[4], found[5], found[6] = run, now - began, now - last_fraud
    return amount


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
            paid_at = reports[at, TOTAL] / reports[at, COUNT]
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
