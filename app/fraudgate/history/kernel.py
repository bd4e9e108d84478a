"""The one definition of the history features, compiled by Numba. docs/history.md states its rules.

An entity's state is a bounded table of time buckets in four tiers: payments by 5 minutes, by hour and by
day, and fraud reports by the hour from which they count. Every update is a sum, a minimum or a maximum, so
the state does not depend on the order in which events arrive.
"""

from collections.abc import Callable
from math import floor, isnan, nan, sqrt
from typing import TypeVar, cast

import numba
import numpy as np

from fraudgate.arrays import Floats, Ints, Matrix
from fraudgate.history.recipe import DAY, MEMORY
from fraudgate.values import LARGEST_NUMBER

HOUR = 3600.0
MONTH = 30 * DAY

MINUTES, HOURS, DAYS, REPORTS = range(4)
WIDTHS = (300.0, HOUR, DAY)
SPANS = (2 * HOUR, 30 * HOUR, MONTH + 2 * DAY)
"""How far back each tier keeps buckets: its longest window, and room for events that arrive late."""
ANCHOR_RANK = 3
"""Buckets expire by the age of the third newest, so that a wrong time or two cannot expire the rest."""
SPARE_BUCKETS = 8

# A bucket's columns. From PARTNERS on, there is one for each pair that the entity belongs to: the number of
# counterparts whose latest payment falls in the bucket. A report bucket has the hour from which it counts in
# FIRST, the sum of its frauds' payment times in TOTAL, and that of their amounts in SQUARES.
TIER, FIRST, LAST, COUNT, PRICED, TOTAL, SQUARES, LARGEST, PARTNERS = range(9)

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
    events: Floats, order: Ints, slots: Ints, states: Floats, is_new: Floats, moves: Floats, horizon: float
) -> None:
    """Follow each pair's two latest payment times, in `states`.

    `moves` tells the entities where to count the pair: NO_MOVE, or else in this payment's bucket and no
    longer in that of the time given (NaN if none).
    """
    for event in order:
        slot, now = slots[event], events[event, TIME]
        if slot < 0 or not events[event, PAID]:
            continue
        before, latest = states[slot, 0], states[slot, 1]
        is_new[event] = 0.0 if 0 <= now - latest <= MEMORY or 0 <= now - before <= MEMORY else 1.0
        # A latest time far ahead of this payment may be a mistake, and must not hide the pair until then.
        counted_at = before if latest - now > MEMORY else latest
        if not now <= counted_at:
            moves[event] = counted_at if now - counted_at <= MEMORY else nan
        if min(now, latest) > horizon >= before:
            states[slot, 1] = max(now, latest)  # A second impossible time must not push out the last real one.
        elif not now < latest:
            states[slot, 0], states[slot, 1] = latest, now
        elif not now < before:
            states[slot, 0] = now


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
    horizon: float,
    keep: bool,
) -> tuple[Floats, Ints]:
    """Describe each event by its entity's state, then count it. `order` visits one entity after another.

    Entity `slot` starts from `stored[stored_ends[slot]:stored_ends[slot + 1]]`, and the new states come
    back in the same form, if `keep`. Features go to `out[rows[event]]`, unless that row is negative.
    Times past `horizon` cannot be true yet.
    """
    width = stored.shape[1]
    spans = np.array([SPANS[0], SPANS[1], SPANS[2] + delay])
    limits = np.empty(4, np.int64)
    for tier in range(3):
        limits[tier] = int(spans[tier] / WIDTHS[tier]) + SPARE_BUCKETS
    limits[REPORTS] = int((MEMORY + delay) / HOUR)
    state = np.empty((4, limits[REPORTS] + 1, width))
    sizes = np.zeros(4, np.int64)
    kept = np.empty((len(stored) + 4 * len(order) if keep else 0, width))
    kept_ends = np.zeros(len(stored_ends), np.int64)
    found = np.empty(out.shape[1])

    for position in range(len(order)):
        event = order[position]
        slot = slots[event]
        if slot < 0:
            continue
        if position == 0 or slots[order[position - 1]] != slot:
            sizes[:] = 0
            for source in range(stored_ends[slot], stored_ends[slot + 1]):
                tier = int(stored[source, TIER])
                _copy(stored, source, state[tier], sizes[tier])
                sizes[tier] += 1

        now, amount = events[event, TIME], events[event, AMOUNT]
        if rows[event] >= 0:
            for column in range(_describe(state, sizes, now, amount, delay, has_amount, found)):
                value = found[column]
                out[rows[event], first_column + column] = (
                    np.sign(value) * LARGEST_NUMBER if abs(value) > LARGEST_NUMBER else value
                )
        if events[event, FRAUDS]:
            _count_report(state[REPORTS], sizes, events[event], delay, limits[REPORTS], horizon)
        if events[event, PAID]:
            for tier in range(3):
                _count_payment(state[tier], sizes, tier, now, amount, moves[event])
                _expire(state, sizes, tier, spans[tier], limits[tier], horizon)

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
def _count_payment(buckets: Floats, sizes: Ints, tier: int, now: float, amount: float, moves: Floats) -> None:
    at, exists = _find(buckets, sizes[tier], WIDTHS[tier], now)
    if not exists:
        _open(buckets, sizes, tier, at, now)
    bucket = buckets[at]
    bucket[FIRST], bucket[LAST] = min(bucket[FIRST], now), max(bucket[LAST], now)
    bucket[COUNT] += 1
    if not isnan(amount):
        bucket[LARGEST] = max(bucket[LARGEST], amount) if bucket[PRICED] else amount
        bucket[PRICED] += 1
        bucket[TOTAL] += amount
        bucket[SQUARES] += amount * amount
    for pair in range(len(moves) if tier != DAYS else 0):
        if moves[pair] != NO_MOVE:
            bucket[PARTNERS + pair] += 1
            if not isnan(moves[pair]):
                at, exists = _find(buckets, sizes[tier], WIDTHS[tier], moves[pair])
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
    _make_room(reports, sizes, REPORTS, limit, horizon)


