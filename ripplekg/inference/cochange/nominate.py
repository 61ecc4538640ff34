"""Where candidates come from: the anchors' own facts, and the entities around them.

Each source reads a bounded number of list entries, the newest first.
"""

from typing import NamedTuple

from ripplekg.compiled.arrays import NONE, Record
from ripplekg.compiled.jit import inner
from ripplekg.compiled.packed import Packed
from ripplekg.inference.cochange.activity import (
    ALL,
    Activity,
    before,
    entry,
    events_key,
    facts_key,
    so_far,
    together,
    transaction_key,
    turns_key,
    word_key,
)
from ripplekg.inference.cochange.sequels import Sequels, sequels_of
from ripplekg.inference.cochange.spelling import WORDS_A_NAME, hash_words
from ripplekg.inference.cochange.workspace import (
    ADDED,
    ENDED,
    FROM,
    SUBJECT,
    TO,
    VIA,
    Workspace,
    end_of,
    enter_entity,
    nominate,
)
from ripplekg.storage.index import ADD, DELETE, IN, OUT, Index, far_end, row_before

RECENT_CHANGES = 48
PARENTS = 3  # an entity's newest objects, such as a team's organisation
_OWN_FACTS = ((192, 160), (48, 48))  # by anchor, and then by direction
_TRANSACTION_CHANGES, _NAMESAKES, _NEIGHBOURS, _KINDS_TRIED = 24, 12, 12, 8


class Sources(NamedTuple):
    """All that candidates are drawn from."""

    graph: Index
    activity: Activity
    names: Packed
    sequels: Sequels


@inner
def seen_from(graph: Index, row: int, entity: int) -> tuple[int, int, int]:
    """The relation, direction and far entity of a history row's fact."""
    fact = graph.facts[graph.history[row]["fact"]]
    if fact["subject"] == entity:
        return int(fact["relation"]), OUT, int(fact["object"])
    return int(fact["relation"]), IN, int(fact["subject"])


@inner
def _tie(
    sources: Sources, workspace: Workspace, now: int, anchor: int, entity: int, tie: int
) -> None:
    """Note a tie to an entity, and through it to its parents."""
    workspace.totals[anchor, tie] += 1
    workspace.ties[enter_entity(workspace, entity), anchor, tie] += 1
    if tie != FROM:
        first, end = before(sources.activity, facts_key(entity, OUT), now + 1)
        for place in range(max(first, end - PARENTS), end):
            parent = seen_from(sources.graph, entry(sources.activity, place), entity)[2]
            workspace.ties[enter_entity(workspace, parent), anchor, VIA + tie] += 1


@inner
def own_facts(
    sources: Sources, workspace: Workspace, trigger: Record, now: int, anchor: int
) -> None:
    """Nominate an anchor's facts, live or ended, and note what it is tied to."""
    graph, activity, near = sources.graph, sources.activity, end_of(trigger, anchor)
    _, start, end = so_far(activity, events_key(near), now)
    count = 0
    for place in range(end - 1, max(start, end - RECENT_CHANGES) - 1, -1):
        row = entry(activity, place)
        if together(activity, graph, now, row):
            workspace.recent[anchor, count], count = row, count + 1
            far = seen_from(graph, row, near)[2]
            _tie(sources, workspace, now, anchor, far, ADDED + graph.history[row]["op"])
    for direction in range(2):
        first, end = before(activity, facts_key(near, direction), now + 1)
        for place in range(end - 1, max(first, end - _OWN_FACTS[anchor][direction]) - 1, -1):
            began = entry(activity, place)
            relation, _, far = seen_from(graph, began, near)
            last = row_before(graph, graph.history[began]["fact"], now + 1)
            is_live, is_old = graph.history[last]["live"], last < activity.rows[now]["start"]
            merit = 0.0
            if is_old:
                merit = 1.0 if is_live == (trigger["op"] == DELETE) else 0.5 if is_live else 0.2
                merit *= 1.0 if anchor == SUBJECT or direction == OUT else 0.25
            used = workspace.used[0]
            if nominate(workspace, near, relation, direction, far, 0.0) == used:
                workspace.facts[used]["merit"] = merit / (1 + (end - place) / 64)
                if is_live or is_old:
                    _tie(sources, workspace, now, anchor, far, TO + direction if is_live else ENDED)


@inner
def _pair_with(
    sources: Sources, workspace: Workspace, trigger: Record, now: int, far: int, merit: float
) -> None:
    """Nominate the facts that usually follow such a trigger, with an entity of the right sort.

    It is of the right sort if it has had such a fact, or is too new to tell.
    """
    activity, tried = sources.activity, 0
    start = activity.rows[now]["start"]
    is_new = start == 0 or far >= activity.rows[start - 1]["entities"]
    low, high = sequels_of(sources.sequels, trigger)
    for kind in sources.sequels.kinds[low:high]:
        near = end_of(trigger, kind["anchor"])
        if kind["op"] == ADD and near != far:
            key = turns_key(far, kind["relation"], 1 - kind["direction"], ADD)
            first, end = before(activity, key, now + 1)
            if first < end or is_new:
                worth = merit * kind["share"] ** 0.25 * (1.0 if first < end else 0.5)
                nominate(workspace, near, kind["relation"], kind["direction"], far, worth)
            tried += 1
            if tried == _KINDS_TRIED:
                break


@inner
def associates(sources: Sources, workspace: Workspace, trigger: Record, now: int) -> None:
    """Pair the anchors with each other, their neighbours and namesakes, and the transaction's."""
    graph, activity = sources.graph, sources.activity
    found, count = workspace.scratch[WORDS_A_NAME:], 0
    key = transaction_key(activity.rows[now]["transaction"], ALL)
    _, start, end = so_far(activity, key, now)
    for place in range(end - 1, max(start, end - _TRANSACTION_CHANGES) - 1, -1):
        for side in range(2):
            found[count] = far_end(graph, 2 * graph.history[entry(activity, place)]["fact"] + side)
            count += 1
    of_transaction = count
    for anchor in range(2):
        near = end_of(trigger, anchor)
        for row in workspace.recent[anchor, :_NEIGHBOURS]:
            if row != NONE:
                found[count], count = seen_from(graph, row, near)[2], count + 1
        first, end = before(activity, facts_key(near, OUT), now + 1)
        for place in range(max(first, end - _NEIGHBOURS), end):
            found[count], count = seen_from(graph, entry(activity, place), near)[2], count + 1
        for word in workspace.scratch[: hash_words(sources.names, near, workspace.scratch)]:
            first, end = before(activity, word_key(word), activity.rows[now]["entities"])
            for place in range(first, end if end - first <= _NAMESAKES else first):
                own = workspace.entities[enter_entity(workspace, entry(activity, place))]
                own["namesakes"] = min(own["namesakes"] or _NAMESAKES, end - first)
                found[count], count = entry(activity, place), count + 1
    crowd = 1 + (so_far(activity, key, now)[2] - start) / 32
    for place in range(count):
        merit = 0.3 / crowd if place < of_transaction else 0.15
        _pair_with(sources, workspace, trigger, now, found[place], merit)
