"""The calibration baselines and the metrics, on cases that can be worked out on paper."""

import numpy as np
import pytest

from ripplekg.calibration.thresholds import GRID, choose
from ripplekg.inference.changes import CHANGE
from ripplekg.inference.labels.labels import Labels
from ripplekg.research.cascade.measures import ranking_of
from ripplekg.research.conformal import aggregate, bonferroni, scored_truth
from ripplekg.research.scored import sweep_apart


def changes(rows):
    """From (event, object, hop, score)."""
    return np.array([(event, 0, 0, 0, *rest) for event, *rest in rows], CHANGE)


def labels_of(rows):
    complete = np.ones(rows[-1][0] + 1, bool)
    return Labels(None, changes(rows), complete, ~complete)


def test_conformal_thresholds_are_order_statistics_of_the_true_scores():
    true = changes([(0, at, 1 + (at > 19), at / 100) for at in range(1, 39)])
    assert aggregate(true, 2, 0.2) == (0.07, 0.07)  # floor(0.2 * 39) = 7
    assert bonferroni(true, 2, 0.2) == (0.02, 0.21)  # floor(0.1 * 20) = 2 in each hop
    assert aggregate(true, 2, 0.02) == (0, 0)  # too few scores to drop any
    assert bonferroni(true[:19], 2, 0.2) == (0.02, 1)


def test_a_true_update_that_was_never_proposed_scores_nothing():
    labels = labels_of([(0, 1, 1, 1), (0, 2, 0, 1), (0, 3, 1, 0)])
    true = scored_truth(changes([(0, 1, 2, 0.6), (0, 3, 1, 0.9)]), labels, 2)
    assert true[["object", "hop", "score"]].tolist() == [(1, 2, 0.6), (2, 1, 0)]


def test_equation_5_gives_up_true_updates_that_the_default_rule_keeps():
    events = range(1000)
    labels = labels_of([(event, 1, 1, 1) for event in events])
    found = [(event, 1, 1, 0.3 + 0.7 * event / 1000) for event in events]
    found += [(event, 2, 1, 0.2) for event in events]
    swept = sweep_apart(changes(found), labels, GRID, 1)
    ours, theirs = (choose(swept, swept, 0.2, 0.05, smallest) for smallest in (False, True))
    assert ours.guarantee.certified and theirs.guarantee.certified
    assert (ours.thresholds, ours.recall, ours.precision) == ((0.3,), 1, 1)
    assert theirs.thresholds == (0.4,) and 0.8 < theirs.recall < 0.9


def test_ranks_pass_over_other_true_updates_share_ties_and_count_misses():
    labels = labels_of([(0, 1, 1, 1), (0, 2, 1, 1), (1, 1, 1, 1), (1, 9, 1, 1)])
    found = [(0, 1, 1, 0.9), (1, 1, 1, 0.4), (0, 2, 2, 0.7), (0, 3, 1, 0.8), (1, 2, 1, 0.4)]
    ranking = ranking_of(changes(found), labels, 0.5)
    assert ranking.mrr == pytest.approx((1 + 1 / 2 + 1 / 1.5 + 0) / 4)
    assert (ranking.recall, ranking.f1, ranking.accuracy) == pytest.approx((2 / 4, 4 / 7, 3 / 6))
    assert ranking.auroc == pytest.approx(3.5 / 6)
