"""The `sure` tier: a second threshold, certified for precision."""

from typing import NamedTuple

import numpy as np

from ripplekg.calibration.pvalues import hoeffding_bentkus_by_unit, labels_needed
from ripplekg.compiled.arrays import Array
from ripplekg.inference.labels.labels import Labels

_LEVELS = np.array([0.999, 0.998, 0.995, 0.99, 0.98, 0.97, 0.95, 0.9, 0.85, 0.8, 0.7, 0.6, 0.5])


class TierTrial(NamedTuple):
    """What the `sure` tier would have done at each level of score.

    It counts only the events that would have had a sure update.
    """

    events: Array
    loss: Array  # the summed shares of their sure updates that were false
    unit_sizes: list[Array]  # how many of those events each transaction has


def try_levels(published: Array, labels: Labels) -> TierTrial:
    """Judge the changes that a model would publish for these events, at each level of score."""
    false, loss, unit_sizes = ~labels.judge(published)[1], [], []
    for level in _LEVELS:
        sure = published["score"] >= level
        events, owners, sizes = np.unique(
            published["event"][sure], return_inverse=True, return_counts=True
        )
        loss.append(np.sum(false[sure] / sizes[owners]))
        unit_sizes.append(np.unique(labels.units[events], return_counts=True)[1])
    return TierTrial(np.array([sizes.sum() for sizes in unit_sizes]), np.array(loss), unit_sizes)


def choose_level(
    held_out: TierTrial, guide: TierTrial, precision: float, delta: float
) -> tuple[float | None, str]:
    """The lowest certified level, or None and the reason. An event's updates count as one."""

    def p_value(loss: float, place: int) -> float:
        sizes = held_out.unit_sizes[place]
        return float(hoeffding_bentkus_by_unit(np.array(loss), sizes, 1 - precision))

    # The order may use how many held-out events reach a level, as long as it ignores their labels.
    expected_losses = held_out.events * guide.loss / np.maximum(guide.events, 1)
    expected = [p_value(loss, place) for place, loss in enumerate(expected_losses)]
    sequence, certified = np.argsort(expected, kind="stable"), []
    for place in sequence:
        if p_value(held_out.loss[place], place) > delta:
            break
        certified.append(float(_LEVELS[place]))
    if certified:
        return min(certified), ""
    events, loss = int(held_out.events[sequence[0]]), float(held_out.loss[sequence[0]])
    least = labels_needed(0, 1 - precision, delta) or 0
    needed = labels_needed(loss / max(events, 1), 1 - precision, delta)
    if needed is None and events >= least:
        return None, f"no score is right often enough for a precision of {precision:g}"
    return None, (
        f"too few labels for a precision of {precision:g}: {events} events have an update that"
        f" scores high enough, and at least {max(needed or least, events + 1)} are needed"
    )
