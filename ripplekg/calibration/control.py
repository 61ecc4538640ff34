"""What keeps the promise on a stream that drifts: threshold control, and an alarm."""

import numpy as np

from ripplekg.storage.arrays import Array

ALARM_HORIZON = 10_000  # labelled cascades

_GAIN = 0.01
_NOTCHES = 50


class Controller:
    """Rolling risk control (Feldman et al., arXiv:2205.09095), which may only loosen.

    Each loss above alpha raises `looseness`, and each below lowers it. While it stays under 1, the
    mean of n losses is at most alpha + 1 / (gain·n), on any stream, however late they come.
    """

    def __init__(self, alpha: float) -> None:
        self._alpha = alpha
        self.looseness = 0.0
        self.saturated = False

    def observe(self, loss: float) -> None:
        self.looseness = min(max(self.looseness + _GAIN * (loss - self._alpha), 0), 1)
        # The gap keeps `certified` from flickering at the clamp.
        self.saturated = self.looseness >= (0.95 if self.saturated else 1)

    def thresholds(self, calibrated: tuple[float, ...]) -> tuple[float, ...]:
        """In notches, so that not every label puts an activation on the log."""
        share = 1 - round(self.looseness * _NOTCHES) / _NOTCHES
        return tuple(round(share * threshold, 6) for threshold in calibrated)


class Alarm:
    """A Shiryaev-Roberts e-detector (Shin, Ramdas and Rinaldo, 2023), mixed over bet sizes.

    While each loss has a conditional mean of at most alpha, the statistic less the number of
    losses is a supermartingale. So it reaches ALARM_HORIZON / delta within that horizon with a
    chance of at most delta, however often it is looked at.
    """

    def __init__(self, alpha: float, delta: float) -> None:
        self._alpha, self.limit = alpha, ALARM_HORIZON / delta
        self.bets = np.geomspace(0.02, 0.9, 8) / alpha
        self._wealth = np.zeros(len(self.bets))
        # For each bet, its best run of losses that ends now (CUSUM): that dates the change.
        self._run_wealth = np.zeros(len(self.bets))
        self._run_length = np.zeros(len(self.bets), np.int64)
        self.ringing = False
        self.losses_since_change = 0

    @property
    def evidence(self) -> float:
        """The statistic as a share of the level at which the alarm rings."""
        return min(float(self._wealth.mean()) / self.limit, 1.0)

    def grown(self, wealth: Array, loss: float | Array) -> Array:
        """Each bet's wealth, with one new unit, after it is staked on the loss exceeding alpha."""
        return np.asarray((wealth + 1) * (1 + self.bets * (loss - self._alpha)))

    def observe(self, loss: float) -> None:
        if self.ringing:
            self.losses_since_change += 1
            return
        self._wealth = self.grown(self._wealth, loss)
        self._run_length = np.where(self._run_wealth > 1, self._run_length, 0) + 1
        self._run_wealth = self.grown(np.maximum(self._run_wealth - 1, 0), loss)
        self.losses_since_change = int(self._run_length[self._run_wealth.argmax()])
        self.ringing = self.evidence >= 1
