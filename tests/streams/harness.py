"""Real workers on topics of their own, watched through plain Kafka clients."""

import asyncio
import inspect
import json
import math
import os
import random
import re
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from http.client import HTTPConnection

import msgspec
from aiokafka import TopicPartition
from aiokafka.admin import RecordsToDelete
from aiokafka.errors import KafkaError
from prometheus_client.parser import text_string_to_metric_families

from ripplekg.inference.labels.rules import load_pack
from ripplekg.inference.models.model import Calibration, ModelSpec, save
from ripplekg.inference.processor import Processor
from ripplekg.messages import Guarantee, LogRecord
from ripplekg.settings import Settings
from ripplekg.storage.registry import Registry
from ripplekg.storage.replica import Replica
from ripplekg.streams.follower import open_follower
from ripplekg.streams.kafka.cluster import Cluster
from ripplekg.streams.kafka.log import open_log
from ripplekg.streams.kafka.topics import open_topics
from ripplekg.times import parse_time

AID, TIES = "Provide military aid", "Cooperate militarily"
PATIENCE = 180  # seconds


def event(id=None, subject="A", relation=TIES, object="B", **more):
    fields = {"subject": subject, "relation": relation, "object": object, "time": "2020-01-01"}
    return {**({"id": id} if id else {}), **fields, **more}


def confirming(event_id, object):
    change = {"op": "add", "subject": "A", "relation": TIES, "object": object}
    return {"event_id": event_id, "updates": [change]}


def random_events(count, seed=0, entities=60):
    rng = random.Random(seed)
    for number in range(count):
        subject, object = (f"n{n}" for n in rng.sample(range(entities), 2))
        relation = rng.choices([AID, TIES, "Consult"], [2, 1, 7])[0]
        op = rng.choices(["add", "delete"], [3, 2])[0]
        yield event(f"e{number}", subject, relation, object, op=op)


def publish_model(home, hops=2, max_candidates=2000, **calibrated):
    """A model that runs the bundled ICEWS pack. Returns its version."""
    registry = Registry(home)
    patterns = load_pack("icews").patterns
    spec = ModelSpec(
        scorer="rules",
        hops=hops,
        max_candidates=max_candidates,
        lifetimes={},
        patterns=patterns,
        train_until=0,
    )
    calibration = Calibration(
        thresholds=(0.5,) * hops,
        guarantee=Guarantee(0.1, 0.05, True),
        until=parse_time("2020-01-01") + 1,
        **calibrated,
    )
    with registry.draft() as folder:
        save(folder, "model.json", spec)
        save(folder, "calibration.json", calibration)
        return registry.publish(folder)


def source_of(condition):
    try:
        return " ".join(inspect.getsource(condition).split())
    except (OSError, TypeError):
        return repr(condition)


