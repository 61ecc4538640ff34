"""A replica: what one process knows from applying the log, in memory and in its store."""

from array import array
from collections.abc import Sequence
from itertools import compress
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from ripplekg.messages import Activation, Change, Event, Feedback, LogRecord, encoder
from ripplekg.storage.activations import Activations
from ripplekg.storage.arrays import NONE, Array, with_room
from ripplekg.storage.clock import Clock
from ripplekg.storage.feedback_gate import WaitingFeedback, is_replay
from ripplekg.storage.graph import MANY, OP_CODES, Assertions, Graph
from ripplekg.storage.index import WITHDRAW
from ripplekg.storage.packed import Strings, as_arrow
from ripplekg.storage.receipts import Receipts
from ripplekg.storage.store import LogPosition, Store
from ripplekg.times import parse_time


def digests_of(events: Sequence[Event]) -> Array:
    return np.fromiter(map(xxh3_64_intdigest, map(encoder.encode, events)), np.uint64, len(events))


def digest_of(event: Event) -> int:
    return int(digests_of([event])[0])


def _column(names: Sequence[str]) -> Strings:
    return as_arrow(names) if len(names) >= MANY else names


class Replica:
    """Every new event, feedback and activation takes the next seq; a duplicate takes none.

    Without a store the replica lives in memory only.
    """

    def __init__(self, store: Store | None = None) -> None:
        self.store = store
        self.texts: dict[int, str] = {}
        self._keeps_texts = False
        self.graph = Graph()
        self.receipts = Receipts(self.graph, store.path if store else None)
        self._clock = Clock(store.path if store else None)
        self._transaction_received = np.zeros(16, np.int64)
        self.feedback: dict[str, tuple[int, Feedback]] = {}
        self.applied_sure: dict[str, tuple[int, Feedback]] = {}
        self.label_seqs = array("q")  # of all complete feedback on events that are no backfill
        self.retracted: set[str] = set()
        self.activations = Activations(store)
        self._marks = store.marks if store else {}
        self.waiting = WaitingFeedback(self._marks)
        self._assertions: list[tuple[Any, ...]] = []  # of feedback and retractions
        self._labels: list[tuple[int, str]] = []  # each one's seq and event, yet to be counted
        self.log_id, self.offset, self.seq = store.position() if store else LogPosition()
        if store:
            self._restore(store)

    def keep_texts(self) -> None:
        """Hold the events' texts in memory, as only training needs. Call it before `apply`."""
        self._keeps_texts = True
        if self.store:
            self.texts.update(self.store.query("SELECT seq, text FROM events WHERE text NOTNULL"))

    @property
    def active(self) -> Activation | None:
        return self.activations.active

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

    def activation_at(self, seq: int) -> Activation | None:
        """The activation that was in force at a seq."""
        return self.activations.span_at(seq)[0]

    def apply(self, record: LogRecord, offset: int | None = None) -> None:
        """Apply the log's next record. Its events must have been validated, and have ids."""
        self.seq += self.activations.apply(record, self.seq + 1)
        for event_id in record.retracted:
            if event_id in self.receipts and event_id not in self.retracted:
                self._retract(event_id)
        come = self._times_of([feedback.event_id for _, feedback in record.feedback])
        events, ids = record.events, _column([event.id for event in record.events])
        is_new = self.receipts.admit(ids)
        if not is_new.all():
            events = list(compress(events, is_new))
            ids = [event.id for event in events]
        if record.feedback or self.waiting:
            seqs = self._take_turns(record, is_new, come)
        else:
            seqs = np.arange(self.seq + 1, self.seq + 1 + len(events))
            self.seq += len(events)
        if events or self._assertions:
            self._extend(events, ids, seqs, record)
        self._count_labels()
        self.offset = (self.offset if offset is None else offset) + 1

    @property
    def position(self) -> LogPosition:
        return LogPosition(self.log_id, self.offset, self.seq)

    def commit(self) -> None:
        """Make all that has been applied and published durable, with the log offset."""
        if self.store:
            self.store.commit(self.position)

    def _count_labels(self) -> None:
        if self._labels:
            seqs, event_ids = zip(*self._labels, strict=True)
            is_live = ~self.receipts.backfilled(self.receipts.places(event_ids))
            self.label_seqs.extend(compress(seqs, is_live))
            self._labels = []

    def _times_of(self, event_ids: list[str]) -> dict[str, int]:
        """Of those events that have come."""
        if not event_ids:
            return {}
        places = self.receipts.places(event_ids)
        times = self.receipts.times(places[places != NONE]).tolist()
        return dict(zip(compress(event_ids, places != NONE), times, strict=True))

    def _take_turns(self, record: LogRecord, is_new: Array, come: dict[str, int]) -> Array:
        """Apply the feedback between a record's events. Returns the seqs of the new events."""
        seqs, origins, news = [], iter(record.origins), iter(is_new.tolist())
        for entry in record.entries():
            if isinstance(entry, Feedback):
                if (origin := next(origins, None)) and is_replay(origin, self._marks):
                    continue
                if entry.event_id in come:
                    self._apply_feedback(entry, come[entry.event_id], record.automatic)
                else:
                    body = encoder.encode(entry)
                    self.waiting.hold(entry.event_id, body)
                    self._keep("early_feedback", [(entry.event_id, record.received, body, 0, None)])
            elif next(news):
                self.seq += 1
                seqs.append(self.seq)
                come[entry.id] = parse_time(entry.time)
                if early := self.waiting.take(entry.id):
                    self._apply_feedback(early, come[entry.id], automatic=False)
        return np.array(seqs, np.int64)

    def _extend(self, events: list[Event], ids: Strings, seqs: Array, record: LogRecord) -> None:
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
        self.receipts.settle(own, digests, record.backfill)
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

    def _apply_feedback(self, feedback: Feedback, time: int, automatic: bool) -> None:
        event_id = feedback.event_id
        if event_id in self.retracted:
            return
        if automatic and (event_id in self.feedback or event_id in self.applied_sure):
            return
        replaced_seq, replaced = self.feedback.get(event_id, (0, None))
        if feedback == replaced:
            return
        replaced_seq, replaced = self.applied_sure.pop(event_id, (replaced_seq, replaced))
        self.seq += 1
        (self.applied_sure if automatic else self.feedback)[event_id] = (self.seq, feedback)
        self._keep("feedback", [(self.seq, event_id, automatic, encoder.encode(feedback), 1)])
        if feedback.complete and not automatic:
            self._labels.append((self.seq, event_id))
        for old in replaced.updates if replaced else ():
            self._assert(WITHDRAW, old, time, replaced_seq)
        for new in feedback.updates:
            self._assert(OP_CODES[new.op], new, time)

    def _retract(self, event_id: str) -> None:
        self.seq += 1
        self.retracted.add(event_id)
        self._keep("retractions", [(self.seq, event_id, None)])
        receipt, graph = self.receipts[event_id], self.graph
        self._clock.retract(self.seq, receipt.seq)
        [row] = graph.rows_of(np.array([receipt.seq]))
        fact = Change("add", *graph.names_of(graph.history["fact"][row]))
        self._assert(WITHDRAW, fact, receipt.time, receipt.seq)
        for kept in (self.feedback, self.applied_sure):
            seq, feedback = kept.pop(event_id, (0, None))
            for change in feedback.updates if feedback else ():
                self._assert(WITHDRAW, change, receipt.time, seq)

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
            self.receipts.admit(ids)
            own = rows[len(self.receipts) :][: len(ids)]
            self.receipts.settle(own, digests.to_numpy(), backfill.to_numpy(zero_copy_only=False))
            if transactions.null_count < len(transactions):
                self._join_transactions(own, transactions, received.to_numpy())
        with store.cursor() as db:
            self._clock = Clock.restored(db, store.path)

    def _restore(self, store: Store) -> None:
        with store.scanning():
            self._restore_events(store)
        for seq, event_id, automatic, body, _ in store.query("FROM feedback ORDER BY seq"):
            self.applied_sure.pop(event_id, None)
            kept = self.applied_sure if automatic else self.feedback
            kept[event_id] = (seq, msgspec.json.decode(body, type=Feedback))
            if kept[event_id][1].complete and not automatic:
                self._labels.append((seq, event_id))
        self._count_labels()
        for (event_id,) in store.query("SELECT event_id FROM retractions"):
            self.retracted.add(event_id)
            self.feedback.pop(event_id, None)
            self.applied_sure.pop(event_id, None)
        for batch in store.batches("SELECT event_id, body FROM early_feedback"):
            ids, bodies = (column.to_pylist() for column in batch)
            self.waiting.restore(zip(ids, bodies, strict=True), self._times_of(ids))
