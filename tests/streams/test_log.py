"""A log that is not what it should be stops the process, with one message."""

import asyncio
from contextlib import asynccontextmanager

import msgspec
import pytest
from aiokafka import TopicPartition
from aiokafka.admin import NewTopic

from ripplekg.errors import RippleError
from ripplekg.messages import Event, Feedback, LogRecord, Origin
from ripplekg.streams.follower import open_follower
from ripplekg.streams.kafka.log import _note_origins, open_log
from ripplekg.streams.kafka.topics import open_topics
from tests.streams.harness import Site, event


@asynccontextmanager
async def following(site, home=None):
    topics = await open_topics(site.cluster, "log")
    async with (
        site.cluster.producer() as producer,
        open_log(site.cluster, topics["log"], producer) as log,
        open_follower(log, home or site.home, "test") as follower,
    ):
        yield follower


def append(site, *ids, home=None):
    """Add a record for each id, follow the log to its end, and return the ids in the replica."""

    async def run():
        async with following(site, home) as follower:
            for id in ids:
                await follower.log.append([Event(**event(id))])
            await follower.catch_up()
            await follower.commit()
            return list(follower.replica.receipts)

    return asyncio.run(run())


def test_a_replica_resumes_where_its_store_left_off(site):
    append(site, "a")
    append(site, "b", home=site.folder / "elsewhere")
    assert append(site, "c") == ["a", "b", "c"]


@pytest.mark.parametrize("other_ids", [[], ["a"], ["a", "b"]])
def test_a_store_of_another_log_is_refused(site, broker, other_ids):
    append(site, "a")
    other = Site(broker, site.folder / "other")
    append(other, *other_ids)
    with pytest.raises(RippleError, match=r"test-0\.duckdb was not built from this cluster's"):
        append(other, home=site.home)


def test_a_log_that_has_lost_its_start_is_refused(site):
    append(site, "a", "b")
    site.delete_records("log", before=1)
    with pytest.raises(RippleError, match="has lost its records before offset 1"):
        append(site)


@pytest.mark.parametrize(
    ("record", "words"),
    [
        ({"format": 99, "events": "of another shape"}, "offset 1 .* has format 99.*upgrade"),
        (event("sent to the wrong topic"), "offset 1 .* not written by RippleKG"),
    ],
)
def test_a_log_record_that_cannot_be_read_stops_the_replica(site, record, words):
    append(site, "a")
    site.send(record, topic="log")
    with pytest.raises(RippleError, match=words):
        append(site)


@pytest.mark.parametrize(
    ("partitions", "config", "words"),
    [
        (2, {}, "must have one"),
        (1, {"retention.ms": "86400000"}, "retention.ms=86400000"),
        (1, {"cleanup.policy": "compact"}, "cleanup.policy=compact"),
        (1, {"max.message.bytes": "5000"}, "max.message.bytes=5000"),
    ],
)
def test_a_log_topic_with_unsafe_settings_is_refused(site, partitions, config, words):
    topic = NewTopic(site.cluster.topic("log"), partitions, 1, topic_configs=config)
    site.admin(lambda admin: admin.create_topics([topic]))
    with pytest.raises(RippleError, match=words):
        site.create_topics()


def test_more_replicas_than_brokers_is_refused(broker, tmp_path):
    with pytest.raises(RippleError, match=r"cannot create the topic .* replication factor"):
        Site(broker, tmp_path, replication=3).create_topics()


def test_input_that_expired_unread_stops_the_worker_until_it_is_told_to_skip(site):
    async def commit_the_first():
        partition = TopicPartition(site.cluster.topic("events"), 0)
        async with site.cluster.new_consumer(group_id=site.cluster.topic("workers")) as consumer:
            consumer.assign([partition])
            await consumer.commit({partition: 1})

    site.send(event("read"), event("lost"), event("kept"))
    asyncio.run(commit_the_first())
    site.delete_records("events", before=2)
    assert "offsets 1 to 1 of" in site.worker().error()
    site.worker("--skip-expired").says("were deleted before a worker read them")
    assert site.sets(1).keys() == {"kept"}


def test_a_record_notes_where_its_feedback_and_each_run_of_its_events_came_from():
    sizes, kinds = [3, 1, 1, 6, 2], "eefefeeefeeff"
    origins = [Origin("t", 0, at, place, 5) for at, n in enumerate(sizes) for place in range(n)]
    one = msgspec.convert(event("e"), Event)
    record = LogRecord.of(one if kind == "e" else Feedback("e", []) for kind in kinds[1:])
    _note_origins(record, 1, origins.__getitem__)
    assert record.origins == [origins[at] for at in (2, 4, 8, 11, 12)]
    assert record.event_origins == [(1, origins[1]), (2, origins[3]), (7, origins[10])]
