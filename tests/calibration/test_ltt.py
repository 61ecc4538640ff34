import numpy as np
import pytest
from mapie.risk_control.methods import compute_hoeffding_bentkus_p_value
from scipy import stats

from ripplekg.calibration.pvalues import hoeffding_bentkus, labels_needed
from ripplekg.calibration.sure import TierTrial, choose_level
from ripplekg.calibration.sweep import Sweep
from ripplekg.calibration.thresholds import GRID, choose


@pytest.mark.parametrize(("count", "alpha"), [(32, 0.1), (512, 0.05), (4096, 0.3)])
def test_p_values_equal_mapies(count, alpha):
    sums = np.random.default_rng(count).uniform(0, 1.5 * alpha * count, 200)
    theirs = compute_hoeffding_bentkus_p_value(sums / count, count, alpha).ravel()
    np.testing.assert_allclose(hoeffding_bentkus(sums, count, alpha), theirs, rtol=1e-6)


def test_rounding_does_not_add_a_loss():
    exact, rounded = hoeffding_bentkus(np.array([7, 25 * (7 / 25)]), 25, 0.5)
    assert rounded == pytest.approx(exact)


def test_the_labels_needed_without_any_error():
    assert [labels_needed(0, alpha, 0.05) for alpha in (0.1, 0.01)] == [29, 299]
    assert labels_needed(0.1, 0.1, 0.05) is None


def simulated(rng, count, unreachable=0.0):
    """Each event has a true update on each of two hops; the second needs the first.

    Scores are Beta(4, 1), so the true risk of any thresholds is known: see `true_risk`.
    """
    first, second = rng.beta(4, 1, (2, count, 1)) >= GRID
    first &= rng.random((count, 1)) >= unreachable
    hits = first.sum(axis=0)[:, None] + first.T.astype(float) @ second
    false = 20 * count * np.add.outer(1 - GRID, 1 - GRID)  # pulls the choice to the very edge
    return Sweep(count - hits / 2, hits, false, count, 2 * count)


def true_risk(thresholds):
    first, second = (1 - threshold**4 for threshold in thresholds)
    return 1 - (first + first * second) / 2


@pytest.mark.parametrize("count", [60, 1000])
def test_the_promise_is_broken_in_at_most_a_delta_share_of_trials(count):
    rng, trials = np.random.default_rng(count), 1000
    risks, naive_risks = [], []
    for _ in range(trials):
        held_out = simulated(rng, count)
        calibration = choose(held_out, simulated(rng, count), alpha=0.1, delta=0.05)
        assert calibration.guarantee.certified
        risks.append(true_risk(calibration.thresholds))
        costs = np.where(held_out.loss <= 0.1 * count, held_out.mistakes, np.inf)
        naive_risks.append(true_risk(GRID[list(np.unravel_index(costs.argmin(), costs.shape))]))
    broken, naively = (int(np.sum(np.array(one) > 0.1)) for one in (risks, naive_risks))
    print(f"{count} labels: broken in {broken} of {trials} trials; without the test, in {naively}")
    assert broken <= stats.binom.ppf(0.99, trials, 0.05) < naively


def test_too_few_labels_are_counted_out():
    rng = np.random.default_rng(0)
    few, enough = (choose(simulated(rng, n), simulated(rng, 50), 0.1, 0.05) for n in (28, 29))
    assert not few.guarantee.certified and "there are 28, and at least 29" in few.reason
    assert enough.guarantee.certified
    assert "there are 0" in choose(simulated(rng, 0), simulated(rng, 0), 0.1, 0.05).reason


def test_a_recall_that_no_thresholds_reach_is_not_certified():
    rng = np.random.default_rng(0)
    calibration = choose(simulated(rng, 2000, 0.25), simulated(rng, 200, 0.25), 0.1, 0.05)
    assert not calibration.guarantee.certified
    assert "no thresholds reach 0.9: the best reach 0.7" in calibration.reason


def test_the_choice_has_the_fewest_mistakes_and_not_the_smallest_sets():
    perfect = simulated(np.random.default_rng(0), 2000)._replace(false=np.zeros((21, 21)))
    assert choose(perfect, perfect, 0.1, 0.05).recall == 1


def test_the_sure_tier_needs_its_labels_and_stops_where_errors_begin():
    def trial(events, wrong_from=13):
        losses = np.where(np.arange(13) >= wrong_from, 0.2 * events, 0)
        return TierTrial(np.full(13, events), losses, [np.ones(events)] * 13)

    assert choose_level(trial(299, 7), trial(299, 7), 0.99, 0.05) == (0.95, "")
    level, reason = choose_level(trial(298), trial(298), 0.99, 0.05)
    assert level is None and "298 events" in reason and "at least 299" in reason
    level, reason = choose_level(trial(900, 0), trial(900, 0), 0.99, 0.05)
    assert level is None and "no score is right often enough" in reason
