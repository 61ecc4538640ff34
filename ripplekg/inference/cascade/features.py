"""Numbers that describe a candidate to TAUS: its match, and the age of the facts around it."""

import math

import numpy as np

from ripplekg.compiled.arrays import NONE, Array, Record, home_of
from ripplekg.compiled.jit import inner, kernel
from ripplekg.inference.cascade.patterns import PatternTable
from ripplekg.inference.scene import GraphAsOf
from ripplekg.storage.index import (
    IN,
    OUT,
    edge_at,
    edges_by,
    find_fact,
    prefetch_edges,
    row_before,
    state_in,
    state_row,
)
from ripplekg.times import DAY, FOREVER

_OF_MATCH, _OF_FACT, _OF_SIBLINGS = 8, 4, 11
FEATURE_COUNT = _OF_MATCH + 4 * _OF_FACT + 3 * _OF_SIBLINGS
PRIOR = 0  # the column that holds the pattern's confidence, as a logit

_SIBLINGS_READ, _REMEMBERED = 24, 256
_LOG_COUNTS = np.log1p(np.arange(256))


@kernel
def candidate_features(
    scene: GraphAsOf, pattern_table: PatternTable, frontier: Array, candidates: Array
) -> Array:
    """[candidates, FEATURE_COUNT]. Ages and counts are logarithms."""
    features = np.zeros((len(candidates), FEATURE_COUNT), np.float32)
    rivals = np.zeros(len(frontier), np.int64)
    for one in candidates:
        rivals[one["trigger"]] += 1
    # Candidates of one event mostly ask the same questions, so the latest answers are kept.
    asked = np.full((_REMEMBERED, 4), NONE, np.int64)
    answers = np.empty((_REMEMBERED, _OF_SIBLINGS), np.float32)
    for place, one in enumerate(candidates):
        row, before = features[place], candidates[max(place - 1, 0)]
        if place and one["pattern"] == before["pattern"]:
            row[PRIOR], row[1] = features[place - 1, PRIOR], features[place - 1, 1]
        else:
            pattern = pattern_table.patterns[one["pattern"]]
            row[PRIOR] = math.log(pattern["confidence"] / (1 - pattern["confidence"]))
            row[1] = math.log1p(pattern["support"])
        row[2], row[3] = _log_count(one["paths"] - 1), _log_count(rivals[one["trigger"]] - 1)
        row[4], row[5], row[6] = one["op"], one["hop"] > 1, one["hop"] > 2
        row[7] = one["evidence_count"]
        _describe_surroundings(scene, frontier[one["trigger"]], one, asked, answers, row)
    return features


@inner
def _describe_surroundings(
    scene: GraphAsOf, trigger: Record, one: Record, asked: Array, answers: Array, out: Array
) -> None:
    view, own = scene.views[one["event"]], out[_OF_MATCH:]
    since = _describe_fact(scene, view, one["subject"], one["relation"], one["object"], own)
    cause = own[_OF_FACT:]
    _describe_fact(scene, view, trigger["subject"], trigger["relation"], trigger["object"], cause)
    for turn in range(2 if one["evidence_count"] else 0):  # the first of the evidence, and the last
        fact = one["evidence"][turn * (one["evidence_count"] - 1)]
        _describe_fact(scene, view, fact[0], fact[1], fact[2], own[(2 + turn) * _OF_FACT :])
    for turn in range(3):  # the candidate's two ends, then the trigger's object
        entity = one["subject"] if turn == 0 else one["object"] if turn == 1 else trigger["object"]
        relation = one["relation"] if turn < 2 else trigger["relation"]
        direction = IN if turn else OUT
        step = 2 * relation + direction
        slot = home_of((entity << 30 | step) ^ since, _REMEMBERED)
        old = asked[slot]
        if old[0] != one["event"] or old[1] != entity or old[2] != step or old[3] != since:
            old[0], old[1], old[2], old[3] = one["event"], entity, step, since
            _describe_siblings(scene, view, entity, relation, direction, since, answers[slot])
        for column in range(_OF_SIBLINGS):
            own[4 * _OF_FACT + turn * _OF_SIBLINGS + column] = answers[slot, column]


@inner
def _log_count(count: int) -> float:
    return float(_LOG_COUNTS[count]) if count < len(_LOG_COUNTS) else math.log1p(count)


@inner
def _log_days(span: int) -> float:
    return math.log1p(span / DAY) if span > 0 else 0.0


@inner
def _describe_fact(
    scene: GraphAsOf, view: Record, subject: int, relation: int, object: int, out: Array
) -> int:
    """Returns when the fact last started or ended; now, if it has no past."""
    row = state_row(scene.graph, view, find_fact(scene.graph, subject, relation, object))
    since, last, adds = (0, -FOREVER, 0) if row == NONE else state_in(scene.graph, row)
    if last == -FOREVER:
        return int(view["time"])
    out[0], out[1] = 1, _log_count(adds)
    out[2], out[3] = _log_days(view["time"] - since), _log_days(view["time"] - last)
    return since


@inner
def _describe_siblings(
    scene: GraphAsOf,
    view: Record,
    entity: int,
    relation: int,
    direction: int,
    since: int,
    out: Array,
) -> None:
    """An entity's newest facts of one relation: how they fared, and where `since` falls in them."""
    graph, now = scene.graph, view["time"]
    first, end = edges_by(graph, view, entity, relation, direction)
    out[0] = _log_count(end - first)
    older = alike = newer = started_now = ended = ended_now = 0
    next_start, last_end, lived = now, -FOREVER, 0.0
    first = max(first, end - _SIBLINGS_READ)
    prefetch_edges(graph, first, end)
    for place in range(end - 1, first - 1, -1):
        fact = edge_at(graph, place) >> 1
        row = row_before(graph, fact, view["rows"])
        start = state_in(graph, row)[0]
        if graph.history[row]["live"]:
            older += start < since
            alike += start == since
            newer += since < start < now
            started_now += start >= now
            if start > since:
                next_start = min(next_start, start)
        elif start != -FOREVER:
            ended += 1
            ended_now += start >= now
            last_end = max(last_end, start)
            before = row_before(graph, fact, row)
            if before != NONE and graph.history[before]["live"]:
                lived += _log_days(start - state_in(graph, before)[0])
    for place, count in enumerate((older, alike, newer, started_now, ended, ended_now)):
        out[1 + place] = _log_count(count)
    out[7] = ended / (1 + ended + older + alike + newer)
    out[8] = _log_days(now - next_start)
    out[9], out[10] = (_log_days(now - last_end), lived / ended) if ended else (0.0, 0.0)
