"""A real trainer and worker, under a stream that never pauses."""

import asyncio
import itertools
import threading
from contextlib import contextmanager

from ripplekg.messages import encoder
from tests.streams.harness import until
from tests.trainer.loop import RULE
from tests.world import event, write_pack

TODAY = 19


def load_history(site):
    """Backfill a history, and choose a certified model with a sure tier that was made of it."""
    history = [event(f"h{n}", f"a{n}", "r", "b", n // 150) for n in range(3000)]
    source = site.folder / "history.jsonl"
    source.write_bytes(encoder.encode_lines(history))
    pack = write_pack(site.folder / "pack.toml", [RULE])
    site.succeed("train", source, "--rules", pack, "--scorer", "patterns", "--no-forecast")
    site.succeed("produce", source, "--backfill")


def live_event(number):
    return event(f"e{number}", f"x{number}", "r", "b", TODAY)


@contextmanager
def steady_stream(site, rate=200, per_record=1):
    """Events e0, e1 and so on, at most a million of them, until the block ends."""
    enough = threading.Event()

    async def send():
        loop, topic = asyncio.get_running_loop(), site.cluster.topic("events")
        async with site.cluster.producer() as producer:
            started = loop.time()
            for first in itertools.takewhile(
                lambda _: not enough.is_set(), range(0, 10**6, per_record)
            ):
                await asyncio.sleep(started + first / rate - loop.time())
                events = [live_event(number) for number in range(first, first + per_record)]
                await producer.send(topic, encoder.encode(events), partition=0)

    sender = threading.Thread(target=asyncio.run, args=(send(),))
    sender.start()
    try:
        yield
    finally:
        enough.set()
        sender.join()


def next_set(site):
    """The set of an event that is sent now."""
    name = f"probe {next(_probes)}"
    site.send(encoder.encode(event(name, name, "r", "b", TODAY)), partition=1)
    return until(lambda: site.sets(0).get(name))


_probes = itertools.count()
