"""The forecaster: a model folder, reading a graph that keeps growing."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ripplekg.inference.forecast.card import Card, Reader
from ripplekg.inference.forecast.ranker import WIDTH, Ranker, no_walks, rank_by_recurrency
from ripplekg.inference.forecast.ranking import Ranking
from ripplekg.inference.forecast.timeline import Timeline
from ripplekg.inference.forecast.titer import ALL_PATHS, START_FILE, STEPS, Titer, Walks
from ripplekg.messages import ForecastObject, Reason
from ripplekg.storage.arrays import NONE, Array
from ripplekg.storage.graph import Graph
from ripplekg.storage.index import Index, state_row
from ripplekg.storage.jit import kernel

FULL_BEAM = 100
# The ranker takes only hints from TiTer, and so a few paths do.
NARROW_BEAM, NARROW_WIDTH = 3, 16

_CHUNK = 256


class Forecaster:
    """A forecast is a function of the log up to its event, whatever the batch.

    `timeline`, of the same graph, is shared if it has this model's clock.
    """

    def __init__(
        self, folder: Path, graph: Graph, provider: str, timeline: Timeline | None = None
    ) -> None:
        card = Card.read(folder)
        if timeline is None or timeline.clock != card.clock:
            timeline = Timeline(graph, card.clock)
        self.reader = Reader(timeline, card)
        self.beam = FULL_BEAM if card.kind == "titer" else NARROW_BEAM
        self.merge = ALL_PATHS
        has_titer = (folder / START_FILE).exists()
        self._titer = Titer(folder, self.reader, provider) if has_titer else None
        self._ranker = Ranker(folder, self.reader, provider) if card.kind == "ranker" else None

    def forecast(self, seqs: Array, threshold: float) -> list[list[ForecastObject]]:
        """For the event at each seq, the objects that score at least `threshold`, best first."""
        self.reader.catch_up()
        graph = self.reader.graph
        views = graph.views(seqs, np.zeros(len(seqs), np.int64))
        queries = self.reader.timeline.queries_after(views["rows"] - 1)
        forecasts: dict[int, list[ForecastObject]] = {}
        for places in self._chunks(queries):
            ranking, walks = self._rank(queries[places], WIDTH)
            published = self._publish(views[places], ranking, walks, threshold)
            forecasts.update(zip(places.tolist(), published, strict=True))
        return [forecasts[place] for place in range(len(queries))]

    def rank(self, queries: Array, width: int = WIDTH) -> Ranking:
        self.reader.catch_up()
        ranking = no_walks(len(queries), width)
        for places in self._chunks(queries):
            ranking.entities[places], ranking.scores[places] = self._rank(queries[places], width)[0]
        return ranking

    def _chunks(self, queries: Array) -> Iterator[Array]:
        for places in self.reader.timeline.visit(queries["rows"]):
            for start in range(0, len(places), _CHUNK):
                yield places[start : start + _CHUNK]

    def _rank(self, queries: Array, width: int) -> tuple[Ranking, Walks]:
        if self._titer:
            ends = NARROW_WIDTH if self._ranker else width
            walks = self._titer.walk(queries, self.beam, ends, self.merge)
        else:
            walks = Walks(no_walks(len(queries)), np.empty((len(queries), 0, STEPS), np.int64))
        if self._ranker:
            return self._ranker.rank(queries, walks.ranking, width), walks
        if self._titer:
            return walks.ranking, walks
        return rank_by_recurrency(self.reader, queries, width), walks

    def _publish(
        self, views: Array, ranking: Ranking, walks: Walks, threshold: float
    ) -> list[list[ForecastObject]]:
        graph = self.reader.graph
        entities, relations = graph.entities.names, graph.relations.names
        scores = ranking.scores.astype(np.float64)
        events, places = np.nonzero((scores >= threshold) & (ranking.entities != NONE))
        objects = ranking.entities[events, places]
        edges = self.reader.timeline.lists.edges
        paths = _supporting_facts(graph.index, edges, views, walks, events, objects)
        numbers = np.unique(paths[paths != NONE])
        triples = graph.index.facts[numbers][["subject", "relation", "object"]].tolist()
        reasons = {
            number: Reason("support", "add", entities[subject], relations[relation], entities[end])
            for number, (subject, relation, end) in zip(numbers.tolist(), triples, strict=True)
        }
        forecasts: list[list[ForecastObject]] = [[] for _ in views]
        shown = scores[events, places].round(6)
        for event, entity, score, path in zip(
            events.tolist(), objects.tolist(), shown.tolist(), paths.tolist(), strict=True
        ):
            because = [reasons[fact] for fact in dict.fromkeys(path) if fact != NONE]
            forecasts[event].append(ForecastObject(entities[entity], score, because))
        return forecasts


@kernel
def _supporting_facts(
    index: Index, edges: Array, views: Array, walks: Walks, events: Array, objects: Array
) -> Array:
    """The facts on TiTer's best path to each object, unless one of them has since been deleted."""
    facts = np.full((len(events), STEPS), NONE, np.int64)
    for number, event in enumerate(events):
        for place, entity in enumerate(walks.ranking.entities[event]):
            if entity != objects[number]:
                continue
            for step, edge in enumerate(walks.paths[event, place]):
                if edge == NONE:
                    continue
                fact = facts[number, step] = index.history[edges[edge]["number"]]["fact"]
                if not index.history[state_row(index, views[event], fact)]["live"]:
                    facts[number] = NONE
                    break
    return facts
