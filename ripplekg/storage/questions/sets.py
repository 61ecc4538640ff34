"""The update sets that were published, and what became of them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Literal, Protocol

import msgspec
from msgspec import UNSET, Struct

from ripplekg.errors import RippleError
from ripplekg.messages import Activation, Doubt, Feedback, Op, Update, UpdateSet, encoder
from ripplekg.storage.long_values import whole
from ripplekg.storage.questions.reading import Database
from ripplekg.storage.set_blocks import SetBlock, sets_in

Key = tuple[Op, str, str, str]
Verdict = Literal["accepted", "rejected"]
Said = Mapping[str, tuple[int, Feedback]]  # by event id: the feedback that stands, with its seq

decode_set = msgspec.json.Decoder(UpdateSet).decode

# People know the start of an id, or the one that the publisher gave.
_NEAR = "SELECT id FROM events WHERE starts_with(id, ?) OR contains(meta, ?) LIMIT 3"

_BLOCK_WITH = "FROM update_sets WHERE $1 BETWEEN first_seq AND last_seq AND list_contains(seqs, $1)"

_RETRACTED = """
SELECT events.seq FROM events JOIN retractions ON id = event_id
WHERE retractions.seq BETWEEN events.seq AND $1
"""

# An id that came back after a retraction stands for its last event.
_EVENT = "SELECT seq, backfill FROM events WHERE id = ? ORDER BY seq DESC LIMIT 1"
_LAST_FEEDBACK = """
SELECT body FROM feedback
WHERE seq = (SELECT max(seq) FROM feedback WHERE event_id = ? AND seq > ? AND NOT automatic)
"""
_ACTIVATION = "SELECT body FROM activations WHERE seq <= ? ORDER BY seq DESC LIMIT 1"
_ALL_SAID = """
SELECT seq, body FROM (FROM feedback WHERE NOT automatic) AS said
ANTI JOIN retractions AS undo ON undo.event_id = said.event_id AND undo.seq > said.seq
QUALIFY seq = max(seq) OVER (PARTITION BY event_id)
"""

# The stores are let go before the chosen sets are read.
_KEEP_PIECES = """
CREATE TABLE kept AS FROM pieces
WHERE key IN (SELECT bodies FROM chosen WHERE octet_length(bodies) < 100);
CREATE OR REPLACE VIEW pieces AS FROM kept
"""


class AnyFact(Protocol):
    @property
    def subject(self) -> str: ...
    @property
    def relation(self) -> str: ...
    @property
    def object(self) -> str: ...


class AnyChange(AnyFact, Protocol):
    @property
    def op(self) -> Op: ...


class Explanation(Struct):
    """An event's update set, and the feedback on it that stands, if there is any."""

    update_set: UpdateSet
    feedback: Feedback | None
    retracted: bool
    doubts: tuple[Doubt, ...] = ()  # those of the activation under which it was published


def has_updates(body: bytes) -> bool:
    """Quicker than parsing. An event's `meta` can let an empty set through, which is harmless."""
    return b'"tier":"' in body


def key_of(change: AnyChange) -> Key:
    return change.op, change.subject, change.relation, change.object


def choices_in(updates: Iterable[Update]) -> list[list[Key]]:
    """The groups of one set's updates that exclude each other."""
    choices: dict[int, list[Key]] = defaultdict(list)
    for update in updates:
        if update.choice is not UNSET:
            choices[update.choice].append(key_of(update))
    return list(choices.values())


def verdicts_on(proposed: Iterable[Update], feedback: Feedback | None) -> dict[Key, Verdict]:
    """Those that the feedback names. If it is complete, it rejects all other proposals too."""
    verdicts: dict[Key, Verdict] = {}
    if feedback:
        implied = proposed if feedback.complete else []
        verdicts.update((key_of(update), "rejected") for update in implied)
        verdicts.update((key_of(change), "rejected") for change in feedback.rejected)
        verdicts.update((key_of(change), "accepted") for change in feedback.updates)
    return verdicts


def published_set(db: Database, event_id: str) -> UpdateSet:
    event = db.execute(_EVENT, [event_id]).fetchall()
    if not event:
        publishers = f'"event_id":{encoder.encode(event_id).decode()}'
        near = [repr(one) for (one,) in db.execute(_NEAR, [event_id, publishers]).fetchall()]
        hint = f"do you mean {' or '.join(near)}?" if near else "`facts --history` shows ids"
        raise RippleError(f"there is no event with the id {event_id!r}; {hint}")
    [(seq, backfill)] = event
    if backfill:
        raise RippleError(f"the event {event_id!r} came as history, so it has no update set")
    bodies = dict(sets_in(whole(db, db.execute(_BLOCK_WITH, [seq]).fetchall(), -1)))
    if not bodies:
        raise RippleError(
            f"this home has no update set of {event_id!r}: it has yet to come, or is older than"
            " --keep-sets"
        )
    return decode_set(bodies[seq])


def proposing_sets(db: Database, seqs: Collection[int]) -> list[UpdateSet]:
    """The stored sets at these seqs that have updates, in the order of the log."""
    span = [min(seqs, default=0), max(seqs, default=0)]
    blocks = db.execute("FROM update_sets WHERE last_seq >= ? AND first_seq <= ?", span).fetchall()
    bodies = {
        seq: body
        for seq, body in sets_in(whole(db, blocks, -1))
        if seq in seqs and has_updates(body)
    }
    return [decode_set(bodies[seq]) for seq in sorted(bodies)]


def said_in(db: Database) -> Said:
    rows = whole(db, db.execute(_ALL_SAID).fetchall(), 1)
    said = ((seq, msgspec.json.decode(body, type=Feedback)) for seq, body in rows)
    return {feedback.event_id: (seq, feedback) for seq, feedback in said}


def explanation_of(db: Database, event_id: str) -> Explanation:
    published = published_set(db, event_id)
    since = [event_id, published.seq]
    said = list(whole(db, db.execute(_LAST_FEEDBACK, since).fetchall(), 0))
    undone = db.execute("FROM retractions WHERE event_id = ? AND seq > ?", since).fetchall()
    retracted = bool(undone)
    feedback = msgspec.json.decode(said[0][0], type=Feedback) if said and not retracted else None
    active = db.execute(_ACTIVATION, [published.seq]).fetchall()
    doubts = msgspec.json.decode(active[0][0], type=Activation).doubts if active else ()
    return Explanation(published, feedback, retracted, doubts)


def published_sets(db: Database, until_seq: int, empty_too: bool) -> Iterator[UpdateSet]:
    """In the order of the log, without those of retracted events. They wait in a table."""
    retracted = {seq for (seq,) in db.execute(_RETRACTED, [until_seq]).fetchall()}
    db.execute(
        "CREATE TABLE chosen AS FROM update_sets WHERE first_seq <= ? ORDER BY first_seq",
        [until_seq],
    )
    db.execute(_KEEP_PIECES)
    return (
        decode_set(body)
        for seq, body in _chosen_in_order(db)
        if seq <= until_seq and seq not in retracted and (empty_too or has_updates(body))
    )


def _chosen_in_order(db: Database) -> Iterator[tuple[int, bytes]]:
    """Each set once. It is due when no block that is still to come can start before it."""
    table, waiting = db.execute("FROM chosen"), dict[int, bytes]()
    pieces = db.cursor()
    while blocks := table.fetchmany(100):
        waiting.update(sets_in(whole(pieces, blocks, -1)))
        horizon = SetBlock(*blocks[-1]).first_seq
        yield from ((seq, waiting.pop(seq)) for seq in sorted(waiting) if seq < horizon)
    yield from sorted(waiting.items())
