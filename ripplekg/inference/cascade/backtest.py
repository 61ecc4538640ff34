"""The fallback's check: how its patterns would have done on a relation's own latest facts.

What was learned from other relations says little. A new employer ends the old one, but a company's
second office does not close its first.
"""

import numpy as np

from ripplekg.compiled.arrays import NONE, Array, Record
from ripplekg.compiled.jit import inner, kernel
from ripplekg.inference.cascade.matcher import Walk, begin, new_walk, next_match
from ripplekg.inference.cascade.patterns import PatternTable
from ripplekg.inference.changes import CHANGE, ChangeSet
from ripplekg.inference.scene import GraphAsOf
from ripplekg.storage.index import (
    ADD,
    IN,
    OUT,
    VIEW,
    Index,
    find_fact,
    row_before,
    similar_entities,
    state_in,
    views_of,
)
from ripplekg.times import DAY

_FACTS_READ, _MATCHES_A_CASE, _EDGES_A_CASE = 64, 4, 100
# The scorer's own chance counts as so many cases, and as no more than this.
_PRIOR_CASES, _MOST_PRIOR = 2, 0.4


def backtested(
    scene: GraphAsOf, pattern_table: PatternTable, frontier: Array, candidates: Array
) -> Array:
    """The candidates' scores, with those of the fallback set by their relation's own record."""
    scores, shapes = candidates["score"].copy(), pattern_table.patterns["relation"] == NONE
    if not shapes.any() or not (guessed := shapes[candidates["pattern"]]).any():
        return np.asarray(scores)
    blank = ChangeSet.of(np.empty(0, CHANGE), 1)
    past = scene._replace(views=np.zeros(1, VIEW), events=np.zeros(1, CHANGE), overlay=blank)
    hits, cases = _records(past, scene.views, pattern_table, frontier, candidates[guessed])
    given = frontier["score"][candidates["trigger"][guessed]]
    prior = np.minimum(scores[guessed], _MOST_PRIOR * given)
    scores[guessed] = np.round((hits * given + _PRIOR_CASES * prior) / (cases + _PRIOR_CASES), 6)
    return np.asarray(scores)


@kernel
def _records(
    past: GraphAsOf, views: Array, pattern_table: PatternTable, frontier: Array, candidates: Array
) -> tuple[Array, Array]:
    """For each candidate, its pattern's hits and cases. `past` is scratch space for one event."""
    hits, cases = np.zeros(len(candidates)), np.zeros(len(candidates))
    walk, graph = new_walk(), past.graph
    subjects, objects, times = np.empty((3, _FACTS_READ), np.int64)
    for place, one in enumerate(candidates):
        last = candidates[max(place - 1, 0)]
        if place and last["trigger"] == one["trigger"] and last["pattern"] == one["pattern"]:
            hits[place], cases[place] = hits[place - 1], cases[place - 1]
            continue
        trigger, rows = frontier[one["trigger"]], views[one["event"]]["rows"] - 1
        similar_entities(graph, rows, trigger["relation"], OUT, subjects, times)
        count = similar_entities(graph, rows, trigger["relation"], IN, objects, times)
        turns = np.empty(count, np.int64)
        for at in range(count):
            fact = find_fact(graph, subjects[at], trigger["relation"], objects[at])
            turns[at] = _last_turn(graph, fact, trigger["op"], rows)
        for row in np.unique(turns[turns != NONE]):
            past.views[0] = views_of(graph.history, np.full(1, row + 1), times)[0]
            tried, came_true = _replay(
                past, pattern_table, walk, pattern_table.patterns[one["pattern"]], row, rows
            )
            hits[place] += came_true / max(tried, 1)
            cases[place] += tried > 0
    return hits, cases


@inner
def _last_turn(graph: Index, fact: int, op: int, rows: int) -> int:
    """The last of a fact's latest two rows that has this op, or NONE."""
    row = row_before(graph, fact, rows)
    if graph.history[row]["op"] != op:
        row = row_before(graph, fact, row)
    return row if row != NONE and graph.history[row]["op"] == op else NONE


@inner
def _replay(
    past: GraphAsOf, pattern_table: PatternTable, walk: Walk, pattern: Record, row: int, rows: int
) -> tuple[int, int]:
    """How many changes a pattern would have proposed at a row, and how many came within a day."""
    graph, trigger, made = past.graph, past.events[0], past.graph.history[row]
    fact, past.views[0]["time"] = graph.facts[made["fact"]], made["time"]
    trigger["subject"], trigger["object"] = fact["subject"], fact["object"]
    trigger["relation"], trigger["op"] = fact["relation"], made["op"]
    begin(walk, trigger)
    walk.budget[0], tried, came_true = _EDGES_A_CASE, 0, 0
    while tried < _MATCHES_A_CASE and next_match(past, pattern_table, walk, trigger, pattern):
        subject, object = walk.binding[pattern["subject"]], walk.binding[pattern["object"]]
        changed = find_fact(graph, subject, fact["relation"], object)
        state = NONE if changed == NONE else row_before(graph, changed, rows)
        tried += 1
        if state > row and graph.history[state]["live"] == (pattern["op"] == ADD):
            came_true += state_in(graph, state)[0] - made["time"] <= DAY
    return tried, came_true
