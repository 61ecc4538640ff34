import subprocess
import sys

import numpy as np
import pytest
from msgspec.structs import replace

from ripplekg.inference.forecast.card import ForecasterCard
from ripplekg.inference.forecast.forecaster import Forecaster
from ripplekg.inference.forecast.timeline import Timeline
from ripplekg.inference.runtime import Session
from ripplekg.messages import Change, Feedback, LogRecord
from ripplekg.storage.replica import Replica
from tests.forecast.streams import append, day, event, forecasts_of, graph_of, stream

KINDS = ["ranker", "titer", "recurrency"]


def untidy_log():
    """With late, far-dated and deleting events, unseen names, and feedback that is replaced."""
    entries = stream(days=30)
    first = replace(entries[-1], id="labelled")
    entries += [
        first,
        Feedback("labelled", [Change("add", first.subject, "r0", "Only in feedback")]),
        event("Newcomer", "new relation", first.subject, day(30)),
        event(first.subject, "new relation", "Another", day(3)),
        event(first.subject, first.relation, first.object, day(30), "delete"),
        Feedback("labelled", []),
        event(first.subject, "r1", "Tomorrow", day(300)),
        event("Nobody", "unheard of", "Nothing", day(30), "delete"),
    ]
    return entries + stream(days=1, first_day=31, seed=5)


@pytest.mark.parametrize("kind", KINDS)
def test_a_forecast_is_a_function_of_the_log_up_to_its_event(kind, forecaster_folder):
    entries, replica, one_by_one = untidy_log(), Replica(), []
    for name in ("r2", "a rule's own", "new relation", "r1"):
        replica.graph.relations[name]
    growing = Forecaster(forecaster_folder(kind), append(replica, entries[:590]).graph, "cpu")
    for entry in entries[590:]:
        append(replica, [entry])
        if not isinstance(entry, Feedback):
            one_by_one += forecasts_of(growing, np.array([replica.seq]), 1e-4)

    graph = graph_of(entries + stream(days=5, first_day=28, seed=9))
    seqs = graph.history["seq"][graph.history["event"]][590 : 590 + len(one_by_one)]
    at_once = Forecaster(forecaster_folder(kind), graph, "cpu")
    assert forecasts_of(at_once, seqs, 1e-4) == one_by_one
    assert sum(map(len, one_by_one)) > 3 * len(one_by_one)
    assert all(o.object != "Only in feedback" for objects in one_by_one for o in objects)

    queries = at_once.reader.timeline.queries_after(np.arange(300, 600))
    whole = at_once.rank(queries).scores
    for part in (slice(0, 1), slice(7, 10), slice(123, 300)):
        assert at_once.rank(queries[part]).scores.tobytes() == whole[part].tobytes()


@pytest.mark.parametrize("kind", ["ranker", "titer"])
def test_runs_of_a_gpus_size_give_the_same_forecasts(kind, forecaster_folder, monkeypatch):
    graph = graph_of(stream(days=30))
    seqs, usual = graph.history["seq"][-70:], Forecaster(forecaster_folder(kind), graph, "cpu")
    monkeypatch.setattr(Session, "appetite", property(lambda _: 2, lambda *_: None), raising=False)
    padded = Forecaster(forecaster_folder(kind), graph, "cpu")
    assert padded._titer._runs.unit == padded._titer._runs.most
    assert forecasts_of(padded, seqs, 1e-4) == forecasts_of(usual, seqs, 1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_the_favourite_object_comes_first(kind, forecaster_folder):
    events = stream()
    graph = graph_of(events)
    forecasts = forecasts_of(
        Forecaster(forecaster_folder(kind), graph, "cpu"), graph.history["seq"][-200:], 0.01
    )
    hits = 0
    for asked, objects in zip(events[-200:], forecasts, strict=True):
        favourite = (int(asked.subject.split()[1]) + 4 * (1 + int(asked.relation[1]))) % 40
        hits += objects[0].object.split()[1] == str(favourite)
        assert [o.score for o in objects] == sorted((o.score for o in objects), reverse=True)
        assert objects[-1].score >= 0.01
    assert hits > (100 if kind == "titer" else 140)  # guessing gives 5


def test_an_explanation_is_a_path_of_live_facts(forecaster_folder):
    events = stream(days=30)
    ended = events[-1]
    events += [replace(ended, op="delete"), replace(ended, object="Someone else")]
    graph = graph_of(events)
    forecaster = Forecaster(forecaster_folder("titer"), graph, "cpu")
    before, _, after = forecasts_of(forecaster, graph.history["seq"][-3:], 0)
    facts = {(e.subject, e.relation, e.object) for e in events}
    for objects in (before, after):
        for found in (o for o in objects if o.because):
            reached = {ended.subject}
            for reason in found.because:
                assert (reason.subject, reason.relation, reason.object) in facts
                assert reached & {reason.subject, reason.object}
                reached |= {reason.subject, reason.object}
            assert found.object in reached

    def cites_it(objects):
        cited = {(r.subject, r.relation, r.object) for o in objects for r in o.because}
        return (ended.subject, ended.relation, ended.object) in cited

    assert cites_it(before) and not cites_it(after)


def test_a_retracted_event_is_evidence_only_until_its_retraction(forecaster_folder):
    events, folder = stream(days=30), forecaster_folder("recurrency")
    bad = [replace(events[-1], id=f"bad{number}", object="Typo") for number in range(5)]
    replica = append(Replica(), [*events, *bad, events[-1]])
    replica.apply(replace(LogRecord.of([]), retracted=[one.id for one in bad]))
    graph = append(replica, [events[-1]]).graph
    seqs = graph.history["seq"][graph.history["event"] & (graph.history["op"] == 0)][-2:]
    forecaster = Forecaster(folder, graph, "cpu")
    after, before = forecasts_of(forecaster, seqs[::-1], 0)
    assert "Typo" in [one.object for one in before]
    clean = graph_of([*events, events[-1], events[-1]])
    assert [after] == forecasts_of(Forecaster(folder, clean, "cpu"), clean.history["seq"][-1:], 0)
    assert forecasts_of(forecaster, seqs[:1], 0) == [before]


def test_a_forecast_reads_the_latest_blocks_of_history_alone(forecaster_folder):
    events, folder = stream(days=30), forecaster_folder("recurrency")
    graph = graph_of(events)
    forecaster = Forecaster(
        folder, graph, "cpu", Timeline(graph, ForecasterCard.read(folder).clock, 100)
    )
    forecasts = forecasts_of(forecaster, graph.history["seq"], 0)
    for last, first in ((298, 0), (299, 100), (450, 200), (598, 300)):
        part = graph_of(events[first : last + 1])
        expected = forecasts_of(Forecaster(folder, part, "cpu"), part.history["seq"][-1:], 0)
        assert [forecasts[last]] == expected == forecasts_of(forecaster, np.array([last + 1]), 0)


def test_no_events_give_no_forecasts(forecaster_folder):
    forecaster = Forecaster(forecaster_folder("ranker"), Replica().graph, "cpu")
    assert forecasts_of(forecaster, np.array([], np.int64), 0.1) == []


def test_serving_does_not_import_torch():
    code = "import sys, ripplekg.calibration.forecast; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
