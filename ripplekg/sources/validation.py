"""The one place that decides whether a message is acceptable, from a file or from Kafka."""

import re
from typing import Any

import msgspec
from msgspec import UNSET

from ripplekg.messages import Entry, Event, Feedback, encoder
from ripplekg.times import format_time, parse_time

MAX_META_DEPTH = 32
# An event must fit in a Kafka record beside its updates, and feedback in one of its own.
MAX_EVENT_BYTES, MAX_FEEDBACK_BYTES = 200_000, 900_000

_HINTS = {"unknown field": "; other data belongs in `meta`", "enum value": "; use add or delete"}

_event_decoder = msgspec.json.Decoder(Event)


class InvalidMessage(ValueError):
    def __init__(self, reason: str, field: str | None = None, value: object = None) -> None:
        super().__init__(reason)
        self.field = field
        self.value = None if value is None else str(value)[:200]


def decode_entry(raw: bytes | msgspec.Raw, latest: int) -> Entry:
    """Read one JSON object as an event or, if it has an `event_id`, as feedback."""
    try:
        event = _event_decoder.decode(raw)
    except (ValueError, RecursionError):
        return entry_from(decode_json(raw), latest)
    return checked_event(event, latest)


def decode_json(raw: bytes | msgspec.Raw) -> Any:
    try:
        return msgspec.json.decode(raw)
    except UnicodeDecodeError as error:
        raise InvalidMessage(f"not valid UTF-8: {error.reason}") from None
    except RecursionError:
        raise InvalidMessage("the JSON is nested too deeply") from None
    except ValueError as error:
        raise InvalidMessage(f"not valid JSON: {error}") from None


def entry_from(message: Any, latest: int) -> Entry:
    """Like `decode_entry`, for JSON that has been parsed."""
    try:
        if isinstance(message, dict) and "event_id" in message:
            return checked_feedback(_feedback_from(message))
        if isinstance(message, dict) and type(given := message.get("transaction")) in (int, str):
            message = message | {"transaction": str(given) or None}
        if isinstance(message, dict) and type(given := message.get("object")) in (int, float):
            message = message | {"object": str(given)}
        return checked_event(msgspec.convert(message, Event), latest)
    except msgspec.ValidationError as error:
        raise _explained(error, message) from None


def checked_event(event: Event, latest: int) -> Event:
    """Bring an event to its one spelling, in place. `latest` is the last time that is accepted."""
    if event.subject.isspace() or event.relation.isspace() or event.object.isspace():
        _refuse_blank(event, "")
    try:
        time = parse_time(event.time)
    except ValueError as error:
        raise InvalidMessage(f"time: {error}", "time", event.time) from None
    if time > latest:
        reason = f"time: {event.time} lies too far in the future (the setting is max_future)"
        raise InvalidMessage(reason, "time", event.time)
    event.time = format_time(time)
    if not event.text:
        event.text = UNSET
    if not event.transaction:
        event.transaction = UNSET
    if event.meta is None:
        event.meta = UNSET
    elif event.meta:
        if _deeper_than(MAX_META_DEPTH, event.meta):
            raise InvalidMessage(f"meta is nested more than {MAX_META_DEPTH} levels deep", "meta")
        _refuse_larger(event, MAX_EVENT_BYTES, "meta")
    return event


def checked_feedback(feedback: Feedback) -> Feedback:
    _refuse_larger(feedback, MAX_FEEDBACK_BYTES, "updates")
    ops: dict[tuple[str, str, str], str] = {}
    for place, change in enumerate(feedback.updates):
        _refuse_blank(change, f"updates[{place}].")
        fact = (change.subject, change.relation, change.object)
        if ops.setdefault(fact, change.op) != change.op:
            reason = f"updates both add and delete {fact}; a cascade changes a fact at most once"
            raise InvalidMessage(reason, f"updates[{place}]", fact)
    return feedback


def _feedback_from(message: dict[str, Any]) -> Feedback:
    # A misspelt `complete` would otherwise turn a partial verdict into the whole truth.
    for name in sorted(message.keys() - Feedback.__struct_fields__):
        raise InvalidMessage(f"feedback has an unknown field `{name[:60]}`", name, message[name])
    return msgspec.convert(message, Feedback)


def _refuse_larger(entry: Entry, limit: int, field: str) -> None:
    size = len(encoder.encode(entry))
    if size > limit:
        raise InvalidMessage(f"{field} makes the message {size} bytes; the limit is {limit}", field)


def _refuse_blank(fact: object, path: str) -> None:
    for field in ("subject", "relation", "object"):
        if getattr(fact, field).isspace():
            raise InvalidMessage(f"{path}{field} is blank", path + field, getattr(fact, field))


def _deeper_than(levels: int, value: dict[str, Any] | list[Any]) -> bool:
    children = value.values() if isinstance(value, dict) else value
    nested = (child for child in children if type(child) in (dict, list))
    return levels == 0 or any(_deeper_than(levels - 1, child) for child in nested)


def _explained(error: msgspec.ValidationError, message: Any) -> InvalidMessage:
    """Find the field and the value that msgspec's message points to."""
    reason, _, path = str(error).rpartition(" - at `$")
    if not reason:
        reason, path = path, ""
    path = path.strip("`")
    if named := re.match(r"Object \w+ \w+ field `(.*)`", reason):
        path += "." + named[1]
    value = message
    try:
        for key, place in re.findall(r"\.([^.\[]+)|\[(\d+)\]", path):
            value = value[key or int(place)]
    except (LookupError, TypeError):
        value = None
    field = path.lstrip(".")[:200] or None
    reason = reason[:300] + next((hint for sign, hint in _HINTS.items() if sign in reason), "")
    return InvalidMessage(f"{field}: {reason}" if field else reason, field, value)
