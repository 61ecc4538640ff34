import asyncio
import random
from functools import partial

import pytest
from aiokafka.partitioner import DefaultPartitioner

from ripplekg.streams.kafka.publishing import partitions_of
from ripplekg.streams.task_queue import TaskQueue


def test_keys_go_where_kafkas_clients_put_them():
    rng, partitions = random.Random(0), list(range(1009))
    keys = [rng.randbytes(rng.randrange(1, 40)) for _ in range(500)]
    expected = [DefaultPartitioner()(key, partitions, partitions) for key in keys]
    assert partitions_of(keys, len(partitions)) == expected


def test_tasks_run_in_order_and_none_follows_a_failure():
    done = []

    async def work(number):
        for _ in range(5 - number):
            await asyncio.sleep(0)
        if number == 2:
            raise OSError("lost")
        done.append(number)

    async def run():
        tasks = TaskQueue(most=4)
        for number in range(4):
            await tasks.add(partial(work, number))
        for call in (tasks.settle, tasks.check, partial(tasks.add, partial(work, 4))):
            with pytest.raises(OSError, match="lost"):
                await call()

    asyncio.run(run())
    assert done == [0, 1]
