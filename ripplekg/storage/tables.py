"""The tables of a store, and how those of an earlier format are read as today's."""

import duckdb

STORE_FORMAT = 2

# `time` and `received` are microseconds since 1970 in UTC; `op` is 0 add, 1 delete, 2 withdraw.
# An id has several rows in `events` if it came again after a retraction. The last one stands.
TABLES = {
    "assertions": "position BIGINT, seq BIGINT, op TINYINT, subject TEXT, relation TEXT,"
    " object TEXT, time BIGINT, withdraws BIGINT, event BOOLEAN",
    "events": "id TEXT, seq BIGINT, digest UBIGINT, time BIGINT, backfill BOOLEAN,"
    " received BIGINT, text TEXT, meta TEXT, transaction TEXT",
    "feedback": "seq BIGINT, event_id TEXT, automatic BOOLEAN, body TEXT, log_format TINYINT",
    "early_feedback": "event_id TEXT, received BIGINT, body TEXT, after_seq BIGINT, origin TEXT",
    "dropped_feedback": "displaced_by TEXT, origin TEXT, body TEXT",
    "retractions": "seq BIGINT, event_id TEXT, received BIGINT",
    "activations": "seq BIGINT, received BIGINT, body TEXT",
    "heartbeats": "body TEXT",
    "update_sets": "first_seq BIGINT, last_seq BIGINT, seqs BIGINT[], size BIGINT,"
    " bodies BLOB USING COMPRESSION uncompressed",  # see set_blocks.py
    "pieces": "key BLOB, start BIGINT,"
    " piece BLOB USING COMPRESSION uncompressed",  # see long_values.py
    "marks": "name TEXT, value BIGINT",
}

# Marks: the last seq of the format-1 records that start a log, and when their last event came.
FORMAT_1_SEQ, FORMAT_1_RECEIVED = "format 1 seq", "format 1 received"
# In those records, facts lapse by the greatest value of this among the events so far.
FORMAT_1_TIME = "least(time, nullif(received, 0))"

_NEW_TABLES = ("dropped_feedback", "heartbeats", "pieces")
_NEW_COLUMNS = {  # with their values in the rows of format 1
    "events": {"transaction": "NULL"},
    "feedback": {"log_format": "1"},
    "early_feedback": {"after_seq": "0", "origin": "NULL"},
    "retractions": {"received": "NULL"},
}
_NEW_MARKS = f"""
FROM (SELECT '{FORMAT_1_SEQ}', {{seq}} UNION ALL SELECT '{FORMAT_1_RECEIVED}', max(received)
    FROM {{events}}) AS added(name, value) WHERE value > 0
"""


def columns_of(table: str) -> dict[str, str]:
    """Each column's type, by its name."""
    return {name: kind for name, kind, *_ in map(str.split, TABLES[table].split(","))}


def tables_of(store_format: int) -> list[str]:
    return [table for table in TABLES if store_format > 1 or table not in _NEW_TABLES]


def as_current(table: str, sources: dict[str, str], store_format: int, seq: int) -> str:
    """SQL for a table in today's format. `sources` has SQL for each table of the given format."""
    if store_format == STORE_FORMAT:
        return f"FROM {sources[table]}"
    kinds = columns_of(table)
    if table in _NEW_TABLES:
        return f"SELECT {', '.join(f'NULL::{kinds[name]} AS {name}' for name in kinds)} LIMIT 0"
    if table == "marks":
        added = _NEW_MARKS.format(seq=seq, events=sources["events"])
        return f"FROM {sources[table]} UNION ALL {added}"
    new = _NEW_COLUMNS.get(table, {})
    columns = ["*", *(f"{value}::{kinds[name]} AS {name}" for name, value in new.items())]
    return f"SELECT {', '.join(columns)} FROM {sources[table]}"


def migrate(db: duckdb.DuckDBPyConnection) -> None:
    """Bring a store of format 1 to format 2. Call it inside a transaction."""
    for table, new in _NEW_COLUMNS.items():
        for name, value in new.items():
            kind = columns_of(table)[name]
            db.execute(f"ALTER TABLE {table} ADD COLUMN {name} {kind} DEFAULT {value}")
    added = _NEW_MARKS.format(seq="(SELECT seq FROM replica)", events="events")
    db.execute(f"INSERT INTO marks {added}")
    db.execute(f"UPDATE replica SET format = {STORE_FORMAT}")
