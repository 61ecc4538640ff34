"""The Faust app that reads the input topics, set up so that it cannot lose a record.

All that reaches into the private parts of Faust is here, and its release is pinned for this.

Faust's own acks commit past records whose handler failed, and stop at gaps in the offsets. So the
topic takes no acks: records are handled in order, and the worker commits offsets itself.

Faust spends 100 µs on each message, and a fetch costs ten times that. So one message holds a whole
fetch and, unless there is a backlog, the next is made only when the worker is ready for it.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import faust
from aiokafka import AIOKafkaConsumer, ConsumerRecord
from aiokafka.errors import NoOffsetForPartitionError, OffsetOutOfRangeError
from faust.transport.drivers import aiokafka as driver
from mode import Service
from mode.utils.futures import maybe_async

from ripplekg.streams.kafka.bookmarks import InputReader, Offsets

_BACKLOG_RECORDS, _BACKLOG_BYTES = 500, 50_000  # in one fetch
_PATIENCE_SECONDS = 0.1  # for the worker; a rebalance waits this long at most
_ABOVE_ALL = 2**62  # Faust drops a message whose offset is below the last
_LOGGER = logging.getLogger("faust")  # else its services would log under this module's name


class GroupMember(driver.AIOKafkaConsumerThread):  # type: ignore[misc]
    """Faust's consumer thread, run as a plain service on the worker's own event loop.

    Slow work has its own thread, so the heartbeat goes on. A second loop would add two hand-overs
    of the interpreter's lock to each fetch.
    """

    logger = _LOGGER
    wait_for_shutdown = False
    start, maybe_start = Service.start, Service.maybe_start
    stop, crash = Service.stop, Service.crash
    _stop_children, _stop_futures = Service._stop_children, Service._stop_futures

    _has_backlog = True

    async def call_thread(self, work: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        return await maybe_async(work(*arguments, **options))

    async def on_stop(self) -> None:
        await self.on_thread_stop()

    def _create_worker_consumer(self, transport: Any) -> AIOKafkaConsumer:
        # Faust's own would read aborted transactions, and skip expired records without a word.
        return self.app.reading.consumer

    async def seek_to_committed(self) -> Offsets:
        return await self.app.reading.resume()  # type: ignore[no-any-return]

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
            for partition in error.args[0]:
                await self.app.reading.go_back(partition)
            return {}
        if not (whole := await self.app.reading.checked(records)):
            return {}
        self._has_backlog = (
            len(whole) >= _BACKLOG_RECORDS
            or sum(row.serialized_value_size for row in whole) >= _BACKLOG_BYTES
        )
        if not self._has_backlog:  # else aiokafka would fetch at once, and that would grow stale
            consumer.pause(*consumer.assignment())
        return {next(iter(records)): [replace(whole[0], offset=_ABOVE_ALL, key=None, value=whole)]}

    def verify_event_path(self, *_: object) -> None:
        """Turn off Faust's check for stalls, which goes by acks that the worker never gives."""


class _Consumer(driver.Consumer):  # type: ignore[misc]
    logger = _LOGGER

    def _new_consumer_thread(self) -> GroupMember:
        return GroupMember(self, loop=self.loop, thread_loop=self.loop, beacon=self.beacon)

    def on_buffer_full(self, _: object) -> None:
        """A full buffer holds up the fetcher anyway. Faust would also pause it for a second."""


class _Transport(driver.Transport):  # type: ignore[misc]
    Consumer = _Consumer


class InputApp(faust.App):  # type: ignore[misc]
    """The Faust app, whose one agent hands the raw records of each fetch to `receive`."""

    logger = _LOGGER

    class BootStrategy(faust.App.BootStrategy):  # type: ignore[misc]
        """Starts the app without Faust's own producer and web server."""

        enable_kafka_producer = False
        enable_web = False

    def __init__(
        self,
        reading: InputReader,
        addresses: Iterable[str],
        topics: Iterable[str],
        receive: Callable[[list[ConsumerRecord]], Awaitable[None]],
    ) -> None:
        super().__init__(
            "ripplekg",
            broker=[f"kafka://{address}" for address in addresses],
            env={},  # else some 80 variables, such as APP_VERSION, would override these
            stream_buffer_maxsize=4,  # counts messages, and each may hold megabytes
            stream_wait_empty=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
            web_enabled=False,
        )
        self.reading = reading
        self.wanted = asyncio.Event()  # set by a worker that has run out of input

        async def take_input(stream: Any) -> None:
            try:
                async for event in stream.noack().events():
                    await receive(event.message.value)
            except Exception as error:
                # Faust would restart the agent, which would go on after the record that it lost.
                await self.crash(error)

        channel = self.topic(*topics, acks=False, key_serializer="raw", value_serializer="raw")
        self.agent(channel)(take_input)

    def _init_fixups(self) -> list[Any]:
        """None, or DJANGO_SETTINGS_MODULE would have Faust set up Django."""
        return []

    def _new_transport(self) -> _Transport:
        return _Transport(self.conf.broker_consumer, self)

    def _create_directories(self) -> None:
        """There are no tables to keep."""
