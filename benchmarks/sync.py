"""How fast `ripplekg sync` takes changes from the topic to a real Neo4j and a real Oxigraph."""

import asyncio
import random
import resource
import sys
import tempfile
import time
from pathlib import Path

import psutil

from ripplekg.messages import GraphChange, encoder
from ripplekg.streams.kafka.broker import local_broker
from ripplekg.streams.kafka.publishing import publish
from ripplekg.streams.kafka.topics import open_topics
from tests.streams.harness import Site
from tests.sync.databases import running_neo4j, running_oxigraph


def changes(count):
    """Adds and, for the last fifth, deletes of some of them."""
    rng, facts = random.Random(0), {}
    while len(facts) < count * 4 // 5:
        subject, object = (f"entity {rng.randrange(count // 5)}" for _ in range(2))
        facts[subject, f"relation {rng.randrange(20)}", object] = None
    ended = rng.sample(list(facts), count - len(facts))
    rest = {"time": "2024-01-01", "cause": "event", "event_id": "e"}
    for op, some, first in (("add", facts, 1), ("delete", ended, len(facts) + 1)):
        yield [
            GraphChange(op=op, subject=s, relation=r, object=o, seq=seq, **rest)
            for seq, (s, r, o) in enumerate(some, first)
        ]


async def send(cluster, some):
    topic = (await open_topics(cluster))["changes"]
    async with cluster.producer() as producer:
        await publish(producer, topic, ((None, encoder.encode(one)) for one in some))


def clocks(database):
    """Seconds: on the wall, of the commands that have ended, and of the database."""
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    [server] = psutil.Process(database.pid).children()
    return time.monotonic(), ended.ru_utime + ended.ru_stime, sum(server.cpu_times()[:2])


def measure(broker, database, folder, count):
    site, spent = Site(broker, folder), [0, 0, 0]
    database.clear()
    for some in changes(count):
        asyncio.run(send(site.cluster, some))
        before = clocks(database)
        site.succeed("sync", "--to", database.url, "--once", seconds=3600, **database.settings)
        spent = [s + b - a for s, a, b in zip(spent, before, clocks(database), strict=True)]
    assert len(database.facts()) == count * 3 // 5
    wall, own, server = spent
    print(
        f"{type(database).__name__}: {count / wall:,.0f} changes a second; {wall:.1f} s, with"
        f" {own:.1f} CPU s in sync and {server:.1f} in the database"
    )


if __name__ == "__main__":
    with local_broker() as broker:
        for running in (running_oxigraph, running_neo4j):
            with tempfile.TemporaryDirectory() as folder, running(Path(folder)) as database:
                measure(broker, database, Path(folder), int((sys.argv[1:] or [100_000])[0]))
