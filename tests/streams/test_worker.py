"""One worker, and all that producers may throw at it. After each test the stream goes on."""

import asyncio
import base64
import json
import subprocess
import uuid

import pytest
from aiokafka import AIOKafkaProducer

from ripplekg.streams.kafka.intake import BACKFILL_HEADER
from tests.streams.harness import AID, TIES, event, until


def settle(site, partition=0):
    """Wait until the worker has handled all that was sent to a partition. Returns all sets."""
    marker = uuid.uuid4().hex
    site.send(event(marker, relation="Consult"), partition=partition)
    return until(lambda: marker in (sets := site.sets(1)) and sets)


def rejections_of(site, *values, **options):
    before = len(site.read("rejected"))
    site.send(*values, **options)
    settle(site)
    settle(site)  # a batch's rejections follow its update sets
    return site.read("rejected")[before:]


def original(rejection):
    return None if rejection["original"] is None else base64.b64decode(rejection["original"])


def facts(update_set):
    return [(one["subject"], one["object"]) for one in update_set["updates"]]


def test_an_event_gets_the_updates_that_follow_from_it(serving):
    serving.send(event("tie", "B1", TIES, "C1"), event("aid", "A1", AID, "B1", meta={"k": [1]}))
    sets = settle(serving)
    assert facts(sets["tie"]) == []
    assert facts(sets["aid"]) == [("A1", "C1")]
    assert sets["aid"]["model"] == serving.version
    assert sets["aid"]["event"]["meta"] == {"k": [1]}
    assert all(
        r.key.decode() == json.loads(r.value)["event_id"] for r in serving.records("updates")
    )


def test_backfill_enters_the_graph_and_gets_no_set(serving):
    serving.send(event("old", "B2", TIES, "C2"), headers=[(BACKFILL_HEADER, b"true")])
    serving.send(event("new", "A2", AID, "B2"))
    sets = settle(serving)
    assert "old" not in sets
    assert facts(sets["new"]) == [("A2", "C2")]


def test_feedback_counts_from_its_place_on_either_topic(serving):
    def feedback(event_id, object):
        change = {"op": "add", "subject": "B3", "relation": TIES, "object": object}
        return {"event_id": event_id, "updates": [change]}

    serving.send(feedback("late", "D3"), feedback("never comes", "E3"), topic="feedback")
    until(lambda: serving.workers[0].metric("feedback_total") == 2)
    asking = [event(f"ask{n}", "A3", AID, "B3") for n in range(3)]
    serving.send([asking[0], feedback("ask0", "C3"), asking[1], event("late"), asking[2]])
    sets = settle(serving)
    assert [sorted(facts(sets[one["id"]])) for one in asking] == [
        [],
        [("A3", "C3")],
        [("A3", "C3"), ("A3", "D3")],
    ]


def test_a_duplicate_gets_its_first_set_and_other_content_is_rejected(serving):
    first, other = event("twice", "A4", AID, "B4"), event("twice", "A4", AID, "X4")
    [rejection] = rejections_of(serving, first, event(None, "B4", TIES, "C4"), first, [other])
    values = [record.value for record in serving.records("updates") if record.key == b"twice"]
    assert len(values) == 2 and values[0] == values[1]
    assert json.loads(values[1])["updates"] == []
    assert (rejection["field"], rejection["value"], rejection["index"]) == ("id", "twice", 0)
    assert json.loads(original(rejection)) == other


def test_events_without_an_id_are_named_by_their_position(serving):
    serving.send([event(None, "same"), event(None, "same")])
    [offset] = [one.offset for one in serving.records("events") if b"same" in (one.value or b"")]
    named = {key for key, one in settle(serving).items() if one["event"]["subject"] == "same"}
    assert named == {f"{serving.cluster.topic('events')}:0:{offset}:{n}" for n in (0, 1)}


