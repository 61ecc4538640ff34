"""Debezium's change events, as the adds and deletes that they amount to."""

from typing import Any

from ripplekg.messages import Event, Op
from ripplekg.sources.row_facts import Row, RowFacts, TableFacts, Triple
from ripplekg.sources.validation import InvalidMessage
from ripplekg.times import format_time

_UNCHANGED = "__debezium_unavailable_value"  # a long value that an update did not touch


def is_change(message: dict[str, Any]) -> bool:
    return type(message.get("source")) is dict and "op" in message and "subject" not in message


def is_notice(message: dict[str, Any]) -> bool:
    """A heartbeat, the start or end of a transaction, or a change of schema: no fact changes."""
    is_boundary = message.get("status") in ("BEGIN", "END") and "event_count" in message
    return is_boundary or message.keys() == {"ts_ms"} or message.keys() >= {"source", "ddl"}


def events_of_change(change: dict[str, Any], rows: RowFacts) -> list[Event]:
    """A delete for each fact that only the old row has, and an add for each of only the new."""
    op, source = change["op"], change["source"]
    try:
        table = rows.table(source.get("schema") or source.get("db"), source.get("table"))
    except TypeError:
        raise InvalidMessage("source: its schema and table must be names", "source") from None
    if op == "m" or table.is_ignored:  # m: a message that an application has logged
        return []
    changes: list[tuple[Op, Triple]]
    if op == "c" or op == "r":
        changes = [("add", fact) for fact in table.of(_row(change, "after", table.name))]
    elif op == "d":
        old = table.of(before := _row(change, "before", table.name))
        if table.is_only_a_key(before, old):
            raise _no_old_row(table.name)
        changes = [("delete", fact) for fact in old]
    elif op == "u":
        changes = _difference(change, table)
    elif op == "t":
        reason = f"{table.name} was truncated, and its rows are not named: use DELETE"
        raise InvalidMessage(reason, "op")
    else:
        raise InvalidMessage("op: a change event has r, c, u or d", "op", op)
    # A snapshot's rows are a dump: they were not made together.
    time, name = _time_of(change), None if op == "r" else _transaction_of(change)
    return [
        Event(
            op=kind, subject=subject, relation=relation, object=object, time=time, transaction=name
        )
        for kind, (subject, relation, object) in changes
    ]


def _difference(update: dict[str, Any], table: TableFacts) -> list[tuple[Op, Triple]]:
    before, after = _row(update, "before", table.name), _row(update, "after", table.name)
    if _UNCHANGED in after.values():
        after = {k: before.get(k) if v == _UNCHANGED else v for k, v in after.items()}
    old, new = table.of(before), table.of(after)
    deletes: list[tuple[Op, Triple]] = [("delete", fact) for fact in old if fact not in new]
    return [*deletes, *(("add", fact) for fact in new if fact not in old)]


def _row(change: dict[str, Any], side: str, table: str) -> Row:
    row = change.get(side)
    if type(row) is dict:
        return row
    if row is None and side == "before":
        raise _no_old_row(table)
    raise InvalidMessage(f"{side}: it must be a row of {table}, as a JSON object", side, row)


def _no_old_row(table: str) -> InvalidMessage:
    return InvalidMessage(
        f"before: the old row is missing or empty, so the facts that end are not known. In "
        f"PostgreSQL, run ALTER TABLE {table} REPLICA IDENTITY FULL",
        "before",
    )


def _time_of(change: dict[str, Any]) -> str:
    """When the database made the change or, if it does not say, when the connector saw it."""
    stamp = change["source"].get("ts_ms") or change.get("ts_ms")
    try:
        return format_time(int(stamp or "") * 1000)
    except (TypeError, ValueError, OverflowError):
        raise InvalidMessage("ts_ms: it must be milliseconds since 1970", "ts_ms", stamp) from None


def _transaction_of(change: dict[str, Any]) -> str | None:
    # PostgreSQL's `transaction.id` ends in a log position, which differs from change to change.
    source, block = change["source"], change.get("transaction")
    name = source.get("txId") or (type(block) is dict and block.get("id")) or source.get("gtid")
    return str(name) if name else None
