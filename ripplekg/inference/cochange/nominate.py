"""Where candidates come from: the anchors' own facts, voters, the transaction, and like names.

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
    kind_key,
    place_of,
    so_far,
    together,
    transaction_key,
    turns_key,
    word_key,
)
from ripplekg.inference.cochange.sequels import Sequels, sequels_of
from ripplekg.inference.cochange.spelling import hash_words
from ripplekg.inference.cochange.workspace import (
    ADDED,
    ALIKE_BEFORE,
    DELETED,
    EARLIER_PEERS,
    ENDED,
    FROM,
    PEERS,
    SAME_BEFORE,
    SUBJECT,
    TO,
    VIA,
    Workspace,
    end_of,
    enter_entity,
    find_entity,
    kind_code,
    nominate,
    tally,
    vote_for_kind,
)
from ripplekg.storage.index import ADD, DELETE, IN, OUT, Index, far_end, row_before

RECENT_CHANGES, VOTES_A_VOTER = 48, 48
PARENTS = 3  # an entity's newest objects, such as a team's organisation
# These are by anchor: most of a cascade lies at the subject.
_OWN_FACTS = ((192, 160), (48, 48))  # and then by direction
_SAME_VOTERS, _ALIKE_VOTERS, _PEER_VOTERS = (20, 8), (8, 6), (20, 6)
_EARLIER_PARTNERS, _EARLIER_PEER_VOTERS = 3, 5
_READ_FOR_A_VOTER = 4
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
def _still_holds(graph: Index, began: int, now: int) -> bool:
    """Whether the fact that began at a row is live, and has not ended since."""
    last = row_before(graph, graph.history[began]["fact"], now + 1)
    if last == began or not graph.history[last]["live"]:
        return last == began
    since = graph.repeats[graph.history[last]["repeat"]]["since"]
    return bool(since == graph.history[began]["time"])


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
def _changes_beside(sources: Sources, workspace: Workspace, entity: int, row: int, now: int) -> int:
    """Put an entity's other changes in the transaction of `row` in the scratch space."""
    activity, count = sources.activity, 0
    first, end = before(activity, events_key(entity), now + 1)
    middle = place_of(activity, first, end, row)
    for step in (-1, 1):
        place, strangers = middle + step, 0
        while first <= place < end and strangers < 4 and count < VOTES_A_VOTER:
            other = entry(activity, place)
            if together(activity, sources.graph, row, other):
                workspace.scratch[count], count = other, count + 1
            else:
                strangers += 1
            place += step
    return count


@inner
def precedents(
    sources: Sources, workspace: Workspace, trigger: Record, now: int, anchor: int, kind: int
) -> None:
    """Entities that had the trigger's change vote for what else they had in that transaction.

    `kind` is SAME_BEFORE or ALIKE_BEFORE. A voter weighs more, the more of the anchor's changes so
    far it had too.
    """
    graph, activity = sources.graph, sources.activity
    near, partner = end_of(trigger, anchor), end_of(trigger, 1 - anchor)
    key, most = kind_key(trigger["relation"], trigger["op"]), _ALIKE_VOTERS[anchor]
    if kind != ALIKE_BEFORE:
        key = turns_key(partner, trigger["relation"], 1 - anchor, trigger["op"])
        most = _SAME_VOTERS[anchor]
    first, start, end = so_far(activity, key, now)
    done = workspace.totals[anchor, ADDED] + workspace.totals[anchor, DELETED]
    for is_now in range(2):
        low, high = (start, end) if is_now else (first, start)
        for place in range(high - 1, max(low, high - most) - 1, -1):
            row = entry(activity, place)
            fact = graph.facts[graph.history[row]["fact"]]
            voter, own_partner = end_of(fact, anchor), end_of(fact, 1 - anchor)
            if (is_now and voter == near) or row == now:
                continue
            rows = workspace.scratch[: _changes_beside(sources, workspace, voter, row, now)]
            shared = 1
            for other in rows:
                ties = workspace.ties[
                    find_entity(workspace, seen_from(graph, other, voter)[2]), anchor
                ]
                shared += ties[ADDED + graph.history[other]["op"]] > 0
            weight = min(shared / max(done, 1), 1) ** 2 * (shared + 3) / (len(rows) + 4)
            weight *= 1 if is_now else 8 / (7 + high - place)
            tally(workspace.voters[anchor, kind + is_now], weight)
            for other in rows:
                relation, direction, far = seen_from(graph, other, voter)
                op = graph.history[other]["op"]
                code = kind_code(relation, direction, op, far == own_partner)
                vote_for_kind(workspace, anchor, code, kind + is_now)
                far = partner if far == own_partner else far
                merit = weight * (0.6 if kind == SAME_BEFORE else 0.15)
                merit *= 1.0 if anchor == SUBJECT or direction == OUT else 0.25
                voted = nominate(workspace, near, relation, direction, far, merit)
                tally(workspace.votes[voted, kind + is_now, op], weight)


