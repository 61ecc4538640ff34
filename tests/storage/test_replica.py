import random

import numpy as np
import pytest

from ripplekg.errors import RippleError
from ripplekg.messages import Change, Feedback, LogRecord, Origin
from ripplekg.storage import feedback_gate
from ripplekg.storage.index import IN, OUT, is_live, similar_entities
from ripplekg.storage.replica import Replica
from ripplekg.storage.store import Store
from ripplekg.times import DAY
from tests.world import event, replica_of

# The rule for liveness, from the rows that DuckDB holds.
LIVE_IN_DUCKDB = """
WITH known AS (FROM assertions WHERE seq <= ?)
SELECT subject, relation, object FROM known AS made
WHERE op <> 2 AND NOT EXISTS (
    FROM known AS undo WHERE undo.op = 2 AND undo.withdraws = made.seq
    AND (undo.subject, undo.relation, undo.object) = (made.subject, made.relation, made.object))
GROUP BY ALL HAVING arg_max(op, (time, position)) = 0
"""


def live(replica, seq=None, day=0, lifetimes=None):
    graph = replica.graph
    rows = graph.rows_of(np.array([replica.seq if seq is None else seq]))
    [view] = graph.views_after(rows, np.array([day * DAY]))
    spans, names = graph.lifetimes(lifetimes or {}), graph.entities.names
    return {
        (names[subject], graph.relations.names[relation], names[object])
        for number, (subject, relation, object, *_) in enumerate(graph.index.facts.tolist())
        if number < graph.fact_count and is_live(graph.index, view, spans, number)
    }


def confirm(event_id, *objects, op="add"):
    return Feedback(str(event_id), [Change(op, "a", "r", one) for one in objects])


def test_event_time_decides_and_seq_breaks_ties():
    ended = [event(1, "a", "r", "b", day=1), event(2, "a", "r", "b", day=5, op="delete")]
    assert live(replica_of([*ended, event(3, "a", "r", "b", day=4)])) == set()
    assert live(replica_of([*ended, event(3, "a", "r", "b", day=5)])) == {("a", "r", "b")}


def test_a_fact_lapses_unless_it_is_seen_again():
    replica = replica_of(
        [event(1, "a", "r", "b"), event(2, "a", "s", "b"), event(3, "a", "r", "b", 8)]
    )
    assert len(live(replica, seq=2, day=9, lifetimes={"r": 10 * DAY})) == 2
    assert live(replica, seq=2, day=10, lifetimes={"r": 10 * DAY}) == {("a", "s", "b")}
    assert live(replica, day=10, lifetimes={"*": 10 * DAY}) == {("a", "r", "b")}


def test_a_duplicate_takes_no_seq_and_leaves_the_graph_alone():
    first, end = event(1, "a", "r", "b"), event(2, "a", "r", "b", op="delete")
    replica = replica_of([first, end, first])
    assert (replica.seq, live(replica)) == (2, set())


def test_feedback_waits_for_its_event_and_is_visible_only_after_it():
    replica = replica_of([confirm(1, "c"), event(1, "a", "r", "b", day=3)])
    assert live(replica, seq=1) == {("a", "r", "b")}
    assert live(replica) == {("a", "r", "b"), ("a", "r", "c")}
    assert replica.graph.history["time"].tolist() == [3 * DAY] * 2


def test_later_feedback_undoes_the_earlier_but_not_what_events_said():
    start = [event(0, "a", "r", "x"), event(1, "a", "r", "b"), confirm(1, "x", op="delete")]
    replica = replica_of([*start, confirm(1, "c", "d"), event(2, "a", "r", "d"), confirm(1)])
    assert {fact[2] for fact in live(replica, seq=3)} == {"b"}
    assert {fact[2] for fact in live(replica, seq=4)} == {"x", "b", "c", "d"}
    assert {fact[2] for fact in live(replica)} == {"x", "b", "d"}


def test_repeated_feedback_changes_nothing():
    replica = replica_of([event(1, "a", "r", "b"), confirm(1, "c"), confirm(1, "c")])
    assert (replica.seq, replica.graph.row_count) == (2, 2)


def test_the_applied_sure_tier_is_no_label_and_yields_to_people():
    replica = replica_of([event(1, "a", "r", "b")])
    automatic = LogRecord.of([confirm(1, "c")], automatic=True)
    replica.apply(automatic)
    assert ("a", "r", "c") in live(replica) and not replica.feedback
    replica.apply(LogRecord.of([confirm(1, "d")]))
    replica.apply(automatic)
    assert {fact[2] for fact in live(replica)} == {"b", "d"}


