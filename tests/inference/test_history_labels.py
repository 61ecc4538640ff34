import random
from itertools import product

import numpy as np
import pytest

from ripplekg.inference.changes import CHANGE
from ripplekg.inference.labels.labels import Labels, label_by_feedback, label_by_history
from ripplekg.messages import Change, Feedback, LogRecord
from ripplekg.storage.graph import OP_CODES
from ripplekg.times import DAY, parse_time
from tests.world import batch_of, event, named, replica_of

ENTITIES, RELATIONS = "abcd", "pq"
EVERY_CHANGE = list(product(OP_CODES, ENTITIES, RELATIONS, ENTITIES))


def change_of(one):
    return one.op, one.subject, one.relation, one.object


def tangled_events(seed):
    """Interleaved transactions and events without one, with repeats, loops and late arrivals."""
    rng = random.Random(seed)
    return [
        event(
            number,
            *(rng.choice(names) for names in (ENTITIES, RELATIONS, ENTITIES)),
            day=number // 8 + rng.randrange(3),
            op=rng.choice(["add", "delete"]),
            transaction=rng.choice([None, f"t{number // 60}", f"u{number // 25}"]),
        )
        for number in range(200)
    ]


def later_changes(events, place, follow, retracted):
    """None if history does not label the event."""
    own, later = events[place], set()
    if own.id in retracted or (own.transaction is None and follow is None):
        return None
    for one in events[place + 1 :]:
        if one.transaction == own.transaction and one.id not in retracted:
            if own.transaction is None and parse_time(one.time) > parse_time(own.time) + follow:
                break
            later.add(change_of(one))
    return later


def true_among(later, own):
    near = {one for one in later if own.subject in (one[1], one[3]) or one[1] == own.object}
    return {one for one in near if one[1:] != change_of(own)[1:]}


def judged(graph, labels, place):
    """The sets of true and of right changes of one event."""
    entities, relations = graph.entities, graph.relations
    rows = [
        (place, OP_CODES[op], entities[subject], relations[relation], entities[object], 1, 1)
        for op, subject, relation, object in EVERY_CHANGE
    ]
    masks = labels.judge(np.array(rows, CHANGE))
    return [{EVERY_CHANGE[row] for row in np.flatnonzero(mask)} for mask in masks]


@pytest.mark.parametrize("follow", [None, 0, 2 * DAY])
def test_labels_equal_the_definition(follow):
    events, retracted = tangled_events(0), ["3", "50", "51", "120"]
    replica = replica_of(events)
    replica.apply(LogRecord(retracted=retracted))
    graph, batch = replica.graph, batch_of(replica)
    parts = [label_by_history(graph, batch.take(part), follow) for part in np.s_[:70, 70:]]
    labels = Labels.joined(parts)
    listed = named(graph, labels.listed(99).changes)
    for place, own in enumerate(events):
        later = later_changes(events, place, follow, retracted)
        true = true_among(later or (), own)
        assert labels.complete[place] == (later is not None)
        assert judged(graph, labels, place) == [true, later or set()]
        assert labels.sizes[place] == len(true)
        assert {one[2:] for one in listed if one[0] == place} == true
    few = labels.listed(2)
    assert (few.sizes == np.minimum(labels.sizes, 2)).all()
    assert (few.complete == labels.complete & (labels.sizes <= 2)).all()


def test_a_unit_is_a_transaction_or_a_block_of_time():
    days = [(0, "t"), (0, None), (1, "u"), (1, None), (50, "t"), (50, None)]
    events = [event(n, "a", "p", f"b{n}", day, transaction=t) for n, (day, t) in enumerate(days)]
    replica = replica_of(events)

    def groups(follow):
        units = label_by_history(replica.graph, batch_of(replica), follow).units.tolist()
        return [units.index(unit) for unit in units]

    assert groups(DAY) == [0, 1, 2, 1, 0, 5]
    assert groups(None) == [0, 1, 2, 3, 0, 5]


def test_feedback_goes_before_history():
    events = [event(n, "a", "p", one, transaction="t") for n, one in enumerate("abcd")]
    replica = replica_of([*events, event(9, "a", "q", "b")])
    graph, said = replica.graph, Change("add", "b", "q", "c")
    labels = label_by_history(graph, batch_of(replica))
    feedback = [
        Feedback("0", [said]),
        Feedback("1", [said], complete=False, rejected=[Change(*change_of(events[2]))]),
    ]
    places = np.arange(2)
    labels = labels.overruled(places, label_by_feedback(graph, labels.batch.take(places), feedback))
    assert labels.sizes.tolist() == labels.listed(9).sizes.tolist() == [1, 2, 1, 0, 0]
    assert judged(graph, labels, 0)[1] == {("add", "b", "q", "c")}
    assert judged(graph, labels.take([1]), 0)[1] == {("add", "b", "q", "c"), change_of(events[3])}
    assert labels.complete[:4].all() and len(set(labels.units[:4])) == 1


@pytest.mark.slow
def test_a_bulk_transaction_is_never_listed():
    count = 100_000
    replica = replica_of([event(n, "hub", "p", f"n{n}", transaction="t") for n in range(count)])
    labels = label_by_history(replica.graph, batch_of(replica))
    assert (labels.sizes == np.arange(count)[::-1]).all()
    assert len(labels.listed(3).changes) == 3 * count - 6
