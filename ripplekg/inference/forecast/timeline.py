"""The timeline: every add event as two edges, in lists that can be read as of any history row.

The graph's index has one edge for each fact; a forecast needs one for each time that it was seen,
and reads hundreds in a row. A directed relation is 2 * relation + direction, and time is in whole
ticks.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple
from zlib import crc32

import numpy as np

from ripplekg.compiled.arrays import Array, Record, with_room
from ripplekg.compiled.jit import inner, kernel
from ripplekg.compiled.lists import (
    clear_lists,
    entries_for,
    heads_for,
    list_key,
    no_lists,
    prefetch_end,
    prefetch_head,
    push,
    span_below,
)
from ripplekg.compiled.numba_adapter import LANES
from ripplekg.inference.name_rows import NameRows
from ripplekg.storage.graph import Graph, Vocabulary
from ripplekg.storage.index import ADD

# A list holds the edges that leave an entity, or any member of a group, by any relation or by one.
ENTITY, ENTITY_RELATION, GROUP, GROUP_RELATION, RELATION = 1, 2, 3, 4, 5
_LISTS_PER_EVENT, _CHUNK = 10, 16_384
BLOCK = 250_000  # history rows; a forecast reads at most three blocks

MAX_AGE = 1023
SCALES = LANES
DECAY = np.exp(-np.arange(MAX_AGE + 1)[:, None] / [1.5, 7, 30, 300]).astype(np.float32)
DECAY[DECAY < 1e-9] = 0  # denormal numbers are slow

# `number` is the event's history row.
EDGE = np.dtype([("number", "i4"), ("tick", "i4"), ("relation", "i4"), ("other", "i4")])
# Which objects will `entity` have by the directed `relation`, given the first `rows` of history?
# At `time` itself or, if `ahead`, when the two next recur after it.
QUERY = np.dtype(
    [("time", "i8"), *((name, "i4") for name in ("tick", "rows", "entity", "relation", "ahead"))],
    align=True,
)
# Decayed counts of a list up to one of its edges, and the group that most of them lead to.
_TALLY = np.dtype([("counts", "f4", (SCALES,)), ("tick", "i4"), ("home", "i4"), ("votes", "i4")])
WORD_COUNT, WORD_ROWS = 4, 4096
_QUALIFIER = re.compile(r"\(([^()]+)\)$")


class Lists(NamedTuple):
    """The timeline's arrays, in the form that compiled functions take."""

    heads: Array
    edges: Array
    space: Array
    tallies: Array  # four a history row: by direction, for ENTITY and ENTITY_RELATION
    groups: Array  # by entity
    slots: Array  # by entity, scratch space that readers leave zero
    first_row: int


