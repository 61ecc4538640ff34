"""A rule pack's cascade that is too large to list."""

import numpy as np
import pytest

from ripplekg.calibration.outcomes import outcomes_of
from ripplekg.calibration.sweep import sweep
from ripplekg.inference.cascade.engine import Engine
from ripplekg.inference.cascade.patterns import PatternTable
from ripplekg.inference.labels import truth as truth_module
from ripplekg.inference.labels.truth import Truth
from ripplekg.messages import Guarantee, UpdateSet
from ripplekg.settings import Settings
from tests.world import event, named, replica_of, write_pack

ASKED = ["small", "hub", "medium"]


@pytest.fixture
def world(tmp_path, monkeypatch):
    monkeypatch.setattr(truth_module, "LABEL_LIMIT", 100)
    sizes = dict(zip(ASKED, (2, 101, 100), strict=True))
    ties = [event(f"{b}{n}", b, "trusts", f"c{n}") for b in sizes for n in range(sizes[b])]
    replica = replica_of([*ties, *(event(b, "a", "helps", b) for b in sizes)])
    pack = write_pack(tmp_path / "p.toml", ["add A helps B; B trusts C; add A likes C"])
    return replica, Truth(Settings(rules=pack, hops=1, max_candidates=10))


def test_it_is_not_listed_and_teaches_nothing(world):
    replica, truth = world
    labels = truth.labels(replica, ASKED)
    assert labels.cut.tolist() == [False, True, False]
    assert np.bincount(labels.changes["event"]).tolist() == [2, 0, 100]
    assert truth.with_partial_feedback(replica, labels).complete.tolist() == [True, False, True]


def test_it_counts_as_missed_in_calibration_and_in_coverage(world):
    replica, truth = world
    engine = Engine(replica.graph, PatternTable.of(truth.pack.patterns, replica.graph.relations), 1)
    swept = sweep(engine, truth.labels(replica, ASKED), np.array([0.0]))
    assert (swept.cascades, swept.loss[0], swept.false[0]) == (3, pytest.approx(1), 0)
    fields = {"model": "m", "truncated": True, "guarantee": Guarantee(0.1, 0.05, True)}
    seq = replica.receipts["hub"].seq
    published = UpdateSet(event_id="hub", event=None, seq=seq, updates=[], **fields)
    [outcome] = outcomes_of(replica, truth, np.array([seq]), [published])
    assert (outcome.true, outcome.loss) == (1, 1)


def test_labelling_backwards_stops_when_it_has_enough(world, monkeypatch):
    monkeypatch.setattr(truth_module, "_EVENTS_AT_ONCE", 1)
    replica, truth = world
    whole, places = truth.labels(replica, ASKED), replica.receipts.places(ASKED)
    joined = truth.latest_labels(replica, places, most_cascades=10, most_changes=1000)
    assert named(replica.graph, joined.changes) == named(replica.graph, whole.changes)
    assert joined.batch.events.tolist() == whole.batch.events.tolist()
    for most, kept in (((1, 1000), 2), ((10, 50), 1)):
        seqs = truth.latest_labels(replica, places, *most).batch.seqs
        assert seqs.tolist() == whole.batch.seqs[-kept:].tolist()
