"""Putting a model into service. The log alone says which model serves."""

import numpy as np
from msgspec.structs import replace

from ripplekg.inference.models.model import calibration_in, spec_in
from ripplekg.messages import Activation, Doubt, Expiry
from ripplekg.storage.registry import Registry
from ripplekg.storage.replica import Replica
from ripplekg.times import DAY, FOREVER

# Evidence of a change in the stream, which outlasts the model under which it was found.
DRIFT: tuple[Doubt, ...] = ("alarm", "saturated")


def activation_of(
    registry: Registry, version: str, chosen_at: int = 0, stale_after: int = FOREVER
) -> Activation:
    """The log entry that puts a model into service, once the model has been verified."""
    folder = registry.verified(version)
    spec, calibration = spec_in(folder), calibration_in(folder)
    forecast = calibration.forecast
    return Activation(
        model=version,
        thresholds=calibration.thresholds,
        guarantee=calibration.guarantee,
        max_candidates=spec.max_candidates,
        lifetimes=spec.lifetimes,
        sure_threshold=calibration.sure_threshold if calibration.guarantee.promised_loss else None,
        doubts=() if calibration.guarantee.certified else ("not_calibrated",),
        forecast_threshold=forecast.threshold if forecast else None,
        forecast_guarantee=forecast.guarantee if forecast else None,
        chosen_at=chosen_at,
        expiry=Expiry(calibration.until - 1, stale_after),  # the bound is exclusive
    )


def pending_activation(
    registry: Registry, replica: Replica, stale_after: int = 30 * DAY
) -> Activation | None:
    """The activation of the home's chosen model, unless the log has carried that choice out.

    Choosing a model lifts no doubt: only the trainer does, or evidence from after a drift.
    """
    choice, active = registry.choice(), replica.active
    if choice is None or choice.time in replica.activations.choices:
        return None
    chosen = activation_of(registry, choice.version, choice.time, stale_after)
    if active is None:
        return chosen
    if active.model == chosen.model:
        return replace(active, chosen_at=choice.time, fresh_start=False)
    assert chosen.expiry
    evidence = chosen.expiry.evidence
    chosen = replace(chosen, audit_share=active.audit_share)
    if active.expiry and active.expiry.labels != "none":
        chosen = replace(chosen, expiry=replace(active.expiry, evidence=evidence))
    doubts = set(active.doubts) & {*DRIFT, "rules_changed"}
    if active.changed_at and evidence > replica.clocks(np.array([active.changed_at]))[0]:
        doubts -= set(DRIFT)
    if doubts.intersection(DRIFT):
        chosen = replace(chosen, fresh_start=False, changed_at=active.changed_at)
    for doubt in sorted(doubts):
        chosen = chosen.doubted(doubt)
    return chosen


def with_expiry(registry: Registry, replica: Replica, stale_after: int) -> Activation | None:
    """The activation in force with this `stale_after`, if it needs it and no trainer has set one.

    An activation of format 1 has no expiry. That of a frozen replay has one that never comes.
    """
    active = replica.active
    if not (active and active.model):
        return None
    if active.expiry is None:
        expiry = activation_of(registry, active.model, stale_after=stale_after).expiry
    elif active.expiry.labels == "none" and active.expiry.after not in (stale_after, FOREVER):
        expiry = replace(active.expiry, after=stale_after)
    else:
        return None
    return replace(active, expiry=expiry, fresh_start=False)
