"""Published forecasts, measured against what the stream then showed."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec
import numpy as np

from ripplekg.calibration.control import Alarm, alarm_after
from ripplekg.calibration.forecast import forecast_labels
from ripplekg.calibration.monitor import Published
from ripplekg.compiled.arrays import Array
from ripplekg.messages import UpdateSet
from ripplekg.storage.graph import Graph
from ripplekg.storage.replica import Replica

_WINDOW_EVENTS, _SAMPLE = 300_000, 5000

_decode = msgspec.json.Decoder(UpdateSet).decode

Expected = tuple[int, list[str]]  # an event's seq, and the objects of its forecast


class ForecastOutcomes(NamedTuple):
    """The forecasts whose event has recurred, in the order of the log."""

    seqs: Array
    found: Array
    followed: Array
    sizes: Array

    def summary(self) -> dict[str, float]:
        """Sum up coverage and size. The result is empty until a forecast has a label."""
        if not len(self.seqs):
            return {}
        return {
            "labels": len(self.seqs),
            "coverage": float(np.mean(self.found / self.followed)),
            "share_of_objects": float(self.found.sum() / self.followed.sum()),
            "mean_size": float(self.sizes.mean()),
        }

    def alarm(self, graph: Graph, since: int, alpha: float, delta: float) -> Alarm:
        """The alarm on the forecasts after a seq. A subject's events of one time count as one."""
        own = self.seqs > since
        rows = graph.history[graph.rows_of(self.seqs[own])]
        keys = np.stack([rows["time"], graph.index.facts["subject"][rows["fact"]]], axis=1)
        units = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
        losses = np.bincount(units, 1 - self.found[own] / self.followed[own]) / np.bincount(units)
        return alarm_after(losses, alpha, delta)


def expected_in(sets: Iterable[UpdateSet]) -> list[Expected]:
    return [(one.seq, [o.object for o in one.forecast.objects]) for one in sets if one.forecast]


def forecast_outcomes(graph: Graph, expected: list[Expected], horizon: int) -> ForecastOutcomes:
    labels = forecast_labels(graph, np.array([seq for seq, _ in expected], np.int64), horizon)
    rows = [
        (seq, len(label.intersection(objects)), len(label), len(objects))
        for (seq, objects), label in zip(expected, labels, strict=True)
        if label
    ]
    return ForecastOutcomes(*np.array(rows, np.int64).reshape(-1, 4).T)


def recent_forecasts(replica: Replica, published: Published) -> list[Expected]:
    """Read the forecasts of the latest events, and of an even sample of earlier ones."""
    receipts = replica.receipts
    places = receipts.latest(_WINDOW_EVENTS)
    places = places[~receipts.backfilled(places)]
    places = np.union1d(places[-_SAMPLE:], places[places % (len(places) // _SAMPLE + 1) == 0])
    seqs = receipts.seqs(places).tolist()
    bodies = published(seqs)
    return expected_in(_decode(bodies[seq]) for seq in seqs if seq in bodies)
