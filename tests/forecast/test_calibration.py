import numpy as np

from ripplekg.calibration.forecast import calibrate_forecast, forecast_labels
from ripplekg.inference.forecast.forecaster import Forecaster
from ripplekg.messages import Change, Event, Feedback
from ripplekg.settings import Settings
from ripplekg.times import DAY
from tests.forecast.streams import day, event, forecasts_of, graph_of, stream


def test_labels_are_the_objects_of_the_next_recurrence():
    graph = graph_of(
        [
            event("A", "r", "B", day(0)),
            Event(id="x", subject="A", relation="r", object="same day", time="2020-01-01"),
            Feedback("x", [Change("add", "A", "r", "from feedback")]),
            event("A", "r", "deleted", day(1), "delete"),
            event("A", "other", "other relation", day(1)),
            event("A", "r", "C", day(3)),
            event("A", "r", "D", day(3)),
            event("A", "r", "past the horizon", day(11)),
            event("A", "r", "late", day(2)),
            event("A", "r", "its day is not over", day(12)),
        ]
    )
    labels = forecast_labels(graph, graph.history["seq"][graph.history["event"]], 7 * DAY)
    late, none = {"late"}, set()
    assert labels == [late, late, late, none, none, none, None, none, None]

    graph = graph_of(
        [event("A", "r", name, day(when)) for name, when in zip("BCEF", (0, 1, 1, 2), strict=True)]
    )
    assert forecast_labels(graph, np.array([1]), 7 * DAY) == [{"C", "E"}]
    assert forecast_labels(graph, np.array([], np.int64), DAY) == []


def calibrated(folder, events, until, **settings):
    graph = graph_of(events)
    forecaster = Forecaster(folder, graph, "cpu")
    return forecaster, calibrate_forecast(forecaster, graph, day(25), until, Settings(**settings))


def test_certified_sets_hold_what_follows_later_in_the_stream(forecaster_folder):
    events = stream(days=90)
    forecaster, found = calibrated(forecaster_folder("ranker"), events, day(55), forecast_alpha=0.2)
    assert found.certified and found.coverage > 0.8 and found.label_count > 150
    graph = forecaster.reader.graph
    seqs = graph.history["seq"][graph.history["time"] >= day(55)]
    sets = [
        {o.object for o in objects} for objects in forecasts_of(forecaster, seqs, found.threshold)
    ]
    pairs = zip(sets, forecast_labels(graph, seqs, 7 * DAY), strict=True)
    assert 0.8 < np.mean([len(held & label) / len(label) for held, label in pairs if label]) < 0.9

    cut = events[: 55 * 20] + stream(days=5, first_day=55, seed=8)
    assert calibrated(forecaster_folder("ranker"), cut, day(55), forecast_alpha=0.2)[1] == found


def test_too_few_labels_certify_nothing(forecaster_folder):
    _, found = calibrated(forecaster_folder("ranker"), stream(), day(26))
    assert not found.certified and found.label_count == 0 and "too few labels" in found.reason


def test_a_window_shorter_than_the_horizon_sets_a_threshold_and_certifies_nothing(
    forecaster_folder,
):
    _, found = calibrated(forecaster_folder("ranker"), stream(days=40), day(32), forecast_alpha=0.5)
    assert found.label_count >= 30 and found.mean_size > 0
    assert not found.certified and "--forecast-horizon" in found.reason
