"""Topics and a home that last for one measurement, and the clients that drive them."""

import asyncio
import secrets
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from subprocess import Popen
from types import ModuleType
from typing import TypeVar

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from ripplekg.errors import RippleError
from ripplekg.messages import Event, encoder
from ripplekg.settings import Settings
from ripplekg.streams.kafka.cluster import Cluster
from ripplekg.streams.kafka.log import Log, open_log
from ripplekg.streams.kafka.publishing import publish
from ripplekg.streams.kafka.topics import Topic, open_topics
from ripplekg.streams.tether import tethered
from ripplekg.streams.worker.process import WorkerProcess, worker_process

T = TypeVar("T")

_EVENTS_A_LOG_RECORD = 2000
_BYTES_A_BATCH = 100_000
_POLL_SECONDS = 0.02


@dataclass
class Rig:
    """The topics, the home and the Kafka clients of one measurement."""

    cluster: Cluster
    home: Path
    topics: dict[str, Topic]
    producer: AIOKafkaProducer
    log: Log
    offsets: AIOKafkaConsumer
    process: Popen[bytes] | None = None  # the one that is being measured

    @property
    def output(self) -> Path:
        return self.home / "output.log"

    async def backfill(self, events: Iterable[Event]) -> None:
        """Write events straight onto the log, as a worker would put them there."""
        for part in _in_parts(events, _EVENTS_A_LOG_RECORD):
            await self.log.write(part, backfill=True)

    @asynccontextmanager
    async def worker(self) -> AsyncIterator[WorkerProcess]:
        """A real worker with default settings, once it is ready."""

        async def is_ready() -> bool:
            await asyncio.sleep(10 * _POLL_SECONDS)
            return not worker.problem("/readyz")

        with worker_process(self.cluster.settings, self.output) as worker:
            self.process = worker.process
            await self.until(is_ready)
            yield worker

    @contextmanager
    def baseline(self, module: ModuleType, *arguments: str | Path) -> Iterator[None]:
        """Run a module in a worker's place. It is given a broker, and then `arguments`."""
        command = [sys.executable, "-P", "-m", module.__name__, self.cluster.addresses[0]]
        with tethered([*command, *arguments], self.output) as self.process:
            yield

    async def send(self, values: Sequence[bytes], partition: TopicPartition) -> None:
        """Send one record for each value. Returns when the broker has them."""
        topic = self.topics["events"]._replace(partitions=[partition])
        await publish(self.producer, topic, ((None, value) for value in values))

    async def burst(self, events: Sequence[Event], per_record: int) -> float:
        """Send events at once, over all partitions. Returns the seconds until all are answered."""
        parts = _in_parts(events, per_record)
        values = [encoder.encode(part if per_record > 1 else part[0]) for part in parts]
        batches = list(_in_parts(values, 1 + _BYTES_A_BATCH // len(values[0])))
        expected = await self.published() + len(events)

        async def is_done() -> bool:
            return await self.published() >= expected

        started = time.monotonic()
        for batch, spot in zip(batches, cycle(self.topics["events"].partitions)):
            await self.send(batch, spot)
        await self.until(is_done)
        return time.monotonic() - started

    async def published(self) -> int:
        return sum((await self.offsets.end_offsets(self.topics["updates"].partitions)).values())

    async def until(self, condition: Callable[[], Awaitable[bool]]) -> None:
        while not await condition():
            self.check()
            await asyncio.sleep(_POLL_SECONDS)

    def check(self) -> None:
        last = self.output.read_text(errors="replace").strip().rpartition("\n")[2]
        if (self.process and self.process.poll() is not None) or "stalled until" in last:
            raise RippleError(f"the process being measured has stopped: {last}")


@asynccontextmanager
async def open_rig(settings: Settings, scratch: Path) -> AsyncIterator[Rig]:
    with tempfile.TemporaryDirectory(dir=scratch) as home:
        own = Settings(
            home=home,
            broker=settings.broker,
            provider=settings.provider,
            topic_prefix=f"ripplekg-bench-{secrets.token_hex(4)}",
            max_future="8000y",  # laps of a stream that spans years run far past the present
        )
        cluster = Cluster(own)
        with cluster.explaining_errors():
            topics = await open_topics(cluster)
            try:
                async with (
                    cluster.producer() as producer,
                    open_log(cluster, topics["log"], producer) as log,
                    cluster.reader() as offsets,
                ):
                    yield Rig(cluster, Path(home), topics, producer, log, offsets)
            finally:
                async with cluster.admin() as admin:
                    await admin.delete_topics([topic.name for topic in topics.values()])


def metric(worker: WorkerProcess, name: str) -> float:
    """The sum of a metric's samples."""
    samples = (sample for family in worker.collect() for sample in family.samples)
    return sum(sample.value for sample in samples if sample.name == name)


def _in_parts(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while part := list(islice(remaining, size)):
        yield part
