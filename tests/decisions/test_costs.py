from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fraudgate import Costs
from fraudgate.decisions.costs import DECISIONS
from fraudgate.decisions.whatif import Budget, Scored, costs_for
from fraudgate.errors import SettingsError

costs = st.integers(1, 200).map(float)
rates = st.sampled_from([0.0, 0.0, 0.25, 1.0])


def decide(rule, probability, amount=0.0):
    rulings = rule.decide(np.array([probability]), np.array([amount]))
    return DECISIONS[rulings.decisions[0]], rulings.thresholds[0], rulings.review_thresholds[0]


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
    rulings = Costs(false_negative=99).decide(np.full(1000, 0.02), np.full(1000, np.nan))
    assert set(rulings.thresholds) == {0.01}
    assert {DECISIONS[decision] for decision in rulings.decisions} == {"decline"}


@pytest.mark.parametrize("value", [0, -1, float("nan"), float("inf")])
def test_a_cost_must_be_finite_and_positive(value):
    with pytest.raises(SettingsError, match="C_FP"):
        Costs(false_positive=value)


@pytest.mark.parametrize("review", [None, 0.5])
def test_suggested_costs_use_up_a_budget_of_declines_and_do_not_review_everything(review):
    probabilities = np.random.default_rng(0).beta(0.1, 5, 20_000)
    scored = Scored(probabilities, np.zeros(20_000), probabilities, np.ones(20_000, bool))
    found = costs_for(scored, Costs(review=review), Budget(decline_rate=0.01))
    decisions = found.decide(probabilities, scored.amounts).decisions
    assert 190 <= (decisions == DECISIONS.index("decline")).sum() <= 200
    assert (decisions == DECISIONS.index("approve")).mean() > 0.8
