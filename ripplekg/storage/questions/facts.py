"""Which facts are live, and how each came to be so."""

from collections.abc import Collection, Iterator
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import Struct

from ripplekg.messages import Activation, Cause
from ripplekg.storage.questions.reading import Database
from ripplekg.storage.tables import FORMAT_1_SEQ, FORMAT_1_TIME
from ripplekg.times import FOREVER, format_time

Triple = tuple[str, str, str]

_SELECTED = """
FROM assertions
WHERE seq <= $seq AND time <= $time
  AND ($entity IS NULL OR $entity IN (subject, object))
  AND ($subject IS NULL OR subject = $subject)
  AND ($relation IS NULL OR relation = $relation)
  AND ($object IS NULL OR object = $object)
"""

_MARKED = """
SELECT made.*, undo.withdraws IS NOT NULL AS withdrawn
FROM selected AS made LEFT JOIN (
    SELECT DISTINCT withdraws, subject, relation, object FROM selected WHERE op = 2) AS undo
ON undo.withdraws = made.seq AND undo.subject = made.subject
    AND undo.relation = made.relation AND undo.object = made.object
"""

# For each fact, the assertion that decides: the latest by event time, and then by the log's order.
_STATES = f"""
SELECT subject, relation, object, time, seq, op = 0 AND time + coalesce(
    ($spans::BIGINT[])[list_position($relations::TEXT[], relation)], $other_span) > $now AS live
FROM ({_MARKED}) WHERE op <> 2 AND NOT withdrawn
QUALIFY row_number() OVER (
    PARTITION BY subject, relation, object ORDER BY time DESC, position DESC) = 1
"""

_LAST_STATES = f"""
WITH selected AS (FROM assertions)
SELECT subject, relation, object, coalesce(live, false) AS live, ever.seq
FROM (SELECT subject, relation, object, max(seq) AS seq FROM selected
    GROUP BY ALL HAVING bool_or(op = 0)) AS ever
LEFT JOIN ({_STATES}) USING (subject, relation, object) ORDER BY ever.seq
"""

_HISTORY = f"""
WITH selected AS ({_SELECTED})
SELECT ['add', 'delete', 'withdraw'][op + 1] AS op, subject, relation, object, made.time, seq,
    CASE WHEN retractions.event_id NOTNULL THEN 'retraction' WHEN op = 2 THEN 'correction'
        WHEN event THEN 'event' WHEN automatic THEN 'sure' ELSE 'feedback' END AS cause,
    coalesce(id, feedback.event_id, retractions.event_id) AS event_id, withdrawn
FROM ({_MARKED}) AS made
LEFT JOIN events USING (seq) LEFT JOIN feedback USING (seq) LEFT JOIN retractions USING (seq)
ORDER BY subject, relation, object, made.time, position
"""

# As on the changes topic, the clock of format 1 holds until the graph has a change of format 2.
_IS_FORMAT_1 = f"""
SELECT coalesce(max(seq), 0) <= (
    SELECT coalesce(max(value), 0) FROM marks WHERE name = '{FORMAT_1_SEQ}')
FROM assertions WHERE seq <= ?
"""
_FORMAT_1_CLOCK = f"SELECT max({FORMAT_1_TIME}) FROM events WHERE seq <= ?"

_NEAREST = """
SELECT name FROM (SELECT DISTINCT unnest([{}]) AS name FROM assertions)
ORDER BY name = $1 DESC, jaro_winkler_similarity(lower(name), lower($1)) DESC, name LIMIT 1
"""


class Selection(NamedTuple):
    """Names are exact. `entity` is either end. Both bounds are inclusive."""

    entity: str | None = None
    subject: str | None = None
    relation: str | None = None
    object: str | None = None
    time: int = FOREVER
    seq: int = FOREVER

    def names(self, subject: str, relation: str, object: str) -> bool:
        """Whether a fact has the selected names."""
        return (
            self.entity in (None, subject, object)
            and self.subject in (None, subject)
            and self.relation in (None, relation)
            and self.object in (None, object)
        )


EVERYTHING = Selection()


