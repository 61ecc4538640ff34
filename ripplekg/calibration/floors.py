"""The floors: how much recall and precision the held-out labels vouch for at some thresholds."""

import numpy as np

from ripplekg.calibration.pvalues import share_at_least, sums_by_unit
from ripplekg.calibration.sweep import EVENTS_AT_ONCE, gains_of
from ripplekg.compiled.arrays import Array
from ripplekg.inference.cascade.engine import Engine
from ripplekg.inference.changes import CHANGE, changes_of
from ripplekg.inference.labels.labels import Labels


def published_at(engine: Engine, labels: Labels, thresholds: tuple[float, ...]) -> Array:
    """The changes that the engine would publish for these events, as far as they can be judged."""
    parts = [np.empty(0, CHANGE)]
    for start in range(0, len(labels.complete), EVENTS_AT_ONCE):
        batch = labels.batch.take(slice(start, start + EVENTS_AT_ONCE))
        for hop in engine.cascade(batch, thresholds):
            parts.append(changes_of(hop.candidates))
            parts[-1]["event"] += start
    found = np.concatenate(parts)
    return np.asarray(found[~labels.cut[found["event"]]])


def floors_of(published: Array, labels: Labels, delta: float) -> tuple[float | None, float | None]:
    """Lower bounds on mean recall and on precision, which hold together at delta."""
    count, events = len(labels.complete), published["event"]
    recalls, right = (np.bincount(events, one, count) for one in gains_of(published, labels).T[:2])
    proposed = np.bincount(events, minlength=count)
    return bounds_of(labels.units, recalls, labels.sizes > 0, right, proposed, delta)


def bounds_of(
    units: Array, recalls: Array, has_cascade: Array, right: Array, proposed: Array, delta: float
) -> tuple[float | None, float | None]:
    """Work out the floors of recall and precision from figures by event.

    The events of one unit may depend on each other.
    """
    recalls, cascades, right, proposed = sums_by_unit(units, recalls, has_cascade, right, proposed)
    return (
        share_at_least(recalls, cascades, delta / 2) or None,
        share_at_least(right, proposed, delta / 2) or None,
    )
