"""Sends records in batches, and returns only when the broker has acknowledged them all."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import Any

import numpy as np
from aiokafka import AIOKafkaProducer

from ripplekg.compiled.arrays import Array
from ripplekg.compiled.jit import kernel
from ripplekg.streams.kafka.formats import STAMP
from ripplekg.streams.kafka.topics import Topic
from ripplekg.times import now

Record = tuple[bytes | None, bytes]


async def publish(producer: AIOKafkaProducer, topic: Topic, records: Iterable[Record]) -> None:
    """Send records to a topic, and wait until the broker has acknowledged them all.

    Either all records have keys, or none has one and all go to the topic's first partition.
    """
    records = list(records)
    by_partition: dict[int, list[Record]] = defaultdict(list)
    if any(keys := [key or b"" for key, _ in records]):
        spots = partitions_of(keys, len(topic.partitions))
    else:
        spots = [0] * len(records)
    for spot, record in zip(spots, records, strict=True):
        by_partition[spot].append(record)
    headers, stamp = [STAMP], now() // 1000

    def batches(records: list[Record]) -> Iterator[Any]:
        batch = producer.create_batch()
        for key, value in records:
            while batch.append(key=key, value=value, timestamp=stamp, headers=headers) is None:
                yield batch
                batch = producer.create_batch()
        yield batch

    for turn in zip_longest(*map(batches, by_partition.values())):
        acks = [
            await producer.send_batch(batch, topic.name, partition=topic.partitions[spot].partition)
            for spot, batch in zip(by_partition, turn, strict=True)
            if batch is not None
        ]
        await asyncio.gather(*acks)


def partitions_of(keys: list[bytes], count: int) -> list[int]:
    """Where Kafka's own client would put these keys."""
    ends = np.cumsum(np.fromiter(map(len, keys), np.int64, len(keys)))
    hashes = _murmur2(np.frombuffer(b"".join(keys), np.uint8), ends)
    return list(((hashes & 0x7FFFFFFF) % count).tolist())


@kernel
def _murmur2(text: Array, ends: Array) -> Array:
    """Austin Appleby's MurmurHash2 with Kafka's seed. aiokafka's, in Python, takes 10 µs a key."""
    factor, mask = 0x5BD1E995, 0xFFFFFFFF
    hashes, start = np.empty(len(ends), np.int64), 0
    for number, end in enumerate(ends):
        mixed = 0x9747B28C ^ (end - start)
        for first in range(start, end, 4):
            word = 0
            for place in range(first, min(first + 4, end)):
                word += text[place] * (1 << 8 * (place - first))
            if first + 4 <= end:
                word = word * factor & mask
                mixed = (mixed * factor ^ (word ^ word >> 24) * factor) & mask
            else:
                mixed = (mixed ^ word) * factor & mask
        mixed = (mixed ^ mixed >> 13) * factor & mask
        hashes[number], start = mixed ^ mixed >> 15, end
    return hashes
