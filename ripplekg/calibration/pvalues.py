"""P-values against the claim that a mean loss exceeds alpha, and confidence bounds on shares."""

import math

import numpy as np
from scipy import special

from ripplekg.compiled.arrays import Array

_MOST_STAKE = 0.95


def hoeffding_bentkus(loss_sums: Array, count: int, alpha: float) -> Array:
    """The Hoeffding-Bentkus p-value against the claim that the mean loss exceeds alpha.

    p = min(exp(-n·h(min(R, alpha), alpha)), e·P[Binomial(n, alpha) <= ceil(nR)]).

    Valid for independent losses in [0, 1] (Bates et al., 2021). `loss_sums` is nR, of any shape.
    """
    if count == 0:
        return np.ones_like(loss_sums, dtype=float)
    risk = np.minimum(loss_sums / count, alpha)
    divergence = special.rel_entr(risk, alpha) + special.rel_entr(1 - risk, 1 - alpha)
    # Rounding error in the sum must not carry it past a whole number.
    losses = np.clip(np.ceil(loss_sums - 1e-9), 0, count).astype(np.int64)
    bentkus = math.e * special.bdtr(losses, count, alpha)
    return np.asarray(np.minimum(np.exp(-count * divergence), bentkus))


def hoeffding_bentkus_by_unit(loss_sums: Array, sizes: Array, alpha: float) -> Array:
    """The Hoeffding-Bentkus p-value for losses in independent units, such as transactions.

    A unit's summed loss, over the largest size, is one loss in [0, 1].
    """
    largest = sizes.max(initial=1)
    mean_size = sizes.mean() if len(sizes) else 1
    return hoeffding_bentkus(loss_sums / largest, len(sizes), alpha * mean_size / largest)


def share_at_least(parts: Array, wholes: Array, delta: float) -> float:
    """A 1 - delta lower bound on E[part] / E[whole], from one pair for each independent unit.

    It bets against each share m in turn (Waudby-Smith and Ramdas, 2024). If m were right, the
    product of 1 + stake·(part - m·whole) / (m·largest) would have a mean of 1, however a unit's
    share depends on its size. It assumes that no unit is larger than the largest seen.
    """
    if not parts.any():
        return 0.0
    pairs, counts = np.unique(parts + 1j * wholes, return_counts=True)
    parts, wholes, evidence = pairs.real / wholes.max(), pairs.imag / wholes.max(), -math.log(delta)

    def is_refuted(share: float) -> bool:
        variance = (counts @ wholes**2) * (1 - share) / share
        stake = min(math.sqrt(2 * evidence / variance), _MOST_STAKE)
        return bool(counts @ np.log1p(stake * (parts / share - wholes)) >= evidence)

    # Steps of a hundredth, then of a thousandth and so on, for as long as each share is refuted.
    bound = 0.0
    for step in (0.01, 0.001, 0.0001):
        while bound + step < 1 - step / 2 and is_refuted(bound + step):
            bound += step
    return round(bound, 4)


def sums_by_unit(units: Array, *columns: Array) -> list[Array]:
    """Each column, summed over the rows of each unit."""
    places = np.unique(units, return_inverse=True)[1]
    return [np.bincount(places, column) for column in columns]


def labels_needed(risk: float, alpha: float, delta: float) -> int | None:
    """How many labels with this mean loss give p <= delta, or None if no number does."""

    def enough(count: int) -> bool:
        return bool(hoeffding_bentkus(np.array(risk * count), count, alpha) <= delta)

    low, high = 0, 2**30
    if not enough(high):
        return None
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if enough(middle) else (middle, high)
    return high
