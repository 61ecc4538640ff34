"""What later feedback does to the graph, and what becomes of feedback that cannot wait."""

import json

import pytest

from ripplekg.messages import Change, Feedback, LogRecord, Origin, encoder
from ripplekg.storage import feedback_gate
from ripplekg.storage.replica import Replica
from ripplekg.storage.store import Store
from tests.storage.test_replica import confirm, from_input, live, restarted_at_each
from tests.world import event, replica_of

START = LogRecord.of([event(1, "a", "r", "b")])
SURE = LogRecord.of([confirm(1, "c", "d")], automatic=True)


def change(object, op="add", hop=None):
    return Change(op, "a", "r", object, hop)


def partial(*updates, rejected=()):
    return Feedback("1", list(updates), complete=False, rejected=list(rejected))


@pytest.fixture(params=["unbroken", "restarted"])
def objects_after(request, tmp_path):
    def objects(*steps):
        records = [one if type(one) is LogRecord else LogRecord.of([one]) for one in steps]
        if request.param == "restarted":
            replica = restarted_at_each([START, *records], tmp_path / "s.duckdb")
        else:
            replica = Replica()
            for record in (START, *records):
                replica.apply(record)
        return "".join(sorted(fact[2] for fact in live(replica)))

    return objects


@pytest.mark.parametrize(("log_format", "expected"), [(1, "b"), (2, "bx")])
def test_later_feedback_does_not_assert_its_unchanged_updates(objects_after, log_format, expected):
    later = partial(change("x", "delete", hop=1), rejected=[change("y")])
    entries = [partial(change("x", "delete")), event(2, "a", "r", "x"), later]
    assert objects_after(*(LogRecord.of([one], format=log_format) for one in entries)) == expected


def test_an_update_that_stood_through_several_feedbacks_is_still_withdrawn(objects_after):
    assert objects_after(confirm(1, "c"), confirm(1, "c", "d"), confirm(1, "d", "e")) == "bde"


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        ([partial(change("e"), rejected=[change("f")])], "bcde"),
        ([partial(change("c")), partial()], "bcd"),
        ([partial(rejected=[change("c")])], "bd"),
        ([partial(rejected=[change("c")]), partial()], "bd"),
        ([partial(change("c", "delete"))], "bd"),
        ([partial(change("e")), confirm(1, "d")], "bd"),
        ([LogRecord.of([partial(change("e"))], format=1)], "be"),
        ([partial(change("c"), change("e")), partial(change("f")), LogRecord(retracted=["1"])], ""),
    ],
)
def test_the_sure_tier_stands_until_it_is_overruled(objects_after, later, expected):
    assert objects_after(SURE, *later) == expected


def test_labels_are_complete_feedback_by_people_on_live_events(tmp_path):
    records = [
        LogRecord.of([event(0, "a", "r", "b"), confirm(0)], backfill=True),
        START,
        SURE,
        LogRecord.of([confirm(1), partial(), confirm(1, "c")]),
        LogRecord.of([event(0, "a", "r", "b"), confirm(0)], retracted=["0"]),
    ]
    assert list(restarted_at_each(records, tmp_path / "a.duckdb").label_seqs) == [5, 7, 10]
    assert list(restarted_at_each([LogRecord()], tmp_path / "a.duckdb").label_seqs) == [5, 7, 10]
    assert list(replica_of([confirm(1), event(1, "a", "r", "b")]).label_seqs) == [2]


def test_dropped_feedback_is_rejected_whole_by_whoever_reads_what_displaced_it(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(feedback_gate, "MAX_WAITING_BYTES", 4000)
    records = [from_input(confirm(100 + n, "é"), offset=n, place=2) for n in range(12)]
    origins = [record.origins[0] for record in records]
    restarted_at_each(records[:11], tmp_path / "s.duckdb")
    with Store(tmp_path / "s.duckdb") as store:
        replica = Replica(store)
        for record in records[10:]:  # the first of them is a redelivery
            replica.apply(record)
        assert replica.waiting.displaced_by([*origins[:10], Origin("other", 0, 11, 2, 5)]) == []
        rejections = replica.waiting.displaced_by(origins[10:])
    places = [(one.topic, one.partition, one.offset, one.index) for one in rejections]
    assert places == [("feedback", 0, 0, 2), ("feedback", 0, 1, 2)]
    assert [json.loads(encoder.encode(one))["value"] for one in rejections] == ["100", "101"]
    assert rejections[1].original == encoder.encode(confirm(101, "é"))
