"""The engine for a pack's rules. It adds constants, open ends and derived facts to the matcher."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ripplekg.compiled.arrays import NONE, Array, Record
from ripplekg.compiled.jit import inner, kernel
from ripplekg.compiled.packed import Packed
from ripplekg.inference.cascade.engine import UPDATE_BYTES, Engine
from ripplekg.inference.cascade.matcher import Walk, advance, begin, new_walk
from ripplekg.inference.cascade.patterns import EITHER, Pattern, PatternTable, group_of
from ripplekg.inference.cascade.proposer import (
    CANDIDATE,
    VISITS_PER_CANDIDATE,
    describe,
    slot_of,
)
from ripplekg.inference.cascade.rule_table import (
    ANY,
    FIRST_CONSTANT,
    MAX_CONSTANTS,
    Rule,
    RuleTable,
    constants_in,
    role_of,
)
from ripplekg.inference.changes import ChangeSet, locate
from ripplekg.inference.scene import START, Batch, GraphAsOf, may_change, step_along
from ripplekg.storage.graph import Graph
from ripplekg.storage.index import ADD, DELETE, IN, OUT, degree


@dataclass(kw_only=True)
class RuleEngine(Engine):
    """Runs rules. In its candidates, entity numbers may reach past those of the graph.

    Only the log may number entities. So for an event whose graph has not met a constant, the
    constant is a guest: its number is the count of entities plus its place in `constants`.

    A served pack's earlier updates may not have reached the graph yet. So it states each start and
    end of a derived fact, even one that the graph seems to have already.
    """

    rules: RuleTable
    supports: RuleTable
    constants: list[str]
    is_served: bool

    def propose(self, batch: Batch, scene: GraphAsOf, frontier: Array) -> tuple[Array, Array]:
        entities, before = self.graph.entities, _before(scene, frontier)
        known = [entities.get(name, NONE) for name in self.constants]
        numbers = np.array([known, len(entities) + np.arange(len(known))], np.int64)
        count, room = NONE, 1024 + len(frontier)
        while count == NONE:
            room *= 4
            out, truncated = np.empty(room, CANDIDATE), np.zeros(len(scene.events), bool)
            tables, how = (self.rules, self.supports), (self.max_candidates, self.is_served)
            count = _propose(out, truncated, scene, before, *tables, numbers, frontier, *how)
        return out[:count], truncated

    def entity_names(self) -> Packed:
        return self.graph.entities.encoded(self.constants)


def rule_engine(
    graph: Graph,
    rules: Sequence[Pattern],
    hops: int,
    max_candidates: int,
    lifetimes: Mapping[str, int],
    max_bytes: int = UPDATE_BYTES,
    is_served: bool = False,
) -> Engine:
    """Build the engine for a pack. One whose rules are all plain patterns needs no special one."""
    rest = hops, None, max_candidates, lifetimes, max_bytes
    if not any(isinstance(one, Rule) for one in rules):
        return Engine(graph, PatternTable.of(rules, graph.relations), *rest)
    constants = constants_in(rules)
    changing, supports = (
        RuleTable.of(
            [one for one in rules if (role_of(one) == "supports") == wanted],
            graph.relations,
            constants,
        )
        for wanted in (False, True)
    )
    return RuleEngine(
        graph,
        changing.table,
        *rest,
        rules=changing,
        supports=supports,
        constants=constants,
        is_served=is_served,
    )


def _before(scene: GraphAsOf, frontier: Array) -> GraphAsOf:
    """The scene with the frontier's changes undone."""
    is_first = frontier["hop"][0] == 0  # events are in the graph itself, and not laid over it
    overlay = ChangeSet.of(frontier, len(scene.events)) if is_first else scene.overlay
    edges = overlay.edges.copy()
    undone = np.isin(edges["row"], locate(overlay, frontier))
    edges["op"][undone] = ADD + DELETE - edges["op"][undone]
    return scene._replace(overlay=overlay._replace(edges=edges))


