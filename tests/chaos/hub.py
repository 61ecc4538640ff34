"""A real worker meets an entity with a million edges, under caps on memory and time."""

import json
import random
import shutil
import tempfile
import time
from itertools import islice
from pathlib import Path

import click
import psutil

from ripplekg.streams.kafka.broker import local_broker
from ripplekg.streams.kafka.intake import BACKFILL_HEADER
from tests.streams.harness import AID, TIES, Site, event, until

_RELATIONS = (AID, TIES, "Consult", "Sign formal agreement", "Reduce or break diplomatic relations")


def touching_hub(number, relation, outward):
    ends = ("hub", f"spoke {number}") if outward else (f"spoke {number}", "hub")
    return event(None, ends[0], relation, ends[1])


@click.command()
@click.option("--models", type=click.Path(exists=True), required=True, help="A HOME/models.")
@click.option("--edges", default=1_000_000, show_default=True)
@click.option("--events", "count", default=2000, show_default=True, help="Sent at once.")
@click.option("--megabytes", default=4096, show_default=True, help="Cap on resident memory.")
@click.option("--seconds", default=60, show_default=True, help="Cap on a step's CPU time.")
def main(models, edges, count, megabytes, seconds):
    """Backfill a hub, then send events to and from it, and check their update sets."""
    chance, summary = random.Random(0), {}
    with (
        tempfile.TemporaryDirectory() as folder,
        local_broker() as broker,
        Site(broker, Path(folder), session_timeout="30s") as site,
    ):
        shutil.copytree(models, site.home / "models")
        worker = site.worker().ready()
        process = psutil.Process(worker.process.pid)

        def step(name, metric, total):
            start = sum(process.cpu_times()[:2])
            while True:
                done = worker.metric(metric) == total
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = int(status.partition("VmHWM:")[2].split()[0]) // 1024
                spent = sum(process.cpu_times()[:2]) - start
                summary[name] = {"cpu_seconds": round(spent, 1), "peak_megabytes": peak}
                assert spent < seconds and peak < megabytes, summary
                if done:
                    return
                time.sleep(0.5)

        spokes = (touching_hub(number, TIES, number % 2) for number in range(edges))
        while arrays := [part for _ in range(20) if (part := list(islice(spokes, 5000)))]:
            site.send(*arrays, headers=[(BACKFILL_HEADER, b"true")])
        until(lambda: worker.metric("events_total") == edges, seconds=1800)
        events = [
            touching_hub(chance.randrange(edges), chance.choice(_RELATIONS), number % 2)
            for number in range(1 + count)
        ]
        site.send(events[0])  # the forecaster reads the backfill only now
        step("first_event", "update_sets_total", 1)
        site.send(events[1:])
        step("burst", "update_sets_total", 1 + count)
        values = [one.value for one in site.records("updates")]
    sets = [json.loads(value) for value in values]
    assert any(one["truncated"] for one in sets), "no set says that it was cut"
    summary |= {
        "update_sets": len(sets),
        "truncated": sum(one["truncated"] for one in sets),
        "with_a_forecast": sum(bool(one["forecast"]) for one in sets),
        "largest_set_bytes": max(map(len, values)),
    }
    print(json.dumps(summary, indent=1))


if __name__ == "__main__":
    main()
