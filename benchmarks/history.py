"""Backfill a long history with hubs into `ripplekg serve`, let it train, and stream one more week.

Usage: python -m benchmarks.history SOURCE [EVENTS]. SOURCE only gives the mix of relations.
"""

import asyncio
import json
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from itertools import islice
from pathlib import Path

import psutil

from ripplekg.settings import Settings
from ripplekg.sources.read import read_dataset
from ripplekg.sources.synthetic import hub_events
from ripplekg.streams.kafka.broker import local_broker
from ripplekg.streams.kafka.cluster import Cluster
from ripplekg.streams.kafka.produce import Delivery, produce
from ripplekg.streams.tether import tethered

A_WEEK_AND_A_DAY = 22_000
CONFIG = Path(__file__).parents[1] / "examples" / "icews.toml"
ROLES = {"ripplekg.training.job": "job", "worker": "worker", "serve": "trainer"}


class Watch:
    """Samples the CPU time and resident memory of `serve` and its children."""

    def __init__(self, pid, output):
        self.root, self.output = psutil.Process(pid), output
        self.cpu, self.peaks, self.said = {}, Counter(), []

    def sample(self):
        resident = Counter()
        for process in self.root.children(recursive=True):
            with suppress(psutil.Error):
                words = process.cmdline()
                if "-m" in words and "-I" not in words:  # not a tether
                    role = next(ROLES[word] for word in words if word in ROLES)
                    self.cpu[role, process.pid] = sum(process.cpu_times()[:2])
                    resident[role] += process.memory_info().rss // 10**6
        self.peaks |= resident + Counter(together=resident.total())
        lines = self.output.read_text().splitlines()[len(self.said) :]
        self.said += [(time.monotonic(), line) for line in lines]

    async def until(self, words, since):
        while not (found := [at for at, line in self.said if words in line and at > since]):
            await asyncio.sleep(1)
            assert self.root.children(), self.output.read_text()
            self.sample()
        return found[0]


async def run(cluster, watch, events, count):
    figures = {}
    for step, size in (("backfill", count), ("week", A_WEEK_AND_A_DAY)):
        started, before = time.monotonic(), dict(watch.cpu)
        delivery = Delivery(backfill=step == "backfill", per_record=5000)
        sending = produce(cluster, islice(events, size), delivery, lambda _: None)
        _, began = await asyncio.gather(sending, watch.until("Training a model", started))
        ended = await watch.until("in service", began)
        spent = Counter()
        for (role, pid), seconds in watch.cpu.items():
            spent[role] += round(seconds - before.get((role, pid), 0))
        figures[step] = {
            "seconds": round(ended - started),
            "of_them_training": round(ended - began),
            "cpu_seconds": spent,
            "peak_megabytes": dict(watch.peaks),
        }
    return figures


def megabytes(folder, pattern):
    files = (file for path in folder.glob(pattern) for file in (path, *path.rglob("*")))
    return sum(file.stat().st_blocks for file in files) * 512 // 10**6


def main(source, count=10_000_000):
    relations = [event.relation for event in read_dataset(source).events]
    events = hub_events(relations, int(count) + A_WEEK_AND_A_DAY)
    with tempfile.TemporaryDirectory() as name, local_broker(0, Path(name) / "kafka") as broker:
        folder, serve = Path(name), [sys.executable, "-m", "ripplekg", "serve", "--config", CONFIG]
        serve += ["--broker", broker, "--home", folder / "home", "--http-port", "0"]
        with tethered(serve, folder / "output") as process:
            watch = Watch(process.pid, folder / "output")
            figures = asyncio.run(run(Cluster(Settings(broker=broker)), watch, events, int(count)))
        places = ["home/models", "home/stores/worker*", "home/stores/trainer*"]
        places += [f"kafka/ripplekg.{topic}-*" for topic in ("log", "events", "changes")]
        figures["disk_megabytes"] = {place: megabytes(folder, place) for place in places}
        print((folder / "output").read_text(), file=sys.stderr)
    print(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
