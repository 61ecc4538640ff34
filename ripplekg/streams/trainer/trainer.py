"""The trainer on Kafka: feeds the supervisor's step, and puts its decisions on the log."""

import time
from collections import deque
from collections.abc import Sequence
from functools import partial
from itertools import islice
from pathlib import Path

from aiokafka import AIOKafkaProducer

from ripplekg.errors import RippleError
from ripplekg.inference.labels.rules import load_pack
from ripplekg.inference.labels.truth import Truth
from ripplekg.messages import Attempt, LogRecord, UpdateSet, encoder
from ripplekg.progress import say, warn
from ripplekg.settings import Settings
from ripplekg.storage.change_feed import ChangeFeed
from ripplekg.storage.registry import Registry
from ripplekg.storage.store import Store
from ripplekg.streams.follower import Follower
from ripplekg.streams.kafka.publishing import publish
from ripplekg.streams.kafka.topics import Topic
from ripplekg.streams.lifecycle import Stop
from ripplekg.streams.trainer.jobs import JobProcesses
from ripplekg.streams.trainer.lease import Lease
from ripplekg.streams.trainer.metrics import TrainerMetrics
from ripplekg.streams.trainer.sets import PublishedSets
from ripplekg.times import SECOND, now, parse_duration
from ripplekg.training.retention import prune_models
from ripplekg.training.supervisor import Decision, Result, Supervisor

_TURN_SECONDS = 0.5
# So far behind the stream, it puts off the changes topic and the metrics for a while.
_BUSY, _PUT_OFF_SECONDS = SECOND // 2, 10
_PATIENCE = 2 * SECOND  # with labels unmeasured for longer, it withdraws the promise
_BACKFILL_QUIET_SECONDS = 8  # so that history is trained on once, when all of it is there
_RETRY_SECONDS = 300
_OPEN_TRANSACTIONS = 1000  # looked at; an older one ends with the next regular heartbeat
_REPORTING_SHARE = 0.1  # of the time, at most


