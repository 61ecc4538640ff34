"""The standing of the promise: the doubts that the log and the labels raise, as an activation."""

from itertools import compress
from pathlib import Path
from typing import NamedTuple, Self, get_args

import numpy as np
from msgspec.structs import replace

from ripplekg.calibration.control import Alarm
from ripplekg.calibration.forecast_monitor import forecast_outcomes, recent_forecasts
from ripplekg.calibration.monitor import Assessment, Monitor, Published
from ripplekg.errors import RippleError
from ripplekg.inference.labels.truth import Truth
from ripplekg.inference.models.activation import DRIFT, activation_of
from ripplekg.inference.models.model import Calibration, ModelSpec, calibration_in, spec_in
from ripplekg.inference.models.promise import Landmarks, is_stale, label_ages
from ripplekg.inference.processor import NO_MODEL
from ripplekg.messages import Activation, Doubt, Guarantee
from ripplekg.progress import warn
from ripplekg.settings import Settings
from ripplekg.storage.graph import Graph
from ripplekg.storage.registry import Registry
from ripplekg.storage.replica import Replica
from ripplekg.times import parse_duration
from ripplekg.training.cascade.fit import can_continue

DOUBTS: tuple[Doubt, ...] = get_args(Doubt)

# Fields of both an assessment and an activation: for each alarm that rings, since which seq.
_ALARMS = ("changed_at", "sure_changed_at", "precision_changed_at")
_CASCADES_TO_JUDGE = 200  # held-out ones, from which on a miss of the target is no accident


class ModelInService(NamedTuple):
    """What the trainer needs to know of a model."""

    calibrated: Activation  # as calibration left it
    spec: ModelSpec
    calibration: Calibration
    landmarks: Landmarks
    continues: bool  # whether training under the present settings can go on from it

    @classmethod
    def load(cls, registry: Registry, version: str, graph: Graph, settings: Settings) -> Self:
        calibrated = activation_of(registry, version, stale_after=settings.label_lifetime())
        folder: Path = registry.folder / version
        spec, calibration = spec_in(folder), calibration_in(folder)
        landmarks = Landmarks(graph, spec, calibration)
        return cls(calibrated, spec, calibration, landmarks, can_continue(folder, settings))

    @property
    def is_at_its_best(self) -> bool:
        """Whether its floors stand, with the target out of reach: more labels would not meet it."""
        promise = self.calibration.guarantee
        falls_short = (self.calibration.recall or 0) < 1 - promise.alpha
        is_clear = self.calibration.cascades >= _CASCADES_TO_JUDGE
        return bool(promise.recall_at_least and falls_short and is_clear)


