"""The graph as integer arrays: compiled functions that extend it, and read it as of any seq.

Nothing is ever removed. `history` has a row for each assertion, with the state in which it left
its fact; facts are numbered in the order of their first assertion. The graph as of a seq is thus
a prefix of both arrays, and a VIEW names the two lengths.
"""

from typing import NamedTuple

import numpy as np

from ripplekg.compiled.arrays import NONE, Array, Record, count_until, home_of
from ripplekg.compiled.jit import inner, kernel
from ripplekg.compiled.lists import list_key, prefetch_end, prefetch_head, push, span_below
from ripplekg.compiled.numba_adapter import prefetch
from ripplekg.times import FOREVER

ADD, DELETE, WITHDRAW = 0, 1, 2
OUT, IN = 0, 1  # an edge is a fact seen from one end, numbered 2 * fact + direction
# Lists of edges: by entity, relation and direction, and by entity. Lists of history rows: those
# that add, by relation, which is the similar-entity index; and all of a fact's but the latest.
_EDGES, _ENTITY, _RELATION, _PAST = 1, 2, 3, 4
LISTS_AN_ASSERTION = 5  # at most
_AHEAD = 4  # assertions

TRIPLE = [("subject", "i4"), ("relation", "i4"), ("object", "i4")]
FACT = np.dtype([*TRIPLE, ("latest", "i4")])
# A WITHDRAW undoes the assertions of its fact that were made at the seq `withdraws`.
ASSERTION = np.dtype(
    [("seq", "i8"), ("time", "i8"), ("withdraws", "i8"), *TRIPLE, ("op", "i4"), ("event", "?")]
)
HISTORY = np.dtype(
    [
        ("time", "i8"),
        ("seq", "i4"),
        ("fact", "i4"),
        ("repeat", "i4"),  # a place in `repeats`, or NONE in a fact's first row
        ("op", "i1"),
        ("event", "?"),  # made by an event, not by feedback
        ("live", "?"),
        ("withdrawn", "?"),  # as of the end of the log, so only writers may read it
    ],
    align=True,
)
# When the fact last started or ended, the latest time at which it was asserted, and how often it
# was added. A first row needs none, since it says all three itself.
REPEAT = np.dtype([("since", "i8"), ("last", "i8"), ("adds", "i4")])
ENTRY = np.dtype([("number", "i4")])
VIEW = np.dtype([("rows", "i8"), ("facts", "i8"), ("time", "i8")])


class Index(NamedTuple):
    """The graph's arrays, in the form that compiled functions take."""

    heads: Array
    entries: Array
    space: Array
    slots: Array  # a hash table of facts; the bits that their numbers leave hold more of the hash
    facts: Array
    history: Array
    repeats: Array


@inner
def _hash_of(subject: int, relation: int, object: int) -> int:
    return home_of((subject << 32 | object) + relation * 0x5851F42D4C957F2D, 1 << 31)


@inner
def _slot(index: Index, subject: int, relation: int, object: int) -> int:
    """A fact's place in `slots`, or the free one where it belongs."""
    hashed, mask = _hash_of(subject, relation, object), len(index.slots) - 1
    slot = hashed & mask
    while index.slots[slot] != NONE:
        if index.slots[slot] ^ hashed <= mask:
            one = index.facts[index.slots[slot] & mask]
            if (one["subject"], one["relation"], one["object"]) == (subject, relation, object):
                break
        slot = (slot + 1) & mask
    return slot


@inner
def _enter(index: Index, fact: int) -> None:
    one = index.facts[fact]
    triple = one["subject"], one["relation"], one["object"]
    index.slots[_slot(index, *triple)] = _hash_of(*triple) & -len(index.slots) | fact


@inner
def _prefetch_slot(index: Index, one: Record) -> None:
    hashed = _hash_of(one["subject"], one["relation"], one["object"])
    prefetch(index.slots, hashed & (len(index.slots) - 1))


@kernel
def enter_facts(index: Index, count: int) -> None:
    for fact in range(count):
        _prefetch_slot(index, index.facts[min(fact + 4 * _AHEAD, count - 1)])
        _enter(index, fact)


