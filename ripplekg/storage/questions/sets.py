"""The update sets that were published, and what became of them."""

from collections.abc import Iterable, Iterator
from typing import Literal

import msgspec
from msgspec import Struct

from ripplekg.errors import RippleError
from ripplekg.messages import Change, Event, Feedback, Op, Reason, Update, UpdateSet, encoder
from ripplekg.storage.long_values import whole
from ripplekg.storage.questions.reading import Database
from ripplekg.storage.set_blocks import SetBlock, sets_in

Key = tuple[Op, str, str, str]
Verdict = Literal["accepted", "rejected"]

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


# The stores are let go before the chosen sets are read.
_KEEP_PIECES = """
CREATE TABLE kept AS FROM pieces
WHERE key IN (SELECT bodies FROM chosen WHERE octet_length(bodies) < 100);
CREATE OR REPLACE VIEW pieces AS FROM kept
"""


class Explanation(Struct):
    """An event's update set, and the feedback on it that stands, if there is any."""

    update_set: UpdateSet
    feedback: Feedback | None
    retracted: bool


def has_updates(body: bytes) -> bool:
    """Quicker than parsing. An event's `meta` can let an empty set through, which is harmless."""
    return b'"tier":"' in body


def key_of(change: Change | Event | Reason | Update) -> Key:
    return change.op, change.subject, change.relation, change.object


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


def explanation_of(db: Database, event_id: str) -> Explanation:
    published = published_set(db, event_id)
    since = [event_id, published.seq]
    said = list(whole(db, db.execute(_LAST_FEEDBACK, since).fetchall(), 0))
    undone = db.execute("FROM retractions WHERE event_id = ? AND seq > ?", since).fetchall()
    retracted = bool(undone)
    feedback = msgspec.json.decode(said[0][0], type=Feedback) if said and not retracted else None
    return Explanation(published, feedback, retracted)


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
