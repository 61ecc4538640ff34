"""All that reaches into the private parts of aiokafka. Its release is pinned for this."""

import asyncio
import math
from functools import partial
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import LeaderNotAvailableError, OffsetOutOfRangeError, for_code
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.record.memory_records import MemoryRecords
from aiokafka.structs import OffsetAndMetadata

from ripplekg.streams.kafka.record_batches import has_compression, readable


def guard_fetches(consumer: AIOKafkaConsumer) -> None:
    """Pass all that the consumer fetches through `readable`."""
    client, send = consumer._client, consumer._client.send

    async def send_guarded(node: int, request: Any, **options: Any) -> Any:
        response = await send(node, request, **options)
        if isinstance(request, FetchRequest):
            asked = {(name, row[0]): row[1] for name, rows in request.topics for row in rows}
            for name, rows in response.topics:
                for place, (number, *between, batches) in enumerate(rows):
                    mend = partial(readable, batches or b"", asked[name, number])
                    is_slow = has_compression(batches or b"")
                    batches = await asyncio.to_thread(mend) if is_slow else mend()
                    rows[place] = (number, *between, batches)
        return response

    client.send = send_guarded


def wait_for_leaders(producer: AIOKafkaProducer) -> None:
    """Keep a batch until its partition has a leader, and not for 40 s.

    A batch that is given up would let those behind it overtake it.
    """
    producer._message_accumulator._batch_ttl = math.inf


def known_hosts(admin: AIOKafkaAdminClient) -> list[str]:
    """The brokers' own addresses, as the first one gave them. Nothing is sent to them for this."""
    return [broker.host for broker in admin._client.cluster.brokers()]


def position_of(consumer: AIOKafkaConsumer, partition: TopicPartition) -> int | None:
    """Like `consumer.position`, but None instead of waiting for a seek."""
    state = consumer._subscription.subscription.assignment.state_value(partition)
    return int(state.position) if state.has_valid_position else None


async def commits_of(consumer: AIOKafkaConsumer) -> dict[TopicPartition, OffsetAndMetadata]:
    """Like `consumer.committed` for each assigned partition, but with the commit's metadata."""
    found = await consumer._coordinator.fetch_committed_offsets(list(consumer.assignment()))
    return {partition: commit for partition, commit in found.items() if commit.offset >= 0}


async def record_at(
    idle: AIOKafkaConsumer, partition: TopicPartition, offset: int
) -> tuple[int, bytes | None] | None:
    """The timestamp and value at an offset, or None if the partition has no such record.

    It is one request, for which the consumer needs no assignment. Errors may be retriable.
    """
    client = idle._client
    try:
        leader = client.cluster.leader_for_partition(partition)
        if leader in (None, -1):
            raise LeaderNotAvailableError
        wanted = [(partition.topic, [(partition.partition, offset, 1)])]
        response = await client.send(leader, FetchRequest(0, 0, 1, 0, wanted))
        [(_, [(_, code, *_, content)])] = response.topics
        if code and code != OffsetOutOfRangeError.errno:
            raise for_code(code)()
    except Exception:
        client.force_metadata_update()
        raise
    batches = MemoryRecords(content or b"")
    for record in batches.next_batch() if batches.has_next() else ():
        if record.offset == offset:
            return record.timestamp, record.value
    return None
