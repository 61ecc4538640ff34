"""The history that a model learns from, in order of time, and the examples that it holds."""

from typing import NamedTuple

import numpy as np

from ripplekg.calibration.forecast import next_objects
from ripplekg.compiled.arrays import Array
from ripplekg.inference.forecast.ranker import no_walks
from ripplekg.inference.forecast.ranking import Ranking
from ripplekg.inference.forecast.timeline import QUERY, TickScale, Timeline, is_occurrence
from ripplekg.storage.graph import Assertions, Graph
from ripplekg.times import DAY, FOREVER, SECOND


class QueryExamples(NamedTuple):
    """Queries to train on, each with its true answer."""

    queries: Array
    answers: Array
    walks: Ranking  # by a TiTer that had not been trained on them; else empty

    def take(self, places: Array) -> "QueryExamples":
        walks = Ranking(self.walks.entities[places], self.walks.scores[places])
        return QueryExamples(self.queries[places], self.answers[places], walks)


class Past:
    """A graph of add events alone, sorted by time, so that all before a time is a prefix of it."""

    def __init__(self, graph: Graph, clock: TickScale) -> None:
        self.graph, self.timeline = graph, Timeline(graph, clock, block=graph.row_count + 1)
        self.times = np.ascontiguousarray(graph.history["time"])
        self.facts = graph.index.facts[graph.history["fact"]]
        self.timeline.catch_up()
        self.timeline.hold(graph.row_count)

    def rows(self, start: int, until: int) -> Array:
        return np.arange(*np.searchsorted(self.times, [start, until]))

    def at_their_time(self, rows: Array) -> QueryExamples:
        """Two examples for each event: its object, then its subject, from all earlier times."""
        facts = self.facts[rows]
        queries = np.zeros(2 * len(rows), QUERY)
        queries["time"] = self.times[rows].repeat(2)
        queries["tick"] = self.timeline.clock.ticks(queries["time"])
        queries["rows"] = np.searchsorted(self.times, queries["time"])
        ends = np.column_stack((facts["subject"], facts["object"]))
        queries["entity"] = ends.ravel()
        queries["relation"] = (2 * facts["relation"][:, None] + [0, 1]).ravel()
        return QueryExamples(queries, ends[:, ::-1].ravel(), no_walks(len(queries)))

    def ahead(self, rows: Array, horizon: int, until: int) -> QueryExamples:
        """What is served: from each event, every object with which it next recurs."""
        places, objects = next_objects(self.graph, rows, horizon, until)
        return QueryExamples(
            self.timeline.queries_after(rows[places]), objects, no_walks(len(places))
        )


def sorted_copy(graph: Graph, until: int = FOREVER, most: int = FOREVER) -> Graph:
    """The `most` latest add events before `until`, but for those that have been retracted."""
    history = graph.history
    rows = np.flatnonzero(
        is_occurrence(history) & ~history["withdrawn"] & (history["time"] < until)
    )
    history = history[rows[np.argsort(history["time"][rows], kind="stable")][-most:]]
    facts, zeros = graph.index.facts[history["fact"]], [0] * len(history)
    entities, relations = graph.entities.names, graph.relations.names
    copy = Graph()
    copy.extend(
        Assertions(
            seq=range(1, len(history) + 1),
            op=zeros,
            subject=[entities[number] for number in facts["subject"].tolist()],
            relation=[relations[number] for number in facts["relation"].tolist()],
            object=[entities[number] for number in facts["object"].tolist()],
            time=history["time"].tolist(),
            withdraws=zeros,
        )
    )
    return copy


def clock_for(times: Array) -> TickScale:
    """A tick is the usual gap between times, but at least a thousandth of nearly all their span."""
    distinct = np.unique(times)
    if len(distinct) < 2:
        return TickScale(int(distinct.sum()), DAY)
    early, late = np.quantile(times, [0.02, 0.98])
    return TickScale(
        int(distinct[-1]), int(max(np.median(np.diff(distinct)), (late - early) / 1000, SECOND))
    )
