"""The labelled events that a model is fitted and calibrated on."""

from typing import NamedTuple

from ripplekg.inference.labels import Labels
from ripplekg.inference.rules import RulePack
from ripplekg.storage.graph import Graph
from ripplekg.times import FOREVER


class Material(NamedTuple):
    """What a model is made from. All of `held_out` is later than all of `fit`."""

    graph: Graph
    fit: Labels
    held_out: Labels
    train_until: int
    calibrate_until: int
    forecast_until: int  # forecasts have a label for most events, so they hold out less time
    pack: RulePack | None  # for `--scorer rules`, and to record where the labels came from
    train_from: int = -FOREVER
    fitted_through: str | None = None  # the id of the last event in `fit`, if the cut is by seq
