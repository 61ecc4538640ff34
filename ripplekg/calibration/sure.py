"""The `sure` tier: a second threshold, certified for precision."""

from typing import NamedTuple

import numpy as np

from ripplekg.calibration.pvalues import hoeffding_bentkus, labels_needed
from ripplekg.inference.changes import ChangeSet, changes_of, locate
from ripplekg.inference.engine import Engine
from ripplekg.inference.labels import Labels
from ripplekg.storage.arrays import NONE, Array

_LEVELS = np.array([0.999, 0.998, 0.995, 0.99, 0.98, 0.97, 0.95, 0.9, 0.85, 0.8, 0.7, 0.6, 0.5])


class TierTrial(NamedTuple):
    """By level, over the events that would have had a sure update."""

    events: Array
    loss: Array  # the summed shares of their sure updates that were false


def try_levels(engine: Engine, labels: Labels, thresholds: tuple[float, ...]) -> TierTrial:
    hops = engine.cascade(labels.batch, thresholds)
    published = np.concatenate([changes_of(hop.candidates) for hop in hops])
    truth = ChangeSet.of(labels.true, len(labels.complete))
    false = locate(truth, published) == NONE
    events, loss = [], []
    for level in _LEVELS:
        sure = published["score"] >= level
        _, owners, sizes = np.unique(
            published["event"][sure], return_inverse=True, return_counts=True
        )
        events.append(len(sizes))
        loss.append(np.sum(false[sure] / sizes[owners]))
    return TierTrial(np.array(events), np.array(loss))


def choose_level(
    held_out: TierTrial, guide: TierTrial, precision: float, delta: float
) -> tuple[float | None, str]:
    """The lowest certified level, or None and the reason. The unit is the event, not the update."""

    def p_value(loss: float, events: int) -> float:
        return float(hoeffding_bentkus(np.array(loss), events, 1 - precision))

    # The order may use how many held-out events reach a level, as long as it ignores their labels.
    risks = guide.loss / np.maximum(guide.events, 1)
    expected = [
        p_value(risk * count, count) for risk, count in zip(risks, held_out.events, strict=True)
    ]
    sequence, certified = np.argsort(expected, kind="stable"), []
    for place in sequence:
        if p_value(held_out.loss[place], held_out.events[place]) > delta:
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