class Standing:
    """Works out what the model in service can promise, from the log and the measured sets."""

    def __init__(
        self,
        replica: Replica,
        truth: Truth,
        settings: Settings,
        registry: Registry,
        published: Published,
        monitor: Monitor,
    ) -> None:
        self._replica, self._truth, self._settings = replica, truth, settings
        self._registry, self._published, self._monitor = registry, published, monitor
        self._models: dict[str, ModelInService | None] = {}
        self._forecasts_failed: int | None = None  # the seq from which their model has served
        self.forecast_alarm = Alarm()
        self.forecasts: dict[str, float] = {}

    @property
    def model(self) -> ModelInService | None:
        active = self._replica.active
        return self.load(active.model) if active and active.model else None

    def assessment(self) -> Assessment:
        """What the labels say of the promise of the model in service."""
        return self._assessment_on(self.model) if self.model else Assessment()

    def _assessment_on(self, model: ModelInService) -> Assessment:
        promise = model.calibrated.guarantee
        return self._monitor.assessment(promise.promised_loss, model.calibration.exact)

    def activation(self) -> Activation:
        """The activation that the model in service should have."""
        active, settings = self._replica.active or NO_MODEL, self._settings
        active = replace(active, fresh_start=False, audit_share=settings.audit_share)
        if (model := self.model) is None:
            promise = Guarantee(settings.alpha, settings.delta, certified=False)
            return replace(active, guarantee=promise, doubts=()).doubted("no_model")
        assessment = self.assessment()
        # Corrected labels can take an alarm back, but forgotten ones cannot.
        for alarm in _ALARMS:
            since = getattr(active, alarm)
            if since and not getattr(assessment, alarm) and self._monitor.remembers(since):
                active = replace(active, **{alarm: None})
        if self._forecasts_failed == self._replica.activations.model_since:
            active = replace(active, forecast_alarm=True)
        return self._activation(model, assessment, active)

    def _activation(
        self, model: ModelInService, assessment: Assessment, earlier: Activation
    ) -> Activation:
        truth, calibrated = self._truth, model.calibrated
        assert calibrated.expiry
        labels = "events" if truth.labels_every_event else "feedback"
        calibrated = replace(
            calibrated,
            expiry=replace(calibrated.expiry, labels=labels),
            audit_share=earlier.audit_share,
            chosen_at=earlier.chosen_at,
            fresh_start=earlier.fresh_start,
            stands_in_for=earlier.stands_in_for,
        )
        doubts: set[Doubt] = set()
        if truth.digest not in (None, model.calibration.rules):
            doubts.add("rules_changed")
        if not model.calibration.exact and self._has_only_unmeasured_labels(calibrated):
            doubts.add("stale_labels")
        return _steered(calibrated, model.calibration, assessment, doubts, earlier)

    def _has_only_unmeasured_labels(self, activation: Activation) -> bool:
        """Whether the promise lives on feedback that workers count, but that was never measured.

        That is feedback on a set that is no longer kept or, under `audit_only`, is not audited.
        """
        replica, measured = self._replica, self._monitor.latest_label
        if not (activation.expiry and replica.label_seqs and replica.label_seqs[-1] > measured):
            return False
        # As of the latest set that has been read, since later labels may still wait for theirs.
        now = replica.clocks(np.array([self._monitor.latest_event]))
        age = label_ages(replica, activation.expiry, np.array([measured]), now)[0]
        return bool(age > activation.expiry.after)

    def doubts(self, standing: Activation) -> tuple[Doubt, ...]:
        """The doubts of an activation, and those that workers find for each event themselves."""
        doubts, model = set(standing.doubts), self.model
        if model and not model.calibration.exact:
            if not model.landmarks.are_present():
                doubts.add("foreign_graph")
            if is_stale(self._replica, standing.expiry):
                doubts.add("stale_labels")
        return tuple(one for one in DOUBTS if one in doubts)

    def successor(self, model: ModelInService, standing: Activation, afresh: bool) -> Activation:
        """The activation of a new model. Unless it starts `afresh`, it inherits the evidence."""
        earlier = replace(
            standing,
            fresh_start=afresh,
            sure_changed_at=None,
            precision_changed_at=None,
            forecast_alarm=False,
        )
        if afresh:
            return self._activation(model, Assessment(), replace(earlier, changed_at=None))
        assessment = self._assessment_on(model)
        if model.calibration.exact:  # its cascades are the same as before
            earlier = replace(standing, fresh_start=False, forecast_alarm=False)
            return self._activation(model, assessment, earlier)
        return self._activation(
            model, assessment._replace(sure_changed_at=None, precision_changed_at=None), earlier
        )

    def measure_forecasts(self) -> None:
        """Check the latest forecasts. It is slow, so the caller chooses how often."""
        replica, settings = self._replica, self._settings
        if not (replica.active and (promise := replica.active.forecast_guarantee)):
            return
        expected = recent_forecasts(replica, self._published)
        found = forecast_outcomes(
            replica.graph, expected, parse_duration(settings.forecast_horizon)
        )
        self.forecasts, since = found.summary(), replica.activations.model_since
        self.forecast_alarm = found.alarm(replica.graph, since, promise.alpha, settings.delta)
        if self.forecast_alarm.ringing:
            self._forecasts_failed = since

    def load(self, version: str) -> ModelInService | None:
        """Read a model, or say once why it cannot be read."""
        if self._models.get(version):
            return self._models[version]
        try:
            model = ModelInService.load(
                self._registry, version, self._replica.graph, self._settings
            )
        except RippleError as error:
            if version not in self._models:
                warn(f"model {version} cannot be read, so a new one will be trained: {error}")
            self._models[version] = None
            return None
        if not model.continues:
            warn(
                f"model {version} was made with another --scorer, --hops, --max-candidates or"
                " --lifetimes; the next one will start afresh, with those given here"
            )
        self._models = {version: model}
        return model


def _steered(
    base: Activation,
    calibration: Calibration,
    assessment: Assessment,
    doubts: set[Doubt],
    earlier: Activation,
) -> Activation:
    """A model's activation, with its thresholds under control and the promise less these doubts.

    `earlier` has the alarms that rang before. Those stand, whatever labels are still remembered.
    """
    alarms = {name: getattr(earlier, name) or getattr(assessment, name) for name in _ALARMS}
    thresholds = assessment.control.thresholds(calibration.thresholds)
    promise = calibration.guarantee_at(thresholds)
    # All of an exact model's updates are sure, so that alarm refutes its precision too.
    if alarms["precision_changed_at"] or (calibration.exact and alarms["sure_changed_at"]):
        promise = replace(promise, precision_at_least=None)
    wanted = replace(
        base,
        thresholds=thresholds,
        guarantee=promise,
        sure_threshold=None if alarms["sure_changed_at"] else base.sure_threshold,
        forecast_alarm=earlier.forecast_alarm,
        **alarms,
    )
    drift = compress(DRIFT, (alarms["changed_at"], assessment.control.saturated))
    for doubt in sorted({*doubts, *drift}):
        wanted = wanted.doubted(doubt)
    return wanted.without_forecast_promise() if wanted.forecast_alarm else wanted