class Trainer:
    """Follows the log and the published sets, and carries out the supervisor's decisions.

    One task drives it. Slow work runs in a thread, so that the Kafka clients stay alive.

    The promise comes first: the changes topic and the metrics get only the time that it leaves.
    """

    def __init__(
        self,
        settings: Settings,
        truth: Truth,
        follower: Follower,
        store: Store,
        sets: PublishedSets,
        changes: tuple[AIOKafkaProducer, Topic],
        metrics: TrainerMetrics,
    ) -> None:
        self._settings, self._truth, self._follower, self._store = settings, truth, follower, store
        self._sets, self._changes, self._metrics = sets, changes, metrics
        self.replica = replica = follower.replica
        self._registry, self._jobs = Registry(Path(settings.home)), JobProcesses(settings)
        self._jobs.hold_off(_BACKFILL_QUIET_SECONDS)
        self._lease = Lease(replica, Path(settings.home), parse_duration(settings.trainer_timeout))
        self._supervisor = Supervisor(
            replica, truth, settings, self._registry, store.published, self._jobs, self._on_training
        )
        self._transaction_timeout = parse_duration(settings.transaction_timeout)
        self._feed: ChangeFeed | None = None
        self._log_read_at = now()  # the wall time up to which the log has been read
        self._feedback_times: deque[int] = deque()  # when labels came whose sets may be unread
        self._tended_at = time.monotonic()
        self._retry_at: float | None = None
        self._report_at, self._sets_read = 0.0, 0
        self._reported: object = None
        self._said: dict[str, str] = {}
        self.turned_at = time.monotonic()

    async def start(self, stop: Stop) -> None:
        """Read the sets that are out already, and make a first decision."""
        ends = await self._sets.ends()
        while not (stop.asked or self._sets.has_reached(ends)):
            await self._read()
            await self._commit()
        if not stop.asked:
            await self._turn()

    async def run(self, stop: Stop) -> None:
        try:
            while not stop.asked:
                while time.monotonic() - self.turned_at < _TURN_SECONDS * (1 + self._is_busy()):
                    await self._read()
                await self._turn()
            if self._lease.is_held:
                await self._write(Decision(None, 0, self._attempt(), []), leaving=True)
            await self._commit()
        finally:
            self._jobs.cancel()

    async def _read(self) -> None:
        """Take in some more of the log and of the published sets."""
        records = await self._follower.follow(wait=0.002 if self._sets.lag() else 0.1)
        if not self._follower.log.lag():  # else a quiet spell would later count as lag
            self._log_read_at = now()
        await self._take_in(records, [])
        # The log goes first, since it shows whether labels are waiting.
        if now() - self._log_read_until() < _BUSY:
            sets, more = await self._sets.read()
            await self._take_in(more, sets)

    def _log_read_until(self) -> int:
        return self._log_read_at if self._follower.log.lag() else now()

    def _checked_until(self) -> int:
        """The wall time up to which both the log and the sets have been read."""
        return min(self._log_read_until(), self._sets.read_until())

    def _is_busy(self) -> bool:
        return now() - self._checked_until() > _BUSY

    def _is_behind(self) -> bool:
        """Whether labels may have waited on the log for too long, unmeasured."""
        checked_until = self._checked_until()
        while self._feedback_times and self._feedback_times[0] <= checked_until:
            self._feedback_times.popleft()
        return now() - min([self._log_read_until(), *islice(self._feedback_times, 1)]) > _PATIENCE

    async def _take_in(self, records: Sequence[LogRecord], sets: Sequence[UpdateSet]) -> None:
        if any(record.backfill for record in records):
            self._jobs.hold_off(_BACKFILL_QUIET_SECONDS)
        if records:
            self._log_read_at = max(self._log_read_at, records[-1].received)
            self._feedback_times += (
                record.received
                for record in records
                if any(one.complete for _, one in record.feedback)
            )
        if records or sets:
            await self._follower.in_thread(lambda: self._supervisor.take_in(records, sets))
            self._sets_read += len(sets)

    async def _turn(self) -> None:
        """Decide on the log as far as it has been read, however fast it grows meanwhile."""
        self._reload_pack()
        if self._retry_at and time.monotonic() > self._retry_at:
            self._retry_at = None
            self._registry.ask_for_training()
        step = partial(self._supervisor.step, self._is_behind())
        if obstacle := self._lease.obstacle():
            self._feed = None
            await self._follower.in_thread(self._supervisor.monitor.measure_waiting)
        else:
            await self._write(await self._follower.in_thread(step))
        self._say_once("lease", obstacle and f"Standing by, since {obstacle}")
        await self._commit()
        if not self._is_busy() or time.monotonic() - self._tended_at > _PUT_OFF_SECONDS:
            if self._lease.is_current:
                await self._publish_changes()
            await self._follower.in_thread(self._report)
            self._tended_at = time.monotonic()
        self.turned_at = time.monotonic()

    async def _write(self, decision: Decision, leaving: bool = False) -> None:
        """Put a decision on the log, with the heartbeat that makes it count, and apply it."""
        log, end = self._follower.log, 0
        # On a quiet log, only a heartbeat can show that a transaction has ended.
        is_quiet = now() - self.replica.activations.logged_at > self._transaction_timeout
        is_due = self._lease.is_due(decision.attempt) or (is_quiet and self._has_open_transaction())
        if decision.activation or leaving or is_due:
            beat = self._lease.heartbeat(
                self._checked_until(), decision.attempt, self._published_rows(), leaving
            )
            end = await log.decide(beat, decision.activation, decision.replaces)
        if decision.sure:
            end = await log.append(decision.sure, automatic=True)
        while self.replica.offset < end:
            await self._take_in(await self._follower.follow(wait=1), [])

    def _has_open_transaction(self) -> bool:
        latest = self.replica.transaction_received[-_OPEN_TRANSACTIONS:].max(initial=0)
        return bool(latest + self._transaction_timeout > self.replica.activations.logged_at)

    async def _commit(self) -> None:
        self._store.spared_sets = self._supervisor.monitor.evidence()
        await self._follower.commit()

    def _attempt(self) -> Attempt:
        beat = self.replica.activations.heartbeat
        return beat.attempt if beat else Attempt()

    def _published_rows(self) -> int:
        """How far this or any earlier trainer has brought the changes topic."""
        beat = self.replica.activations.heartbeat
        return max(self._store.marks.get("changes", 0), beat.published_rows if beat else 0)

    async def _publish_changes(self) -> None:
        feed = self._feed = self._feed or ChangeFeed(
            self.replica, self._store, self._published_rows()
        )
        deadline, rows = time.monotonic() + _TURN_SECONDS, self.replica.graph.row_count
        while feed.rows < rows and time.monotonic() < deadline:
            changes = await self._follower.in_thread(feed.advance)
            await publish(*self._changes, ((None, encoder.encode(one)) for one in changes))
            self._store.marks["changes"] = max(feed.rows, self._published_rows())

    def _on_training(self, result: Result, reason: str, outcome: str) -> None:
        self._metrics.on_training(result)
        self._retry_at = time.monotonic() + _RETRY_SECONDS if result == "failed" else None
        if result == "failed":
            warn(f"training failed, and the model in service stays: {outcome}")
            return
        fate = (
            "in service" if result == "promoted" else "not promoted, and the one in service stays"
        )
        say(f"Model {outcome} is {fate}")
        unanswered, keep = self._sets.first_unanswered_seq(), self._settings.keep_models
        prune_models(self._registry, self.replica, unanswered, now(), parse_duration(keep))

    def _reload_pack(self) -> None:
        if not self._settings.rules:
            return
        try:
            self._truth.pack = load_pack(self._settings.rules)
            self._said.pop("pack", None)
        except (RippleError, OSError) as error:
            if self._said.get("pack") != str(error):
                warn(f"the pack as it was last read stays in use: {error}")
            self._said["pack"] = str(error)

    def _report(self) -> None:
        supervisor = self._supervisor
        doubts = supervisor.standing.doubts(self.replica.active or supervisor.standing.activation())
        reasons = ", ".join(doubts).replace("_", " ")
        if self._lease.is_held:
            state = f"not certified: {reasons}" if doubts else "certified"
            self._say_once("doubts", f"Update sets are {state}")
        self._metrics.on_state(supervisor, self.replica, doubts, self._lease.is_held)
        progress = self.replica.seq, self._sets_read, supervisor.monitor.revision
        if progress != self._reported and (started := time.monotonic()) > self._report_at:
            supervisor.standing.measure_forecasts()
            self._metrics.on_labels(supervisor, self.replica)
            self._reported = progress
            self._report_at = started + (time.monotonic() - started) / _REPORTING_SHARE

    def _say_once(self, topic: str, text: str | None) -> None:
        if text and text != self._said.get(topic):
            say(text)
        self._said[topic] = text or ""
