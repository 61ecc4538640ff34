"""Restarts, snapshots and format versions."""

import asyncio
import json
import threading

from ripplekg.storage.store import Store
from ripplekg.storage.tables import TABLES
from tests.streams.harness import confirming, event, random_events, until


def test_a_rolling_restart_under_load_loses_nothing(site):
    site.choose_model()
    workers = [site.worker(), site.worker()]
    events, sent, enough = random_events(10**6), [], threading.Event()

    def load():
        while not enough.wait(0.3):
            for partition in (0, 1):
                sent.extend(array := [next(events) for _ in range(10)])
                site.send(array, partition=partition)

    site.create_topics()
    sender = threading.Thread(target=load)
    sender.start()
    try:
        for old in workers:
            until(lambda old=old: old.metric("update_sets_total"))
        for old in workers:
            old.stop()
            assert "deliver it again" not in old.output
            new = site.worker().ready()
            until(lambda new=new: new.metric("update_sets_total"))
    finally:
        enough.set()
        sender.join()
    until(lambda: site.committed(0) == site.committed(1) == len(sent) // 20)
    expected = site.sets_from_the_log()
    assert expected.keys() == {one["id"] for one in sent}
    records = site.records("updates")
    assert {(one.key.decode(), one.value) for one in records} == set(expected.items())
    assert {tuple(one.headers) for one in records} == {(("ripplekg-format", b"1"),)}


def test_a_redelivery_undoes_no_correction(site):
    site.send([event("e"), confirming("e", "old")], confirming("e", "new"))
    site.send(event("odd"), headers=[("ripplekg-format", b"one")])
    site.worker()
    assert site.read("rejected", 1)[0]["field"] == "ripplekg-format"
    until(lambda: site.committed() == 3)

    # What a worker does that wakes after the group has gone on without it.
    stale = site.read("log")[0]
    stale |= {"feedback": stale["feedback"][:1], "origins": stale["origins"][:1]}
    site.send(stale, topic="log")
    site.send(event("after"))
    assert site.sets(2)["after"]["seq"] == 4
    until(lambda: site.committed() == 4)


def follow(site, role):
    """The offset from which a new replica reads the log, and its tables at the log's end."""
    start = asyncio.run(site.follow(role))
    with Store(site.home / "stores" / f"{role}-0.duckdb") as store:
        return start, [store.query(f"FROM {table}") for table in ("replica", *TABLES)]


def append(site, events, feedback, offset):
    origin = ["feedback", 0, offset, 0, 0]
    record = {"format": 1, "events": events, "feedback": [[0, feedback]], "origins": [origin]}
    site.send(record, topic="log")


def test_a_new_replica_starts_from_the_snapshot_and_ends_like_one_that_read_it_all(site, capsys):
    events = list(random_events(200))
    append(site, events[:100], confirming("e150", "early"), offset=1)
    follow(site, "first")
    assert "up to seq 100," in site.run("snapshot").stdout
    assert site.run("snapshot").returncode == 0 and not list(site.home.glob(".snapshot*"))
    append(site, events[100:], confirming("e1", "stale"), offset=0)
    _, whole = follow(site, "first")
    assert follow(site, "second") == (1, whole) and whole[0][0][-1] == 201
    assert "Starting from the snapshot" in capsys.readouterr().err

    folder = site.home / "snapshot"
    manifest = json.loads((folder / "manifest.json").read_text())
    for role, change, words in [
        ("foreign", {"position": ["another", 1, 100]}, "not taken from this cluster's"),
        ("newer", {"format": 99}, "has format 99"),
        ("changed", {"xxh3": {}}, "does not match its checksum"),
    ]:
        (folder / "manifest.json").write_text(json.dumps(manifest | change))
        assert follow(site, role) == (0, whole) and words in capsys.readouterr().err
    (folder / "manifest.json").write_text(json.dumps(manifest))
    (folder / "events.parquet").write_bytes(b"cut short")
    assert follow(site, "cut") == (0, whole) and "events.parquet" in capsys.readouterr().err