@inner
def find_fact(index: Index, subject: int, relation: int, object: int) -> int:
    entry = index.slots[_slot(index, subject, relation, object)]
    return NONE if entry == NONE else int(entry & (len(index.slots) - 1))


@inner
def row_before(index: Index, fact: int, rows: int) -> int:
    """A fact's last row among the first `rows` of history, or NONE."""
    if index.facts[fact]["latest"] < rows:
        return int(index.facts[fact]["latest"])
    start, end = span_below(index.heads, index.entries, list_key(_PAST, fact, 0), rows)
    return int(index.entries[end - 1]["number"]) if end > start else NONE


@inner
def state_row(index: Index, view: Record, fact: int) -> int:
    """The history row that holds a fact's state in this view, or NONE if it is not yet known."""
    if fact == NONE or fact >= view["facts"]:
        return NONE
    return row_before(index, fact, view["rows"])


@inner
def state_in(index: Index, row: int) -> tuple[int, int, int]:
    """A fact's state after a history row, as the fields of REPEAT."""
    own = index.history[row]
    if own["repeat"] == NONE:
        return own["time"], own["time"], int(own["op"] == ADD)
    state = index.repeats[own["repeat"]]
    return state["since"], state["last"], int(state["adds"])


@inner
def is_live(index: Index, view: Record, lifetimes: Array, fact: int) -> bool:
    row = state_row(index, view, fact)
    if row == NONE or not index.history[row]["live"]:
        return False
    lifetime = lifetimes[index.facts[fact]["relation"]]
    return bool(lifetime == FOREVER or view["time"] - state_in(index, row)[1] < lifetime)


@inner
def _edges_key(entity: int, relation: int, direction: int) -> int:
    return list_key(_EDGES, entity, 2 * relation + direction)


@inner
def edges_by(
    index: Index, view: Record, entity: int, relation: int, direction: int
) -> tuple[int, int]:
    """Places for `edge_at`, from the oldest to after the newest. Facts may be live or ended."""
    key = _edges_key(entity, relation, direction)
    return span_below(index.heads, index.entries, key, 2 * view["facts"])


@inner
def newest_edges(index: Index, view: Record, entity: int, most: int) -> range:
    """Places for `edge_at` of an entity's edges by any relation, newest first, live or ended."""
    key = list_key(_ENTITY, entity, 0)
    start, end = span_below(index.heads, index.entries, key, 2 * view["facts"])
    return range(end - 1, max(start, end - most) - 1, -1)


@inner
def edge_at(index: Index, place: int) -> int:
    return int(index.entries[place]["number"])


@inner
def prefetch_edges(index: Index, start: int, end: int) -> None:
    """Ask for the facts at these places and for their states, so as to wait for all at once."""
    for place in range(start, end):
        prefetch(index.facts, edge_at(index, place) >> 1)
    for place in range(start, end):
        prefetch(index.history, index.facts[edge_at(index, place) >> 1]["latest"])


@inner
def far_end(index: Index, edge: int) -> int:
    fact = index.facts[edge >> 1]
    return int(fact["object"] if edge & 1 == OUT else fact["subject"])


@inner
def degree(index: Index, view: Record, entity: int) -> int:
    """How many distinct facts have named this entity so far."""
    return len(newest_edges(index, view, entity, FOREVER))


@inner
def similar_entities(
    index: Index, rows: int, relation: int, direction: int, entities: Array, times: Array
) -> int:
    """Fill `entities` and `times` with a relation's latest subjects (objects, if IN).

    Reads the first `rows` of history, newest first, and returns how many it found.
    """
    start, end = span_below(index.heads, index.entries, list_key(_RELATION, relation, 0), rows)
    found = min(end - start, len(entities))
    for place in range(found):
        row = index.history[index.entries[end - 1 - place]["number"]]
        entities[place], times[place] = far_end(index, 2 * row["fact"] + 1 - direction), row["time"]
    return found


@inner
def _push(index: Index, key: int, number: int) -> None:
    push(index.heads, index.entries, index.space, key, number)