class Fact(Struct, gc=False):
    """A live fact, with the time and the seq of its latest add."""

    subject: str
    relation: str
    object: str
    time: str
    seq: int


class Assertion(Struct, gc=False):
    """One step in a fact's history. A `withdraw` takes back the steps marked `withdrawn`."""

    op: Literal["add", "delete", "withdraw"]
    subject: str
    relation: str
    object: str
    time: str
    seq: int
    cause: Cause
    event_id: str | None
    withdrawn: bool


class State(NamedTuple):
    live: bool
    time: int  # of the assertion that decides


def live_table(db: Database, selection: Selection = EVERYTHING) -> pa.Table:
    """The columns of `Fact`, with `time` in microseconds."""
    sql = f"WITH selected AS ({_SELECTED}) SELECT * EXCLUDE live FROM ({_STATES}) WHERE live"
    parameters = selection._asdict() | _lifetimes(db, selection)
    return db.sql(f"{sql} ORDER BY subject, relation, object", params=parameters).to_arrow_table()


def last_states(db: Database) -> pa.Table:
    """Each fact that was ever added: its names, whether it is live, and its latest seq."""
    return db.sql(_LAST_STATES, params=_lifetimes(db, EVERYTHING)).to_arrow_table()


def live_facts(db: Database, selection: Selection = EVERYTHING) -> Iterator[Fact]:
    return (Fact(**row) for row in _rows(live_table(db, selection)))


def history(db: Database, selection: Selection) -> Iterator[Assertion]:
    table = db.sql(_HISTORY, params=selection._asdict()).to_arrow_table()
    return (Assertion(**row) for row in _rows(table))


def states_of(db: Database, facts: Collection[Triple], clock: int) -> dict[Triple, State]:
    """The state, by this clock, of those of these facts that have been asserted."""
    if not facts:
        return {}
    db.register("wanted", pa.table([*zip(*facts, strict=True)], ["subject", "relation", "object"]))
    selected = "FROM assertions SEMI JOIN wanted USING (subject, relation, object)"
    lifetimes = _lifetimes(db, Selection(time=clock))
    rows = db.execute(f"WITH selected AS ({selected}) {_STATES}", lifetimes)
    return {(s, r, o): State(live, time) for s, r, o, time, _, live in rows.fetchall()}


def unknown_names(db: Database, selection: Selection) -> list[str]:
    """A remark on each name of the selection that no fact has ever had."""
    remarks = []
    for name, kind, columns in (
        (selection.entity, "entity", "subject, object"),
        (selection.subject, "entity", "subject, object"),
        (selection.object, "entity", "subject, object"),
        (selection.relation, "relation", "relation"),
    ):
        found = db.execute(_NEAREST.format(columns), [name]).fetchall() if name else []
        if found and (nearest := found[0][0]) != name:
            remarks.append(f"the graph has no {kind} {name!r}; the nearest is {nearest!r}")
    return remarks


def _lifetimes(db: Database, selection: Selection) -> dict[str, Any]:
    active = db.execute(
        "SELECT body FROM activations WHERE seq <= ? ORDER BY seq DESC LIMIT 1", [selection.seq]
    ).fetchall()
    spans = msgspec.json.decode(active[0][0], type=Activation).lifetimes if active else {}
    now = selection.time
    if now == FOREVER:
        now = _clock_at(db, selection.seq) if spans else -FOREVER
    return {
        "relations": list(spans),
        "spans": list(spans.values()),
        "other_span": spans.get("*", FOREVER),
        "now": now,
    }


def _clock_at(db: Database, seq: int) -> int:
    if db.execute(_IS_FORMAT_1, [seq]).fetchall() == [(True,)]:
        return int(db.execute(_FORMAT_1_CLOCK, [seq]).fetchall()[0][0] or 0)
    from ripplekg.storage.clock import Clock  # late, since Numba is slow to load

    return int(Clock.restored(db).at(np.array([seq]))[0])


def _rows(table: pa.Table) -> Iterator[dict[str, Any]]:
    for batch in table.to_batches(10_000):
        for row in batch.to_pylist():
            row["time"] = format_time(row["time"])
            yield row
