"""Crashes, signals and failures lose nothing."""

import signal
from collections import defaultdict

from aiokafka.admin import NewPartitions
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from ripplekg.inference.models.activation import activation_of
from ripplekg.messages import LogRecord, encoder
from ripplekg.storage.registry import Registry
from ripplekg.storage.store import Store
from tests.streams.harness import AID, TIES, event, publish_model, random_events, until


def patched(*lines):
    """Arguments that run the command after these lines of Python."""
    return "-c", "\n".join([*lines, "from ripplekg.cli import main", "main()"])


def answering_with(statement):
    """A worker that runs a statement before it answers the event `poison`."""
    return patched(
        "import time, ripplekg.streams.lifecycle as lifecycle",
        "lifecycle._DRAIN_SECONDS = 0.5",
        "from ripplekg.inference.processor import Processor",
        "def answer(self, events, usual=Processor.answer):",
        "    if any(event.id == 'poison' for event in events):",
        f"        print('poisoned', flush=True); {statement}",
        "    return usual(self, events)",
        "Processor.answer = answer",
    )


def test_two_workers_lose_nothing_to_kill_9_and_repeat_the_same_bytes(site):
    site.choose_model()
    events = list(random_events(6000))
    arrays = [events[start : start + 20] for start in range(0, len(events), 20)]

    def send(some):
        site.send(*some[0::2], partition=0)
        site.send(*some[1::2], partition=1)

    # This one never commits an offset, so all that it has published will be delivered again.
    forgetful = patched(
        "from ripplekg.streams.worker.inbox import Inbox", "Inbox.uncommitted = lambda self: {}"
    )
    doomed, survivor = site.worker(program=forgetful), site.worker()
    until(lambda: all(len(w.samples("ripplekg_input_lag_records")) == 2 for w in site.workers))
    send(arrays[:100])
    until(lambda: doomed.metric("update_sets_total") and survivor.metric("update_sets_total"))
    send(arrays[100:200])
    doomed.process.send_signal(signal.SIGKILL)
    doomed.process.wait()
    successor = site.worker()
    send(arrays[200:])
    until(lambda: site.committed(0) == site.committed(1) == len(arrays) // 2)
    last_seq = len(events) + 1  # of two workers' activations, only the first counts
    for worker in (survivor, successor):
        until(lambda worker=worker: worker.metric("replica_seq") == last_seq)
    for worker in (survivor, successor):
        worker.stop()

    published = defaultdict(list)
    for record in site.records("updates"):
        published[record.key.decode()].append(record.value)
    assert any(len(values) > 1 for values in published.values())
    expected = site.sets_from_the_log()
    assert len(expected) == len(events) and any(b'"hop":1' in one for one in expected.values())
    assert {key: set(values) for key, values in published.items()} == {
        key: {value} for key, value in expected.items()
    }
    graphs = []
    for path in (site.home / "stores").glob("*.duckdb"):
        with Store(path) as store:
            graphs.append(store.query("FROM assertions ORDER BY position"))
    assert len(graphs) == 2 and graphs[0] == graphs[1] and len(graphs[0]) == len(events)
    printed = site.run("consume", "--idle-timeout", 0.5).stdout
    assert sorted(printed.encode().splitlines()) == sorted(expected.values())


def test_nothing_is_committed_past_a_failure_or_a_hang(site):
    site.choose_model()
    site.send(event("poison", "B", TIES, "C"), event("after", "A", AID, "B"))

    failing = site.worker(program=answering_with("raise ZeroDivisionError"))
    assert failing.process.wait(180) == 1 and "ZeroDivisionError" in failing.output
    assert site.committed() == 0

    stuck = site.worker(program=answering_with("time.sleep(600)"), session_timeout="2s")
    stuck.says("poisoned")
    until(lambda: "partition 0 has stalled" in stuck.get("/healthz")[1])
    assert stuck.get("/healthz")[0] == 503
    stuck.stop()
    assert "Kafka will deliver it again" in stuck.output
    assert site.committed() == 0 and not site.records("updates")

    healthy = site.worker()
    assert len(site.sets(2)["after"]["updates"]) == 1
    healthy.stop()
    assert site.committed() == 2 and "deliver it again" not in healthy.output


def test_nothing_is_committed_when_the_broker_refuses_an_update_set(site):
    worker = site.worker().ready()
    small = {"max.message.bytes": "100"}
    topic = ConfigResource(ConfigResourceType.TOPIC, site.cluster.topic("updates"), small)
    site.admin(lambda admin: admin.alter_configs([topic]))
    until(lambda: "max.message.bytes=100" in site.run("consume", "--idle-timeout", 0.1).stderr)
    site.send(event("unpublishable"))
    assert "MessageSizeTooLarge" in worker.error()
    assert site.committed() == 0


def test_a_worker_waits_for_a_model_that_it_cannot_load(site):
    version = publish_model(site.home)
    site.send(
        encoder.encode(LogRecord(activation=activation_of(Registry(site.home), version))),
        topic="log",
    )
    folder, away = site.home / "models" / version, site.folder / "away"
    folder.rename(away)
    site.send(event("waits"))
    worker = site.worker()
    worker.says(f"stalled .* no model '{version}'")
    assert worker.get("/healthz")[0] == worker.get("/readyz")[0] == 503
    assert not site.records("updates")
    away.rename(folder)
    assert site.sets(1)["waits"]["model"] == version
    assert worker.ready().get("/healthz")[0] == 200


def test_the_group_soon_learns_of_partitions_that_it_was_not_told_of(site):
    """As after a broker's restart. The client's own default, five minutes, outlasts the wait."""
    site.worker().ready()
    count = site.settings.partitions
    more = {site.cluster.topic("events"): NewPartitions(count + 1)}
    site.admin(lambda admin: admin.create_partitions(more))
    site.send(event("found"), partition=count)
    assert list(site.sets(1)) == ["found"]
