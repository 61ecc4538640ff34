import numpy as np
import pytest
from scipy import stats

from ripplekg.calibration.control import ALARM_HORIZON, alarm_after, control_after


def alarm_on(losses):
    return alarm_after(np.array(losses, float), alpha=0.1, delta=0.05)


def control_on(losses):
    return control_after(np.array(losses, float), alpha=0.1)


def test_without_drift_the_alarm_rings_in_at_most_a_delta_share_of_streams():
    """The hardest case: recall is exactly on target, and each cascade is found or lost whole."""
    rng, streams = np.random.default_rng(0), 1000
    rang = sum(alarm_on(rng.random(ALARM_HORIZON) < 0.1).ringing for _ in range(streams))
    print(f"the alarm rang in {rang} of {streams} streams of {ALARM_HORIZON} labels")
    assert rang <= stats.binom.ppf(0.99, streams, 0.05)


@pytest.mark.parametrize("seed", range(5))
def test_a_long_healthy_start_does_not_slow_the_alarm(seed):
    rng = np.random.default_rng(seed)
    losses = [*(rng.random(3000) < 0.02), *(rng.random(100) < 0.4), *[0] * 5000]
    assert not alarm_on(losses[:3000]).ringing and alarm_on(losses[:3100]).ringing
    assert alarm_on(losses).ringing and abs(alarm_on(losses).change - 3000) < 25


@pytest.mark.parametrize("delay", [0, 300])
def test_control_holds_long_run_recall_after_scores_sink(delay):
    rng, losses = np.random.default_rng(0), np.zeros(8000)
    # 0.55 was right before they sank; it misses 22% now.
    for count, score in enumerate(0.8 * rng.beta(4, 1, len(losses))):
        control = control_on(losses[: max(count - delay, 0)])
        [threshold] = control.thresholds((0.55,))
        assert threshold <= 0.55
        losses[count] = score < threshold
    assert losses.mean() == pytest.approx(0.1, abs=0.005) and not control.saturated


def test_control_saturates_when_updates_are_never_proposed_and_rests_when_all_is_well():
    lost, well = control_on([0.5] * 300), control_on([0.05] * 300)
    assert (lost.saturated, lost.thresholds((0.5, 0.7))) == (True, (0, 0))
    assert (well.saturated, well.thresholds((0.5, 0.7))) == (False, (0.5, 0.7))
