"""An index of who changed when, and in which transaction, that can be read as of any log position.

Its lists hold history rows in log order, so an event reads only their beginnings. Where events
have no transaction, the changes within `follow` of each other stand in for one.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ripplekg.compiled.arrays import NONE, Array, with_room
from ripplekg.compiled.jit import inner, kernel
from ripplekg.compiled.lists import entries_for, heads_for, list_key, no_lists, push, span_below
from ripplekg.compiled.packed import Packed
from ripplekg.inference.cochange.spelling import WORDS_A_NAME, hash_words
from ripplekg.storage.graph import Graph
from ripplekg.storage.index import ADD, DELETE, ENTRY, OUT, Index, far_end, row_before

_EVENTS, _FACTS, _TURNS, _KIND, _TRANSACTION, _WORD = range(1, 7)
# A transaction's lists: all its events; those that bring a fact back; the first of each subject;
# those of each op; and those of each relation and op.
ALL, RETURNS, SUBJECTS, BY_OP, BY_KIND = 0, 1, 2, 3, 5
_LISTS_A_ROW = 12
_CHUNK = 16_384

# `start` is the first row of the transaction, and `window` the first that is within `follow`.
_ROW = np.dtype([(name, "i4") for name in ("transaction", "start", "window", "entities")])


class Activity(NamedTuple):
    heads: Array
    entries: Array
    space: Array
    rows: Array  # by history row
    signatures: Array  # by entity: a bit for each word of its name
    follow: int


class ActivityIndex:
    """Keeps an `Activity` level with a graph. All models of one graph and `follow` share one."""

    def __init__(self, follow: int) -> None:
        self._activity = Activity(*no_lists(ENTRY), np.zeros(16, _ROW), np.zeros(16, int), follow)
        self._row_count = 0

    @classmethod
    def of(cls, graph: Graph, follow: int) -> Activity:
        """The index, with all the rows that the graph has."""
        return _by_graph.setdefault(graph, {}).setdefault(follow, cls(follow))._catch_up(graph)

    def _catch_up(self, graph: Graph) -> Activity:
        while (start := self._row_count) < graph.row_count:
            stop, old = min(start + _CHUNK, graph.row_count), self._activity
            lists = (_LISTS_A_ROW + 2 * WORDS_A_NAME) * (stop - start)
            entries = _LISTS_A_ROW * stop + WORDS_A_NAME * len(graph.entities)
            self._activity = new = old._replace(
                heads=heads_for(old.heads, old.space, lists),
                entries=entries_for(old.entries, old.space, entries),
                rows=with_room(old.rows, stop),
                signatures=with_room(old.signatures, len(graph.entities)),
            )
            new.rows["transaction"][start:stop] = graph.transaction_of[start:stop]
            _append(new, graph.index, graph.entities.encoded(), start, stop)
            self._row_count = stop
        return self._activity


_by_graph: WeakKeyDictionary[Graph, dict[int, ActivityIndex]] = WeakKeyDictionary()


@inner
def events_key(entity: int) -> int:
    """The events that name an entity."""
    return list_key(_EVENTS, entity, 0)


@inner
def facts_key(entity: int, direction: int) -> int:
    """The rows at which an entity's facts began, as their subject (OUT) or object (IN)."""
    return list_key(_FACTS, entity, direction)


@inner
def turns_key(entity: int, relation: int, direction: int, op: int) -> int:
    """The rows at which an entity's facts of one relation really began (ADD) or ended."""
    return list_key(_TURNS, entity, 4 * relation + 2 * direction + op)


@inner
def kind_key(relation: int, op: int) -> int:
    return list_key(_KIND, relation, op)


@inner
def transaction_key(transaction: int, part: int) -> int:
    return list_key(_TRANSACTION, transaction + 1, part)


@inner
def word_key(word: int) -> int:
    """The entities whose names have a word. This list holds entities, not rows."""
    return list_key(_WORD, 0, word)


