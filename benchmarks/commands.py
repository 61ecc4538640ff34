"""The CPU time of the commands that are not the stream itself, at several sizes of input.

A size is a multiple of SOURCE. Each further copy of it has entities of its own and comes a year
earlier, so the graph grows as the history does.

Usage: python -m benchmarks.commands SOURCE SETTINGS [SIZE ...]
"""

import asyncio
import csv
import json
import math
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from benchmarks.cost import Cost, cost_of_call, cost_of_command
from ripplekg.console.decisions import Decision, Ruling
from ripplekg.console.desk import Desk
from ripplekg.console.views import Filter
from ripplekg.inference.labels.truth import Truth
from ripplekg.messages import Event, LogRecord
from ripplekg.replay.report import report_on, write_report
from ripplekg.settings import Settings, load_settings
from ripplekg.sources.read import read_dataset
from ripplekg.storage.replica import Replica
from ripplekg.storage.store import Store
from ripplekg.streams.kafka.broker import local_broker
from ripplekg.streams.kafka.cluster import Cluster
from ripplekg.streams.kafka.topics import open_topics
from ripplekg.times import DAY, format_time, parse_time
from ripplekg.training.history import Split

Costs = Iterator[tuple[str, Cost]]


def write_source(events: list[Event], size: float, path: Path) -> None:
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["subject", "relation", "object", "time", "story"])
        for copy in range(math.ceil(size)):
            mark = f" {copy}" if copy else ""
            for story, one in enumerate(islice(events, round(min(size, 1) * len(events)))):
                time = format_time(parse_time(one.time) - copy * 365 * DAY)
                table.writerow([one.subject + mark, one.relation, one.object + mark, time, story])


def of_files(source: Path, config: str, out: Path) -> Costs:
    learning = "--config", config, "--no-forecast"
    yield "`--help`", cost_of_command("--help")
    yield "`convert`", cost_of_command("convert", source)
    yield "`train`", cost_of_command("train", source, *learning, "--home", out / "trained")
    yield (
        "`replay`",
        cost_of_command("replay", source, *learning, "--scorer", "rules", "--out", out),
    )


def of_topics(source: Path, sets: list[bytes], settings: Settings) -> Costs:
    async def publish() -> None:
        cluster = Cluster(settings)
        topic = (await open_topics(cluster, "updates"))["updates"]
        async with cluster.producer() as producer:
            await asyncio.gather(*[await producer.send(topic.name, one) for one in sets])

    kafka = "--broker", settings.broker, "--topic-prefix", settings.topic_prefix
    yield "`produce`", cost_of_command("produce", source, *kafka)
    asyncio.run(publish())
    yield "`consume`", cost_of_command("consume", *kafka, "--count", len(sets))


def of_questions(event: dict[str, str], out: Path) -> Costs:
    for name, words in {
        "`facts`, all that are live": ["facts"],
        "`facts --entity --history`": ["facts", "--entity", event["subject"], "--history"],
        "`explain`": ["explain", event["id"]],
        "`export` as CSV": ["export"],
        "`export` as Cypher": ["export", "--format", "cypher", "--with-events"],
    }.items():
        yield name, cost_of_command(*words, "--home", out / "home")


def of_pages(event_id: str, settings: Settings, out: Path) -> Costs:
    report = json.loads((out / "report.json").read_text())
    split = Split(parse_time(report["train_until"]), parse_time(report["calibrate_until"]))
    settings = replace(settings, home=str(out / "home"), broker=None)
    [path] = out.glob("home/stores/*.duckdb")
    with Store(path) as store:
        replica = Replica(store)
        truth = Truth(settings)
        truth.labels(replica, [event_id])  # loads the compiled kernels

        def send(feedback: list) -> None:
            replica.apply(LogRecord.of(feedback))
            replica.commit()

        def decide() -> None:
            rows = desk.listing(Filter())["rows"][:1]
            desk.decide(Decision([Ruling(row["change"], "accepted") for row in rows]))
            desk.listing(Filter())

        desk = Desk(replica, send, list)
        for name, work in {
            "The report": lambda: write_report(
                report_on("", split, replica, truth, settings, out), out
            ),
            "Review page: first list": lambda: desk.listing(Filter()),
            "Review page: a cascade": lambda: desk.cascade(event_id),
            "Review page: a decision, and the next list": decide,
        }.items():
            yield name, cost_of_call(work)


def costs_at(events: list[Event], size: float, config: str, broker: str) -> Costs:
    settings = load_settings({"broker": broker, "topic_prefix": f"size-{size}"}, Path(config))
    with TemporaryDirectory() as folder:
        source, out = Path(folder, "events.csv"), Path(folder, "out")
        write_source(events, size, source)
        yield from of_files(source, config, out)
        sets = (out / "updates.jsonl").read_bytes().splitlines()
        event = json.loads(sets[-1])["event"]
        yield from of_topics(source, sets, settings)
        yield from of_questions(event, out)
        yield from of_pages(event["id"], settings, out)


def main(source: str, config: str, *sizes: str) -> None:
    events, rows = read_dataset(source).events, dict[str, list[str]]()
    with local_broker() as broker:
        for size in map(float, sizes or ("0.02", "1", "10")):
            for name, cost in costs_at(events, size, config, broker):
                print(f"{size * len(events):,.0f} events, {name}: {cost}", file=sys.stderr)
                rows.setdefault(name, []).append(f"{cost.cpu:.3f}")
    for name, cells in rows.items():
        print("|", " | ".join([name, *cells]), "|")


if __name__ == "__main__":
    main(*sys.argv[1:])
