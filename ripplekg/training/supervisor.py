"""The trainer's one step: from the log and the published sets to what should go on the log next.

It knows nothing of Kafka or of the wall clock. Serving, replay and tests all call it. Alarms and
attempts to train are kept on the log, so a restart changes no decision.
"""

from collections import deque
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Literal, NamedTuple, Protocol

import numpy as np
from msgspec import UNSET
from msgspec.structs import replace

from ripplekg.calibration.monitor import REMEMBERED, Monitor, Published
from ripplekg.errors import RippleError
from ripplekg.inference.cascade.scorers import serves_pack
from ripplekg.inference.labels.truth import Truth
from ripplekg.inference.models.activation import DRIFT
from ripplekg.inference.models.exact import publish_pack
from ripplekg.messages import (
    Activation,
    Attempt,
    Change,
    Doubt,
    Feedback,
    Guarantee,
    LogRecord,
    UpdateSet,
)
from ripplekg.settings import Settings
from ripplekg.storage.graph import Graph
from ripplekg.storage.registry import Choice, Registry
from ripplekg.storage.replica import Replica
from ripplekg.training.schedule import Job, Schedule
from ripplekg.training.standing import ModelInService, Standing
from ripplekg.training.takeover import takeover_due

Result = Literal["promoted", "not_promoted", "failed"]

_REFUTING = (*DRIFT, "rules_changed")  # these speak against sets that are already out
_EVENTS_TO_CHECK_A_PACK = 100


class JobRunner(Protocol):
    @property
    def is_free(self) -> bool:
        """Whether a job may start now."""

    def start(self, job: Job) -> None: ...

    def poll(self) -> str | None:
        """The version that the job made, or None while it runs. Raises RippleError if it failed."""


class Decision(NamedTuple):
    """The caller puts this on the log, and applies the log that far before the next step."""

    activation: Activation | None
    replaces: int  # the seq of the activation that was in force
    attempt: Attempt
    sure: list[Feedback]  # to be applied unreviewed


class _Run(NamedTuple):
    """A job from its start until its model is in service, or turned down."""

    reason: str
    is_test: bool
    attempt: Attempt
    choice: Choice | None  # the home's, when the job began
    version: str | None = None


