"""When a pack that is to be served takes over from the model in service. It needs no training."""

from typing import NamedTuple

from ripplekg.inference.labels.rules import RulePack
from ripplekg.inference.models.activation import DRIFT
from ripplekg.inference.models.exact import runs_as_asked
from ripplekg.messages import Activation
from ripplekg.settings import Settings
from ripplekg.training.standing import ModelInService


class Takeover(NamedTuple):
    afresh: bool  # whether the alarms forget what feedback has said so far


def takeover_due(
    pack: RulePack,
    settings: Settings,
    model: ModelInService | None,
    standing: Activation,
    is_new_setup: bool,
    is_asked: bool,
) -> Takeover | None:
    """Feedback against a pack counts until the pack changes, or an operator asks for training."""
    if model is None or model.calibration.rules != pack.digest:
        return Takeover(afresh=True)
    if runs_as_asked(model.spec, model.calibration, pack, settings):
        is_refuted = standing.sure_changed_at or set(standing.doubts).intersection(DRIFT)
        is_pardoned = is_asked and is_refuted and model.calibration.exact
        return Takeover(afresh=True) if is_pardoned else None
    # A model that an operator has chosen since the trainer got these settings stays.
    if model.calibration.exact or is_new_setup:
        return Takeover(afresh=model.spec.scorer != settings.scorer)
    return None
