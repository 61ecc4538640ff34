"""A query's candidate objects, and the evidence of recency, frequency and paths for each."""

from typing import NamedTuple

import numpy as np

from ripplekg.compiled.arrays import NONE, Array, Record
from ripplekg.compiled.jit import inner, kernel
from ripplekg.compiled.lists import list_key, prefetch_end, prefetch_head, span_below
from ripplekg.compiled.numba_adapter import prefetch
from ripplekg.inference.forecast.pool import (
    AGAINST,
    ALONG,
    DEPTH,
    KIN,
    SLOTS,
    SUMS,
    TWO_HOP,
    USUAL,
    CandidatePool,
    best,
    priors_of,
    slot_of,
    survey,
)
from ripplekg.inference.forecast.timeline import (
    DECAY,
    ENTITY,
    ENTITY_RELATION,
    GROUP,
    MAX_AGE,
    SCALES,
    Lists,
    age_of,
    span_of,
    tally_of,
    tally_place,
)

# After the pool's sums: the candidate's own counts, by any relation and as an object of r; then
ACTIVE, AS_OBJECT = SUMS, SUMS + SCALES
_FRESH = SUMS + 2 * SCALES  # 1 / (1 + age) of the last (s, any, o), (s, r, o), and those two
_TICKS = _FRESH + 4  # on how many ticks (s, any, o) and (s, r, o) were seen
_GROUPS = _TICKS + 2  # whether groups and homes match
# For the candidate's whole group, and its home: counts with s and with s's group, and share of s.
_CIRCLES, _CIRCLE = _GROUPS + 4, 3 * SCALES + 1
_ITSELF = _CIRCLES + 2 * _CIRCLE
WALK = _ITSELF + 1  # the chance that TiTer's walk ends there
FEATURES = WALK + 1
CONTEXT = SUMS + 4
# Feature columns, by the part of the evidence to which they belong.
PARTS = {
    "paths": [*range(TWO_HOP * SCALES, KIN * SCALES)],
    "groups": [*range(KIN * SCALES, USUAL * SCALES), *range(_GROUPS, _ITSELF)],
}

# Latest edges, coded by relation and age: between s and the candidate, of the candidate, between
# s's group and the candidate, and of s.
PAIR_EDGES, OWN_EDGES, KIN_EDGES, SUBJECT_EDGES = 10, 4, 6, 8
_KIN_DEPTH = 512
_AGE_BAND = np.searchsorted([0, 1, 2, 3, 6, 13, 29, 89], np.arange(MAX_AGE + 1))
BANDS = 9


class Evidence(NamedTuple):
    """Each query's candidate objects, and all that the ranker reads about them."""

    candidates: Array  # [queries, width] entities, padded with NONE
    features: Array  # [queries, width, FEATURES], none negative
    context: Array  # [queries, CONTEXT], starting with each source's totals
    pair_edges: Array  # [queries, width, PAIR_EDGES] relation row * BANDS + band, padded with 0
    own_edges: Array  # [queries, width, OWN_EDGES] likewise
    kin_edges: Array  # [queries, width, KIN_EDGES]
    subject_edges: Array  # [queries, SUBJECT_EDGES]


@inner
def _code(edge: Record, query: Record, relation_rows: Array) -> int:
    band = _AGE_BAND[age_of(edge["tick"], query["tick"])]
    return int(relation_rows[edge["relation"]] * BANDS + band)


@inner
def _prefetch_candidates(lists: Lists, query: Record, entities: Array) -> None:
    """Ask for what `_describe` will read, a level at a time, so as to wait for all at once."""
    for level in range(3):
        for entity in entities:
            for kind in range(ENTITY, ENTITY_RELATION + 1):
                key = list_key(kind, entity, 0 if kind == ENTITY else query["relation"] ^ 1)
                if level == 0:
                    prefetch_head(lists.heads, key)
                elif level == 1:
                    prefetch_end(lists.heads, lists.edges, key)
                else:
                    start, end = span_below(lists.heads, lists.edges, key, query["rows"])
                    if start < end:
                        prefetch(lists.tallies, tally_place(lists, kind, lists.edges[end - 1]))


