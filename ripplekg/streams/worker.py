"""The worker: input topics to the log, the log to its replica, and update sets out."""

import asyncio
import gc
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar

from aiokafka import AIOKafkaProducer

from ripplekg.errors import RippleError
from ripplekg.inference.activation import pending_activation
from ripplekg.inference.processor import NO_MODEL, Answers, Processor
from ripplekg.inference.runtime import provider_in_use
from ripplekg.messages import Activation, Event, Feedback
from ripplekg.progress import say, warn
from ripplekg.settings import Settings
from ripplekg.storage.registry import Registry
from ripplekg.streams.cluster import Cluster
from ripplekg.streams.errands import Errands
from ripplekg.streams.follower import Follower, open_follower
from ripplekg.streams.health import Health
from ripplekg.streams.inbox import Inbox, open_inbox
from ripplekg.streams.intake import Accepted, Batch, encode_rejection
from ripplekg.streams.lifecycle import Stop, run_until_signal
from ripplekg.streams.log import Written, open_log
from ripplekg.streams.metrics import WorkerMetrics
from ripplekg.streams.monitoring import serve_http
from ripplekg.streams.publishing import publish
from ripplekg.streams.topics import Topic, open_topics
from ripplekg.times import SECOND, parse_duration

T = TypeVar("T")

_IDLE_SECONDS = 0.1
_COMMIT_SECONDS = 2
_LOOK_SECONDS = 0.25
_RETRY_SECONDS = 1


