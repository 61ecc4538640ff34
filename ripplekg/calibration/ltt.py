"""Learn-Then-Test (Angelopoulos et al., 2021): choose thresholds that provably keep a risk low."""

from typing import NamedTuple

import numpy as np

from ripplekg.calibration.pvalues import hoeffding_bentkus_by_unit, labels_needed
from ripplekg.compiled.arrays import Array


class Selection(NamedTuple):
    """The setting that Learn-Then-Test picked, and whether it is certified."""

    choice: int
    certified: bool
    reason: str  # why not, if not certified


def learn_then_test(
    loss_sums: Array,
    costs: Array,
    count: int,
    alpha: float,
    delta: float,
    sequence: Array,
    unit_sizes: Array | None = None,
) -> Selection:
    """Pick the cheapest of the certified settings.

    loss_sums, costs: [settings], summed over the held-out events, of which `count` have a loss.
    sequence: settings from the safest on, in an order fixed without looking at those events.
    unit_sizes: how many of the `count` each transaction has, if the events are not independent.

    The sequence is tested until its first failure, at level delta / 2 or, if it holds every
    setting, at delta. The other half is shared by all settings, as Bonferroni. If nothing is
    certified, the choice is the cheapest of the settings that came nearest.
    """
    sizes = np.ones(count) if unit_sizes is None else unit_sizes
    p_values = hoeffding_bentkus_by_unit(loss_sums, sizes, alpha)
    level = delta if len(sequence) == len(p_values) else delta / 2
    valid = p_values <= (delta - level) / len(p_values)
    valid[sequence[np.logical_and.accumulate(p_values[sequence] <= level)]] = True
    if valid.any():
        return Selection(_cheapest(costs, valid), True, "")
    least = float(loss_sums.min())
    choice = _cheapest(costs, loss_sums <= least + 1e-9)
    risk = float(loss_sums[sequence[0]]) / max(count, 1)
    needed = labels_needed(risk, alpha, level)
    if needed is None and count >= (labels_needed(0, alpha, level) or 0):
        reason = f"no thresholds reach {1 - alpha:g}: the best reach {1 - least / count:.3f}"
    elif len(sizes) < count:
        reason = (
            f"too few labels: the {count} cascades lie in {len(sizes)} transactions, and weigh as"
            f" much as {count / sizes.max():.0f} independent ones"
        )
    else:
        needed = max(needed or labels_needed(0, alpha, level) or 0, count + 1)
        reason = f"too few labels: there are {count}, and at least {needed} are needed"
        if risk and risk < alpha:
            reason += f" at the recall that they show, {1 - risk:.3f}"
    return Selection(choice, False, reason)


def _cheapest(costs: Array, allowed: Array) -> int:
    return int(np.argmin(np.where(allowed, costs, np.inf)))