def test_each_bad_message_is_rejected_with_its_place_and_bytes(serving):
    missing = event()
    del missing["object"]
    bad = [
        (b"{not json", None, "not valid JSON"),
        (b'{"subject": "\xff"}', None, "UTF-8"),
        (b"", None, "not valid JSON"),
        (None, None, "tombstone"),
        (b"17", None, "object"),
        (b"[" * 100_000, None, "nested"),
        (event(subject=7), "subject", "str"),
        (missing, "object", "missing"),
        (event(relation="  "), "relation", "blank"),
        (event(subject="x" * 1001), "subject", "1000"),
        (event(time="2021-02-30"), "time", "2021-02-30"),
        (event(time="2999-01-01"), "time", "future"),
        (event(meta={"blob": "x" * 300_000}), "meta", "limit"),
        ({"event_id": "e", "updates": [{"op": "add"}]}, "updates[0].subject", "missing"),
    ]
    start = len(serving.records("events"))
    rejections = rejections_of(serving, *(value for value, _, _ in bad))
    sent = serving.records("events")[start:]
    assert len(rejections) == len(bad)
    for (_, field, words), record, rejection in zip(bad, sent, rejections, strict=False):
        assert words in rejection["reason"] and rejection["field"] == field
        assert (rejection["topic"], rejection["partition"]) == (record.topic, 0)
        assert rejection["offset"] == record.offset
        assert original(rejection) == record.value


def test_one_bad_event_does_not_spoil_its_array(serving):
    bad = event("bad", time="soon")
    [rejection] = rejections_of(serving, [event("left"), bad, event("right")])
    assert (rejection["index"], rejection["value"]) == (1, "soon")
    assert json.loads(original(rejection)) == bad
    assert {"left", "right"} <= serving.sets(2).keys()


def test_a_lone_surrogate_and_a_nan_spoil_only_their_messages(serving):
    odd = [event("half", subject="\ud83d"), event("nan", meta={"x": float("nan")})]
    rejections = rejections_of(serving, [odd[0], event("between"), odd[1]])
    assert [original(one) for one in rejections] == [json.dumps(one).encode() for one in odd]
    assert "between" in serving.sets(1)


def test_a_record_of_a_newer_format_is_rejected_whole_and_can_be_sent_again(serving):
    array = [event("newer 1"), event("newer 2")]
    headers = [("ripplekg-format", b"2"), (BACKFILL_HEADER, b"false"), ("trace", b"\xff7")]
    [rejection] = rejections_of(serving, array, headers=headers)
    assert rejection["headers"] == {name: raw.decode(errors="replace") for name, raw in headers}
    assert (rejection["field"], rejection["value"]) == ("ripplekg-format", "2")
    assert "newer 1" not in serving.sets(1)
    serving.send(original(rejection))
    assert {"newer 1", "newer 2"} <= settle(serving).keys()


def test_a_header_whose_name_is_not_utf_8_does_no_harm(serving):
    topic = serving.cluster.topic("events")
    kcat = ["kcat", "-b", serving.settings.broker, "-t", topic, "-P", "-p", "0", "-H", b"\xff=1"]
    subprocess.run(kcat, input=json.dumps(event("odd header")).encode(), check=True)
    assert "odd header" in settle(serving)


def test_the_future_is_judged_from_the_timestamp_of_the_record(serving):
    in_2015 = 1_420_070_400_000
    [rejection] = rejections_of(serving, event("ahead", time="2020-01-01"), timestamp_ms=in_2015)
    assert "future" in rejection["reason"]


def test_the_largest_record_that_kafka_takes_is_rejected_whole(serving):
    junk = b"\xff" * 1_048_000
    [rejection] = rejections_of(serving, junk)
    assert original(rejection) == junk


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_compressed_input_is_read(serving, codec):
    async def send():
        options = {**serving.cluster.client_options, "compression_type": codec}
        async with AIOKafkaProducer(**options) as producer:
            value = json.dumps(event(codec, text="again " * 100)).encode()
            await producer.send_and_wait(serving.cluster.topic("events"), value, partition=0)

    asyncio.run(send())
    assert codec in settle(serving)


