"""What followed each forecast, and the score threshold at which forecasts keep their promise."""

from typing import NamedTuple

import msgspec
import numpy as np

from ripplekg.calibration.ltt import learn_then_test
from ripplekg.compiled.arrays import NONE, Array
from ripplekg.compiled.jit import kernel
from ripplekg.inference.forecast.forecaster import Forecaster
from ripplekg.inference.forecast.timeline import is_occurrence
from ripplekg.settings import Settings
from ripplekg.storage.graph import Graph
from ripplekg.times import FOREVER, parse_duration

_THRESHOLDS = np.geomspace(1e-4, 1, 400)
_FEW_LABELS, _MOST_LABELS = 100, 20_000


class ForecastCalibration(msgspec.Struct, frozen=True):
    """The threshold chosen for forecasts, and whether it is certified.

    `coverage` and `mean_size` are those of the labelled forecasts that set the threshold.
    """

    threshold: float
    certified: bool
    reason: str
    label_count: int
    coverage: float
    mean_size: float


class Recurrences(NamedTuple):
    """The objects that followed some events, as pairs of an event's place and an object."""

    places: Array
    objects: Array


def next_objects(graph: Graph, rows: Array, horizon: int, until: int = FOREVER) -> Recurrences:
    """The objects with which each history row's subject and relation next recur, before `until`.

    They are those of later add events, at the first time after the row's own, within the horizon.
    Retracted events do not count.
    """
    first = int(rows.min(initial=graph.row_count))
    later = graph.history[first:]
    found = np.flatnonzero(is_occurrence(later) & ~later["withdrawn"] & (later["time"] < until))
    facts, times = graph.index.facts[later["fact"][found]], later["time"][found]
    asked = graph.history[rows]
    keys = _keys(facts)
    order = np.lexsort((times, keys))
    places, matches = _following(
        keys[order],
        times[order],
        first + found[order],
        _keys(graph.index.facts[asked["fact"]]),
        asked["time"],
        rows,
        horizon,
    )
    pairs = np.unique((places << 32) | facts["object"][order[matches]])
    return Recurrences(pairs >> 32, pairs & 0xFFFFFFFF)


def forecast_labels(graph: Graph, seqs: Array, horizon: int) -> list[frozenset[str] | None]:
    """For each event: the objects that followed; none (empty); or None while that is not known.

    A label is known once the log holds an event dated after the recurrence, which may go on till
    then, or after the horizon.
    """
    rows = graph.rows_of(seqs)
    latest = int(graph.history["time"][rows.min(initial=graph.row_count) :].max(initial=-FOREVER))
    labels: list[frozenset[str] | None] = [
        frozenset() if time + horizon < latest else None
        for time in graph.history["time"][rows].tolist()
    ]
    places, objects = next_objects(graph, rows, horizon, latest)
    for place, entity in zip(places.tolist(), objects.tolist(), strict=True):
        labels[place] = (labels[place] or frozenset()) | {graph.entities.names[entity]}
    return labels


def calibrate_forecast(
    forecaster: Forecaster, graph: Graph, start: int, until: int, settings: Settings
) -> ForecastCalibration:
    """Choose the smallest sets that are certified on the events from `start` to before `until`.

    An event's loss is the share of its following objects that its forecast misses. The share of
    all following objects must pass the same test, since busy subjects have more, and harder, ones.
    One subject's events in one tick are far from independent, and so count as one label.

    Only events whose whole horizon has passed can certify. Of the later ones just the quick
    recurrences are known, which are the easy ones; they set a threshold if nothing else can.
    """
    horizon, times = parse_duration(settings.forecast_horizon), graph.history["time"]
    rows = np.flatnonzero(graph.history["event"] & (times >= start) & (times < until))
    found = _calibrate(forecaster, graph, rows[times[rows] + horizon < until], until, settings)
    if found.certified or found.label_count >= _FEW_LABELS:
        return found
    reason = f"{found.reason}; an event has one once --forecast-horizon has passed"
    rough = _calibrate(forecaster, graph, rows, until, settings)
    return msgspec.structs.replace(rough, certified=False, reason=reason)


def _calibrate(
    forecaster: Forecaster, graph: Graph, rows: Array, until: int, settings: Settings
) -> ForecastCalibration:
    places, objects = next_objects(graph, rows, parse_duration(settings.forecast_horizon), until)
    recent = places >= np.unique(places)[-_MOST_LABELS:].min(initial=len(rows))
    labelled, places = np.unique(places[recent], return_inverse=True)
    queries = forecaster.reader.timeline.queries_after(rows[labelled])
    ranking, count = forecaster.rank(queries), len(np.unique(queries[["entity", "tick"]]))
    is_true = ranking.entities[places] == objects[recent, None]
    missed = np.where(is_true, ranking.scores[places], 0).max(1)[:, None] < _THRESHOLDS
    by_event = (1 / np.bincount(places)[places]) @ missed / max(len(labelled), 1)
    by_object = missed.sum(0) / max(len(places), 1)
    scores = np.sort(ranking.scores[ranking.entities != NONE])
    sizes = len(scores) - np.searchsorted(scores, _THRESHOLDS)
    choice, certified, reason = learn_then_test(
        count * np.maximum(by_event, by_object),
        sizes,
        count,
        settings.forecast_alpha,
        settings.delta,
        np.arange(len(_THRESHOLDS)),
    )
    coverage = 1 - by_event[choice] if count else 0.0
    size = sizes[choice] / max(len(labelled), 1)
    return ForecastCalibration(
        float(_THRESHOLDS[choice]), certified, reason, count, float(coverage), float(size)
    )


def _keys(facts: Array) -> Array:
    return np.asarray((facts["subject"].astype(np.int64) << 32) | facts["relation"])


@kernel
def _following(
    keys: Array,
    times: Array,
    rows: Array,
    asked_keys: Array,
    asked_times: Array,
    asked_rows: Array,
    horizon: int,
) -> tuple[Array, Array]:
    """The first three are sorted by key, then time. Returns places in the asked, and in those."""
    places, matches = [], []
    for place, key in enumerate(asked_keys):
        low, high = np.searchsorted(keys, key), np.searchsorted(keys, key, side="right")
        low += np.searchsorted(times[low:high], asked_times[place], side="right")
        last = asked_times[place] + horizon
        for match in range(low, high):
            if times[match] > last:
                break
            if rows[match] > asked_rows[place]:
                last = times[match]
                places.append(place)
                matches.append(match)
    return np.array(places, np.int64), np.array(matches, np.int64)
