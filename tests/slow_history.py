"""Every history feature, computed the slow and obvious way from the rules in docs/history.md.

This is the second opinion on the kernel, so it imports nothing from fraudgate and keeps no running state: each value
comes from a fresh look at the raw payments. It covers payments in time order, with final labels.
"""

from itertools import groupby
from math import floor, fsum, inf, isnan, nan, sqrt
from typing import NamedTuple

MINUTE, HOUR, DAY = 60, 3600, 86_400


class Payment(NamedTuple):
    time: float
    cells: dict[str, str | None]
    amount: float = nan
    is_fraud: bool = False
    reported_at: float | None = None
    events: tuple[str, ...] = ()


class Past(NamedTuple):
    """The time and amount of the payment being scored, and the earlier payments of one of its entities."""

    now: float
    amount: float
    payments: list[Payment]
    label_delay: float


# Windows


def window(past, span, until=0):
    """The payments of every bucket that has one less than `span` seconds old, and at least `until`."""
    width = 5 * MINUTE if span <= HOUR else HOUR if span <= DAY else DAY
    start, end = past.now - span, past.now - until
    buckets = {each.time // width for each in past.payments if start < each.time <= end}
    return [each for each in past.payments if each.time // width in buckets]


def amounts(payments):
    return [each.amount for each in payments if not isnan(each.amount)]


def mean(values):
    return fsum(values) / len(values) if values else nan


def largest(payments):
    return max(amounts(payments), default=nan)


def ratio(amount, average):
    return amount / average if average > 1e-6 else nan


# Counts


def count_10m(past):
    return len(window(past, 10 * MINUTE))


def count_1h(past):
    return len(window(past, HOUR))


def count_6h(past):
    return len(window(past, 6 * HOUR))


def count_24h(past):
    return len(window(past, DAY))


def count_7d(past):
    return len(window(past, 7 * DAY))


def count_30d(past):
    return len(window(past, 30 * DAY))


def count_ever(past):
    return min(len(past.payments), 10)


def idle_seconds(past):
    idle = min((past.now - each.time for each in past.payments), default=inf)
    return idle if idle <= 90 * DAY else nan


# Amounts


def amount_1h(past):
    return fsum(amounts(window(past, HOUR)))


def amount_24h(past):
    return fsum(amounts(window(past, DAY)))


def mean_6h(past):
    return mean(amounts(window(past, 6 * HOUR)))


def mean_24h(past):
    return mean(amounts(window(past, DAY)))


def mean_2d(past):
    return mean(amounts(window(past, 2 * DAY)))


def mean_30d(past):
    return mean(amounts(window(past, 30 * DAY)))


def largest_24h(past):
    return largest(window(past, DAY))


def amount_ratio(past):
    return ratio(past.amount, mean_30d(past))


def amount_z(past):
    month = amounts(window(past, 30 * DAY))
    average = mean(month)
    variance = mean([(amount - average) ** 2 for amount in month])
    return (past.amount - average) / sqrt(variance) if variance > 1e-9 * average**2 else nan


def habit_ratio(past):
    return ratio(past.amount, mean(amounts(window(past, 30 * DAY, until=14 * DAY))))


def mean_ratio_24h(past):
    return ratio(mean_24h(past), mean_30d(past))


def mean_ratio_7d(past):
    return ratio(mean(amounts(window(past, 7 * DAY))), mean_30d(past))


def peak_ratio_2d(past):
    return ratio(largest(window(past, 2 * DAY)), mean_30d(past))


def peak_ratio_7d(past):
    return ratio(largest(window(past, 7 * DAY)), mean_30d(past))


# Reports


def counts_from(fraud, label_delay):
    known = fraud.time + label_delay
    if fraud.reported_at is not None:
        known = max(known, fraud.reported_at)
    return (known // HOUR + 1) * HOUR


def reports(past, span):
    """The frauds that began to count less than `span` seconds ago, in a list for each report hour, oldest first."""
    by_hour = {}
    for each in past.payments:
        if each.is_fraud:
            by_hour.setdefault(counts_from(each, past.label_delay), []).append(each)
    return [by_hour[hour] for hour in sorted(by_hour) if 0 <= past.now - hour < span]


def fraud_times(past, span=30 * DAY):
    """A time for each reported fraud: the mean payment time, from whole seconds, of those in its report hour."""
    times = []
    for frauds in reports(past, span):
        times += [mean([floor(each.time) for each in frauds])] * len(frauds)
    return times


def settled_before(past):
    return past.now // HOUR * HOUR - past.label_delay


def days(past):
    """The payment times of each UTC day that has any, oldest first."""
    return [list(day) for _, day in groupby((each.time for each in past.payments), lambda time: time // DAY)]


def evenly_spaced(day):
    if len(day) == 1:
        return day
    return [day[0] + (day[-1] - day[0]) * step / (len(day) - 1) for step in range(len(day))]


def fraud_rate(past, span):
    frauds, end = len(fraud_times(past, span)), settled_before(past)
    if not frauds:
        return 0
    settled = sum(end - span <= time < end for day in days(past) for time in evenly_spaced(day))
    return frauds / max(settled, frauds)


def run_of_frauds(past):
    """The times of the frauds in the current run."""
    every_day, reported, end = days(past), fraud_times(past), settled_before(past)
    oldest = every_day[-3][0] // DAY * DAY - 32 * DAY - past.label_delay if len(every_day) >= 3 else -inf
    run = []
    for day in reversed([day for day in every_day if oldest <= day[0] < end]):
        first, last = floor(day[0]), floor(day[-1])
        frauds = [time for time in reported if first <= time <= last]
        is_all_fraud = len(frauds) >= sum(time < end for time in evenly_spaced(day))
        is_still_settling = day[-1] >= end
        if is_all_fraud or (is_still_settling and first in frauds):
            run += frauds
        else:
            return [*run, last] if last in frauds else run
    return run


def frauds_30d(past):
    return len(fraud_times(past))


def fraud_rate_24h(past):
    return fraud_rate(past, DAY)


def fraud_rate_7d(past):
    return fraud_rate(past, 7 * DAY)


def fraud_rate_30d(past):
    return fraud_rate(past, 30 * DAY)


def fraud_run(past):
    return len(run_of_frauds(past))


def fraud_run_seconds(past):
    return past.now - min(run_of_frauds(past), default=nan)


def last_fraud_seconds(past):
    return past.now - max(fraud_times(past), default=nan)


def last_fraud_amount(past):
    hours = reports(past, 30 * DAY)
    return mean([round(amount * 1000) / 1000 for amount in amounts(hours[-1])]) if hours else nan


# Counterparts


def identity(payment, columns):
    """Which card, shop or the like the payment has, or None if any of its columns is missing."""
    values = [payment.cells[column] for column in columns]
    return None if None in values else tuple(values)


def new(past, payment, other):
    counterpart = identity(payment, other)
    if counterpart is None:
        return nan
    return counterpart not in [identity(each, other) for each in past.payments if past.now - each.time <= 90 * DAY]


def distinct_1h(past, other):
    return len({identity(each, other) for each in window(past, HOUR)} - {None})


def distinct_24h(past, other):
    return len({identity(each, other) for each in window(past, DAY)} - {None})


# All of them

ALWAYS = [
    count_10m, count_1h, count_6h, count_24h, count_7d, count_30d, count_ever, idle_seconds,
    frauds_30d, fraud_rate_24h, fraud_rate_7d, fraud_rate_30d, fraud_run, fraud_run_seconds, last_fraud_seconds,
]  # fmt: skip
WITH_AN_AMOUNT = [
    amount_1h, amount_24h, mean_6h, mean_24h, mean_2d, mean_30d, largest_24h, amount_ratio, amount_z, habit_ratio,
    mean_ratio_24h, mean_ratio_7d, peak_ratio_2d, peak_ratio_7d, last_fraud_amount,
]  # fmt: skip


# Events


def having(event, span, until=0):
    return lambda past: sum(event in each.events for each in window(past, span, until))


def share(event, span, until=0):
    return lambda past: ratio(having(event, span, until)(past), len(window(past, span, until)))


def refused_run(past):
    authorized = max((each.time for each in past.payments if {"authorized", "refunded"} & {*each.events}), default=-inf)
    since = max(authorized, past.now - DAY)
    return min(sum("refused" in each.events and each.time > since for each in past.payments), 20)


def reported_frauds(past):
    """The caller must give a payment its label only once that has arrived."""
    known = [max(each.time + past.label_delay, each.reported_at or 0) for each in past.payments if each.is_fraud]
    return sum(past.now // HOUR * HOUR - (moment // HOUR + 1) * HOUR < 30 * DAY for moment in known)


OF_EVENTS = {
    "refused_10m": having("refused", 10 * MINUTE),
    "refused_1h": having("refused", HOUR),
    "refused_24h": having("refused", DAY),
    "refused_7d": having("refused", 7 * DAY),
    "refused_share_24h": share("refused", DAY),
    "refused_run": refused_run,
    "challenge_failed_1h": having("challenge_failed", HOUR),
    "challenge_failed_24h": having("challenge_failed", DAY),
    "refunded_24h": having("refunded", DAY),
    "refunded_30d": having("refunded", 30 * DAY),
    "refunded_share": share("refunded", 30 * DAY, until=14 * DAY),
    "reported_frauds": reported_frauds,
}


def features(payment, earlier, *, entities, label_delay, has_amount):
    """Every feature of `payment` by name. `entities` maps each entity's name to its columns, in the schema's order."""
    found, order = {}, list(entities)
    for name, columns in entities.items():
        who = identity(payment, columns)
        past = Past(
            payment.time, payment.amount, [each for each in earlier if identity(each, columns) == who], label_delay
        )
        own = {feature.__name__: feature(past) for feature in ALWAYS + (WITH_AN_AMOUNT if has_amount else [])}
        own |= {key: feature(past) for key, feature in OF_EVENTS.items()}
        for other, its_columns in entities.items():
            if set(columns).isdisjoint(its_columns):
                own[f"distinct_{other}_1h"] = distinct_1h(past, its_columns)
                own[f"distinct_{other}_24h"] = distinct_24h(past, its_columns)
                if order.index(name) < order.index(other):
                    own[f"new_{other}"] = new(past, payment, its_columns)
        found |= {f"{name}_{key}": nan if who is None else float(value) for key, value in own.items()}
    return found
