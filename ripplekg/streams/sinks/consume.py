"""From a topic to standard output."""

import time
from collections.abc import Callable
from operator import itemgetter

import msgspec
from aiokafka import ConsumerRecord
from aiokafka.errors import OffsetOutOfRangeError
from xxhash import xxh3_128_intdigest

from ripplekg.errors import RippleError
from ripplekg.progress import warn
from ripplekg.streams.kafka.cluster import Cluster
from ripplekg.streams.kafka.formats import newer_format
from ripplekg.streams.kafka.limits import OVERSIZED_HEADER
from ripplekg.streams.kafka.topics import open_topics

_REMEMBERED = 1_000_000
_INPUT_TOPICS = ("events", "feedback")
_MOST_WARNINGS = 10


class Repeats:
    """Knows a repeat of any of the last million values, in bounded memory."""

    def __init__(self) -> None:
        self._newer: set[int] = set()
        self._older: set[int] = set()

    def seen(self, value: bytes) -> bool:
        digest = xxh3_128_intdigest(value)
        if digest in self._newer or digest in self._older:
            return True
        if len(self._newer) == _REMEMBERED:
            self._newer, self._older = set(), self._newer
        self._newer.add(digest)
        return False


async def consume(
    cluster: Cluster,
    short_name: str,
    write: Callable[[list[bytes]], None],
    count: int | None = None,
    idle_seconds: float | None = None,
    from_start: bool = True,
) -> None:
    """Pass on the records of a topic until there are `count`, or none has come for a while.

    One that cannot be read is named and passed over, and makes this end with an error.
    """
    topic = (await open_topics(cluster, short_name))[short_name]
    repeats, unread = Repeats(), 0
    async with cluster.reader(*topic.partitions) as reader:
        find = reader.beginning_offsets if from_start else reader.end_offsets
        for partition, offset in (await find(topic.partitions)).items():
            reader.seek(partition, offset)
        heard_at = time.monotonic()
        while count != 0:
            try:
                fetched = await reader.getmany(timeout_ms=200)
            except OffsetOutOfRangeError:
                raise RippleError(
                    f"records of {topic.name} were deleted before they were read"
                ) from None
            records = []
            for one in (record for rows in fetched.values() for record in rows):
                if not (obstacle := _obstacle(short_name, one)):
                    records.append(one)
                elif (unread := unread + 1) <= _MOST_WARNINGS:
                    place = f"offset {one.offset} of {one.topic} partition {one.partition}"
                    warn(f"passing over the record at {place}, which {obstacle}")
            if short_name == "updates":
                records = _new_sets(records, repeats)
            values = [record.value or b"null" for record in records[:count]]
            write(values)
            count = count and count - len(values)
            if fetched:
                heard_at = time.monotonic()
            elif idle_seconds is not None and time.monotonic() - heard_at > idle_seconds:
                break
    if unread:
        raise RippleError(f"{unread:,} of the records of {topic.name} could not be read")


class _Placed(msgspec.Struct):
    seq: int


_placed = msgspec.json.Decoder(_Placed)


def _new_sets(records: list[ConsumerRecord], repeats: Repeats) -> list[ConsumerRecord]:
    """In the log's order. A retracted event that is sent again has a new seq, and is no repeat."""
    placed = sorted(((_placed.decode(one.value).seq, one) for one in records), key=itemgetter(0))
    # Not by value: a worker of a later release may word the same event's set otherwise.
    return [one for seq, one in placed if not repeats.seen(b"%d %s" % (seq, one.key or b""))]


def _obstacle(short_name: str, record: ConsumerRecord) -> str | None:
    """Why a record cannot be passed on. Input is shown as it is, whatever its format."""
    headers = dict(record.headers)
    if OVERSIZED_HEADER in headers:
        return "is too large"
    if short_name not in _INPUT_TOPICS and (newer := newer_format(headers)):
        return f"{newer}: upgrade RippleKG"
    try:
        if short_name == "updates":
            _placed.decode(record.value or b"")
    except (ValueError, RecursionError) as error:
        return f"is no update set: {error}"
    return None
