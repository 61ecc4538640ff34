"""Brings facts in a database to their states, in an order that survives a kill at any point."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

import pyarrow as pa

from ripplekg.storage.questions.facts import Triple
from ripplekg.streams.sinks.sync.journal import UNSURE, Journal, Written
from ripplekg.streams.sinks.sync.target import Target

_FACTS_AT_ONCE = 2000


class State(NamedTuple):
    fact: Triple
    live: bool
    seq: int  # of its latest change


class Writer:
    def __init__(self, target: Target, journal: Journal) -> None:
        self._target, self.journal = target, journal
        self.added = self.deleted = 0

    def write(self, states: Iterable[State]) -> set[bytes]:
        """Write these states, one a fact, but for those that are there. Returns all digests."""
        digests: set[bytes] = set()
        keyed = ((self._target.digest(state.fact), state) for state in states)
        wanted = ((digest, state) for digest, state in keyed if digest)
        while batch := dict(islice(wanted, _FACTS_AT_ONCE)):
            digests.update(batch)
            known = self.journal.find(list(batch))
            self._write({k: one for k, one in batch.items() if not _is_done(one, known.get(k))})
        return digests

    def write_all(self, graph: pa.Table) -> None:
        """Write the whole graph, and delete what was written earlier and is unknown to it."""
        digests = self.write(_states_in(graph))
        if strays := self.journal.live() - digests:
            self._target.delete_by_digest(strays)
            self.deleted += len(strays)
        self.journal.keep_only(digests)

    def _write(self, batch: dict[bytes, State]) -> None:
        if not batch:
            return
        adds = [one.fact for one in batch.values() if one.live]
        deletes = [one.fact for one in batch.values() if not one.live]
        # 1. Note that these may be in the database, so that none is ever left there unknown.
        self.journal.note(Written(digest, True, UNSURE) for digest in batch)
        # 2. Write them. After a kill this is done again, which changes nothing.
        self._target.write(adds, deletes)
        # 3. Note what they are.
        self.journal.note(Written(digest, one.live, one.seq) for digest, one in batch.items())
        self.added, self.deleted = self.added + len(adds), self.deleted + len(deletes)


def _is_done(state: State, written: tuple[bool, int] | None) -> bool:
    """A delete is never repeated, since the user may have put the same data there anew."""
    return written is not None and written[0] == state.live and written[1] >= state.seq


def _states_in(graph: pa.Table) -> Iterator[State]:
    batches = ([column.to_pylist() for column in part] for part in graph.to_batches(10_000))
    rows = chain.from_iterable(zip(*columns, strict=True) for columns in batches)
    return (State((s, r, o), live, seq) for s, r, o, live, seq in rows)
