"""The feed of the changes topic: each fact that really entered or left the graph, and why.

It is a function of the log alone, so that after a crash it repeats itself exactly. Rows of
format 1 keep the clock that they were published by, so an upgraded trainer knows what its consumers
hold, and the first row of format 2 brings them whatever the two clocks differ by.
"""

import heapq
from array import array
from collections.abc import Iterator
from itertools import islice

import numpy as np

from ripplekg.messages import Cause, GraphChange
from ripplekg.storage.index import WITHDRAW
from ripplekg.storage.replica import Replica
from ripplekg.storage.store import Store
from ripplekg.storage.tables import FORMAT_1_SEQ, FORMAT_1_TIME
from ripplekg.times import FOREVER, format_time

_ROWS_AT_ONCE = 20_000
_CHANGES_AT_ONCE = 50_000  # one row can bring millions, when lifetimes are set on a large graph
_ENDED, _HOLDS, _LAPSED = range(3)

_CAUSES = f"""
SELECT seq, id, 'event', {FORMAT_1_TIME} FROM events WHERE seq BETWEEN $1 AND $2
UNION ALL SELECT seq, event_id, if(automatic, 'sure', 'feedback'), NULL FROM feedback
WHERE seq BETWEEN $1 AND $2
UNION ALL SELECT seq, event_id, 'retraction', NULL FROM retractions WHERE seq BETWEEN $1 AND $2
"""


class ChangeFeed:
    """Walks the graph's history. Rows before `published_rows` only rebuild its state."""

    def __init__(self, replica: Replica, store: Store, published_rows: int) -> None:
        self._replica, self._store, self._published_rows = replica, store, published_rows
        self.rows = 0
        self._clock = -FOREVER
        self._lifetimes: dict[str, int] = {}
        self._last_seen, self._lapsed_at = array("q"), array("q")  # by fact
        self._states = bytearray()
        self._pending: Iterator[GraphChange] = iter(())
        self._expiries: list[tuple[int, int]] = []

    def advance(self) -> list[GraphChange]:
        """Some more changes, of rows that the store has committed. `rows` counts the whole ones."""
        if not (changes := list(islice(self._pending, _CHANGES_AT_ONCE))):
            self._pending = self._walk()
            changes = list(islice(self._pending, _CHANGES_AT_ONCE))
        return changes

    def _walk(self) -> Iterator[GraphChange]:
        rows = self._replica.graph.history[self.rows : self.rows + _ROWS_AT_ONCE]
        rows = rows[: np.searchsorted(rows["seq"], self._store.position().seq, side="right")]
        if not len(rows):
            return
        span = [int(rows["seq"][0]), int(rows["seq"][-1])]
        causes = {seq: rest for seq, *rest in self._store.query(_CAUSES, span)}
        more = max(int(rows["fact"].max()) + 1 - len(self._states), 0)
        self._last_seen.extend([0] * more)
        self._lapsed_at.extend([0] * more)
        self._states += bytes(more)
        fields = rows[["seq", "time", "fact", "op", "live"]].tolist()
        lasts = self._replica.graph.last_asserted(rows).tolist()
        clocks = self._replica.clocks(rows["seq"]).tolist()
        format_1_seq = self._store.marks.get(FORMAT_1_SEQ, 0)
        for (seq, time, fact, op, live), last, clock in zip(fields, lasts, clocks, strict=True):
            event_id, cause, reached = causes[seq]
            activation = self._replica.activation_at(seq)
            lifetimes = activation.lifetimes if activation else {}
            if seq <= format_1_seq:
                clock = self._clock if reached is None else max(self._clock, reached)
            is_news = self.rows >= self._published_rows
            for other, is_live in self._follow_clock(clock, lifetimes):
                if is_news:
                    when = time if clock == -FOREVER else clock  # if no event is left
                    yield self._change(other, is_live, when, seq, "lifetime", None)
            if self._assert(fact, live, last) and is_news:
                why: Cause = "correction" if op == WITHDRAW and cause == "feedback" else cause
                yield self._change(fact, self._holds(fact), time, seq, why, event_id)
            self.rows += 1

    def _holds(self, fact: int) -> bool:
        return self._states[fact] == _HOLDS

    def _assert(self, fact: int, live: bool, last: int) -> bool:
        """Returns whether the fact entered or left."""
        held = self._holds(fact)
        self._states[fact], self._last_seen[fact] = _HOLDS if live else _ENDED, last
        if live:
            self._schedule(fact)
        return held != self._holds(fact)

    def _expiry(self, fact: int) -> int:
        if not self._lifetimes:
            return FOREVER
        _, relation, _ = self._replica.graph.names_of(fact)
        lifetime = self._lifetimes.get(relation, self._lifetimes.get("*"))
        return FOREVER if lifetime is None else self._last_seen[fact] + lifetime

    def _schedule(self, fact: int) -> None:
        expiry = self._expiry(fact)
        if expiry <= self._clock:
            self._states[fact], self._lapsed_at[fact] = _LAPSED, expiry
        elif expiry != FOREVER:
            heapq.heappush(self._expiries, (expiry, fact))

    def _follow_clock(self, clock: int, lifetimes: dict[str, int]) -> Iterator[tuple[int, bool]]:
        """The facts that lapse or come back, as the clock moves or the lifetimes change."""
        has_gone_back, self._clock = clock < self._clock, clock
        if lifetimes != self._lifetimes:
            self._lifetimes, self._expiries = lifetimes, []
            for fact, before in enumerate(self._states):
                if before != _ENDED:
                    self._states[fact] = _HOLDS
                    self._schedule(fact)
                    if self._states[fact] != before:
                        yield fact, before == _LAPSED
        elif has_gone_back and lifetimes:
            is_lapsed = np.array(self._states) == _LAPSED
            for fact in np.flatnonzero(is_lapsed & (np.array(self._lapsed_at) > clock)).tolist():
                self._states[fact] = _HOLDS
                self._schedule(fact)
                yield fact, True
        while self._expiries and self._expiries[0][0] <= self._clock:
            _, fact = heapq.heappop(self._expiries)
            if self._holds(fact) and self._expiry(fact) <= self._clock:
                self._schedule(fact)
                yield fact, False

    def _change(
        self, fact: int, live: bool, time: int, seq: int, cause: Cause, event_id: str | None
    ) -> GraphChange:
        subject, relation, object = self._replica.graph.names_of(fact)
        return GraphChange(
            op="add" if live else "delete",
            subject=subject,
            relation=relation,
            object=object,
            time=format_time(time),
            seq=seq,
            cause=cause,
            event_id=event_id,
        )
