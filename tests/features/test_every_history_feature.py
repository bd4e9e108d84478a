"""Every history feature against the slow version in slow_history.py, on seeded payments in time order."""

import math
from collections import defaultdict
from functools import cache
from random import Random

import numpy as np
import pytest

import slow_history
from fraudgate.features.history import counting
from fraudgate.features.history.recipe import Recipe
from fraudgate.inputs.event_types import EVENT_CODES
from fraudgate.inputs.payments import Texts
from slow_history import DAY, HOUR, MINUTE, Payment

# The kernel sets aside payments that are dated in the future, so even years of them must end before today.
START = 12_000 * DAY
PAYMENTS = 160

CARD_AND_SHOP = {"card": ("card",), "shop": ("shop",)}
SCHEMAS = {
    "two": {"entities": CARD_AND_SHOP, "has_amount": True},
    "no_amount": {"entities": CARD_AND_SHOP, "has_amount": False},
    "three": {"entities": {"device": ("make", "model"), **CARD_AND_SHOP}, "has_amount": True},
    "shared_column": {"entities": {**CARD_AND_SHOP, "till": ("shop", "lane")}, "has_amount": True},
}
# Two columns have the same values, so that a device of make 1 and model 2 could be confused with its reverse.
VALUES = {"card": "aaaabbcd", "shop": "xxxxxyz", "make": "1112", "model": "1222", "lane": "1112"}
DELAYS = [0, 90 * MINUTE + 7, 7 * DAY, 30 * DAY]


def bursts(random):
    """Many payments to a bucket, some at the same moment, with pauses between the bursts."""
    if random.random() < 0.08:
        return random.uniform(0, random.choice([8 * HOUR, 2 * DAY, 12 * DAY]))
    return random.choice([0, random.uniform(0, 2), random.uniform(0, 2 * MINUTE), random.uniform(0, 20 * MINUTE)])


def busy_weeks(random):
    return random.expovariate(1 / (7 * HOUR))


def sparse_months(random):
    return random.uniform(0, random.choices([DAY, 10 * DAY, 100 * DAY], [10, 6, 1])[0])


def round_minutes(random):
    """These put payments exactly on the edges of short windows and of buckets."""
    return random.choices([0, 5 * MINUTE, 10 * MINUTE, HOUR, 6 * HOUR, DAY, 7 * DAY], [4, 4, 4, 8, 6, 3, 1])[0]


def round_days(random):
    """These put payments exactly on the edges of long windows."""
    return random.choices([0, 1, 2, 7, 14, 30, 90], [10, 14, 4, 2, 1, 1, 0.3])[0] * DAY


CASES = [
    (gap, delay, list(SCHEMAS)[(row + column) % len(SCHEMAS)])
    for row, gap in enumerate([bursts, busy_weeks, sparse_months, round_minutes, round_days])
    for column, delay in enumerate(DELAYS)
]


def any_amount(random):
    """Mostly a price, and otherwise missing, zero, a refund, a repeated price or one converted from a currency."""
    price = round(random.lognormvariate(3, 1.2), 2)
    return random.choices([price, math.nan, 0.0, -price, 9.99, price / 1.0873], [10, 2, 1, 1, 3, 2])[0]


