"""Time-aware filtered ranks, and their summary."""

from collections.abc import Callable

import msgspec
import numpy as np

from ripplekg.compiled.arrays import NONE, Array
from ripplekg.inference.forecast.ranking import Ranking
from ripplekg.training.forecast.past import Past, QueryExamples

WIDTH = 128  # of a ranking
COLUMNS = ("MRR", "H@1", "H@3", "H@10")


class Metrics(msgspec.Struct):
    """The mean reciprocal rank of some queries, and their hits at 1, 3 and 10."""

    mrr: float
    hits_1: float
    hits_3: float
    hits_10: float
    queries: int

    def cells(self) -> list[str]:
        shares = (self.mrr, self.hits_1, self.hits_3, self.hits_10)
        return [f"{share:.3f}" if self.queries else "-" for share in shares]


def distinct(queries: Array) -> tuple[Array, Array]:
    """The distinct queries in order of time, and the place among them of each one given."""
    keys = np.column_stack([queries[name] for name in ("time", "entity", "relation")])
    _, firsts, places = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    return queries[firsts], places


def filtered_ranks(ranking: Ranking, places: Array, answers: Array, entity_count: int) -> Array:
    """The rank of each answer in `ranking[places]`, without the other answers to the same query.

    Ties take their mean rank. All entities that a ranking leaves out tie for last place.
    """
    asked = np.arange(len(ranking.entities))[:, None]
    truths = np.unique((places << 32) | answers)
    is_rival = (ranking.entities != NONE) & ~np.isin((asked << 32) | ranking.entities, truths)
    is_answer = ranking.entities[places] == answers[:, None]
    scores, is_rival = ranking.scores[places], is_rival[places]
    own = np.where(is_answer, scores, -np.inf).max(1, keepdims=True)
    ahead = (is_rival & (scores > own)).sum(1)
    left_out = entity_count - np.bincount(truths >> 32)[places] - ahead
    tied = np.where(is_answer.any(1), (is_rival & (scores == own)).sum(1), left_out)
    return np.asarray(1 + ahead + tied / 2)


def summarise(ranks: Array, weights: Array | None = None) -> Metrics:
    if not len(ranks):
        return Metrics(0, 0, 0, 0, 0)
    shares = (1 / ranks, ranks <= 1, ranks <= 3, ranks <= 10)
    mrr, hits_1, hits_3, hits_10 = (float(np.average(share, weights=weights)) for share in shares)
    return Metrics(mrr, hits_1, hits_3, hits_10, len(ranks))


def ranks_of(rank: Callable[[Array, int], Ranking], past: Past, examples: QueryExamples) -> Array:
    queries, places = distinct(examples.queries)
    return filtered_ranks(rank(queries, WIDTH), places, examples.answers, len(past.graph.entities))
