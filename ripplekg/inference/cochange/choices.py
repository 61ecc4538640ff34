"""Additions that exclude each other, such as two new titles for one person."""

import numpy as np

from ripplekg.compiled.arrays import NONE, Array, Record
from ripplekg.compiled.jit import inner, kernel
from ripplekg.inference.cochange.activity import (
    Activity,
    before,
    entry,
    kind_key,
    so_far,
    turns_key,
)
from ripplekg.inference.cochange.workspace import end_of
from ripplekg.storage.index import ADD, DELETE, IN, OUT, Index, find_fact, row_before

_SAME_PAIR = 2  # a third way to exclude each other, beside sharing the subject (OUT) or object (IN)
_FACTS_READ, _LEAST_FACTS, _MOST_EXCEPTIONS = 40, 8, 0.05


@kernel
def mark_choices(activity: Activity, graph: Index, views: Array, candidates: Array) -> None:
    """Give each group one `choice` above 0. An event's candidates must go by falling score."""
    # By relation and direction: the event that last asked, and the answer.
    asked = np.full((candidates["relation"].max() + 1, 2, 2), NONE)
    for place, first in enumerate(candidates):
        if first["op"] != ADD or first["choice"]:
            continue
        event, chosen = first["event"], NONE
        now = views[event]["rows"] - 1
        for later in range(place + 1, len(candidates)):
            other = candidates[later]
            if other["event"] != event:
                break
            way = _way(first, other)
            if way == NONE or chosen not in (NONE, way):
                continue
            if way == _SAME_PAIR:
                excludes = True
                for member in candidates[place:later]:
                    if member["choice"] == place + 1 or member["relation"] == first["relation"]:
                        excludes = excludes and _are_apart(activity, graph, now, member, other)
            else:
                known = asked[first["relation"], way]
                if known[0] != event:
                    known[0], known[1] = event, _is_single(activity, graph, now, first, way)
                excludes = known[1] > 0
            if excludes:
                first["choice"], other["choice"], chosen = place + 1, place + 1, way


@inner
def _way(first: Record, other: Record) -> int:
    same_subject = first["subject"] == other["subject"]
    same_object = first["object"] == other["object"]
    if other["op"] != ADD or other["choice"]:
        return NONE
    if first["relation"] != other["relation"]:
        return _SAME_PAIR if same_subject and same_object else NONE
    return OUT if same_subject else IN if same_object else NONE


@inner
def _is_single(activity: Activity, graph: Index, now: int, one: Record, direction: int) -> bool:
    """Whether the latest subjects (objects, if IN) of a relation have one such fact at a time."""
    first, end = before(activity, kind_key(one["relation"], ADD), now + 1)
    holders = crowded = 0
    for place in range(max(first, end - _FACTS_READ), end):
        entity = end_of(graph.facts[graph.history[entry(activity, place)]["fact"]], direction)
        at_start = at_present = 0
        for op in (ADD, DELETE):
            key = turns_key(entity, one["relation"], direction, op)
            low, middle, high = so_far(activity, key, now)
            at_start += (middle - low) * (1 - 2 * op)
            at_present += (high - low) * (1 - 2 * op)
        holders += max(at_start, at_present) > 0
        # A transaction may add the new fact before it deletes the old one.
        crowded += at_present > 1 and at_start != 1
    return holders >= _LEAST_FACTS and crowded <= _MOST_EXCEPTIONS * holders


@inner
def _are_apart(activity: Activity, graph: Index, now: int, one: Record, other: Record) -> bool:
    """Whether the latest pairs that have either's relation lack that of the other."""
    for own, rival in ((one["relation"], other["relation"]), (other["relation"], one["relation"])):
        first, end = before(activity, kind_key(own, ADD), now + 1)
        holders = both = 0
        for place in range(max(first, end - _FACTS_READ), end):
            fact = graph.history[entry(activity, place)]["fact"]
            twin = find_fact(
                graph, graph.facts[fact]["subject"], rival, graph.facts[fact]["object"]
            )
            if _is_live(graph, fact, now):
                holders += 1
                both += twin != NONE and _is_live(graph, twin, now)
        if holders < _LEAST_FACTS or both > _MOST_EXCEPTIONS * holders:
            return False
    return True


@inner
def _is_live(graph: Index, fact: int, now: int) -> bool:
    row = row_before(graph, fact, now + 1)
    return bool(row != NONE and graph.history[row]["live"])
