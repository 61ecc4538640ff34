"""How the transaction of each event has ended, if it has."""

from collections.abc import Collection, Iterator
from typing import NamedTuple, Self

import pyarrow as pa

from ripplekg.settings import Settings
from ripplekg.storage.activations import LOGGED_AT
from ripplekg.storage.questions.reading import Database
from ripplekg.times import FOREVER, parse_duration

# The rule is that of `Truth.is_due`. A replay's store has `received` 0.
_ENDINGS = f"""
WITH standing AS (
    FROM (SELECT id, seq, time, backfill, received, transaction FROM events) AS own
    ANTI JOIN retractions AS undo ON event_id = id AND undo.seq > own.seq
), chosen AS (FROM standing WHERE NOT backfill AND ({{}})),
lasts AS (
    SELECT transaction, arg_max(received, seq) AS received
    FROM events SEMI JOIN chosen USING (transaction) GROUP BY transaction
), ends AS (
    SELECT seq, transaction,
        lasts.received = 0 OR lasts.received + $timeout <= (
            SELECT coalesce(max(value), 0) FROM marks WHERE name = '{LOGGED_AT}') AS has_ended,
        row_number() OVER (PARTITION BY transaction ORDER BY seq DESC) - 1 AS events_after,
        max(seq) OVER (PARTITION BY transaction) AS last_seq,
        max(time) OVER (PARTITION BY transaction) AS last_time
    FROM standing JOIN lasts USING (transaction))
FROM (
    FROM ends SEMI JOIN chosen USING (seq)
    UNION ALL
    SELECT seq, NULL, time + $follow < $clock, 0, seq, time + $follow
    FROM chosen WHERE transaction ISNULL AND $follow NOTNULL)
ORDER BY last_seq, seq
"""
_STORED = """
seq >= (SELECT min(first_seq) FROM update_sets) AND ($name::TEXT ISNULL OR transaction = $name)
"""


class EndRule(NamedTuple):
    """When a transaction has ended, and how long an event that has none is followed."""

    timeout: int
    follow: int | None = None

    @classmethod
    def of(cls, settings: Settings) -> Self:
        follow = parse_duration(settings.follow) if settings.follow else None
        return cls(parse_duration(settings.transaction_timeout), follow)


class Ending(NamedTuple):
    """The end of an event's transaction or, if that is None, of the time that it is followed."""

    transaction: str | None
    has_ended: bool
    events_after: int  # of the transaction
    last_seq: int  # names the transaction, or the followed event
    last_time: int


def endings_at(db: Database, seqs: Collection[int], rule: EndRule, clock: int) -> dict[int, Ending]:
    """By seq, for those of these events that have a transaction or are followed."""
    db.register("ending_seqs", pa.table([pa.array(seqs, pa.int64())], ["seq"]))
    return dict(_endings(db, "seq IN (FROM ending_seqs)", rule._asdict() | {"clock": clock}))


def stored_endings(
    db: Database, rule: EndRule, transaction: str | None = None
) -> Iterator[tuple[int, Ending]]:
    """Those of all events since the first stored set, with each transaction's together."""
    clock = -FOREVER
    if rule.follow is not None:
        from ripplekg.storage.clock import Clock  # late, since Numba is slow to load

        clock = Clock.restored(db).time
    return _endings(db, _STORED, rule._asdict() | {"clock": clock, "name": transaction})


def _endings(db: Database, where: str, values: dict[str, object]) -> Iterator[tuple[int, Ending]]:
    table = db.sql(_ENDINGS.format(where), params=values).to_arrow_table()
    for batch in table.to_batches(10_000):
        for seq, *rest in zip(*(column.to_pylist() for column in batch), strict=True):
            yield seq, Ending(*rest)
