"""JSON Lines: the messages as they travel on Kafka, one or an array of them a line."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from ripplekg.messages import Entry, Event
from ripplekg.sources.batches import BATCH_BYTES
from ripplekg.sources.envelopes import entries_in, unwrapped
from ripplekg.sources.files import JSON_SUFFIXES, File
from ripplekg.sources.options import ReadOptions
from ripplekg.sources.row_facts import RowFacts
from ripplekg.sources.skips import Skips
from ripplekg.sources.validation import InvalidMessage, decode_json

# Some of a file's messages, and the line of each. Its events may have yet to be checked.
Entries = tuple[Sequence[int], Sequence[Entry]]

decode_events = msgspec.json.Decoder(Event).decode_lines

_MARGIN = b" \t\r\n\xef\xbb\xbf"  # with the byte-order mark of a file that was appended
_SAMPLE_LENGTH = 100_000


def is_json(file: File) -> bool:
    return file.base.endswith(JSON_SUFFIXES) or bool(re.match(r'\[?\s*\{\s*"', _first_line(file)))


def is_json_dump(file: File) -> bool:
    """Whether its first lines have facts, and no times."""
    start = next(file.blocks(_SAMPLE_LENGTH, "surrogateescape"), "")
    keys = set(re.findall(r'"(subject|time|ts_ms|event_id)"\s*:', start))
    return keys == {"subject"}


def json_entries(
    file: File, options: ReadOptions, skips: Skips, at: str | None = None
) -> Iterator[Entries]:
    """`at` is the time of events that have none."""
    rows = RowFacts(options.mapping, options.columns)
    unwrap = partial(unwrapped, rows, at)
    read = partial(entries_in, latest=options.latest(), rows=rows, at=at)
    line_by_line = partial(_line_by_line, file, read, skips)
    # Bytes that are no text spoil only their own line.
    texts = file.blocks(BATCH_BYTES // 2, "surrogateescape")
    blocks = (text.encode("utf-8", "surrogateescape") for text in texts)
    if re.fullmatch(r"[\[{]|\[\s*\{(.*,)?", _first_line(file)):  # one document, over many lines
        yield line_by_line({1: b"".join(blocks)})
        return
    lines = range(1, 1)
    for block in blocks:
        lines = range(lines.stop, lines.stop + block.count(b"\n"))
        yield (
            _plain_events(lines, block)
            or _wrapped_events(lines, block, unwrap)
            or line_by_line(dict(enumerate(block.splitlines(), lines.start)))
        )


def _plain_events(lines: range, block: bytes) -> Entries | None:
    """The fastest way, for a block with one event on each line."""
    with suppress(ValueError, RecursionError):
        if len(events := decode_events(block)) == len(lines):
            return lines, events
    return None


def _wrapped_events(
    lines: range, block: bytes, unwrap: Callable[[Any], list[Any]]
) -> Entries | None:
    """The next fastest, for a block with no fault and no feedback."""
    with suppress(ValueError, RecursionError):
        numbers, messages = list[int](), list[Any]()
        for number, line in enumerate(block.split(b"\n"), lines.start):
            for message in unwrap(msgspec.json.decode(line)) if line else ():
                numbers.append(number)
                messages.append(message)
        return numbers, msgspec.convert(messages, list[Event])
    return None


def _line_by_line(
    file: File, read: Callable[[Any], list[Entry]], skips: Skips, lines: dict[int, bytes]
) -> Entries:
    numbers, entries = list[int](), list[Entry]()
    for number, line in lines.items():
        try:
            parsed = decode_json(line.lstrip(_MARGIN) or b"[]")
        except InvalidMessage as error:
            skips.add_invalid(file.name, number, error, line.decode(errors="surrogateescape"))
            continue
        for message in parsed if isinstance(parsed, list) else [parsed]:
            try:
                inside = read(message)
            except InvalidMessage as error:
                skips.add_invalid(file.name, number, error, _shown(message, line, parsed))
            else:
                entries += inside
                numbers += [number] * len(inside)
    return numbers, entries


def _shown(message: Any, line: bytes, parsed: Any) -> str:
    return line.decode(errors="surrogateescape") if message is parsed else str(message)


def _first_line(file: File) -> str:
    return next(filter(None, map(str.strip, file.lines("surrogateescape"))), "")
