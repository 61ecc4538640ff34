"""A replica: what one process knows from applying the log, in memory and in its store."""

from array import array
from collections.abc import KeysView, Sequence
from itertools import compress
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from ripplekg.compiled.arrays import NONE, Array, with_room
from ripplekg.compiled.packed import Strings, as_arrow
from ripplekg.messages import Activation, Change, Event, Feedback, LogRecord, Origin, encoder
from ripplekg.storage.activations import Activations
from ripplekg.storage.clock import Clock
from ripplekg.storage.feedback_gate import WaitingFeedback, is_replay, logged_offset
from ripplekg.storage.graph import MANY, OP_CODES, Assertions, Graph
from ripplekg.storage.index import WITHDRAW
from ripplekg.storage.receipts import Receipts
from ripplekg.storage.retractions import Retractions
from ripplekg.storage.standing import Asserted, StandingFeedback
from ripplekg.storage.store import LogPosition, Store, explaining_errors
from ripplekg.storage.tables import FORMAT_1_RECEIVED, FORMAT_1_SEQ
from ripplekg.times import parse_time

# Whether feedback was on history, for the ids that may have stood for several events.
_ON_EARLIER_EVENTS = """
SELECT said.seq, backfill
FROM (SELECT seq, event_id FROM feedback SEMI JOIN retractions USING (event_id)) AS said
ASOF JOIN (SELECT id, seq, backfill FROM events SEMI JOIN retractions ON id = event_id) AS own
ON id = event_id AND said.seq > own.seq
"""


class _Subject(NamedTuple):
    """What feedback needs to know of its event."""

    seq: int
    time: int
    backfill: bool


def digests_of(events: Sequence[Event]) -> Array:
    return np.fromiter(map(xxh3_64_intdigest, map(encoder.encode, events)), np.uint64, len(events))


def digest_of(event: Event) -> int:
    return int(digests_of([event])[0])


def _column(names: Sequence[str]) -> Strings:
    return as_arrow(names) if len(names) >= MANY else names


