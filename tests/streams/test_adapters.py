"""If one of these fails after an upgrade of Faust or aiokafka, its adapter must follow."""

import asyncio
import hashlib
import inspect
import re
from importlib.metadata import requires, version
from pathlib import Path

import faust
import pytest
from aiokafka import TopicPartition
from faust.transport.drivers import aiokafka as driver

import ripplekg
from ripplekg.streams.kafka import aiokafka_adapter, faust_adapter
from ripplekg.streams.kafka.broker import HOST
from tests.streams.fixtures import SHIPPED_KAFKA
from tests.streams.harness import event

PACKAGE = Path(ripplekg.__file__).parent


@pytest.mark.parametrize("library", ["aiokafka", "faust-streaming"])
def test_the_library_is_pinned_to_the_release_that_is_tested(library):
    [needed] = [one for one in requires("ripplekg") if one.startswith(library)]
    assert needed.endswith(f"=={version(library)}")


@pytest.mark.parametrize(
    "ours",
    [faust_adapter.GroupMember, faust_adapter._Consumer, faust_adapter.InputApp],
    ids=lambda ours: ours.__name__,
)
def test_faust_has_all_that_is_overridden(ours):
    [theirs] = ours.__bases__
    for name, member in vars(ours).items():
        if inspect.isfunction(member):
            assert hasattr(theirs, name), f"Faust's {theirs.__name__} has lost {name}"
            is_async = inspect.iscoroutinefunction(getattr(theirs, name))
            assert inspect.iscoroutinefunction(member) == is_async, name


@pytest.mark.parametrize(
    ("function", "digest"),
    [
        (driver.Consumer.getmany, "4b168d84"),
        (driver.Consumer.perform_seek, "0e8c130f"),
        (driver.AIOKafkaConsumerThread._fetch_records, "39a2c6c7"),
        (faust.App._on_partitions_revoked, "d5c895bb"),
    ],
    ids=lambda part: getattr(part, "__name__", ""),
)
def test_faust_fetches_and_seeks_as_it_did(function, digest):
    """The adapter relies on a seek after each fetch that Faust drops."""
    found = hashlib.sha256(inspect.getsource(function).encode()).hexdigest()[:8]
    assert found == digest, f"{function.__qualname__} has changed: read it beside faust_adapter.py"


def test_aiokafka_has_all_that_is_reached_for(site):
    site.send(event("first"), event("second"), timestamp_ms=7)
    site.commit(1, "noted")
    partition = TopicPartition(site.cluster.topic("events"), 0)

    async def run():
        async with site.cluster.admin() as admin:
            assert aiokafka_adapter.known_hosts(admin) == [HOST]
        async with site.cluster.producer() as producer:
            accumulator = producer._message_accumulator
            batch = accumulator._append_batch(accumulator.create_builder(), partition)
            batch._ctime -= 3600
            assert not batch.expired(), "aiokafka gives up a batch whose partition has no leader"
        async with site.cluster.new_consumer(group_id=site.cluster.topic("workers")) as member:
            member.assign([partition])
            member.seek(partition, 2)
            assert aiokafka_adapter.position_of(member, partition) == 2
            assert await aiokafka_adapter.commits_of(member) == {partition: (1, "noted")}
            await member.end_offsets([partition])
            stamp, value = await aiokafka_adapter.record_at(member, partition, 1)
            assert stamp == 7 and b"second" in value
            for beyond in (2, 3):
                assert await aiokafka_adapter.record_at(member, partition, beyond) is None

    asyncio.run(run())


def test_no_other_module_reaches_into_a_kafka_client():
    private = re.compile(r"\b(consumer|producer|admin|reader|idle|app)\._[a-z]")
    reaching = {file.name for file in PACKAGE.rglob("*.py") if private.search(file.read_text())}
    assert reaching <= {"aiokafka_adapter.py", "faust_adapter.py"}


def test_a_worker_ignores_the_variables_of_faust(site, monkeypatch):
    for name, value in {
        "APP_VERSION": "1.2.3",
        "APP_ENV_PREFIX": "MY",
        "MY_APP_VERSION": "1.2.3",
        "STREAM_BUFFER_MAXSIZE": "many",
        "WEB_PORT": "tcp://web",
        "DJANGO_SETTINGS_MODULE": "no.such.module",
    }.items():
        monkeypatch.setenv(name, value)
    site.send(event("served"))
    worker = site.worker()
    assert list(site.sets(1)) == ["served"] and "django" not in worker.output.lower()


def test_containers_run_the_kafka_of_the_local_broker():
    [pins] = PACKAGE.rglob("kafka_jars.txt")
    assert f":kafka-clients:{SHIPPED_KAFKA['image'].partition(':')[2]}" in pins.read_text()
