"""The features of a candidate. None depends on how relations or entities are numbered."""

from ripplekg.compiled.arrays import NONE, Array, Record
from ripplekg.compiled.jit import inner
from ripplekg.inference.cochange.activity import (
    ALL,
    BY_KIND,
    BY_OP,
    RETURNS,
    SUBJECTS,
    before,
    entry,
    events_key,
    facts_key,
    so_far,
    transaction_key,
    turns_key,
)
from ripplekg.inference.cochange.nominate import PARENTS, Sources, seen_from
from ripplekg.inference.cochange.sequels import rank_of, role_of, sequels_of
from ripplekg.inference.cochange.spelling import shared_ends, shared_words
from ripplekg.inference.cochange.workspace import (
    ADDED,
    BEST,
    COUNT,
    DELETED,
    ENDED,
    FROM,
    PEERS,
    TIES,
    TO,
    VIA,
    VOTER_KINDS,
    WEIGHT,
    Workspace,
    end_of,
    find_entity,
    kind_code,
    kind_place,
)
from ripplekg.storage.index import ADD, DELETE, OUT, find_fact, row_before, state_in
from ripplekg.times import DAY

_NAMES_COMPARED, _KINDS_READ = 6, 64
_UNKNOWN = -1.0

_OF_ENTITY = ("changes", "age", "idle", "events")
_OF_EDGES = ("live", "added", "deleted", "ever", "deleted share", "quiet")
_OF_FACT = ("age", "adds", "lasted")
_OF_VOTES = ("count", "share", "weighted share", "best", "against")
_TIES = ("to", "from", "added", "deleted", "ended")


def _named(prefix: str, names: tuple[str, ...]) -> list[str]:
    return [f"{prefix} {name}" for name in names]


# Those that all candidates of one trigger and anchor share come first.
_OF_ANCHOR = [
    *("trigger op", "trigger rank", "anchor"),
    *_named("transaction", ("size", "same op", "same kind", "returns", "a subject", "novelty")),
    *_named("trigger", _OF_FACT),
    *_named("anchor", _OF_ENTITY),
    *_named("partner", _OF_ENTITY),
    *_named("anchor's trigger edges", _OF_EDGES),
    *_named("partner's trigger edges", _OF_EDGES),
    *_named("anchor ties", _TIES),
    *(f"voters {kind}" for kind in range(VOTER_KINDS)),
    *("trigger hop", "trigger sequels"),
]
FEATURES = [
    *_OF_ANCHOR,
    *("op", "direction", "rank", "same relation", "same op", "is partner", "sequel share"),
    *("merit", "pattern confidence", "pattern paths", "kind in transaction"),
    *_named("fact", _OF_FACT),
    *("days from trigger's fact", "undoes"),
    *_named("far", _OF_ENTITY),
    *_named("anchor's edges", _OF_EDGES),
    *_named("far edges", _OF_EDGES),
    *(name for kind in range(VOTER_KINDS) for name in _named(f"votes {kind}", _OF_VOTES)),
    *(f"kind votes {kind} {name}" for kind in range(PEERS) for name in ("count", "share")),
    "share of far's peers",
    *_named("tie", _TIES),
    *_named("tie to children", _TIES),
    *_named("tie to parents", _TIES),
    *_named("tie to siblings", _TIES),
    *("partner to far", "far to partner", "partner via child", "shared parents", "parents ended"),
    *("partner changed far", "namesakes"),
    *_named("partner's name", ("head", "tail", "words")),
    *_named("anchor's name", ("head", "tail", "words")),
    *_named("earlier names", ("head", "words")),
]
ANCHOR_FEATURES = len(_OF_ANCHOR)
_TRIGGER_AGE = FEATURES.index("trigger age")
_PARTNER_LIVE = FEATURES.index("partner's trigger edges live")


@inner
def _put(out: Array, at: int, value: float) -> int:
    out[at] = value
    return at + 1


@inner
def _days_since(sources: Sources, now: int, place: int) -> float:
    history = sources.graph.history
    return float((history[now]["time"] - history[entry(sources.activity, place)]["time"]) / DAY)


@inner
def _of_entity(sources: Sources, now: int, entity: int, out: Array, at: int) -> int:
    first, start, end = so_far(sources.activity, events_key(entity), now)
    out[at], out[at + 3] = end - start, start - first
    out[at + 1] = _days_since(sources, now, first) if first < start else _UNKNOWN
    out[at + 2] = _days_since(sources, now, start - 1) if first < start else _UNKNOWN
    return at + len(_OF_ENTITY)