class Replica:
    """One process's copy of the graph, the feedback and the activations, built from the log.

    Every new event, feedback and activation takes the next seq; a duplicate takes none. Without a
    store the replica lives in memory only.
    """

    def __init__(self, store: Store | None = None) -> None:
        self.store = store
        self.texts: dict[int, str] = {}
        self._keeps_texts = False
        self.graph = Graph()
        self.receipts = Receipts(self.graph, store.path if store else None)
        self._clock = Clock(store.path if store else None)
        self._transaction_received = np.zeros(16, np.int64)
        self._standing = StandingFeedback()
        self.feedback, self.applied_sure = self._standing.said, self._standing.applied_sure
        self.label_seqs = array("q")  # of all complete feedback on events that are no backfill
        self.activations = Activations(store)
        self._marks = store.marks if store else {}
        self._retractions = Retractions(self._marks)
        self.waiting = WaitingFeedback(self._marks, store)
        self._assertions: list[tuple[Any, ...]] = []  # of feedback and retractions
        self.log_id, self.offset, self.seq = store.position() if store else LogPosition()
        if store:
            with explaining_errors(store.path, "read"):
                self._restore(store)

    def keep_texts(self) -> None:
        """Hold the events' texts in memory, as only training needs. Call it before `apply`."""
        self._keeps_texts = True
        if self.store:
            for rows in self.store.rows("events", "seq, text", "text NOTNULL"):
                self.texts.update(rows)

    @property
    def active(self) -> Activation | None:
        return self.activations.active

    @property
    def retracted(self) -> KeysView[str]:
        return self._retractions.keys()

    @property
    def clock(self) -> int:
        """How far event time has come. It can go back, and is -FOREVER before the first event."""
        return self._clock.time

    def clocks(self, seqs: Array) -> Array:
        """The clock as it stood just after each seq."""
        return self._clock.at(seqs)

    @property
    def transaction_received(self) -> Array:
        """By a transaction's number, when the log received its latest event."""
        return self._transaction_received[: len(self.graph.transactions)]

    def logged_offset(self, topic: str, partition: int) -> int | None:
        """The last offset of an input partition that the log is known to hold."""
        return logged_offset(topic, partition, self._marks)

    def ids_at(self, seqs: Array) -> list[str]:
        """The ids of the events at these seqs, but for those that have since come again."""
        receipts = self.receipts
        # Each event takes a seq, so no more than so many can have come since the first of these.
        places = receipts.latest(self.seq - int(seqs.min(initial=self.seq)) + 1)
        return receipts.ids(places[np.isin(receipts.seqs(places), seqs)])

    def activation_at(self, seq: int) -> Activation | None:
        """The activation that was in force at a seq."""
        return self.activations.span_at(seq)[0]

    def apply(self, record: LogRecord, offset: int | None = None) -> None:
        """Apply the log's next record. Its events must have been validated, and have ids."""
        is_old = record.format == 1 and self.seq == self._marks.get(FORMAT_1_SEQ, 0)
        self.seq += record.skipped
        self.seq += self.activations.apply(record, self.seq + 1)
        for event_id in record.retracted:
            if event_id in self.receipts and event_id not in self.retracted:
                self._retract(event_id, record)
        come = self._of_events([feedback.event_id for _, feedback in record.feedback])
        events, ids = record.events, _column([event.id for event in record.events])
        places, is_new = self.receipts.admit(ids)
        if returning := self._retractions.returning(record):
            is_new[list(returning.values())] = True
        if not is_new.all():
            events, places = list(compress(events, is_new)), places[is_new]
            ids = [event.id for event in events]
        if record.feedback or self.waiting or returning:
            seqs = self._take_turns(record, is_new, come)
        else:
            seqs = np.arange(self.seq + 1, self.seq + 1 + len(events))
            self.seq += len(events)
        if events or self._assertions:
            self._extend(events, ids, places, seqs, record)
        if is_old:
            self._marks[FORMAT_1_SEQ] = self.seq
            if events and record.received > self._marks.get(FORMAT_1_RECEIVED, 0):
                self._marks[FORMAT_1_RECEIVED] = record.received
        self.offset = (self.offset if offset is None else offset) + 1

    @property
    def position(self) -> LogPosition:
        return LogPosition(self.log_id, self.offset, self.seq)

    def commit(self) -> None:
        """Make all that has been applied and published durable, with the log offset."""
        if self.store:
            self.store.commit(self.position)

    def _of_events(self, event_ids: list[str]) -> dict[str, _Subject]:
        """Of those events that have come."""
        if not event_ids:
            return {}
        receipts = self.receipts
        places = receipts.places(event_ids)
        columns = receipts.seqs, receipts.times, receipts.backfilled
        found = map(_Subject, *(column(places[places != NONE]).tolist() for column in columns))
        return dict(zip(compress(event_ids, places != NONE), found, strict=True))

    def _take_turns(self, record: LogRecord, is_new: Array, come: dict[str, _Subject]) -> Array:
        """Apply the feedback between a record's events. Returns the seqs of the new events."""
        seqs, origins, news = [], iter(record.origins), iter(is_new.tolist())
        for entry in record.entries():
            if isinstance(entry, Feedback):
                self._route(entry, next(origins, None), come.get(entry.event_id), record)
            elif next(news):
                self.seq += 1
                seqs.append(self.seq)
                self._retractions.pop(entry.id, None)
                come[entry.id] = own = _Subject(self.seq, parse_time(entry.time), record.backfill)
                if early := self.waiting.take(entry.id):
                    self._apply_feedback(early, own, False, record.format)
        return np.array(seqs, np.int64)

    def _route(
        self, feedback: Feedback, origin: Origin | None, event: _Subject | None, record: LogRecord
    ) -> None:
        """Apply feedback, or hold it until its event comes or comes back, or ignore it."""
        event_id = feedback.event_id
        if origin and not record.rebuilt and is_replay(origin, self._marks):
            return
        if event_id in self.retracted:
            is_new = record.rebuilt or self._retractions.was_sent_later(event_id, origin)
            if record.format == 1 or record.automatic or not is_new:
                return
        elif event:
            self._apply_feedback(feedback, event, record.automatic, record.format)
            return
        self.waiting.hold(feedback, origin, record.received, self.seq)

    def _extend(
        self, events: list[Event], ids: Strings, places: Array, seqs: Array, record: LogRecord
    ) -> None:
        """Put a record's new events, and the assertions between them, in the graph and store."""
        count, start = len(events), self.graph.row_count
        times = np.fromiter(map(parse_time, [event.time for event in events]), np.int64, count)
        columns: Sequence[Any] = (
            seqs,
            np.fromiter([OP_CODES[event.op] for event in events], np.int8, count),
            [event.subject for event in events],
            [event.relation for event in events],
            [event.object for event in events],
            times,
            np.zeros(count, np.int64),
            np.ones(count, bool),
        )
        if self._assertions:
            rows = sorted([*zip(*columns, strict=True), *self._assertions], key=itemgetter(0))
            columns, self._assertions = list(zip(*rows, strict=True)), []
        columns = *columns[:2], *map(_column, columns[2:5]), *columns[5:]
        self.graph.extend(Assertions(*columns))
        digests = digests_of(events)
        own = start + np.flatnonzero(columns[-1])
        self.receipts.settle(places, own, digests, record.backfill)
        self._clock.add_events(seqs, times, record.received, record.backfill)
        received = np.full(count, record.received)
        transactions = [event.transaction or None for event in events]
        if any(transactions):
            self._join_transactions(own, as_arrow(transactions), received)
        texts = [event.text or None for event in events]
        if self._keeps_texts:
            pairs = zip(seqs.tolist(), texts, strict=True)
            self.texts.update((seq, text) for seq, text in pairs if text)
        if self.store:
            self.store.add_columns("assertions", np.arange(start, self.graph.row_count), *columns)
            self.store.add_columns(
                "events",
                ids,
                seqs,
                digests,
                times,
                np.full(count, record.backfill),
                received,
                texts,
                [encoder.encode(event.meta) if event.meta else None for event in events],
                transactions,
            )

    def _join_transactions(self, rows: Array, names: pa.Array, received: Array) -> None:
        named = np.asarray(names.is_valid())
        numbers = self.graph.join_transactions(rows[named], names.drop_null())
        count = len(self.graph.transactions)
        self._transaction_received = with_room(self._transaction_received, count)
        self._transaction_received[numbers] = received[named]

    def _apply_feedback(
        self, feedback: Feedback, event: _Subject, automatic: bool, log_format: int
    ) -> None:
        if not self._standing.is_news(feedback, automatic):
            return
        self.seq += 1
        body = encoder.encode(feedback)
        self._keep("feedback", [(self.seq, feedback.event_id, automatic, body, log_format)])
        if feedback.complete and not automatic and not event.backfill:
            self.label_seqs.append(self.seq)
        withdrawn, asserted = self._standing.take(feedback, self.seq, automatic, log_format)
        self._withdraw(withdrawn, event.time)
        for change in asserted:
            self._assert(OP_CODES[change.op], change, event.time)

    def _retract(self, event_id: str, record: LogRecord) -> None:
        self.seq += 1
        self._retractions.add(event_id, record)
        self._keep("retractions", [(self.seq, event_id, self._retractions[event_id])])
        receipt, graph = self.receipts[event_id], self.graph
        self._clock.retract(self.seq, receipt.seq)
        [row] = graph.rows_of(np.array([receipt.seq]))
        fact = Change("add", *graph.names_of(graph.history["fact"][row]))
        self._withdraw([(fact, receipt.seq), *self._standing.forget(event_id)], receipt.time)

    def _withdraw(self, assertions: Asserted, time: int) -> None:
        for change, seq in assertions:
            self._assert(WITHDRAW, change, time, seq)

    def _assert(self, op: int, fact: Change, time: int, withdraws: int = 0) -> None:
        triple = fact.subject, fact.relation, fact.object
        self._assertions.append((self.seq, op, *triple, time, withdraws, False))

    def _keep(self, table: str, rows: Sequence[Sequence[Any]]) -> None:
        if self.store:
            self.store.add(table, rows)

    def _restore_events(self, store: Store) -> None:
        [(count,)] = store.query("SELECT count(*) FROM assertions")
        self.graph.make_room(count)
        # Tables are only appended to, and DuckDB reads them in that order.
        for batch in store.batches("SELECT * EXCLUDE position FROM assertions"):
            columns = [
                one if pa.types.is_string(one.type) else one.to_numpy(zero_copy_only=False)
                for one in batch
            ]
            self.graph.extend(Assertions(*columns))
        rows = np.flatnonzero(self.graph.history["event"])
        sql = "SELECT id, digest, backfill, transaction, received FROM events"
        for ids, digests, backfill, transactions, received in store.batches(sql):
            own, rows = np.split(rows, [len(ids)])
            places, _ = self.receipts.admit(ids)
            self.receipts.settle(places, own, np.asarray(digests), np.asarray(backfill))
            if transactions.null_count < len(transactions):
                self._join_transactions(own, transactions, np.asarray(received))
        with store.cursor() as db:
            self._clock = Clock.restored(db, store.path)

    def _restore(self, store: Store) -> None:
        with store.scanning():
            self._restore_events(store)
        for rows in store.rows("retractions"):
            come = self._of_events([event_id for _, event_id, _ in rows])
            self._retractions.update((id, at) for seq, id, at in rows if seq > come[id].seq)
        was_backfill = dict(store.query(_ON_EARLIER_EVENTS))
        for rows in store.rows("feedback"):
            self._restore_feedback(rows, was_backfill)
        for rows in store.rows("early_feedback"):
            come = self._of_events([event_id for event_id, *_ in rows])
            seqs = {event_id: event.seq for event_id, event in come.items()}
            self.waiting.restore(map(itemgetter(0, 2, 3, 4), rows), seqs)

    def _restore_feedback(self, rows: list[tuple[Any, ...]], was_backfill: dict[int, bool]) -> None:
        come = self._of_events([event_id for _, event_id, *_ in rows])
        for seq, event_id, automatic, body, log_format in rows:
            feedback, event = msgspec.json.decode(body, type=Feedback), come[event_id]
            if seq > event.seq and event_id not in self.retracted:
                self._standing.take(feedback, seq, automatic, log_format)
            if feedback.complete and not automatic and not was_backfill.get(seq, event.backfill):
                self.label_seqs.append(seq)
