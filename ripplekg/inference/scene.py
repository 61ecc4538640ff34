"""The graph as each event of a batch sees it: as of its seq, with its earlier hops laid over."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from ripplekg.compiled.arrays import NONE, Array
from ripplekg.compiled.jit import inner
from ripplekg.inference.changes import CHANGE, ChangeSet, chain_of, find_change, first_at
from ripplekg.storage.graph import Graph
from ripplekg.storage.index import (
    ADD,
    DELETE,
    OUT,
    Index,
    edge_at,
    edges_by,
    far_end,
    find_fact,
    is_live,
    prefetch_edges,
)

# A cursor is START, then -3 - place while in the overlay, then NONE at the end. In between, it is
# how many of the graph's edges are left << 32 | the place of the oldest.
START = -2
_AHEAD = 16  # edges


class GraphAsOf(NamedTuple):
    """The graph as of each event, with the changes of its earlier hops laid over it."""

    graph: Index
    lifetimes: Array
    views: Array
    events: Array
    overlay: ChangeSet


class Batch(NamedTuple):
    """Events that are already in the graph."""

    seqs: Array
    views: Array
    events: Array  # their own changes
    texts: Array  # each a string or None

    @classmethod
    def at(cls, graph: Graph, seqs: Array, texts: Sequence[str | None] | None = None) -> Self:
        places = graph.rows_of(seqs)
        rows = graph.history[places]
        views = graph.views_after(places, rows["time"])
        facts = graph.index.facts[rows["fact"]]
        events = np.zeros(len(seqs), CHANGE)
        events["event"], events["op"], events["score"] = np.arange(len(seqs)), rows["op"], 1
        for name in ("subject", "relation", "object"):
            events[name] = facts[name]
        return cls(seqs, views, events, np.array(texts or [None] * len(seqs), object))

    def take(self, places: Array | slice) -> "Batch":
        events = self.events[places].copy()
        events["event"] = np.arange(len(events))
        return Batch(self.seqs[places], self.views[places].copy(), events, self.texts[places])

    def scene(self, graph: Graph, lifetimes: Mapping[str, int], earlier: Array) -> GraphAsOf:
        overlay = ChangeSet.of(earlier, len(self.seqs))
        return GraphAsOf(graph.index, graph.lifetimes(lifetimes), self.views, self.events, overlay)


@inner
def holds(scene: GraphAsOf, event: int, subject: int, relation: int, object: int) -> bool:
    place = find_change(scene.overlay, event, subject, relation, object)
    if place != NONE:
        return bool(scene.overlay.edges[place]["op"] == ADD)
    fact = find_fact(scene.graph, subject, relation, object)
    return is_live(scene.graph, scene.views[event], scene.lifetimes, fact)


@inner
def may_change(
    scene: GraphAsOf, event: int, op: int, subject: int, relation: int, obj: int
) -> bool:
    """A cascade changes a fact at most once, never the event's own, and only if that alters it."""
    own = scene.events[event]
    if own["subject"] == subject and own["relation"] == relation and own["object"] == obj:
        return False
    if find_change(scene.overlay, event, subject, relation, obj) != NONE:
        return False
    return holds(scene, event, subject, relation, obj) == (op == DELETE)


@inner
def step_along(
    scene: GraphAsOf, event: int, entity: int, relation: int, direction: int, cursor: int
) -> tuple[int, int]:
    """Look at one more of an entity's edges, newest first.

    Returns the neighbour, or NONE if that edge is not live, and the next cursor, NONE at the end.
    """
    overlay, view = scene.overlay, scene.views[event]
    if cursor <= START:
        chain = chain_of(entity, relation, direction)
        place = first_at(overlay, event, chain, 0) if cursor == START else -3 - cursor
        if place < overlay.bounds[event + 1] and overlay.edges[place]["chain"] == chain:
            edge = overlay.edges[place]
            return (edge["other"] if edge["op"] == ADD else NONE), -4 - place
        first, end = edges_by(scene.graph, view, entity, relation, direction)
        if first == end:
            return NONE, NONE
        cursor = (end - first) << 32 | first
        prefetch_edges(scene.graph, end - (end - first) % _AHEAD, end)
    if (cursor >> 32) % _AHEAD == 0:
        end = (cursor & 0xFFFFFFFF) + (cursor >> 32)
        prefetch_edges(scene.graph, end - _AHEAD, end)
    cursor -= 1 << 32
    number = edge_at(scene.graph, (cursor & 0xFFFFFFFF) + (cursor >> 32))
    other = far_end(scene.graph, number)
    subject, object = (entity, other) if direction == OUT else (other, entity)
    laid_over = find_change(overlay, event, subject, relation, object) != NONE
    if laid_over or not is_live(scene.graph, view, scene.lifetimes, number >> 1):
        other = NONE
    return other, cursor if cursor >> 32 else NONE
