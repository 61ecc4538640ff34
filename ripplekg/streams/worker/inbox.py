"""The worker's input: a bounded queue that the Faust agent fills, and the offsets to commit."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import KafkaError

from ripplekg.streams.kafka.bookmarks import (
    Bookmark,
    Bookmarks,
    InputReader,
    Landmark,
    LoggedOffset,
    Offsets,
    fingerprint,
)
from ripplekg.streams.kafka.cluster import Cluster
from ripplekg.streams.kafka.faust_adapter import InputApp
from ripplekg.streams.kafka.intake import Input, ParsedRecords
from ripplekg.times import now, parse_duration

_MAX_BYTES = 1_000_000
_BYTES_PER_RECORD = 100
_HANDOVER_SECONDS = 5
_SURVEY_SECONDS = 1
_METADATA_MS = 5000


class Inbox:
    """Holds the input records that have been fetched, and the offsets of those that are done."""

    def __init__(self, reading: InputReader, addresses: list[str], topics: Iterable[str]) -> None:
        self.reading = reading
        self.joined = False
        self.lag: Offsets = {}
        self.surveyed_at = time.monotonic()
        self.app = InputApp(reading, addresses, topics, self._put)
        self.app.on_partitions_revoked.connect(self._hand_over, weak=False)
        self._records: deque[Input] = deque()
        self._bytes = 0
        self._committed: Bookmarks = {}
        self._waiting_since: dict[TopicPartition, float] = {}
        self._handover: asyncio.Event | None = None
        self._stirred = asyncio.Event()
        self._room = asyncio.Event()

    @property
    def rebalancing(self) -> bool:
        """Whether the group is waiting for this worker to `let_go`."""
        return self._handover is not None

    async def fill(self, batch: ParsedRecords, size: int, wait: float) -> None:
        """Wait for a record, and add all that are there, up to `size` messages."""
        if self.app.crash_reason:
            raise self.app.crash_reason
        if not self._records and not self.rebalancing:
            self._stirred.clear()
            self.app.wanted.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    await self._stirred.wait()
        while self._records and len(batch) < size:
            record = self._records.popleft()
            self._bytes -= _size(record)
            batch.add(record)
        self._room.set()

    def finish(self, batch: ParsedRecords) -> None:
        """Note that the broker has acknowledged all that came of a batch."""
        last = {(record.topic, record.partition): record for record in batch.records}
        for place, record in last.items():
            partition, done = TopicPartition(*place), self.reading.done
            landmark = Landmark(record.offset, fingerprint(record.timestamp, record.value))
            done[partition] = done.get(partition, Bookmark()).after(landmark)
            self._waiting_since.pop(partition, None)
        if self._records:  # the other partitions are only waiting for their turn
            self._waiting_since.clear()

    def uncommitted(self) -> Bookmarks:
        return dict(self.reading.done.items() - self._committed.items())

    async def commit(self, bookmarks: Bookmarks) -> None:
        if bookmarks:
            self._committed |= await self.reading.commit(bookmarks)

    def let_go(self) -> None:
        if self._handover:
            self._handover.set()

    def longest_wait(self) -> tuple[TopicPartition | None, float]:
        """The partition whose records have waited longest without progress, and for how long."""
        waits = [(tp, time.monotonic() - since) for tp, since in self._waiting_since.copy().items()]
        return max(waits, key=lambda wait: wait[1], default=(None, 0.0))

    async def watch(self) -> None:
        """Keep `lag` up to date, for ever."""
        while True:
            with suppress(KafkaError, TimeoutError):
                self._note(await self.reading.survey())
            await asyncio.sleep(_SURVEY_SECONDS)

    def _note(self, lag: Offsets) -> None:
        self.surveyed_at = time.monotonic()
        if self.app.rebalancing:
            return
        self.lag = lag
        self._waiting_since = {
            partition: self._waiting_since.get(partition, self.surveyed_at)
            for partition, records in lag.items()
            if records
        }

    async def _put(self, fetched: list[ConsumerRecord]) -> None:
        records = list(map(_input_of, fetched))
        self._records.extend(records)
        self._bytes += sum(map(_size, records))
        self._stirred.set()
        while self._bytes > _MAX_BYTES:
            self._room.clear()
            await self._room.wait()

    async def _hand_over(self, *_: object, **__: object) -> None:
        """Commit what is done before the partitions move, so that less is done twice."""
        self._records.clear()
        self._bytes = 0
        self._room.set()
        self._handover = asyncio.Event()
        self._stirred.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._handover.wait(), _HANDOVER_SECONDS)
        self._handover = None
        self.reading.done, self._committed, self._waiting_since, self.lag = {}, {}, {}, {}


@asynccontextmanager
async def open_inbox(
    cluster: Cluster, topics: Iterable[str], skip_expired: bool, logged_offset: LoggedOffset
) -> AsyncIterator[Inbox]:
    """Join the workers' group. Faust starts in the background, since it may wait for others."""
    async with cluster.reader() as idle:
        reading = InputReader(_group_member(cluster), idle, skip_expired, logged_offset)
        inbox = Inbox(reading, cluster.addresses, topics)
        running = asyncio.create_task(_run(inbox))
        try:
            yield inbox
        finally:
            running.cancel()
            await inbox.app.stop()


async def _run(inbox: Inbox) -> None:
    try:
        await inbox.app.start()
        inbox.joined = True
        await inbox.watch()
    except Exception as error:
        await inbox.app.crash(error)


def _group_member(cluster: Cluster) -> AIOKafkaConsumer:
    session_ms = parse_duration(cluster.settings.session_timeout) // 1000
    return cluster.new_consumer(
        group_id=cluster.topic("workers"),
        session_timeout_ms=session_ms,
        heartbeat_interval_ms=min(1000, session_ms // 3),
        request_timeout_ms=session_ms + 10_000,
        max_poll_interval_ms=2**31 - 1,  # a slow worker keeps its partitions; /healthz tells
        # A broker that has just restarted may deny knowing the topics. The group's leader then
        # deals out no partitions, and by default would not ask again for five minutes.
        metadata_max_age_ms=_METADATA_MS,
        max_poll_records=2000,
        fetch_max_bytes=4 * 2**20,
    )


def _input_of(record: ConsumerRecord) -> Input:
    stamp, headers = max(record.timestamp or 0, 0), dict(record.headers)
    place = record.topic, record.partition, record.offset
    return Input(*place, stamp * 1000 or now(), headers, record.value, stamp)


def _size(record: Input) -> int:
    return _BYTES_PER_RECORD + len(record.value or b"")
