"""A store's tables as the records of a log that gives the same tables again.

The same store always gives the same records. They hold no heartbeats and no repeated messages.
"""

import heapq
from collections.abc import Callable, Iterator
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

import duckdb
import msgspec
from msgspec import UNSET

from ripplekg.messages import LOG_FORMAT, Activation, Event, Feedback, LogRecord, Origin, encoder
from ripplekg.storage.feedback_gate import FIRST_WAITING
from ripplekg.storage.graph import OPS
from ripplekg.storage.long_values import Row, rows_of
from ripplekg.storage.replica import digest_of
from ripplekg.storage.tables import FORMAT_1_SEQ
from ripplekg.times import format_time

Database = duckdb.DuckDBPyConnection

_RECORD_BYTES = 900_000

# The arrivals, counted from 0, that are the last for their event and have not met it since.
_WAITING = """
SELECT arrival FROM (
    SELECT event_id, max(arrival) AS arrival, arg_max(after_seq, arrival) AS after_seq
    FROM (SELECT event_id, after_seq, row_number() OVER () - 1 AS arrival FROM early_feedback)
    GROUP BY event_id)
ANTI JOIN events ON id = event_id AND seq > after_seq WHERE arrival >= ?
"""


class Step(NamedTuple):
    """What took one seq. `received` and `backfill` are None where they do not matter."""

    seq: int
    content: Event | Feedback | Activation | str  # a string is the id of a retracted event
    log_format: int
    received: int | None = None
    backfill: bool | None = None
    automatic: bool = False


Edit = Callable[[Step], Step | None]


def records_of(db: Database, edit: Edit = lambda step: step) -> Iterator[LogRecord]:
    """`edit` sees each step in order, and gives None for one that is left out."""
    marks = dict(db.execute("FROM marks").fetchall())
    last_old = marks.get(FORMAT_1_SEQ, 0)
    kinds = _events(db, last_old), _feedback(db), _retractions(db), _activations(db, last_old)
    record, size, seq = LogRecord(), 0, 0
    for step in filter(None, map(edit, heapq.merge(*kinds, key=attrgetter("seq")))):
        own_size = len(encoder.encode(step.content)) + 20
        skipped, seq = step.seq - seq - 1, step.seq
        if skipped or not size or size + own_size > _RECORD_BYTES or not _can_follow(step, record):
            if size:
                yield record
            received = record.received if step.received is None else step.received
            backfill = record.backfill if step.backfill is None else step.backfill
            record, size = LogRecord(received=received, backfill=backfill, rebuilt=True), 0
            record.format, record.automatic = step.log_format, step.automatic
            record.skipped = skipped
        _put(step, record)
        size += own_size
    if size:
        yield record
    [(last,)] = db.execute("SELECT seq FROM replica").fetchall()
    if last > seq:
        yield LogRecord(received=record.received, rebuilt=True, skipped=last - seq)
    yield from _waiting_feedback(db, marks.get(FIRST_WAITING, 0), edit)


def _can_follow(step: Step, record: LogRecord) -> bool:
    """Within a record, the activation comes first, then the retractions, and then the entries."""
    has_entries = bool(record.events or record.feedback)
    return (
        not isinstance(step.content, Activation)
        and not (isinstance(step.content, str) and has_entries)
        and (step.log_format, step.automatic) == (record.format, record.automatic)
        and step.received in (None, record.received)
        and step.backfill in (None, record.backfill)
    )


def _put(step: Step, record: LogRecord) -> None:
    if isinstance(step.content, Event):
        record.events.append(step.content)
    elif isinstance(step.content, Feedback):
        record.feedback.append((len(record.events), step.content))
    elif isinstance(step.content, Activation):
        record.activation = step.content
    else:
        record.retracted.append(step.content)


def _rows(db: Database, table: str, columns: str = "*", where: str = "true") -> Iterator[Row]:
    return chain.from_iterable(rows_of(db.cursor(), db.cursor(), table, columns, where))


def _events(db: Database, last_old: int) -> Iterator[Step]:
    facts = _rows(db, "assertions", "op, subject, relation, object", "event")
    for row, (op, subject, relation, object) in zip(_rows(db, "events"), facts, strict=True):
        event_id, seq, digest, time, backfill, received, text, meta, transaction = row
        event = Event(
            id=event_id,
            op=OPS[op],
            subject=subject,
            relation=relation,
            object=object,
            time=format_time(time),
            text=text or UNSET,
            meta=msgspec.json.decode(meta) if meta else {},
            transaction=transaction or UNSET,
        )
        if not meta and digest_of(event) != digest:  # only the digest tells {} from no meta
            event.meta = UNSET
        yield Step(seq, event, 1 if seq <= last_old else LOG_FORMAT, received, backfill)


def _feedback(db: Database) -> Iterator[Step]:
    for seq, _, automatic, body, log_format in _rows(db, "feedback"):
        yield Step(seq, msgspec.json.decode(body, type=Feedback), log_format, automatic=automatic)


def _retractions(db: Database) -> Iterator[Step]:
    for seq, event_id, received in _rows(db, "retractions"):
        yield Step(seq, event_id, 1 if received is None else LOG_FORMAT, received)


def _activations(db: Database, last_old: int) -> Iterator[Step]:
    for seq, received, body in _rows(db, "activations"):
        activation = msgspec.json.decode(body, type=Activation)
        yield Step(seq, activation, 1 if seq <= last_old else LOG_FORMAT, received)


def _waiting_feedback(db: Database, first: int, edit: Edit) -> Iterator[LogRecord]:
    waiting = {arrival for (arrival,) in db.execute(_WAITING, [first]).fetchall()}
    for arrival, (_, received, body, _, origin) in enumerate(_rows(db, "early_feedback")):
        if arrival in waiting:
            origins = [msgspec.json.decode(origin, type=Origin)] if origin else []
            step = edit(Step(0, msgspec.json.decode(body, type=Feedback), LOG_FORMAT))
            if step and isinstance(said := step.content, Feedback):
                yield LogRecord.of([said], received=received, origins=origins, rebuilt=True)