@dataclass
class Worker:
    settings: Settings
    topics: dict[str, Topic]
    producer: AIOKafkaProducer
    follower: Follower
    registry: Registry
    processor: Processor
    metrics: WorkerMetrics
    health: Health
    _active: Activation | None = None
    _refused: str | None = None
    _choice: Activation | None = None  # loaded, and yet to be activated
    _newest: str | None = None
    _looking: asyncio.Task[None] = field(init=False)
    _commit_at: float = 0
    _tend_at: float = 0
    # While one batch is scored, the next is fetched and logged, and the last ones are published.
    # Only the errands of `_scoring` touch the replica.
    _scoring: Errands = field(default_factory=lambda: Errands(most=1))
    _publishing: Errands = field(default_factory=lambda: Errands(most=3))

    async def run(self, inbox: Inbox, stop: Stop) -> None:
        """An error ends the process with nothing more committed, so its input comes again."""
        max_future = parse_duration(self.settings.max_future)
        size, self._looking = self.settings.batch_size, asyncio.create_task(self._look_ahead())
        while not stop.asked:
            batch = Batch(max_future)
            await inbox.fill(batch, size, _IDLE_SECONDS)
            parts = [(part, await self._log(part)) for part in batch.parts(size)]
            await self._scoring.add(partial(self._handle, parts, batch, inbox))
            if len(batch) < size:  # no backlog: a fetch made now would miss what comes meanwhile
                await self._scoring.settle()
            if inbox.rebalancing:
                await self._commit_all(inbox)
                inbox.let_go()
        await self._commit_all(inbox)

    async def _log(self, part: list[Accepted]) -> list[Written]:
        origins = {at: one.origin for at, one in enumerate(part) if type(one.entry) is Feedback}
        entries = [accepted.entry for accepted in part]
        return await self.follower.log.write(entries, part[0].backfill, origins=origins)

    async def _handle(
        self, parts: list[tuple[list[Accepted], list[Written]]], batch: Batch, inbox: Inbox
    ) -> None:
        for part, written in parts:
            for one in written:
                await self.follower.take(one)
            self.metrics.on_append(part)
            await self._answer(part, batch)
        if batch.records:
            await self._publishing.add(partial(self._finish, batch, inbox))
        if not batch.records or time.monotonic() > self._tend_at:
            await self._tend(inbox)
            self._tend_at = time.monotonic() + _IDLE_SECONDS

    async def _tend(self, inbox: Inbox) -> None:
        await self._publishing.check()
        await self.follower.follow()
        await self.load_active_model()
        if time.monotonic() > self._commit_at:
            await self._begin_commit(inbox)
            self._commit_at = time.monotonic() + _COMMIT_SECONDS
        if self._looking.done():
            await self._looking
        await self.adopt_choice()
        self.metrics.on_progress(inbox.lag, self.follower.log.lag(), self.follower.replica)

    async def _answer(self, part: list[Accepted], batch: Batch) -> None:
        """Send off the update sets, and add a rejection for each event with a reused id."""
        sources = [one for one in part if isinstance(one.entry, Event)]
        events = [one.entry for one in part if isinstance(one.entry, Event)]
        await self.load_active_model()
        answers = await self._with_model(partial(self.processor.answer, events))
        await self._publishing.add(partial(self._publish, answers))
        batch.rejections += [sources[at].conflict(events[at].id) for at in answers.conflicts]

    async def _publish(self, answers: Answers) -> None:
        records = ((event_id.encode(), value) for event_id, value in answers.published)
        await publish(self.producer, self.topics["updates"], records)
        self.metrics.on_publish(answers)

    async def _finish(self, batch: Batch, inbox: Inbox) -> None:
        if batch.rejections:
            rejected = self.topics["rejected"]
            values = (encode_rejection(one, rejected.max_value_bytes) for one in batch.rejections)
            await publish(self.producer, rejected, ((None, value) for value in values))
        self.metrics.on_batch_done(batch)
        inbox.finish(batch)

    async def _begin_commit(self, inbox: Inbox) -> None:
        """The store first: an offset is committed only once its update sets are on record."""
        await self.follower.begin_commit(then=partial(inbox.commit, inbox.uncommitted()))

    async def _commit_all(self, inbox: Inbox) -> None:
        await self._scoring.settle()
        await self._publishing.settle()
        await self._begin_commit(inbox)
        await self.follower.committed()

    async def load_active_model(self) -> None:
        activation = self.follower.replica.active or NO_MODEL
        if activation is self._active:
            return
        await self._with_model(partial(self.processor.prepare, activation))
        self.metrics.on_activation(activation, self.processor.provider)
        if not activation.model:
            warn("no model is active: sets are empty until a trainer or `ripplekg train` makes one")
        elif not self._active or activation.model != self._active.model:
            say(f"Serving model {activation.model} on {self.processor.provider}")
        self._active = activation

    async def _with_model(self, work: Callable[[], T]) -> T:
        """No other model may stand in for the one on the log, so wait until it can be loaded."""
        while True:
            try:
                result = await self.follower.in_thread(work)
            except RippleError as error:
                if self.health.model_problem != str(error):
                    warn(f"stalled until this is put right: {error}")
                self.health.model_problem = str(error)
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                self.health.model_problem = None
                return result

    async def adopt_choice(self) -> None:
        """Activate the model that `train` or a rollback has chosen, if the log has yet to."""
        choice, self._choice = self._choice, None
        if choice is None:
            return
        await self.follower.in_thread(partial(self.processor.prepare, choice))
        await self.follower.catch_up()  # another process may have been quicker
        active = self.follower.replica.active
        if not active or active.chosen_at < choice.chosen_at:
            await self.follower.reach(await self.follower.log.activate(choice))

    def load_choice(self) -> None:
        try:
            if activation := pending_activation(self.registry, self.follower.replica):
                self.processor.load(activation.model or "")
            self._choice, self._refused = activation, None
        except RippleError as error:
            if not self.follower.replica.active:
                raise
            if self._refused != str(error):
                warn(f"the chosen model is not activated: {error}")
            self._refused = str(error)

    async def _look_ahead(self) -> None:
        """Load the models that may be activated next beside the work, so that it need not wait."""
        while True:
            await asyncio.to_thread(self._load_newest)
            await asyncio.to_thread(self.load_choice)
            await asyncio.sleep(_COMMIT_SECONDS if self._refused else _LOOK_SECONDS)

    def _load_newest(self) -> None:
        """The trainer activates a model a moment after it appears."""
        with suppress(RippleError, OSError):  # it is said when the model is needed
            for version in self.registry.versions()[-1:]:
                before, self._newest = self._newest or version, version
                if version != before:
                    self.processor.load(version)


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
        registry = Registry(home)
        processor = Processor(follower.replica, registry, settings.provider)
        worker = Worker(settings, topics, producer, follower, registry, processor, metrics, health)
        await follower.catch_up()
        await asyncio.to_thread(worker.load_choice)
        await worker.adopt_choice()
        await worker.load_active_model()
        inputs = [topics["events"].name, topics["feedback"].name]
        health.inbox = await enter(open_inbox(cluster, inputs, skip_expired))
        stack.callback(asyncio.create_task(health.report_stalls()).cancel)
        gc.freeze()  # else each full collection would walk through all the libraries, in 100 ms
        stop.drains = True
        say(f"Reading {' and '.join(inputs)} at {settings.broker}")
        await worker.run(health.inbox, stop)
