from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fraudgate import Costs
from fraudgate.decisions import actions
from fraudgate.decisions.actions import APPROVE, DECLINE, NAMES
from fraudgate.decisions.policy import Policy
from fraudgate.decisions.whatif import Budget, Scored, costs_for
from fraudgate.errors import SettingsError
from fraudgate.inputs.payments import Payments

costs = st.integers(1, 200).map(float)
rates = st.sampled_from([0.0, 0.0, 0.25, 1.0])


def decide(rule, probability, amount=0.0):
    decided = Policy(rule).decide(Payments.of_amounts(np.array([amount])), np.array([probability]))
    return NAMES[decided.actions[0]], decided.thresholds[0], decided.review_thresholds[0]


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
    assert set(decided.thresholds) == {0.01}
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
    assert {0: "approve", 1: "review", 2: "decline"}.items() <= NAMES.items()


def test_a_new_action_needs_only_a_row_in_the_table_whatever_its_code(monkeypatch):
    half = actions.Action("challenge", 7, lambda prices: (0.1 * prices.wrong_decline, 0.05 * prices.missed_fraud))
    table = (actions.ACTIONS[0], half, *actions.ACTIONS[1:])
    for module in ("actions", "costs"):
        monkeypatch.setattr(f"fraudgate.decisions.{module}.ACTIONS", table)
    payments = Payments.of_amounts(np.zeros(4))
    chosen = Policy(Costs()).decide(payments, np.array([0.0104, 0.0105, 0.642, 0.643])).actions
    assert (chosen.tolist(), actions.strictness(chosen).tolist()) == ([APPROVE, 7, 7, DECLINE], [0, 1, 1, 3])
    assert Costs().incurred(chosen, np.array([1, 0, 1, 0]), payments.amounts) == pytest.approx([10, 0.1, 0.5, 1])
