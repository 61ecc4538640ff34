"""From a frontier to its candidates and their features, with bounded work for each trigger."""

from collections.abc import Iterator

import numpy as np

from ripplekg.compiled.arrays import NONE, Array, Record
from ripplekg.compiled.jit import inner, kernel
from ripplekg.inference.cascade.patterns import PatternTable
from ripplekg.inference.cascade.proposer import propose
from ripplekg.inference.changes import CHANGE
from ripplekg.inference.cochange.activity import ActivityIndex
from ripplekg.inference.cochange.describe import (
    ANCHOR_FEATURES,
    FEATURES,
    describe,
    describe_anchor,
)
from ripplekg.inference.cochange.nominate import (
    RECENT_CHANGES,
    Sources,
    associates,
    own_facts,
)
from ripplekg.inference.cochange.sequels import Sequels, role_of
from ripplekg.inference.cochange.voters import look_alikes, precedents
from ripplekg.inference.cochange.workspace import (
    ALIKE_BEFORE,
    SAME_BEFORE,
    Workspace,
    new_workspace,
    nominate,
    wipe,
)
from ripplekg.inference.scene import GraphAsOf, holds, may_change
from ripplekg.storage.graph import Graph
from ripplekg.storage.index import ADD, DELETE, OUT

# `match` is a place among the patterns' candidates, or NONE, and `score` that pattern's confidence.
NOMINEE = np.dtype([*CHANGE.descr, ("trigger", "i4"), ("match", "i4"), ("paths", "i4")])

MOST_NOMINEES = 160  # of a trigger
_MOST_MATCHES = 160
_LEAST_MERIT = 0.03
_TRIGGERS_AT_ONCE, _SCRATCH = 128, 512


class Gatherer:
    def __init__(self, graph: Graph, sequels: Sequels, follow: int) -> None:
        self._graph, self._sequels, self.follow = graph, sequels, follow

    def __call__(
        self, scene: GraphAsOf, pattern_table: PatternTable, frontier: Array
    ) -> Iterator[tuple[Array, Array, Array]]:
        """For a few triggers at a time: nominees, their features and the patterns' candidates.

        An event may have only one trigger. The next part overwrites the arrays.
        """
        graph, workspace = self._graph, new_workspace(RECENT_CHANGES, _SCRATCH)
        activity = ActivityIndex.of(graph, self.follow)
        sources = Sources(graph.index, activity, graph.entities.encoded(), self._sequels)
        room = MOST_NOMINEES * min(len(frontier), _TRIGGERS_AT_ONCE)
        out, features = np.empty(room, NOMINEE), np.empty((room, len(FEATURES)), np.float32)
        for start in range(0, len(frontier), _TRIGGERS_AT_ONCE):
            triggers = frontier[start : start + _TRIGGERS_AT_ONCE]
            matches, _ = propose(scene, pattern_table, triggers, _MOST_MATCHES)
            count = _gather(out, features, sources, scene, workspace, triggers, matches)
            out["trigger"][:count] += start
            yield out[:count], features[:count], matches


@kernel
def _gather(
    out: Array,
    features: Array,
    sources: Sources,
    scene: GraphAsOf,
    workspace: Workspace,
    triggers: Array,
    matches: Array,
) -> int:
    count = match = 0
    of_anchors = np.empty((2, ANCHOR_FEATURES), np.float32)
    merits = np.empty(len(workspace.facts), np.float64)
    for place, trigger in enumerate(triggers):
        now = scene.views[trigger["event"]]["rows"] - 1
        wipe(workspace)
        for anchor in range(2):
            own_facts(sources, workspace, trigger, now, anchor)
        while match < len(matches) and matches[match]["trigger"] == place:
            one = matches[match]
            merit = 0.05 + 2 * one["score"]
            row = nominate(workspace, one["subject"], one["relation"], OUT, one["object"], merit)
            workspace.facts[row]["match"], match = match, match + 1
        associates(sources, workspace, trigger, now)
        for anchor in range(2):
            for kind in (SAME_BEFORE, ALIKE_BEFORE):
                precedents(sources, workspace, trigger, now, anchor, kind)
            look_alikes(sources, workspace, trigger, now, anchor)
            describe_anchor(sources, workspace, trigger, now, anchor, of_anchors[anchor])
        for row in range(workspace.used[0]):
            merits[row] = -workspace.facts[row]["merit"] if row else 0
        full = count + MOST_NOMINEES
        for row in np.argsort(merits[: workspace.used[0]], kind="mergesort"):
            if count == full or -merits[row] < _LEAST_MERIT:
                break
            one = out[count]
            if _write(one, scene, trigger, workspace.facts[row], matches):
                one["trigger"], anchor = place, role_of(trigger, one)[0]
                for column in range(ANCHOR_FEATURES):
                    features[count, column] = of_anchors[anchor, column]
                describe(sources, workspace, trigger, now, row, one, features[count])
                count += 1
    return count


@inner
def _write(one: Record, scene: GraphAsOf, trigger: Record, fact: Record, matches: Array) -> bool:
    """Write the change that a fact can have, if the cascade may make it at this hop."""
    event, triple = trigger["event"], (fact["subject"], fact["relation"], fact["object"])
    one["event"], one["hop"], one["match"] = event, trigger["hop"] + 1, fact["match"]
    one["subject"], one["relation"], one["object"] = triple
    one["op"] = DELETE if holds(scene, event, *triple) else ADD
    one["score"], one["paths"] = 0, 0
    if fact["match"] != NONE:
        one["score"] = matches[fact["match"]]["score"] / trigger["score"]
        one["paths"] = matches[fact["match"]]["paths"]
    own = scene.events[event]
    for end in (own["subject"], own["object"]):
        if trigger["hop"] and (end == fact["subject"] or end == fact["object"]):
            return False
    return may_change(scene, event, one["op"], *triple)