def until(condition, seconds=PATIENCE, what=None):
    """Poll until the condition gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {seconds} s for {what or source_of(condition)}")
        time.sleep(0.05)
    return result


class RunningWorker:
    def __init__(self, process, output):
        self.process, self._output = process, output

    @property
    def output(self):
        return self._output.read_text()

    def says(self, pattern):
        def found():
            ended = self.process.poll() is not None
            match = re.search(pattern, self.output)
            assert match or not ended, self.output
            return match

        return until(found, what=f"the process to say {pattern!r}")

    def get(self, path):
        port = int(self.says(r"[Mm]etrics are at http://127.0.0.1:(\d+)")[1])
        assert self.process.poll() is None, self.output
        connection = HTTPConnection("127.0.0.1", port, timeout=60)
        connection.request("GET", path)
        with connection.getresponse() as response:
            return response.status, response.read().decode()

    def samples(self, name):
        families = text_string_to_metric_families(self.get("/metrics")[1])
        return [one for family in families for one in family.samples if one.name == name]

    def metric(self, name, **labels):
        found = self.samples(f"ripplekg_{name}")
        return sum(one.value for one in found if labels.items() <= one.labels.items())

    def is_ready(self):
        """Without waiting, and whatever state the process is in."""
        with suppress(OSError, AssertionError):
            return "etrics are at" in self.output and self.get("/readyz")[0] == 200
        return False

    def ready(self):
        until(lambda: self.get("/readyz")[0] == 200)
        return self

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0, self.output
        assert "Traceback" not in self.output

    def error(self):
        """The one line with which the worker gave up."""
        assert self.process.wait(180) == 1, self.output
        assert "Traceback" not in self.output, self.output
        [line] = re.findall(r"^(?:\S+Z ERROR )?(Error: .*)", self.output, re.MULTILINE)
        return line


class Site:
    """One installation: a home, and topics with a prefix of their own."""

    def __init__(self, broker, folder, **settings):
        self.folder, self.home = folder, folder / "home"
        self.given = {
            "broker": broker,
            "topic_prefix": f"test-{uuid.uuid4().hex[:8]}",
            "home": str(self.home),
            "partitions": 2,
            "session_timeout": "6s",
            "http_port": 0,
            **settings,
        }
        self.settings = Settings(**self.given)
        self.cluster = Cluster(self.settings)
        self.workers = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill_all()
        for worker in self.workers:
            print(worker.output)

    def kill_all(self):
        for worker in self.workers:
            worker.process.kill()
            worker.process.wait()

    def choose_model(self, **spec):
        version = publish_model(self.home, **spec)
        Registry(self.home).choose(version)
        return version

    def variables(self, **changes):
        given = {**self.given, **changes}
        return os.environ | {f"RIPPLEKG_{name.upper()}": str(given[name]) for name in given}

    def worker(self, *arguments, program=("-m", "ripplekg"), command="worker", **changes):
        output = self.folder / f"{command}-{uuid.uuid4().hex[:8]}.log"
        with output.open("w") as file:
            process = subprocess.Popen(
                [sys.executable, *program, command, *arguments],
                env=self.variables(**changes),
                stdout=file,
                stderr=file,
            )
        self.workers.append(RunningWorker(process, output))
        return self.workers[-1]

    def run(self, *arguments, seconds=180, **changes):
        command = [sys.executable, "-m", "ripplekg", *map(str, arguments)]
        return subprocess.run(
            command, env=self.variables(**changes), capture_output=True, text=True, timeout=seconds
        )

    def succeed(self, *arguments, **changes):
        done = self.run(*arguments, **changes)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def create_topics(self):
        return asyncio.run(open_topics(self.cluster))

    def admin(self, work):
        async def run():
            async with self.cluster.admin() as admin:
                return await work(admin)

        return asyncio.run(run())

    def send(self, *values, topic="events", partition=0, **options):
        async def run():
            await open_topics(self.cluster, topic)
            async with self.cluster.producer() as producer:
                acks = []
                for value in values:
                    raw = json.dumps(value).encode() if isinstance(value, dict | list) else value
                    name = self.cluster.topic(topic)
                    acks.append(await producer.send(name, raw, b"k", partition, **options))
                await asyncio.gather(*acks)

        asyncio.run(run())

    def records(self, topic):
        """All that a topic holds now."""

        async def run():
            partitions = (await open_topics(self.cluster, topic))[topic].partitions
            async with self.cluster.reader() as reader:
                ends = await reader.end_offsets(partitions)
            records, total, deadline = [], sum(ends.values()), time.monotonic() + PATIENCE
            async with self.cluster.reader(*(tp for tp in ends if ends[tp])) as reader:
                while len(records) < total:
                    assert time.monotonic() < deadline, f"waited for {total} records of {topic}"
                    for rows in (await reader.getmany(timeout_ms=1000)).values():
                        records += rows
            return records

        return asyncio.run(run())

    def read(self, topic="updates", at_least=0):
        def enough():
            assert not self.workers or self.workers[-1].process.poll() is None or not at_least
            records = self.records(topic)
            return len(records) >= at_least and (records,)

        wanted = f"{at_least} records on the topic {topic}"
        return [json.loads(record.value) for record in until(enough, what=wanted)[0]]

    def sets(self, count):
        return {one["event_id"]: one for one in self.read("updates", count)}

    def committed(self, partition=0):
        group = self.cluster.topic("workers")
        offsets = self.admin(lambda admin: admin.list_consumer_group_offsets(group))
        found = offsets.get(TopicPartition(self.cluster.topic("events"), partition))
        return found.offset if found else 0

    def input_lag(self):
        """Records of the events topic that the workers have yet to commit."""
        topic, group = self.cluster.topic("events"), self.cluster.topic("workers")
        partitions = [TopicPartition(topic, n) for n in range(self.settings.partitions)]

        async def lag(admin):
            done = await admin.list_consumer_group_offsets(group)
            async with self.cluster.reader(*partitions) as reader:
                ends = await reader.end_offsets(partitions)
            return sum(end - (done[tp].offset if tp in done else 0) for tp, end in ends.items())

        time.sleep(0.2)
        with suppress(KafkaError):  # after a restart, the group's coordinator takes a moment
            return self.admin(lag)
        return math.inf

    async def follow(self, role, home=None):
        """Bring a store to the end of the log. Returns the offset from which it read."""
        topic = (await open_topics(self.cluster))["log"]
        async with (
            self.cluster.producer() as producer,
            open_log(self.cluster, topic, producer) as log,
            open_follower(log, home or self.home, role) as follower,
        ):
            start = log.position
            await follower.catch_up()
            await follower.commit()
            return start

    def make_anew(self, topic):
        name = self.cluster.topic(topic)
        self.admin(lambda admin: admin.delete_topics([name]))
        until(lambda: name not in self.admin(lambda admin: admin.list_topics()))
        self.create_topics()

    def commit(self, offset, metadata=""):
        """For partition 0 of the events, while no worker runs."""

        async def run():
            partition = TopicPartition(self.cluster.topic("events"), 0)
            async with self.cluster.new_consumer(group_id=self.cluster.topic("workers")) as member:
                member.assign([partition])
                member.seek(partition, 0)
                await member.commit({partition: (offset, metadata)})

        asyncio.run(run())

    def delete_records(self, topic, before):
        doomed = {TopicPartition(self.cluster.topic(topic), 0): RecordsToDelete(before)}
        self.admin(lambda admin: admin.delete_records(doomed))

    def sets_from_the_log(self):
        """What one process makes of the log, without Kafka."""
        replica = Replica()
        processor = Processor(replica, Registry(self.home), "cpu")
        sets = {}
        for record in self.records("log"):
            decoded = msgspec.json.decode(record.value, type=LogRecord)
            replica.apply(decoded)
            sets.update(processor.answer(decoded.events).published)
        return sets
