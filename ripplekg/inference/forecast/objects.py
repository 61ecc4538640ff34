"""From a ranking to the JSON of the objects that a forecast publishes."""

from typing import Any

import numpy as np

from ripplekg.compiled.arrays import NONE, Array
from ripplekg.compiled.jit import kernel
from ripplekg.compiled.packed import put
from ripplekg.inference.forecast.ranking import Ranking
from ripplekg.inference.forecast.timeline import Timeline
from ripplekg.inference.forecast.titer import STEPS, Walks
from ripplekg.inference.forms import (
    CLOSE,
    COMMA,
    GAP,
    OPEN,
    OWN,
    SUPPORT,
    Words,
    forms_of,
    write_fact,
    written,
)
from ripplekg.messages import ForecastObject
from ripplekg.storage.index import Index, state_row

_FORMS = forms_of(ForecastObject(GAP, GAP), ForecastObject(GAP, GAP, [GAP]))
_BARE, _EXPLAINED = OWN, OWN + 3
_USUAL_BYTES = 400  # of an object


def objects_of(
    timeline: Timeline, views: Array, ranking: Ranking, walks: Walks, threshold: float
) -> list[Any]:
    """Each query's list of the objects that score at least `threshold`, encoded."""
    graph = timeline.graph
    counts, facts = _supporting_facts(
        graph.index, timeline.lists.edges, views, walks, ranking, float(threshold)
    )
    scores = ranking.scores[counts != NONE].astype(np.float64).round(6)
    arguments = Words.of(_FORMS, graph, scores), ranking.entities, counts, facts
    return written(len(views), _USUAL_BYTES * len(scores), _write_lists, *arguments)


@kernel
def _write_lists(
    out: Array, bounds: Array, words: Words, entities: Array, counts: Array, facts: Array
) -> None:
    shown = told = 0
    for event in range(len(counts)):
        at = first = put(out, bounds[event], words.forms, OPEN)
        for place in range(counts.shape[1]):
            count = counts[event, place]
            if count == NONE:
                continue
            if at > first:
                at = put(out, at, words.forms, COMMA)
            form = _EXPLAINED if count else _BARE
            at = put(out, put(out, at, words.forms, form), words.entities, entities[event, place])
            at = put(out, put(out, at, words.forms, form + 1), words.scores, shown)
            at = put(out, at, words.forms, form + 2)
            for turn in range(count):
                one = facts[told + turn]
                at = write_fact(
                    out, at, words, SUPPORT, one["subject"], one["relation"], one["object"]
                )
                at = put(out, at, words.forms, COMMA if turn + 1 < count else form + 3)
            shown, told = shown + 1, told + count
        bounds[event + 1] = put(out, at, words.forms, CLOSE)


@kernel
def _supporting_facts(
    index: Index, edges: Array, views: Array, walks: Walks, ranking: Ranking, threshold: float
) -> tuple[Array, Array]:
    """The facts on TiTer's best path to each object, unless one of them has since been deleted.

    Returns their number for each place in the ranking, or NONE below the threshold, and the facts.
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
    return counts, index.facts[facts[:total]]
