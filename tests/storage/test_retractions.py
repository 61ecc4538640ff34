"""Retracted events come back when they are sent again, and only then."""

import pytest

from ripplekg.api import Home
from ripplekg.messages import LogRecord, Origin
from tests.questions.homes import Writer, lines_of, ties
from tests.storage.test_replica import confirm, from_input, live, restarted_at_each
from tests.world import event

FILE = [event(1, "a", "r", "b"), confirm(1, "c"), event(2, "a", "r", "wrong")]
MENDED = [*FILE[:2], event(2, "a", "r", "right")]


def produced(entries, offset, time, **fields):
    origin = Origin("events", 0, offset, 1, time)
    events = sum(hasattr(one, "id") for one in entries)
    fields |= {"event_origins": [(events, origin)], "origins": [origin] * (len(entries) - events)}
    return LogRecord.of(entries, **{"received": time + 1} | fields)


def retraction(time, **fields):
    return LogRecord(retracted=["1", "2"], received=time, **fields)


@pytest.fixture
def objects_after(tmp_path):
    def objects(*records):
        replica = restarted_at_each([*records, LogRecord()], tmp_path / "s.duckdb")
        return {fact[2] for fact in live(replica)}

    return objects


@pytest.mark.parametrize("log_format", [1, 2])
def test_a_mended_file_comes_back_and_can_be_retracted_again(objects_after, log_format):
    first = produced(FILE, 0, 10, format=log_format)
    assert objects_after(first, retraction(20, format=log_format)) == set()
    assert objects_after(produced(FILE, 0, 10, received=25)) == set(), "a redelivery"
    assert objects_after(again := produced(MENDED * 2, 1, 30)) == {"b", "c", "right"}
    assert objects_after(retraction(40), again) == set()
    assert objects_after(produced(FILE[:1], 2, 50)) == {"b"}


def test_a_copy_that_was_sent_before_the_retraction_brings_nothing_back(objects_after):
    assert objects_after(produced(FILE, 0, 10), retraction(20), produced(FILE, 1, 15)) == set()


def test_nor_does_a_redelivery_from_a_producer_whose_clock_is_ahead(objects_after):
    first = produced(FILE, 0, 1000, received=10)
    assert objects_after(first, retraction(20), first) == set()


def test_in_format_1_nothing_comes_back(objects_after):
    again = produced(MENDED, 1, 30, format=1)
    assert objects_after(produced(FILE, 0, 10, format=1), retraction(20, format=1), again) == set()


def test_new_feedback_waits_for_its_event_to_come_back(objects_after):
    early = from_input(confirm(1, "d"), 0, time=25)
    stale = from_input(confirm(2, "stale"), 0, partition=1, time=15)
    assert objects_after(produced(FILE, 0, 10), retraction(20), early, stale) == set()
    assert objects_after(produced(MENDED[::2], 1, 30)) == {"b", "d", "right"}


def test_an_event_that_came_back_is_the_latest(tmp_path):
    events = [event(name, "a", "r", "b") for name in range(5)]
    records = [LogRecord.of(events[:4]), LogRecord.of([events[1], events[4]], retracted=["1"])]
    for more in (records, [LogRecord()]):
        receipts = restarted_at_each(more, tmp_path / "s.duckdb").receipts
        assert list(receipts) == list("02314") and receipts["1"].seq == 6
        assert receipts.ids(receipts.latest(3)) == list("314")


def test_it_gets_a_new_update_set_which_is_the_one_explained_and_exported(tmp_path):
    writer = Writer(tmp_path / "home")
    writer.send(*ties(), backfill=True)
    [old] = writer.send(event("e", "X", "aids", "Nobody"), confirm("e", "c"))
    writer.send(retracted=["e"])
    assert Home(writer.home).explain("e").retracted
    [new] = writer.send(event("e", "X", "aids", "B"))
    explained = Home(writer.home).explain("e")
    assert new.seq > old.seq and new.updates and not old.updates
    assert (explained.update_set, explained.feedback, explained.retracted) == (new, None, False)
    exported = writer.run("export", "--format", "cypher", "--with-events").stdout
    assert "Nobody" not in exported and f"seq {new.seq}," in exported
    steps = lines_of(writer.run("facts", "--history", "--subject", "X"))
    assert [one["op"] for one in steps] == ["add", "add", "withdraw"]
