"""Every scored candidate of some events, and their sweep where the hops are independent."""

import numpy as np

from ripplekg.calibration.sweep import (
    EVENTS_AT_ONCE,
    SUMS,
    Sweep,
    gains_of,
    spread_over_boxes,
    summed,
)
from ripplekg.inference.changes import CHANGE, changes_of
from ripplekg.inference.engine import Engine
from ripplekg.inference.labels import Labels
from ripplekg.storage.arrays import Array


def sweep_apart(found: Array, labels: Labels, grid: Array, hops: int) -> Sweep:
    """The sweep of `all_candidates`, if no hop depends on what the earlier ones keep."""
    totals = np.zeros((*[len(grid)] * hops, SUMS))
    for hop in np.unique(found["hop"]).tolist():
        own = found[found["hop"] == hop]
        everywhere = np.broadcast_to([0, len(grid)], (len(own), hop - 1, 2))
        reach = np.searchsorted(grid, own["score"], side="right")
        spread_over_boxes(totals, everywhere, reach, gains_of(own, labels))
    return summed(totals, labels)


def all_candidates(engine: Engine, labels: Labels) -> Array:
    """The scored changes that thresholds of 0 would publish, as far as they can be judged."""
    parts = [np.empty(0, CHANGE)]
    for start in range(0, len(labels.complete), EVENTS_AT_ONCE):
        batch = labels.batch.take(slice(start, start + EVENTS_AT_ONCE))
        for hop in engine.cascade(batch, [0.0] * engine.hops):
            parts.append(changes_of(hop.candidates))
            parts[-1]["event"] += start
    found = np.concatenate(parts)
    return np.asarray(found[~labels.cut[found["event"]]])
