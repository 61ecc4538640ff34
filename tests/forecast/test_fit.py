import numpy as np
import pytest
import torch

from ripplekg.inference.forecast.card import ForecasterCard
from ripplekg.inference.forecast.forecaster import Forecaster
from ripplekg.settings import Settings
from ripplekg.times import DAY
from ripplekg.training.forecast import strategies
from ripplekg.training.forecast.fit import fit_forecaster
from tests.forecast.streams import day, event, files_in, forecasts_of, graph_of, stream


def test_a_model_depends_on_neither_the_future_nor_threads_nor_numbering(
    forecaster_folder, tmp_path
):
    future = [event("Oracle", "r2", "Tomorrow", day(25)), *stream(days=9, first_day=25, seed=3)]
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        fit_forecaster(graph_of(future + stream(days=25)), day(25), tmp_path, Settings())
    finally:
        torch.set_num_threads(threads)
    assert files_in(tmp_path) == files_in(forecaster_folder("ranker"))
    assert all(name.startswith(("forecast", "titer")) for name in files_in(tmp_path))


def test_going_on_trains_on_what_is_new_and_a_sample_of_the_rest(
    forecaster_folder, tmp_path, monkeypatch
):
    studied, train = [], strategies.train

    def spy(model, reader, examples, *rest):
        studied.append(examples.queries[examples.queries["ahead"] == 0]["time"])
        train(model, reader, examples, *rest)

    previous = forecaster_folder("ranker")
    monkeypatch.setattr(strategies, "train", spy)
    graph = graph_of([*stream(days=28), event("Newcomer", "new relation", "Another", day(27))])
    fit_forecaster(graph, day(28), tmp_path, Settings(), previous)
    assert [((t >= day(25)).sum(), (t < day(25)).sum()) for t in studied] == [(61, 61)] * 2

    old, new = ForecasterCard.read(previous), ForecasterCard.read(tmp_path)
    assert new.entities[: len(old.entities)] == old.entities and "Newcomer" in new.entities
    assert new.relations == [*old.relations, "new relation"]
    seqs = graph.history["seq"][-50:-1]
    before, after = (
        [objects[0] for objects in forecasts_of(Forecaster(folder, graph, "cpu"), seqs, 0)]
        for folder in (previous, tmp_path)
    )
    assert before != after
    assert np.mean([a.object == b.object for a, b in zip(before, after, strict=True)]) > 0.9


@pytest.mark.parametrize(
    ("events", "kind"),
    [
        ([], "recurrency"),
        (stream(days=1, per_day=2), "recurrency"),
        (stream(days=1, per_day=210), "ranker"),
        (stream(days=21, per_day=10, tick=365 * DAY), "ranker"),
    ],
    ids=["empty", "two events", "one day", "yearly"],
)
def test_little_or_odd_history_still_gives_a_forecaster(events, kind, tmp_path):
    graph = graph_of([*events, event("A", "r0", "B", day(9000))])
    fit_forecaster(graph, day(9000), tmp_path, Settings())
    assert ForecasterCard.read(tmp_path).kind == kind
    (objects,) = forecasts_of(Forecaster(tmp_path, graph, "cpu"), graph.history["seq"][-1:], 0)
    assert "B" in [found.object for found in objects]
    assert 0 < sum(found.score for found in objects) <= 1.001
