"""The labelled events that a model is fitted and calibrated on, from a file or from the log."""

from typing import NamedTuple

import numpy as np

from ripplekg.compiled.arrays import Array
from ripplekg.inference.labels.labels import Labels
from ripplekg.inference.labels.rules import RulePack
from ripplekg.inference.labels.truth import Truth
from ripplekg.messages import is_audited
from ripplekg.settings import Settings
from ripplekg.storage.graph import Graph
from ripplekg.storage.replica import Replica
from ripplekg.times import FOREVER, parse_duration

_HELD_OUT_FORECASTS, _FORECAST_WINDOW = 3000, 1_000_000  # events


class Material(NamedTuple):
    """What a model is made from. All of `held_out` is later on the log than all of `fit`."""

    graph: Graph
    fit: Labels
    held_out: Labels
    train_until: int
    calibrate_until: int
    forecast_until: int  # the forecaster learns from events before this, and is tested on the rest
    pack: RulePack | None  # for `--scorer rules`, and to record where the labels came from
    train_from: int = -FOREVER
    fitted_through: str | None = None  # the id of the last event in `fit`, if the cut is by seq
    delta_share: float = 1.0  # of delta, which this test of the held-out events may spend


def material_of(
    replica: Replica,
    truth: Truth,
    settings: Settings,
    fit: Labels,
    held_out: Labels,
    train_until: int,
    calibrate_until: int,
) -> Material:
    """Put partial feedback into `fit`, and keep in `held_out` only what can certify.

    That excludes the rest of a transaction that began in `fit`, whose labels have seen it.
    """
    times = replica.receipts.times(replica.receipts.latest(_FORECAST_WINDOW))
    observed = np.sort(times[times + parse_duration(settings.forecast_horizon) < calibrate_until])
    count = min(_HELD_OUT_FORECASTS, len(observed) // 4 + 1)
    return Material(
        replica.graph,
        truth.with_partial_feedback(replica, fit),
        held_out.take(
            can_certify(replica, held_out, settings) & ~np.isin(held_out.units, fit.units)
        ),
        train_until,
        calibrate_until,
        forecast_until=int(observed[-count]) if len(observed) else train_until,
        pack=truth.pack,
    )


def can_certify(replica: Replica, labels: Labels, settings: Settings) -> Array:
    """For each label, whether it is complete and, under `audit_only`, of an audited event."""
    if not settings.audit_only:
        return labels.complete.copy()
    audited = [is_audited(one, settings.audit_share) for one in replica.ids_at(labels.batch.seqs)]
    return np.asarray(labels.complete & np.array(audited, bool))
