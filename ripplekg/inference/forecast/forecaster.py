"""The forecaster: a model folder, reading a graph that keeps growing."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ripplekg.compiled.arrays import Array
from ripplekg.inference.forecast.card import ForecasterCard, TimelineReader
from ripplekg.inference.forecast.objects import objects_of
from ripplekg.inference.forecast.ranker import WIDTH, Ranker, no_walks, rank_by_recurrency
from ripplekg.inference.forecast.ranking import Ranking
from ripplekg.inference.forecast.timeline import Timeline
from ripplekg.inference.forecast.titer import ALL_PATHS, START_FILE, STEPS, Titer, Walks
from ripplekg.storage.graph import Graph

FULL_BEAM = 100
# The ranker takes only hints from TiTer, and so a few paths do.
NARROW_BEAM, NARROW_WIDTH = 3, 16

_CHUNK = 256


class Forecaster:
    """Forecasts the objects with which an event's subject and relation will next recur.

    A forecast is a function of the log up to its event, whatever the batch.

    `timeline`, of the same graph, is shared if it has this model's clock.
    """

    def __init__(
        self, folder: Path, graph: Graph, provider: str, timeline: Timeline | None = None
    ) -> None:
        card = ForecasterCard.read(folder)
        if timeline is None or timeline.clock != card.clock:
            timeline = Timeline(graph, card.clock)
        self.reader = TimelineReader(timeline, card)
        self.beam = FULL_BEAM if card.kind == "titer" else NARROW_BEAM
        self.merge = ALL_PATHS
        has_titer = (folder / START_FILE).exists()
        self._titer = Titer(folder, self.reader, provider) if has_titer else None
        self._ranker = Ranker(folder, self.reader, provider) if card.kind == "ranker" else None

    def forecast(self, seqs: Array, threshold: float) -> list[Any]:
        """For the event at each seq, the JSON of the objects that reach `threshold`, best first."""
        self.reader.catch_up()
        graph, timeline = self.reader.graph, self.reader.timeline
        rows = graph.rows_of(seqs)
        queries = timeline.queries_after(rows)
        views = graph.views_after(rows, queries["time"])
        forecasts: dict[int, Any] = {}
        for places in self._chunks(queries):
            ranking, walks = self._rank(queries.take(places), WIDTH)
            published = objects_of(timeline, views.take(places), ranking, walks, threshold)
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