@inner
def _of_edges(
    sources: Sources, now: int, entity: int, relation: int, direction: int, out: Array, at: int
) -> int:
    """An entity's facts of one relation, and what the transaction has done to them."""
    first, start, end = so_far(sources.activity, turns_key(entity, relation, direction, ADD), now)
    low, middle, high = so_far(
        sources.activity, turns_key(entity, relation, direction, DELETE), now
    )
    out[at], out[at + 1], out[at + 2] = end - first - (high - low), end - start, high - middle
    out[at + 3] = start - first
    out[at + 4] = (high - middle) / max(end - first - (middle - low), 1)
    out[at + 5] = _days_since(sources, now, max(start - 3, first)) if first < start else _UNKNOWN
    return at + len(_OF_EDGES)


@inner
def _of_fact(
    sources: Sources, now: int, triple: tuple[int, int, int], rows: int, out: Array, at: int
) -> int:
    """A fact as of so many rows. Returns the row of its last change."""
    graph = sources.graph
    fact = find_fact(graph, *triple)
    row = NONE if fact == NONE else row_before(graph, fact, rows)
    out[at], out[at + 1], out[at + 2] = _UNKNOWN, 0, _UNKNOWN
    if row != NONE and state_in(graph, row)[2]:
        since, _, out[at + 1] = state_in(graph, row)
        out[at] = (graph.history[now]["time"] - since) / DAY
        earlier = row_before(graph, fact, row)
        if earlier != NONE:
            out[at + 2] = (since - graph.history[earlier]["time"]) / DAY
    return row


@inner
def _in_transaction(sources: Sources, now: int, part: int) -> int:
    key = transaction_key(sources.activity.rows[now]["transaction"], part)
    _, start, end = so_far(sources.activity, key, now)
    return end - start


@inner
def describe_anchor(
    sources: Sources, workspace: Workspace, trigger: Record, now: int, anchor: int, out: Array
) -> None:
    relation, op, rows = trigger["relation"], trigger["op"], sources.activity.rows
    rows_before = now + (trigger["hop"] > 0)  # a later hop's trigger is not in the graph
    size = max(_in_transaction(sources, now, ALL), 1)
    out[0], out[1], out[2], out[3] = op, rank_of(sources.sequels, relation), anchor, size
    out[4] = _in_transaction(sources, now, BY_OP + op) / size
    out[5] = _in_transaction(sources, now, BY_KIND + 2 * relation + op) / size
    out[6] = _in_transaction(sources, now, RETURNS) / max(_in_transaction(sources, now, BY_OP), 1)
    out[7] = size / max(_in_transaction(sources, now, SUBJECTS), 1)
    out[8] = (rows[now]["entities"] - rows[max(rows[now]["start"] - 1, 0)]["entities"]) / size
    _of_fact(
        sources,
        now,
        (trigger["subject"], relation, trigger["object"]),
        rows_before,
        out,
        _TRIGGER_AGE,
    )
    at = _TRIGGER_AGE + len(_OF_FACT)
    for end in (anchor, 1 - anchor):
        at = _of_entity(sources, now, end_of(trigger, end), out, at)
    for end in (anchor, 1 - anchor):
        at = _of_edges(sources, now, end_of(trigger, end), relation, end, out, at)
    for tie in range(VIA):
        at = _put(out, at, workspace.totals[anchor, tie])
    for kind in range(VOTER_KINDS):
        at = _put(out, at, workspace.voters[anchor, kind, COUNT])
    low, high = sequels_of(sources.sequels, trigger)
    out[at], out[at + 1] = trigger["hop"] > 0, low < high


