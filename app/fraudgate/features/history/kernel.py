"""The one definition of the history features, compiled by Numba. docs/history.md states its rules.

An entity's state is a bounded table in five tiers: payments by 5 minutes, by hour and by day, fraud reports by the
hour from which they count, and the issuer's latest answers. Every update is a sum, a minimum or a maximum, so the
features of a later payment do not depend on the order in which payments, labels and events arrived.

Each update has a horizon, shortly after its arrival. A time beyond that cannot be true yet.
"""

from math import floor, isnan, nan, sqrt
from typing import Any, NamedTuple

import numpy as np

from fraudgate.arrays import Floats, Ints, Matrix
from fraudgate.features.history.compiling import borrowing, compiled
from fraudgate.features.history.recipe import MEMORY
from fraudgate.features.history.table import COUNTERPART_FEATURES, OWN_FEATURES
from fraudgate.inputs.event_types import AUTHORIZED, CHALLENGE_FAILED, REFUNDED, REFUSED
from fraudgate.inputs.values import LARGEST_NUMBER
from fraudgate.times import DAY, HOUR

MONTH = 30 * DAY

MINUTES, HOURS, DAYS, REPORTS, ANSWERS, TIERS = range(6)
WIDTHS = (300.0, HOUR, DAY)
SPANS = (2 * HOUR, 30 * HOUR, MONTH + 2 * DAY)
"""How far back each tier keeps buckets: its longest window, and room for payments that arrive late."""
ANCHOR_RANK = 3
"""A tier always keeps its span of buckets before the third newest. `_expire` says what else it keeps."""
SPARE_BUCKETS = 8
MOST_EVER = 10.0
"""Without a limit, `count_ever` would show a model how far into its training file a payment is."""
LONGEST_RUN = 20
"""The most refusals in a row that are counted."""
REACHES = (HOUR + WIDTHS[MINUTES], DAY + WIDTHS[HOURS])
"""In the two tiers that count counterparts, no window covers payments that are further apart than this."""

# A bucket's columns: the times of its first and last payment, their number, how many had an amount, and the sum, sum
# of squares and largest of those amounts. WRITTEN counts the entity's payments as they arrive, and is that of the last
# to fall in the bucket. The next three count its payments that have had those events. From PARTNERS on, there is a
# column for each pair that the entity is in: the number of counterparts whose latest payment falls in the bucket.
FIRST, LAST, COUNT, PRICED, TOTAL, SQUARES, LARGEST, WRITTEN, REFUSALS, REFUNDS, FAILURES, PARTNERS = range(12)
# A bucket of reports has the hour from which they count in FIRST, and two sums over their payments. An answer has its
# payment's time in FIRST, and 1 in REFUSALS unless it is an authorization.
FRAUD_TIMES, FRAUD_AMOUNTS = TOTAL, SQUARES

# A stored state begins with the latest time in it. An entity's goes on with how many payments it has counted, the size
# of each tier, and then the tiers' buckets. A pair's has only one more number, which is an earlier time.
LATEST, COUNTED, SIZES, HEADER = 0, 1, 2, 2 + TIERS

# The kernel sets each feature by its name, in records that have a field for each entry of `table`.
FEATURES, COUNTERPARTS = (
    np.dtype([(name, np.float64) for name in names]) for names in (OWN_FEATURES, COUNTERPART_FEATURES)
)
_OWN = len(OWN_FEATURES)

# An update's columns. PAID is 1 for a payment, and 0 for later news of one. FRAUDS is +1 for a fraud report and -1 for
# its withdrawal. REPORTED is when that fraud was reported, or NaN if nobody said. EVENTS has a bit for each event's
# code. ARRIVED is when the payment was recorded.
TIME, AMOUNT, PAID, FRAUDS, REPORTED, EVENTS, ARRIVED, UPDATE_WIDTH = range(8)

_CLOCK_ERROR = 600.0
"""How far ahead of ours a caller's clock may be. Time zones differ by more."""
NO_MOVE = -1.0
_PARTS_OF_A_UNIT = 1000.0


class Window(NamedTuple):
    payments: float
    total: float
    mean: float
    deviation: float
    largest: float
    refusals: float
    refunds: float
    failures: float