def test_the_similar_entity_index_reads_as_of_a_seq():
    graph = replica_of([event(n, f"s{n}", "rq"[n % 2], f"o{n}", day=n) for n in range(9)]).graph
    entities, times = np.zeros(3, np.int64), np.zeros(3, np.int64)
    for direction, expected in ((OUT, ["s6", "s4", "s2"]), (IN, ["o6", "o4", "o2"])):
        assert (
            similar_entities(graph.index, 8, graph.relations["r"], direction, entities, times) == 3
        )
        assert [graph.entities.names[one] for one in entities] == expected
    assert (times // DAY).tolist() == [6, 4, 2]


def tangled_entries(seed):
    """Late events, repeats, and feedback that is early, late and replaced."""
    rng = random.Random(seed)
    for _ in range(400):
        op, name = rng.choice(["add", "add", "delete"]), rng.randrange(300)
        if rng.random() < 0.7:
            subject, relation, object = rng.choice("abc"), rng.choice("rs"), rng.choice("abcd")
            yield event(name, subject, relation, object, rng.randrange(30), op)
        else:
            yield confirm(name % 40, *rng.sample("abcd", rng.randrange(3)), op=op)


@pytest.mark.parametrize("seed", range(3))
def test_the_index_equals_duckdb_at_any_seq_and_after_any_restart(seed, tmp_path):
    entries, path = list(tangled_entries(seed)), tmp_path / "store.duckdb"
    for start in range(0, len(entries), 90):
        with Store(path) as store:
            replica = Replica(store)
            replica.apply(LogRecord.of(entries[start : start + 90]))
            replica.commit()
    unbroken = replica_of(entries)
    with Store(path) as store:
        restored = Replica(store)
        assert restored.graph.history.tolist() == unbroken.graph.history.tolist()
        assert restored.graph.entities.names == unbroken.graph.entities.names
        assert (restored.receipts, restored.feedback) == (unbroken.receipts, unbroken.feedback)
        for seq in range(1, restored.seq, 11):
            assert live(restored, seq) == set(store.query(LIVE_IN_DUCKDB, [seq]))


def test_what_was_not_committed_is_gone_with_its_offset(tmp_path):
    with Store(tmp_path / "s.duckdb") as store:
        replica = replica_of([event(1, "a", "r", "b")], store)
        replica.commit()
        replica.apply(LogRecord.of([event(2, "a", "r", "c")]))
    with Store(tmp_path / "s.duckdb") as store:
        replica = Replica(store)
        assert (replica.offset, replica.seq, list(replica.receipts)) == (1, 1, ["1"])


def test_a_store_of_a_newer_format_is_refused(tmp_path):
    with Store(tmp_path / "s.duckdb") as store:
        store.query("UPDATE replica SET format = 99")
    with pytest.raises(RippleError, match=r"format 99.*upgrade"):
        Store(tmp_path / "s.duckdb")


def restarted_at_each(records, path):
    for record in records:
        with Store(path) as store:
            replica = Replica(store)
            replica.apply(record)
            replica.commit()
    return replica


def from_input(feedback, offset, place=0, partition=0, time=5):
    return LogRecord.of([feedback], origins=[Origin("feedback", partition, offset, place, time)])


def test_feedback_that_comes_again_does_not_undo_its_correction(tmp_path):
    old, new = from_input(confirm(1, "old"), 7), from_input(confirm(1, "new"), 7, place=1)
    records = [old, new, old, LogRecord.of([event(1, "a", "r", "b")]), old]
    replica = restarted_at_each(records, tmp_path / "s.duckdb")
    assert {fact[2] for fact in live(replica)} == {"b", "new"} and replica.seq == 2


@pytest.mark.parametrize(
    "origin",
    [{"offset": 8, "time": 1}, {"offset": 0, "partition": 1}, {"offset": 0, "time": 6}],
    ids=["sent again", "another partition", "a topic made anew"],
)
def test_the_same_feedback_from_a_new_place_counts(origin):
    replica = replica_of([event(1, "a", "r", "b")])
    replica.apply(from_input(confirm(1, "old"), 6))
    replica.apply(from_input(confirm(1, "new"), 7))
    replica.apply(from_input(confirm(1, "old"), **origin))
    assert {fact[2] for fact in live(replica)} == {"b", "old"}


@pytest.mark.parametrize("seed", range(2))
def test_waiting_feedback_is_bounded_alike_with_and_without_restarts(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(feedback_gate, "MAX_WAITING_BYTES", 4000)
    entries = [*tangled_entries(seed), *(event(name, "a", "r", "b") for name in range(40))]
    records = [LogRecord.of(entries[start : start + 45]) for start in range(0, len(entries), 45)]
    unbroken, restarted = replica_of(entries), restarted_at_each(records, tmp_path / "s.duckdb")
    assert unbroken.waiting.dropped == restarted.waiting.dropped > 0
    assert unbroken.graph.history.tolist() == restarted.graph.history.tolist()


def test_the_oldest_waiting_feedback_makes_room(monkeypatch):
    monkeypatch.setattr(feedback_gate, "MAX_WAITING_BYTES", 4000)
    replica = replica_of(confirm(name, "c") for name in range(100, 200))
    assert (len(replica.waiting), replica.waiting.dropped) == (10, 90)
    replica.apply(LogRecord.of(event(name, "a", "r", "b") for name in range(100, 200)))
    assert list(replica.feedback) == [str(name) for name in range(190, 200)]
