"""Voters: entities in the anchor's position, whose changes and facts suggest the anchor's own."""

from ripplekg.compiled.arrays import NONE, Record
from ripplekg.compiled.jit import inner
from ripplekg.inference.cochange.activity import (
    before,
    entry,
    events_key,
    facts_key,
    kind_key,
    place_of,
    so_far,
    together,
    turns_key,
    word_key,
)
from ripplekg.inference.cochange.nominate import Sources, seen_from
from ripplekg.inference.cochange.spelling import hash_words, shared_ends, shared_words
from ripplekg.inference.cochange.workspace import (
    ADDED,
    ALIKE_BEFORE,
    DELETED,
    EARLIER_PEERS,
    FROM,
    NAMESAKES,
    PEERS,
    RIVALS,
    SAME_BEFORE,
    SUBJECT,
    TO,
    Workspace,
    end_of,
    find_entity,
    kind_code,
    nominate,
    tally,
    vote_for_kind,
)
from ripplekg.storage.index import ADD, OUT, Index, far_end, row_before

_VOTES_A_VOTER = 48
# These are by anchor: most of a cascade lies at the subject.
_SAME_VOTERS, _ALIKE_VOTERS, _PEER_VOTERS = (20, 8), (8, 6), (20, 6)
_EARLIER_PARTNERS, _EARLIER_PEER_VOTERS, _RIVAL_VOTERS, _NAMESAKE_VOTERS = 3, 5, 4, 3
_READ_FOR_A_VOTER, _READ_FOR_A_WORD, _LEAST_LIKENESS = 4, 16, 0.8


@inner
def _still_holds(graph: Index, began: int, now: int) -> bool:
    """Whether the fact that began at a row is live, and has not ended since."""
    last = row_before(graph, graph.history[began]["fact"], now + 1)
    if last == began or not graph.history[last]["live"]:
        return last == began
    since = graph.repeats[graph.history[last]["repeat"]]["since"]
    return bool(since == graph.history[began]["time"])


@inner
def _changes_beside(sources: Sources, workspace: Workspace, entity: int, row: int, now: int) -> int:
    """Put an entity's other changes in the transaction of `row` in the scratch space."""
    activity, count = sources.activity, 0
    first, end = before(activity, events_key(entity), now + 1)
    middle = place_of(activity, first, end, row)
    for step in (-1, 1):
        place, strangers = middle + step, 0
        while first <= place < end and strangers < 4 and count < _VOTES_A_VOTER:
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
def look_alikes(
    sources: Sources, workspace: Workspace, trigger: Record, now: int, anchor: int
) -> None:
    """Peers, rivals and namesakes vote for their own facts."""
    near = end_of(trigger, anchor)
    for turn in range(3 + _EARLIER_PARTNERS if anchor == SUBJECT else 3):
        if turn == 0:
            kind, count = RIVALS, _rivals(sources, workspace, trigger, now, anchor)
        elif turn == 1:
            kind, count = NAMESAKES, _namesakes(sources, workspace, near, now)
        else:
            kind = PEERS if turn == 2 else EARLIER_PEERS
            count = _peers(sources, workspace, trigger, now, anchor, turn - 2)
        for code in workspace.scratch[_VOTES_A_VOTER : _VOTES_A_VOTER + count]:
            _vote_for_facts(sources, workspace, trigger, now, anchor, code & 0xFFFFFFFF, kind)


@inner
def _peers(
    sources: Sources, workspace: Workspace, trigger: Record, now: int, anchor: int, turn: int
) -> int:
    """List those that are tied to the partner as the anchor is, or to its `turn`-th last one."""
    graph, activity, near = sources.graph, sources.activity, end_of(trigger, anchor)
    relation, side, partner = int(trigger["relation"]), anchor, end_of(trigger, 1 - anchor)
    most, count = _EARLIER_PEER_VOTERS if turn else _PEER_VOTERS[anchor], 0
    if turn:
        if workspace.recent[anchor, turn] == NONE:
            return 0
        relation, side, partner = seen_from(graph, workspace.recent[anchor, turn], near)
    first, end = before(activity, turns_key(partner, relation, 1 - side, ADD), now + 1)
    for place in range(end - 1, max(first, end - _READ_FOR_A_VOTER * most) - 1, -1):
        began = entry(activity, place)
        voter = far_end(graph, 2 * graph.history[began]["fact"] + 1 - side)
        if count < most and voter != near and _still_holds(graph, began, now):
            workspace.scratch[_VOTES_A_VOTER + count], count = voter, count + 1
    return count


@inner
def _rivals(sources: Sources, workspace: Workspace, trigger: Record, now: int, anchor: int) -> int:
    """List those that had the opposite change with the partner in this transaction.

    That is how a replacement or a new name shows.
    """
    key = turns_key(end_of(trigger, 1 - anchor), trigger["relation"], 1 - anchor, 1 - trigger["op"])
    _, start, end = so_far(sources.activity, key, now)
    count = min(end - start, _RIVAL_VOTERS)
    for place in range(count):
        made = sources.graph.history[entry(sources.activity, end - 1 - place)]
        workspace.scratch[_VOTES_A_VOTER + place] = end_of(
            sources.graph.facts[made["fact"]], anchor
        )
    return count


@inner
def _namesakes(sources: Sources, workspace: Workspace, near: int, now: int) -> int:
    """List the entities whose names are most like the anchor's, such as its earlier versions."""
    activity, count = sources.activity, 0
    best = workspace.scratch[_VOTES_A_VOTER : _VOTES_A_VOTER + _NAMESAKE_VOTERS]
    best.fill(0)  # each is its likeness and then its number, so that of equals the newest wins
    for word in workspace.scratch[: hash_words(sources.names, near, workspace.scratch)]:
        first, end = before(activity, word_key(word), activity.rows[now]["entities"])
        for place in range(max(first, end - _READ_FOR_A_WORD), end):
            other = entry(activity, place)
            head, tail = shared_ends(sources.names, near, other)
            likeness = min(head + tail, 1) + shared_words(activity.signatures, near, other)
            code = int(20 * likeness) << 32 | other
            if other != near and likeness >= _LEAST_LIKENESS and code not in best:
                for rank in range(_NAMESAKE_VOTERS):
                    best[rank], code = max(best[rank], code), min(best[rank], code)
                count = min(count + 1, _NAMESAKE_VOTERS)
    return count


@inner
def _vote_for_facts(
    sources: Sources,
    workspace: Workspace,
    trigger: Record,
    now: int,
    anchor: int,
    voter: int,
    kind: int,
) -> None:
    """A voter weighs more, the more of the anchor's facts it has too.

    A rival or a namesake votes for the facts that it had when the transaction began.
    """
    graph, activity, count, shared = sources.graph, sources.activity, 0, 0.0
    near, then = end_of(trigger, anchor), activity.rows[now]["start"] - 1
    for direction in range(2):
        first, end = before(activity, facts_key(voter, direction), now + 1)
        for place in range(end - 1, max(first, end - (_VOTES_A_VOTER >> 2 * direction)) - 1, -1):
            began = entry(activity, place)
            at = then if kind >= RIVALS and began <= then else now
            if count < _VOTES_A_VOTER and _still_holds(graph, began, at):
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
        merit = (0.1 + weight if kind >= RIVALS else 0.02 + 0.3 * weight) * (
            1.0 if anchor == SUBJECT or direction == OUT else 0.25
        )
        voted = nominate(workspace, near, relation, direction, far, merit)
        tally(workspace.votes[voted, kind, ADD], weight)
