"""The worker: input topics to the log, the log to its replica, and update sets out."""

import asyncio
import gc
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from aiokafka import AIOKafkaProducer

from ripplekg.inference.processor import Answers, Processor
from ripplekg.inference.runtime import provider_in_use
from ripplekg.messages import Event, Feedback
from ripplekg.progress import say
from ripplekg.settings import Settings
from ripplekg.storage.registry import Registry
from ripplekg.streams.follower import Follower, open_follower
from ripplekg.streams.kafka.cluster import Cluster
from ripplekg.streams.kafka.intake import Accepted, ParsedRecords, encode_rejection
from ripplekg.streams.kafka.log import Written, open_log
from ripplekg.streams.kafka.publishing import publish
from ripplekg.streams.kafka.topics import Topic, open_topics
from ripplekg.streams.lifecycle import Stop, run_until_signal
from ripplekg.streams.monitoring import serve_http
from ripplekg.streams.task_queue import TaskQueue
from ripplekg.streams.worker.health import Health
from ripplekg.streams.worker.inbox import Inbox, open_inbox
from ripplekg.streams.worker.metrics import WorkerMetrics
from ripplekg.streams.worker.models import ModelLoader
from ripplekg.streams.worker.naming import rename_collisions
from ripplekg.times import SECOND, parse_duration

_IDLE_SECONDS = 0.1
_COMMIT_SECONDS = 2


@dataclass
class Worker:
    """Logs each batch of input, publishes its update sets, and only then commits its offsets."""

    settings: Settings
    topics: dict[str, Topic]
    producer: AIOKafkaProducer
    follower: Follower
    processor: Processor
    models: ModelLoader
    metrics: WorkerMetrics
    inbox: Inbox
    _commit_at: float = 0
    _tend_at: float = 0
    # While one batch is scored, the next is fetched and logged, and the last ones are published.
    # Only the tasks of `_scoring` touch the replica.
    _scoring: TaskQueue = field(default_factory=lambda: TaskQueue(most=1))
    _publishing: TaskQueue = field(default_factory=lambda: TaskQueue(most=3))

    async def run(self, stop: Stop) -> None:
        """Work through the input, a batch at a time, until asked to stop."""
        max_future, size = parse_duration(self.settings.max_future), self.settings.batch_size
        while not stop.asked:
            batch = ParsedRecords(max_future)
            await self.inbox.fill(batch, size, _IDLE_SECONDS)
            if batch.unnamed:
                await self._scoring.settle()
                await rename_collisions(batch, self.inbox, self.follower)
            await self._process(batch)
            if len(batch) < size:  # no backlog: a fetch made now would miss what comes meanwhile
                await self._scoring.settle()
            if self.inbox.rebalancing:
                await self._commit_all()
                self.inbox.let_go()
        await self._commit_all()

    async def _process(self, batch: ParsedRecords) -> None:
        """Take validated input all the way to its update sets, in the order that loses nothing.

        Each queue runs its tasks in order, and none after one that failed. An error ends the
        process with nothing more committed, so its input comes again and gets the same sets.
        """
        # 1. Append the input to the log, which fixes its order.
        parts = [(part, await self._append(part)) for part in batch.parts(self.settings.batch_size)]

        async def score() -> None:
            for part, records in parts:
                # 2. Apply the log up to there.
                for record in records:
                    await self.follower.take(record)
                # 3. Score each event on the graph as of its own place in the log.
                answers = await self._answer(part, batch)
                # 4. Publish the sets, and wait for the broker to acknowledge them.
                await self._publishing.add(partial(self._publish, answers))
            # 5. Publish the rejections. Only then does the input count as done.
            if batch.records:
                await self._publishing.add(partial(self._finish, batch))
            if not batch.records or time.monotonic() > self._tend_at:
                await self._tend()
            # 6. Commit the store, and after it the offsets of the input that is done.
            if time.monotonic() > self._commit_at:
                await self._begin_commit()

        await self._scoring.add(score)

    async def _append(self, part: list[Accepted]) -> list[Written]:
        entries, log = [one.entry for one in part], self.follower.log
        return await log.write(entries, part[0].backfill, origin_at=lambda at: part[at].origin)

    async def _answer(self, part: list[Accepted], batch: ParsedRecords) -> Answers:
        """Also adds the rejections that only the replica can find."""
        self.metrics.on_append(part)
        sources = [one for one in part if isinstance(one.entry, Event)]
        events = [one.entry for one in part if isinstance(one.entry, Event)]
        await self.models.load_active()
        answers = await self.models.run(partial(self.processor.answer, events))
        batch.rejections += [sources[at].conflict(events[at].id) for at in answers.conflicts]
        if len(sources) < len(part):
            origins = [one.origin for one in part if type(one.entry) is Feedback]
            displaced = partial(self.follower.replica.waiting.displaced_by, origins)
            batch.rejections += await self.follower.in_thread(displaced)
        return answers

    async def _publish(self, answers: Answers) -> None:
        records = ((event_id.encode(), value) for event_id, value in answers.published)
        await publish(self.producer, self.topics["updates"], records)
        self.metrics.on_publish(answers)

    async def _finish(self, batch: ParsedRecords) -> None:
        if batch.rejections:
            rejected = self.topics["rejected"]
            values = (encode_rejection(one, rejected.max_value_bytes) for one in batch.rejections)
            await publish(self.producer, rejected, ((None, value) for value in values))
        self.metrics.on_batch_done(batch)
        self.inbox.finish(batch)

    async def _tend(self) -> None:
        """Keep up with what other processes have put on the log, also while there is no input."""
        await self._publishing.check()
        await self.follower.follow()
        await self.models.refresh()
        self.metrics.on_progress(self.inbox.lag, self.follower.log.lag(), self.follower.replica)
        self._tend_at = time.monotonic() + _IDLE_SECONDS

    async def _begin_commit(self) -> None:
        await self.follower.begin_commit(then=partial(self.inbox.commit, self.inbox.uncommitted()))
        self._commit_at = time.monotonic() + _COMMIT_SECONDS

    async def _commit_all(self) -> None:
        await self._scoring.settle()
        await self._publishing.settle()
        await self._begin_commit()
        await self.follower.committed()


