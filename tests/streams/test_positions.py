"""Input whose offsets start again, or go back: nothing is skipped, and no id is used twice."""

import shutil
import signal
from contextlib import ExitStack

import pytest

from ripplekg.streams.kafka.bookmarks import Bookmark, Landmark
from ripplekg.streams.kafka.broker import HOST, free_ports, local_broker
from tests.streams.harness import Site, event, until


def subjects(site):
    """Each subject that has a set, with the ids that it has had."""
    found = {}
    for one in site.read("updates"):
        found.setdefault(one["event"]["subject"], set()).add(one["event_id"])
    return found


def wait_for(site, *wanted):
    until(lambda: subjects(site).keys() >= set(wanted), what=f"sets for {wanted}")


def test_landmarks_stay_few_and_reach_back():
    bookmark = Bookmark()
    for offset in range(0, 70_000, 7):
        bookmark = bookmark.after(Landmark(offset, f"{offset:016x}"))
    assert len(bookmark.landmarks) < 20 and bookmark.landmarks[0].offset == 0
    for lost in (10, 100, 1000, 10_000):
        usable = max(one.offset for one in bookmark.landmarks if one.offset < 70_000 - lost)
        assert 70_000 - usable <= 4 * lost
    assert Bookmark.committed(bookmark.offset, bookmark.metadata) == bookmark


def test_ids_stay_apart_in_a_topic_that_is_made_anew_and_equal_on_redelivery(site):
    plain = f"{site.cluster.topic('events')}:0:0:0"
    # What the first release leaves that dies between the log and the commit.
    site.send(event(None, "old"))
    site.send({"format": 1, "events": [event(plain, "old")]}, topic="log")
    worker = site.worker()
    wait_for(site, "old")
    worker.stop()

    site.make_anew("events")
    site.send([event(None, "new"), event(None, "beside")])
    for _ in range(2):
        site.commit(0)
        worker = site.worker()
        until(lambda: site.committed() == 1)
        worker.stop()
    assert len(site.records("updates")) == 5 and not site.records("rejected")
    [old], [new], [beside] = map(subjects(site).get, ("old", "new", "beside"))
    assert old == plain and new.startswith(plain + ":") and beside == plain[:-1] + "1"


def test_a_commit_past_the_end_is_taken_back(site):
    site.send(event(None, "first"))
    site.commit(5)
    worker = site.worker()
    worker.says("WARNING .* partition 0 has lost records .* from offset 0 instead of 5")
    site.send(event(None, "second"))
    wait_for(site, "first", "second")
    until(lambda: site.committed() == 2)


def test_unread_input_that_expired_is_noticed_even_if_the_commits_expired_too(site):
    site.send(event(None, "read"))
    worker = site.worker()
    wait_for(site, "read")
    worker.stop()
    site.send(event(None, "expired"), event(None, "left"))
    site.delete_records("events", 2)
    site.commit(-1)  # what Kafka answers for a commit that it has forgotten
    assert "offsets 1 to 1 of" in site.worker().error()
    site.worker("--skip-expired")
    wait_for(site, "left")


@pytest.mark.broker
def test_a_partition_that_lost_its_end_and_grew_again_is_read_from_the_loss(tmp_path):
    """As after a power cut. The group's commits and the log have survived."""
    [port], data = free_ports(0), tmp_path / "kafka"
    with Site(f"{HOST}:{port}", tmp_path, session_timeout="5m") as site, ExitStack() as kafka:
        kafka.enter_context(local_broker(port, data))
        segment = data / f"{site.cluster.topic('events')}-0" / f"{0:020}.log"

        def send(*names):
            for name in names:
                site.send(event(None, name))

        def lose_the_end():
            kafka.close()
            shutil.copy(tmp_path / "kept", segment)
            (data / ".kafka_cleanshutdown").unlink()
            for checkpoint in data.glob("*-offset-checkpoint"):
                checkpoint.unlink()
            kafka.enter_context(local_broker(port, data))

        worker = site.worker()
        send("kept")
        wait_for(site, "kept")
        shutil.copy(segment, tmp_path / "kept")
        send("a1")
        until(lambda: site.committed() == 2)

        worker.process.send_signal(signal.SIGSTOP)  # so that it sees nothing amiss
        lose_the_end()
        send("b1", "b2", "b3")
        worker.process.send_signal(signal.SIGCONT)
        wait_for(site, "b1", "b2", "b3")

        lose_the_end()  # this time its next fetch is out of range
        worker.says("from offset 1 instead of 4")
        send("c1")
        wait_for(site, "c1")
        worker.stop()

        lose_the_end()
        send("d1", "d2")
        site.worker().says("from offset 1 instead of 2")
        wait_for(site, "d1", "d2")
        assert all(len(ids) == 1 for ids in subjects(site).values())
        assert not site.records("rejected")