@inner
def describe(
    sources: Sources,
    workspace: Workspace,
    trigger: Record,
    now: int,
    row: int,
    one: Record,
    out: Array,
) -> None:
    """The features of the workspace's candidate `row`, after those of its anchor."""
    anchor, direction, far = role_of(trigger, one)
    near, partner = end_of(trigger, anchor), end_of(trigger, 1 - anchor)
    relation, op, share = one["relation"], one["op"], 0.0
    low, high = sequels_of(sources.sequels, trigger)
    for kind in sources.sequels.kinds[low : min(high, low + _KINDS_READ)]:
        if kind["relation"] == relation and kind["op"] == op:
            share += kind["share"] * (kind["anchor"] == anchor and kind["direction"] == direction)
    at = _put(out, _put(out, ANCHOR_FEATURES, op), direction)
    at = _put(out, at, rank_of(sources.sequels, relation))
    at = _put(out, _put(out, at, relation == trigger["relation"]), op == trigger["op"])
    at = _put(out, _put(out, at, far == partner), share)
    at = _put(out, at, workspace.facts[row]["merit"])
    at = _put(out, _put(out, at, one["score"]), one["paths"])
    at = _put(out, at, _in_transaction(sources, now, BY_KIND + 2 * relation + op) / out[3])
    last = _of_fact(sources, now, (one["subject"], relation, one["object"]), now + 1, out, at)
    is_dated = min(out[at], out[_TRIGGER_AGE]) >= 0
    at = _put(out, at + len(_OF_FACT), abs(out[at] - out[_TRIGGER_AGE]) if is_dated else _UNKNOWN)
    at = _put(out, at, last >= sources.activity.rows[now]["start"])
    at = _of_entity(sources, now, far, out, at)
    at = _of_edges(sources, now, near, relation, direction, out, at)
    far_edges, at = at, _of_edges(sources, now, far, relation, 1 - direction, out, at)
    for kind in range(VOTER_KINDS):
        side = op if kind < PEERS else ADD
        votes, voters = workspace.votes[row, kind, side], workspace.voters[anchor, kind]
        out[at], out[at + 1] = votes[COUNT], votes[COUNT] / (voters[COUNT] + 0.5)
        out[at + 2], out[at + 3] = votes[WEIGHT] / (voters[WEIGHT] + 0.05), votes[BEST]
        at = _put(out, at + 4, workspace.votes[row, kind, 1 - side, COUNT])
    place = kind_place(workspace, anchor, kind_code(relation, direction, op, far == partner))
    for kind in range(PEERS):
        out[at] = workspace.kind_votes[anchor, place, kind]
        at = _put(out, at + 1, out[at] / (workspace.voters[anchor, kind, COUNT] + 1))
    in_common = workspace.votes[row, PEERS, ADD, COUNT] / max(
        workspace.voters[anchor, PEERS, COUNT], 1
    )
    at = _put(out, at, in_common * out[_PARTNER_LIVE] / (out[far_edges] + 1))
    at = _of_ties(sources, workspace, now, anchor, far, partner, out, at)
    for other in (partner, near):
        out[at], out[at + 1] = shared_ends(sources.names, far, other)
        at = _put(out, at + 2, shared_words(sources.activity.signatures, far, other))
    out[at] = out[at + 1] = 0
    for earlier in workspace.recent[anchor, 1 : 1 + _NAMES_COMPARED]:
        if earlier != NONE:
            other = seen_from(sources.graph, earlier, near)[2]
            out[at] = max(out[at], shared_ends(sources.names, far, other)[0])
            out[at + 1] = max(out[at + 1], shared_words(sources.activity.signatures, far, other))


@inner
def _of_ties(
    sources: Sources,
    workspace: Workspace,
    now: int,
    anchor: int,
    far: int,
    partner: int,
    out: Array,
    at: int,
) -> int:
    """How the anchor and its partner are tied to the far entity, and to its parents."""
    graph, activity, own = sources.graph, sources.activity, find_entity(workspace, far)
    for tie in range(TIES):
        out[at + tie], out[at + TIES + tie] = workspace.ties[own, anchor, tie], 0
    first, end = before(activity, facts_key(far, OUT), now + 1)
    shared = ended = 0.0
    for place in range(max(first, end - PARENTS), end):
        began = entry(activity, place)
        parent = find_entity(workspace, seen_from(graph, began, far)[2])
        for tie in range(TIES):
            out[at + TIES + tie] = max(out[at + TIES + tie], workspace.ties[parent, anchor, tie])
        theirs = workspace.ties[parent, 1 - anchor]
        shared += theirs[TO] + theirs[DELETED] + theirs[ENDED] > 0
        last = row_before(graph, graph.history[began]["fact"], now + 1)
        ended += (not graph.history[last]["live"]) / min(end - first, PARENTS)
    at, theirs = at + 2 * TIES, workspace.ties[own, 1 - anchor]
    out[at], out[at + 1], out[at + 2] = theirs[TO], theirs[FROM], theirs[VIA + TO]
    out[at + 3], out[at + 4], out[at + 5] = shared, ended, theirs[ADDED] - theirs[DELETED]
    return _put(out, at + 6, workspace.entities[own]["namesakes"])
