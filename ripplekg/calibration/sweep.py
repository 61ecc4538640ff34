"""What every combination of thresholds would have published, without running each one."""

from functools import singledispatch
from typing import NamedTuple

import numpy as np

from ripplekg.compiled.arrays import Array
from ripplekg.inference.cascade.engine import Engine
from ripplekg.inference.changes import CHANGE, ChangeSet, changes_of, locate
from ripplekg.inference.labels.labels import Labels, copies_for

EVENTS_AT_ONCE = 4096
SUMS = 4  # the columns of `gains_of`


class Sweep(NamedTuple):
    """The hits and mistakes at each combination of thresholds, summed over events.

    Each array has one axis for each hop, along the grid.
    """

    loss: Array  # the shares of true updates that were missed
    hits: Array  # updates that were right
    false: Array
    cascades: int  # events with a true update
    true: int  # true updates
    beyond: Array | float = 0  # hits that lie outside their event's true cascade

    @property
    def mistakes(self) -> Array:
        return np.asarray(self.false + self.true - (self.hits - self.beyond))


@singledispatch
def sweep(engine: Engine, labels: Labels, grid: Array) -> Sweep:
    """Count hits and mistakes at every combination of the grid's thresholds, one for each hop.

    `labels` must all be complete, and `grid` must rise. This follows `Engine.cascade`, so an engine
    that replaces that method registers a sweep of its own.
    """
    totals = np.zeros((*[len(grid)] * engine.hops, SUMS))
    count = len(labels.complete)
    for start in range(0, count, EVENTS_AT_ONCE):
        part = labels.take(np.arange(start, min(start + EVENTS_AT_ONCE, count)))
        _add_to(totals, engine, part.take(~part.cut), grid)
    return summed(totals, labels)


def true_rows(found: Array, labels: Labels) -> Array:
    """For each change, its row among the labels' true changes, or NONE."""
    return locate(ChangeSet.of(labels.true, len(labels.complete)), found)


def gains_of(found: Array, labels: Labels) -> Array:
    """What keeping each change adds to recall, the hits, the false updates and those beyond."""
    true, right = labels.judge(found)
    shares = true / np.maximum(labels.sizes[found["event"]], 1)
    return np.stack([shares, right, ~right, right & ~true], axis=1)


def summed(totals: Array, labels: Labels) -> Sweep:
    """Make a sweep of the gains that were added up at each point of the grid."""
    found, hits, false, beyond = np.moveaxis(totals, -1, 0)
    cascades, true = int(np.count_nonzero(labels.sizes)), int(labels.sizes.sum())
    return Sweep(np.maximum(cascades - found, 0), hits, false, cascades, true, beyond)


def _add_to(totals: Array, engine: Engine, labels: Labels, grid: Array) -> None:
    """Add what these events' candidates gain to the totals at every point of the grid.

    A hop depends on the thresholds before it only through the candidates that they keep. So an
    event is split into one branch for each distinct set that it could keep, and a branch is run
    once for the whole box of thresholds that lead to it.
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
        spread_over_boxes(totals, boxes[found["event"]], reach, gains_of(as_labelled, labels))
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


def spread_over_boxes(totals: Array, boxes: Array, reach: Array, gains: Array) -> None:
    """Add each gain within its box of earlier thresholds, at the first `reach` of its own hop."""
    size, hops_before = len(totals), boxes.shape[1]
    codes = boxes.reshape(len(boxes), -1) @ (size + 1) ** np.arange(2 * hops_before)
    _, firsts, which = np.unique(codes, return_index=True, return_inverse=True)
    by_reach = np.zeros((len(firsts), size + 1, SUMS))
    np.add.at(by_reach, (which, reach), gains)
    by_threshold = np.cumsum(by_reach[:, ::-1], axis=1)[:, ::-1][:, 1:]
    later_axes = [1] * (totals.ndim - 2 - hops_before)
    for box, gain in zip(boxes[firsts], by_threshold, strict=True):
        totals[tuple(slice(*span) for span in box)] += gain.reshape(size, *later_axes, SUMS)