class Supervisor:
    """`on_training` is told how each job has ended, why it began, and its version or its error."""

    def __init__(
        self,
        replica: Replica,
        truth: Truth,
        settings: Settings,
        registry: Registry,
        published: Published,
        jobs: JobRunner,
        on_training: Callable[[Result, str, str], None] = lambda *_: None,
    ) -> None:
        self._replica, self._truth, self._settings = replica, truth, settings
        self._registry = registry
        self._jobs, self._on_training = jobs, on_training
        self.monitor = Monitor(replica, truth, settings, published)
        self._schedule = Schedule(replica, truth, self.monitor, settings)
        self.standing = Standing(replica, truth, settings, registry, published, self.monitor)
        self._run: _Run | None = None
        self._checked_pack: str | None = None  # the digest of the one last held against the data
        self._failed = Attempt()  # not on the log, so that a restart tries again
        self._sure: deque[tuple[int, Feedback]] = deque(maxlen=REMEMBERED)

    def take_in(self, records: Sequence[LogRecord], sets: Sequence[UpdateSet]) -> None:
        """Note log records that the replica has applied, and sets that have been published."""
        if any(record.retracted for record in records):
            self.monitor.drop_retracted()
        for one in sets if self._settings.apply_sure else ():
            if one.updates and (sure := _sure_part(one)):
                self._sure.append((one.seq, sure))
        said = [feedback.event_id for record in records for _, feedback in record.feedback]
        self.monitor.note([*said, *(one.event_id for one in sets)])

    def step(self, is_behind: bool = False) -> Decision:
        """The whole way from a label to a new model.

        A caller that `is_behind` has labels yet to take in, so nothing is promised meanwhile.
        """
        activations = self._replica.activations
        # 1. Measure the published sets whose labels have come.
        self.monitor.measure_waiting()
        # 2. Work out what can be promised, and at which thresholds.
        wanted = self.standing.activation()
        # 3. Put a pack into service. Or start a training if one is due, and put a finished one's
        #    model into service.
        attempt = activations.heartbeat.attempt if activations.heartbeat else Attempt()
        self._note_choice()
        if serves_pack(self._settings) and (of_pack := self._take_over(wanted, attempt)):
            wanted, attempt = of_pack, replace(attempt, setup=self._schedule.setup)
        else:
            if self._run is None and self._jobs.is_free:
                attempt = self._start_training(wanted, attempt)
            if self._run:
                wanted, attempt = self._follow_training(self._run, wanted, attempt)
        # 4. Apply the sure tier, if its promise has stood ever since the set was published.
        sure = [] if is_behind else self._sure_updates(wanted)
        wanted = wanted.doubted("no_trainer") if is_behind else wanted
        active = activations.active
        if active and replace(wanted, fresh_start=active.fresh_start) == active:
            return Decision(None, activations.active_since, attempt, sure)
        return Decision(wanted, activations.active_since, attempt, sure)

    @property
    def is_training(self) -> bool:
        return self._run is not None

    def _take_over(self, standing: Activation, last: Attempt) -> Activation | None:
        """The activation of the pack's exact model, if that should go into service now."""
        replica, registry, pack = self._replica, self._registry, self._truth.pack
        assert pack
        is_loaded = self._jobs.is_free and len(replica.receipts) >= _EVENTS_TO_CHECK_A_PACK
        if is_loaded and self._checked_pack != pack.digest:
            self._check_pack()
        # After a training has failed, the trainer asks for another itself.
        is_asked = registry.is_training_requested and self._failed.seq <= last.seq
        is_new = self._schedule.setup != last.setup
        due = takeover_due(pack, self._settings, self.standing.model, standing, is_new, is_asked)
        if due is None:
            return None
        earlier, name = standing.model if self.standing.model else None, None
        choice = registry.choice()
        if (
            choice
            and choice.time not in replica.activations.choices
            and self.standing.load(choice.version)
        ):
            earlier, name = choice.version, choice.time  # this carries that choice out as well
        version = publish_pack(registry, pack, self._settings, earlier)
        model = ModelInService.load(registry, version, replica.graph, self._settings)
        standing = replace(standing, chosen_at=name or int(version, 16) + replica.seq)
        wanted = self.standing.successor(model, standing, due.afresh)
        if standing.forecast_alarm and earlier == standing.model:  # the forecaster is the same
            return replace(wanted, forecast_alarm=True).without_forecast_promise()
        return wanted

    def _check_pack(self) -> None:
        graph, self._checked_pack = self._replica.graph, self._truth.digest
        self._truth.check_pack(relations_in_use(graph), graph.entities)

    def _start_training(self, standing: Activation, last: Attempt) -> Attempt:
        """Returns the attempt to put on the log: a job's own goes there only when it has ended."""
        replica, model, choice = self._replica, self.standing.model, self._registry.choice()
        if not replica.receipts or self._is_about_to_serve(choice):
            return last
        standing = replace(standing, doubts=self.standing.doubts(standing))
        latest = max(last, self._failed, key=lambda one: one.seq)
        is_asked = self._registry.is_training_requested
        reason = "demand" if is_asked else self._schedule.reason(standing, model, latest)
        if reason is None:
            return last
        attempt = replace(last, seq=replica.seq, clock=replica.clock, setup=self._schedule.setup)
        if job := self._schedule.job(reason, standing, model, last.failures):
            self._check_pack()
            self._run = _Run(reason, job.is_test, attempt, choice)
            self._jobs.start(job)
            return last
        self._registry.withdraw_training_request()
        return attempt

    def _follow_training(
        self, run: _Run, standing: Activation, attempt: Attempt
    ) -> tuple[Activation, Attempt]:
        try:
            if (version := run.version or self._jobs.poll()) is None:
                return standing, attempt
            graph = self._replica.graph
            model = ModelInService.load(self._registry, version, graph, self._settings)
        except RippleError as error:
            self._failed = run.attempt
            self._end_training(run, "failed", str(error))
            return standing, attempt
        promise, doubts = model.calibrated.guarantee, set(self.standing.doubts(standing))
        failures = 0 if promise.certified else run.attempt.failures + run.is_test
        attempt = replace(run.attempt, failures=failures)
        if standing.model == version:
            self._end_training(run, "promoted", version)
        # An operator's choice, made while the job ran, stands. So does a standing promise.
        elif self._registry.choice() != run.choice or _gives_up(
            promise, standing.guarantee, doubts
        ):
            self._end_training(run, "not_promoted", version)
        else:
            self._run = run._replace(version=version)
            # A routine successor inherits the evidence; a repair is judged afresh.
            is_repair = bool(promise.promised_loss and doubts - {"stale_labels"})
            serving = self.standing.model
            if model.calibration.exact and serving and serving.calibration.exact:
                is_repair = False  # only the forecaster is new
            standing = replace(standing, chosen_at=int(version, 16) + run.attempt.seq)
            standing = self.standing.successor(model, standing, is_repair)
        return standing, attempt

    def _end_training(self, run: _Run, result: Result, outcome: str) -> None:
        self._run = None
        if run.reason == "demand":
            self._registry.withdraw_training_request()
        self._on_training(result, run.reason, outcome)

    def _note_choice(self) -> None:
        """Make `chosen.json` name the model in service, unless it holds a choice yet to be met."""
        active, choice = self._replica.active, self._registry.choice()
        is_met = choice is None or choice.time in self._replica.activations.choices
        version = active.model if active and self.standing.model else None
        if active and version and is_met and version != (choice and choice.version):
            self._registry.choose(version, active.chosen_at)

    def _is_about_to_serve(self, choice: Choice | None) -> bool:
        """Whether the home has chosen a sound model, which a worker is yet to activate."""
        is_pending = choice and choice.time not in self._replica.activations.choices
        return bool(
            choice and is_pending and not self.standing.model and self.standing.load(choice.version)
        )

    def _sure_updates(self, wanted: Activation) -> list[Feedback]:
        waiting = sorted(self._sure, key=itemgetter(0))  # sets arrive from several partitions
        self._sure.clear()
        if not waiting or wanted.sure_threshold is None:
            return []
        withdrawn = self._replica.activations.latest(
            lambda one: one.sure_changed_at or set(one.doubts).intersection(_REFUTING)
        )
        return [feedback for seq, feedback in waiting if seq > withdrawn]


def _gives_up(new: Guarantee, old: Guarantee, doubts: set[Doubt]) -> bool:
    """Whether a new model would end a promise that stands: the target's, or the floors'."""
    if new.certified or doubts - {"not_calibrated"}:
        return False
    return old.certified or bool(old.recall_at_least and not new.recall_at_least)


def relations_in_use(graph: Graph) -> set[str]:
    used = np.flatnonzero(np.bincount(graph.index.facts["relation"][: graph.fact_count]))
    return {graph.relations.names[one] for one in used}


def _sure_part(published: UpdateSet) -> Feedback | None:
    """The updates to apply unreviewed. A choice is left to a reviewer, however high its scores."""
    sure = [
        Change(one.op, one.subject, one.relation, one.object, one.hop)
        for one in published.updates
        if one.tier == "sure" and one.choice is UNSET
    ]
    return Feedback(published.event_id, sure, complete=False) if sure else None
