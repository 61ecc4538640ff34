"""What keeps the promise on a stream that drifts: threshold control, and an alarm.

Both are functions of the losses so far, and keep no state. There is one loss for each independent
unit: an event, or the mean over the events of a transaction.
"""

from typing import NamedTuple

import numpy as np

from ripplekg.compiled.arrays import Array
from ripplekg.compiled.jit import kernel

ALARM_HORIZON = 10_000  # losses

_GAIN = 0.01
# The steps of looseness. Calibration bounds the precision at each, so they are few.
NOTCHES = (0, 0.1, 0.2, 0.3, 0.4, 0.6, 0.8, 1)
GRID_SIZE = 21  # thresholds are multiples of 0.05
_BETS = np.geomspace(0.02, 0.9, 8)


class Control(NamedTuple):
    """The state of threshold control: how far the calibrated thresholds are loosened."""

    looseness: float = 0.0
    saturated: bool = False

    def thresholds(self, calibrated: tuple[float, ...]) -> tuple[float, ...]:
        """Loosen thresholds by the nearest notch, to the nearest point of the grid."""
        notch, steps = min(NOTCHES, key=lambda one: abs(one - self.looseness)), GRID_SIZE - 1
        loosened = (round((1 - notch) * threshold * steps) / steps for threshold in calibrated)
        return tuple(map(min, loosened, calibrated)) if notch else calibrated


class Alarm(NamedTuple):
    """The state of the alarm: how much evidence there is that the losses have risen."""

    evidence: float = 0.0  # the statistic, as a share of the level at which the alarm rings
    change: int = 0  # the place of the loss with which they began to rise

    @property
    def ringing(self) -> bool:
        return self.evidence >= 1


def control_after(losses: Array, alpha: float) -> Control:
    """Run rolling risk control (Feldman et al., arXiv:2205.09095), which here may only loosen.

    Each loss above alpha raises `looseness`, and each below lowers it. While it stays under 1, the
    mean of n losses is at most alpha + 1 / (gain·n), on any stream, however late they come.
    """
    return Control(*_control(losses - alpha))


def alarm_after(losses: Array, alpha: float, delta: float) -> Alarm:
    """Run a Shiryaev-Roberts e-detector (Shin, Ramdas and Rinaldo, 2023), mixed over bet sizes.

    While each loss has a conditional mean of at most alpha, the statistic less the number of
    losses is a supermartingale. So it reaches ALARM_HORIZON / delta within that horizon with a
    chance of at most delta, however often it is looked at. Once it has rung, it goes on ringing.
    """
    limit = ALARM_HORIZON / delta
    statistic, change = _detect(losses - alpha, _BETS / alpha, limit)
    return Alarm(min(statistic / limit, 1.0), change)


@kernel
def _control(excesses: Array) -> tuple[float, bool]:
    looseness, saturated = 0.0, False
    for excess in excesses:
        looseness = min(max(looseness + _GAIN * excess, 0.0), 1.0)
        # The gap keeps `certified` from flickering at the clamp.
        saturated = looseness >= (0.95 if saturated else 1.0)
    return looseness, saturated


@kernel
def _detect(excesses: Array, bets: Array, limit: float) -> tuple[float, int]:
    wealth = np.zeros(len(bets))
    # For each bet, its best run of losses that ends now (CUSUM): that dates the change.
    run_wealth, run_start = np.zeros(len(bets)), np.zeros(len(bets), np.int64)
    for place, excess in enumerate(excesses):
        for number, bet in enumerate(bets):
            wealth[number] = (wealth[number] + 1) * (1 + bet * excess)
            if run_wealth[number] <= 1:
                run_wealth[number], run_start[number] = 1, place
            run_wealth[number] *= 1 + bet * excess
        if wealth.mean() >= limit:
            break
    return float(wealth.mean()), int(run_start[run_wealth.argmax()])