class TickScale(NamedTuple):
    """The unit in which a model counts time."""

    origin: int
    tick: int

    def ticks(self, times: Array) -> Array:
        return np.asarray(
            np.clip((times - self.origin + self.tick // 2) // self.tick, -(2**29), 2**29)
        )


def is_occurrence(history: Array) -> Array:
    """Which rows are add events. Forecasts neither read nor predict deletions and feedback."""
    return np.asarray((history["op"] == ADD) & history["event"])


def _words_of(name: str) -> list[int]:
    """Hashes of a name's form and first words, by which every `Police (...)` is alike."""
    stem, qualified = _QUALIFIER.subn("", name)
    words = stem.lower().split()
    words = [f"{qualified} {min(len(words), 3)}", *words[: WORD_COUNT - 1]]
    return [1 + crc32(word.encode()) % (WORD_ROWS - 1) for word in words]


class Timeline:
    """A graph's add events, listed for forecasts by entity, relation and group.

    `Police (Kenya)`, `Citizen (Kenya)` and `Kenya` form a group; other names stand alone.

    A query reads its own block of history rows and the two before it, without the events that had
    been retracted by then. The lists hold one such scope, and are rebuilt for another.
    """

    def __init__(self, graph: Graph, clock: TickScale, block: int = BLOCK) -> None:
        self.graph, self.clock, self._block = graph, clock, block
        self.words = NameRows(graph.entities.names, WORD_COUNT, _words_of)
        self._groups = Vocabulary()
        self._entity_count = self._withdrawal_count = 0
        self._retractions = np.empty((0, 2), np.int64)  # its history row, and that of its event
        by_entity = np.zeros(16, np.int32), np.zeros(16, np.int32)
        self.lists = Lists(*no_lists(EDGE), np.zeros(16, _TALLY), *by_entity, first_row=0)
        self._scope, self._row_count = (0, 0), 0

    def _clear(self, scope: tuple[int, int]) -> None:
        """The arrays stay, since new memory is slow at its first touch."""
        clear_lists(self.lists.heads, self.lists.space)
        self.lists.tallies[: 4 * (self._row_count - self._scope[0])].view(np.uint8).fill(0)
        self.lists = self.lists._replace(first_row=scope[0])
        self._scope, self._row_count = scope, scope[0]

    def catch_up(self) -> None:
        """Take in the names and retractions that the graph has gained."""
        while names := self.graph.entities.names[self._entity_count : self._entity_count + _CHUNK]:
            count = self._entity_count + len(names)
            groups, slots = with_room(self.lists.groups, count), with_room(self.lists.slots, count)
            groups[self._entity_count : count] = self._groups.numbers(
                [match[1] if (match := _QUALIFIER.search(name)) else name for name in names]
            )
            self.lists = self.lists._replace(groups=groups, slots=slots)
            self._entity_count = count
        if withdrawals := self.graph.withdrawals[self._withdrawal_count :]:
            rows, seqs = np.array(withdrawals).T
            undone = self.graph.rows_of(seqs)
            found = np.column_stack((rows, undone))[is_occurrence(self.graph.history[undone])]
            self._retractions = np.concatenate((self._retractions, found))
            self._withdrawal_count += len(withdrawals)

    def visit(self, rows: Array) -> Iterator[Array]:
        """Places among queries of these `rows`, in parts. The lists are ready for each in turn."""
        firsts = np.maximum(rows.astype(np.int64) // self._block - 2, 0) * self._block
        scopes = firsts << 32 | np.searchsorted(self._retractions[:, 0], rows)
        for scope in sorted(set(scopes.tolist())):
            places = np.flatnonzero(scopes == scope)
            self.hold(int(rows[places].max()), divmod(scope, 1 << 32))
            yield places

    def hold(self, rows: int, scope: tuple[int, int] = (0, 0)) -> None:
        """Fill the lists up to `rows`. A scope is a first row and a count of retractions."""
        if scope != self._scope:
            self._clear(scope)
        while self._row_count < rows:
            chunk = self.graph.history[self._row_count : min(rows, self._row_count + _CHUNK)]
            places = np.flatnonzero(is_occurrence(chunk))
            if scope[1]:
                retracted = self._retractions[: scope[1], 1]
                places = places[~np.isin(self._row_count + places, retracted)]
            self._reserve(len(chunk), rows - scope[0])
            _append(
                self.lists,
                self._row_count + places,
                self.graph.index.facts[chunk["fact"][places]],
                self.clock.ticks(chunk["time"][places]),
            )
            self._row_count += len(chunk)

    def queries_after(self, rows: Array) -> Array:
        """For the event in each history row: what follows when its subject and relation recur?"""
        events = self.graph.history[rows]
        facts = self.graph.index.facts[events["fact"]]
        queries = np.zeros(len(rows), QUERY)
        queries["time"], queries["tick"] = events["time"], self.clock.ticks(events["time"])
        queries["entity"], queries["relation"] = facts["subject"], 2 * facts["relation"]
        queries["rows"], queries["ahead"] = rows + 1, 1
        return queries

    def _reserve(self, count: int, rows: int) -> None:
        """For `count` more rows now, and `rows` in all."""
        if rows > _CHUNK:  # a later copy would stall the stream, and unused room is free
            rows = max(rows, 3 * BLOCK)
        old = self.lists
        self.lists = old._replace(
            heads=heads_for(old.heads, old.space, _LISTS_PER_EVENT * count),
            edges=entries_for(old.edges, old.space, _LISTS_PER_EVENT * rows),
            tallies=with_room(old.tallies, 4 * rows),
        )


@inner
def span_of(lists: Lists, kind: int, first: int, second: int, rows: int) -> tuple[int, int]:
    """Where in `edges` a list starts and ends, given the first `rows` of history."""
    return span_below(lists.heads, lists.edges, list_key(kind, first, second), rows)


@inner
def age_of(tick: int, now: int) -> int:
    """The age of a tick. One after `now`, as when an event comes late, counts as just seen."""
    return min(max(now - tick, 0), MAX_AGE)


@inner
def tally_place(lists: Lists, kind: int, edge: Record) -> int:
    row = edge["number"] - lists.first_row
    return int(4 * row + 2 * (edge["relation"] & 1) + kind - ENTITY)


@inner
def tally_of(lists: Lists, kind: int, edge: Record) -> Record:
    return lists.tallies[tally_place(lists, kind, edge)]


@inner
def _count(lists: Lists, kind: int, place: int, is_first: bool) -> None:
    edge = lists.edges[place]
    tally, group = tally_of(lists, kind, edge), lists.groups[edge["other"]]
    before = tally if is_first else tally_of(lists, kind, lists.edges[place - 1])
    now = edge["tick"] if is_first else max(before["tick"], edge["tick"])
    for scale in range(SCALES):
        kept = before["counts"][scale] * DECAY[age_of(before["tick"], now), scale]
        tally["counts"][scale] = kept + DECAY[age_of(edge["tick"], now), scale]
    tally["tick"] = now
    # Boyer and Moore's majority vote.
    tally["home"] = before["home"] if before["votes"] else group
    tally["votes"] = before["votes"] + (1 if tally["home"] == group else -1)


@inner
def _list_of(lists: Lists, kind: int, fact: Record, direction: int) -> int:
    entity = fact["object"] if direction else fact["subject"]
    first = entity if kind < GROUP else lists.groups[entity] if kind < RELATION else 0
    return list_key(kind, first, 0 if kind in (ENTITY, GROUP) else 2 * fact["relation"] + direction)


@kernel
def _append(lists: Lists, rows: Array, facts: Array, ticks: Array) -> None:
    for side in range(2 * len(rows)):
        event, direction = side >> 1, side & 1
        fact, near, far = facts[event], min(event + 2, len(rows) - 1), min(event + 4, len(rows) - 1)
        for kind in range(ENTITY, RELATION + 1):
            prefetch_head(lists.heads, _list_of(lists, kind, facts[far], direction))
            prefetch_end(lists.heads, lists.edges, _list_of(lists, kind, facts[near], direction))
            key = _list_of(lists, kind, fact, direction)
            start, place = push(lists.heads, lists.edges, lists.space, key, rows[event])
            edge = lists.edges[place]
            edge["tick"], edge["relation"] = ticks[event], 2 * fact["relation"] + direction
            edge["other"] = fact["subject"] if direction else fact["object"]
            if kind < GROUP:
                _count(lists, kind, place, place == start)
