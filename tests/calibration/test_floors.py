"""Bounds on events that come in transactions, which are not independent of each other."""

import numpy as np
import pytest
from scipy import stats

from ripplekg.calibration.floors import bounds_of
from ripplekg.calibration.ltt import learn_then_test
from ripplekg.calibration.pvalues import share_at_least

DELTA = 0.05


def transactions(rng, count):
    """Sizes have a long tail, a transaction goes well or badly as a whole, and large ones worse."""
    sizes = np.minimum(rng.zipf(1.8, count), 300)
    luck = rng.beta(np.where(sizes > 20, 0.6, 1.5), 0.5)
    units = np.repeat(np.arange(count), sizes)
    proposed = rng.poisson(3, len(units))
    recalls = rng.binomial(4, luck[units]) / 4
    return units, recalls, np.ones(len(units)), rng.binomial(proposed, luck[units]), proposed


@pytest.fixture(scope="module")
def truth():
    _, recalls, _, right, proposed = transactions(np.random.default_rng(0), 400_000)
    return recalls.mean(), right.sum() / proposed.sum()


@pytest.mark.parametrize("count", [30, 300])
def test_the_floors_fail_in_at_most_a_delta_share_of_trials(truth, count):
    rng, trials = np.random.default_rng(count), 300
    floors, naive = [], []
    for _ in range(trials):
        units, *figures = transactions(rng, count)
        floors.append([one or 0 for one in bounds_of(units, *figures, DELTA)])
        naive.append([one or 0 for one in bounds_of(np.arange(len(units)), *figures, DELTA)])
    failed, naive_failed = ((np.array(one) > truth).any(axis=1).sum() for one in (floors, naive))
    print(f"{count} transactions: {failed} of {trials} failed; by event, {naive_failed} would")
    assert failed <= DELTA * trials
    assert naive_failed > stats.binom.ppf(0.999, trials, DELTA)
    assert np.median(floors) > 0.2


def test_many_independent_labels_give_a_close_bound_and_none_give_none():
    found = np.random.default_rng(0).random(5000) < 0.7
    assert found.mean() - 0.02 < share_at_least(found, np.ones(5000), DELTA) < found.mean()
    assert bounds_of(*[np.zeros(0, np.int64)] * 5, DELTA) == (None, None)


def test_one_large_transaction_certifies_nothing():
    arguments = np.zeros(1), np.zeros(1), 1000, 0.1, DELTA, np.arange(1)
    assert learn_then_test(*arguments).certified
    assert learn_then_test(*arguments, np.full(50, 20)).certified
    _, certified, reason = learn_then_test(*arguments, np.array([900, *[1] * 100]))
    assert not certified and "101 transactions" in reason
