"""Creates the topics that are missing, and checks those that RippleKG depends on."""

import asyncio
import time
from typing import NamedTuple

from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import KafkaError, TopicAlreadyExistsError, for_code

from ripplekg.errors import RippleError
from ripplekg.progress import say
from ripplekg.streams.kafka.cluster import Cluster
from ripplekg.streams.kafka.limits import MAX_RECORD_BYTES, MAX_REJECTION_BYTES, RECORD_OVERHEAD

TOPICS = ("events", "feedback", "updates", "changes", "rejected", "log")

_ORDERED = ("log", "changes")
_KEPT_FOR_EVER = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
_SETTLE_SECONDS = 60
_USUAL_REPLICAS = 3


class Topic(NamedTuple):
    """A topic's full name, its partitions, and the largest value that it takes."""

    name: str
    partitions: list[TopicPartition]
    max_value_bytes: int


class _Found(NamedTuple):
    topic: Topic
    config: dict[str, str]
    replicas: int


async def open_topics(cluster: Cluster, *wanted: str) -> dict[str, Topic]:
    """The wanted topics (all, if none is named) by short name, ready for use."""
    names = {cluster.topic(short): short for short in wanted or TOPICS}
    deadline = time.monotonic() + _SETTLE_SECONDS
    while True:
        async with cluster.admin() as admin:
            try:
                return await _open(cluster, admin, names)
            except KafkaError as error:  # such as from a broker that has only just died
                if not error.retriable or time.monotonic() > deadline:
                    raise
        await asyncio.sleep(0.1)


async def _open(
    cluster: Cluster, admin: AIOKafkaAdminClient, names: dict[str, str]
) -> dict[str, Topic]:
    # Asking for a topic by name would have a broker create it with its own defaults.
    if missing := names.keys() - set(await admin.list_topics()):
        if not (replicas := cluster.settings.replication):
            replicas = await _default_replicas(admin)
            await _wait_for_brokers(admin, replicas)
        await create_topics(admin, [_new_topic(cluster, names[name], replicas) for name in missing])
    async with asyncio.timeout(_SETTLE_SECONDS):
        while (found := await _describe(admin, list(names))) is None:
            await asyncio.sleep(0.05)
    for one in found:
        _check(names[one.topic.name], one.topic, one.config)
        if names[one.topic.name] == "log":
            _check_copies(one, cluster.settings.replication or await _default_replicas(admin))
    return {names[one.topic.name]: one.topic for one in found}


async def _default_replicas(admin: AIOKafkaAdminClient) -> int:
    """One for each broker, up to three. The settings tell of brokers that have yet to start."""
    brokers = (await admin.describe_cluster())["brokers"]
    if len(brokers) >= _USUAL_REPLICAS:
        return _USUAL_REPLICAS
    resource = ConfigResource(ConfigResourceType.BROKER, str(brokers[0]["node_id"]))
    [response] = await admin.describe_configs([resource])
    [(_, _, _, _, entries)] = response.resources  # none, if we may not see them
    config = {entry[0]: entry[1] or "" for entry in entries}
    is_voter = {"broker", "controller"} <= set(config.get("process.roles", "").split(","))
    signs = (
        len(brokers),
        int(config.get("offsets.topic.replication.factor") or _USUAL_REPLICAS),
        int(config.get("default.replication.factor") or 1),
        config.get("controller.quorum.voters", "").count("@") if is_voter else 1,
    )
    return min(max(signs), _USUAL_REPLICAS)


async def _wait_for_brokers(admin: AIOKafkaAdminClient, count: int) -> None:
    deadline, has_said = time.monotonic() + _SETTLE_SECONDS, False
    while (running := len((await admin.describe_cluster())["brokers"])) < count:
        lack = f"new topics get {count} replicas, and the cluster has {running} of its brokers up"
        if time.monotonic() > deadline:
            raise RippleError(f"{lack}: start the others, or ask for --replication {running}")
        if not has_said:
            say(f"Waiting, since {lack}")
            has_said = True
        await asyncio.sleep(0.25)


