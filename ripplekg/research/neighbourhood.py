"""An event's surroundings as the CascadeKG paper's scorers see them, with no regard to patterns."""

import numpy as np

from ripplekg.compiled.arrays import NONE, Array
from ripplekg.compiled.jit import kernel
from ripplekg.inference.scene import GraphAsOf, holds, may_change
from ripplekg.storage.index import ADD, OUT, edge_at, far_end, newest_edges
from ripplekg.times import FOREVER

_LOOKS_A_NEIGHBOUR = 4  # bounds the search among facts that have ended


@kernel
def newest_neighbours(scene: GraphAsOf, event: int, entities: Array, count: int) -> Array:
    """[entities, count, 3]: the far end, relation and direction of live facts; NONE pads."""
    found = np.full((len(entities), count, 3), NONE, np.int64)
    for place, entity in enumerate(entities):
        filled = 0
        for at in newest_edges(scene.graph, scene.views[event], entity, _LOOKS_A_NEIGHBOUR * count):
            if filled == count:
                break
            edge = edge_at(scene.graph, at)
            fact = scene.graph.facts[edge >> 1]
            if holds(scene, event, fact["subject"], fact["relation"], fact["object"]):
                one = found[place, filled]
                one[0], one[1], one[2] = far_end(scene.graph, edge), fact["relation"], edge & 1
                filled += 1
    return found


@kernel
def facts_among(scene: GraphAsOf, event: int, nodes: Array) -> Array:
    """[facts, 3]: the live facts between `nodes`, which rise, as (place, relation, place)."""
    view, ranked = scene.views[event], [(0, 0, 0, 0)][:0]
    for start, subject in enumerate(nodes):
        for at in newest_edges(scene.graph, view, subject, FOREVER):
            own = edge_at(scene.graph, at)
            if own & 1 != OUT:
                continue
            fact = scene.graph.facts[own >> 1]
            end = min(np.searchsorted(nodes, fact["object"]), len(nodes) - 1)
            relation, object = fact["relation"], nodes[end]
            if object == fact["object"] and holds(scene, event, subject, relation, object):
                ranked.append((start, end, -own, relation))
    found = [(start, relation, end) for start, end, _, relation in sorted(ranked)]
    overlay = scene.overlay
    for edge in overlay.edges[overlay.bounds[event] : overlay.bounds[event + 1]]:
        if edge["op"] == ADD and edge["chain"] & 1 == OUT:
            subject, relation = edge["chain"] >> 32, (edge["chain"] & 0xFFFFFFFF) >> 1
            start, end = np.searchsorted(nodes, subject), np.searchsorted(nodes, edge["other"])
            inside = max(start, end) < len(nodes)
            among = inside and nodes[start] == subject and nodes[end] == edge["other"]
            if among and (start, relation, end) not in found:
                found.append((start, relation, end))
    facts = np.empty((len(found), 3), np.int64)
    for place, one in enumerate(found):
        facts[place, 0], facts[place, 1], facts[place, 2] = one
    return facts


@kernel
def possible_changes(scene: GraphAsOf, event: int, nodes: Array, old: int, kinds: Array) -> Array:
    """[changes, 4]: (op, subject, relation, object) for each (op, relation) of `kinds`.

    Pairs within the first `old` nodes are left out.
    """
    changes, count = np.empty((len(nodes) ** 2 * len(kinds), 4), np.int32), 0
    for start, subject in enumerate(nodes):
        for end, object in enumerate(nodes):
            if start == end or max(start, end) < old:
                continue
            for kind in kinds:
                if may_change(scene, event, kind[0], subject, kind[1], object):
                    one = changes[count]
                    one[0], one[1], one[2], one[3] = kind[0], subject, kind[1], object
                    count += 1
    return changes[:count]
