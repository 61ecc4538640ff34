"""Starts the trainer, alone or with a worker beside it."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import filelock

from ripplekg.console.desk import Desk, log_sender
from ripplekg.console.pages import NEEDS_TOKEN, ReviewPages
from ripplekg.errors import RippleError
from ripplekg.inference.cascade.scorers import serves_pack
from ripplekg.inference.labels.truth import Truth
from ripplekg.progress import say, warn
from ripplekg.settings import Settings
from ripplekg.storage.questions.endings import EndRule
from ripplekg.streams.follower import open_follower
from ripplekg.streams.kafka.cluster import Cluster
from ripplekg.streams.kafka.log import open_log
from ripplekg.streams.kafka.topics import open_topics
from ripplekg.streams.lifecycle import Stop, run_until_signal
from ripplekg.streams.monitoring import serve_http
from ripplekg.streams.trainer.metrics import TrainerMetrics
from ripplekg.streams.trainer.sets import PublishedSets
from ripplekg.streams.trainer.trainer import Trainer
from ripplekg.streams.worker.process import WorkerProcess, worker_process
from ripplekg.times import parse_duration
from ripplekg.training.cascade.fit import check_trainable

_STALLED_SECONDS = 300


@dataclass
class _Health:
    needs_worker: bool
    trainer: Trainer | None = None
    worker: WorkerProcess | None = None

    def problem(self) -> str | None:
        if self.trainer and (idle := time.monotonic() - self.trainer.turned_at) > _STALLED_SECONDS:
            return f"the trainer has stalled for {idle:.0f} s"
        return self.worker.problem("/healthz") if self.worker else None

    def unready(self) -> str | None:
        if not self.trainer:
            return "the trainer's replica is catching up with the log"
        if self.needs_worker and not self.worker:
            return "the worker has not started"
        return self.worker.problem("/readyz") if self.worker else None


def run_trainer(settings: Settings, with_worker: bool) -> None:
    """Work until SIGTERM or Ctrl-C. With a worker, one address serves the metrics of both."""
    cluster, truth = Cluster(settings), Truth(settings)
    check_trainable(settings)
    if not settings.rules:
        say("Cascades are learned from feedback, and from what events' transactions changed")
    with _only_trainer(Path(settings.home)), cluster.explaining_errors(), ExitStack() as stack:
        run_until_signal(partial(_serve, cluster, truth, stack if with_worker else None))


async def _serve(cluster: Cluster, truth: Truth, children: ExitStack | None, stop: Stop) -> None:
    settings, health = cluster.settings, _Health(needs_worker=children is not None)
    metrics, review = TrainerMetrics(settings), ReviewPages(settings)
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        url = stack.enter_context(
            serve_http(settings, metrics.registry, health.problem, health.unready, review)
        )
        say(f"Metrics are at {url}/metrics")
        if review.is_on:
            say(f"The review page is at {url}/")
        else:
            warn(NEEDS_TOKEN)
        topics = await open_topics(cluster)

        def start_worker() -> None:
            if children and not (health.worker or stop.asked):
                health.worker = children.enter_context(worker_process(settings))
                metrics.registry.register(health.worker)
                stack.callback(asyncio.create_task(_end_together(health.worker, stop)).cancel)

        # A pack goes into service first, so that it answers the events that are waiting too.
        if not serves_pack(settings):
            start_worker()
        producer = await enter(cluster.producer())
        log = await enter(open_log(cluster, topics["log"], producer))
        keep_sets = parse_duration(settings.keep_sets)
        follower = await enter(open_follower(log, Path(settings.home), "trainer", keep_sets))
        follower.replica.keep_texts()
        await follower.catch_up()
        store = follower.replica.store
        assert store
        reader = await enter(cluster.reader(*topics["updates"].partitions))
        sets = PublishedSets(reader, topics["updates"], follower, store)
        await sets.resume()
        changes = producer, topics["changes"]
        send = log_sender(log, follower.replica)
        review.desk = Desk(follower.replica, send, metrics.collect, EndRule.of(settings))
        stack.callback(review.desk.close)  # before its store closes
        health.trainer = await follower.in_thread(
            partial(Trainer, settings, truth, follower, store, sets, changes, metrics)
        )
        stop.drains = True
        await health.trainer.start(stop)
        start_worker()
        await health.trainer.run(stop)
    if health.worker and health.worker.process.poll():
        raise RippleError(f"the worker ended with code {health.worker.process.returncode}")


async def _end_together(worker: WorkerProcess, stop: Stop) -> None:
    """Both drain at once, so that the whole takes no longer than either."""
    while not stop.asked and worker.process.poll() is None:
        await asyncio.sleep(0.1)
    stop.asked = True
    worker.process.terminate()


@contextmanager
def _only_trainer(home: Path) -> Iterator[None]:
    home.mkdir(parents=True, exist_ok=True)
    try:
        claim = filelock.FileLock(home / ".trainer.lock").acquire(blocking=False)
    except filelock.Timeout:
        raise RippleError(
            f"{home} has a trainer already: add `ripplekg worker` processes"
        ) from None
    with claim:
        yield
