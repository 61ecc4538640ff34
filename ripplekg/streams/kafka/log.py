"""The log: one partition of micro-batches, whose offsets give the one order."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple

import msgspec
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRecord
from aiokafka.errors import OffsetOutOfRangeError

from ripplekg.errors import RippleError
from ripplekg.messages import (
    LOG_FORMAT,
    Activation,
    Entry,
    Heartbeat,
    LogRecord,
    Origin,
    encoder,
)
from ripplekg.streams.kafka.cluster import Cluster
from ripplekg.streams.kafka.limits import encoded_in_parts
from ripplekg.streams.kafka.topics import Topic
from ripplekg.times import now


class _Format(msgspec.Struct):
    format: int


_format_decoder = msgspec.json.Decoder(_Format)
_record_decoder = msgspec.json.Decoder(LogRecord)


class Written(NamedTuple):
    """A record that this process has put on the log."""

    record: LogRecord
    value: bytes
    offset: int | None  # None if the broker did not say
    end: int  # an offset after it


class Log:
    """Appends to the log and reads it.

    Appends return the offset after what they wrote. Reads go on from `position`.
    """

    def __init__(self, topic: Topic, producer: AIOKafkaProducer, reader: AIOKafkaConsumer) -> None:
        self.name = topic.name
        self.position = 0
        [self._partition] = topic.partitions
        self._producer = producer
        self._reader = reader
        self._has_skipped = False

    async def append(self, entries: Sequence[Entry], automatic: bool = False) -> int:
        return (await self.write(entries, automatic=automatic))[-1].end

    async def write(
        self,
        entries: Sequence[Entry],
        backfill: bool = False,
        automatic: bool = False,
        origin_at: Callable[[int], Origin] | None = None,
    ) -> list[Written]:
        """Append entries, in as many records as they need.

        `origin_at` gives the origin of an entry, by its place among them.
        """
        record = LogRecord()

        def encode(places: Sequence[int]) -> bytes:
            nonlocal record
            part = entries[places[0] : places[-1] + 1]
            record = LogRecord.of(part, backfill=backfill, automatic=automatic, received=now())
            if origin_at:
                _note_origins(record, places[0], origin_at)
            return encoder.encode(record)

        values = encoded_in_parts(range(len(entries)), encode)
        return [await self._send(record, value) for value in values]

    async def append_encoded(self, values: Sequence[bytes]) -> None:
        acks = [await self._producer.send(self.name, value, partition=0) for value in values]
        await asyncio.gather(*acks)

    async def activate(self, activation: Activation) -> int:
        return await self.decide(None, activation)

    async def decide(
        self,
        heartbeat: Heartbeat | None,
        activation: Activation | None = None,
        replaces: int | None = None,
    ) -> int:
        """Append a heartbeat, an activation or both. `replaces` is as in `LogRecord`."""
        record = LogRecord(
            heartbeat=heartbeat, activation=activation, replaces=replaces, received=now()
        )
        return (await self._send(record, encoder.encode(record))).end

    async def retract(self, event_ids: list[str]) -> int:
        record = LogRecord(retracted=event_ids, received=now())
        return (await self._send(record, encoder.encode(record))).end

    async def end(self) -> int:
        return int((await self._reader.end_offsets([self._partition]))[self._partition])

    async def check_whole(self) -> None:
        first = (await self._reader.beginning_offsets([self._partition]))[self._partition]
        if first:
            raise self._damaged(f"has lost its records before offset {first}")

    def lag(self) -> int:
        """Records that were on the log at the last fetch, and have not been read."""
        return max(0, int(self._reader.highwater(self._partition) or 0) - self.position)

    def seek(self, offset: int) -> None:
        self.position, self._has_skipped = offset, False
        self._reader.seek(self._partition, offset)

    def skip(self) -> None:
        """Pass over the next record, which the caller has."""
        self.position, self._has_skipped = self.position + 1, True

    async def read(self, wait: float = 0) -> list[ConsumerRecord]:
        """The next records, if any come within `wait` seconds."""
        if self._has_skipped:
            self.seek(self.position)
        try:
            fetched = await self._reader.getmany(timeout_ms=int(wait * 1000))
        except OffsetOutOfRangeError:
            raise self._damaged(f"no longer has offset {self.position}") from None
        records: list[ConsumerRecord] = fetched.get(self._partition, [])
        for record in records:
            if record.offset != self.position:
                raise self._damaged(f"lacks its record at offset {self.position}")
            self.position += 1
        return records

    def decode(self, record: ConsumerRecord) -> LogRecord:
        place = f"the record at offset {record.offset} of {self.name}"
        try:
            found = _format_decoder.decode(record.value or b"").format
            if found > LOG_FORMAT:
                raise RippleError(
                    f"{place} has format {found}, and this release reads up to {LOG_FORMAT}:"
                    " upgrade RippleKG"
                )
            return _record_decoder.decode(record.value)
        except (ValueError, RecursionError) as error:
            raise RippleError(f"{place} was not written by RippleKG: {error}") from None

    async def _send(self, record: LogRecord, value: bytes) -> Written:
        # An offset that has been read before can only come from a log that has lost it since.
        read_before = self.position
        offset = int((await self._producer.send_and_wait(self.name, value, partition=0)).offset)
        if offset < 0:  # a retry that the broker knew for one, without saying where it had gone
            return Written(record, value, None, await self.end())
        if offset < read_before:
            raise self._damaged(f"has lost its records from offset {offset} on")
        return Written(record, value, offset, offset + 1)

    def _damaged(self, how: str) -> RippleError:
        return RippleError(
            f"the log {self.name} {how}, so the graph would be wrong: restore the topic, or write"
            " a new log from the home with `ripplekg rebuild --topic-prefix NEW`"
        )


def _note_origins(record: LogRecord, first: int, origin_at: Callable[[int], Origin]) -> None:
    """`first` is the place, for `origin_at`, of the record's first entry."""
    feedback = [first + number + before for number, (before, _) in enumerate(record.feedback)]
    record.origins = list(map(origin_at, feedback))
    events: Sequence[int] = range(first, first + len(record.events) + len(feedback))
    if feedback:
        events = sorted(set(events).difference(feedback))

    def note_runs(start: int, own: Origin, end: int, other: Origin) -> None:
        """Find by halving where input records end, since most hold hundreds of events."""
        if own[:3] == other[:3]:
            return
        if end == start + 1:
            record.event_origins.append((end, own))
        else:
            middle = (start + end) // 2
            note_runs(start, own, middle, between := origin_at(events[middle]))
            note_runs(middle, between, end, other)

    if events:
        note_runs(0, origin_at(events[0]), len(events) - 1, last := origin_at(events[-1]))
        record.event_origins.append((len(events), last))


@asynccontextmanager
async def open_log(
    cluster: Cluster, topic: Topic, producer: AIOKafkaProducer
) -> AsyncIterator[Log]:
    async with cluster.reader(*topic.partitions) as reader:
        log = Log(topic, producer, reader)
        await log.check_whole()
        yield log
