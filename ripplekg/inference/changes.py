"""Changes as integer rows, and sets of them that compiled code can search."""

from typing import NamedTuple, Self

import numpy as np

from ripplekg.compiled.arrays import NONE, Array
from ripplekg.compiled.jit import inner, kernel
from ripplekg.storage.index import IN, OUT, TRIPLE

# `event` is a place in a batch. The event's own change is hop 0.
CHANGE = np.dtype([("event", "i4"), ("op", "i4"), *TRIPLE, ("hop", "i4"), ("score", "f8")])
_EDGE = np.dtype([("chain", "i8"), ("other", "i4"), ("op", "i4"), ("row", "i8")])


def changes_of(rows: Array) -> Array:
    """The CHANGE fields of wider rows."""
    changes = np.empty(len(rows), CHANGE)
    for name in CHANGE.names or ():
        changes[name] = rows[name]
    return changes


class ChangeSet(NamedTuple):
    """Each change seen from both of its ends, sorted by event, then chain, then other end."""

    edges: Array
    bounds: Array

    @classmethod
    def of(cls, changes: Array, event_count: int) -> Self:
        return cls(*_sorted_edges(np.ascontiguousarray(changes), event_count))


@kernel
def _sorted_edges(changes: Array, event_count: int) -> tuple[Array, Array]:
    bounds = np.zeros(event_count + 2, np.int64)
    for one in changes:
        bounds[one["event"] + 2] += 2
    bounds = np.cumsum(bounds)
    edges = np.empty(2 * len(changes), _EDGE)
    for row, one in enumerate(changes):
        for direction in range(2):
            near, far = one["subject"], one["object"]
            if direction == IN:
                near, far = far, near
            edge = edges[bounds[one["event"] + 1]]
            edge["chain"], edge["other"] = chain_of(near, one["relation"], direction), far
            edge["op"], edge["row"] = one["op"], row
            bounds[one["event"] + 1] += 1
    for event in range(event_count):
        own = edges[bounds[event] : bounds[event + 1]]
        if len(own):
            order = np.argsort(own["other"], kind="mergesort")
            order = order[np.argsort(own["chain"][order], kind="mergesort")]
            unsorted = own.copy()
            for place, origin in enumerate(order):
                own[place] = unsorted[origin]
    return edges, bounds[:-1]


@inner
def chain_of(entity: int, relation: int, direction: int) -> int:
    return (entity << 32) | (2 * relation + direction)


@inner
def first_at(changes: ChangeSet, event: int, chain: int, other: int) -> int:
    """The place of an event's first edge that does not sort before (chain, other)."""
    low, high = int(changes.bounds[event]), int(changes.bounds[event + 1])
    while low < high:
        middle = (low + high) // 2
        edge = changes.edges[middle]
        if edge["chain"] < chain or (edge["chain"] == chain and edge["other"] < other):
            low = middle + 1
        else:
            high = middle
    return low


@inner
def find_change(changes: ChangeSet, event: int, subject: int, relation: int, object: int) -> int:
    """The place in `edges` of an event's change to a fact, or NONE."""
    chain = chain_of(subject, relation, OUT)
    place = first_at(changes, event, chain, object)
    if place == changes.bounds[event + 1]:
        return NONE
    edge = changes.edges[place]
    return place if edge["chain"] == chain and edge["other"] == object else NONE


@inner
def row_of(changes: ChangeSet, event: int, op: int, subject: int, relation: int, obj: int) -> int:
    place = find_change(changes, event, subject, relation, obj)
    if place == NONE or changes.edges[place]["op"] != op:
        return NONE
    return int(changes.edges[place]["row"])


@kernel
def locate(changes: ChangeSet, wanted: Array) -> Array:
    """For each wanted change, its row among those that the set was made of, or NONE."""
    rows = np.empty(len(wanted), np.int64)
    for place, one in enumerate(wanted):
        rows[place] = row_of(
            changes, one["event"], one["op"], one["subject"], one["relation"], one["object"]
        )
    return rows