def _new_topic(cluster: Cluster, short: str, replicas: int) -> NewTopic:
    largest = MAX_REJECTION_BYTES + RECORD_OVERHEAD if short == "rejected" else 2**20 + 12
    config = {"min.insync.replicas": str(max(1, replicas - 1)), "max.message.bytes": str(largest)}
    if short == "log":
        config |= {**_KEPT_FOR_EVER, "unclean.leader.election.enable": "false"}
    partitions = 1 if short in _ORDERED else cluster.settings.partitions
    return NewTopic(cluster.topic(short), partitions, replicas, topic_configs=config)


async def create_topics(admin: AIOKafkaAdminClient, topics: list[NewTopic]) -> None:
    for name, code, message in (await admin.create_topics(topics)).topic_errors:
        if code not in (0, TopicAlreadyExistsError.errno):
            raise RippleError(
                f"cannot create the topic {name}: {message or for_code(code).message}"
            )


async def _describe(admin: AIOKafkaAdminClient, names: list[str]) -> list[_Found] | None:
    """None while the brokers have not all heard of a new topic."""
    replicas = {
        topic["topic"]: [len(partition["replicas"]) for partition in topic["partitions"]]
        for topic in await admin.describe_topics()
        if not topic["error_code"]
    }
    if not all(replicas.get(name) for name in names):
        return None
    [response] = await admin.describe_configs(
        [ConfigResource(ConfigResourceType.TOPIC, name) for name in names]
    )
    found = []
    for code, message, _, name, entries in response.resources:
        if code and for_code(code).retriable:
            return None
        if code:
            raise RippleError(f"cannot read the settings of the topic {name}: {message}")
        config = {entry[0]: entry[1] for entry in entries}
        partitions = [TopicPartition(name, number) for number in range(len(replicas[name]))]
        room = int(config["max.message.bytes"]) - RECORD_OVERHEAD
        found.append(_Found(Topic(name, partitions, room), config, min(replicas[name])))
    return found


def _check(short: str, topic: Topic, config: dict[str, str]) -> None:
    if short in _ORDERED and len(topic.partitions) != 1:
        raise RippleError(
            f"the topic {topic.name} has {len(topic.partitions)} partitions, and must have one"
        )
    if short not in ("events", "feedback") and topic.max_value_bytes < MAX_RECORD_BYTES:
        raise RippleError(
            f"the topic {topic.name} has max.message.bytes={config['max.message.bytes']}: set it"
            f" to {MAX_RECORD_BYTES + RECORD_OVERHEAD} or more"
        )
    for key, needed in _KEPT_FOR_EVER.items() if short == "log" else ():
        if config[key] != needed:
            raise RippleError(
                f"the topic {topic.name} has {key}={config[key]}, so Kafka would delete parts of"
                f" the graph: set it to {needed}"
            )


def _check_copies(log: _Found, wanted_replicas: int) -> None:
    """Refuse a log that could lose an acknowledged record when one broker fails."""
    least_in_sync = 2 if log.replicas > 2 else 1
    if log.replicas < wanted_replicas:
        flaw = f"a replication factor of {log.replicas}"
        remedy = f"raise it to {wanted_replicas}, or accept that with --replication {log.replicas}"
    elif int(log.config["min.insync.replicas"]) < least_in_sync:
        flaw = f"min.insync.replicas={log.config['min.insync.replicas']}"
        remedy = f"set it to {least_in_sync}"
    elif log.replicas > 1 and log.config["unclean.leader.election.enable"] != "false":
        flaw, remedy = "unclean.leader.election.enable=true", "set it to false"
    else:
        return
    raise RippleError(
        f"the topic {log.topic.name} has {flaw}, so a broker's failure could lose parts of the"
        f" graph: {remedy}"
    )
