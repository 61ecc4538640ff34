"""The first baseline: a Faust app that only copies each record from one topic to another.

It goes as fast as Faust's own interface lets it: raw bytes, `noack().events()`, no sensors, and
batches sent through aiokafka. As in the worker, a record is acked once the broker has its copy.
"""

import asyncio
import sys
from collections import defaultdict
from typing import Any

import faust
from aiokafka import AIOKafkaProducer

_BUFFER = 20_000
_GATHER_SECONDS = 0.05


async def _copy(broker: str, source: str, target: str, folder: str) -> None:
    app = faust.App(
        f"{source}.passthrough",
        broker=f"kafka://{broker}",
        broker_max_poll_records=5000,
        cython_optimizations=True,
        stream_buffer_maxsize=_BUFFER,
        topic_allow_declare=False,
        topic_disable_leader=True,
        web_enabled=False,
        datadir=folder,
    )
    waiting: list[Any] = []

    async def take(stream: Any) -> None:
        async for event in stream.noack().events():
            waiting.append(event)

    app.agent(app.topic(source, key_serializer="raw", value_serializer="raw"))(take)
    options = {"enable_idempotence": True, "max_batch_size": 900_000}
    async with AIOKafkaProducer(bootstrap_servers=broker, **options) as producer:
        await app.start()
        app.sensors.remove(app.monitor)
        while True:
            await asyncio.sleep(_GATHER_SECONDS)
            events, waiting = waiting, []
            batches: dict[int, Any] = defaultdict(producer.create_batch)
            acks = []
            for event in events:
                partition, value = event.message.partition, event.message.value
                while batches[partition].append(key=None, value=value, timestamp=None) is None:
                    full = batches.pop(partition)
                    acks.append(await producer.send_batch(full, target, partition=partition))
            for partition, batch in batches.items():
                acks.append(await producer.send_batch(batch, target, partition=partition))
            await asyncio.gather(*acks)
            for event in events:
                event.ack()


if __name__ == "__main__":
    asyncio.run(_copy(*sys.argv[1:]))