@inner
def before(activity: Activity, key: int, limit: int) -> tuple[int, int]:
    """The places of a list's entries below `limit`."""
    return span_below(activity.heads, activity.entries, key, limit)


@inner
def entry(activity: Activity, place: int) -> int:
    return int(activity.entries[place]["number"])


@inner
def place_of(activity: Activity, low: int, high: int, row: int) -> int:
    """The first of these places whose entry is not below `row`."""
    if low == high or entry(activity, high - 1) < row:
        return high
    while low < high:
        middle = (low + high) // 2
        if entry(activity, middle) < row:
            low = middle + 1
        else:
            high = middle
    return low


@inner
def so_far(activity: Activity, key: int, row: int) -> tuple[int, int, int]:
    """Where a list starts, where the transaction of `row` starts in it, and where `row` ends it."""
    first, end = before(activity, key, row + 1)
    return first, place_of(activity, first, end, activity.rows[row]["start"]), end


@inner
def together(activity: Activity, graph: Index, row: int, other: int) -> bool:
    """Whether two rows belong to one transaction."""
    own = activity.rows[row]["transaction"]
    if own != activity.rows[other]["transaction"]:
        return False
    apart = abs(graph.history[row]["time"] - graph.history[other]["time"])
    return bool(own != NONE or apart <= activity.follow)


@inner
def _push(activity: Activity, key: int, number: int) -> int:
    """Returns the list's first entry."""
    return entry(activity, push(activity.heads, activity.entries, activity.space, key, number)[0])


@kernel
def _append(activity: Activity, graph: Index, names: Packed, start: int, stop: int) -> None:
    words, keys = np.empty(WORDS_A_NAME, np.int64), np.empty(_LISTS_A_ROW, np.int64)
    for row in range(start, stop):
        own, made, last = activity.rows[row], graph.history[row], activity.rows[max(row - 1, 0)]
        fact, window = graph.facts[made["fact"]], last["window"]
        while abs(made["time"] - graph.history[window]["time"]) > activity.follow:
            window += 1
        own["start"] = own["window"] = window
        known = max(last["entities"], fact["subject"] + 1, fact["object"] + 1)
        for entity in range(last["entities"], known):
            for word in words[: hash_words(names, entity, words)]:
                activity.signatures[entity] |= 1 << (word >> 30) % 63
                _push(activity, word_key(word), entity)
        own["entities"] = known
        if made["event"]:
            first = _push(activity, transaction_key(own["transaction"], ALL), row)
            own["start"] = window if own["transaction"] == NONE else first
        for key in keys[: _keys_of(activity, graph, row, keys)]:
            _push(activity, key, row)


@inner
def _keys_of(activity: Activity, graph: Index, row: int, keys: Array) -> int:
    """Write the keys of the other lists that a row belongs in, and return their count."""
    made, transaction, count = graph.history[row], activity.rows[row]["transaction"], 0
    relation, op = graph.facts[made["fact"]]["relation"], made["op"]
    previous = row_before(graph, made["fact"], row)
    has_turned = made["live"] != (previous != NONE and graph.history[previous]["live"])
    for direction in range(2):
        entity = far_end(graph, 2 * made["fact"] + 1 - direction)
        _, start, end = so_far(activity, events_key(entity), row)
        for key, belongs in (
            (events_key(entity), made["event"]),
            (facts_key(entity, direction), has_turned and made["live"]),
            (turns_key(entity, relation, direction, ADD if made["live"] else DELETE), has_turned),
            (transaction_key(transaction, SUBJECTS), direction == OUT and start == end),
        ):
            keys[count] = key
            count += belongs
    for key, belongs in (
        (kind_key(relation, op), True),
        (transaction_key(transaction, BY_OP + op), True),
        (transaction_key(transaction, BY_KIND + 2 * relation + op), True),
        (transaction_key(transaction, RETURNS), op == ADD and previous != NONE),
    ):
        keys[count] = key
        count += belongs and made["event"]
    return count
