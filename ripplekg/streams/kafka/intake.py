"""Turns the raw records of the input topics into entries for the log, and rejections."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, islice
from typing import NamedTuple

import msgspec

from ripplekg.messages import Entry, Event, Origin, Rejection, encoder
from ripplekg.sources.validation import InvalidMessage, decode_entry, decode_json
from ripplekg.streams.kafka.formats import FORMAT_HEADER, format_of, newer_format
from ripplekg.streams.kafka.limits import MAX_INPUT_BYTES, MAX_INPUT_MESSAGES, OVERSIZED_HEADER

BACKFILL_HEADER = "ripplekg-backfill"

_HEADERS_KEPT, _HEADER_LENGTH = 20, 200  # in a rejection, beside our own

_array_decoder = msgspec.json.Decoder(list[msgspec.Raw])
_STRUCTURE = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[{]++|[\]}]++|,', re.DOTALL)


class Input(NamedTuple):
    """One record of an input topic. `time` is its timestamp, in microseconds."""

    topic: str
    partition: int
    offset: int
    time: int
    headers: Mapping[str, bytes | None]
    value: bytes | None
    timestamp: int = 0  # as Kafka has it, in milliseconds; 0 if it has none

    def rejection(self, error: InvalidMessage, index: int | None, raw: bytes | None) -> Rejection:
        names = *islice(self.headers, _HEADERS_KEPT), FORMAT_HEADER, BACKFILL_HEADER
        headers = {
            name[:_HEADER_LENGTH]: value[:_HEADER_LENGTH].decode(errors="replace")
            for name in names
            if (value := self.headers.get(name)) is not None
        }
        return Rejection(
            reason=str(error),
            field=error.field,
            value=error.value,
            topic=self.topic,
            partition=self.partition,
            offset=self.offset,
            index=index,
            original=raw,
            headers=headers,
        )


class Accepted(NamedTuple):
    """An entry that is valid, and the input record that it came from."""

    entry: Entry
    backfill: bool
    source: Input
    place: int | None
    raw: bytes | msgspec.Raw

    @property
    def origin(self) -> Origin:
        source = self.source
        return Origin(source.topic, source.partition, source.offset, self.place or 0, source.time)

    def conflict(self, event_id: str) -> Rejection:
        error = InvalidMessage(
            "id: it was first used for an event with other content", "id", event_id
        )
        return self.source.rejection(error, self.place, bytes(self.raw))


class ParsedRecords:
    """What some records hold. The same record always gives the same entries and rejections."""

    def __init__(self, max_future: int) -> None:
        self.records: list[Input] = []
        self.accepted: list[Accepted] = []
        self.rejections: list[Rejection] = []
        self.unnamed: list[tuple[Event, Accepted]] = []  # those named by their place
        self._max_future = max_future

    def __len__(self) -> int:
        return len(self.accepted) + len(self.rejections)

    def add(self, record: Input) -> None:
        self.records.append(record)
        try:
            _check_headers(record)
            backfill, messages = _is_backfill(record), _messages(record.value)
        except InvalidMessage as error:
            self.rejections.append(record.rejection(error, None, record.value))
            return
        for place, raw in messages:
            try:
                entry = decode_entry(raw, record.time + self._max_future)
            except InvalidMessage as error:
                self.rejections.append(record.rejection(error, place, bytes(raw)))
                continue
            self.accepted.append(Accepted(entry, backfill, record, place, raw))
            if isinstance(entry, Event) and not entry.id:
                entry.id = f"{record.topic}:{record.partition}:{record.offset}:{place or 0}"
                self.unnamed.append((entry, self.accepted[-1]))

    def parts(self, size: int) -> Iterator[list[Accepted]]:
        """The accepted entries in order, in lists that are all backfill or all live."""
        for _, group in groupby(self.accepted, lambda accepted: accepted.backfill):
            alike = list(group)
            for start in range(0, len(alike), size):
                yield alike[start : start + size]


def encode_rejection(rejection: Rejection, max_bytes: int) -> bytes:
    """Encode a rejection, with as much of the original as the rejected topic has room for."""
    value = encoder.encode(rejection)
    if len(value) <= max_bytes:
        return value
    original = rejection.original or b""
    kept = len(original) - (len(value) - max_bytes + 200) * 3 // 4
    reason = f"{rejection.reason} (original holds the first {kept:,} of {len(original):,} bytes)"
    return encoder.encode(
        msgspec.structs.replace(rejection, reason=reason, original=original[:kept])
    )


def _check_headers(record: Input) -> None:
    headers = record.headers
    if (size := headers.get(OVERSIZED_HEADER) or b"").isdigit() and len(size) < 20:
        raise InvalidMessage(f"{_too_large(int(size))}; original holds only its start")
    if format_of(headers) is None:
        reason = f"the header {FORMAT_HEADER} must be a number from 1 to 999"
        raise InvalidMessage(reason, FORMAT_HEADER, headers[FORMAT_HEADER])
    if newer := newer_format(headers):
        reason = f"the record {newer}: correct its header, or upgrade RippleKG, and send it again"
        raise InvalidMessage(reason, FORMAT_HEADER, format_of(headers))


def _too_large(size: int) -> str:
    return f"the record has {size:,} bytes, and the limit is {MAX_INPUT_BYTES:,}"


def _is_backfill(record: Input) -> bool:
    value = record.headers.get(BACKFILL_HEADER, b"false")
    if value not in (b"true", b"false"):
        raise InvalidMessage(
            f"the header {BACKFILL_HEADER} must be true or false", BACKFILL_HEADER, value
        )
    return value == b"true"


def _messages(value: bytes | None) -> list[tuple[int | None, bytes | msgspec.Raw]]:
    """Each message of a record, with its place if the record is an array."""
    if value is None:
        raise InvalidMessage("the record is a tombstone; to end a fact, send op `delete`")
    if len(value) > MAX_INPUT_BYTES:
        raise InvalidMessage(_too_large(len(value)))
    value = value.removeprefix(b"\xef\xbb\xbf").lstrip()
    if not value.startswith(b"["):
        return [(None, value)]
    messages: Sequence[bytes | msgspec.Raw] | None
    try:
        messages = _array_decoder.decode(value)
    except (ValueError, RecursionError) as error:
        if (messages := _elements_of(value.rstrip())) is None:
            decode_json(value)  # raises with the better explanation
            raise InvalidMessage(f"not valid JSON: {error}") from None
    if len(messages) > MAX_INPUT_MESSAGES:
        raise InvalidMessage(
            f"the array has {len(messages):,} messages, and the limit is {MAX_INPUT_MESSAGES:,}"
        )
    return list(enumerate(messages))


def _elements_of(array: bytes) -> list[bytes] | None:
    """Split an array that is not valid JSON by its strings, brackets and commas alone.

    None if they do not add up, since then no one can tell where its messages end.
    """
    elements: list[bytes] = []
    start, depth = 1, 0
    for token in _STRUCTURE.finditer(array):
        sign, end = array[token.start()], token.end()
        if sign in b"[{":
            depth += end - token.start()
        elif sign in b"]}":
            depth -= end - token.start()
            if depth <= 0:
                is_whole = depth == 0 and end == len(array) and array.endswith(b"]")
                return [*elements, array[start:-1].strip()] if is_whole else None
        elif sign in b"," and depth == 1:
            elements.append(array[start : end - 1].strip())
            start = end
    return None
