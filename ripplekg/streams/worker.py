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
from msgspec.structs import replace

from ripplekg.errors import RippleError
from ripplekg.inference.activation import pending_activation, with_expiry
from ripplekg.inference.processor import NO_MODEL, Answers, ModelUnavailable, Processor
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
    _has_choice: bool = False  # a model that is loaded, and yet to be activated
    _newest: str | None = None
    _looking: asyncio.Task[None] = field(init=False)
    _commit_at: float = 0
    _tend_at: float = 0
    # While one batch is scored, the next is fetched and logged, and the last ones are published.
    # Only the errands of `_scoring` touch the replica.
    _scoring: Errands = field(default_factory=lambda: Errands(most=1))
    _publishing: Errands = field(default_factory=lambda: Errands(most=3))

    async def start(self) -> None:
        """Catch up with the log, and put the model that should serve into service."""
        await self.follower.catch_up()
        await asyncio.to_thread(self.load_choice)
        self._looking = asyncio.create_task(self._look_ahead())
        await self.adopt_choice()
        await self.load_active_model()
        await self.set_expiry()
        await self.load_active_model()

    async def run(self, inbox: Inbox, stop: Stop) -> None:
        """An error ends the process with nothing more committed, so its input comes again."""
        max_future = parse_duration(self.settings.max_future)
        size = self.settings.batch_size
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
        if time.monotonic() > self._commit_at:
            await self._begin_commit(inbox)
            self._commit_at = time.monotonic() + _COMMIT_SECONDS
        if self._looking.done():
            await self._looking
        await self.adopt_choice()
        await self.load_active_model()
        self.metrics.on_promise(await self._with_model(self.processor.is_certified))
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
        if (self.follower.replica.active or NO_MODEL) is self._active:
            return

        def prepare() -> Activation:
            self.processor.prepare(active := self.follower.replica.active or NO_MODEL)
            return active

        activation = await self._with_model(prepare)
        self.metrics.on_activation(activation, self.processor.provider)
        if not activation.model:
            warn("no model is active: sets are empty until a trainer or `ripplekg train` makes one")
        elif not self._active or activation.model != self._active.model:
            say(f"Serving model {activation.model} on {self.processor.provider}")
        self._active = activation

    async def _with_model(self, work: Callable[[], T]) -> T:
        """Wait until the log's model can be loaded, or until another has taken its place."""
        while True:
            try:
                result = await self.follower.in_thread(work)
            except RippleError as error:
                if self.health.model_problem != str(error):
                    warn(f"stalled until this is put right, or another model is chosen: {error}")
                self.health.model_problem = str(error)
                await asyncio.sleep(_RETRY_SECONDS)
                await self.follower.catch_up()
                await self.adopt_choice()
                if isinstance(error, ModelUnavailable):
                    await self._find_stand_in(error.version)
            else:
                self.health.model_problem = None
                return result

    async def _find_stand_in(self, missing: str) -> None:
        """Let a newer model answer the events that were logged under one that is missing here."""
        active = self.follower.replica.active
        if active and active.model and active.model != missing:
            with suppress(ModelUnavailable):
                await self.follower.in_thread(partial(self.processor.load, active.model))
                await self._activate(replace(active, stands_in_for=missing, fresh_start=False))

    async def _activate(self, activation: Activation) -> None:
        """Put an activation on the log. It is void if another process has been quicker."""
        replaces = self.follower.replica.activations.active_since
        await self.follower.reach(await self.follower.log.decide(None, activation, replaces))

    async def adopt_choice(self) -> None:
        """Activate the model that `train` or a rollback has chosen, if the log has yet to."""
        if not self._has_choice:
            return
        self._has_choice = False
        await self.follower.catch_up()
        with suppress(RippleError):  # `load_choice` says what is wrong
            if activation := await self.follower.in_thread(self._pending_activation):
                await self.follower.in_thread(partial(self.processor.prepare, activation))
                await self._activate(activation)

    async def set_expiry(self) -> None:
        """Give the promise an end, if neither a trainer nor its activation has."""
        replica, stale_after = self.follower.replica, self.settings.label_lifetime()
        if activation := with_expiry(self.registry, replica, stale_after):
            await self._activate(activation)

    def _pending_activation(self) -> Activation | None:
        stale_after = self.settings.label_lifetime()
        return pending_activation(self.registry, self.follower.replica, stale_after)

    def load_choice(self) -> None:
        try:
            choice = self.registry.choice()
            if choice and choice.time not in self.follower.replica.activations.choices:
                self.registry.verified(choice.version)  # it may have been loaded when it was whole
                self.processor.load(choice.version)
                self._has_choice = True
            self._refused = None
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
        await worker.start()
        inputs = [topics["events"].name, topics["feedback"].name]
        health.inbox = await enter(open_inbox(cluster, inputs, skip_expired))
        stack.callback(asyncio.create_task(health.report_stalls()).cancel)
        gc.freeze()  # else each full collection would walk through all the libraries, in 100 ms
        stop.drains = True
        say(f"Reading {' and '.join(inputs)} at {settings.broker}")
        await worker.run(health.inbox, stop)
