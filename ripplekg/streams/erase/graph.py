"""Writes a store with a home's graph and update sets, less an entity, and checks it."""

from typing import NamedTuple

import msgspec

from ripplekg.errors import RippleError
from ripplekg.messages import Feedback, encoder
from ripplekg.storage.as_log import records_of
from ripplekg.storage.erasure import ERASED, Erasure, LogEditor
from ripplekg.storage.long_values import rows_of
from ripplekg.storage.questions.reading import Database
from ripplekg.storage.replica import Replica
from ripplekg.storage.store import Store
from ripplekg.streams.rebuild import copy_sets

_BYTES_A_COMMIT = 16_000_000

_NAMES = """
SELECT name, bool_and(is_own) FROM (
    SELECT unnest([subject, object]) AS name, ? IN (subject, object) AS is_own FROM assertions)
GROUP BY name
"""
_FACTS = """
SELECT count(DISTINCT (subject, relation, object)) FROM assertions WHERE ? IN (subject, object)
"""
_OTHER_ASSERTIONS = """
SELECT count(*), sum(hash(seq, op, subject, relation, object, time, withdraws, event)),
    (SELECT seq FROM replica)
FROM assertions WHERE $1 NOT IN (subject, object) AND relation <> $2
"""


class Counts(NamedTuple):
    """What is found of the entity."""

    facts: int = 0
    events: int = 0
    other_events: int = 0  # whose id, transaction, text or meta mentions it
    other_records: int = 0  # feedback, update sets and rejections


def names_in(db: Database, entity: str) -> tuple[set[str], set[str]]:
    """The names that are only in the entity's facts, and all others."""
    names = db.execute(_NAMES, [entity]).fetchall()
    return {name for name, is_own in names if is_own}, {name for name, own in names if not own}


def facts_of(db: Database, entity: str) -> int:
    return int(db.execute(_FACTS, [entity]).fetchall()[0][0])


def write_without(db: Database, erasure: Erasure, store: Store) -> Counts:
    anchors, edited = set(), 0
    for table in ("feedback", "early_feedback"):
        for rows in rows_of(db.cursor(), db.cursor(), table, "body"):
            for said in (msgspec.json.decode(body, type=Feedback) for (body,) in rows):
                left = erasure.feedback(said)
                edited += left != said
                if left.updates:
                    anchors.add(said.event_id)
    editor, replica, size = LogEditor(erasure, anchors), Replica(store), 0
    for record in records_of(db, editor):
        replica.apply(record)
        if (size := size + len(encoder.encode(record))) > _BYTES_A_COMMIT:
            replica.commit()
            size = 0
    replica.commit()
    names = [erasure.entity, ERASED]
    if store.query(_OTHER_ASSERTIONS, names) != db.execute(_OTHER_ASSERTIONS, names).fetchall():
        raise RippleError("the other facts would not be as they were, so nothing is erased")

    def edit_set(body: bytes) -> bytes | None:
        nonlocal edited
        edited += (new := erasure.set_body(body)) != body and erasure.mentions(body)
        return new

    copy_sets(db, store, edit_set)
    return Counts(facts_of(db, erasure.entity), editor.events, editor.other_events, edited)
