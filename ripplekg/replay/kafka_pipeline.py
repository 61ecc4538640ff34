"""The way of a replay through Kafka: the events topic, a real worker, and the updates topic."""

import asyncio
import re
import secrets
import tempfile
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import AsyncExitStack, ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from ripplekg.errors import RippleError
from ripplekg.messages import Activation, Entry, Event, Rejection
from ripplekg.progress import say
from ripplekg.settings import Settings
from ripplekg.streams.kafka.broker import local_broker
from ripplekg.streams.kafka.cluster import Cluster
from ripplekg.streams.kafka.log import open_log
from ripplekg.streams.kafka.produce import Delivery, send_entries
from ripplekg.streams.kafka.topics import open_topics
from ripplekg.streams.worker.process import WorkerProcess, worker_process

T = TypeVar("T")


class KafkaPipeline:
    """Each call returns once its entries are on the log, which so has the order of the calls."""

    def __init__(self, cluster: Cluster, runner: asyncio.Runner) -> None:
        self.provider = ""
        self._cluster = cluster
        self._runner = runner
        self._backfilled: set[str] = set()
        self._streamed: set[str] = set()

    def activate(self, activation: Activation) -> None:
        self._run(self._log.activate(activation))

    def backfill(self, entries: Sequence[Entry]) -> None:
        self._backfilled.update(set(_ids(entries)) - self._streamed)
        self._run(self._deliver(entries, backfill=True))

    def process(self, entries: Sequence[Entry]) -> list[bytes]:
        due = [event_id for event_id in _ids(entries) if event_id not in self._backfilled]
        self._streamed.update(due)
        self._run(self._deliver(entries, backfill=False))
        sets = self._run(self._collect(set(due)))
        if due and not self.provider:
            self.provider = self._provider_in_use()
        return [sets[event_id] for event_id in due]

    async def connect(self, stack: AsyncExitStack) -> None:
        cluster, enter = self._cluster, stack.enter_async_context
        self._topics = await open_topics(cluster)
        self._producer = await enter(cluster.producer())
        self._log = await enter(open_log(cluster, self._topics["log"], self._producer))
        self._updates = await enter(cluster.reader(*self._topics["updates"].partitions))
        self._rejected = await enter(cluster.reader(*self._topics["rejected"].partitions))
        partitions = [one for topic in self._topics.values() for one in topic.partitions]
        if any((await self._updates.end_offsets(partitions)).values()):
            raise RippleError(
                f"the topics {cluster.topic('*')} already hold records, and a replay needs empty"
                " ones: choose another --topic-prefix, or none"
            )

    def watch(self, worker: WorkerProcess, output: Path) -> None:
        self._worker, self._output = worker, output

    async def _deliver(self, entries: Sequence[Entry], backfill: bool) -> None:
        await send_entries(self._producer, self._topics["events"], entries, Delivery(backfill))
        missing = len(entries)
        while missing > 0:
            for record in map(self._log.decode, await self._log.read(wait=0.2)):
                missing -= len(record.events) + len(record.feedback)
            await self._check_worker()

    async def _collect(self, missing: set[str]) -> dict[str, bytes]:
        sets: dict[str, bytes] = {}
        while missing:
            for records in (await self._updates.getmany(timeout_ms=200)).values():
                found = {record.key.decode(): record.value for record in records}
                missing -= found.keys()
                sets |= found
            await self._check_worker()
        return sets

    async def _check_worker(self) -> None:
        for records in (await self._rejected.getmany()).values():
            rejection = msgspec.json.decode(records[0].value, type=Rejection)
            start = (rejection.original or b"")[:120].decode(errors="replace")
            raise RippleError(f"the worker rejected {start}: {rejection.reason}")
        code = self._worker.process.poll()
        printed = self._output.read_text(errors="replace").strip()
        if code is not None:
            last = printed.rpartition("\n")[2]
            raise RippleError(f"the worker ended with code {code}: {last}")
        if stall := re.search(r"^\S+ WARNING (stalled .*)", printed, re.MULTILINE):
            raise RippleError(f"the worker is {stall[1]}")

    def _provider_in_use(self) -> str:
        [info] = (one for one in self._worker.collect() if one.name == "ripplekg_provider_info")
        return info.samples[0].labels["provider"]

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        with self._cluster.explaining_errors():
            return self._runner.run(work)


@contextmanager
def kafka_pipeline(settings: Settings) -> Iterator[KafkaPipeline]:
    """Start a worker on `settings.home` and, if `settings.broker` is "local", a broker."""
    with ExitStack() as stack:
        changes: dict[str, Any] = {}
        if settings.broker == "local":
            changes = {name: getattr(Settings(), name) for name in _SECURITY}
            changes |= {"broker": stack.enter_context(local_broker()), "replication": None}
        elif settings.topic_prefix == Settings().topic_prefix:
            changes["topic_prefix"] = f"ripplekg-replay-{secrets.token_hex(4)}"
            say(f"This replay uses the topics {changes['topic_prefix']}.*")
        settings = msgspec.structs.replace(settings, **changes, log_level="info")
        cluster, runner = Cluster(settings), stack.enter_context(asyncio.Runner())
        pipeline, clients = KafkaPipeline(cluster, runner), AsyncExitStack()
        stack.callback(lambda: runner.run(clients.aclose()))
        with cluster.explaining_errors():
            runner.run(pipeline.connect(clients))
        output = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "worker.log"
        pipeline.watch(stack.enter_context(worker_process(settings, output)), output)
        yield pipeline


_SECURITY = [name for name in Settings.__struct_fields__ if name.startswith(("tls", "sasl"))]


def _ids(entries: Sequence[Entry]) -> list[str]:
    return [entry.id for entry in entries if isinstance(entry, Event)]