@inner
def _describe(
    lists: Lists, query: Record, relation_rows: Array, entity: int, features: Array, codes: Array
) -> int:
    """Write what a candidate's own lists say. Returns its home."""
    home = lists.groups[entity]
    for kind in range(ENTITY, ENTITY_RELATION + 1):
        relation = 0 if kind == ENTITY else query["relation"] ^ 1
        start, end = span_of(lists, kind, entity, relation, query["rows"])
        if start == end:
            continue
        tally = tally_of(lists, kind, lists.edges[end - 1])
        age = age_of(tally["tick"], query["tick"])
        features[_FRESH + 2 + kind - ENTITY] = 8 / (1 + age)
        for scale in range(SCALES):
            column = (ACTIVE if kind == ENTITY else AS_OBJECT) + scale
            features[column] = tally["counts"][scale] * DECAY[age, scale]
        if kind == ENTITY:
            home = tally["home"]
            for back in range(min(OWN_EDGES, end - start)):
                codes[back] = _code(lists.edges[end - 1 - back], query, relation_rows)
    return int(home)


@kernel
def _describe_pairs(
    lists: Lists, query: Record, relation_rows: Array, features: Array, codes: Array
) -> None:
    """Write what the subject's lists say of each candidate. `slots` holds their places, from 1."""
    for kind in range(ENTITY, ENTITY_RELATION + 1):
        relation = 0 if kind == ENTITY else query["relation"]
        start, end = span_of(lists, kind, query["entity"], relation, query["rows"])
        seen, ages = np.zeros(len(features), np.int32), np.full(len(features), NONE, np.int32)
        for place in range(end - 1, max(start, end - DEPTH) - 1, -1):
            edge = lists.edges[place]
            slot, age = lists.slots[edge["other"]] - 1, age_of(edge["tick"], query["tick"])
            if slot == NONE:
                continue
            if seen[slot] == 0:
                features[slot, _FRESH + kind - ENTITY] = 8 / (1 + age)
            if kind == ENTITY and seen[slot] < PAIR_EDGES:
                codes[slot, seen[slot]] = _code(edge, query, relation_rows)
            features[slot, _TICKS + kind - ENTITY] += age != ages[slot]
            seen[slot], ages[slot] = seen[slot] + 1, age


@kernel
def _describe_kin(
    lists: Lists, query: Record, relation_rows: Array, group: int, codes: Array
) -> None:
    """Write the group's latest edges to each candidate. `slots` holds their places, from 1."""
    start, end = span_of(lists, GROUP, group, 0, query["rows"])
    seen = np.zeros(len(codes), np.int32)
    for place in range(end - 1, max(start, end - _KIN_DEPTH) - 1, -1):
        slot = lists.slots[lists.edges[place]["other"]] - 1
        if slot != NONE and seen[slot] < KIN_EDGES:
            codes[slot, seen[slot]] = _code(lists.edges[place], query, relation_rows)
            seen[slot] += 1


@inner
def _describe_circles(
    lists: Lists, pool: CandidatePool, weights: Array, circles: Array, sums: Array, features: Array
) -> None:
    """Sum the pool by group, for each candidate's two `circles`. Row 0 of `sums` stays zero."""
    count = 0
    for slot in range(1, pool.entities[0] + 1):
        group = lists.groups[pool.entities[slot]]
        if lists.slots[group] == 0:
            count = lists.slots[group] = count + 1
            for column in range(_CIRCLE):
                sums[count, column] = 0
        row = lists.slots[group]
        for scale in range(SCALES):
            along = pool.sums[slot, ALONG * SCALES + scale]
            sums[row, scale] += along + pool.sums[slot, AGAINST * SCALES + scale]
        for column in range(2 * SCALES):
            sums[row, SCALES + column] += pool.sums[slot, KIN * SCALES + column]
        if slot <= len(weights):
            sums[row, -1] += 4 * weights[slot - 1]
    for place in range(len(circles)):
        for which in range(2):
            row = lists.slots[circles[place, which]]
            for column in range(_CIRCLE):
                features[place, _CIRCLES + which * _CIRCLE + column] = sums[row, column]
    for slot in range(1, pool.entities[0] + 1):
        lists.slots[lists.groups[pool.entities[slot]]] = 0


