"""The forecaster: a model folder, reading a graph that keeps growing."""

from collections.abc import Iterator
from itertools import islice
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
        rows = graph.rows_of(seqs)
        queries = self.reader.timeline.queries_after(rows)
        views = graph.views_after(rows, queries["time"])
        forecasts: dict[int, list[ForecastObject]] = {}
        for places in self._chunks(queries):
            ranking, walks = self._rank(queries.take(places), WIDTH)
            published = self._publish(views.take(places), ranking, walks, float(threshold))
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
        edges = self.reader.timeline.lists.edges
        counts, facts = _supporting_facts(graph.index, edges, views, walks, ranking, threshold)
        reasons = iter(
            [
                Reason("support", "add", entities[subject], relations[relation], entities[object])
                for subject, relation, object in facts.tolist()
            ]
        )
        is_shown = counts != NONE
        objects = (
            ForecastObject(entities[entity], score, list(islice(reasons, count)))
            for entity, score, count in zip(
                ranking.entities[is_shown].tolist(),
                ranking.scores[is_shown].astype(np.float64).round(6).tolist(),
                counts[is_shown].tolist(),
                strict=True,
            )
        )
        return [list(islice(objects, count)) for count in is_shown.sum(1).tolist()]


@kernel
def _supporting_facts(
    index: Index, edges: Array, views: Array, walks: Walks, ranking: Ranking, threshold: float
) -> tuple[Array, Array]:
    """The facts on TiTer's best path to each object, unless one of them has since been deleted.

    Returns their number for each place in the ranking, or NONE below the threshold, and triples.
    """
    counts = np.full(ranking.entities.shape, NONE, np.int64)
    facts, total = np.empty(STEPS * counts.size, np.int64), 0
    for event, place in np.ndindex(counts.shape):
        if ranking.entities[event, place] == NONE or ranking.scores[event, place] < threshold:
            continue
        first = total
        for end, entity in enumerate(walks.ranking.entities[event]):
            if entity != ranking.entities[event, place]:
                continue
            for edge in walks.paths[event, end]:
                if edge == NONE:
                    continue
                fact = index.history[edges[edge]["number"]]["fact"]
                if not index.history[state_row(index, views[event], fact)]["live"]:
                    total = first
                    break
                if fact not in facts[first:total]:
                    facts[total], total = fact, total + 1
        counts[event, place] = total - first
    triples = np.empty((total, 3), np.int64)
    for place, one in enumerate(index.facts[facts[:total]]):
        triples[place] = one["subject"], one["relation"], one["object"]
    return counts, triples
