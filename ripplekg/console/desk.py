"""The desk answers the page, on the HTTP server's threads.

It keeps no state of its own: all follows from the trainer's store and replica, so from the log.
Until a page asks, it costs the trainer nothing.
"""

import asyncio
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import islice
from typing import Any

from msgspec import UNSET
from prometheus_client.core import Metric

from ripplekg.console.decisions import Decision, Published, Result, effect_of
from ripplekg.console.views import Filter, listing, promise_in
from ripplekg.console.window import Window
from ripplekg.errors import RippleError
from ripplekg.messages import Feedback, UpdateSet
from ripplekg.storage.questions.endings import Ending, EndRule, endings_at
from ripplekg.storage.questions.facts import Selection, states_of, unknown_names
from ripplekg.storage.questions.queue import Aftermath, Queue
from ripplekg.storage.questions.reading import Database
from ripplekg.storage.questions.sets import key_of, published_set
from ripplekg.storage.questions.text import fact_text
from ripplekg.storage.replica import Replica
from ripplekg.streams.kafka.log import Log

_LOG_SECONDS = 30
_SUGGESTIONS = 20
_RESULTS_KEPT = 200

# Puts feedback on the log, if there is any, and returns when the replica has applied the whole log.
Send = Callable[[Sequence[Feedback]], None]


class Stopping(RippleError):
    """The desk has closed. The request may be sent again."""


class UnknownName(RippleError):
    """An added update names something that the graph does not know, and may be misspelt."""


def log_sender(log: Log, replica: Replica) -> Send:
    """Call it on the trainer's event loop. What it returns is for other threads.

    Feedback goes straight on the log. By way of the feedback topic it could still be in transit
    when the next decision is built, which would then undo it.
    """
    loop = asyncio.get_running_loop()
    appending: asyncio.Task[int] | None = None

    async def send(feedback: Sequence[Feedback]) -> None:
        nonlocal appending
        async with asyncio.timeout(_LOG_SECONDS):
            # Feedback that Kafka did not confirm in time may still arrive, so it is waited for.
            if appending:
                await asyncio.wait([appending])
            if feedback:
                appending = asyncio.create_task(log.append(feedback))
            end = await (asyncio.shield(appending) if feedback and appending else log.end())
            while replica.offset < end:
                await asyncio.sleep(0.01)

    return lambda feedback: asyncio.run_coroutine_threadsafe(send(feedback), loop).result()


