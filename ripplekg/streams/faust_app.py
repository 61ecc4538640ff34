"""The Faust app that reads the input topics, set up so that it cannot lose a record.

Faust's own acks commit past records whose handler failed, and stop at gaps in the offsets. So the
topic takes no acks: records are handled in order, and the worker commits offsets itself.

Faust spends 100 µs on each message, and a fetch costs ten times that. So one message holds a whole
fetch and, unless there is a backlog, the next is made only when the worker is ready for it.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import faust
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import (
    CommitFailedError,
    IllegalStateError,
    NoOffsetForPartitionError,
    OffsetOutOfRangeError,
)
from faust.transport.drivers import aiokafka as driver
from mode import Service
from mode.utils.futures import maybe_async

from ripplekg.errors import RippleError
from ripplekg.progress import warn
from ripplekg.streams.cluster import Cluster
from ripplekg.streams.intake import Input
from ripplekg.times import now, parse_duration

Offsets = dict[TopicPartition, int]

_BACKLOG_RECORDS, _BACKLOG_BYTES = 500, 50_000  # in one fetch
_PATIENCE_SECONDS = 0.1  # for the worker; a rebalance waits this long at most
_METADATA_MS = 5000
_ABOVE_ALL = 2**62  # Faust drops a message whose offset is below the last


class GroupMember(driver.AIOKafkaConsumerThread):  # type: ignore[misc]
    """Faust's consumer thread, run as a plain service on the worker's own event loop.

    Slow work has its own thread, so the heartbeat goes on. A second loop would add two hand-overs
    of the interpreter's lock to each fetch.
    """

    wait_for_shutdown = False
    start, maybe_start = Service.start, Service.maybe_start
    stop, crash = Service.stop, Service.crash
    _stop_children, _stop_futures = Service._stop_children, Service._stop_futures

    _fetched: Offsets
    _has_backlog = True

    async def call_thread(self, work: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        return await maybe_async(work(*arguments, **options))

    async def on_stop(self) -> None:
        await self.on_thread_stop()

    def _create_worker_consumer(self, transport: Any) -> AIOKafkaConsumer:
        # Faust's own would read aborted transactions, and skip expired records without a word.
        cluster: Cluster = self.app.cluster
        session_ms = parse_duration(cluster.settings.session_timeout) // 1000
        self._fetched = {}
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

    async def seek_to_committed(self) -> Offsets:
        consumer = self._ensure_consumer()
        starts: Offsets = await consumer.beginning_offsets(list(consumer.assignment()))
        for partition, first in starts.items():
            committed = await consumer.committed(partition)
            if committed is not None and committed < first:
                lost = _expired(partition, committed, first)
                if not self.app.skip_expired:
                    raise RippleError(f"{lost}: send them again, and start with --skip-expired")
                warn(lost)
            starts[partition] = max(first, committed or 0)
        self._fetched = {}
        for partition in starts.keys() & consumer.assignment():
            consumer.seek(partition, starts[partition])
        return starts

    async def getmany(self, *arguments: Any, **options: Any) -> Any:
        if not self._has_backlog:
            with suppress(TimeoutError):
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    await self.app.wanted.wait()
        if records := await super().getmany(*arguments, **options):
            self.app.wanted.clear()
        return records

    async def _fetch_records(self, consumer: AIOKafkaConsumer, *more: Any, **options: Any) -> Any:
        consumer.resume(*consumer.paused())
        try:
            records = await super()._fetch_records(consumer, *more, **options)
        except (NoOffsetForPartitionError, OffsetOutOfRangeError) as error:
            if not self.consumer.flow_active:  # the fetch outlived a rebalance; a seek follows
                return {}
            if isinstance(error, NoOffsetForPartitionError):
                raise
            [(partition, offset)] = error.args[0].items()
            raise RippleError(
                f"{partition.topic} partition {partition.partition} no longer has offset {offset}:"
                " records were deleted before a worker read them. Send them again, and start"
                " with --skip-expired"
            ) from None
        self._fetched.update(
            {partition: rows[-1].offset + 1 for partition, rows in records.items()}
        )
        if not (whole := [row for rows in records.values() for row in rows]):
            return {}
        self._has_backlog = (
            len(whole) >= _BACKLOG_RECORDS
            or sum(row.serialized_value_size for row in whole) >= _BACKLOG_BYTES
        )
        if not self._has_backlog:  # else aiokafka would fetch at once, and that would grow stale
            consumer.pause(*consumer.assignment())
        return {next(iter(records)): [replace(whole[0], offset=_ABOVE_ALL, key=None, value=whole)]}

    def verify_event_path(self, *_: object) -> None:
        """Faust's check for stalls goes by its acks."""

    async def survey(self) -> dict[TopicPartition, tuple[int, int, int]]:
        """For each partition: the offset after the last record fetched, the position, the end.

        The position is further on if only the remains of transactions lie between the two.
        """
        consumer = self._ensure_consumer()
        ends = await consumer.end_offsets(list(consumer.assignment()))
        found = {}
        for partition in ends.keys() & consumer.assignment():
            state = consumer._subscription.subscription.assignment.state_value(partition)
            if state.has_valid_position:
                found[partition] = (
                    self._fetched.get(partition, 0),
                    state.position,
                    ends[partition],
                )
        return found

    async def commit_offsets(self, offsets: Offsets) -> Offsets:
        """Return those committed. If the group has moved on, the records are delivered again."""
        consumer = self._ensure_consumer()
        with suppress(CommitFailedError, IllegalStateError):
            if owned := {tp: offsets[tp] for tp in offsets.keys() & consumer.assignment()}:
                await consumer.commit(owned)
            return owned
        return {}


