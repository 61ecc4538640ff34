"""The proposer: from a frontier of changes to the candidates that its patterns suggest."""

import numpy as np

from ripplekg.compiled.arrays import NONE, Array, Record, joined
from ripplekg.compiled.jit import inner, kernel
from ripplekg.inference.cascade.matcher import Walk, begin, new_walk, next_match, relation_of
from ripplekg.inference.cascade.patterns import (
    ABSENT,
    MAX_ATOMS,
    MAX_VARIABLES,
    PatternTable,
    group_of,
)
from ripplekg.inference.cascade.sentences import WHY
from ripplekg.inference.changes import CHANGE
from ripplekg.inference.scene import GraphAsOf
from ripplekg.storage.index import OUT

UNLIMITED = 2**40
VISITS_PER_CANDIDATE = 100
_USUAL_CANDIDATES = 4  # of a trigger

# Beyond the change itself, the fields describe its match by the most confident pattern.
CANDIDATE = np.dtype(
    [
        *CHANGE.descr,
        ("trigger", "i4"),  # a place in the frontier
        ("pattern", "i4"),  # a place in the pattern table
        ("paths", "i4"),  # matches by any trigger and pattern
        ("evidence_count", "i4"),
        ("evidence", "i4", (MAX_ATOMS, 3)),
        ("binding", "i4", (MAX_VARIABLES,)),
        *WHY.descr,
        ("choice", "i4"),  # equal, and above 0, for an event's candidates that exclude each other
    ]
)


def propose(
    scene: GraphAsOf, pattern_table: PatternTable, frontier: Array, limit: int
) -> tuple[Array, Array]:
    """Returns at most `limit` distinct candidates an event, and which events were cut short.

    An event's changes must stand together in the frontier, and its candidates then do too.
    """
    truncated = np.zeros(len(scene.events), bool)
    parts: list[Array] = []
    done, room = 0, 1024 + _USUAL_CANDIDATES * len(frontier)
    while done < len(frontier) or not parts:
        part = np.empty(room, CANDIDATE)
        count, done, _ = propose_into(
            part, scene, pattern_table, frontier, done, limit, truncated, UNLIMITED
        )
        parts.append(part[:count])
        room *= 4
    return joined(parts), truncated


@kernel
def propose_into(
    out: Array,
    scene: GraphAsOf,
    pattern_table: PatternTable,
    frontier: Array,
    start: int,
    limit: int,
    truncated: Array,
    most_visits: int,
) -> tuple[int, int, int]:
    """Propose for as many whole events as fit, or until it has looked at `most_visits` edges.

    Returns the count, the next frontier place, and the number of edges that it looked at.
    """
    walk = new_walk()
    slots = 4
    while slots < 2 * min(limit, len(out)) + 2:
        slots *= 2
    seen = np.full(slots, NONE, np.int32)
    count = visits = 0
    while start < len(frontier) and visits < most_visits:
        end = start
        while end < len(frontier) and frontier[end]["event"] == frontier[start]["event"]:
            end += 1
        walk.budget[0] = limit * VISITS_PER_CANDIDATE
        filled = _propose_for_event(
            out, count, seen, scene, pattern_table, walk, frontier, start, end, limit
        )
        visits += min(limit * VISITS_PER_CANDIDATE - walk.budget[0], most_visits)
        if filled == NONE:
            break
        truncated[frontier[start]["event"]] = walk.budget[0] <= 0
        count, start = filled, end
    return count, start, visits


@inner
def _propose_for_event(
    out: Array,
    first: int,
    seen: Array,
    scene: GraphAsOf,
    pattern_table: PatternTable,
    walk: Walk,
    frontier: Array,
    start: int,
    end: int,
    limit: int,
) -> int:
    """Returns the new count, or NONE if `out` is full. A cut leaves the walk without budget."""
    count = first
    # Likely patterns go first, so that it is the unlikely candidates that a limit cuts off.
    for likely in (True, False):
        for place in range(start, end):
            trigger = frontier[place]
            group = group_of(
                trigger["relation"], trigger["op"], trigger["subject"] == trigger["object"]
            )
            group = group if group < len(pattern_table.groups) else group % 4
            for number in range(pattern_table.groups[group, 0], pattern_table.groups[group, 1]):
                pattern = pattern_table.patterns[number]
                if (pattern["confidence"] >= 0.5) != likely:
                    continue
                begin(walk, trigger)
                while next_match(scene, pattern_table, walk, trigger, pattern):
                    slot = slot_of(out, first, seen, walk, trigger, pattern)
                    if seen[slot] < first:
                        if count - first == limit:
                            walk.budget[0] = 0
                            return count
                        if count == len(out):
                            return NONE
                        seen[slot], out[count]["paths"], out[count]["score"] = count, 0, -1
                        count += 1
                    candidate = out[seen[slot]]
                    candidate["paths"] += 1
                    if pattern["confidence"] * trigger["score"] > candidate["score"]:
                        candidate["trigger"], candidate["pattern"] = place, number
                        describe(candidate, pattern_table, walk, trigger, pattern)
    return count


@inner
def slot_of(
    out: Array, first: int, seen: Array, walk: Walk, trigger: Record, pattern: Record
) -> int:
    """The slot of `seen` for the walk's change. Candidates of earlier events count as free."""
    subject, object = walk.binding[pattern["subject"]], walk.binding[pattern["object"]]
    relation, mask = relation_of(pattern, trigger), len(seen) - 1
    slot = ((((subject << 40) ^ (relation << 24) ^ object) * 0x2545F4914F6CDD1D) >> 40) & mask
    while seen[slot] >= first:
        old = out[seen[slot]]
        if old["subject"] == subject and old["relation"] == relation and old["object"] == object:
            break
        slot = (slot + 1) & mask
    return int(slot)


@inner
def describe(
    candidate: Record, pattern_table: PatternTable, walk: Walk, trigger: Record, pattern: Record
) -> None:
    candidate["event"], candidate["hop"] = trigger["event"], trigger["hop"] + 1
    candidate["op"], candidate["relation"] = pattern["op"], relation_of(pattern, trigger)
    candidate["subject"] = walk.binding[pattern["subject"]]
    candidate["object"] = walk.binding[pattern["object"]]
    candidate["score"] = pattern["confidence"] * trigger["score"]
    for variable in range(MAX_VARIABLES):
        candidate["binding"][variable] = walk.binding[variable]
    count, evidence = 0, candidate["evidence"]
    for level in range(pattern["length"]):
        step = pattern_table.steps[pattern["first"] + level]
        if step["mode"] != ABSENT:
            near, far = walk.binding[step["near"]], walk.binding[step["far"]]
            forward = walk.sides[level] == OUT
            evidence[count, 0], evidence[count, 2] = (near, far) if forward else (far, near)
            evidence[count, 1] = relation_of(step, trigger)
            count += 1
    candidate["evidence_count"], candidate["sentence"], candidate["choice"] = count, 0, 0