def any_report_time(random, time):
    """None, or a time before the payment, soon after it, months after it, or shared with the week's other frauds."""
    end_of_week = (time // (7 * DAY) + 1) * 7 * DAY
    later = [time + random.uniform(0, span) for span in (3 * HOUR, 10 * DAY, 70 * DAY)]
    return random.choice([None, time - HOUR, end_of_week, *later])


def any_events(random, number):
    """Runs of refusals need stretches in which little is authorized."""
    chances = dict.fromkeys(EVENT_CODES, 0.3) | (
        {"authorized": 0.02, "refunded": 0.02, "refused": 0.9} if number % 80 < 30 else {"challenge_failed": 0.6}
    )
    return tuple(event for event, chance in chances.items() if random.random() < chance)


@cache
def made_up(gap, delay, seed=0):
    random = Random(f"{gap.__name__} {delay} {seed}")
    payments, time = [], START
    for number in range(PAYMENTS):
        # Runs need stretches of nothing but fraud, and these stretches differ in how their frauds are reported.
        if number % 16 == 0:
            fraud_share, has_report_times = random.choice([0.1, 0.5, 0.9, 1]), random.random() < 0.5
        time += gap(random)
        cells = {column: random.choice(values) if random.random() > 0.06 else None for column, values in VALUES.items()}
        is_fraud = random.random() < fraud_share
        reported_at = any_report_time(random, time) if is_fraud and has_report_times else None
        payments.append(Payment(time, cells, any_amount(random), is_fraud, reported_at))
    return [each._replace(events=any_events(random, at)) for at, each in enumerate(payments)]


def recipe_of(schema, delay):
    return Recipe(entities=tuple(schema["entities"].items()), label_delay=delay, has_amount=schema["has_amount"])


def from_kernel(payments, schema, delay):
    """Each feature's values by name, one for each payment."""
    recipe = recipe_of(schema, delay)
    table = [
        (
            *(each.time, each.amount if schema["has_amount"] else math.nan, 1),
            *(each.is_fraud, each.reported_at or math.nan),
            *(sum(1 << EVENT_CODES[name] for name in each.events), math.inf),
        )
        for each in payments
    ]
    texts = {column: Texts.of([each.cells[column] for each in payments]) for column in payments[0].cells}
    matrix = counting.replay(recipe, counting.Updates(np.array(table, float), texts), len(recipe.features))
    return dict(zip([feature.name for feature in recipe.features], matrix.T.tolist(), strict=True))


def assert_agreement(payments, schema, delay):
    found, first_differences = from_kernel(payments, schema, delay), {}
    for at, payment in enumerate(payments):
        expected = slow_history.features(payment, payments[:at], label_delay=delay, **schema)
        for name, values in found.items():
            fast, slow = values[at], expected[name]
            # The kernel's values are 32-bit floats, which have about seven digits.
            if not (math.isclose(fast, slow, rel_tol=2e-7, abs_tol=1e-9) or (math.isnan(fast) and math.isnan(slow))):
                first_differences.setdefault(name, f"{name} of payment {at} is {fast}, and should be {slow}")
    assert not first_differences, "\n".join(first_differences.values())


@pytest.mark.parametrize("schema", SCHEMAS)
def test_the_slow_version_has_every_feature_and_no_other(schema):
    slow = slow_history.features(Payment(START, dict.fromkeys(VALUES, "a")), [], label_delay=0, **SCHEMAS[schema])
    assert sorted(feature.name for feature in recipe_of(SCHEMAS[schema], 0).features) == sorted(slow)


@pytest.mark.parametrize(("gap", "delay", "schema"), CASES)
def test_every_feature_equals_the_slow_version(gap, delay, schema):
    assert_agreement(made_up(gap, delay), SCHEMAS[schema], delay)


@pytest.mark.parametrize("schema", SCHEMAS)
def test_the_payments_give_every_feature_several_values(schema):
    seen = defaultdict(set)
    for gap, delay, _ in [case for case in CASES if case[2] == schema]:
        for name, values in from_kernel(made_up(gap, delay), SCHEMAS[schema], delay).items():
            seen[name] |= {value for value in values if not math.isnan(value)}
    assert seen
    # A pair is either new or not, and no entity has more than four counterparts of a kind.
    needed = {name: 2 if "_new_" in name else 3 if "_distinct_" in name else 5 for name in seen}
    assert {name: values for name, values in seen.items() if len(values) < needed[name]} == {}


def of_one_card(second, amount, is_fraud=False, reported_at=None):
    return Payment(START + second, {"card": "a", "shop": "x"}, amount, is_fraud, reported_at and START + reported_at)


@pytest.mark.parametrize("delay", [0, 7 * DAY])
def test_a_second_either_side_of_every_edge_equals_the_slow_version(delay):
    first = [of_one_card(0, 10, is_fraud=True), of_one_card(0, 30)]
    spans = [10 * MINUTE, HOUR, 6 * HOUR, *(days * DAY for days in (1, 2, 7, 14, 30, 90))]
    for edge in spans + [delay + HOUR + span for span in (0, DAY, 7 * DAY, 30 * DAY)]:
        for second in (edge - 1, edge, edge + 1):
            assert_agreement([*first, of_one_card(second, 50)], SCHEMAS["two"], delay)


@pytest.mark.parametrize(
    "amounts", [(0, 0), (5, -5), (5e-7, 5e-7), (2e-6, 2e-6), (0.1,) * 7, (1000, 1000.01), (1000, 1001)]
)
def test_averages_near_zero_and_nearly_equal_amounts_equal_the_slow_version(amounts):
    assert_agreement([of_one_card(at, amount) for at, amount in enumerate([*amounts, 20])], SCHEMAS["two"], 0)


@pytest.mark.parametrize("delay", [0, 7 * DAY])
def test_a_run_of_frauds_that_were_reported_months_late_equals_the_slow_version(delay):
    # Each fraud has a report hour of its own, so only the limit on how far back a run reaches can end this one.
    frauds = [of_one_card(day * DAY, 10, is_fraud=True, reported_at=80 * DAY + day * HOUR) for day in range(60)]
    assert_agreement([*frauds, of_one_card(85 * DAY, 10)], SCHEMAS["two"], delay)


@pytest.mark.parametrize(("span", "bucket"), [(HOUR, 5 * MINUTE), (DAY, HOUR)])
def test_a_counterpart_counts_once_when_a_whole_bucket_stretches_the_window(span, bucket):
    at_another_shop = Payment(START + bucket - 1, {"card": "a", "shop": "y"}, 10)
    late = of_one_card(span + bucket - 2, 10)
    assert_agreement([of_one_card(0, 10), at_another_shop, late, late], SCHEMAS["two"], 0)


def test_a_run_of_refusals_is_counted_up_to_its_limit():
    refused = [of_one_card(second, 1)._replace(events=("refused",)) for second in range(30)]
    payments = [of_one_card(0, 1)._replace(events=("authorized",)), *refused]
    assert_agreement(payments, SCHEMAS["two"], 0)
    assert from_kernel(payments, SCHEMAS["two"], 0)["card_refused_run"][-1] == 20


def test_a_day_whose_last_payment_is_about_to_settle_equals_the_slow_version():
    later = [of_one_card(second, 10) for second in (MINUTE, 2 * HOUR, 2 * HOUR + 1, 3 * HOUR)]
    assert_agreement([of_one_card(0, 10, is_fraud=True), *later], SCHEMAS["two"], 0)
