"""Each trigger's subgraph for the R-GCN: itself, its candidates, their evidence, some context."""

import math
from typing import NamedTuple

import numpy as np

from ripplekg.compiled.arrays import Array
from ripplekg.compiled.jit import inner, kernel
from ripplekg.compiled.lists import HEAD, head_of, list_key
from ripplekg.inference.cascade.patterns import MAX_ATOMS
from ripplekg.inference.scene import GraphAsOf, holds
from ripplekg.storage.index import degree, edge_at, newest_edges

# A node's roles: subject or object of the trigger, subject or object of a candidate. Then degree.
NODE_FEATURE_COUNT = 5
# Edges that are not facts have these kinds where a fact has its relation: the trigger, a
# candidate to add, and one to delete.
TRIGGER_EDGE, CANDIDATE_EDGE, SPECIAL_EDGES = -1, -2, 3

_CONTEXT_FACTS = 4


class Subgraphs(NamedTuple):
    """Nodes 2t and 2t + 1 are the subject and object of trigger t; all others follow them."""

    node_entity: Array
    node_trigger: Array
    node_features: Array
    edges: Array  # (from node, relation or special kind, to node)
    ends: Array  # by candidate: (subject node, object node)


@kernel
def build_subgraphs(
    scene: GraphAsOf, triggers: Array, candidates: Array, owners: Array, whole: bool
) -> Subgraphs:
    """`owners` gives each candidate's place in `triggers`.

    Unless `whole`, there are no facts: without an R-GCN nothing would read them.
    """
    context, atoms = (2 * _CONTEXT_FACTS * len(triggers), MAX_ATOMS) if whole else (0, 0)
    most_nodes = 2 * len(triggers) + context + max(atoms, 2) * len(candidates)
    most_edges = len(triggers) + context + (atoms + 1) * len(candidates)
    graphs = Subgraphs(
        np.empty(most_nodes, np.int64),
        np.empty(most_nodes, np.int64),
        np.zeros((most_nodes, NODE_FEATURE_COUNT), np.float32),
        np.empty((most_edges, 3), np.int64),
        np.empty((len(candidates), 2), np.int64),
    )
    known, counts = np.zeros(most_nodes * 3 // 2 + 1, HEAD), np.zeros(2, np.int64)

    for owner, trigger in enumerate(triggers):
        for role, entity in enumerate((trigger["subject"], trigger["object"])):
            graphs.node_features[_new_node(graphs, known, counts, owner, entity), role] = 1
    for owner, trigger in enumerate(triggers):
        _join(graphs, known, counts, owner, trigger["subject"], TRIGGER_EDGE, trigger["object"])
        for entity in (trigger["subject"], trigger["object"]):
            if whole:
                _add_context(scene, graphs, known, counts, owner, trigger["event"], entity)
    for place, one in enumerate(candidates):
        owner = owners[place]
        for level in range(one["evidence_count"] if whole else 0):
            fact = one["evidence"][level]
            _join(graphs, known, counts, owner, fact[0], fact[1], fact[2])
        kind = CANDIDATE_EDGE - one["op"]
        start, end = _join(graphs, known, counts, owner, one["subject"], kind, one["object"])
        graphs.ends[place, 0], graphs.ends[place, 1] = start, end
        graphs.node_features[start, 2] = graphs.node_features[end, 3] = 1

    nodes, edges = counts[0], counts[1]
    for node in range(nodes):
        view = scene.views[triggers[graphs.node_trigger[node]]["event"]]
        facts = degree(scene.graph, view, graphs.node_entity[node])
        graphs.node_features[node, 4] = math.log1p(facts) / 4
    return Subgraphs(
        graphs.node_entity[:nodes],
        graphs.node_trigger[:nodes],
        graphs.node_features[:nodes],
        graphs.edges[:edges],
        graphs.ends,
    )


@inner
def _new_node(graphs: Subgraphs, known: Array, counts: Array, owner: int, entity: int) -> int:
    node = int(counts[0])
    counts[0] += 1
    graphs.node_entity[node], graphs.node_trigger[node] = entity, owner
    key = list_key(1, owner, entity)
    head = head_of(known, key)
    head["key"], head["start"] = key, node
    return node


@inner
def _node(graphs: Subgraphs, known: Array, counts: Array, owner: int, entity: int) -> int:
    head = head_of(known, list_key(1, owner, entity))
    if head["key"]:
        return int(np.int64(head["start"]))
    return _new_node(graphs, known, counts, owner, entity)


@inner
def _join(
    graphs: Subgraphs, known: Array, counts: Array, owner: int, subject: int, kind: int, object: int
) -> tuple[int, int]:
    start = _node(graphs, known, counts, owner, subject)
    end = _node(graphs, known, counts, owner, object)
    edge = graphs.edges[counts[1]]
    edge[0], edge[1], edge[2] = start, kind, end
    counts[1] += 1
    return start, end


@inner
def _add_context(
    scene: GraphAsOf,
    graphs: Subgraphs,
    known: Array,
    counts: Array,
    owner: int,
    event: int,
    entity: int,
) -> None:
    """Those of an entity's newest facts that are live."""
    for place in newest_edges(scene.graph, scene.views[event], entity, _CONTEXT_FACTS):
        fact = scene.graph.facts[edge_at(scene.graph, place) >> 1]
        if holds(scene, event, fact["subject"], fact["relation"], fact["object"]):
            _join(graphs, known, counts, owner, fact["subject"], fact["relation"], fact["object"])