def test_an_array_that_outgrows_one_log_record_is_split(serving):
    # Ids and `op` are added on the way, so these need more room on the log than they came in.
    many = [
        {"subject": "s", "relation": "r", "object": "o", "time": "2020-01-01", "text": "t" * 440}
    ] * 2000
    value = json.dumps(many, separators=(",", ":")).encode()
    before = len(serving.records("log"))
    serving.send(value, headers=[(BACKFILL_HEADER, b"true")])
    settle(serving)
    parts = [one for one in serving.read("log")[before:] if one["backfill"]]
    assert len(parts) > 1 and sum(len(one["events"]) for one in parts) == 2000


def test_a_hub_gives_a_truncated_set_that_fits_a_record(serving):
    ties = [event(None, "hub", TIES, f"{n} " + "long name " * 95) for n in range(1500)]
    serving.send(ties[:750], ties[750:], headers=[(BACKFILL_HEADER, b"true")])
    serving.send(event("to hub", "A5", AID, "hub", meta={"blob": "x" * 199_000}))
    found = settle(serving)["to hub"]
    assert found["truncated"] and 0 < len(found["updates"]) < 1500
    assert serving.workers[0].metric("truncated_update_sets_total") == 1


def test_aborted_records_are_ignored_and_their_gaps_are_committed(serving_alone):
    async def transact():
        options = {**serving_alone.cluster.client_options, "transactional_id": uuid.uuid4().hex}
        async with AIOKafkaProducer(**options) as producer:
            for name in ("kept", "aborted", "kept too", "aborted too"):
                await producer.begin_transaction()
                value = json.dumps(event(name)).encode()
                await producer.send_and_wait(
                    serving_alone.cluster.topic("events"), value, partition=1
                )
                aborts = name.startswith("aborted")
                await (producer.abort_transaction if aborts else producer.commit_transaction)()

    asyncio.run(transact())
    # Each transaction takes two offsets. Faust's own commits freeze at the gap after offset 0.
    until(lambda: serving_alone.committed(partition=1) == 8)
    assert {"kept", "kept too"} <= serving_alone.sets(2).keys()
    assert not any(b"aborted" in record.value for record in serving_alone.records("log"))
    assert serving_alone.workers[0].metric("input_lag_records", partition="1") == 0


def test_metrics_tell_what_was_published(serving):
    [worker] = serving.workers
    serving.send(b"junk", event(None, "B6", TIES, "C6"), event(None, "A6", AID, "B6"))
    settle(serving)
    sets, rejections = serving.read("updates"), serving.read("rejected", 1)
    until(lambda: worker.metric("update_sets_total") == len(sets))
    until(lambda: worker.metric("rejections_total") == len(rejections))
    first_hops = {one["event_id"]: sum(u["hop"] == 1 for u in one["updates"]) for one in sets}
    assert worker.metric("update_set_size_sum", hop="1") == sum(first_hops.values()) > 0
    assert worker.metric("latency_seconds_count") > 0
    assert worker.metric("model_info", version=serving.version) == 1
    assert worker.metric("provider_info", provider="CPUExecutionProvider") == 1
    assert worker.metric("threshold", hop="2") == 0.5
    assert worker.get("/healthz") == (200, "ok\n")


def test_a_newly_chosen_model_is_activated_once(serving_alone):
    version = serving_alone.choose_model(hops=1)
    until(lambda: serving_alone.workers[0].metric("model_info", version=version))
    serving_alone.send(event("under the new model"))
    assert settle(serving_alone)["under the new model"]["model"] == version
    activated = [
        one["activation"]["model"] for one in serving_alone.read("log") if one["activation"]
    ]
    assert activated == [serving_alone.version, version]
