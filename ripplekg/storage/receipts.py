"""What the first occurrence of each event's id fixed. Old ones are seldom read, and lie on disk."""

from array import array
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ripplekg.compiled.arrays import NONE, Array
from ripplekg.compiled.growing import Growing
from ripplekg.compiled.interner import Interner
from ripplekg.compiled.packed import Strings
from ripplekg.storage.graph import Graph

_ENTRY = np.dtype([("digest", "u8"), ("row", "i4"), ("backfill", "?")])  # `row` is in the history


class Receipt(NamedTuple):
    """What an event's first occurrence fixed. A repeat of its id is checked against it."""

    seq: int
    digest: int
    time: int
    backfill: bool


class Receipts(Mapping[str, Receipt]):
    """The receipt of each event id, in the order of the log.

    An id's place is its number by first occurrence, from 0. An event that comes back after a
    retraction keeps its place, and gets a new receipt.
    """

    def __init__(self, graph: Graph, store: Path | None) -> None:
        self._graph = graph
        self._ids, self._entries = Interner(store), Growing(_ENTRY, store)
        self._count = 0
        self._returned = array("q")  # the places of events that came back

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[str]:
        return iter(self.ids(self.latest(self._count)))

    def __getitem__(self, event_id: str) -> Receipt:
        places = self.places([event_id])
        if places[0] == NONE:
            raise KeyError(event_id)
        columns = self.seqs, self.digests, self.times, self.backfilled
        return Receipt(*(column(places).item() for column in columns))

    def places(self, ids: Sequence[str]) -> Array:
        """Look up each id's place, or NONE if it has not come."""
        places = self._ids.find(ids)
        return np.where(places < self._count, places, NONE)

    def latest(self, count: int) -> Array:
        """The places of the last so many events, in the order of the log."""
        places = np.arange(max(self._count - count, 0), self._count)
        if self._returned and count:
            places = np.union1d(places, self._returned)
            places = places[np.argsort(self._entries.array["row"][places])[-count:]]
        return places

    def ids(self, places: Array) -> list[str]:
        return self._ids.strings(places)

    def seqs(self, places: Array) -> Array:
        return self._in_history("seq", places).astype(np.int64)

    def times(self, places: Array) -> Array:
        return self._in_history("time", places)

    def digests(self, places: Array) -> Array:
        return self._entries.array["digest"][places]

    def backfilled(self, places: Array) -> Array:
        return self._entries.array["backfill"][places]

    def admit(self, ids: Strings) -> tuple[Array, Array]:
        """Give these ids their places, and say which are new. They count only after `settle`."""
        places = self._ids.enter(ids)
        highest = np.maximum.accumulate(np.append(self._count - 1, places))
        return places, highest[1:] > highest[:-1]

    def settle(self, places: Array, rows: Array, digests: Array, backfill: Array | bool) -> None:
        """Write the receipts of admitted ids, once their events are in the graph."""
        if len(places) > len(self._ids) - self._count:
            highest = np.maximum.accumulate(np.append(self._count - 1, places))
            self._returned.extend(places[highest[1:] == highest[:-1]].tolist())
        entries = self._entries.with_room(len(self._ids))
        for name, column in (("row", rows), ("digest", digests), ("backfill", backfill)):
            entries[name][places] = column
        self._count = len(self._ids)

    def _in_history(self, column: str, places: Array) -> Array:
        return np.asarray(self._graph.history[column][self._entries.array["row"][places]])
