from dataclasses import replace

import numpy as np
import pytest

from fraudgate import Costs
from fraudgate.decisions.actions import APPROVE, CHALLENGE, DECLINE
from fraudgate.decisions.budgets import Budget, costs_for
from fraudgate.decisions.policy import Policy
from fraudgate.decisions.whatif import Scored, consequences, env_lines
from fraudgate.errors import DataError
from fraudgate.inputs.payments import Payments

WITH_CHALLENGE = Costs(challenge=0.02, challenge_stop_rate=0.9, challenge_abandon_rate=0.05)


def scored_at(probabilities, labels):
    return Scored(probabilities, Payments.of_amounts(np.zeros(len(labels))), labels, np.zeros(len(labels), bool))


@pytest.fixture
def scored():
    random = np.random.default_rng(0)
    probabilities = random.beta(0.1, 5, 10_000)
    return scored_at(probabilities, (random.random(10_000) < probabilities).astype(float))


def actions_within(scored, **limits):
    found = costs_for(scored, WITH_CHALLENGE, Budget(**limits))
    return found, Policy(found).decide(scored.payments, scored.probabilities).actions


def test_a_budget_of_declines_is_used_up_without_challenging_everything(scored):
    _, actions = actions_within(scored, decline_rate=0.01)
    assert 95 <= (actions == DECLINE).sum() <= 100
    assert (actions == APPROVE).mean() > 0.7


def test_a_budget_of_challenges_raises_the_fee_alone_and_only_if_it_must(scored):
    found, actions = actions_within(scored, challenge_rate=0.03)
    assert 290 <= (actions == CHALLENGE).sum() <= 300
    assert replace(found, challenge=0.02) == WITH_CHALLENGE
    assert actions_within(scored, challenge_rate=0.9)[0] == WITH_CHALLENGE


def test_budgets_of_declines_and_of_challenges_are_both_used_up(scored):
    _, actions = actions_within(scored, decline_rate=0.005, challenge_rate=0.03)
    assert 45 <= (actions == DECLINE).sum() <= 50
    assert 290 <= (actions == CHALLENGE).sum() <= 300


def test_good_payers_who_give_up_count_as_false_positives(scored):
    good = actions_within(scored, false_positive_rate=0.005)[1][scored.labels == 0]
    assert 0.0045 < (good == DECLINE).mean() + 0.05 * (good == CHALLENGE).mean() <= 0.005


def test_a_challenge_is_not_free_at_prices_that_have_none():
    result = consequences(scored_at(np.full(2, 0.2), np.array([0.0, 1.0])), WITH_CHALLENGE, priced_at=Costs())
    assert (result.challenges, result.frauds_caught, result.good_lost_to_challenge) == (2, 0.9, 0.05)
    assert result.cost == pytest.approx(2 * 0.02 + 0.05 * 1 + 0.1 * 10)
    assert "CHALLENGE" not in env_lines(Costs(review=1), Costs())


def test_payments_without_a_probability_are_never_estimated_and_meet_no_budget():
    scored = scored_at(np.full(3, np.nan), np.array([1.0, 0.0, np.nan])).with_pending_estimated()
    result = consequences(scored, WITH_CHALLENGE)
    assert (result.labelled, result.cost, result.estimated_cost, result.declines) == (2, 10, 0, 0)
    with pytest.raises(DataError, match="no fraud probability"):
        costs_for(scored, Costs(), Budget(decline_rate=0.1))
