"""`produce` and `consume`."""

import asyncio
import json
import os
import pty
import subprocess
import sys

import pytest
from aiokafka.admin import NewTopic

from ripplekg.errors import RippleError
from ripplekg.messages import Event
from ripplekg.streams.kafka import produce
from ripplekg.streams.kafka.broker import running_broker
from ripplekg.streams.kafka.intake import BACKFILL_HEADER
from tests.streams.harness import AID, TIES, Site, event, until


def write_lines(path, messages):
    path.write_text("".join(json.dumps(message) + "\n" for message in messages))
    return path


def test_produce_keeps_a_period_in_order_with_feedback_after_its_event(site):
    days = [event(f"d{day}", time=f"2020-01-0{day}") for day in range(1, 7)]
    source = write_lines(site.folder / "events.jsonl", days)
    labels = [{"event_id": name, "updates": []} for name in ("elsewhere", "d1", "d3")]
    feedback = write_lines(site.folder / "labels.jsonl", labels)
    period = ["--since", "2020-01-02", "--until", "2020-01-06"]
    done = site.run(
        "produce", source, "--feedback", feedback, *period, "--backfill", "--per-record", 4
    )
    assert "Sent 4 events and 2 feedback" in done.stderr
    records = site.records("events")
    headers = ("ripplekg-format", b"1"), (BACKFILL_HEADER, b"true")
    assert {(one.partition, *one.headers) for one in records} == {(0, *headers)}
    names = [[m.get("id") or "on " + m["event_id"] for m in json.loads(r.value)] for r in records]
    assert names == [["d2", "d3", "on d3", "d4"], ["d5", "on elsewhere"]]


def test_produce_paces_and_spreads(site):
    source = write_lines(site.folder / "events.jsonl", [event(f"e{n}") for n in range(11)])
    assert site.run("produce", source, "--rate", 20, "--spread").returncode == 0
    records = site.records("events")
    assert len(records) == 11 and {one.partition for one in records} == {0, 1}
    times = [one.timestamp for one in records]
    assert max(times) - min(times) >= 400  # a lower bound, which no slow machine can break


def test_a_spread_transaction_stays_in_one_partition_and_in_order(site):
    events = [event(f"e{n}", transaction=f"t{n % 7}") for n in range(40)]
    source = write_lines(site.folder / "events.jsonl", events)
    assert site.run("produce", source, "--per-record", 3, "--spread").returncode == 0
    sent = {}
    for record in sorted(site.records("events"), key=lambda one: one.offset):
        value = json.loads(record.value)
        for one in value if isinstance(value, list) else [value]:
            sent.setdefault((one["transaction"], record.partition), []).append(one["id"])
    assert sorted(sent.values()) == [[f"e{n}" for n in range(first, 40, 7)] for first in range(7)]
    assert {partition for _, partition in sent} == {0, 1}


def test_a_refused_produce_says_how_many_events_arrived(site):
    small = NewTopic(site.cluster.topic("events"), 1, 1, topic_configs={"max.message.bytes": "900"})
    site.admin(lambda admin: admin.create_topics([small]))
    events = [event("a"), event("b"), event("large", text="x" * 1000)]
    source = write_lines(site.folder / "events.jsonl", events)
    done = site.run("produce", source, "--rate", 2)
    assert done.returncode == 1 and "(2 events and 0 feedback messages arrived)" in done.stderr
    assert len(site.records("events")) == 2


@pytest.mark.broker
def test_produce_gives_up_on_a_broker_that_has_gone(tmp_path, monkeypatch):
    monkeypatch.setattr(produce, "_PATIENCE_SECONDS", 2)
    with running_broker() as kafka:
        site = Site(kafka.address, tmp_path)

        def entries():
            yield Event(**event("first"))
            kafka.process.terminate()
            kafka.process.wait()
            yield Event(**event("second"))

        sending = produce.produce(site.cluster, entries(), produce.Delivery(per_record=1), id)
        with pytest.raises(RippleError, match=r"in time \(0 events .* up to 2 more may have"):
            asyncio.run(sending)


def test_consume_names_what_it_cannot_read_goes_on_and_fails_at_the_end(site):
    site.send({"seq": 1}, topic="updates", headers=[("ripplekg-format", b"2")])
    site.send(b"junk", {"seq": 2}, topic="updates")
    done = site.run("consume", "--count", 1)
    assert (done.returncode, done.stdout) == (1, '{"seq": 2}\n')
    assert "partition 0, which has format 2" in done.stderr and "Error: 2 of" in done.stderr
    site.send(event("shown"), headers=[("ripplekg-format", b"2")])
    assert "shown" in site.succeed("consume", "--topic", "events", "--count", 1)


def test_consume_drops_a_repeated_set_but_not_that_of_an_event_that_came_back(site):
    site.send({"seq": 1}, {"seq": 1, "worded": "otherwise"}, {"seq": 5}, topic="updates")
    assert site.succeed("consume", "--idle-timeout", 0.5) == '{"seq": 1}\n{"seq": 5}\n'


def test_consume_is_readable_on_a_terminal_and_json_lines_elsewhere(serving_alone):
    serving_alone.send(json.dumps(event("tie", "B", TIES, "C"), indent=2).encode())
    serving_alone.send(event("aid", "A", AID, "B"), b"junk")
    serving_alone.sets(2)
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "ripplekg", "consume", "--count", "2"]
    subprocess.run(command, env=serving_alone.variables(), stdout=theirs, check=True, timeout=180)
    shown = os.read(ours, 10_000).decode()
    for descriptor in (ours, theirs):
        os.close(descriptor)
    assert f"+ A --[{TIES}]--> C" in shown
    [line] = serving_alone.run("consume", "--topic", "events", "--count", 1).stdout.splitlines()
    assert json.loads(line)["id"] == "tie"
    assert (
        "not valid JSON" in serving_alone.run("consume", "--topic", "rejected", "--count", 1).stdout
    )


def test_kcat_sends_events_and_reads_update_sets(serving):
    ties = [event("k1", "Iran", TIES, "Laos"), event("k2", "Peru", AID, "Iran")]
    kcat, topic = ["kcat", "-b", serving.settings.broker, "-t"], serving.cluster.topic
    lines = "".join(json.dumps(one) + "\n" for one in ties)
    subprocess.run([*kcat, topic("events"), "-P", "-p", "0"], input=lines.encode(), check=True)

    def read():
        printed = subprocess.check_output([*kcat, topic("updates"), "-C", "-e", "-q"], timeout=60)
        return [one for one in map(json.loads, printed.splitlines()) if one["event_id"] == "k2"]

    [[update]] = [one["updates"] for one in until(read)]
    assert (update["subject"], update["relation"], update["object"]) == ("Peru", TIES, "Laos")
