"""P-values against the claim that a mean loss exceeds alpha."""

import math

import numpy as np
from scipy import special

from ripplekg.storage.arrays import Array


def hoeffding_bentkus(loss_sums: Array, count: int, alpha: float) -> Array:
    """p = min(exp(-n·h(min(R, alpha), alpha)), e·P[Binomial(n, alpha) <= ceil(nR)]).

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
