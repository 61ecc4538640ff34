"""`ripplekg serve` on a real broker. Each test has its own site, and all share the first model."""

import json
import os
import shutil
import signal
from itertools import islice
from pathlib import Path

import pytest

from ripplekg.messages import encoder
from ripplekg.storage.registry import Registry
from ripplekg.streams.kafka.intake import BACKFILL_HEADER
from tests.streams.harness import Site, until
from tests.world import random_events, write_pack

RULES = ["add A helps B; B trusts C; add A likes C"]
EVENTS = random_events(0, 3400, 150, {"helps": 2, "trusts": 1, "meets": 1}, a_day=1000)


def start(site):
    return site.worker(command="serve").ready()


def produce(site, events, *flags):
    (site.folder / "events.jsonl").write_bytes(encoder.encode_lines(events))
    site.succeed("produce", site.folder / "events.jsonl", *flags)


def sets_of(site, events):
    site.send(encoder.encode(events))
    wanted = {one.id for one in events}
    sets = until(lambda: wanted <= (found := site.sets(0)).keys() and found, what="their sets")
    return [sets[one.id] for one in events]


def serving(site):
    return {one.labels["version"] for one in site.workers[-1].samples("ripplekg_model_info")}


def site_in(broker, folder):
    return Site(broker, folder, rules=write_pack(folder / "pack.toml", RULES), forecast=False)


@pytest.fixture(scope="module")
def first_site(broker, tmp_path_factory):
    """A site that has started on an empty cluster and trained its model. One test may change it."""
    with site_in(broker, tmp_path_factory.mktemp("serve")) as site:
        produce(site, EVENTS[:2000], "--backfill")
        produce(site, EVENTS[1500:3000], "--backfill")  # downloads overlap
        start(site)
        assert "is certified" in site.succeed("models", "wait")
        [site.version] = until(lambda: serving(site))
        yield site


@pytest.fixture
def site(broker, first_site, tmp_path):
    """A site with the same history, which serves a copy of that model."""
    with site_in(broker, tmp_path) as site:
        registry, version = Registry(site.home), first_site.version
        shutil.copytree(Registry(first_site.home).folder / version, registry.folder / version)
        registry.choose(version)
        site.send(encoder.encode(EVENTS[:3000]), headers=[(BACKFILL_HEADER, b"true")])
        server = start(site)
        until(lambda: site.input_lag() == 0 and server.metric("certified") == 1)
        yield site


def test_history_enters_once_and_the_first_live_set_is_certified(first_site):
    site = first_site
    sets = sets_of(site, EVENTS[3000:3100])
    assert all(one["guarantee"]["certified"] for one in sets) and len(site.sets(0)) == 100
    assert 3000 < sets[0]["seq"] < 3010 and any(one["updates"] for one in sets)
    server = site.workers[-1]
    assert server.output.count("Training a model") == 1
    until(lambda: server.metric("coverage_labelled_events", window="all") == 100)
    assert server.metric("coverage_recall", window="all") == 1


def test_feedback_reaches_the_coverage_and_the_changes_topic_and_outlasts_a_restart(site):
    sets_of(site, EVENTS[3000:3100])
    missed = {"op": "add", "subject": "new", "relation": "likes", "object": "thing"}
    site.send({"event_id": EVENTS[3000].id, "updates": [missed]}, topic="feedback")
    until(lambda: site.workers[-1].metric("coverage_recall", window="all") < 1)
    until(lambda: site.read("changes")[-1]["cause"] == "feedback")
    (site.folder / "bad.jsonl").write_bytes(encoder.encode_lines(EVENTS[2900:3001]))
    assert "Retracted 101" in site.succeed("retract", site.folder / "bad.jsonl", "--yes")
    until(lambda: site.workers[-1].metric("coverage_recall", window="all") == 1)

    def in_copy():
        facts = {}
        for change in site.read("changes"):
            facts[change["subject"], change["relation"], change["object"]] = change["op"]
        return {fact for fact, op in facts.items() if op == "add"}

    expected = {}
    for one in [*EVENTS[:2900], *EVENTS[3001:3100]]:
        expected[one.subject, one.relation, one.object] = one.op
    until(lambda: in_copy() == {fact for fact, op in expected.items() if op == "add"})

    server, count = site.workers[-1], len(site.sets(0)) - 1  # one was retracted
    until(lambda: server.metric("coverage_labelled_events", window="all") == count)
    assert "has a trainer already" in site.run("trainer").stderr
    server.stop()
    server = start(site)
    until(lambda: server.metric("coverage_labelled_events", window="all") == count)
    changes = [one.value for one in site.records("changes")]
    assert len(changes) == len(set(changes)) and "Traceback" not in server.output


def test_a_killed_training_leaves_the_old_model_serving(site):
    server, before = site.workers[-1], serving(site)
    site.succeed("models", "retrain")

    def descendants(pid):
        for file in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in map(int, file.read_text().split()):
                yield from (child, *descendants(child))

    def job():
        for pid in descendants(server.process.pid):
            if Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")[1:3] == [b"-P", b"-m"] and (
                b"training.job" in Path(f"/proc/{pid}/cmdline").read_bytes()
            ):
                return pid
        return None

    os.kill(until(job, what="the training job to start"), signal.SIGKILL)
    server.says("training failed, and the model in service stays")
    assert server.metric("trainings_total", result="failed") == 1
    assert {one["model"] for one in sets_of(site, EVENTS[3000:3010])} == before


def test_a_changed_pack_ends_the_promise_until_a_new_model_takes_over_and_that_rolls_back(
    site,
):
    server, before = site.workers[-1], serving(site)
    write_pack(site.folder / "pack.toml", [*RULES, "add A meets B; ; add B greets A"])
    until(lambda: server.metric("certified") == 0)
    sets, rest = [], iter(EVENTS[3000:3280])
    for one in islice(rest, 200):
        site.send(json.loads(encoder.encode(one)))
        sets.append(until(lambda one=one: site.sets(0).get(one.id)))
        if sets[-1]["guarantee"]["certified"]:
            break
    until(lambda: serving(site) != before and server.metric("certified") == 1)
    assert not sets[0]["guarantee"]["certified"] and {sets[0]["model"]} == before
    later = sets_of(site, list(rest))
    assert later[-1]["guarantee"]["certified"]
    assert any(one["relation"] == "greets" for found in later for one in found["updates"])
    published = {one.key.decode(): one.value for one in site.records("updates")}
    assert published == site.sets_from_the_log()

    registry, newest = Registry(site.home), serving(site)
    site.succeed("models", "rollback")
    until(lambda: serving(site) == {registry.chosen()} != newest)
    older, [version] = serving(site), newest
    (registry.folder / version / "taus.onnx").write_bytes(b"garbage")
    assert "damaged" in site.run("models", "activate", version).stderr
    registry.choose(version)
    site.workers[-1].says("not activated.*damaged")
    assert serving(site) == older