@kernel
def _propose(
    out: Array,
    truncated: Array,
    now: GraphAsOf,
    before: GraphAsOf,
    rules: RuleTable,
    supports: RuleTable,
    numbers: Array,
    frontier: Array,
    limit: int,
    is_served: bool,
) -> int:
    """Returns the number of candidates, or NONE if `out` is too short for them."""
    budget, change = np.zeros(1, np.int64), frontier[:1].copy()[0]
    walk, proof = _walk_on(budget), _walk_on(budget)
    slots = 4
    while slots < 2 * min(limit, len(out)) + 2:
        slots *= 2
    seen = np.full(slots, NONE, np.int32)
    count = first = 0
    for place, trigger in enumerate(frontier):
        event = trigger["event"]
        if place == 0 or event != frontier[place - 1]["event"]:
            first, budget[0] = count, limit * VISITS_PER_CANDIDATE
        for number in _rules_for(rules, trigger, trigger["op"]):
            rule, extra = rules.table.patterns[number], rules.extras[number]
            scene = before if extra["derives"] and rule["op"] == DELETE else now
            if not _begin(now, walk, trigger, extra, numbers):
                continue
            while _next_binding(scene, rules, walk, trigger, rule):
                subject, object = walk.binding[rule["subject"]], walk.binding[rule["object"]]
                relation, opposite = rule["relation"], ADD + DELETE - rule["op"]
                alters = may_change(now, event, rule["op"], subject, relation, object)
                if not alters and not (
                    is_served
                    and extra["derives"]
                    and may_change(now, event, opposite, subject, relation, object)
                ):
                    continue
                slot = slot_of(out, first, seen, walk, trigger, rule)
                # Of two opposite changes to a fact, the one that alters it wins.
                is_new = seen[slot] < first
                if not is_new and not (alters and out[seen[slot]]["op"] == opposite):
                    continue
                if extra["derives"]:
                    change["event"], change["relation"] = event, relation
                    change["subject"], change["object"] = subject, object
                    adds = rule["op"] == ADD
                    if (
                        adds
                        and not alters
                        and _is_supported(before, supports, proof, change, numbers)
                    ):
                        continue
                    if _is_supported(now, supports, proof, change, numbers) != adds:
                        continue
                # A search that ran out of budget has not shown that anything is absent.
                if (is_new and count - first == limit) or budget[0] <= 0:
                    budget[0] = 0
                    break
                if count == len(out):
                    return NONE
                if is_new:
                    seen[slot], count = count, count + 1
                candidate = out[seen[slot]]
                candidate["trigger"], candidate["pattern"], candidate["paths"] = place, number, 1
                describe(candidate, rules.table, walk, trigger, rule)
        truncated[event] = budget[0] <= 0
    return count


@kernel
def _walk_on(budget: Array) -> Walk:
    walk, binding = new_walk(), np.zeros(FIRST_CONSTANT + MAX_CONSTANTS, np.int64)
    return Walk(binding, walk.cursors, walk.sides, walk.level, budget)


@inner
def _rules_for(rules: RuleTable, fact: Record, op: int) -> range:
    groups = rules.table.groups
    group = group_of(fact["relation"], op, fact["subject"] == fact["object"])
    return range(groups[group, 0], groups[group, 1]) if group < len(groups) else range(0)


@inner
def _begin(scene: GraphAsOf, walk: Walk, trigger: Record, extra: Record, numbers: Array) -> bool:
    """Bind the trigger's ends and the rule's constants. False if the trigger does not fit."""
    begin(walk, trigger)
    view, fits = scene.views[trigger["event"]], True
    for place, constant in enumerate(extra["constants"]):
        if constant == NONE:
            break
        entity, guest = numbers[0, constant], numbers[1, constant]
        is_met = entity != NONE and degree(scene.graph, view, entity) > 0
        walk.binding[FIRST_CONSTANT + place] = entity if is_met else guest
    for side, end in enumerate(extra["ends"]):
        if end == ANY or end >= FIRST_CONSTANT:
            fits &= end == ANY or walk.binding[end] == walk.binding[side]
            walk.binding[side] = NONE  # no variable, so variables need not differ from it
    return fits


@kernel
def _is_supported(
    scene: GraphAsOf, supports: RuleTable, walk: Walk, fact: Record, numbers: Array
) -> bool:
    for number in _rules_for(supports, fact, ADD):
        if _begin(scene, walk, fact, supports.extras[number], numbers) and _next_binding(
            scene, supports, walk, fact, supports.table.patterns[number]
        ):
            return True
    return False


@kernel
def _next_binding(
    scene: GraphAsOf, rules: RuleTable, walk: Walk, trigger: Record, rule: Record
) -> bool:
    """Move to the next binding that meets all of `given`. False at the end, or out of budget."""
    level = walk.level[0]
    while 0 <= level < rule["length"]:
        step = rules.table.steps[rule["first"] + level]
        if step["far"] < 0:
            is_met = walk.cursors[level] == START and _has_no_edge(scene, walk, trigger, step)
            walk.cursors[level] = NONE
        else:
            is_met = advance(scene, walk, trigger, step, level)
        level += 1 if is_met else -1
        if is_met:
            walk.cursors[level], walk.sides[level] = START, OUT
    walk.level[0] = level - 1
    return bool(level >= 0)


@inner
def _has_no_edge(scene: GraphAsOf, walk: Walk, trigger: Record, step: Record) -> bool:
    near = walk.binding[step["near"]]
    for side in (OUT, IN):
        cursor = START if step["direction"] in (side, EITHER) else NONE
        while cursor != NONE:
            if walk.budget[0] <= 0:
                return False
            walk.budget[0] -= 1
            far, cursor = step_along(scene, trigger["event"], near, step["relation"], side, cursor)
            counts = far != NONE
            for variable in range(-1 - step["far"]):
                counts &= walk.binding[variable] != far
            if counts:
                return False
    return True