@inner
def peers(sources: Sources, workspace: Workspace, trigger: Record, now: int, anchor: int) -> None:
    """Entities that are tied to the partner as the anchor is, or was, vote for their own facts.

    So do those of the anchor's earlier partners in the transaction.
    """
    graph, activity, near = sources.graph, sources.activity, end_of(trigger, anchor)
    for turn in range(1 + _EARLIER_PARTNERS if anchor == SUBJECT else 1):
        relation, side, partner = int(trigger["relation"]), anchor, end_of(trigger, 1 - anchor)
        kind, most = PEERS, _PEER_VOTERS[anchor]
        if turn:
            if workspace.recent[anchor, turn] == NONE:
                break
            relation, side, partner = seen_from(graph, workspace.recent[anchor, turn], near)
            kind, most = EARLIER_PEERS, _EARLIER_PEER_VOTERS
        first, end = before(activity, turns_key(partner, relation, 1 - side, ADD), now + 1)
        for place in range(end - 1, max(first, end - _READ_FOR_A_VOTER * most) - 1, -1):
            began = entry(activity, place)
            voter = far_end(graph, 2 * graph.history[began]["fact"] + 1 - side)
            if most and voter != near and _still_holds(graph, began, now):
                _vote_for_facts(sources, workspace, now, anchor, near, voter, kind)
                most -= 1


@inner
def _vote_for_facts(
    sources: Sources, workspace: Workspace, now: int, anchor: int, near: int, voter: int, kind: int
) -> None:
    """A voter weighs more, the more of the anchor's facts it has too."""
    graph, activity, count, shared = sources.graph, sources.activity, 0, 0.0
    for direction in range(2):
        first, end = before(activity, facts_key(voter, direction), now + 1)
        for place in range(end - 1, max(first, end - (VOTES_A_VOTER >> 2 * direction)) - 1, -1):
            began = entry(activity, place)
            if count < VOTES_A_VOTER and _still_holds(graph, began, now):
                workspace.scratch[count], count = began, count + 1
                ties = workspace.ties[
                    find_entity(workspace, seen_from(graph, began, voter)[2]), anchor
                ]
                shared += (ties[TO + direction] > 0) + (ties[ADDED] + ties[DELETED] > 0)
    own = (
        workspace.totals[anchor, TO]
        + workspace.totals[anchor, FROM]
        + workspace.totals[anchor, ADDED]
    )
    weight = (shared + 0.5) ** 2 / ((own + workspace.totals[anchor, DELETED] + 2) * (count + 2))
    tally(workspace.voters[anchor, kind], weight)
    for began in workspace.scratch[:count]:
        relation, direction, far = seen_from(graph, began, voter)
        merit = (0.02 + 0.3 * weight) * (1.0 if anchor == SUBJECT or direction == OUT else 0.25)
        voted = nominate(workspace, near, relation, direction, far, merit)
        tally(workspace.votes[voted, kind, ADD], weight)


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
    found, count = workspace.scratch[VOTES_A_VOTER:], 0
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
