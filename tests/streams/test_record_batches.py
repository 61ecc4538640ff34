"""Records that are small in Kafka and huge once inflated."""

import asyncio
import json
import random

import cramjam
import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords

from ripplekg.streams.kafka import record_batches
from tests.streams.harness import event, until

CODECS = ["gzip", "snappy", "lz4", "zstd"]


def send_as_one_batch(site, codec, values):
    async def send():
        sizes = dict.fromkeys(["max_batch_size", "max_request_size"], 2**29)
        options = {**site.cluster.client_options, **sizes, "compression_type": codec}
        async with AIOKafkaProducer(**options) as producer:
            batch = producer.create_batch()
            for value in values:
                assert batch.append(key=b"key", value=value, timestamp=None)
            await (await producer.send_batch(batch, site.cluster.topic("events"), partition=0))

    asyncio.run(send())


@pytest.fixture(scope="module")
def roomy(serving):
    """Snappy gets 300 MB down to 15 MB and no further."""
    roomy = {"max.message.bytes": "20000000"}
    topic = ConfigResource(ConfigResourceType.TOPIC, serving.cluster.topic("events"), roomy)
    serving.admin(lambda admin: admin.alter_configs([topic]))
    serving.send(event("warm"))
    serving.sets(1)
    return serving


@pytest.mark.parametrize("codec", CODECS)
def test_300_mb_are_rejected_in_little_memory_and_their_neighbours_get_through(roomy, codec):
    [worker], rejected = roomy.workers, len(roomy.records("rejected"))
    before = worker.metric("peak_memory_bytes")
    left, right = (json.dumps(event(f"{codec} {side}")).encode() for side in ("left", "right"))
    send_as_one_batch(roomy, codec, [left, b"start" + b" " * 300_000_000, right])
    [rejection] = roomy.read("rejected", rejected + 1)[rejected:]
    assert "has 300,000,0" in rejection["reason"] and rejection["original"].startswith("c3RhcnQg")
    assert {f"{codec} left", f"{codec} right"} <= roomy.sets(1).keys()
    growth = worker.metric("peak_memory_bytes") - before
    print(f"{codec}: the peak grew by {growth / 1e6:.0f} MB from {before / 1e6:.0f} MB")
    assert growth < 120_000_000


def test_a_huge_batch_of_good_records_is_read_whole(roomy):
    names = {f"padded {number}" for number in range(30)}
    send_as_one_batch(roomy, "zstd", [json.dumps(event(n)).encode().ljust(10**6) for n in names])
    until(lambda: names <= roomy.sets(1).keys())


def test_the_largest_record_that_is_read_is_also_rejected_whole(roomy):
    rejected = len(roomy.records("rejected"))
    send_as_one_batch(roomy, "zstd", [b"x" * 3_999_999])
    assert roomy.read("rejected", rejected + 1)[-1]["original"] == "eHh4" * 1_333_333


def test_many_batches_in_one_fetch_share_the_bound():
    builder = DefaultRecordBatchBuilder(2, 4, False, -1, -1, -1, 2**30)
    builder.append(0, 1, None, bytes(3_000_000), [])
    fetched = MemoryRecords(record_batches.readable(bytes(builder.build()) * 100, 0))
    assert len(list(iter(fetched.next_batch, None))) == 2


def test_one_large_snappy_block_is_inflated_in_pieces(monkeypatch):
    """That is how librdkafka compresses."""
    monkeypatch.setattr(record_batches, "_BUDGET", 0)
    monkeypatch.setattr(record_batches, "_SNAPPY_WINDOW", 2**16)
    rng = random.Random(0)
    words = [rng.randbytes(rng.choice([1, 5, 30, 400])) for _ in range(300)]
    content = b"".join(rng.choice(words) * rng.choice([1, 1, 20]) for _ in range(3000))
    pieces = list(record_batches._snappy_block(bytes(cramjam.snappy.compress_raw(content))))
    assert b"".join(pieces) == content and max(map(len, pieces)) < len(content) / 4
