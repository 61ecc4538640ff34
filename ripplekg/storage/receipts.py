"""What the first occurrence of each event's id fixed. Old ones are seldom read, and lie on disk."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ripplekg.storage.arrays import NONE, Array
from ripplekg.storage.graph import Graph
from ripplekg.storage.growing import Growing
from ripplekg.storage.ledger import Ledger
from ripplekg.storage.packed import Strings

_ENTRY = np.dtype([("digest", "u8"), ("row", "i4"), ("backfill", "?")])  # `row` is in the history


class Receipt(NamedTuple):
    seq: int
    digest: int
    time: int
    backfill: bool


class Receipts(Mapping[str, Receipt]):
    """By id, in the order of the log. An event's place is its number in that order, from 0."""

    def __init__(self, graph: Graph, store: Path | None) -> None:
        self._graph = graph
        self._ids, self._entries = Ledger(store), Growing(_ENTRY, store)
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[str]:
        return iter(self.ids(np.arange(self._count)))

    def __getitem__(self, event_id: str) -> Receipt:
        places = self.places([event_id])
        if places[0] == NONE:
            raise KeyError(event_id)
        columns = self.seqs, self.digests, self.times, self.backfilled
        return Receipt(*(column(places).item() for column in columns))

    def places(self, ids: Sequence[str]) -> Array:
        """NONE for an id that has not come."""
        places = self._ids.find(ids)
        return np.where(places < self._count, places, NONE)

    def latest(self, count: int) -> Array:
        return np.arange(max(self._count - count, 0), self._count)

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

    def admit(self, ids: Strings) -> Array:
        """Which of these ids come for the first time. They count once they are `settle`d."""
        highest = np.maximum.accumulate(np.append(self._count - 1, self._ids.enter(ids)))
        return highest[1:] > highest[:-1]

    def settle(self, rows: Array, digests: Array, backfill: Array | bool) -> None:
        """For the ids that have been admitted, once their events are in the graph."""
        entries = self._entries.with_room(len(self._ids))[self._count : len(self._ids)]
        entries["row"], entries["digest"], entries["backfill"] = rows, digests, backfill
        self._count = len(self._ids)

    def _in_history(self, column: str, places: Array) -> Array:
        return np.asarray(self._graph.history[column][self._entries.array["row"][places]])
