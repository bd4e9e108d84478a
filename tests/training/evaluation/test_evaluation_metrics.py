"""Metrics, intervals and tests, against scikit-learn, SciPy, statsmodels and brute force."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as sk
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests

from fraudgate_training.evaluation.metrics import (
    FALSE_POSITIVE_RATES,
    Confusion,
    McNemar,
    Ranking,
    card_precision,
    holm,
    ratio_of_totals,
    total,
)

# Few distinct scores, so that frauds tie with each other and with good payments.
ROWS = st.lists(st.tuples(st.booleans(), st.integers(0, 6)), max_size=40).map(
    lambda rows: np.array([(True, 3), (False, 2), *rows], float).T
)


def scored(rows, fraud_rate, seed=0):
    random = np.random.default_rng(seed)
    labels = (random.random(rows) < fraud_rate).astype(float)
    return labels, random.normal(size=rows) + 2 * labels


def by_resampling_rows(statistic, *columns):
    found = stats.bootstrap(
        columns, statistic, paired=True, vectorized=False, n_resamples=1000, method="percentile", rng=1
    )
    return np.array(found.confidence_interval).T


def assert_same_interval(ours, theirs):
    """Two honest bootstraps differ by a few hundredths of the interval's width."""
    assert (ours.low, ours.high) == pytest.approx(tuple(theirs), abs=0.1 * (theirs[1] - theirs[0]))


@pytest.mark.filterwarnings("ignore")
@given(ROWS, st.integers(-1, 7))
def test_decision_metrics_agree_with_scikit_learn(rows, threshold):
    labels, flagged = rows[0], rows[1] > threshold
    tn, fp, fn, tp = sk.confusion_matrix(labels, flagged).ravel()
    assert Confusion.of(labels, flagged) == Confusion(tp, fp, fn, tn)
    assert Confusion.of(labels, flagged).figures() == pytest.approx(
        {
            "accuracy": sk.accuracy_score(labels, flagged),
            "precision": sk.precision_score(labels, flagged),
            "recall": sk.recall_score(labels, flagged),
            "f1": sk.f1_score(labels, flagged),
            "f2": sk.fbeta_score(labels, flagged, beta=2),
            "mcc": sk.matthews_corrcoef(labels, flagged),
        }
    )


@given(ROWS)
def test_ranking_metrics_agree_with_scikit_learn_through_ties(rows):
    figures = Ranking(*rows).figures()
    assert figures["average_precision"] == pytest.approx(sk.average_precision_score(*rows))
    assert figures["roc_auc"] == pytest.approx(sk.roc_auc_score(*rows))


def test_recall_at_a_false_positive_rate_is_the_best_point_of_the_roc_curve_within_it():
    labels, scores = scored(50_000, 0.01)
    rates, recalls, _ = sk.roc_curve(labels, scores.round(2), drop_intermediate=False)
    figures = Ranking(labels, scores.round(2)).figures()
    for rate in FALSE_POSITIVE_RATES:
        assert figures[f"recall_at_{rate:g}"] == pytest.approx(recalls[rates <= rate].max())


def test_a_thinned_curve_keeps_to_scikit_learns_points():
    labels, scores = scored(5000, 0.1)
    curve = Ranking(labels, scores).curve(50)
    precisions, recalls, _ = sk.precision_recall_curve(labels, scores)
    assert len(curve["recall"]) == 50 and curve["recall"][-1] == 1
    assert {*zip(curve["recall"], curve["precision"], strict=True)} <= {*zip(recalls, precisions, strict=True)}


def test_intervals_match_the_comparison_papers_table_4():
    ours = Confusion(86, 44, 12, 56_820).estimates()
    published = {
        "accuracy": (0.998754, 0.999263),
        "precision": (0.580625, 0.742337),
        "recall": (0.810522, 0.939759),
        "f1": (0.689641, 0.813300),
        "mcc": (0.699392, 0.817667),
    }
    for name, interval in published.items():
        assert_same_interval(ours[name], interval)


@pytest.mark.parametrize("fraud_rate", [0.04, 0.4], ids=["every fraud a step", "frauds share steps"])
def test_intervals_agree_with_scipy_resampling_the_rows(fraud_rate):
    labels, scores = scored(1500, fraud_rate)
    ours = Confusion.of(labels, scores > 1.5).estimates() | Ranking(labels, scores).estimates()

    def statistics(labels, scores):
        ranked = labels[np.argsort(-scores)]
        precision = (ranked.cumsum() / np.arange(1, len(ranked) + 1))[ranked == 1].mean()
        auc = (1 - (1 - ranked).cumsum() / (1 - ranked).sum())[ranked == 1].mean()
        return precision, auc, np.corrcoef(labels, scores > 1.5)[0, 1]

    theirs = by_resampling_rows(statistics, labels, scores)
    for name, interval in zip(("average_precision", "roc_auc", "mcc"), theirs, strict=True):
        assert_same_interval(ours[name], interval)


def test_intervals_of_savings_agree_with_scipy_for_heavy_tailed_amounts():
    labels, scores = scored(3000, 0.05)
    at_stake = np.random.default_rng(0).lognormal(3, 1.2, 3000) * labels
    saved = np.where(scores > 1.5, at_stake - 5 * (1 - labels), 0)
    theirs = by_resampling_rows(lambda top, base: (top.sum(), top.sum() / base.sum()), saved, at_stake)
    assert_same_interval(total(saved), theirs[0])
    assert_same_interval(ratio_of_totals(saved, at_stake), theirs[1])


def test_two_models_that_always_agree_differ_by_exactly_nothing():
    found = total(np.zeros(100))
    assert (found.value, found.low, found.high) == (0, 0, 0)


@given(st.lists(st.tuples(st.booleans(), st.booleans(), st.booleans()), min_size=1, max_size=80))
def test_mcnemar_agrees_with_statsmodels(rows):
    labels, first, second = np.array(rows).T
    table = sk.confusion_matrix(first == labels, second == labels, labels=[True, False])
    ours = McNemar.of(labels.astype(float), first, second)
    assert ours == (table[0, 1], table[1, 0])
    assert ours.p_value == pytest.approx(mcnemar(table, exact=True).pvalue)


def test_mcnemar_gives_the_comparison_papers_p_values():
    assert [McNemar(30, other).p_value for other in (14, 16)] == pytest.approx([0.0226, 0.054], abs=1e-4)


def test_adjusted_p_values_agree_with_statsmodels():
    p_values = [0.04, 0.001, 0.6, 0.011, 0.01, 0.9, 0.04]
    assert holm(p_values) == pytest.approx(multipletests(p_values, method="holm")[1])


def test_card_precision_counts_a_card_once_and_blocks_it_when_caught():
    day, card, score, label = np.array(
        [
            # Cards 0 and 1 are checked. Card 0's fraud is not its highest score; card 2 is missed.
            (0, 0, 9, 0), (0, 0, 8, 1), (0, 1, 7, 0), (0, 2, 1, 1),
            # Card 0 is blocked, so cards 2 and 3 are checked.
            (1, 0, 9, 0), (1, 2, 5, 1), (1, 3, 4, 1), (1, 1, 3, 0),
        ]
    ).T  # fmt: skip
    assert card_precision(label, {"model": score}, card, day, 2) == {"model": (1 / 2 + 2 / 2) / 2}
