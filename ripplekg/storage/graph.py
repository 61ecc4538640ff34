"""The in-memory graph: names, and the index that grows with the log."""

import threading
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ripplekg.compiled.arrays import NONE, Array, table_for, with_room
from ripplekg.compiled.interner import Interner
from ripplekg.compiled.lists import USED, entries_for, heads_for, no_lists
from ripplekg.compiled.packed import Packed, Shelf, Strings
from ripplekg.errors import RippleError
from ripplekg.messages import Op, encoder
from ripplekg.storage.index import (
    ASSERTION,
    ENTRY,
    FACT,
    HISTORY,
    LISTS_AN_ASSERTION,
    REPEAT,
    WITHDRAW,
    Index,
    append,
    enter_facts,
    rows_until,
    views_of,
)
from ripplekg.times import FOREVER

OPS: tuple[Op, Op] = ("add", "delete")
OP_CODES = {name: code for code, name in enumerate(OPS)}

MANY = 256  # from so many rows on, it pays to handle names as Arrow arrays

_CHUNK = 16_384
_MOST_SEQS, _MOST_ENTRIES = 2**31 - 1, 2**32  # what the index's fields can count

_naming = threading.Lock()  # a model may be loaded, and add its relations, while the graph grows


class Vocabulary(dict[str, int]):
    """Numbers names in the order in which they are first looked up with `[]`."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self._encoded, self._encoded_count = Shelf(), 0
        # A faster way to the same numbers.
        self._interner, self._by_interner = Interner(), np.zeros(16, np.int32)

    def __missing__(self, name: str) -> int:
        with _naming:
            if name not in self:
                self.names.append(name)
                self[name] = len(self.names) - 1
        return self[name]

    def numbers(self, *columns: Strings) -> Array:
        """Number the names, row by row. One that is new gets the next number."""
        if len(columns[0]) < MANY and not isinstance(columns[0], pa.Array):
            names = chain.from_iterable(zip(*columns, strict=True))
            return np.fromiter(map(self.__getitem__, names), np.int32)
        start, entries = len(self._interner), self._interner.enter(*columns)
        new = np.arange(start, len(self._interner))
        self._by_interner = with_room(self._by_interner, len(self._interner))
        self._by_interner[new] = [self[name] for name in self._interner.strings(new)]
        return np.asarray(self._by_interner[entries])

    def encoded(self, guests: Sequence[str] = ()) -> Packed:
        """Each name in JSON, by number. `guests` follow the last, until the next call."""
        while names := self.names[self._encoded_count : self._encoded_count + _CHUNK]:
            self._encode(names)
            self._encoded_count += len(names)
        if guests:
            self._encode(guests)
        return self._encoded.packed

    def _encode(self, names: Sequence[str]) -> None:
        first, end = self._encoded_count, self._encoded_count + len(names)
        more = Packed.of([encoder.encode(name).decode() for name in names])
        bounds, text = self._encoded.with_room(first, more)
        bounds[first : end + 1] = bounds[first] + more.bounds
        text[bounds[first] : bounds[end]] = more.text[: more.bounds[-1]]


class Assertions(NamedTuple):
    """Columns of assertions, in log order. `index.ASSERTION` explains them."""

    seq: Sequence[int] | Array
    op: Sequence[int] | Array
    subject: Strings
    relation: Strings
    object: Strings
    time: Sequence[int] | Array
    withdraws: Sequence[int] | Array
    event: Sequence[bool] | Array | bool = True


class Graph:
    """Every fact and its history, which can be read as it stood at any seq.

    Entity numbers follow from the log alone, so only `extend` may add to `entities`. Models and
    rule packs add their own relations, so no result may depend on relation numbers.
    """

    def __init__(self) -> None:
        self.entities = Vocabulary()
        self.relations = Vocabulary()
        self.transactions = Interner()  # numbered in the order of their first events
        self._transaction_of = np.zeros(16, np.int32)
        self.row_count = 0
        self.fact_count = 0
        self.withdrawals: list[tuple[int, int]] = []  # each one's row, and the seq that it undoes
        rest = (np.zeros(16, kind) for kind in (FACT, HISTORY, REPEAT))
        self.index = Index(*no_lists(ENTRY), table_for(0), *rest)

    def extend(self, assertions: Assertions) -> None:
        rows = np.empty(len(assertions.seq), ASSERTION)
        for column in ("seq", "op", "time", "withdraws", "event"):
            rows[column] = getattr(assertions, column)
        # Interleaved, so that numbering does not depend on where a batch ends.
        numbers = self.entities.numbers(assertions.subject, assertions.object)
        rows["subject"], rows["object"] = numbers[0::2], numbers[1::2]
        rows["relation"] = self.relations.numbers(assertions.relation)
        for place in np.flatnonzero(rows["op"] == WITHDRAW).tolist():
            self.withdrawals.append((self.row_count + place, int(rows["withdraws"][place])))
        self._transaction_of = with_room(self._transaction_of, self.row_count + len(rows))
        self._transaction_of[self.row_count : self.row_count + len(rows)] = NONE
        for start in range(0, len(rows), _CHUNK):
            chunk = rows[start : start + _CHUNK]
            self.make_room(len(chunk))
            heads = heads_for(self.index.heads, self.index.space, LISTS_AN_ASSERTION * len(chunk))
            self.index = self.index._replace(heads=heads)
            self.fact_count = append(self.index, self.row_count, self.fact_count, chunk)
            self.row_count += len(chunk)
            if chunk[-1]["seq"] > _MOST_SEQS or self.index.space[USED] > _MOST_ENTRIES:
                raise RippleError(f"the graph is full, at {self.row_count:,} assertions")

    @property
    def history(self) -> Array:
        return self.index.history[: self.row_count]

    @property
    def transaction_of(self) -> Array:
        """By history row, the number of its event's transaction, or NONE."""
        return self._transaction_of[: self.row_count]

    def join_transactions(self, rows: Array, names: Strings) -> Array:
        """Say which transactions these events' rows belong to. Returns the numbers of those."""
        self._transaction_of[rows] = numbers = self.transactions.enter(names)
        return numbers

    def names_of(self, fact: int) -> tuple[str, str, str]:
        subject, relation, object, *_ = self.index.facts[fact].item()
        entities = self.entities.names
        return entities[subject], self.relations.names[relation], entities[object]

    def rows_of(self, seqs: Array) -> Array:
        """The last history row at or before each seq."""
        return rows_until(self.history, np.ascontiguousarray(seqs, np.int64)) - 1

    def views_after(self, rows: Array, times: Array) -> Array:
        """The graph as it stood just after each history row, with ages counted up to each time."""
        return views_of(self.history, rows.astype(np.int64) + 1, np.array(times, np.int64))

    def last_asserted(self, rows: Array) -> Array:
        """For rows of `history`, the latest time at which each one's fact had been asserted."""
        repeated = self.index.repeats["last"][rows["repeat"]]
        return np.where(rows["repeat"] == NONE, rows["time"], repeated)

    def lifetimes(self, by_name: Mapping[str, int]) -> Array:
        """Each relation's lifetime, by number. The name `*` stands for all that are not named."""
        lifetimes = np.full(len(self.relations), by_name.get("*", FOREVER), np.int64)
        for name, lifetime in by_name.items():
            if name in self.relations:
                lifetimes[self.relations[name]] = lifetime
        return lifetimes

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the graph without the unused ends of its arrays."""
        sizes = self._sizes(1) | {"entries": int(self.index.space[USED])}
        used = {name: getattr(self.index, name)[:size] for name, size in sizes.items()}
        index = self.index._replace(**used)
        return vars(self) | {"index": index, "_transaction_of": self.transaction_of}

    def make_room(self, more: int) -> None:
        """Grow the arrays to hold so many more assertions. Unused room takes no memory."""
        # One at a time, so that only one is ever held twice.
        for name, size in self._sizes(more).items():
            if size > len(array := getattr(self.index, name)):
                self.index = self.index._replace(**{name: with_room(array, size)})
        total = LISTS_AN_ASSERTION * (self.row_count + more)
        entries = entries_for(self.index.entries, self.index.space, total)
        slots = table_for(self.fact_count + more, self.index.slots)
        is_new = slots is not self.index.slots
        self.index = self.index._replace(entries=entries, slots=slots)
        if is_new:
            enter_facts(self.index, self.fact_count)

    def _sizes(self, more: int) -> dict[str, int]:
        rows, facts = self.row_count + more, self.fact_count
        return {"history": rows, "facts": facts + more, "repeats": rows - facts}
