"""The floor of latency: a worker's trips to the broker, with no Faust, no graph and no model."""

import asyncio
import sys

import msgspec

from ripplekg.settings import Settings
from ripplekg.streams.kafka.cluster import Cluster
from ripplekg.streams.kafka.publishing import publish
from ripplekg.streams.kafka.topics import open_topics


async def _relay(broker: str, prefix: str) -> None:
    cluster = Cluster(Settings(broker=broker, topic_prefix=prefix))
    topics = await open_topics(cluster)
    async with (
        cluster.producer() as producer,
        cluster.reader(*topics["events"].partitions) as reader,
    ):
        while True:
            fetched = await reader.getmany(timeout_ms=1000)
            if values := [record.value for records in fetched.values() for record in records]:
                await publish(producer, topics["log"], ((None, value) for value in values))
                keys = (msgspec.json.decode(value)["id"].encode() for value in values)
                await publish(producer, topics["updates"], zip(keys, values, strict=True))


if __name__ == "__main__":
    asyncio.run(_relay(*sys.argv[1:]))