@kernel
def gather_evidence(
    lists: Lists, queries: Array, relation_rows: Array, walked: Array, chances: Array, width: int
) -> Evidence:
    """Find each query's candidates, and their evidence.

    `walked` and `chances` are [queries, any]: where TiTer's walks ended (or NONE), and how
    probably.
    """
    count = len(queries)
    out = Evidence(
        np.full((count, width), NONE, np.int32),
        np.zeros((count, width, FEATURES), np.float32),
        np.zeros((count, CONTEXT), np.float32),
        np.zeros((count, width, PAIR_EDGES), np.int32),
        np.zeros((count, width, OWN_EDGES), np.int32),
        np.zeros((count, width, KIN_EDGES), np.int32),
        np.zeros((count, SUBJECT_EDGES), np.int32),
    )
    pool = CandidatePool(
        lists.slots, np.zeros(SLOTS, np.int32), np.empty((SLOTS, SUMS), np.float32)
    )
    circle_sums = np.empty((SLOTS, _CIRCLE), np.float32)
    circle_sums[0] = 0
    for number, query in enumerate(queries):
        pool.entities[0] = 0
        for column in range(SUMS):
            pool.sums[0, column] = 0
        home, kin, weights = survey(lists, pool, query)
        group, features = lists.groups[query["entity"]], out.features[number]
        ends = walked[number][walked[number] != NONE]
        for entity in ends:
            slot_of(pool, entity)
        priors = priors_of(pool)
        for place, entity in enumerate(ends):
            priors[pool.slots[entity] - 1] += 4 * chances[number, place]
        for slot in range(1, pool.entities[0] + 1):
            pool.slots[pool.entities[slot]] = 0

        chosen = best(priors, width) + 1
        circles = np.empty((len(chosen), 2), np.int32)
        _prefetch_candidates(lists, query, pool.entities[chosen])
        for place, slot in enumerate(chosen):
            entity = out.candidates[number, place] = pool.entities[slot]
            row = features[place]
            for column in range(SUMS):
                row[column] = pool.sums[slot, column]
            codes = out.own_edges[number, place]
            its_home = _describe(lists, query, relation_rows, entity, row, codes)
            its_group = lists.groups[entity]
            row[_GROUPS], row[_GROUPS + 1] = its_group == group, its_group == home
            row[_GROUPS + 2], row[_GROUPS + 3] = its_home == group, its_home == home
            circles[place, 0], circles[place, 1] = its_group, its_home
            row[_ITSELF] = entity == query["entity"]
        _describe_circles(lists, pool, weights, circles, circle_sums, features)
        for place, slot in enumerate(chosen):
            lists.slots[pool.entities[slot]] = place + 1
        _describe_pairs(lists, query, relation_rows, features, out.pair_edges[number])
        _describe_kin(lists, query, relation_rows, kin, out.kin_edges[number])
        for place, entity in enumerate(ends):
            if lists.slots[entity]:
                features[lists.slots[entity] - 1, WALK] = 32 * chances[number, place]
        for slot in chosen:
            lists.slots[pool.entities[slot]] = 0

        start, end = span_of(lists, ENTITY, query["entity"], 0, query["rows"])
        for back in range(min(SUBJECT_EDGES, end - start)):
            edge = lists.edges[end - 1 - back]
            out.subject_edges[number, back] = _code(edge, query, relation_rows)
        context = out.context[number]
        for column in range(SUMS):
            context[column] = pool.sums[0, column]
        context[SUMS], context[SUMS + 1] = len(weights), group == home
        context[SUMS + 2], context[SUMS + 3] = query["ahead"], len(ends) > 0
    return out
