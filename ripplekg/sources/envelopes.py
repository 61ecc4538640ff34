"""Messages that other systems have wrapped: Kafka Connect's envelope and Debezium's changes.

Nothing here knows of files, or keeps state from one message to the next.
"""

from base64 import b64decode
from decimal import Decimal
from typing import Any

from msgspec import to_builtins

from ripplekg.messages import Entry, Event
from ripplekg.sources import debezium
from ripplekg.sources.row_facts import RowFacts
from ripplekg.sources.validation import InvalidMessage, decode_json, entry_from
from ripplekg.times import DAY, format_time

# The nanoseconds that each of Connect's and Debezium's types of time counts.
_TIME_UNITS = {
    "org.apache.kafka.connect.data.Date": 1000 * DAY,
    "org.apache.kafka.connect.data.Timestamp": 1_000_000,
    "io.debezium.time.Date": 1000 * DAY,
    "io.debezium.time.Timestamp": 1_000_000,
    "io.debezium.time.MicroTimestamp": 1000,
    "io.debezium.time.NanoTimestamp": 1,
}
_ENVELOPE = {"schema", "payload"}
_DECIMAL = "org.apache.kafka.connect.data.Decimal"
_VARIABLE_DECIMAL = "io.debezium.data.VariableScaleDecimal"


def entries_in(message: Any, latest: int, rows: RowFacts, at: str | None = None) -> list[Entry]:
    """The events and feedback in one parsed message, wrapped or not. All are valid, or none."""
    inside = unwrapped(rows, at, message)
    return [entry_from(to_builtins(one) if type(one) is Event else one, latest) for one in inside]


def unwrapped(rows: RowFacts, at: str | None, message: Any) -> list[Any]:
    """The messages of our own that one stands for, as events or parsed JSON, not yet checked.

    A tombstone has none. `at` is the time of events that have none.
    """
    if is_connect := type(message) is dict and len(message) == 2 and message.keys() == _ENVELOPE:
        message = _payload_of(message)
    if type(message) is not dict:
        return [] if message is None else [message]
    if debezium.is_change(message):
        return debezium.events_of_change(message, rows)
    if debezium.is_notice(message):
        return []
    if is_connect:  # it writes a null for each optional field that has no value
        message = {name: value for name, value in message.items() if value is not None}
    return [{"time": at} | message if at else message]


def _payload_of(envelope: dict[str, Any]) -> Any:
    payload = envelope["payload"]
    if isinstance(payload, str):  # a connector that passes on lines of text
        return decode_json(payload.encode())
    try:
        return _readable(payload, envelope["schema"] or {})
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
        raise InvalidMessage(f"the payload does not fit its schema: {error}", "schema") from None


def _readable(value: Any, schema: dict[str, Any]) -> Any:
    """Times and decimals travel as counts and bytes, which only the schema explains."""
    kind = schema.get("name")
    if kind in _TIME_UNITS and type(value) is int:
        try:
            return format_time(value * _TIME_UNITS[kind] // 1000)
        except OverflowError:  # as PostgreSQL's infinity is
            return value
    if kind == _DECIMAL and type(value) is str:
        return _decimal(value, int(schema["parameters"]["scale"]))
    if type(value) is dict:
        if kind == _VARIABLE_DECIMAL:
            return _decimal(value["value"], value["scale"])
        for field in schema.get("fields", ()):
            if ("name" in field or "fields" in field) and value.get(
                name := field["field"]
            ) is not None:
                value[name] = _readable(value[name], field)
    return value


def _decimal(digits: str, scale: int) -> str:
    if abs(scale) > 1000:
        raise ValueError(f"a decimal has the scale {scale}")
    return f"{Decimal(f'{int.from_bytes(b64decode(digits), signed=True)}e{-scale}'):f}"