@compiled
def _make_room(buckets: Floats, sizes: Ints, tier: int, limit: int, horizon: float) -> None:
    """The oldest bucket gives way, unless the newest is in the future and the oldest is not."""
    if sizes[tier] > limit:
        _close(buckets, sizes, tier, limit if buckets[limit, FIRST] > horizon >= buckets[0, FIRST] else 0, 1)


@compiled
def _expire(state: Floats, sizes: Ints, tier: int, span: float, limit: int, horizon: float) -> None:
    buckets = state[tier]
    believable = sizes[tier]
    while believable and buckets[believable - 1, FIRST] > horizon:
        believable -= 1
    if believable >= ANCHOR_RANK:
        anchor = floor(buckets[believable - ANCHOR_RANK, FIRST] / WIDTHS[tier]) * WIDTHS[tier]
        _expire_before(buckets, sizes, tier, anchor - span)
        if tier == DAYS:
            _expire_before(state[REPORTS], sizes, REPORTS, anchor - SPANS[DAYS])
    _make_room(buckets, sizes, tier, limit, horizon)


@compiled
def _expire_before(buckets: Floats, sizes: Ints, tier: int, moment: float) -> None:
    expired = 0
    while expired < sizes[tier] and buckets[expired, FIRST] < moment:
        expired += 1
    _close(buckets, sizes, tier, 0, expired)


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
    run, began = _run_of_frauds(state, sizes, hour, settled_before)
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
def _run_of_frauds(state: Floats, sizes: Ints, hour: float, settled_before: float) -> tuple[float, float]:
    """Reported frauds since the last settled day that had a legitimate payment, and when they began."""
    reports, days = state[REPORTS], state[DAYS]
    run, began = 0.0, nan
    for day in range(sizes[DAYS] - 1, -1, -1):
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