class Desk:
    def __init__(
        self, replica: Replica, send: Send, metrics: Callable[[], Iterable[Metric]], rule: EndRule
    ) -> None:
        assert replica.store
        self._replica, self._send, self._metrics = replica, send, metrics
        self._db = replica.store.cursor()
        self._is_open = True
        self._window = Window()
        self._rule = rule
        self._endings: dict[int, Ending] = {}
        self._aftermath = Aftermath({}, [])
        self._queue = Queue([], {}, self._aftermath, {}, {})
        self._results: OrderedDict[str, Result] = OrderedDict()  # by the decision's id
        self._read_at: tuple[int, ...] | None = None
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
            if event_id not in queue.standings:
                queue = self._queue_of([one], *self._read(db, [one]))
        if (standings := queue.standings.get(event_id)) is None:
            raise RippleError(f"the event {event_id!r} has been retracted")
        said = queue.said.get(event_id) or Feedback(event_id, [], complete=False)
        return {
            "set": one,
            "standings": [standings[key_of(update)] for update in one.updates],
            "added": [change for change in said.updates if key_of(change) not in standings],
            "complete": said.complete,
            "from_history": one.seq in queue.endings,
        }

    def names(self, kind: str, text: str) -> list[str]:
        """Names to suggest, since a misspelt one would make a new entity."""
        graph, text = self._replica.graph, text.casefold()
        names = (graph.relations if kind == "relation" else graph.entities).names
        return list(islice((name for name in names if text in name.casefold()), _SUGGESTIONS))

    def catch_up(self) -> None:
        """Return once the whole log has been applied, which shows that Kafka answers."""
        self._send([])

    def decide(self, decision: Decision) -> Result:
        """Carry out decisions one at a time and on the whole log, so that none undoes another."""
        with self._deciding:
            self.catch_up()
            with self._transaction() as db:
                queue = self._current_queue(db)
                held = {
                    one.event_id: Published(one, queue.endings.get(one.seq)) for one in queue.sets
                }
                find = cache(lambda id: held.get(id) or self._find(db, id))
                feedback, result = effect_of(decision, queue, find)
                self._check_additions(db, decision, find)
            if not feedback:
                return self._results.get(decision.id or "", result)
            if decision.id:
                self._results[decision.id] = result
                if len(self._results) > _RESULTS_KEPT:
                    self._results.popitem(last=False)
            self._send(feedback)
        return result

    def _check_additions(
        self, db: Database, decision: Decision, find: Callable[[str], Published | None]
    ) -> None:
        """Refuse an update typed in by hand if it misspells a name or deletes what never was."""
        for ruling in decision.rulings:
            change, event_id = ruling.change, ruling.event_id
            found = find(event_id) if event_id and ruling.verdict == "accepted" else None
            if not (found and found.update_set) or ruling.replaces is not UNSET:
                continue
            if (key := key_of(change)) in map(key_of, found.update_set.updates):
                continue
            if change.op == "delete" and not states_of(db, [key[1:]], self._replica.clock):
                raise RippleError(f"the graph has never had the fact {fact_text(change)}")
            if not decision.new_names and (remarks := unknown_names(db, Selection(None, *key[1:]))):
                raise UnknownName("; ".join(remarks))

    def _find(self, db: Database, event_id: str) -> Published | None:
        """History has no update set, but the rejections in its feedback can be taken back."""
        replica = self._replica
        if event_id in replica.retracted:
            return None
        if event_id in replica.feedback and replica.receipts[event_id].backfill:
            return Published(None, None)
        one = published_set(db, event_id)
        return Published(one, endings_at(db, [one.seq], self._rule, replica.clock).get(one.seq))

    def _standing_set(self, db: Database, event_id: str) -> UpdateSet:
        if event_id in self._replica.retracted:
            raise RippleError(f"the event {event_id!r} has been retracted")
        return published_set(db, event_id)

    @contextmanager
    def _transaction(self) -> Iterator[Database]:
        with self._reading:
            if not self._is_open:
                raise Stopping("the trainer is stopping")
            self._db.begin()
            try:
                yield self._db
            finally:
                self._db.rollback()

    def _current_queue(self, db: Database) -> Queue:
        replica, window = self._replica, self._window
        window.follow(db)
        [(stored_seq, stored_offset)] = db.execute(
            "SELECT seq, next_offset FROM replica"
        ).fetchall()
        # A record that takes no seq, such as a heartbeat, can still end a transaction.
        is_waiting = not all(one.has_ended for one in self._endings.values())
        if self._read_at != (
            progress := (stored_seq, stored_offset * is_waiting, *window.progress)
        ):
            self._endings, self._aftermath = self._read(db, window.sets)
            self._read_at, self._queue_at = progress, None
        if self._queue_at != (offset := replica.offset):
            self._queue = self._queue_of(window.sets, self._endings, self._aftermath)
            self._queue_at = offset
        return self._queue

    def _read(self, db: Database, sets: list[UpdateSet]) -> tuple[dict[int, Ending], Aftermath]:
        replica, follows = self._replica, self._rule.follow is not None
        seqs = [one.seq for one in sets if follows or one.event.transaction]
        endings = endings_at(db, seqs, self._rule, replica.clock) if seqs else {}
        return endings, Aftermath.of(db, sets, endings, replica.feedback.copy(), replica.clock)

    def _queue_of(
        self, sets: list[UpdateSet], endings: dict[int, Ending], aftermath: Aftermath
    ) -> Queue:
        replica = self._replica
        applied = {id: one.updates for id, (_, one) in replica.applied_sure.copy().items()}
        # A retracted event that has come again has a new seq, and its old one no ending.
        sets = [
            one
            for one in sets
            if one.event_id not in replica.retracted
            and (one.seq in endings or not one.event.transaction)
        ]
        return Queue(sets, endings, aftermath, replica.feedback.copy(), applied)