@compiled
def run(
    updates: Floats,
    order: Ints,
    slots: Ints,
    stored: Floats,
    spans: Ints,
    rows: Ints,
    out: Matrix,
    columns: Ints,
    pairs: Ints,
    delay: float,
    clock: float,
) -> Floats:
    """Take the updates in `order`: describe each by its entities' states, and then count it into them.

    `slots[owner, update]` numbers the state of each entity and then of each pair, and is -1 where there is none. That
    state is `stored[spans[slot, 0]:spans[slot, 1]]`. The new states are returned, and `spans` is changed to fit them.
    With no spans, every state starts empty and none is returned.

    Features go to `out[rows[update]]`, unless that row is negative. `columns[entity]` has the place there of each field
    of FEATURES and then of COUNTERPARTS for each of the entity's pairs, or -1. `pairs` has each one's two entities and
    the place of its own feature. `clock` is a time that the payments of other entities show to have passed.
    """
    entities, keep = len(columns), len(spans) > 0
    growth = entities * (HEADER + TIERS * (PARTNERS + entities)) + 2 * len(pairs)
    kept, used = np.empty(len(stored) + len(order) * growth if keep else 0), 0
    moves = np.full((len(updates), len(pairs), len(REACHES)), NO_MOVE)
    state = np.empty((TIERS, _limit(REPORTS, delay) + 1, 0))
    sizes, features, counterparts = np.zeros(TIERS, np.int64), np.zeros(1, FEATURES), np.zeros(entities, COUNTERPARTS)
    own_values, pair_values = features.view(np.float64), counterparts.view(np.float64)
    # The pairs come first, since they tell the entities where to count them.
    for owner in range(len(slots) - 1, -1, -1):
        grouped, owner_slots = _grouped(order, slots[owner]), slots[owner]
        its_pairs = np.nonzero((pairs[:, 0] == owner) | (pairs[:, 1] == owner))[0]
        if owner < entities and state.shape[2] != PARTNERS + len(its_pairs):
            # The other tiers need at most three times their limits, which is less than this.
            state = np.empty((TIERS, state.shape[1], PARTNERS + len(its_pairs)))
        start = 0
        while start < len(grouped):
            slot, end = owner_slots[grouped[start]], start + 1
            while end < len(grouped) and owner_slots[grouped[end]] == slot:
                end += 1
            before = stored[spans[slot, 0] : spans[slot, 1]] if keep else stored[:0]
            if owner >= entities:
                pair = owner - entities
                size = _run_pair(updates, grouped[start:end], before, kept[used:], moves, pair, rows, out, pairs)
            else:
                counted = _load(before, state, sizes)
                for update in grouped[start:end]:
                    if rows[update] >= 0:
                        now = updates[update, TIME]
                        _describe(state, sizes, now, updates[update, AMOUNT], delay, features[0])
                        features[0].count_ever = _count_ever(state[DAYS], sizes[DAYS], counted, now)
                        for pair in range(len(its_pairs)):
                            _describe_counterparts(state, sizes, now, pair, counterparts[pair])
                        _report(own_values, pair_values, columns[owner], out[rows[update]])
                    counted += updates[update, PAID]
                    _count(state, sizes, updates[update], moves[update], its_pairs, counted, delay, clock)
                size = _store(state, sizes, counted, kept[used:]) if keep else 0
            if keep:
                spans[slot, 0], spans[slot, 1] = used, used + size
                used += size
            start = end
    return kept[:used]


@compiled
def _grouped(order: Ints, slots: Ints) -> Ints:
    """The updates that have a slot, with those of each slot together and still in order."""
    ends = np.zeros(slots.max() + 2, np.int64)
    for update in order:
        if slots[update] >= 0:
            ends[slots[update] + 1] += 1
    for slot in range(1, len(ends)):
        ends[slot] += ends[slot - 1]
    grouped = np.empty(ends[-1], np.int64)
    for update in order:
        if slots[update] >= 0:
            grouped[ends[slots[update]]] = update
            ends[slots[update]] += 1
    return grouped


@borrowing
def _load(stored: Floats, state: Floats, sizes: Ints) -> float:
    """Lay a stored state out with room to grow, and return how many payments it has counted."""
    at, width = HEADER, state.shape[2]
    for tier in range(TIERS):
        sizes[tier] = int(stored[SIZES + tier]) if len(stored) else 0
        for row in range(sizes[tier]):
            source, target = stored[at : at + width], state[tier, row]
            for column in range(width):
                target[column] = source[column]
            at += width
    return float(stored[COUNTED]) if len(stored) else 0.0


