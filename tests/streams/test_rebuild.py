"""A broker that has lost its log, and a file that is retracted and produced again."""

import asyncio
import json
import shutil

import pytest

from ripplekg.api import Home
from ripplekg.errors import RippleError
from ripplekg.streams import rebuild as rebuilding
from ripplekg.streams.kafka.log import Log
from ripplekg.streams.kafka.topics import TOPICS
from ripplekg.times import now
from tests.fixtures.test_migration import check_printed, unpack
from tests.streams.harness import AID, TIES, confirming, event, until


def rebuild(site):
    return asyncio.run(rebuilding.rebuild(site.cluster))


def changed(site):
    return [(one["op"], one["object"]) for one in site.read("changes")]


def answers(site):
    home = Home(site.home)
    return home.facts(), home.history(), home.explain("aid")


def serve_until(site, object):
    serving = site.worker(command="serve")
    until(lambda: serving.process.poll() is not None or ("add", object) in changed(site), 60)
    until(lambda: site.input_lag() == 0)
    serving.stop()


def test_serve_points_to_rebuild_and_works_after_it(site):
    site.choose_model()
    site.send([event("ties", "B", TIES, "C"), event("aid", "A", AID, "B", meta={"n": 1})])
    site.send(confirming("late", "Waiting"), confirming("aid", "First"))
    serve_until(site, "First")
    before, changes = answers(site), changed(site)
    assert "nothing to rebuild" in site.run("rebuild").stderr

    for topic in TOPICS:
        site.make_anew(topic)
    refusal = site.run("serve")
    assert refusal.returncode == 1 and "`ripplekg rebuild`" in refusal.stderr
    assert "delete" not in refusal.stderr
    assert "ready to serve" in site.succeed("rebuild")
    assert answers(site) == before
    earlier = now() // 1000 - 3_600_000  # than the feedback that stood at this offset before
    site.send(confirming("aid", "Second"), event("late", object="Late"), timestamp_ms=earlier)
    serve_until(site, "Waiting")
    changes += [("delete", "First"), ("add", "Second"), ("add", "Late"), ("add", "Waiting")]
    assert changed(site) == changes, "a new topic gets all changes"

    site.make_anew("log")
    rebuild(site)
    site.send(event("last", object="Last"))
    serve_until(site, "Last")
    assert changed(site) == [*changes, ("add", "Last")], "the same topic gets none twice"


@pytest.mark.parametrize("name", ["home-1", "cases-1"])
def test_a_home_of_format_1_is_rebuilt_with_its_answers(site, name):
    unpack(name, site.home)
    [old] = (site.home / "stores").glob("*.duckdb")
    content = old.read_bytes()
    (site.home / "stores" / "worker-7.duckdb").write_text("damaged")
    aside = rebuild(site).set_aside
    assert (aside / "stores" / old.name).read_bytes() == content
    check_printed(name, site.home)
    for role in ("worker", "trainer"):
        assert asyncio.run(site.follow(role)) == len(site.records("log"))


def test_it_goes_on_after_an_interruption_at_any_stage(site, monkeypatch):
    unpack("cases-1", site.home)
    append, rename, renamed = Log.append_encoded, type(site.home).rename, []

    async def append_some(log, values):
        await append(log, values[:3])
        raise InterruptedError

    def rename_some(path, target):
        if len(renamed) == allowed:
            raise InterruptedError
        renamed.append(rename(path, target))

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(Log, "append_encoded", append_some)
        rebuild(site)
    with pytest.raises(RippleError, match="ripplekg rebuild"):
        asyncio.run(site.follow("worker"))
    for allowed in range(3):  # noqa: B007
        renamed.clear()
        with monkeypatch.context() as patch, pytest.raises(InterruptedError):
            patch.setattr(type(site.home), "rename", rename_some)
            rebuild(site)
            raise InterruptedError
        check_printed("cases-1", site.home)
    names = sorted(path.name for path in (site.home / "stores").glob("*.duckdb*"))
    assert names == ["trainer-0.duckdb", "worker-0.duckdb"]
    assert len({record.value for record in site.records("log")}) == len(site.records("log"))


def test_it_refuses_a_log_that_is_not_empty_and_a_home_in_use(site):
    with pytest.raises(RippleError, match="holds no store"):
        rebuild(site)
    site.send({"format": 2, "events": [event("other")]}, topic="log")
    worker = site.worker().ready()
    with pytest.raises(RippleError, match="is in use"):
        rebuild(site)
    worker.stop()
    shutil.rmtree(site.home)
    unpack("cases-1", site.home)
    with pytest.raises(RippleError, match="is not empty"):
        rebuild(site)
    assert len(site.records("log")) == 1
    check_printed("cases-1", site.home)


def test_a_snapshot_may_be_the_last_copy(site):
    unpack("home-1", site.home)
    shutil.rmtree(site.home / "stores")
    with pytest.raises(RippleError, match=r"snapshot.*ripplekg rebuild"):
        asyncio.run(site.follow("worker"))
    position = json.loads((site.home / "snapshot" / "manifest.json").read_text())["position"]
    assert rebuild(site).seq == position[-1] and Home(site.home).facts()


def test_a_file_that_is_retracted_mended_and_produced_again_comes_back(site):
    def run(command, last, *flags):
        rows = [event(None, "B", TIES, "C"), event("aid", "A", AID, last)]
        (file := site.folder / "file.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return site.succeed(command, file, *flags)

    def objects():
        return sorted(fact.object for fact in Home(site.home).facts())

    site.choose_model()
    run("produce", "Wrong")
    worker = site.worker().ready()
    until(lambda: site.input_lag() == 0)
    assert "Retracted 2 " in run("retract", "Wrong", "--yes")
    worker.stop()
    site.commit(0)  # so Kafka delivers the file again
    worker = site.worker().ready()
    until(lambda: site.input_lag() == 0)
    assert objects() == [] and site.run("retract", site.folder / "file.jsonl", "--yes").returncode
    run("produce", "B")
    until(lambda: site.input_lag() == 0)
    assert objects() == ["B", "C"] and site.read("rejected") == []
    sets = list(map(json.loads, site.succeed("consume", "--count", "4").splitlines()))
    assert [len(one["updates"]) for one in sorted(sets, key=lambda one: one["seq"])] == [0, 0, 0, 1]
    assert "Retracted 2 " in run("retract", "B", "--yes")
    until(lambda: objects() == [])
