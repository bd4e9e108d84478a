from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fraudgate import Costs
from fraudgate.decisions import actions
from fraudgate.decisions.actions import APPROVE, DECLINE, NAMES
from fraudgate.decisions.budgets import Budget, costs_for
from fraudgate.decisions.policy import Policy
from fraudgate.decisions.whatif import Scored
from fraudgate.errors import SettingsError
from fraudgate.inputs.payments import Payments

costs = st.integers(1, 200).map(float)
rates = st.sampled_from([0.0, 0.0, 0.25, 1.0])


def decide(rule, probability, amount=0.0):
    decided = Policy(rule).decide(Payments.of_amounts(np.array([amount])), np.array([probability]))
    return NAMES[decided.actions[0]], decided.thresholds[0][0], decided.thresholds[1][0]


@given(costs, costs, rates, rates, st.none() | costs, st.integers(0, 1008), st.integers(-500, 500))
def test_the_decision_is_the_one_with_the_least_expected_cost(
    missed, refused, per_missed, per_refused, review, k, amount
):
    p = Fraction(2 * k + 1, 2018)
    expected = {
        "approve": p * Fraction(missed + per_missed * abs(amount)),
        "review": Fraction(review) if review else float("inf"),
        "decline": (1 - p) * Fraction(refused + per_refused * abs(amount)),
    }
    rule = Costs(
        false_negative=missed,
        false_positive=refused,
        false_negative_rate=per_missed,
        false_positive_rate=per_refused,
        review=review,
    )
    assert expected[decide(rule, float(p), amount)[0]] == min(expected.values())


def test_a_tie_goes_to_the_milder_decision():
    assert decide(Costs(false_negative=3, false_positive=1), 0.25)[0] == "approve"
    banded = Costs(false_negative=8, false_positive=4, review=1)
    assert decide(banded, 0.125) == ("approve", 0.75, 0.125)
    assert decide(banded, 0.75)[0] == "review"


def test_a_review_that_can_never_win_gives_no_band():
    rule = Costs(false_negative=10, false_positive=1, review=5)
    _, threshold, review_threshold = decide(rule, 0.5)
    assert threshold == 1 / 11
    assert np.isnan(review_threshold)
    assert not rule.review_can_win
    assert Costs(review=5, false_negative_rate=1, false_positive_rate=0.02).review_can_win


def test_long_batches_get_the_thresholds_of_short_ones():
    decided = Policy(Costs(false_negative=99)).decide(Payments.of_amounts(np.full(1000, np.nan)), np.full(1000, 0.02))
    assert set(decided.thresholds[0]) == {0.01}
    assert {NAMES[decision] for decision in decided.actions} == {"decline"}


@pytest.mark.parametrize("value", [0, -1, float("nan"), float("inf")])
def test_a_cost_must_be_finite_and_positive(value):
    with pytest.raises(SettingsError, match="C_FP"):
        Costs(false_positive=value)


@pytest.mark.parametrize("review", [None, 0.5])
def test_suggested_costs_use_up_a_budget_of_declines_and_do_not_review_everything(review):
    probabilities = np.random.default_rng(0).beta(0.1, 5, 20_000)
    scored = Scored(probabilities, Payments.of_amounts(np.zeros(20_000)), probabilities, np.ones(20_000, bool))
    found = costs_for(scored, Costs(review=review), Budget(decline_rate=0.01))
    decisions = Policy(found).decide(scored.payments, probabilities).actions
    assert 190 <= (decisions == DECLINE).sum() <= 200
    assert (decisions == APPROVE).mean() > 0.8


def test_the_stored_codes_of_actions_never_change():
    assert {0: "approve", 1: "review", 2: "decline", 3: "challenge"}.items() <= NAMES.items()


def test_a_free_challenge_wins_between_the_probabilities_that_arithmetic_gives():
    rule = Costs(challenge=0, challenge_stop_rate=0.95, challenge_abandon_rate=0.1)
    payments = Payments.of_amounts(np.zeros(4))
    decided = Policy(rule).decide(payments, np.array([0.0104, 0.0105, 0.642, 0.643]))
    assert [NAMES[each] for each in decided.actions] == ["approve", "challenge", "challenge", "decline"]
    assert actions.strictness(decided.actions).tolist() == [0, 1, 1, 3]
    assert decided.incurred(np.array([1, 0, 1, 0])) == pytest.approx([10, 0.1, 0.5, 1])
    assert [each[0] for each in decided.thresholds] == pytest.approx([0.9 / 1.4, np.nan, 0.1 / 9.6], nan_ok=True)


shares = st.sampled_from([0.0, 0.05, 0.3, 0.6, 0.95, 1.0])


@settings(max_examples=200)
@given(costs, costs, st.none() | st.integers(1, 30), st.none() | st.integers(0, 20), shares, shares)
def test_each_threshold_is_where_its_action_starts_to_be_the_cheapest(missed, refused, review, fee, stop, abandon):
    rule = Costs(
        false_negative=missed + 0.013,
        false_positive=refused + 0.007,
        review=review and review + 0.001,
        challenge=fee and fee + 0.0003,
        challenge_stop_rate=stop,
        challenge_abandon_rate=abandon,
    )
    p = (np.arange(4000) + 0.5) / 4000
    decided = Policy(rule).decide(Payments.of_amounts(np.zeros(len(p))), p)
    if fee is not None:
        challenged = rule.challenge + (1 - p) * abandon * rule.false_positive + p * (1 - stop) * rule.false_negative
        others = np.minimum(p * rule.false_negative, np.minimum((1 - p) * rule.false_positive, rule.review or np.inf))
        assert decided.incurred(p) == pytest.approx(np.minimum(challenged, others))
        if fee == 0 and (abandon in (0, 1) or stop in (0, 1)):
            return  # The challenge can then tie with another action over a whole band.
    for name, thresholds in zip(("decline", "review", "challenge"), decided.thresholds, strict=True):
        chosen = p[decided.actions == actions.CODES[name]]
        if len(chosen):
            assert thresholds[0] == pytest.approx(chosen[0], abs=1 / 4000)
        elif not np.isnan(thresholds[0]):
            assert decide(rule, thresholds[0] + 1e-12)[0] == name


def test_a_challenge_needs_both_of_its_rates():
    with pytest.raises(SettingsError, match="CHALLENGE_ABANDON_RATE"):
        Costs(challenge=0.1, challenge_stop_rate=0.9)
    with pytest.raises(SettingsError, match="at most 1"):
        Costs(challenge=0.1, challenge_stop_rate=90, challenge_abandon_rate=0.1)
