"""The slow, plain way to sweep thresholds, against which the fast one is checked."""

import numpy as np

from ripplekg.calibration.sweep import Sweep
from ripplekg.compiled.arrays import Array
from ripplekg.inference.cascade.engine import Engine
from ripplekg.inference.labels.labels import Labels

_IDENTITY = ["event", "op", "subject", "relation", "object"]


def sweep_outright(engine: Engine, labels: Labels, grid: Array) -> Sweep:
    """Run the serving engine at every point of the grid."""
    true, sizes = set(labels.changes[labels.changes["score"] > 0][_IDENTITY].tolist()), labels.sizes
    loss, hits, false = np.zeros((3, *[len(grid)] * engine.hops))
    for point in np.ndindex(loss.shape):
        hops = engine.cascade(labels.batch, grid[list(point)].tolist())
        published = {change for hop in hops for change in hop.candidates[_IDENTITY].tolist()}
        loss[point] = sum(1 / sizes[event] for event, *_ in true - published)
        hits[point], false[point] = len(published & true), len(published - true)
    return Sweep(loss, hits, false, int(np.count_nonzero(sizes)), len(true), 0 * hits)