@borrowing
def _store(state: Floats, sizes: Ints, counted: float, stored: Floats) -> int:
    at, width = HEADER, state.shape[2]
    stored[LATEST], stored[COUNTED] = 0.0, counted
    for tier in range(TIERS):
        stored[SIZES + tier] = sizes[tier]
        if sizes[tier]:
            stored[LATEST] = max(stored[LATEST], state[tier, sizes[tier] - 1, LAST])
        for row in range(sizes[tier]):
            source, target = state[tier, row], stored[at : at + width]
            for column in range(width):
                target[column] = source[column]
            at += width
    return at


@borrowing
def _report(own_values: Floats, pair_values: Floats, columns: Ints, row: Matrix) -> None:
    for field in range(len(columns)):
        if 0 <= columns[field] < len(row):
            value = own_values[field] if field < _OWN else pair_values[field - _OWN]
            row[columns[field]] = np.sign(value) * LARGEST_NUMBER if abs(value) > LARGEST_NUMBER else value


@borrowing
def _limit(tier: int, delay: float) -> int:
    """How many buckets a tier has room for."""
    return int((MEMORY + delay) / HOUR) if tier == REPORTS else int(_span(tier, delay) / WIDTHS[tier]) + SPARE_BUCKETS


@borrowing
def _span(tier: int, delay: float) -> float:
    return SPANS[tier] + (delay if tier == DAYS else 0.0)


@borrowing
def _count(
    state: Floats, sizes: Ints, update: Floats, moves: Floats, pairs: Ints, counted: float, delay: float, clock: float
) -> None:
    now, horizon = update[TIME], update[ARRIVED] + _CLOCK_ERROR
    if update[FRAUDS]:
        _count_report(state[REPORTS], sizes, update, delay, _limit(REPORTS, delay), horizon)
    for tier in range(3 if update[PAID] else 0):
        _count_payment(state[tier], sizes, tier, now, update[AMOUNT], moves, pairs, counted)
        _expire(state, sizes, tier, _span(tier, delay), _limit(tier, delay), min(now, clock), horizon)
    if update[EVENTS]:
        _count_events(state, sizes, now, int(update[EVENTS]), horizon)


@borrowing
def _run_pair(
    updates: Floats,
    order: Ints,
    stored: Floats,
    kept: Floats,
    moves: Floats,
    pair: int,
    rows: Ints,
    out: Matrix,
    pairs: Ints,
) -> int:
    """Follow a pair's latest payment time, and an earlier one in case the latest is wrong. Returns its state's size.

    A pair must count once in any window, so its count moves along with its payments. For each tier, `moves` is
    NO_MOVE, or else says to count it in this payment's bucket and no longer in that of the time given (NaN if none).
    """
    latest, earlier = (stored[0], stored[1]) if len(stored) else (nan, nan)
    for update in order:
        if not updates[update, PAID]:
            continue
        now, horizon = updates[update, TIME], updates[update, ARRIVED] + _CLOCK_ERROR
        if rows[update] >= 0:
            out[rows[update], pairs[pair, 2]] = not (0 <= now - latest <= MEMORY or 0 <= now - earlier <= MEMORY)
        previous, following = latest, nan
        if now < latest:
            previous, following = (nan, earlier) if now < earlier else (earlier, latest)
        for tier in (MINUTES, HOURS):
            if isnan(following) or _apart(now, following, tier, horizon):
                moves[update, pair, tier] = nan if _apart(previous, now, tier, horizon) else previous
        other, latest = (now, latest) if now < latest else (latest, now)
        earlier = other if _replaces(other, earlier, latest, horizon) else earlier
    if isnan(latest) or not len(kept):
        return 0
    kept[0], kept[1] = latest, earlier
    return 2


@borrowing
def _apart(first: float, second: float, tier: int, horizon: float) -> bool:
    """Whether a pair counts at both times: no window covers the two, or only the first can be true."""
    return second - first > REACHES[tier] or first <= horizon < second


@borrowing
def _replaces(other: float, earlier: float, latest: float, horizon: float) -> bool:
    """Whether `other` is a better guess than `earlier` at where the pair's true payments are, if not at `latest`."""
    if not earlier <= horizon:
        return True
    if other > horizon:
        return False
    if not _apart(other, latest, MINUTES, horizon):
        return latest - earlier > MEMORY
    return other >= earlier or (latest <= horizon and _apart(other, earlier, MINUTES, horizon))


