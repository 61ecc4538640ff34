"""The desk answers the page, on the HTTP server's threads.

It keeps no state of its own: all follows from the trainer's store and replica, so from the log.
Until a page asks, it costs the trainer nothing.
"""

import asyncio
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

from prometheus_client.core import Metric

from ripplekg.console.decisions import Decision, effect_of
from ripplekg.console.queue import Queue, facts_in
from ripplekg.console.views import Filter, listing, promise_in
from ripplekg.console.window import Window
from ripplekg.errors import RippleError
from ripplekg.messages import Feedback, UpdateSet
from ripplekg.storage.questions.facts import State, Triple, states_of
from ripplekg.storage.questions.reading import Database
from ripplekg.storage.questions.sets import key_of, published_set
from ripplekg.storage.replica import Replica
from ripplekg.streams.kafka.log import Log

_LOG_SECONDS = 30
_SUGGESTIONS = 20

# Puts feedback on the log, if there is any, and returns when the replica has applied the whole log.
Send = Callable[[Sequence[Feedback]], None]


def log_sender(log: Log, replica: Replica) -> Send:
    """Call it on the trainer's event loop. What it returns is for other threads.

    Feedback goes straight on the log. By way of the feedback topic it could still be in transit
    when the next decision is built, which would then undo it.
    """
    loop = asyncio.get_running_loop()

    async def send(feedback: Sequence[Feedback]) -> None:
        async with asyncio.timeout(_LOG_SECONDS):
            end = await (log.append(feedback) if feedback else log.end())
            while replica.offset < end:
                await asyncio.sleep(0.01)

    return lambda feedback: asyncio.run_coroutine_threadsafe(send(feedback), loop).result()


class Desk:
    def __init__(
        self, replica: Replica, send: Send, metrics: Callable[[], Iterable[Metric]]
    ) -> None:
        assert replica.store
        self._replica, self._send, self._metrics = replica, send, metrics
        self._db = replica.store.cursor()
        self._is_open = True
        self._window = Window()
        self._queue = Queue([], {}, {}, {})
        self._states: dict[Triple, State] = {}
        self._states_at: tuple[int, int, int] | None = None
        self._queue_at: int | None = None
        self._reading, self._deciding = threading.Lock(), threading.Lock()

    def close(self) -> None:
        """Wait for the request that is reading, since DuckDB refuses to close a store in use."""
        with self._reading:
            self._is_open = False

    def listing(self, wanted: Filter) -> dict[str, Any]:
        with self._transaction() as db:
            return listing(self._current_queue(db), wanted) | {
                "promise": promise_in(self._metrics()),
                "starts_after": self._window.starts_after,
            }

    def cascade(self, event_id: str) -> dict[str, Any]:
        with self._transaction() as db:
            queue, one = self._current_queue(db), self._standing_set(db, event_id)
            standings = queue.standings(one, states_of(db, facts_in([one]), self._replica.clock))
        said = queue.said.get(event_id) or Feedback(event_id, [], complete=False)
        return {
            "set": one,
            "standings": [standings[key_of(update)] for update in one.updates],
            "added": [change for change in said.updates if key_of(change) not in standings],
            "complete": said.complete,
        }

    def names(self, kind: str, text: str) -> list[str]:
        """Names to suggest, since a misspelt one would make a new entity."""
        graph, text = self._replica.graph, text.casefold()
        names = (graph.relations if kind == "relation" else graph.entities).names
        return list(islice((name for name in names if text in name.casefold()), _SUGGESTIONS))

    def decide(self, decision: Decision) -> dict[str, Any]:
        """One at a time, and on the whole log, so that none undoes an earlier one."""
        with self._deciding:
            self._send([])
            with self._transaction() as db:
                queue = self._current_queue(db)
                held = {one.event_id: one for one in queue.sets}
                effect = effect_of(decision, queue, lambda id: held.get(id) or self._find(db, id))
            if effect.feedback:
                self._send(effect.feedback)
        return {"events": len(effect.feedback), "undo": effect.undo}

    def _find(self, db: Database, event_id: str) -> UpdateSet | None:
        """History has no update set, but the rejections in its feedback can be taken back."""
        replica = self._replica
        if event_id in replica.feedback and replica.receipts[event_id].backfill:
            return None
        return self._standing_set(db, event_id)

    def _standing_set(self, db: Database, event_id: str) -> UpdateSet:
        if event_id in self._replica.retracted:
            raise RippleError(f"the event {event_id!r} has been retracted")
        return published_set(db, event_id)

    @contextmanager
    def _transaction(self) -> Iterator[Database]:
        with self._reading:
            if not self._is_open:
                raise RippleError("the trainer is stopping")
            self._db.begin()
            try:
                yield self._db
            finally:
                self._db.rollback()

    def _current_queue(self, db: Database) -> Queue:
        replica, window = self._replica, self._window
        window.follow(db)
        [(stored_seq,)] = db.execute("SELECT seq FROM replica").fetchall()
        if self._states_at != (stored_seq, *window.progress):
            self._states = states_of(db, facts_in(window.sets), replica.clock)
            self._states_at, self._queue_at = (stored_seq, *window.progress), None
        if self._queue_at != (offset := replica.offset):
            said = {id: one for id, (_, one) in replica.feedback.copy().items()}
            applied = {id: one.updates for id, (_, one) in replica.applied_sure.copy().items()}
            sets = [one for one in window.sets if one.event_id not in replica.retracted]
            self._queue, self._queue_at = Queue(sets, said, applied, self._states), offset
        return self._queue
