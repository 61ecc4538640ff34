"""The standing of the promise: the doubts that the log and the labels raise, as an activation."""

from pathlib import Path
from typing import NamedTuple, Self

from msgspec.structs import replace

from ripplekg.calibration.monitor import Assessment
from ripplekg.inference.models.activation import DRIFT, activation_of
from ripplekg.inference.models.model import Calibration, ModelSpec, calibration_in, spec_in
from ripplekg.inference.models.promise import Landmarks
from ripplekg.messages import Activation, Doubt
from ripplekg.settings import Settings
from ripplekg.storage.graph import Graph
from ripplekg.storage.registry import Registry
from ripplekg.training.cascade.fit import can_continue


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
        return bool(promise.recall_at_least and (self.calibration.recall or 0) < 1 - promise.alpha)


def steered(
    base: Activation,
    calibration: Calibration,
    assessment: Assessment,
    doubts: set[Doubt],
    earlier: Activation,
) -> Activation:
    """A model's activation, with its thresholds under control and the promise less these doubts.

    `earlier` has the alarms that rang before. Those stand, whatever labels are still remembered.
    """
    changed_at = earlier.changed_at or assessment.changed_at
    doubts = doubts | {
        doubt
        for doubt, stands in zip(DRIFT, (changed_at, assessment.control.saturated), strict=True)
        if stands
    }
    thresholds = assessment.control.thresholds(calibration.thresholds)
    wanted = replace(
        base,
        thresholds=thresholds,
        guarantee=calibration.guarantee_at(thresholds),
        changed_at=changed_at,
        sure_changed_at=earlier.sure_changed_at or assessment.sure_changed_at,
        forecast_alarm=earlier.forecast_alarm,
    )
    for doubt in sorted(doubts):
        wanted = wanted.doubted(doubt)
    if wanted.sure_changed_at:
        wanted = replace(wanted, sure_threshold=None)
        if calibration.exact:  # all its updates were sure, so this refutes its precision
            wanted = replace(wanted, guarantee=replace(wanted.guarantee, precision_at_least=None))
    return wanted.without_forecast_promise() if wanted.forecast_alarm else wanted
