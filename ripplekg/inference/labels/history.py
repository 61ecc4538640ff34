"""What came after each event in its transaction, kept so that no cascade need be listed.

A transaction of n changes to one subject has n * n / 2 true updates. So the changes are held once,
transaction by transaction in log order, and each event holds only its span of them.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from ripplekg.compiled.arrays import NONE, Array, Record
from ripplekg.compiled.jit import inner, kernel
from ripplekg.inference.changes import CHANGE
from ripplekg.inference.labels.echoes import are_echoes
from ripplekg.storage.graph import Graph
from ripplekg.storage.index import TRIPLE

_MADE = np.dtype([*TRIPLE, ("op", "i4")])
# The event's own place among the changes, or NONE if history does not label it; the end of those
# that follow it; the size of its true cascade; and its unit.
_SPAN = np.dtype([("own", "i8"), ("end", "i8"), ("size", "i8"), ("unit", "i8")])

# Events of one block of time are one unit. The longer a block, the less it shares with the next.
_FOLLOWS_A_BLOCK = 4
_OF_EVENT, _OF_TRANSACTION, _OF_BLOCK, _UNIT_KINDS = range(4)
_READ_FOR_ONE_LISTED = 64  # a transaction may repeat one change any number of times


class History(NamedTuple):
    """The changes that followed each event of a batch."""

    spans: Array  # by event
    changes: Array
    order: Array  # sorts `changes` by their fields, and then by place

    @classmethod
    def of(cls, graph: Graph, seqs: Array, follow: int | None, stop: int | None = None) -> Self:
        """Read the graph's history from the first of these events up to the row `stop`."""
        own_rows = graph.rows_of(seqs)
        stop = graph.row_count if stop is None else stop
        rows = _rows_beside(graph, own_rows, follow, stop)
        groups, made = graph.transaction_of[rows], graph.history[rows]
        facts, changes = graph.index.facts[made["fact"]], np.empty(len(rows), _MADE)
        for name, _ in TRIPLE:
            changes[name] = facts[name]
        changes["op"] = made["op"]
        ends = np.searchsorted(groups, groups, side="right")
        units = _UNIT_KINDS * groups.astype(np.int64) + _OF_TRANSACTION
        if follow is not None:
            times = made["time"][groups == NONE]  # these sort first
            ends[: len(times)] = _first_later_than(times, follow)
            block = max(_FOLLOWS_A_BLOCK * follow, 1)
            units[: len(times)] = _UNIT_KINDS * (times // block) + _OF_BLOCK

        history = cls._of_changes(cls.unknown(seqs).spans, changes)
        _, places, known = np.intersect1d(rows, own_rows, return_indices=True)
        spans = history.spans[known]
        spans["own"], spans["end"], spans["unit"] = places, ends[places], units[places]
        spans["size"] = history._sizes(places, ends[places])
        history.spans[known] = spans
        # An event may be given twice.
        _, firsts, same = np.unique(own_rows, return_index=True, return_inverse=True)
        return history._replace(spans=history.spans[firsts[same]])

    @classmethod
    def unknown(cls, seqs: Array) -> Self:
        """For events that history does not label. Each is a unit of its own."""
        spans = np.zeros(len(seqs), _SPAN)
        spans["own"], spans["unit"] = NONE, _UNIT_KINDS * seqs + _OF_EVENT
        return cls._of_changes(spans, np.empty(0, _MADE))

    @classmethod
    def _of_changes(cls, spans: Array, changes: Array) -> Self:
        columns = [changes[name] for name in ("op", "object", "relation", "subject")]
        return cls(spans, changes, np.lexsort(columns))

    @classmethod
    def joined(cls, parts: Sequence["History"]) -> Self:
        tables = {id(part.changes): part.changes for part in parts}
        starts = dict(zip(tables, np.cumsum([0, *map(len, tables.values())]), strict=False))
        spans = np.concatenate([part.spans for part in parts])
        shifts = np.repeat([starts[id(p.changes)] for p in parts], [len(p.spans) for p in parts])
        shifts[spans["own"] == NONE] = 0
        spans["own"] += shifts
        spans["end"] += shifts
        return cls._of_changes(spans, np.concatenate(list(tables.values())))

    @property
    def known(self) -> Array:
        """By event: whether history labels it."""
        return np.asarray(self.spans["own"] != NONE)

    def take(self, places: Array) -> Self:
        return self._replace(spans=self.spans[places])

    def without(self, places: Array) -> Self:
        """With no labels for some events. They stay in their units."""
        spans = self.spans.copy()
        spans["own"][places], spans["end"][places], spans["size"][places] = NONE, 0, 0
        return self._replace(spans=spans)

    def judge(self, changes: Array) -> tuple[Array, Array]:
        """Which changes are in their event's true cascade, and which come later at all."""
        return _judge(self, changes)

    def listed(self, most: int) -> Array:
        """The first `most` changes of each true cascade, sorted by event, all as hop 1."""
        places, subjects = np.arange(len(self.changes)), self.changes["subject"].astype(np.int64)
        by_subject = np.sort(subjects << 32 | places)
        by_object = np.sort(self.changes["object"].astype(np.int64) << 32 | places)
        listed = np.zeros(np.minimum(self.spans["size"], most).sum(), CHANGE)
        return listed[: _list(listed, self, by_subject, by_object, self._previous(), most)]

    def _previous(self) -> Array:
        """For each change, the place at which it was last made before, or NONE."""
        previous, ordered = np.full(len(self.changes), NONE), self.changes[self.order]
        repeats = np.flatnonzero(ordered[1:] == ordered[:-1])
        previous[self.order[repeats + 1]] = self.order[repeats]
        return previous

    def _sizes(self, places: Array, ends: Array) -> Array:
        """The sizes of true cascades, by inclusion and exclusion."""
        previous = self._previous()

        def count(keys: Array, wanted: Array) -> Array:
            return _count_distinct(keys, previous, wanted, places, ends)

        subjects, objects = (self.changes[end].astype(np.int64) for end in ("subject", "object"))
        pairs = subjects << 32 | objects
        facts = np.unique(pairs, return_inverse=True)[1] << 32 | self.changes["relation"]
        subject, object = subjects[places], objects[places]
        named = count(subjects, subject) + count(objects, subject)
        named -= count(pairs, subject << 32 | subject) + count(facts, facts[places])
        onward = count(subjects, object) - count(pairs, object << 32 | subject)
        return np.asarray(named + onward * (subject != object))


def _rows_beside(graph: Graph, own_rows: Array, follow: int | None, stop: int) -> Array:
    """The rows of events that can follow these, by transaction and then in log order."""
    start = int(own_rows.min(initial=stop))
    made, wanted = graph.history[start:stop], np.unique(graph.transaction_of[own_rows])
    groups = graph.transaction_of[start : start + len(made)]
    wanted = wanted[wanted != NONE] if follow is None else wanted
    rows = np.flatnonzero(made["event"] & ~made["withdrawn"] & np.isin(groups, wanted))
    rows = rows[~are_echoes(graph.index, start + rows)]
    return np.asarray(start + rows[np.argsort(groups[rows], kind="stable")])


@kernel
def _first_later_than(times: Array, follow: int) -> Array:
    """For each time, the first place after it that is more than `follow` later, or the end."""
    ends, peaks = np.empty(len(times), np.int64), np.empty(len(times), np.int64)
    count = 0  # of the later places whose times exceed all before them, the nearest last
    for place in range(len(times) - 1, -1, -1):
        while count and times[peaks[count - 1]] <= times[place]:
            count -= 1
        low, high = 0, count
        while low < high:
            middle = (low + high) // 2
            if times[peaks[middle]] - times[place] > follow:
                low = middle + 1
            else:
                high = middle
        ends[place] = peaks[low - 1] if low else len(times)
        peaks[count] = place
        count += 1
    return ends


def _count_distinct(keys: Array, previous: Array, wanted: Array, owns: Array, ends: Array) -> Array:
    """How many distinct changes with each wanted key lie after `owns` and before `ends`."""
    _, numbers = np.unique(np.concatenate([keys, wanted]), return_inverse=True)
    own_codes, wanted_codes = numbers[: len(keys)] << 32, numbers[len(keys) :] << 32
    codes = np.sort(own_codes | np.arange(len(keys)))
    lows, highs = (np.searchsorted(codes, wanted_codes | bound) for bound in (owns + 1, ends))
    repeats = np.flatnonzero(previous != NONE)
    firsts, seconds = (
        np.searchsorted(codes, own_codes[repeats] | at) for at in (previous[repeats], repeats)
    )
    again = np.full(len(keys), NONE)
    again[firsts] = seconds
    return np.asarray(highs - lows - _pairs_within(again, lows, highs, np.argsort(-lows)))


@kernel
def _pairs_within(again: Array, lows: Array, highs: Array, falling: Array) -> Array:
    """For each range, how many of its places come `again` inside it. Uses a Fenwick tree."""
    counts, tree = np.zeros(len(lows), np.int64), np.zeros(len(again) + 1, np.int64)
    entered = len(again)
    for query in falling:
        while entered > lows[query]:
            entered -= 1
            node = again[entered] + 1
            while 0 < node < len(tree):
                tree[node] += 1
                node += node & -node
        node = highs[query]
        while node > 0:
            counts[query] += tree[node]
            node -= node & -node
    return counts


@inner
def in_cascade(event: Record, change: Record) -> bool:
    """Whether a change is of those that count towards an event's recall."""
    if change["subject"] == event["subject"]:
        return bool(change["relation"] != event["relation"] or change["object"] != event["object"])
    return bool(change["object"] == event["subject"] or change["subject"] == event["object"])


@kernel
def _judge(history: History, changes: Array) -> tuple[Array, Array]:
    true, right = np.zeros(len(changes), np.bool_), np.zeros(len(changes), np.bool_)
    for number, one in enumerate(changes):
        span = history.spans[one["event"]]
        wanted = one["subject"], one["relation"], one["object"], one["op"]
        low, high = 0, 0 if span["own"] == NONE else len(history.order)
        while low < high:
            middle = (low + high) // 2
            place = history.order[middle]
            made = history.changes[place]
            there = made["subject"], made["relation"], made["object"], made["op"]
            if there < wanted or (there == wanted and place <= span["own"]):
                low = middle + 1
            else:
                high = middle
                right[number] = there == wanted and place < span["end"]
        true[number] = right[number] and in_cascade(history.changes[span["own"]], one)
    return true, right


@kernel
def _list(
    out: Array, history: History, by_subject: Array, by_object: Array, previous: Array, most: int
) -> int:
    """Merge the three runs of places in which an event's true cascade lies."""
    count, cursors = 0, np.zeros(3, np.int64)
    for event, span in enumerate(history.spans):
        if span["size"] == 0:
            continue
        own, full = history.changes[span["own"]], count + min(span["size"], most)
        entities = np.int64(own["subject"]), np.int64(own["object"]), np.int64(own["subject"])
        runs, last = (by_subject, by_subject, by_object), span["own"]
        for run in range(3):
            cursors[run] = np.searchsorted(runs[run], entities[run] << 32 | last)
        for _ in range(_READ_FOR_ONE_LISTED * most):
            place = span["end"]
            for run in range(3):
                codes, base = runs[run], entities[run] << 32
                if cursors[run] < len(codes) and codes[cursors[run]] == base | last:
                    cursors[run] += 1
                if cursors[run] < len(codes):
                    place = min(place, codes[cursors[run]] - base)
            if place == span["end"] or count == full:
                break
            made, last = history.changes[place], place
            if previous[place] <= span["own"] and in_cascade(own, made):
                row = out[count]
                row["event"], row["op"], row["hop"], row["score"] = event, made["op"], 1, 1
                row["subject"], row["object"] = made["subject"], made["object"]
                row["relation"] = made["relation"]
                count += 1
    return count
