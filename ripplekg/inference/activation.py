"""Putting a model into service."""

import msgspec

from ripplekg.inference.model import calibration_in, design_in
from ripplekg.messages import Activation
from ripplekg.storage.registry import Registry
from ripplekg.storage.replica import Replica


def activation_of(registry: Registry, version: str, chosen_at: int = 0) -> Activation:
    """The log entry that puts a model into service, once the model has been verified."""
    folder = registry.verified(version)
    design, calibration = design_in(folder), calibration_in(folder)
    forecast = calibration.forecast
    return Activation(
        model=version,
        thresholds=calibration.thresholds,
        guarantee=calibration.guarantee,
        max_candidates=design.max_candidates,
        lifetimes=design.lifetimes,
        sure_threshold=calibration.sure_threshold,
        forecast_threshold=forecast.threshold if forecast else None,
        forecast_guarantee=forecast.guarantee if forecast else None,
        chosen_at=chosen_at,
    )


def pending_activation(registry: Registry, replica: Replica) -> Activation | None:
    """The activation of the home's chosen model, if the choice is newer than the log's own."""
    choice, active = registry.choice(), replica.active
    if choice is None or (active and active.chosen_at >= choice.time):
        return None
    activation = activation_of(registry, choice.version, choice.time)
    if active:
        return msgspec.structs.replace(activation, audit_share=active.audit_share)
    return activation
