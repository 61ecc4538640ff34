"""The entities that a query's sources name, with their decayed counts: the pool of candidates."""

from typing import NamedTuple

import numpy as np

from ripplekg.compiled.arrays import Array, Record
from ripplekg.compiled.jit import inner, kernel
from ripplekg.compiled.numba_adapter import add_lanes, lanes_at, times
from ripplekg.inference.forecast.timeline import (
    DECAY,
    ENTITY,
    ENTITY_RELATION,
    GROUP,
    GROUP_RELATION,
    RELATION,
    SCALES,
    Lists,
    age_of,
    span_of,
    tally_of,
)

# Sources of candidates for (s, r, ?). Each gives a decayed count at every scale.
REPEAT = 0  # (s, r, o)
ALONG, AGAINST = 1, 2  # (s, any, o), in the query's direction and in the other
TWO_HOP, PARTNER = 3, 4  # (s, any, x), then (x, any, o) or (x, r, o)
KIN, KIN_REPEAT = 5, 6  # (s's group, any, o) and (s's group, r, o)
USUAL = 7  # (any, r, o), of the relation's latest events
SOURCES = 8
SUMS = SOURCES * SCALES
# How much a source's share counts when the candidates are chosen.
_PRIOR = np.array([8, 4, 4, 2, 1, 1, 1, 0.5], np.float32)

DEPTH, _BRANCHES, _BRANCH_DEPTH, _SHALLOW = 768, 16, 48, 128
SLOTS = 4096  # more than all scans together can meet


class CandidatePool(NamedTuple):
    """Sums for the entities that one query has met. Slot 0 holds totals, and the count."""

    slots: Array
    entities: Array
    sums: Array


@inner
def slot_of(pool: CandidatePool, entity: int) -> int:
    if pool.slots[entity] == 0:
        slot = pool.entities[0] = pool.entities[0] + 1
        pool.slots[entity], pool.entities[slot] = slot, entity
        for column in range(SUMS):
            pool.sums[slot, column] = 0
    return int(pool.slots[entity])


@inner
def _scan(
    lists: Lists,
    pool: CandidatePool,
    query: Record,
    span: tuple[int, int],
    depth: int,
    source: int,
    weights: Array,
) -> None:
    for place in range(span[1] - 1, max(span[0], span[1] - depth) - 1, -1):
        edge = lists.edges[place]
        slot, age = slot_of(pool, edge["other"]), age_of(edge["tick"], query["tick"])
        turned = (edge["relation"] ^ query["relation"]) & 1 if source == ALONG else 0
        values = times(lanes_at(weights, 0, 0), lanes_at(DECAY, age, 0))
        add_lanes(pool.sums, slot, (source + turned) * SCALES, values)
        add_lanes(pool.sums, 0, (source + turned) * SCALES, values)


@kernel
def best(scores: Array, count: int) -> Array:
    """Places of the highest scores, best first; of equals, the first."""
    places, found = np.empty(min(count, len(scores)), np.int64), 0
    for place, score in enumerate(scores):
        if found < len(places):
            found += 1
        elif score <= scores[places[-1]]:
            continue
        turn = found - 1
        while turn and scores[places[turn - 1]] < score:
            places[turn], turn = places[turn - 1], turn - 1
        places[turn] = place
    return places


@kernel
def _partners(pool: CandidatePool) -> tuple[Array, Array]:
    """Each partner's share of the subject's edges: at every scale, and on average."""
    shares = np.empty((pool.entities[0], SCALES), np.float32)
    weights = np.zeros(len(shares), np.float32)
    for scale in range(SCALES):
        along, against = ALONG * SCALES + scale, AGAINST * SCALES + scale
        total = pool.sums[0, along] + pool.sums[0, against] + 0.1
        for place in range(len(shares)):
            count = pool.sums[place + 1, along] + pool.sums[place + 1, against]
            shares[place, scale] = count / total
            weights[place] += count / total / SCALES
    return shares, weights


@kernel
def survey(lists: Lists, pool: CandidatePool, query: Record) -> tuple[int, int, Array]:
    """Fill the pool. Returns the subject's home, the group read, and its partners' weights."""
    entity, relation, rows = query["entity"], query["relation"], query["rows"]
    own, whole = span_of(lists, ENTITY, entity, 0, rows), np.ones((1, SCALES), np.float32)
    _scan(lists, pool, query, own, DEPTH, ALONG, whole)
    shares, weights = _partners(pool)
    strengths = np.empty((1, SCALES), np.float32)
    span = span_of(lists, ENTITY_RELATION, entity, relation, rows)
    _scan(lists, pool, query, span, 2 * _SHALLOW, REPEAT, whole)
    for place in best(weights, _BRANCHES):
        partner = pool.entities[place + 1]
        for source in (TWO_HOP, PARTNER):
            if source == TWO_HOP:
                span = span_of(lists, ENTITY, partner, 0, rows)
            else:
                span = span_of(lists, ENTITY_RELATION, partner, relation, rows)
            spread = 4 + min(span[1] - span[0], _BRANCH_DEPTH)
            for scale in range(SCALES):
                strengths[0, scale] = 16 * (shares[place, scale] + weights[place]) / spread
            _scan(lists, pool, query, span, _BRANCH_DEPTH, source, strengths)
    home = group = lists.groups[entity]
    kin = span_of(lists, GROUP, group, 0, rows)
    if own[1] > own[0]:
        home = tally_of(lists, ENTITY, lists.edges[own[1] - 1])["home"]
        if kin[1] - kin[0] == own[1] - own[0]:  # alone in its group, it borrows that of its home
            group, kin = home, span_of(lists, GROUP, home, 0, rows)
    _scan(lists, pool, query, kin, 2 * _SHALLOW, KIN, whole)
    span = span_of(lists, GROUP_RELATION, group, relation, rows)
    _scan(lists, pool, query, span, _SHALLOW, KIN_REPEAT, whole)
    _scan(lists, pool, query, span_of(lists, RELATION, 0, relation, rows), _SHALLOW, USUAL, whole)
    return home, group, weights


@kernel
def priors_of(pool: CandidatePool) -> Array:
    factors = np.empty(SUMS, np.float32)
    for column in range(SUMS):
        factors[column] = _PRIOR[column // SCALES] / (pool.sums[0, column] + 1)
    priors = np.zeros(pool.entities[0], np.float32)
    for place in range(len(priors)):
        for column in range(1, SUMS, 2):
            priors[place] += factors[column] * pool.sums[place + 1, column]
    return priors
