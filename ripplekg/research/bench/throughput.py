"""Events a second: of the passthrough, of a worker, and of the same work in process."""

import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from ripplekg.messages import Event
from ripplekg.replay.pipeline import local_pipeline
from ripplekg.research.bench import passthrough
from ripplekg.research.bench.rig import Rig
from ripplekg.research.bench.workload import Workload, without_forecasts
from ripplekg.settings import Settings

_TRIAL_SHARE = 500  # events for each second of the measurement
_PART = Settings().batch_size


async def top_rate(rig: Rig, events: Iterator[Event], per_record: int, seconds: float) -> float:
    """Measure the events a second that the running process answers.

    A first burst warms up, a second shows how many events last `seconds`, and those count.
    """
    count = _trial_size(seconds)
    for _ in range(2):
        spent = await rig.burst(list(islice(events, count)), per_record)
    count = max(count, int(count * seconds / spent))
    return count / await rig.burst(list(islice(events, count)), per_record)


async def passthrough_rate(rig: Rig, workload: Workload, seconds: float) -> float:
    names = (rig.topics[name].name for name in ("events", "updates"))
    with rig.baseline(passthrough, *names, rig.home):
        return await top_rate(rig, workload.laps(), 1, seconds)


def in_process_rate(workload: Workload, settings: Settings, seconds: float, scratch: Path) -> float:
    """Measure events a second without Kafka or forecasts, up to the commit of their sets."""
    with tempfile.TemporaryDirectory(dir=scratch) as home:
        activation, events = without_forecasts(workload.install(Path(home))), workload.laps()
        with local_pipeline(Settings(home=home, provider=settings.provider)) as pipeline:
            pipeline.backfill(workload.history)
            pipeline.activate(activation)

            def timed(count: int) -> float:
                parts = [list(islice(events, _PART)) for _ in range(0, count, _PART)]
                pipeline.commit()
                started = time.monotonic()
                for part in parts:
                    pipeline.process(part)
                pipeline.commit()
                return sum(map(len, parts)) / (time.monotonic() - started)

            timed(_trial_size(seconds))
            return timed(int(timed(_trial_size(seconds)) * seconds) + 1)


def _trial_size(seconds: float) -> int:
    return int(_TRIAL_SHARE * seconds) + 1
