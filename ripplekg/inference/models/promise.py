"""The conditions of the promise that any process can check on the log alone.

A promise ends when labels go stale, and holds only on the graph that the model was calibrated on.
"""

from bisect import bisect
from collections.abc import Mapping

import numpy as np

from ripplekg.compiled.arrays import NONE, Array
from ripplekg.compiled.jit import kernel
from ripplekg.inference.models.model import Calibration, ModelSpec
from ripplekg.messages import Expiry
from ripplekg.storage.graph import Graph
from ripplekg.storage.index import (
    OUT,
    Index,
    find_fact,
    is_live,
    similar_entities,
    state_in,
    state_row,
)
from ripplekg.storage.replica import Replica

_LANDMARKS, _ROWS_TRIED = 32, 100_000
_KNOWN_SHARE = 0.75


def label_ages(replica: Replica, expiry: Expiry, seqs: Array, times: Array) -> Array:
    """For rising seqs, the event time between each and the nearest evidence for the promise.

    Evidence that is dated ahead ages too, so that a run of wrong dates cannot prolong the promise.
    """
    if expiry.labels == "events":
        return np.zeros(len(seqs), np.int64)
    now = np.maximum(times, replica.clocks(seqs))
    ages: Array = np.abs(now - expiry.evidence)
    if expiry.labels == "feedback":
        first, end = (bisect(replica.label_seqs, seq) for seq in seqs[[0, -1]].tolist())
        labels = np.array(replica.label_seqs[max(first - 1, 0) : end], np.int64)
        latest = np.searchsorted(labels, seqs, side="right") - 1
        some = latest >= 0
        since_label = np.abs(now[some] - replica.clocks(labels[latest[some]]))
        ages[some] = np.minimum(ages[some], since_label)
        # The rest of its transaction is about to label such an event.
        rows = replica.graph.rows_of(seqs)
        ages[(rows != NONE) & (replica.graph.transaction_of[rows] != NONE)] = 0
    return ages


def is_stale(replica: Replica, expiry: Expiry | None) -> bool:
    """Whether labels have gone stale at the end of the log."""
    age = expiry and present_label_age(replica, expiry)
    return bool(expiry and age and age > expiry.after)


def present_label_age(replica: Replica, expiry: Expiry) -> int | None:
    """The event time since the latest evidence, at the end of a log that has any events."""
    if not replica.receipts:
        return None
    return int(label_ages(replica, expiry, np.array([replica.seq]), np.array([replica.clock]))[0])


def landmarks_of(
    graph: Graph, time: int, lifetimes: Mapping[str, int]
) -> list[tuple[str, str, str]]:
    """A fixed random sample of the live facts that events added, by which to know the graph."""
    random = np.random.default_rng(0)
    rows = graph.history[random.choice(graph.row_count, min(_ROWS_TRIED, graph.row_count), False)]
    view = graph.views_after(np.array([graph.row_count - 1]), np.array([time]))
    facts = rows["fact"][rows["event"]]
    live = facts[_are_live(graph.index, view, graph.lifetimes(lifetimes), facts)]
    return [graph.names_of(fact) for fact in list(dict.fromkeys(live.tolist()))[:_LANDMARKS]]


class Landmarks:
    """Tells the graph that a model was calibrated on from an empty or a foreign one.

    A model of format 1 has no landmarks, and is told by its relations and its graph's size.
    """

    def __init__(self, graph: Graph, spec: ModelSpec, calibration: Calibration) -> None:
        self._graph, self._facts = graph, calibration.landmarks
        self._least_facts = calibration.entities // 4
        self._relations = np.array([graph.relations[name] for name in spec.relations], np.int64)

    def are_present(self) -> bool:
        last_row = np.array([self._graph.row_count - 1])
        return bool(self.are_in(self._graph.views_after(last_row, np.zeros(1)))[0])

    def are_in(self, views: Array) -> Array:
        """For each view, whether most of the landmarks have been added, and not retracted."""
        graph, entities = self._graph, self._graph.entities
        if not self._facts:
            known = _knows_relations(graph.index, views, self._relations, len(self._relations) / 2)
            return np.asarray(known & (views["facts"] >= self._least_facts))
        triples = [
            (entities[subject], graph.relations[relation], entities[object])
            for subject, relation, object in self._facts
            if subject in entities and object in entities
        ]
        needed = _KNOWN_SHARE * len(self._facts)
        return _knows_facts(graph.index, views, np.array(triples, np.int64).reshape(-1, 3), needed)


@kernel
def _are_live(index: Index, view: Array, lifetimes: Array, facts: Array) -> Array:
    live = np.empty(len(facts), np.bool_)
    for place, fact in enumerate(facts):
        live[place] = is_live(index, view[0], lifetimes, fact)
    return live


@kernel
def _knows_facts(index: Index, views: Array, triples: Array, needed: float) -> Array:
    facts = [find_fact(index, triple[0], triple[1], triple[2]) for triple in triples]
    known = np.zeros(len(views), np.bool_)
    for place, view in enumerate(views):
        count = 0
        for fact in facts:
            row = state_row(index, view, fact)
            count += row != NONE and state_in(index, row)[2] > 0
        known[place] = count >= needed
    return known


@kernel
def _knows_relations(index: Index, views: Array, relations: Array, needed: float) -> Array:
    known, scratch = np.zeros(len(views), np.bool_), np.empty(1, np.int64)
    for place, view in enumerate(views):
        if place and known[place - 1] and views[place - 1]["rows"] <= view["rows"]:
            known[place] = True
            continue
        count = 0
        for relation in relations:
            count += similar_entities(index, view["rows"], relation, OUT, scratch, scratch)
        known[place] = count >= needed
    return known
