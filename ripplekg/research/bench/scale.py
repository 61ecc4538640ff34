"""A worker on a large graph with hubs, and on a tenth of it."""

import time
from itertools import islice

from msgspec.structs import replace

from ripplekg.progress import track
from ripplekg.research.bench.rig import Rig, metric
from ripplekg.research.bench.workload import Figures, Workload
from ripplekg.sources.synthetic import hub_events
from ripplekg.streams.follower import open_follower
from ripplekg.streams.kafka.log import open_log
from ripplekg.times import DAY

_EVENTS_A_SECOND = 1000  # of `seconds`, at each size
_PER_RECORD = 500
_LIFETIME = 30 * DAY  # keeps cascades from growing with the hubs


async def scale(rig: Rig, workload: Workload, facts: int, seconds: float) -> Figures:
    """Measure a worker at a tenth of `facts`, and at all. The keys name the default sizes."""
    count = int(_EVENTS_A_SECOND * seconds) + 10
    events = hub_events([event.relation for event in workload.stream], facts + 5 * count)
    activation = workload.install(rig.home)
    figures: Figures = {"facts": facts}
    for size, more in (("1m", facts // 10), ("10m", facts - facts // 10)):
        await rig.log.activate(activation)
        await rig.backfill(track(islice(events, more), "Writing the log", more))
        figures["replica_events_per_s"] = more / await _follow(rig)
        started = time.monotonic()
        async with rig.worker() as worker:
            figures[f"restart_{size}_s"] = time.monotonic() - started
            await rig.burst(list(islice(events, count // 5)), _PER_RECORD)
            names = "process_cpu_seconds_total", "ripplekg_update_set_size_sum"
            before = [metric(worker, name) for name in names]
            spent = await rig.burst(list(islice(events, count)), _PER_RECORD)
            cpu, updates = (metric(worker, n) - old for n, old in zip(names, before, strict=True))
            figures[f"cost_{size}_us"] = 1e6 * spent / count
            figures[f"cpu_{size}_us"] = 1e6 * cpu / count
            figures[f"updates_per_event_{size}"] = updates / count
            await rig.log.activate(replace(activation, lifetimes={"*": _LIFETIME}))
            spent = await rig.burst(list(islice(events, count)), _PER_RECORD)
            figures[f"cost_with_lifetimes_{size}_us"] = 1e6 * spent / count
            figures[f"worker_{size}_mb"] = metric(worker, "ripplekg_peak_memory_bytes") / 1e6
    figures["cost_10m_vs_1m"] = figures["cost_10m_us"] / figures["cost_1m_us"]
    figures["store_10m_mb"] = sum(f.stat().st_size for f in (rig.home / "stores").iterdir()) / 1e6
    return figures


async def _follow(rig: Rig) -> float:
    """The seconds in which the worker's replica fetches, applies and commits the log's rest."""
    async with (
        open_log(rig.cluster, rig.topics["log"], rig.producer) as log,
        open_follower(log, rig.home, "worker") as follower,
    ):
        started = time.monotonic()
        await follower.catch_up()
        await follower.commit()
        return time.monotonic() - started
