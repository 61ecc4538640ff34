"""The worker's input: a bounded queue that the Faust agent fills, and the offsets to commit."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from ripplekg.streams.cluster import Cluster
from ripplekg.streams.faust_app import InputApp, Offsets
from ripplekg.streams.intake import Batch, Input

_MAX_BYTES = 1_000_000
_BYTES_PER_RECORD = 100
_HANDOVER_SECONDS = 5
_SURVEY_SECONDS = 1


class Inbox:
    def __init__(self, cluster: Cluster, topics: Iterable[str], skip_expired: bool) -> None:
        self.joined = False
        self.lag: Offsets = {}
        self.surveyed_at = time.monotonic()
        self.app = InputApp(cluster, topics, self._put, skip_expired)
        self.app.on_partitions_revoked.connect(self._hand_over, weak=False)
        self._records: deque[Input] = deque()
        self._bytes = 0
        self._done: Offsets = {}
        self._committed: Offsets = {}
        self._waiting_since: dict[TopicPartition, float] = {}
        self._handover: asyncio.Event | None = None
        self._stirred = asyncio.Event()
        self._room = asyncio.Event()

    @property
    def rebalancing(self) -> bool:
        """Whether the group is waiting for this worker to `let_go`."""
        return self._handover is not None

    async def fill(self, batch: Batch, size: int, wait: float) -> None:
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

    def finish(self, batch: Batch) -> None:
        """Note that the broker has acknowledged all that came of a batch."""
        last = {(record.topic, record.partition): record.offset for record in batch.records}
        for place, offset in last.items():
            partition = TopicPartition(*place)
            self._done[partition] = offset + 1
            self._waiting_since.pop(partition, None)
        if self._records:  # the other partitions are only waiting for their turn
            self._waiting_since.clear()

    def uncommitted(self) -> Offsets:
        return dict(self._done.items() - self._committed.items())

    async def commit(self, offsets: Offsets) -> None:
        if offsets:
            self._committed |= await self.app.member.commit_offsets(offsets)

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
                self._note(await self.app.member.survey())
            await asyncio.sleep(_SURVEY_SECONDS)

    def _note(self, survey: dict[TopicPartition, tuple[int, int, int]]) -> None:
        self.surveyed_at = time.monotonic()
        if self.app.rebalancing:
            return
        lag = {}
        for partition, (fetched, position, end) in survey.items():
            done = self._done.get(partition, 0)
            if done >= fetched:
                done = self._done[partition] = max(done, position)
            lag[partition] = max(0, end - done)
        self.lag = lag
        self._waiting_since = {
            partition: self._waiting_since.get(partition, self.surveyed_at)
            for partition, records in lag.items()
            if records
        }

    async def _put(self, records: list[Input]) -> None:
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
        self._done, self._committed, self._waiting_since, self.lag = {}, {}, {}, {}


@asynccontextmanager
async def open_inbox(
    cluster: Cluster, topics: Iterable[str], skip_expired: bool
) -> AsyncIterator[Inbox]:
    """Join the workers' group. Faust starts in the background, since it may wait for others."""
    inbox = Inbox(cluster, topics, skip_expired)

    async def run() -> None:
        try:
            await inbox.app.start()
            inbox.joined = True
            await inbox.watch()
        except Exception as error:
            await inbox.app.crash(error)

    running = asyncio.create_task(run())
    try:
        yield inbox
    finally:
        running.cancel()
        await inbox.app.stop()


def _size(record: Input) -> int:
    return _BYTES_PER_RECORD + len(record.value or b"")