class _Consumer(driver.Consumer):  # type: ignore[misc]
    def _new_consumer_thread(self) -> GroupMember:
        return GroupMember(self, loop=self.loop, thread_loop=self.loop, beacon=self.beacon)

    def on_buffer_full(self, _: object) -> None:
        """A full buffer holds up the fetcher anyway. Faust would also pause it for a second."""


class _Transport(driver.Transport):  # type: ignore[misc]
    Consumer = _Consumer


class InputApp(faust.App):  # type: ignore[misc]
    """Its one agent hands the raw records of each fetch to `receive`."""

    class BootStrategy(faust.App.BootStrategy):  # type: ignore[misc]
        enable_kafka_producer = False
        enable_web = False

    def __init__(
        self,
        cluster: Cluster,
        topics: Iterable[str],
        receive: Callable[[list[Input]], Awaitable[None]],
        skip_expired: bool,
    ) -> None:
        super().__init__(
            "ripplekg",
            broker=[f"kafka://{address}" for address in cluster.addresses],
            stream_buffer_maxsize=4,  # counts messages, and each may hold megabytes
            stream_wait_empty=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
            web_enabled=False,
        )
        self.cluster = cluster
        self.skip_expired = skip_expired
        self.wanted = asyncio.Event()  # set by a worker that has run out of input

        async def take_input(stream: Any) -> None:
            try:
                async for event in stream.noack().events():
                    await receive(list(map(_input_of, event.message.value)))
            except Exception as error:
                # Faust would restart the agent, which would go on after the record that it lost.
                await self.crash(error)

        channel = self.topic(*topics, acks=False, key_serializer="raw", value_serializer="raw")
        self.agent(channel)(take_input)

    @property
    def member(self) -> GroupMember:
        return self.consumer._thread  # type: ignore[no-any-return]

    def _new_transport(self) -> _Transport:
        return _Transport(self.conf.broker_consumer, self)

    def _create_directories(self) -> None:
        """There are no tables to keep."""


def _input_of(record: ConsumerRecord) -> Input:
    time = record.timestamp * 1000 if record.timestamp and record.timestamp > 0 else now()
    headers = dict(record.headers)
    return Input(record.topic, record.partition, record.offset, time, headers, record.value)


def _expired(partition: TopicPartition, committed: int, first: int) -> str:
    return (
        f"offsets {committed} to {first - 1} of {partition.topic} partition {partition.partition}"
        " were deleted before a worker read them"
    )
