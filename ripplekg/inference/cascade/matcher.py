"""Finds a pattern's matches for one trigger, one at a time, depth first."""

from typing import NamedTuple

import numpy as np

from ripplekg.compiled.arrays import NONE, Array, Record
from ripplekg.compiled.jit import inner, kernel
from ripplekg.inference.cascade.patterns import (
    ABSENT,
    EITHER,
    EXPAND,
    MAX_ATOMS,
    MAX_VARIABLES,
    PatternTable,
)
from ripplekg.inference.scene import START, GraphAsOf, holds, may_change, step_along
from ripplekg.storage.index import IN, OUT


class Walk(NamedTuple):
    """Where a search stands between two matches."""

    binding: Array  # entity by variable
    cursors: Array  # by step
    sides: Array  # by step, the direction being tried
    level: Array  # one number: the step being tried
    budget: Array  # one number: edges that may still be looked at


@kernel
def new_walk() -> Walk:
    return Walk(
        np.zeros(MAX_VARIABLES, np.int64),
        np.zeros(MAX_ATOMS + 1, np.int64),
        np.zeros(MAX_ATOMS + 1, np.int64),
        np.zeros(1, np.int64),
        np.zeros(1, np.int64),
    )


@inner
def begin(walk: Walk, trigger: Record) -> None:
    walk.binding[0], walk.binding[1] = trigger["subject"], trigger["object"]
    walk.level[0], walk.cursors[0], walk.sides[0] = 0, START, OUT


@inner
def relation_of(atom: Record, trigger: Record) -> int:
    return int(trigger["relation"] if atom["relation"] == NONE else atom["relation"])


@inner
def advance(scene: GraphAsOf, walk: Walk, trigger: Record, step: Record, level: int) -> bool:
    """Satisfy one step in its next way. False when there is none left."""
    event, relation, near = trigger["event"], relation_of(step, trigger), walk.binding[step["near"]]
    either = step["direction"] == EITHER
    if step["mode"] != EXPAND:
        if walk.cursors[level] != START:
            return False
        walk.cursors[level], far = NONE, walk.binding[step["far"]]
        found = holds(scene, event, near, relation, far)
        if either and not found:
            found, walk.sides[level] = holds(scene, event, far, relation, near), IN
        return bool(found != (step["mode"] == ABSENT))
    if not either:
        walk.sides[level] = step["direction"]
    while walk.budget[0] > 0:
        if walk.cursors[level] == NONE:
            if not either or walk.sides[level] == IN:
                return False
            walk.cursors[level], walk.sides[level] = START, IN
        walk.budget[0] -= 1
        side = walk.sides[level]
        far, walk.cursors[level] = step_along(
            scene, event, near, relation, side, walk.cursors[level]
        )
        # Different variables bind different entities, and a two-way tie is one match.
        usable = far != NONE
        for variable in range(step["far"]):
            usable &= walk.binding[variable] != far
        if usable and not (either and side == IN and holds(scene, event, near, relation, far)):
            walk.binding[step["far"]] = far
            return True
    return False


@inner
def next_match(
    scene: GraphAsOf, pattern_table: PatternTable, walk: Walk, trigger: Record, pattern: Record
) -> bool:
    """Move to the next binding whose change would count. False at the end, or out of budget."""
    level = walk.level[0]
    while level >= 0:
        if level == pattern["length"]:
            level -= 1
            subject, object = walk.binding[pattern["subject"]], walk.binding[pattern["object"]]
            relation = relation_of(pattern, trigger)
            if may_change(scene, trigger["event"], pattern["op"], subject, relation, object):
                walk.level[0] = level
                return True
        elif advance(scene, walk, trigger, pattern_table.steps[pattern["first"] + level], level):
            level += 1
            walk.cursors[level], walk.sides[level] = START, OUT
        else:
            level -= 1
    walk.level[0] = level
    return False