@borrowing
def _copy(source: Floats, source_row: int, target: Floats, target_row: int) -> None:
    for column in range(source.shape[1]):
        target[target_row, column] = source[source_row, column]


@borrowing
def _find(buckets: Floats, size: int, width: float, moment: float) -> tuple[int, bool]:
    """Where the bucket of `moment` is or belongs, and whether it is there."""
    start = floor(moment / width) * width
    at = size
    while at > 0 and buckets[at - 1, FIRST] >= start:
        at -= 1
    return at, at < size and buckets[at, FIRST] < start + width


@borrowing
def _open(buckets: Floats, sizes: Ints, tier: int, at: int, moment: float) -> None:
    for row in range(sizes[tier], at, -1):
        _copy(buckets, row - 1, buckets, row)
    sizes[tier] += 1
    for column in range(buckets.shape[1]):
        buckets[at, column] = moment if column <= LAST else 0.0


@borrowing
def _close(buckets: Floats, sizes: Ints, tier: int, at: int, count: int) -> None:
    if count:
        sizes[tier] -= count
        for row in range(at, sizes[tier]):
            _copy(buckets, row + count, buckets, row)


@borrowing
def _count_payment(
    buckets: Floats, sizes: Ints, tier: int, now: float, amount: float, moves: Floats, pairs: Ints, written: float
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
    for pair in range(len(pairs) if tier != DAYS else 0):
        move = moves[pairs[pair], tier]
        if move != NO_MOVE:
            bucket[PARTNERS + pair] += 1
            if not isnan(move):
                at, exists = _find(buckets, sizes[tier], WIDTHS[tier], move)
                if exists and buckets[at, PARTNERS + pair] > 0:
                    buckets[at, PARTNERS + pair] -= 1


@borrowing
def _count_events(state: Floats, sizes: Ints, paid_at: float, events: int, horizon: float) -> None:
    """An event counts in its payment's buckets, for as long as those are kept."""
    for tier in range(3):
        at, exists = _find(state[tier], sizes[tier], WIDTHS[tier], paid_at)
        if exists:
            state[tier, at, REFUSALS] += events >> REFUSED & 1
            state[tier, at, REFUNDS] += events >> REFUNDED & 1
            state[tier, at, FAILURES] += events >> CHALLENGE_FAILED & 1
    was_authorized = events & (1 << AUTHORIZED | 1 << REFUNDED) != 0
    if paid_at <= horizon and (was_authorized or events >> REFUSED & 1):
        _count_answer(state[ANSWERS], sizes, paid_at, was_authorized)


@borrowing
def _count_answer(answers: Floats, sizes: Ints, paid_at: float, was_authorized: bool) -> None:
    """Keep the latest authorization, and the latest refusals after it."""
    if sizes[ANSWERS] and not answers[0, REFUSALS] and paid_at <= answers[0, FIRST]:
        return
    at = _count_until(answers, sizes[ANSWERS], paid_at)
    _open(answers, sizes, ANSWERS, at, paid_at)
    answers[at, REFUSALS] = not was_authorized
    _close(answers, sizes, ANSWERS, 0, at if was_authorized else 0)
    first_refusal = 0 if answers[0, REFUSALS] else 1
    _close(answers, sizes, ANSWERS, first_refusal, max(sizes[ANSWERS] - first_refusal - LONGEST_RUN, 0))


@borrowing
def _count_report(reports: Floats, sizes: Ints, update: Floats, delay: float, limit: int, horizon: float) -> None:
    known = update[TIME] + delay
    if update[REPORTED] > known:
        known = update[REPORTED]
    counts_from = (floor(known / HOUR) + 1) * HOUR
    at, exists = _find(reports, sizes[REPORTS], HOUR, counts_from)
    if not exists:
        _open(reports, sizes, REPORTS, at, counts_from)
    reports[at, COUNT] += update[FRAUDS]
    # Whole numbers add up exactly in any order, so that a withdrawal leaves no trace.
    reports[at, FRAUD_TIMES] += update[FRAUDS] * floor(update[TIME])
    if not isnan(update[AMOUNT]):
        reports[at, PRICED] += update[FRAUDS]
        reports[at, FRAUD_AMOUNTS] += update[FRAUDS] * np.rint(update[AMOUNT] * _PARTS_OF_A_UNIT)
    if reports[at, COUNT] <= 0:
        _close(reports, sizes, REPORTS, at, 1)
    if sizes[REPORTS] > limit:
        # The oldest gives way, unless the newest can only be that of a payment in the future.
        is_impossible = reports[limit, FIRST] > horizon + delay + DAY >= reports[0, FIRST]
        _close(reports, sizes, REPORTS, limit if is_impossible else 0, 1)


@borrowing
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


@borrowing
def _anchor(buckets: Floats, size: int, tier: int) -> float:
    if size < ANCHOR_RANK:
        return -np.inf
    return float(floor(buckets[size - ANCHOR_RANK, FIRST] / WIDTHS[tier]) * WIDTHS[tier])


@borrowing
def _count_until(buckets: Floats, size: int, moment: float) -> int:
    """How many buckets begin at or before a moment that is near the end."""
    while size and buckets[size - 1, FIRST] > moment:
        size -= 1
    return size


@borrowing
def _count_before(buckets: Floats, size: int, moment: float) -> int:
    """How many buckets begin before a moment that is near the start."""
    count = 0
    while count < size and buckets[count, FIRST] < moment:
        count += 1
    return count


@borrowing
def _keep_latest_written(buckets: Floats, sizes: Ints, tier: int, start: int, end: int, limit: int) -> None:
    for last in range(end, start + limit, -1):
        oldest = start
        for at in range(start, last):
            oldest = at if buckets[at, WRITTEN] < buckets[oldest, WRITTEN] else oldest
        _close(buckets, sizes, tier, oldest, 1)


@borrowing
def _window(buckets: Floats, size: int, start: float, end: float) -> Window:
    """Of the buckets whose payments overlap (start, end]."""
    count = priced = total = squares = refusals = refunds = failures = 0.0
    largest = nan
    for at in range(size - 1, -1, -1):
        if buckets[at, LAST] <= start:
            break
        if buckets[at, FIRST] <= end:
            count += buckets[at, COUNT]
            priced += buckets[at, PRICED]
            total += buckets[at, TOTAL]
            squares += buckets[at, SQUARES]
            refusals += buckets[at, REFUSALS]
            refunds += buckets[at, REFUNDS]
            failures += buckets[at, FAILURES]
            if buckets[at, PRICED] and not buckets[at, LARGEST] <= largest:
                largest = buckets[at, LARGEST]
    mean = total / priced
    variance = squares / priced - mean * mean
    # Equal amounts leave a variance of rounding error, which would differ with the order of the sums.
    deviation = sqrt(variance) if variance > 1e-9 * mean * mean else nan
    return Window(count, total, mean, deviation, largest, refusals, refunds, failures)


@borrowing
def _ratio(amount: float, usual: float) -> float:
    return amount / usual if usual > 1e-6 else nan


@borrowing
def _describe(state: Floats, sizes: Ints, now: float, amount: float, delay: float, found: Any) -> None:
    """Set each field of `found`, which is a FEATURES record."""
    ten_minutes = _window(state[MINUTES], sizes[MINUTES], now - 600.0, now)
    hour = _window(state[MINUTES], sizes[MINUTES], now - HOUR, now)
    six_hours = _window(state[HOURS], sizes[HOURS], now - 6 * HOUR, now)
    day = _window(state[HOURS], sizes[HOURS], now - DAY, now)
    two_days = _window(state[DAYS], sizes[DAYS], now - 2 * DAY, now)
    week = _window(state[DAYS], sizes[DAYS], now - 7 * DAY, now)
    month = _window(state[DAYS], sizes[DAYS], now - MONTH, now)
    habit = _window(state[DAYS], sizes[DAYS], now - MONTH, now - 14 * DAY)
    found.count_10m, found.count_1h, found.count_6h = ten_minutes.payments, hour.payments, six_hours.payments
    found.count_24h, found.count_7d, found.count_30d = day.payments, week.payments, month.payments
    found.amount_1h, found.amount_24h, found.largest_24h = hour.total, day.total, day.largest
    found.mean_6h, found.mean_24h, found.mean_2d, found.mean_30d = six_hours.mean, day.mean, two_days.mean, month.mean
    found.amount_ratio, found.amount_z = _ratio(amount, month.mean), (amount - month.mean) / month.deviation
    found.habit_ratio = _ratio(amount, habit.mean)
    found.mean_ratio_24h, found.mean_ratio_7d = _ratio(day.mean, month.mean), _ratio(week.mean, month.mean)
    found.peak_ratio_2d, found.peak_ratio_7d = _ratio(two_days.largest, month.mean), _ratio(week.largest, month.mean)
    found.idle_seconds = _idle(state, sizes, now)
    found.refused_10m, found.refused_1h = ten_minutes.refusals, hour.refusals
    found.refused_24h, found.refused_7d = day.refusals, week.refusals
    found.refused_share_24h = _ratio(day.refusals, day.payments)
    found.challenge_failed_1h, found.challenge_failed_24h = hour.failures, day.failures
    found.refunded_24h, found.refunded_30d = day.refunds, month.refunds
    found.refunded_share = _ratio(habit.refunds, habit.payments)
    run = 0.0
    for at in range(sizes[ANSWERS]):
        run += state[ANSWERS, at, REFUSALS] * (0 <= now - state[ANSWERS, at, FIRST] < DAY)
    found.refused_run = run
    _describe_frauds(state, sizes, now, delay, found)


@borrowing
def _describe_counterparts(state: Floats, sizes: Ints, now: float, pair: int, found: Any) -> None:
    """Set each field of `found`, which is a COUNTERPARTS record."""
    found["1h"] = _counterparts(state[MINUTES], sizes[MINUTES], pair, now - HOUR, now)
    # A pair whose latest time is a few hours too late is missing from the hours, but not from the minutes.
    found["24h"] = max(_counterparts(state[HOURS], sizes[HOURS], pair, now - DAY, now), found["1h"])


@borrowing
def _counterparts(buckets: Floats, size: int, pair: int, start: float, end: float) -> float:
    count = 0.0
    for at in range(size):
        if buckets[at, LAST] > start and buckets[at, FIRST] <= end:
            count += buckets[at, PARTNERS + pair]
    return count


@borrowing
def _count_ever(days: Floats, size: int, counted: float, now: float) -> float:
    for at in range(_count_until(days, size, now), size):
        counted -= days[at, COUNT]
    return min(counted, MOST_EVER)


@borrowing
def _idle(state: Floats, sizes: Ints, now: float) -> float:
    idle = np.inf
    for tier in range(3):
        for at in range(sizes[tier] - 1, -1, -1):
            first, last = state[tier, at, FIRST], state[tier, at, LAST]
            if first <= now:
                idle = min(idle, now - (last if last <= now else first))
                break
    return idle if idle <= MEMORY else nan


@borrowing
def _describe_frauds(state: Floats, sizes: Ints, now: float, delay: float, found: Any) -> None:
    reports, days = state[REPORTS], state[DAYS]
    hour = floor(now / HOUR) * HOUR
    settled_before = hour - delay
    frauds_24h = frauds_7d = frauds_30d = reported = 0.0
    last_fraud, amount = -np.inf, nan
    for at in range(sizes[REPORTS]):
        age, count = hour - reports[at, FIRST], reports[at, COUNT]
        reported += count * (age < MONTH)
        if 0 <= age < MONTH:
            frauds_30d += count
            frauds_7d += count * (age < 7 * DAY)
            frauds_24h += count * (age < DAY)
            last_fraud = max(last_fraud, reports[at, FRAUD_TIMES] / count)
            amount = reports[at, FRAUD_AMOUNTS] / reports[at, PRICED] / _PARTS_OF_A_UNIT
    found.frauds_30d, found.last_fraud_amount, found.reported_frauds = frauds_30d, amount, reported
    found.fraud_rate_24h = _fraud_rate(frauds_24h, days, sizes[DAYS], settled_before - DAY, settled_before)
    found.fraud_rate_7d = _fraud_rate(frauds_7d, days, sizes[DAYS], settled_before - 7 * DAY, settled_before)
    found.fraud_rate_30d = _fraud_rate(frauds_30d, days, sizes[DAYS], settled_before - MONTH, settled_before)
    found.fraud_run, found.fraud_run_seconds, found.last_fraud_seconds = 0.0, nan, nan
    if frauds_30d:
        # Older days may or may not have expired yet, and must make no difference.
        oldest = _anchor(days, _count_until(days, sizes[DAYS], now), DAYS) - SPANS[DAYS] - delay
        run, began = _run_of_frauds(state, sizes, hour, oldest, settled_before)
        found.fraud_run, found.fraud_run_seconds, found.last_fraud_seconds = run, now - began, now - last_fraud


@borrowing
def _fraud_rate(frauds: float, days: Floats, size: int, start: float, end: float) -> float:
    return frauds and frauds / max(_paid_before(days, size, start, end), frauds, 1.0)


@borrowing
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


@borrowing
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
