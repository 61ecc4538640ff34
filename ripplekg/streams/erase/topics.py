"""Makes RippleKG's topics anew, with their settings and with the records that are to stay.

Only deleting a topic makes Kafka delete its newest file too.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from pathlib import Path

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import (
    GroupCoordinatorNotAvailableError,
    UnknownTopicOrPartitionError,
    for_code,
)
from msgspec.structs import replace

from ripplekg.errors import RippleError
from ripplekg.storage.erasure import Erasure
from ripplekg.streams.erase.plan import Record, TopicPlan, save_records, saved_records
from ripplekg.streams.kafka.aiokafka_adapter import record_at
from ripplekg.streams.kafka.bookmarks import Landmark, fingerprint
from ripplekg.streams.kafka.cluster import Cluster
from ripplekg.streams.kafka.topics import create_topics, open_topics

INPUTS = ("events", "feedback")

_SET_ON_THE_TOPIC = 1  # Kafka's code for the source of a setting
_WAIT_SECONDS = 120


async def cluster_id(cluster: Cluster) -> str:
    async with cluster.admin() as admin:
        return str((await admin.describe_cluster())["cluster_id"])


async def plan_topics(cluster: Cluster) -> dict[str, TopicPlan]:
    """Refuses while a worker runs, or has input left to read."""
    topics, group, plans = await open_topics(cluster), cluster.topic("workers"), {}
    async with cluster.admin() as admin:
        if await _has_members(admin, group):
            raise RippleError(
                f"the group {group} has a worker: stop all of them first. One that was killed"
                " counts until its --session-timeout has passed"
            )
        done = await admin.list_consumer_group_offsets(group)
        described = {one["topic"]: one["partitions"] for one in await admin.describe_topics()}
        for short, topic in topics.items():
            resource = ConfigResource(ConfigResourceType.TOPIC, topic.name)
            [(*_, entries)] = (await admin.describe_configs([resource]))[0].resources
            config = {one[0]: one[1] for one in entries if one[3] == _SET_ON_THE_TOPIC}
            replicas = len(described[topic.name][0]["replicas"])
            plans[short] = TopicPlan(topic.name, len(topic.partitions), replicas, config)
    async with cluster.reader() as idle:
        for short in INPUTS:
            ends = await idle.end_offsets(topics[short].partitions)
            starts = {one: done[one].offset for one in ends if one in done}
            async for _ in _records(cluster, plans[short], starts):
                raise RippleError(
                    f"{plans[short].name} holds input that no worker has read: stop the producers,"
                    " and let a worker finish it first"
                )
            plans[short].ends = {
                one.partition: await _landmark(idle, one, end - 1)
                for one, end in ends.items()
                if end
            }
    return plans


async def save_outputs(
    cluster: Cluster, plans: dict[str, TopicPlan], erasure: Erasure, folder: Path
) -> int:
    """Keep the update sets and rejections, edited. Returns how many have changed or gone."""

    def edit_set(record: Record) -> Record | None:
        value, key = erasure.set_body(record.value or b""), (record.key or b"").decode()
        return replace(record, key=erasure.id(key).encode(), value=value) if value else None

    def edit_rejection(record: Record) -> Record | None:
        return None if erasure.is_in_rejection(record.value or b"") else record

    def edited(record: Record, edit: Callable[[Record], Record | None]) -> Record | None:
        with suppress(ValueError, RecursionError):
            return edit(record)
        is_in = erasure.mentions(record.key or b"") or erasure.mentions(record.value or b"")
        return None if is_in else record  # it is none of ours

    changed = 0
    for short, edit in (("updates", edit_set), ("rejected", edit_rejection)):
        async for records in _records(cluster, plans[short], {}):
            kept = [edited(record, edit) for record in records]
            changed += sum(new != old for new, old in zip(kept, records, strict=True))
            save_records(filter(None, kept), folder / short)
    return changed


async def make_anew(cluster: Cluster, plans: dict[str, TopicPlan], folder: Path) -> None:
    """Delete and create each topic, and send it the saved records. It can be repeated."""
    for short, plan in plans.items():
        is_done = folder / f"{short}.done"
        if short in INPUTS and is_done.exists():
            continue
        async with cluster.admin() as admin:
            if plan.name in await admin.list_topics():
                if short in INPUTS:
                    await _save_new_input(cluster, plan, folder / short)
                [(_, code, *_)] = (await admin.delete_topics([plan.name])).topic_error_codes
                if code not in (0, UnknownTopicOrPartitionError.errno):
                    cause = for_code(code).message
                    raise RippleError(f"cannot delete the topic {plan.name}: {cause}")
            async with asyncio.timeout(_WAIT_SECONDS):
                while plan.name in await admin.list_topics():
                    await asyncio.sleep(0.05)
            new = NewTopic(plan.name, plan.partitions, plan.replicas, topic_configs=plan.config)
            await create_topics(admin, [new])
        await open_topics(cluster, short)
        async with cluster.producer() as producer:
            for records in saved_records(folder / short):
                acks = [
                    await producer.send(
                        plan.name, one.value, one.key, one.partition, one.timestamp, one.headers
                    )
                    for one in records
                ]
                await asyncio.gather(*acks)
        is_done.touch()


async def wait_for_files(data: Path) -> bool:
    """Wait until a local broker has removed the files of deleted topics. Returns whether it has."""
    deadline = time.monotonic() + _WAIT_SECONDS
    while (is_left := any(data.glob("*-delete"))) and time.monotonic() < deadline:
        await asyncio.sleep(0.1)
    return not is_left


async def _has_members(admin: AIOKafkaAdminClient, group: str) -> bool:
    """After a broker's start, the group's coordinator takes a moment."""
    async with asyncio.timeout(_WAIT_SECONDS):
        while True:
            with suppress(GroupCoordinatorNotAvailableError):
                [response] = await admin.describe_consumer_groups([group])
                [(code, _, _, _, _, members, *_)] = response.groups
                if not code:
                    return bool(members)
                if not for_code(code).retriable:
                    raise for_code(code)()
            await asyncio.sleep(0.1)


async def _save_new_input(cluster: Cluster, plan: TopicPlan, folder: Path) -> None:
    """What producers have sent since the plan was made is input that has yet to be read."""
    starts = {}
    async with cluster.reader() as idle:
        ends = await idle.end_offsets([TopicPartition(plan.name, one) for one in plan.ends])
        for partition, end in ends.items():
            last = plan.ends[partition.partition]
            if end > last.offset and await _landmark(idle, partition, last.offset) == last:
                starts[partition] = last.offset + 1
    async for records in _records(cluster, plan, starts):
        save_records(records, folder)


async def _landmark(idle: AIOKafkaConsumer, partition: TopicPartition, offset: int) -> Landmark:
    return Landmark(offset, fingerprint(*await record_at(idle, partition, offset) or (0, None)))


async def _records(
    cluster: Cluster, plan: TopicPlan, starts: dict[TopicPartition, int]
) -> AsyncIterator[list[Record]]:
    """All that a topic holds, from these offsets or else from the start."""
    async with cluster.admin() as admin:
        [found] = [one for one in await admin.describe_topics() if one["topic"] == plan.name]
    partitions = [TopicPartition(plan.name, one["partition"]) for one in found["partitions"]]
    async with cluster.reader() as idle:
        firsts, ends = await idle.beginning_offsets(partitions), await idle.end_offsets(partitions)
    starts = {one: max(firsts[one], starts.get(one, 0)) for one in partitions}
    if not (unread := [one for one in partitions if starts[one] < ends[one]]):
        return
    async with cluster.reader(*unread) as reader:
        for partition in unread:
            reader.seek(partition, starts[partition])
        while any([await reader.position(one) < ends[one] for one in unread]):
            fetched = await reader.getmany(timeout_ms=500)
            if rows := [row for part in fetched.values() for row in part]:
                yield [Record(r.partition, r.key, r.value, r.timestamp, [*r.headers]) for r in rows]