@inner
def _insert_fact(index: Index, number: int, subject: int, relation: int, object: int) -> None:
    fact = index.facts[number]
    fact["subject"], fact["relation"], fact["object"] = subject, relation, object
    _enter(index, number)
    for direction in range(2):
        entity, edge = subject if direction == OUT else object, 2 * number + direction
        _push(index, _edges_key(entity, relation, direction), edge)
        _push(index, list_key(_ENTITY, entity, 0), edge)


@inner
def _advance(row: Record, state: Record, op: int, time: int) -> None:
    """Event time decides whether a fact is live; of equal times, the later assertion wins."""
    state["adds"] += op == ADD
    if time >= state["last"]:
        if row["live"] != (op == ADD) or state["last"] == -FOREVER:
            state["since"] = time
        row["live"], state["last"] = op == ADD, time


@inner
def _repeat(index: Index, row: Record, withdraws: int) -> None:
    """Work out the state in which a later assertion leaves its fact."""
    state, key = index.repeats[row["repeat"]], list_key(_PAST, row["fact"], 0)
    previous = index.facts[row["fact"]]["latest"]
    first, last = push(index.heads, index.entries, index.space, key, previous)
    if row["op"] != WITHDRAW:
        row["live"] = index.history[previous]["live"]
        state["since"], state["last"], state["adds"] = state_in(index, previous)
        _advance(row, state, row["op"], row["time"])
        return
    row["live"], state["since"], state["last"], state["adds"] = False, -FOREVER, -FOREVER, 0
    for place in range(first, last + 1):
        past = index.history[index.entries[place]["number"]]
        past["withdrawn"] |= past["seq"] == withdraws
        if past["op"] != WITHDRAW and not past["withdrawn"]:
            _advance(row, state, past["op"], past["time"])


@inner
def _look_ahead(index: Index, new: Record, is_near: bool) -> None:
    """Ask for what an assertion will touch: its slots and, when it is near, where they lead."""
    if not is_near:
        _prefetch_slot(index, new)
    for direction in range(2):
        entity = new["subject"] if direction == OUT else new["object"]
        for key in (_edges_key(entity, new["relation"], direction), list_key(_ENTITY, entity, 0)):
            if is_near:
                prefetch_end(index.heads, index.entries, key)
            else:
                prefetch_head(index.heads, key)


@kernel
def append(index: Index, row: int, fact_count: int, assertions: Array) -> int:
    """Write assertions from history row `row` on. Returns the fact count."""
    for place, new in enumerate(assertions):
        for ahead in (_AHEAD, 2 * _AHEAD):
            if place + ahead < len(assertions):
                _look_ahead(index, assertions[place + ahead], ahead == _AHEAD)
        own = index.history[row]
        own["seq"], own["time"] = new["seq"], new["time"]
        own["op"], own["event"] = new["op"], new["event"]
        own["fact"] = find_fact(index, new["subject"], new["relation"], new["object"])
        if own["fact"] == NONE:
            own["fact"], own["repeat"], own["live"] = fact_count, NONE, new["op"] == ADD
            _insert_fact(index, fact_count, new["subject"], new["relation"], new["object"])
            fact_count += 1
        else:
            own["repeat"] = row - fact_count
            _repeat(index, own, new["withdraws"])
        index.facts[own["fact"]]["latest"] = row
        if new["op"] == ADD:
            _push(index, list_key(_RELATION, new["relation"], 0), row)
        row += 1
    return fact_count


@kernel
def views_of(history: Array, rows: Array, times: Array) -> Array:
    """The graph of the first so many rows, with ages counted up to each time."""
    views = np.zeros(len(rows), VIEW)
    for place, count in enumerate(rows):
        view = views[place]
        view["rows"], view["time"] = count, times[place]
        if count:
            last = history[count - 1]
            is_first = last["repeat"] == NONE
            view["facts"] = last["fact"] + 1 if is_first else count - 1 - last["repeat"]
    return views


@kernel
def rows_until(history: Array, seqs: Array) -> Array:
    """How many rows of `history` are at or before each seq."""
    rows = np.empty(len(seqs), np.int64)
    for place, seq in enumerate(seqs):
        rows[place] = count_until(history, len(history), seq)
    return rows