def run_worker(settings: Settings, skip_expired: bool = False) -> None:
    """Work until SIGTERM or Ctrl-C."""
    cluster = Cluster(settings)
    provider_in_use(settings.provider)  # refuse a missing GPU before any slow work
    with cluster.explaining_errors():
        run_until_signal(partial(_work, cluster, skip_expired))


async def _work(cluster: Cluster, skip_expired: bool, stop: Stop) -> None:
    settings = cluster.settings
    health = Health(patience=2 * parse_duration(settings.session_timeout) / SECOND)
    home, metrics = Path(settings.home), WorkerMetrics(health.problem)
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        url = stack.enter_context(
            serve_http(settings, metrics.registry, health.problem, health.unready)
        )
        say(f"The worker's metrics are at {url}/metrics")
        topics = await open_topics(cluster)
        producer = await enter(cluster.producer())
        log = await enter(open_log(cluster, topics["log"], producer))
        follower = await enter(
            open_follower(log, home, "worker", parse_duration(settings.keep_sets))
        )
        processor = Processor(follower.replica, Registry(home), settings.provider)
        models = ModelLoader(settings, follower, processor, metrics, health)
        await follower.catch_up()
        await models.start()
        inputs = [topics["events"].name, topics["feedback"].name]
        logged_offset = follower.replica.logged_offset
        health.inbox = await enter(open_inbox(cluster, inputs, skip_expired, logged_offset))
        stack.callback(asyncio.create_task(health.report_stalls()).cancel)
        gc.freeze()  # else each full collection would walk through all the libraries, in 100 ms
        stop.drains = True
        say(f"Reading {' and '.join(inputs)} at {settings.broker}")
        parts = topics, producer, follower, processor, models, metrics, health.inbox
        await Worker(settings, *parts).run(stop)
