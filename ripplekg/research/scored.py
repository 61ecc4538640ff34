"""Every scored candidate of some events, and their sweep where the hops are independent."""

import numpy as np

from ripplekg.calibration.floors import published_at
from ripplekg.calibration.sweep import (
    SUMS,
    Sweep,
    gains_of,
    spread_over_boxes,
    summed,
)
from ripplekg.compiled.arrays import Array
from ripplekg.inference.cascade.engine import Engine
from ripplekg.inference.labels.labels import Labels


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
    return published_at(engine, labels, (0.0,) * engine.hops)
