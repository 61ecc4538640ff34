"""What every combination of thresholds would have published, without running each one."""

from typing import NamedTuple

import numpy as np

from ripplekg.inference.changes import CHANGE, ChangeSet, changes_of, locate
from ripplekg.inference.engine import Engine
from ripplekg.inference.labels import Labels, copies_for
from ripplekg.storage.arrays import NONE, Array

_EVENTS_AT_ONCE = 4096


class Sweep(NamedTuple):
    """Sums over events. Each array has one axis a hop, along the grid."""

    loss: Array  # the shares of true updates that were missed
    hits: Array
    false: Array
    cascades: int  # events with a true update
    true: int  # true updates

    @property
    def mistakes(self) -> Array:
        return np.asarray(self.false + self.true - self.hits)


def sweep(engine: Engine, labels: Labels, grid: Array) -> Sweep:
    """`labels` must all be complete, and `grid` must rise."""
    if not engine.is_chained:
        return sweep_apart(all_candidates(engine, labels), labels, grid, engine.hops)
    totals = np.zeros((*[len(grid)] * engine.hops, 3))
    count = len(labels.complete)
    for start in range(0, count, _EVENTS_AT_ONCE):
        part = labels.take(np.arange(start, min(start + _EVENTS_AT_ONCE, count)))
        _add_to(totals, engine, part.take(~part.cut), grid)
    return _summed(totals, labels)


def sweep_apart(found: Array, labels: Labels, grid: Array, hops: int) -> Sweep:
    """The sweep of `all_candidates`, if no hop depends on what the earlier ones keep."""
    totals = np.zeros((*[len(grid)] * hops, 3))
    for hop in np.unique(found["hop"]).tolist():
        own = found[found["hop"] == hop]
        everywhere = np.broadcast_to([0, len(grid)], (len(own), hop - 1, 2))
        reach = np.searchsorted(grid, own["score"], side="right")
        _spread_over_boxes(totals, everywhere, reach, _gains(own, labels))
    return _summed(totals, labels)


def all_candidates(engine: Engine, labels: Labels) -> Array:
    """The scored changes that thresholds of 0 would publish, as far as they can be judged."""
    parts = [np.empty(0, CHANGE)]
    for start in range(0, len(labels.complete), _EVENTS_AT_ONCE):
        batch = labels.batch.take(slice(start, start + _EVENTS_AT_ONCE))
        for hop in engine.cascade(batch, [0.0] * engine.hops):
            parts.append(changes_of(hop.candidates))
            parts[-1]["event"] += start
    found = np.concatenate(parts)
    return np.asarray(found[~labels.cut[found["event"]]])


def true_rows(found: Array, labels: Labels) -> Array:
    """For each change, its row among the labels' true changes, or NONE."""
    return locate(ChangeSet.of(labels.true, len(labels.complete)), found)


def _gains(found: Array, labels: Labels) -> Array:
    """[changes, 3]: what keeping each adds to recall, to the hits and to the false updates."""
    hit = true_rows(found, labels) != NONE
    return np.stack([hit / np.maximum(labels.sizes[found["event"]], 1), hit, ~hit], axis=1)


def _summed(totals: Array, labels: Labels) -> Sweep:
    found, hits, false = np.moveaxis(totals, -1, 0)
    cascades = int(np.count_nonzero(labels.sizes))
    return Sweep(np.maximum(cascades - found, 0), hits, false, cascades, int(labels.sizes.sum()))


def _add_to(totals: Array, engine: Engine, labels: Labels, grid: Array) -> None:
    """A hop depends on the thresholds before it only through the candidates that they keep.

    So an event is split into one branch for each distinct set that it could keep, and a branch is
    run once for the whole box of thresholds that lead to it.
    """
    origins = np.arange(len(labels.complete))
    boxes = np.empty((len(origins), 0, 2), np.int64)
    frontier, earlier = labels.batch.events, np.empty(0, CHANGE)
    for hop in range(1, engine.hops + 1):
        found = changes_of(engine.hop(labels.batch.take(origins), frontier, earlier).candidates)
        if len(found) == 0:
            return
        # A candidate is kept by the first `reach` thresholds of the grid.
        reach = np.searchsorted(grid, found["score"], side="right")
        as_labelled = found.copy()
        as_labelled["event"] = origins[found["event"]]
        _spread_over_boxes(totals, boxes[found["event"]], reach, _gains(as_labelled, labels))
        if hop == engine.hops:
            return

        parents, ends = np.unique(np.stack([found["event"], reach])[:, reach > 0], axis=1)
        starts = np.where(np.diff(parents, prepend=-1) == 0, np.roll(ends, 1), 0)
        origins = origins[parents]
        boxes = np.concatenate([boxes[parents], np.stack([starts, ends], axis=1)[:, None]], axis=1)
        frontier = copies_for(parents, found)
        frontier = frontier[frontier["score"] >= grid[ends - 1][frontier["event"]]]
        earlier = np.concatenate([copies_for(parents, earlier), frontier])
        earlier = earlier[np.argsort(earlier["event"], kind="stable")]


def _spread_over_boxes(totals: Array, boxes: Array, reach: Array, gains: Array) -> None:
    size, hops_before = len(totals), boxes.shape[1]
    codes = boxes.reshape(len(boxes), -1) @ (size + 1) ** np.arange(2 * hops_before)
    _, firsts, which = np.unique(codes, return_index=True, return_inverse=True)
    by_reach = np.zeros((len(firsts), size + 1, 3))
    np.add.at(by_reach, (which, reach), gains)
    by_threshold = np.cumsum(by_reach[:, ::-1], axis=1)[:, ::-1][:, 1:]
    later_axes = [1] * (totals.ndim - 2 - hops_before)
    for box, gain in zip(boxes[firsts], by_threshold, strict=True):
        totals[tuple(slice(*span) for span in box)] += gain.reshape(size, *later_axes, 3)
