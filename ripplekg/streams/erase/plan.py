"""An erasure that has been prepared in full, and the folder that holds its parts.

The plan's file marks the point of no return. It holds no name, and finishing it needs none.
"""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from ripplekg.streams.follower import ERASURE_PLAN
from ripplekg.streams.kafka.bookmarks import Landmark

FOLDER = ERASURE_PLAN.parent.name
STORE = "erased.duckdb"


class Record(Struct, array_like=True):
    """A Kafka record that waits on disk while its topic is made anew."""

    partition: int
    key: bytes | None
    value: bytes | None
    timestamp: int
    headers: list[tuple[str, bytes | None]]


class TopicPlan(Struct):
    name: str
    partitions: int
    replicas: int
    config: dict[str, str]
    ends: dict[int, Landmark] = {}  # of an input topic: each partition's last record that was read


class Plan(Struct, kw_only=True):
    entity: str  # a digest, which tells a second run from the erasure of another
    models: dict[str, str]  # each old version's new one
    store: str | None  # the new store's file name, in a home that has no log
    cluster: str | None = None
    topics: dict[str, TopicPlan] = {}  # by short name


def plan_in(home: Path) -> Plan | None:
    path = home / ERASURE_PLAN
    return msgspec.json.decode(path.read_bytes(), type=Plan) if path.exists() else None


def commit(plan: Plan, home: Path) -> None:
    draft = home / FOLDER / "draft.json"
    draft.write_bytes(msgspec.json.encode(plan))
    os.sync()  # all that the plan relies on
    draft.replace(home / ERASURE_PLAN)
    os.sync()


def close(home: Path) -> None:
    os.sync()
    (home / ERASURE_PLAN).unlink()


def save_records(records: Iterable[Record], folder: Path) -> None:
    """Add a file to those of a topic, wholly or not at all."""
    folder.mkdir(parents=True, exist_ok=True)
    with (draft := folder / "draft").open("wb") as file:
        file.write(msgspec.msgpack.encode(list(records)))
        file.flush()
        os.fsync(file.fileno())
    draft.replace(folder / f"{len(list(folder.glob('*.records'))):09}.records")


def saved_records(folder: Path) -> Iterator[list[Record]]:
    for path in sorted(folder.glob("*.records")):
        yield msgspec.msgpack.decode(path.read_bytes(), type=list[Record])
